"""Bad input over real sockets, on loopback. The test plays worker-2 of a cluster of four."""

import itertools
import math
import socket
import sys

import psutil
import pytest
import zmq
from msgspec.structs import replace

from bqfl.ledger.codec import encode
from bqfl.ledger.state import Chain
from bqfl.node.core.limits import Limits
from bqfl.node.core.wire import Blocks, Gossip, Status
from bqfl.node.net.addresses import Address
from bqfl.node.net.frames import FRAME_BYTES_MAX
from bqfl.node.net.transport import Transport, get_prefix
from bqfl.node.sim.toy import get_identity
from bqfl.node.storage.store import Store
from tests.support import blocks
from tests.support.clusters import connect_as, get_report, poll_until, wait_for_blocks, wait_until

TARGET = "worker-0"
STATUS = Status(0, False, False)
MEMORY_GROWTH_MAX = 150 << 20


class Intruder:
    def __init__(self, cluster):
        self.cluster = cluster
        self.home = cluster.homes[TARGET]
        self.genesis = self.home.read_genesis()
        self.address = Address.parse(self.home.read_settings().bind)
        self.context = zmq.Context()
        self.sockets = []

    def connect(self, name="worker-2"):
        self.sockets.append(connect_as(self.context, name, TARGET, self.address))
        return self.sockets[-1]

    def frame(self, message):
        return get_prefix(self.genesis.hash) + encode(message)

    def count(self, reason):
        return get_report(self.cluster, TARGET).dropped.get(reason, 0)

    def get_chain(self):
        with Store(self.home.store_path) as store:
            return store.get_chain(self.genesis)

    def get_peak_memory(self):
        pid = self.cluster.processes[TARGET].pid
        if sys.platform != "linux":
            return psutil.Process(pid).memory_info().rss
        with open(f"/proc/{pid}/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


@pytest.fixture
def intruder(toys):
    """After each test, the chain must go on, and the target must not have swollen."""
    cluster = toys(workers=3, miners=1)
    cluster.start()
    wait_for_blocks(cluster)
    cluster.kill("worker-2")
    intruder = Intruder(cluster)
    memory = intruder.get_peak_memory()
    yield intruder
    intruder.context.destroy(linger=0)
    cluster.start("worker-1")
    wait_for_blocks(cluster)
    assert intruder.get_peak_memory() < memory + MEMORY_GROWTH_MAX


def test_a_stranger_is_refused(intruder):
    intruder.connect("stranger").send(b"hello")
    wait_until(lambda: intruder.count("refused key"))
    with socket.create_connection(intruder.address) as plain:
        plain.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert not intruder.count("malformed")


def test_bad_messages_are_counted_by_cause(intruder):
    cluster, sender = intruder.cluster, intruder.connect()
    cluster.kill("worker-1")  # pauses the chain, so that our records are for the right height
    wait_until(lambda: get_report(cluster, TARGET).waiting_for == ("worker-1", "worker-2"))
    chain = intruder.get_chain()

    def gossip(*arguments, on=chain, **changes):
        return intruder.frame(
            Gossip(replace(blocks.update(on, "worker-2", *arguments).signed, **changes))
        )

    sound = gossip()
    frames = [
        ("another genesis", get_prefix(bytes(32)) + encode(STATUS)),
        ("another protocol version", get_prefix(intruder.genesis.hash, 99) + encode(STATUS)),
        ("malformed", intruder.frame(STATUS)[:-1]),
        ("malformed", gossip(body=b"\x91" * 10_000)),
        ("bad signature", gossip(signature=bytes(64))),
        ("bad signature", gossip(signer="worker-1")),
        ("against the rules", gossip([math.nan] * 4)),
        ("against the rules", gossip([1] * 5)),
        ("against the rules", intruder.frame(Blocks(()))),
        ("stale", gossip(on=Chain.start(chain.genesis))),
    ]
    for reason, frame in frames:
        before = intruder.count(reason)
        sender.send(frame)
        wait_until(lambda reason=reason, before=before: intruder.count(reason) > before)
    before = intruder.count("duplicate") + intruder.count("surplus")
    for _ in range(101):
        sender.send(sound)
    wait_until(lambda: intruder.count("duplicate") + intruder.count("surplus") >= before + 100)


def test_an_oversized_frame_closes_the_connection(intruder):
    wait_until(lambda: intruder.count("closed connection"))  # worker-2's own
    before = intruder.count("closed connection")
    size = FRAME_BYTES_MAX + 1000
    intruder.connect().send(get_prefix(intruder.genesis.hash) + bytes(size))
    wait_until(lambda: intruder.count("closed connection") > before)
    assert not intruder.count("malformed")


def test_a_message_of_several_parts_is_dropped(intruder):
    intruder.connect().send_multipart([intruder.frame(STATUS)] * 3)
    wait_until(lambda: intruder.count("many parts"))


@pytest.mark.skipif(sys.platform != "linux", reason="the guard reads Linux's TCP counters")
def test_a_message_of_400_megabytes_in_small_parts_is_cut_off(intruder):
    intruder.connect().send_multipart([bytes(FRAME_BYTES_MAX)] * 6400, copy=False)
    wait_until(lambda: intruder.count("endless message"))


def test_a_flood_is_dropped(intruder):
    sender, frame = intruder.connect(), intruder.frame(STATUS)
    for index in range(300_000):
        if (index % 1000 == 0 and intruder.count("flood")) or not sender.poll(1000, zmq.POLLOUT):
            break
        sender.send(frame)
    wait_until(lambda: intruder.count("flood"))


def test_one_member_cannot_hoard_connections(intruder):
    for _ in range(10):
        intruder.connect().send(intruder.frame(STATUS))
    wait_until(lambda: intruder.count("surplus connection") >= 7)


def test_the_queue_to_a_peer_that_does_not_read_is_capped(intruder):
    settings = intruder.cluster.homes["worker-2"].read_settings()
    bind, limit = (
        Address.parse(settings.bind),
        Limits(Chain.start(intruder.genesis)).message_bytes_max,
    )
    with Transport(get_identity("worker-2"), bind, intruder.genesis.hash, limit) as transport:
        transport.set_peers({TARGET: get_identity(TARGET).link_key}, {TARGET: intruder.address})
        link = transport.links[TARGET]
        poll_until(transport, lambda: link.state == "up")
        target = psutil.Process(intruder.cluster.processes[TARGET].pid)
        target.suspend()
        for message in itertools.repeat(replace(STATUS, holds=(bytes(32),) * 20_000), 200):
            transport.send([TARGET], message)
        target.resume()
        assert transport.dropped["send queue full"] > 100
        assert sum(map(len, link.queue)) <= 8 << 20
