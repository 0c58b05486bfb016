"""Homes that go back in time, on real processes: backups, lost logs and rebuilds."""

import json
import re
import shutil

import pytest

from bqfl.launcher.api import open_chain
from bqfl.launcher.local.dead_ends import check_for_dead_ends
from bqfl.ledger.records import Header
from bqfl.ledger.signing import read
from bqfl.node.core.waiting import TOO_MANY_MUTED
from bqfl.node.errors import DeadEnd, NodeError
from bqfl.node.status.rebuilding import get_old_stores
from bqfl.node.status.report import read_last_report, read_report
from bqfl.node.storage.store import Store
from tests.support.clusters import (
    assert_chains_agree,
    bqfl_here,
    get_height,
    get_report,
    get_top,
    wait_for_blocks,
    wait_until,
)

SMALL = {"workers": 3, "miners": 1}
THREE = ("miner-0", "worker-0", "worker-1")


@pytest.fixture
def cluster(toys):
    cluster = toys(**SMALL)
    cluster.start()
    wait_for_blocks(cluster)
    return cluster


def stop(cluster, *names):
    for name in names:
        cluster.processes[name].stdin.close()
    for name in names:
        assert cluster.processes[name].wait(120) == 0
    cluster.reap()


def back_up(cluster, folder, *names):
    stop(cluster, *names)
    for name in names:
        shutil.copytree(cluster.homes[name].path, folder / name)


def restore(cluster, folder, name):
    shutil.rmtree(cluster.homes[name].path)
    shutil.copytree(folder / name, cluster.homes[name].path)


def get_log(cluster, name):
    return cluster.homes[name].log_path.read_text()


def get_hash(home, height):
    with Store(home.store_path) as store:
        return store.get_header(height).digest().hex()


def assert_it_votes_again_unslashed(cluster, name):
    """With another member dead, there is no quorum without it."""
    wait_until(lambda: "no longer muted" in get_log(cluster, name))
    cluster.kill("worker-2")
    wait_for_blocks(cluster)
    with Store(cluster.homes[name].store_path) as store:
        heights = range(1, store.get_state().height + 1)
        assert not any(read(store.get_header(height), Header).evidence for height in heights)
    assert_chains_agree(cluster)


def test_one_restored_home_is_muted_for_a_while(cluster, tmp_path):
    back_up(cluster, tmp_path / ".backup", "worker-0")
    cluster.start()
    wait_for_blocks(cluster, 1)
    cluster.kill("worker-2")  # so the next blocks need worker-0's votes
    wait_for_blocks(cluster)
    cluster.kill("worker-0")
    restore(cluster, tmp_path / ".backup", "worker-0")
    cluster.start("worker-0")
    wait_until(lambda: get_report(cluster, "worker-0").muted)
    assert "gone back in time" in get_log(cluster, "worker-0")
    assert "worker-0 is muted" in bqfl_here("status", tmp_path)[1]
    cluster.start()
    assert_it_votes_again_unslashed(cluster, "worker-0")


def test_blocks_that_a_home_has_lost_are_named_with_no_peer_to_ask(cluster, tmp_path):
    home = cluster.homes["worker-0"]
    back_up(cluster, tmp_path / ".backup", "worker-0")
    height = get_height(home)
    cluster.start()
    wait_until(lambda: read_last_report(home).height > height)
    stop(cluster, *cluster.homes)
    shutil.copy(tmp_path / ".backup/worker-0/chain.sqlite", home.path)

    loss = f"lacks the last {read_last_report(home).height - height} blocks"
    code, said = bqfl_here("verify", home.path)
    assert code == 1 and loss in said
    assert loss in bqfl_here("status", home.path)[1]
    cluster.start("worker-0")
    wait_until(lambda: get_report(cluster, "worker-0").muted)
    assert loss in get_log(cluster, "worker-0")


def test_three_restored_homes_fork_the_chain_and_everything_says_so(cluster, tmp_path):
    back_up(cluster, tmp_path / ".backup", *THREE)
    cluster.start()
    wait_for_blocks(cluster, 10)
    cluster.kill(*cluster.homes)
    for name in THREE:
        restore(cluster, tmp_path / ".backup", name)
    cluster.start(*THREE)
    wait_for_blocks(cluster)
    cluster.start()
    height = wait_until(lambda: get_report(cluster, "worker-2").forks.get("miner-0"))
    wait_until(lambda: get_report(cluster, "miner-0").forks == {"worker-2": height})
    fork, sides = f"forked at height {height}", [cluster.homes[n] for n in ("miner-0", "worker-2")]
    assert fork in get_log(cluster, "miner-0") and fork in get_log(cluster, "worker-2")
    with pytest.raises(DeadEnd, match=fork):
        check_for_dead_ends({home: read_report(home) for home in cluster.homes.values()})

    cluster.kill(*cluster.homes)
    for path in (tmp_path, sides[0].path):
        assert fork in bqfl_here("status", path)[1]
        assert fork in json.loads(bqfl_here("status", path, "--json")[1])["dead_ends"][0]
        code, said = bqfl_here("verify", path)
        assert code == 1 and fork in said
    code, said = bqfl_here("verify", *(home.path for home in sides))
    assert set(re.findall(r"block (\w{64})", said)) == {get_hash(home, height) for home in sides}
    assert code == 1 and "signed by  miner-0, worker-0, worker-1\n" in said
    with pytest.raises(DeadEnd, match=fork):
        open_chain(tmp_path)

    bqfl_here("rebuild", sides[1].path)
    assert "forked" not in bqfl_here("status", tmp_path)[1]


def test_the_ways_out_when_every_home_was_rebuilt(cluster, tmp_path):
    cluster.kill(*cluster.homes)
    heights = {name: get_height(home) for name, home in cluster.homes.items()}
    for home in cluster.homes.values():
        bqfl_here("rebuild", home.path)
    old = {name: str(get_old_stores(home)[0]) for name, home in cluster.homes.items()}
    said = bqfl_here("status", tmp_path)[1]
    assert all(words in said for words in (*old.values(), "rebuild --undo", "bqfl unmute"))
    cluster.start()
    wait_until(lambda: get_report(cluster, "miner-0").waiting_reason == TOO_MANY_MUTED)
    said = get_log(cluster, "miner-0")
    assert all(words in said for words in (old["miner-0"], "rebuild --undo", "bqfl unmute"))
    with pytest.raises(NodeError, match="in use by process"):
        bqfl_here("unmute", tmp_path)

    cluster.kill(*cluster.homes)
    shutil.copytree(tmp_path, tmp_path / ".rebuilt", ignore=shutil.ignore_patterns(".*"))
    bqfl_here("rebuild", "--undo", tmp_path)
    assert {name: get_height(home) for name, home in cluster.homes.items()} == heights
    assert "muted" not in bqfl_here("status", tmp_path)[1]

    for name in cluster.homes:
        restore(cluster, tmp_path / ".rebuilt", name)
    assert "slashed" in bqfl_here("unmute", tmp_path)[1]
    cluster.start()
    wait_until(lambda: get_top(cluster) >= 3)
    with pytest.raises(NodeError, match="no home there is muted"):
        bqfl_here("rebuild", "--undo", tmp_path)


def test_rebuilding_twice_keeps_both_old_stores(toys, monkeypatch):
    home = toys(**SMALL).homes["miner-0"]
    monkeypatch.setattr("time.gmtime", lambda: (2000, 1, 1, 0, 0, 0, 0, 1, 0))
    for _ in range(2):
        bqfl_here("rebuild", home.path)
    assert "muted too" in bqfl_here("rebuild", "--undo", home.path)[1]
    bqfl_here("rebuild", "--undo", home.path)
    assert not read_report(home).muted
