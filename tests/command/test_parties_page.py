"""Types the commands of docs/parties.md as they stand there, but for the ports."""

import re
import shlex
from contextlib import ExitStack

from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.setup.hosts import on_loopback
from bqfl.ledger.records import Header, Update
from bqfl.ledger.signing import read
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import Home
from tests.support.clusters import ROOT, bqfl_here, wait_until


def read_blocks():
    page = (ROOT / "docs" / "parties.md").read_text().replace("\\\n", "")
    for usual, free in on_loopback(
        sorted(set(re.findall(r"127\.0\.0\.1:\d+", page))), None
    ).items():
        page = page.replace(usual, str(free))
    for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        yield [words for line in block.splitlines() if (words := shlex.split(line, comments=True))]


def read_tip(home):
    with StoredChain(home) as stored:
        return stored.get_tip()


def is_at_rest(homes):
    """Every member has finished the task, and no approval waits."""
    chain = max(map(read_tip, homes), key=lambda chain: chain.state.height)
    members = [home for home in homes if home.path.name in chain.members]
    approvals = filter(None, (home.read_approval() for home in members))
    return (
        chain.is_finished
        and all(approval.epoch < chain.state.epoch for approval in approvals)
        and all(read_tip(home).state.head == chain.state.head for home in members)
    )


def test_every_command_on_the_page_works_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    homes, said = [], {}
    with ExitStack() as nodes:
        for block in read_blocks():
            for program, *words in block:
                assert program == "bqfl"
                if words[-1] == "&":
                    assert words[0] == "node" and len(words) == 3
                    homes.append(Home(tmp_path / words[1]))
                    nodes.enter_context(Cluster(homes[-1:])).start()
                else:
                    code, said[" ".join(words[:3])] = bqfl_here(*words)
                    assert code == 0
            wait_until(lambda: is_at_rest(homes))
            if block[0][1] == "data":
                wait_until(lambda: all("again" in h.log_path.read_text() for h in homes[:2]))

    starts = [text for command, text in said.items() if command.startswith(("genesis", "join"))]
    assert len({re.search(r"fingerprint (\w{64})", text)[1] for text in starts}) == 1
    for name in ("invitation", "proposal", "fresh-invitation"):
        public = (tmp_path / name).read_bytes()
        assert all(home.read_identity().secret not in public for home in homes)
        assert not any(row.tobytes() in public for row in homes[0].read_shard().inputs[::50])

    with StoredChain(homes[0]) as stored:
        blocks = (stored.store.get_commit(h).block for h in range(1, stored.began_at))
        updates = [read(u, Update) for b in blocks for u in b.updates if u.signer == "bob"]
        lengthened_at = read(stored.store.get_changes()[0].header, Header).height
    has_new_class = {(u.height > lengthened_at, u.label_counts[7] > 0) for u in updates}
    assert has_new_class == {(False, False), (True, True)}

    chain = read_tip(homes[-1])
    assert list(chain.members) == ["ada", "bob", "dee"]
    (first,) = chain.state.ended_tasks
    assert (first.round, chain.state.round) == (15, 10)
    assert chain.plan.parameters != chain.genesis.parameters
    assert f"starts from model {first.model.digest.hex()[:16]}" in said["task show proposal"]
    assert re.findall(r"^\* (\w+)", said["task show proposal"], re.MULTILINE) == ["training"]
    assert "keeping your present" in said["task approve ada"]
    assert len(re.findall("finished", said["task list ada"])) == 2
    assert bqfl_here("verify", "dee")[0] == 0
