"""Clusters of real processes, and ways to wait for them."""

import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import zmq
from click.testing import CliRunner
from msgspec.structs import replace

from bqfl.launcher import cli
from bqfl.launcher.audit import audit
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.setup.folder import with_addresses
from bqfl.launcher.setup.hosts import on_loopback
from bqfl.node.sim.toy import get_identity, make_genesis
from bqfl.node.status.report import read_report
from bqfl.node.storage.home import Home, Settings
from bqfl.node.storage.store import Store

ROOT = Path(__file__).parents[2]
TOY_COMMAND = (sys.executable, str(Path(__file__).with_name("toy_node.py")))
BQFL = (sys.executable, "-m", "bqfl")


def make_toy_home(path, member, genesis, addresses):
    home = Home(path / member.name)
    settings = Settings(name=member.name, role=member.role, bind="")
    home.create(with_addresses(settings, addresses), get_identity(member.name))
    home.write_genesis(genesis)
    Store.create(home.store_path, genesis)
    return home


def make_toy_cluster(path, **shape):
    genesis = make_genesis(**shape)
    addresses = on_loopback([member.name for member in genesis.members], None)
    homes = [make_toy_home(path, member, genesis, addresses) for member in genesis.members]
    return Cluster(homes, TOY_COMMAND)


def connect_as(context, name, target, address):
    """A bare socket with a toy member's key, for sending what no node would."""
    identity, sender = get_identity(name), context.socket(zmq.PUSH)
    sender.curve_secretkey, sender.curve_publickey = identity.link_secret, identity.link_key
    sender.curve_serverkey = get_identity(target).link_key
    sender.sndtimeo, sender.linger = 1000, 0
    sender.connect(f"tcp://{address}")
    return sender


def wait_until(condition, limit_s=120, every_s=0.05):
    """The limit only ends a test that has failed; no test asserts on time."""
    deadline = time.monotonic() + limit_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(every_s)
    return result


def poll_until(transport, condition):
    def poll():
        transport.poll(time.monotonic(), wake.fileno())
        return condition()

    with socket.socket(type=socket.SOCK_DGRAM) as wake:
        return wait_until(poll)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def get_report(cluster, name):
    return read_report(cluster.homes[name])


def get_height(home):
    with Store(home.store_path) as store:
        return store.get_state().height


def get_top(cluster):
    return max(map(get_height, cluster.homes.values()))


def wait_for_blocks(cluster, count=5, names=None):
    """Until each named node (by default, each running one) is `count` past today's top."""
    goal = get_top(cluster) + count
    homes = [cluster.homes[name] for name in names or cluster.processes]
    wait_until(lambda: all(get_height(home) >= goal for home in homes))


def assert_chains_agree(cluster):
    assert [
        finding.problem for finding in audit(list(cluster.homes.values())) if finding.problem
    ] == []


def bqfl(*arguments, **options):
    command = [*BQFL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=500, **options)


def bqfl_here(*arguments):
    """In this process, which is far quicker. An error is raised, and not printed."""
    result = CliRunner().invoke(
        cli.bqfl, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False
    )
    return int(result.return_value or 0), result.stdout


def change_settings(home, **changes):
    home.write_settings(replace(home.read_settings(), **changes))
