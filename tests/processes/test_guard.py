"""The guard, on a transport that the test polls by hand, so that it chooses the order of events."""

import socket
import sys
from contextlib import ExitStack

import psutil
import pytest
import zmq

from launcher.hosts import on_loopback
from node.net import guard
from node.net.addresses import Address
from node.net.transport import Transport
from node.sim.toy import get_identity
from tests.support.clusters import connect_as, poll_until, wait_until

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
        sender.send_multipart([bytes(1 << 20)] * 400, copy=False)
        wait_until(lambda: transport.dropped["endless message"])
