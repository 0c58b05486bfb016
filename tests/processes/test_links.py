"""Addresses, the reasons a link can be down, and changes of members, on real sockets."""

import socket
import time

import pytest

from bqfl.launcher.deploy.parties import Card
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.setup.hosts import on_loopback
from bqfl.ledger.keys import Identity
from bqfl.node.core.wire import Status
from bqfl.node.errors import NodeError
from bqfl.node.net import transport as transport_module
from bqfl.node.net.addresses import Address, parse_peer_address
from bqfl.node.net.transport import Transport
from bqfl.node.sim.toy import get_identity, get_member
from bqfl.node.storage.files import write_toml
from tests.support.clusters import (
    TOY_COMMAND,
    bqfl,
    change_settings,
    get_height,
    get_report,
    get_top,
    make_toy_home,
    wait_for_blocks,
    wait_until,
)

SMALL = {"workers": 3, "miners": 1}


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def get_link(cluster, to):
    return get_report(cluster, "miner-0").links.get(to, "")


def get_address(cluster, name):
    return Address.parse(cluster.homes[name].read_settings().bind)


def test_status_tells_apart_the_reasons_for_a_dead_link(toys, tmp_path, monkeypatch):
    cluster = toys(workers=6, miners=1)
    cluster.start("miner-0")
    genesis = cluster.homes["miner-0"].read_genesis()
    miner = (
        {"miner-0": get_identity("miner-0").link_key},
        {"miner-0": get_address(cluster, "miner-0")},
    )

    def impersonate(name, identity=None, genesis_hash=genesis.hash, peers=miner):
        transport = Transport(
            identity or get_identity(name), get_address(cluster, name), genesis_hash, 10**6
        )
        transport.set_peers(*peers)
        return transport

    wake, _ = socket.socketpair()
    peers = [
        impersonate("worker-1", peers=({}, {})),
        impersonate("worker-2", identity=Identity.generate()),
        impersonate("worker-3", genesis_hash=bytes(32)),
        impersonate("worker-4", peers=(miner[0], {})),
    ]
    monkeypatch.setattr(transport_module, "get_prefix", lambda genesis_hash: b"\x09" + genesis_hash)
    peers.append(impersonate("worker-5"))
    peers[3].cut_off = frozenset(["miner-0"])
    expected = ["unreachable", "key refused", "wrong key", "another genesis", "silent"]
    expected.append("another protocol version")

    def is_explained():
        for peer in peers:
            peer.poll(time.monotonic(), wake.fileno())
            peer.send(["miner-0"], Status(0, False, False))
        return all(get_link(cluster, f"worker-{i}").startswith(s) for i, s in enumerate(expected))

    try:
        wait_until(is_explained)
        assert "to worker-3: another genesis" in bqfl("status", tmp_path).stdout
    finally:
        for peer in peers:
            peer.__exit__()


@pytest.mark.parametrize(
    "host",
    ["localhost", pytest.param("::1", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6"))],
)
def test_host_names_and_ipv6(toys, host):
    cluster = toys(**SMALL)
    addresses = {
        name: str(Address(host, get_address(cluster, name).port)) for name in cluster.homes
    }
    for name, home in cluster.homes.items():
        change_settings(home, bind=addresses[name], advertise="", peers=addresses)
    cluster.start()
    wait_for_blocks(cluster)


def test_a_name_that_does_not_resolve_yet_is_retried(monkeypatch):
    addresses, known = on_loopback("ab", None), {}
    monkeypatch.setattr(Address, "resolve", lambda self: known.get(self.host, []))
    known["127.0.0.1"] = [addresses["a"]]
    wake, _ = socket.socketpair()
    with Transport(get_identity("a"), addresses["a"], bytes(32), 1000) as a:
        known["127.0.0.1"] = [addresses["b"]]
        with Transport(get_identity("b"), addresses["b"], bytes(32), 1000) as b:
            a.set_peers({"b": get_identity("b").link_key}, {"b": Address("later", 1)})
            b.set_peers({"a": get_identity("a").link_key}, {})

            def get_state():
                for transport in (a, b):
                    transport.poll(time.monotonic(), wake.fileno())
                return a.links["b"].state

            wait_until(lambda: get_state() == "name not found")
            known["later"] = [addresses["b"]]
            wait_until(lambda: get_state() == "up")


def test_peers_follow_a_node_that_advertises_a_new_address(toys):
    cluster = toys(**SMALL)
    cluster.start()
    wait_for_blocks(cluster)
    cluster.kill("worker-0")
    moved = str(on_loopback(["worker-0"], None)["worker-0"])
    change_settings(cluster.homes["worker-0"], bind=moved, advertise=moved)
    cluster.start()
    wait_for_blocks(cluster)


@pytest.mark.parametrize("text", ["0.0.0.0:7400", "[::]:7400", "*:7400"])
def test_a_wildcard_is_no_peer_address(text):
    with pytest.raises(NodeError, match="only for listening"):
        parse_peer_address("worker-0", text)


@pytest.mark.parametrize(
    "text", ["lab-3", "lab-3:0", "lab-3:70000", "::1:7400", "tcp://a:1", "a;b:1"]
)
def test_what_is_no_address(text):
    with pytest.raises(NodeError, match="HOST:PORT"):
        Address.parse(text)


def test_a_member_is_added_and_another_removed(toys, tmp_path, tmp_path_factory):
    cluster, elsewhere = toys(**SMALL), tmp_path_factory.mktemp("newcomer")
    cluster.start()
    wait_for_blocks(cluster, 80)  # more than one batch to catch up on
    member, genesis = get_member("worker-3", "worker"), cluster.homes["miner-0"].read_genesis()
    addresses = {name: get_address(cluster, name) for name in cluster.homes}
    addresses |= on_loopback([member.name], None)
    home, card = make_toy_home(elsewhere, member, genesis, addresses), elsewhere / "card"
    address = str(addresses[member.name])
    write_toml(card, Card(1, member.name, "worker", address, member.signing_key, member.link_key))

    with Cluster([home], TOY_COMMAND) as newcomer:
        newcomer.start()
        wait_until(
            lambda: "key refused" in get_report(newcomer, "worker-3").links.get("miner-0", "")
        )
        for name in ("worker-0", "worker-1"):
            assert bqfl("member", "add", tmp_path / name, card).returncode == 0
        wait_until(lambda: "approved by worker-0, worker-1" in bqfl("status", tmp_path).stdout)
        assert get_height(home) == 0
        bqfl("member", "add", tmp_path / "worker-2", card)
        goal = get_top(cluster)
        wait_until(lambda: get_height(home) > goal and get_link(cluster, "worker-3") == "up")

        assert "4 approvals" in bqfl("member", "remove", tmp_path, "worker-0").stdout
        wait_until(lambda: "worker-0" not in get_report(cluster, "miner-0").links)
        wait_until(lambda: "key refused" in get_report(cluster, "worker-0").links["miner-0"])
        cluster.kill("worker-1")  # so the quorum of three needs the newcomer
        wait_for_blocks(cluster, names=["miner-0"])
        assert bqfl("verify", home.path).returncode == 0
