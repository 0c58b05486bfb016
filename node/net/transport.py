"""Messages in and out of one node, and the state of each link. Never blocks on a peer."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

import zmq

from bqfl.ledger.codec import Hash, Name, decode, encode
from bqfl.ledger.errors import EncodingError
from bqfl.ledger.keys import Identity, PublicKey
from bqfl.node.core.events import Event, LinkChanged, Received
from bqfl.node.core.wire import PROTOCOL_VERSION, Message, Status
from bqfl.node.errors import NodeError
from bqfl.node.net.addresses import Address, parse_peer_address
from bqfl.node.net.crowd import raise_descriptor_limit
from bqfl.node.net.guard import Guard
from bqfl.node.net.link import Link
from bqfl.node.net.listener import Listener

_CHORES_EVERY_S = 0.1
_QUEUE_BYTES_MIN = 8 << 20
_LOOKUP_THREADS_MAX = 64


def get_prefix(genesis_hash: Hash, version: int = PROTOCOL_VERSION) -> bytes:
    """Starts every message, in every version of the protocol."""
    return bytes([version]) + genesis_hash


class Transport:
    """The listener and a link to each peer, as events for the core."""

    def __init__(
        self, identity: Identity, bind: Address, genesis_hash: Hash, message_bytes_max: int
    ) -> None:
        raise_descriptor_limit()
        self.dropped: Counter[str] = Counter()
        self.sent_bytes = 0
        self.cut_off: frozenset[Name] = frozenset()  # peers whose messages are lost on purpose
        self.links: dict[Name, Link] = {}
        self.mismatches: dict[Name, str] = {}
        self._identity = identity
        self._prefix = get_prefix(genesis_hash)
        self._queue_bytes_max = max(_QUEUE_BYTES_MIN, 2 * message_bytes_max)
        self._message_bytes_max = message_bytes_max
        self._context: zmq.Context[Any] = zmq.Context()
        self._resolver = ThreadPoolExecutor(_LOOKUP_THREADS_MAX, "lookup")
        self._guard = Guard(message_bytes_max, self.dropped)
        self._listener = Listener(
            self._context, identity, bind, message_bytes_max, self._guard, self.dropped
        )
        self._up: set[Name] = set()
        self._chores_at = 0.0
        self._guard.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.stop()
        self.set_peers({}, {})
        self._listener.close()
        self._resolver.shutdown(wait=False, cancel_futures=True)
        self._context.term()

    def raise_limit(self, message_bytes_max: int) -> None:
        """For a task with a larger model, or a large plan or snapshot that we have asked for."""
        if message_bytes_max > self._message_bytes_max:
            self._message_bytes_max = message_bytes_max
            self._queue_bytes_max = max(_QUEUE_BYTES_MIN, 2 * message_bytes_max)
            self._guard.set_limit(message_bytes_max)
            self._listener.set_limit(message_bytes_max)
            for link in self.links.values():
                link.queue_bytes_max = self._queue_bytes_max

    def set_peers(self, keys: Mapping[Name, PublicKey], addresses: Mapping[Name, Address]) -> None:
        """Closes the links, both ways, of any key that is no longer listed."""
        self._listener.admitted = {key: name for name, key in keys.items()}
        for name in [name for name, link in self.links.items() if keys.get(name) != link.key]:
            self.links.pop(name).close()
            self._guard.cut_peer(name)
        for name, key in keys.items():
            if name not in self.links:
                shared = self._guard, self._resolver, self._queue_bytes_max
                self.links[name] = Link(self._context, self._identity, key, *shared)
            self.links[name].configured = addresses.get(name)

    def send(self, peers: Iterable[Name], message: Message) -> None:
        frame = self._prefix + encode(message)
        for link in filter(None, map(self.links.get, peers)):
            if not link.send(frame):
                self.dropped["send queue full"] += 1
            elif link.state == "up":
                self.sent_bytes += len(frame)

    def poll(self, until: float, wake_descriptor: int) -> list[Event]:
        """Returns on any event, when the descriptor is readable, or at `until` (monotonic)."""
        listener = self._listener
        readable = [wake_descriptor, listener.zap_socket, listener.monitored.monitor]
        readable.append(listener.monitored.socket)
        watch: list[tuple[Any, int]] = [(socket, zmq.POLLIN) for socket in readable]
        for link in self.links.values():
            if link.monitored:
                watch.append((link.monitored.monitor, zmq.POLLIN))
                if link.queue:
                    watch.append((link.monitored.socket, zmq.POLLOUT))
        timeout_s = max(0.0, min(until, self._chores_at) - time.monotonic())
        ready = dict(zmq.zmq_poll(watch, int(timeout_s * 1000 + 0.999)))

        now = time.monotonic()
        if listener.zap_socket in ready:
            listener.answer_zap(now)
        # The doorman may just have let in a newer connection, which the guard must know first.
        if listener.zap_socket in ready or listener.monitored.monitor in ready:
            listener.read_monitor()
        for link in self.links.values():
            if link.monitored and link.monitored.monitor in ready:
                link.read_monitor(now)
            if link.queue:
                link.flush()
        if now >= self._chores_at:
            self._chores_at = now + _CHORES_EVERY_S
            self._guard.cut_surplus()
            for link in self.links.values():
                link.maintain(now)

        up = {name for name, link in self.links.items() if link.state == "up"}
        events: list[Event] = [LinkChanged(name, name in up) for name in sorted(up ^ self._up)]
        self._up = up
        for name, frame in listener.receive(now) if listener.monitored.socket in ready else ():
            if name not in self.cut_off and (message := self._open(name, frame, now)):
                events.append(Received(name, message))
        return events

    def _open(self, name: Name, frame: bytes, now: float) -> Message | None:
        self.links[name].hurry(now)
        if not frame.startswith(self._prefix):
            is_our_version = frame[:1] == self._prefix[:1]
            mismatch = "another genesis" if is_our_version else "another protocol version"
            self.mismatches[name] = mismatch
            self.dropped[mismatch] += 1
            return None
        self.mismatches.pop(name, None)
        try:
            message: Message = decode(frame[len(self._prefix) :], Message)
        except EncodingError:
            self.dropped["malformed"] += 1
            return None
        if isinstance(message, Status) and message.address:
            with suppress(NodeError):
                self.links[name].advertised = parse_peer_address(name, message.address)
        return message
