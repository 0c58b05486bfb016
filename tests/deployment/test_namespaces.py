"""Nine network namespaces as nine machines on a LAN."""

import shutil
import subprocess
import sys

import pytest

from bqfl.launcher.local.cluster import NODE_COMMAND
from bqfl.node.net.addresses import Address
from bqfl.node.sim.toy import make_genesis
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import Home
from tests.support.clusters import (
    TOY_COMMAND,
    assert_chains_agree,
    bqfl,
    get_height,
    get_report,
    get_top,
    make_toy_home,
    wait_for_blocks,
    wait_until,
)
from tests.support.deployment import NAMES, TASK_OPTIONS
from tests.support.lan import Lan, can_make_namespaces

pytestmark = pytest.mark.skipif(
    not can_make_namespaces(), reason="needs root on Linux, with iproute2 and nftables"
)


@pytest.fixture
def lan():
    with Lan(NAMES) as lan:
        yield lan


def make_toys(lan, path, **shape):
    genesis = make_genesis(**shape)
    addresses = {name: Address(ip, 7400) for name, ip in lan.ips.items()}
    homes = [make_toy_home(path, member, genesis, addresses) for member in genesis.members]
    return lan.make_cluster(homes, TOY_COMMAND)


def wait_for_the_end(cluster):
    wait_until(lambda: all(get_report(cluster, name).finished for name in NAMES), limit_s=400)


def test_nine_machines_reach_the_same_model_as_one(lan, tmp_path, local_model_hash):
    hosts = ",".join(f"{name}={ip}:7400" for name, ip in lan.ips.items())
    assert bqfl("init", tmp_path / "made", "--hosts", hosts, *TASK_OPTIONS).returncode == 0
    homes = [
        Home(shutil.copytree(tmp_path / "made" / name, tmp_path / name / name)) for name in NAMES
    ]
    shutil.rmtree(tmp_path / "made")
    with lan.make_cluster(homes, NODE_COMMAND) as cluster:
        cluster.start()
        wait_for_the_end(cluster)
    assert_chains_agree(cluster)
    with StoredChain(homes[0]) as stored:
        assert stored.get_tip().model_hash.hex() == local_model_hash


def test_partitions(lan, tmp_path):
    with make_toys(lan, tmp_path) as cluster:
        cluster.start()
        wait_for_blocks(cluster)

        three, six = NAMES[6:], NAMES[:6]
        lan.partition(three)
        wait_for_blocks(cluster, 30, six)
        assert max(get_height(cluster.homes[name]) for name in three) < get_top(cluster) - 20
        lan.partition()
        wait_for_blocks(cluster)

        four, five = NAMES[:4], NAMES[4:]
        lan.partition(four)
        wait_until(lambda: set(get_report(cluster, five[0]).waiting_for) == set(four))
        top = get_top(cluster)
        wait_until(lambda: get_report(cluster, five[0]).links[four[0]].startswith("unreachable"))
        wait_until(lambda: set(get_report(cluster, four[0]).waiting_for) == set(five))
        assert get_top(cluster) == top
        lan.partition()
        wait_for_blocks(cluster)
    assert_chains_agree(cluster)


@pytest.mark.skipif(not shutil.which("wirefilter"), reason="needs vde-switch and vde-wirefilter")
def test_delay_and_loss(lan, tmp_path):
    lan.degrade(delay_ms=20, loss_percent=1)
    with make_toys(lan, tmp_path, rounds=40, size=2440) as cluster:
        cluster.start()
        wait_for_the_end(cluster)
        knock = (
            "import socket, time; began = time.monotonic(); "
            f"socket.create_connection(('{lan.ips[NAMES[1]]}', 7400)); "
            "print(time.monotonic() - began)"
        )
        round_trip_s = float(
            subprocess.check_output([*lan.inside(NAMES[0]), sys.executable, "-c", knock])
        )
    assert round_trip_s >= 0.038  # the delay is really there
    assert_chains_agree(cluster)
    with StoredChain(cluster.homes[NAMES[0]]) as stored:
        seconds = stored.store.get_timing(40).committed_at - stored.store.get_timing(1).committed_at
    print(f"{39 / seconds:.1f} blocks a second, at a round trip of {round_trip_s * 1000:.0f} ms")
