"""What parties hand each other, and what they do to their own homes."""

import re
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from bqfl.launcher.deploy.handover import SharedTask
from bqfl.launcher.deploy.invitations import Invitation, load_invitation
from bqfl.launcher.deploy.parties import load_card
from bqfl.launcher.deploy.party import Party
from bqfl.launcher.deploy.proposals import Proposal, load_proposal
from bqfl.launcher.errors import ERRORS, UserError
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.setup.hosts import on_loopback
from bqfl.launcher.setup.members import PAY, make_member
from bqfl.ledger.codec import encode
from bqfl.ledger.genesis import Plan
from bqfl.ledger.proofs import MemberHistory
from bqfl.node.sim.toy import make_genesis
from bqfl.node.storage.home import Home
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.spec import Inputs, Perceptron, Privacy, Spec
from tests.support.clusters import TOY_COMMAND, bqfl_here, wait_until

ROWS = np.random.default_rng(0).normal(size=(200, 4)).round(4)
SHARED = Samples(ROWS[190:], np.arange(10) % 2)


def run(line):
    code, said = bqfl_here(*line.split())
    assert code == 0
    return said


def refuse(line, complaint):
    """And changes no file."""

    def read_all():
        files = (path for path in Path().rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if "sqlite-" not in path.name}

    before = read_all()
    with pytest.raises(ERRORS, match=complaint):
        bqfl_here(*line.split())
    assert read_all() == before


def write_table(name, start, stop, kinds=("2", "1")):
    lines = (f"{i},{','.join(map(str, ROWS[i]))},{kinds[i % 2]}" for i in range(start, stop))
    Path(name).write_text("\n".join(["id,a,b,c,d,class", *lines]))


def make_task(seed=0, epsilon=None, classes=("1", "2")):
    """A real description of a task, with a model that the toy learner can train."""
    privacy = epsilon and Privacy(epsilon, 1e-5, 6)
    inputs = Inputs(4, "vanilla", True, tuple("abcd"))
    spec = Spec("grad", classes, inputs, Perceptron(1), 8, 0.1, 1, 0, True, privacy=privacy)
    task = replace(make_genesis(rounds=3, seed=seed, rules=1).task, pay=PAY, learning=encode(spec))
    return SharedTask(Plan(replace(task, reference_hash=SHARED.digest()), bytes(16)), SHARED)


def propose(home, name, task):
    party = Party(Path(home))
    follows = party.tip.plan.task
    Proposal(party.genesis.hash, home, party.task_number + 1, follows, task).save(Path(name))


@pytest.fixture
def found(tmp_path, monkeypatch):
    """Makes a card for each name, and a chain of ada and bob, who have joined it."""
    monkeypatch.chdir(tmp_path)
    write_table("first.csv", 0, 40)

    def make(*others, rules=2, **task):
        addresses = on_loopback(["ada", "bob", *others], None)
        for name, address in addresses.items():
            run(f"card {name} --address {address}")
        cards = [load_card(Path(name, f"{name}.card")) for name in ("ada", "bob")]
        members, first = tuple(make_member(c.applicant, 2) for c in cards), make_task(**task)
        genesis = replace(make_genesis(rules=rules), members=members, task=first.plan.task)
        known = {card.name: card.address for card in cards}
        Invitation(MemberHistory(genesis), {1: first}, known).save(Path("invitation"))
        return [run(f"join {name} invitation --data first.csv --label class") for name in known]

    return make


@pytest.fixture
def start():
    with ExitStack() as nodes:

        def start_node(name):
            nodes.enter_context(node := Cluster([Home(Path(name))], TOY_COMMAND)).start()
            return node

        yield start_node


def get_state(name):
    return Party(Path(name))._tip.state


def wait_for(names, **wanted):
    def is_there(name):
        state = get_state(name)
        return all(getattr(state, key) == value for key, value in wanted.items())

    wait_until(lambda: all(map(is_there, names.split())))


def test_newcomers_join_a_later_task_when_no_first_member_is_left(found, start):
    found("cy", "dee", "eve", "fay", rules=1)
    run("join eve invitation --data first.csv --label class")  # and then stays away
    nodes = {name: start(name) for name in ("ada", "bob")}
    wait_for("ada bob", round=3)
    assert "version 2 of the rules" in run("upgrade ada") + run("upgrade bob")
    wait_for("ada bob", rules=2)
    propose("ada", "proposal", make_task(seed=1))
    run("task approve ada proposal")
    run("task approve bob proposal")
    wait_for("ada bob", task_number=2, round=3)

    for epoch, (old, other, new) in enumerate([("ada", "bob", "cy"), ("bob", "cy", "dee")], 3):
        run(f"invite {other} --out for-{new}")
        run(f"join {new} for-{new} --data first.csv --label class")
        for name in (old, other):
            run(f"member add {name} {new}/{new}.card --replacing {old}")
        nodes[new] = start(new)
        wait_for(f"{other} {new}", epoch=epoch)
        nodes.pop(old).__exit__()
    for epoch, new in enumerate(["eve", "fay"], 5):
        for name in nodes:
            run(f"member add {name} {new}/{new}.card")
        wait_for(" ".join(nodes), epoch=epoch)
        run(f"invite dee --out for-{new}")
        said = run(f"join {new} for-{new} --data first.csv --label class")
        assert ("cy is at" in said) == (new == "eve") and "must admit" not in said
        nodes[new] = start(new)
        wait_for(new, epoch=epoch, task_number=2)
    for name in nodes:
        run(f"task extend {name} --rounds 5")
    wait_for(" ".join(nodes), round=5)
    assert "has begun" in run("task approve fay proposal")

    for node in nodes.values():
        node.__exit__()
    refuse("join fay for-cy", "ask for a fresh one")
    sound = load_invitation(Path("for-fay"))
    sound._replace(tasks={2: make_task(seed=2)}).save(Path("other-task"))
    del sound.history.changes[2]
    sound.save(Path("change-left-out"))
    for name in ("other-task", "change-left-out"):
        refuse(f"join eve {name}", "not a sound invitation")


def test_an_invitation_of_the_first_format_still_opens(found):
    found("cy")
    genesis, packed = Home(Path("ada")).read_genesis(), make_task().pack_reference()
    old = {"format": 1, "genesis": genesis, "reference": packed, "addresses": {}}
    Path("old").write_bytes(msgspec.msgpack.encode(old))
    assert genesis.hash.hex() in run("join cy old --data first.csv --label class")
    Path("new").write_bytes(msgspec.msgpack.encode(old | {"format": 3}))
    refuse("join cy new", "upgrade bqfl")


def test_samples_are_replaced_added_and_taken_back(found):
    said, _ = found()
    assert "read 40 samples from first.csv, with labels from column 'class'" in said
    assert "by class: 1: 20, 2: 20" in said and "left out: column 'id'" in said
    home = Home(Path("ada"))
    first = home.read_shard().digest()
    write_table("wrong.csv", 0, 10, kinds=("1", "3"))
    refuse("data ada --data wrong.csv", "line 3: '3' is not one of")
    refuse("data ada --data first.csv --add", "all of those samples already")
    write_table("more.csv", 30, 60)
    said = run("data ada --data more.csv --add --classes 1")
    assert "15 samples of other classes" in said and "5 that it holds already" in said
    assert np.bincount(home.read_shard().labels).tolist() == [30, 20]
    kept = said.split("are kept in ")[1].split()[0]
    run(f"data ada --data {kept}")
    assert home.read_shard().digest() == first
    home.shard_path.write_bytes(b"torn")
    assert "cannot be read" in run("data ada --data first.csv")
    assert home.read_shard().digest() == first


def test_a_proposal_holds_no_private_sample_unless_its_author_says_so(found):
    found()
    Path("mine.csv").write_text(Path("first.csv").read_text())
    line = "task propose ada --out proposal --network small"
    refuse(f"{line} --data mine.csv", "6 of your own samples")
    assert "holds 10 samples (the current task's)" in run(line)
    assert load_proposal(Path("proposal")).task.reference.digest() == SHARED.digest()
    assert "from mine.csv" in run(
        f"{line.replace('proposal', 'p2')} --data mine.csv --share-own-samples"
    )


def test_what_approval_refuses(found):
    found()
    propose("ada", "other-classes", make_task(classes=("x\x1b[2J", "y")))
    assert "\x1b" not in run("task show other-classes")
    refuse("task approve ada other-classes", "do not fit.*give others with --data")
    propose("ada", "private", make_task(epsilon=3.0))
    refuse("task approve ada private", "task 1 used these samples with no privacy budget")
    sound = load_proposal(Path("private"))
    sound._replace(follows=sound.task.plan.task).save(Path("misstated"))
    refuse("task approve ada misstated", "misstates the current task")
    sound._replace(chain=bytes(32)).save(Path("foreign"))
    refuse("task approve ada foreign", "another chain")
    Path("cut").write_bytes(Path("private").read_bytes()[:-9])
    for name in ("cut", "first.csv"):
        with pytest.raises(UserError, match="not a sound proposal"):
            run(f"task show {name}")


def test_a_budget_follows_the_samples_through_tasks_and_a_rebuild(found, start):
    found(epsilon=2.0)
    nodes = [start("ada"), start("bob")]
    wait_for("ada bob", round=3)
    for node in nodes:
        node.__exit__()
    refuse("task extend ada --rounds 7", "pays for")
    write_table("mostly-new.csv", 39, 90)
    write_table("new.csv", 100, 150)
    run("data bob --data new.csv")
    run("rebuild ada")
    propose("bob", "plain", make_task())
    refuse("task approve ada plain --data mostly-new.csv", "would void that")
    propose("bob", "same", make_task(seed=1, epsilon=2.0))
    refuse("task approve ada same --data mostly-new.csv", "spent epsilon 2.00")
    assert "spent epsilon 0.00 of 2" in run("task approve bob same")
    assert "no longer approves" in run("task approve bob plain")
    run("task approve ada plain --give-up-privacy")


def test_new_keys_under_an_old_name_do_not_void_a_guarantee_unasked(found, start):
    found(epsilon=2.0)
    start("ada"), start("bob")
    wait_for("ada bob", round=3)
    write_table("new.csv", 100, 150)
    propose("ada", "plain", make_task())
    run("task approve ada plain --data new.csv"), run("task approve bob plain --data new.csv")
    wait_for("ada bob", task_number=2)
    run("invite ada --out later")
    run("card new-bob --name bob --address 127.0.0.1:9")
    with pytest.raises(UserError, match="would void that"):
        run("join new-bob later --data first.csv")
    run("join new-bob later --data first.csv --give-up-privacy")


def test_a_name_that_left_during_a_task_still_brings_what_it_spent(found, start):
    found(epsilon=2.0)
    start("ada"), start("bob")
    wait_for("ada bob", round=3)
    run("member remove ada bob"), run("member remove bob bob")
    wait_for("ada", epoch=1)
    propose("ada", "proposal", make_task(epsilon=4.0))
    run("task approve ada proposal")
    wait_for("ada", task_number=2)
    run("invite ada --out later")
    run("card new-bob --name bob --address 127.0.0.1:9")
    run("join new-bob later --data first.csv")
    assert re.search("spent epsilon (1.[5-9]|2)", run("data new-bob --data first.csv"))


def test_new_keys_under_an_old_name_do_not_reset_a_budget(found, start):
    found(epsilon=2.0)
    start("ada"), start("bob")
    wait_for("ada bob", round=3)
    propose("ada", "proposal", make_task(epsilon=4.0))
    run("task approve ada proposal"), run("task approve bob proposal")
    wait_for("ada bob", task_number=2)
    run("invite ada --out later")
    for name, spent in (("bob", "1.[5-9]"), ("cy", "0.00")):
        run(f"card new-{name} --name {name} --address 127.0.0.1:9")
        run(f"join new-{name} later --data first.csv")
        assert re.search(f"spent epsilon {spent}", run(f"data new-{name} --data first.csv"))
