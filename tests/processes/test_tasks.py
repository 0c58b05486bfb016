"""Real nodes through changes of task, pruning, snapshots and the move from format 1."""

import sqlite3
from contextlib import closing

from bqfl.launcher.audit import audit
from bqfl.launcher.setup.changes import add_task, approve, make_change
from bqfl.ledger.codec import decode
from bqfl.ledger.genesis import Plan
from bqfl.ledger.records import Header
from bqfl.ledger.signing import read
from bqfl.node.core.limits import SNAPSHOT_BLOCKS_MIN, Limits
from bqfl.node.sim.toy import make_plan
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.rebuilding import rebuild
from bqfl.node.storage.store import Store
from bqfl.qnn.user_code import File
from tests.support.clusters import (
    assert_chains_agree,
    bqfl_here,
    change_settings,
    get_height,
    get_report,
    wait_for_blocks,
    wait_until,
)
from tests.support.histories import grow

SMALL = {"workers": 3, "miners": 1}


def get_tip(home):
    with StoredChain(home) as stored:
        return stored.get_tip()


def approve_task(cluster, names, **shape):
    chain = get_tip(cluster.homes[names[0]])
    plan = decode(make_plan(chain.genesis, **shape), Plan)
    for name in names:
        add_task(cluster.homes[name], chain.state.task_number + 1, plan, None, None, None)
        approve(cluster.homes[name], make_change(chain, plan=plan))
    return plan


def wait_for_end(cluster, task):
    def is_done(name):
        report = get_report(cluster, name)
        return report.finished and report.task == task

    wait_until(lambda: all(map(is_done, cluster.processes)))


def get_trainers(home):
    with Store(home.store_path) as store:
        return {o.worker for o in read(store.get_header(store.height), Header).outcomes}


def test_a_far_larger_task_begins_while_a_node_is_down(toys):
    cluster = toys(rounds=2, **SMALL)
    first = grow(list(cluster.homes.values()), 2)
    present = ["worker-0", "worker-1", "worker-2"]
    cluster.start()
    wait_until(lambda: {*get_report(cluster, "miner-0").links.values()} == {"up"})
    cluster.kill("miner-0")
    plan = approve_task(cluster, present, rounds=2, size=400_000)
    assert len(plan.parameters) > Limits(first).message_bytes_max
    wait_for_end(cluster, task=2)
    cluster.start("miner-0")
    wait_for_end(cluster, task=2)
    assert get_tip(cluster.homes["miner-0"]).state == get_tip(cluster.homes["worker-0"]).state
    assert_chains_agree(cluster)


def test_a_member_that_lacks_the_files_votes_and_works_once_they_appear(toys, tmp_path):
    cluster = toys(rounds=2, workers=4, miners=1)
    grow(list(cluster.homes.values()), 2)
    others = ["worker-1", "worker-2", "worker-3", "miner-0"]
    plan, home = approve_task(cluster, others), cluster.homes["worker-0"]
    (home.path / "needs-files").touch()
    cluster.start()
    wait_until(lambda: get_report(cluster, "worker-1").peers_lack)
    for path in (home.path, cluster.homes["worker-1"].path):
        wait_until(lambda path=path: "worker-0 votes, but cannot" in bqfl_here("status", path)[1])
    cluster.kill("miner-0")  # so there is no quorum without it
    wait_for_blocks(cluster)
    assert "worker-0" not in get_trainers(home)
    add_task(home, 2, plan, None, None, {"circuit": File(b"the code", "")})
    wait_until(lambda: "worker-0" in get_trainers(home))
    wait_until(lambda: "lacks" not in bqfl_here("status", tmp_path)[1])


def test_a_node_is_rebuilt_among_peers_that_all_prune(toys):
    cluster = toys(**SMALL)
    homes, home = list(cluster.homes.values()), cluster.homes["worker-0"]
    for each in homes:
        change_settings(each, keep_blocks=8)
    grow(homes, 3, make_plan(home.read_genesis()), batch=3)
    grow(homes, 20, batch=20)
    rebuild(home)
    cluster.start()
    wait_until(lambda: get_height(home) and "worker-0" in get_trainers(home))
    wait_for_blocks(cluster, 10)
    assert_chains_agree(cluster)  # while they drop blocks
    cluster.kill(*cluster.homes)
    with StoredChain(home, task=1) as stored:
        assert len(stored.store.get_heights()) == 8
        assert stored.get_end().state.round == 3
    assert_chains_agree(cluster)


def test_a_snapshot_is_followed_by_the_blocks_that_it_skipped(toys):
    cluster = toys(rounds=SNAPSHOT_BLOCKS_MIN, **SMALL)
    homes, home = list(cluster.homes.values()), cluster.homes["worker-0"]
    grow(homes, SNAPSHOT_BLOCKS_MIN, make_plan(home.read_genesis(), rounds=5), batch=200)
    height = grow(homes, 5, batch=5).state.height
    rebuild(home)
    cluster.start("worker-0", "worker-1")
    wait_until(lambda: (r := get_report(cluster, "worker-0")).height and r.first_height == 1)
    with Store(home.store_path) as store:
        assert read(store.get_snapshot_seal().header, Header).height == height
    (finding,) = audit([home])
    assert (finding.problem, finding.coverage.replayed) == ("", [range(1, height + 1)])


def test_format_1_is_read_before_during_and_after_its_migration(toys):
    cluster = toys(rounds=3, rules=1, **SMALL)
    homes, home = list(cluster.homes.values()), cluster.homes["worker-0"]
    grow(homes, 3)
    with closing(sqlite3.connect(home.store_path)) as database:
        database.executescript(
            "DROP TABLE blobs; DROP TABLE states; DELETE FROM facts WHERE name = 'changes';"
            "PRAGMA user_version = 1"
        )
    change_settings(home, keep_blocks=2)
    assert "3 blocks hold" in bqfl_here("verify", home.path)[1]
    assert "keep_blocks drops nothing yet" in bqfl_here("status", home.path)[1]
    with Store(home.store_path) as reader:
        cluster.start()
        wait_until(
            lambda: not audit([home])[0].problem and get_report(cluster, "worker-0").finished
        )
        assert reader.get_heights() == [1, 2, 3]
        assert "keep_blocks drops nothing yet" in home.log_path.read_text()
        approve_task(cluster, list(cluster.homes), rounds=3)
        wait_for_end(cluster, task=2)
        assert reader.get_chain(home.read_genesis()).state.task_number == 2
        assert len(reader.get_heights()) == 2
    assert_chains_agree(cluster)
