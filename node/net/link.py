"""The sending side: one connection to one peer, and its queue.

ZeroMQ gives up for good after a refused key or an oversized frame, and looks names up on the
thread that serves every socket. So its reconnecting is off. Each attempt here gets a fresh
look-up, on another thread, and a fresh socket.
"""

import errno
import math
from collections import deque
from concurrent.futures import Executor, Future
from typing import Any, Literal

import zmq

from bqfl.ledger.keys import Identity, PublicKey
from bqfl.node.net.addresses import Address
from bqfl.node.net.frames import send_message
from bqfl.node.net.guard import Guard, Handle
from bqfl.node.net.monitored import MonitoredSocket

LinkState = Literal["up", "no address", "name not found", "unreachable", "key refused", "wrong key"]

_ATTEMPT_S = 5.0
_RETRY_S_MIN = 0.05
_RETRY_S_MAX = 1.0
_UNACKNOWLEDGED_MS_MAX = 8000  # finds a dead connection, since we send on every tick


class Link:
    """The outgoing connection to one peer, with its queue. It dials again whenever it drops."""

    def __init__(
        self,
        context: zmq.Context[Any],
        identity: Identity,
        key: PublicKey,
        guard: Guard,
        resolver: Executor,
        queue_bytes_max: int,
    ) -> None:
        self.key = key
        self.configured: Address | None = None
        self.advertised: Address | None = None
        self.state: LinkState = "unreachable"
        self.monitored: MonitoredSocket | None = None
        self.queue: deque[bytes] = deque()
        self._context = context
        self._identity = identity
        self._guard = guard
        self._resolver = resolver
        self.queue_bytes_max = queue_bytes_max
        self._queued_bytes = 0
        self._lookup: Future[list[Address]] | None = None
        self._handle: Handle | None = None
        self._failures = 0
        self._due = -math.inf  # of the next attempt, or of giving up on this one

    def send(self, message: bytes) -> bool:
        """Returns False if the queue is full. A link that is down queues nothing."""
        if self.state != "up":
            return True
        # An empty queue takes anything, such as a block of an earlier task with a larger model.
        if self.queue and self._queued_bytes + len(message) > self.queue_bytes_max:
            return False
        self.queue.append(message)
        self._queued_bytes += len(message)
        self.flush()
        return True

    def flush(self) -> None:
        while self.monitored and self.queue:
            try:
                send_message(self.monitored.socket, self.queue[0], zmq.NOBLOCK)
            except zmq.Again:
                return
            self._queued_bytes -= len(self.queue.popleft())

    def hurry(self, now: float) -> None:
        """The peer was just heard from, so it is worth trying again soon."""
        if self.monitored is None:
            self._due = min(self._due, now + _RETRY_S_MIN)

    def maintain(self, now: float) -> None:
        if self._lookup and self._lookup.done():
            found, self._lookup = self._lookup.result(), None
            if found:
                self._connect(found[self._failures % len(found)], now)
            else:
                self._fail("name not found", now)
        elif self.state == "up" or self._lookup or now < self._due:
            return
        elif self.monitored:
            self._fail("unreachable", now)
        elif addresses := [a for a in dict.fromkeys([self.configured, self.advertised]) if a]:
            self._lookup = self._resolver.submit(_resolve_all, addresses)
        else:
            self._fail("no address", now)

    def read_monitor(self, now: float) -> None:
        for event, value in self.monitored.get_events() if self.monitored else ():
            if event == zmq.EVENT_CONNECTED:
                self._handle = Handle(value, dialled=self.key)
                self._guard.on_open(self._handle)
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.state = "up"
            elif failure := self._get_failure(event, value):
                self._fail(failure, now)
                return

    def close(self) -> None:
        if self._handle:
            self._guard.on_close(self._handle)
        if self.monitored:
            self.monitored.close()
        self.monitored, self._handle, self._queued_bytes = None, None, 0
        self.queue.clear()

    def _get_failure(self, event: int, value: int) -> LinkState | None:
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return "key refused"
        if event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
            return "wrong key"
        if event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL:
            # A server that cannot open our greeting just hangs up.
            return "wrong key" if value == errno.EPIPE else "unreachable"
        return "unreachable" if event in (zmq.EVENT_DISCONNECTED, zmq.EVENT_CLOSED) else None

    def _connect(self, address: Address, now: float) -> None:
        self.monitored = MonitoredSocket(self._context, zmq.PUSH)
        socket = self.monitored.socket
        socket.curve_secretkey = self._identity.link_secret
        socket.curve_publickey = self._identity.link_key
        socket.curve_serverkey = self.key
        socket.ipv6 = ":" in address.host
        socket.reconnect_ivl = -1
        socket.tcp_maxrt = _UNACKNOWLEDGED_MS_MAX
        socket.sndhwm = 8  # the real queue is ours, and counted in bytes
        socket.maxmsgsize = 1024  # only the handshake comes back
        self._due = now + _ATTEMPT_S
        try:
            socket.connect(f"tcp://{address}")
        except zmq.ZMQError:
            self._fail("unreachable", now)

    def _fail(self, state: LinkState, now: float) -> None:
        self._failures = 0 if self.state == "up" else self._failures + 1
        self.close()
        self.state = state
        self._due = now + min(_RETRY_S_MIN * 2 ** min(self._failures, 10), _RETRY_S_MAX)


def _resolve_all(addresses: list[Address]) -> list[Address]:
    return [resolved for address in addresses for resolved in address.resolve()]
