"""The guard, on a transport that the test polls by hand, so that it chooses the order of events."""

import random
import resource
import socket
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest
import zmq

from bqfl.launcher.setup.hosts import on_loopback
from bqfl.node.net import guard
from bqfl.node.net.addresses import Address
from bqfl.node.net.crowd import pick_surplus
from bqfl.node.net.frames import FRAME_BYTES_MAX, send_message
from bqfl.node.net.transport import Transport
from bqfl.node.sim.toy import get_identity
from tests.support.clusters import connect_as, poll_until, wait_until

# ZMTP 3.1: a signature, the version, the mechanism, and padding.
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"CURVE".ljust(52, b"\0")
PEER_KEYS = {"worker-1": get_identity("worker-1").link_key}


@pytest.fixture
def bind():
    return on_loopback(["worker-0"], None)["worker-0"]


@pytest.fixture
def transport(bind):
    with Transport(get_identity("worker-0"), bind, bytes(32), 2 << 20) as transport:
        yield transport


def get_descriptors_to(address):
    return {found.fd for found in psutil.Process().net_connections() if found.raddr == address}


def test_a_connection_that_takes_a_dead_links_descriptor_is_guarded(transport, bind, monkeypatch):
    monkeypatch.setattr(guard, "_STRANGERS_MAX", 0)
    with ExitStack() as stack:
        peer = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        strangers = [stack.enter_context(socket.socket()) for _ in range(20)]
        address = Address(*peer.getsockname())
        transport.set_peers(PEER_KEYS, {"worker-1": address})
        (descriptor,) = poll_until(transport, lambda: get_descriptors_to(address))

        # ZeroMQ's thread sees all of this before the transport reads any of it.
        stack.enter_context(peer.accept()[0]).shutdown(socket.SHUT_RDWR)
        wait_until(lambda: not get_descriptors_to(address))
        for stranger in strangers:
            stranger.connect(bind)
            stranger.recv(1)  # ZeroMQ's greeting
        assert any(descriptor in get_descriptors_to(s.getsockname()) for s in strangers)

        poll_until(transport, lambda: transport.dropped["surplus connection"] == len(strangers))


@pytest.mark.skipif(sys.platform != "linux", reason="the guard reads Linux's TCP counters")
def test_an_endless_message_is_cut_while_the_node_is_busy(transport, bind):
    transport.set_peers(PEER_KEYS, {})
    with zmq.Context() as context, connect_as(context, "worker-1", "worker-0", bind) as sender:
        sender.send(b"hello")
        poll_until(transport, lambda: transport.mismatches)
        sender.send_multipart([bytes(FRAME_BYTES_MAX)] * 6400, copy=False)
        wait_until(lambda: transport.dropped["endless message"])


def test_a_connection_with_no_key_cannot_make_the_node_hold_a_message(transport, bind):
    """Sends all but the end of a first command. ZeroMQ must refuse it by its stated size."""
    before = psutil.Process().memory_info().rss
    command = b"\x06" + (2 << 20).to_bytes(8) + bytes((2 << 20) - 1)
    with ExitStack() as stack:
        for _ in range(50):
            stranger = stack.enter_context(socket.create_connection(bind))
            with suppress(ConnectionError):
                stranger.sendall(GREETING + command)
        assert psutil.Process().memory_info().rss - before < 20 << 20


@pytest.mark.parametrize("size", [1, FRAME_BYTES_MAX, FRAME_BYTES_MAX + 1, 2 << 20])
def test_a_message_arrives_whole(transport, bind, monkeypatch, size):
    sent, opened = random.Random(0).randbytes(size), []
    monkeypatch.setattr(transport, "_open", lambda name, message, now: opened.append(message))
    transport.set_peers(PEER_KEYS, {})
    with zmq.Context() as context, connect_as(context, "worker-1", "worker-0", bind) as sender:
        send_message(sender, sent)
        poll_until(transport, lambda: opened)
        send_message(sender, bytes((2 << 20) + 1000))
        poll_until(transport, lambda: transport.dropped["many parts"] or len(opened) > 1)
    assert opened == [sent]


def test_a_crowd_from_one_host_does_not_push_out_another_host():
    hosts = {"member": "192.0.2.1"} | dict.fromkeys(range(6), "192.0.2.2")
    assert list(pick_surplus(hosts, 4)) == [0, 1, 2]


def test_a_node_makes_room_for_a_burst_of_connections(bind):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        with Transport(get_identity("worker-0"), bind, bytes(32), 1000):
            assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= 1024
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
