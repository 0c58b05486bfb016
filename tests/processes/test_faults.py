"""Real processes, sockets, signals and stores. The learner is the toy, so they start at once."""

import random
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from bqfl.ledger.records import Header
from bqfl.ledger.signing import read
from bqfl.node.sim.world import World
from bqfl.node.storage.store import Store
from tests.support.clusters import (
    TOY_COMMAND,
    assert_chains_agree,
    bqfl,
    get_report,
    get_top,
    wait_for_blocks,
    wait_until,
)

FOUR = ("miner-0", "worker-0", "worker-3", "worker-4")
SMALL = {"workers": 3, "miners": 1}


def start(toys, **shape):
    cluster = toys(**shape)
    cluster.start()
    wait_for_blocks(cluster)
    return cluster


def wait_for_update_of(cluster, name):
    since = get_top(cluster)

    def is_in_the_head():
        with Store(cluster.homes[name].store_path) as store:
            height = store.get_state().height
            header = read(store.get_header(height), Header) if height > since else None
        return header and any(
            o.worker == name and o.standing == "accepted" for o in header.outcomes
        )

    wait_until(is_in_the_head)


def wait_for_exit(cluster, name):
    assert cluster.processes[name].wait(120) == 2
    cluster.reap()
    return cluster.homes[name].log_path.read_text().splitlines()[-1]


def test_any_three_may_die_and_return(toys):
    cluster, dice = start(toys), random.Random(0)
    names = sorted(cluster.homes)
    for victims in [
        ("miner-0", "miner-1", "worker-0"),
        dice.sample(names, 3),
        dice.sample(names, 3),
    ]:
        cluster.kill(*victims)
        wait_for_blocks(cluster)
        cluster.start()
        wait_for_blocks(cluster)
    wait_for_update_of(cluster, "worker-0")
    assert_chains_agree(cluster)


def test_with_four_dead_it_says_whom_it_waits_for_and_resumes(toys, tmp_path):
    cluster = start(toys)
    cluster.kill(*FOUR)
    wait_until(lambda: get_report(cluster, "worker-1").waiting_for == FOUR)
    assert f"waiting for a quorum of 6: {', '.join(FOUR)}" in bqfl("status", tmp_path).stdout
    cluster.start("worker-3")
    wait_for_blocks(cluster)


def test_members_who_trust_each_other_survive_four(toys):
    cluster = start(toys, byzantine=0)
    cluster.kill(*FOUR)
    wait_for_blocks(cluster, 10)


def test_a_frozen_node_is_left_behind_and_catches_up(toys):
    cluster = start(toys, **SMALL)
    cluster.send_signal("miner-0", signal.SIGSTOP)
    wait_for_blocks(cluster, 30, ["worker-0"])
    wait_until(lambda: not get_report(cluster, "miner-0").responsive)
    cluster.send_signal("miner-0", signal.SIGCONT)
    wait_for_blocks(cluster)


def test_killing_everything_loses_nothing_and_ends_in_the_same_model(toys):
    cluster = start(toys, rounds=150, **SMALL)
    for _ in range(2):
        cluster.kill(*cluster.homes)
        goal = min(get_top(cluster) + 5, 150)
        cluster.start()
        wait_until(lambda goal=goal: get_top(cluster) >= goal)
    wait_until(lambda: all(get_report(cluster, name).finished for name in cluster.homes))
    assert_chains_agree(cluster)
    assert not any("back in time" in home.log_path.read_text() for home in cluster.homes.values())

    undisturbed = World.of_toys(cluster.homes["miner-0"].read_genesis())
    undisturbed.start()
    undisturbed.run_until(lambda: undisturbed.chain.is_finished, 1000)
    with Store(cluster.homes["miner-0"].store_path) as store:
        state = store.get_state()
    assert (state.parameters, state.moments) == (
        undisturbed.chain.state.parameters,
        undisturbed.chain.state.moments,
    )


def test_nodes_start_in_any_order_and_block_1_waits_for_the_last(toys):
    cluster = toys(**SMALL)
    waiting = ["miner-0", "worker-0", "worker-1", "worker-2"]
    for name in ("worker-2", "miner-0", "worker-1"):
        cluster.start(name)
        waiting.remove(name)
        wait_until(lambda: list(get_report(cluster, "worker-2").waiting_for) == waiting)
    assert get_top(cluster) == 0
    cluster.start("worker-0")
    wait_for_blocks(cluster)


def test_a_slow_worker_stays_connected_and_is_told_it_was_late(toys):
    cluster = start(toys, **SMALL)
    hold = cluster.homes["worker-0"].path / "hold"
    hold.touch()
    wait_until(lambda: "worker-0 sent no update" in cluster.homes["miner-0"].log_path.read_text())
    wait_for_blocks(cluster, 2)
    assert get_report(cluster, "miner-0").links["worker-0"] == "up"
    hold.unlink()
    wait_until(lambda: get_report(cluster, "worker-0").late_updates)
    assert "was late" in cluster.homes["worker-0"].log_path.read_text()


def test_a_second_process_on_a_home_is_refused(toys):
    cluster = start(toys, **SMALL)
    second = subprocess.run(
        [*TOY_COMMAND, cluster.homes["worker-0"].path], capture_output=True, text=True
    )
    assert second.returncode == 2
    assert f"in use by process {cluster.processes['worker-0'].pid}" in second.stdout
    wait_for_blocks(cluster)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_stops_that_node_and_loses_nothing(toys):
    cluster = start(toys, **SMALL)
    resource.prlimit(cluster.processes["worker-0"].pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    assert "free some space" in wait_for_exit(cluster, "worker-0")
    wait_for_blocks(cluster)
    cluster.start()
    wait_for_update_of(cluster, "worker-0")
    assert_chains_agree(cluster)


def flip_a_value(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE facts SET value = zeroblob(length(value)) WHERE name = 'state'")


def overwrite(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    path.write_bytes(b"rubbish" * 1000)


@pytest.mark.parametrize("damage", [flip_a_value, overwrite, lambda path: path.unlink()])
def test_a_damaged_store_stops_the_node_and_is_rebuilt_from_peers(toys, damage):
    cluster = start(toys, **SMALL)
    home = cluster.homes["worker-0"]
    cluster.kill("worker-0")
    damage(home.store_path)
    cluster.start()
    assert f"bqfl rebuild {home.path}" in wait_for_exit(cluster, "worker-0")
    assert bqfl("rebuild", home.path).returncode == 0
    cluster.start()
    wait_for_update_of(cluster, "worker-0")
    assert_chains_agree(cluster)
