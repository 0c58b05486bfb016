"""The receiving side: admits members' keys, and lets through only what is within bounds."""

import errno
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import zmq

from bqfl.ledger.codec import Name
from bqfl.ledger.keys import Identity, PublicKey
from bqfl.node.core.limits import Budget
from bqfl.node.errors import NodeError
from bqfl.node.net.addresses import Address
from bqfl.node.net.frames import FRAME_BYTES_MAX, finish_message
from bqfl.node.net.guard import Guard, Handle
from bqfl.node.net.monitored import MonitoredSocket, Socket

_MESSAGES_PER_S_MAX = 2000  # from one peer
_BYTES_PER_MESSAGE = 100_000  # a larger message counts as several
_EXCESS_PER_S_MAX = 20_000  # beyond this the peer is shut out for a while
_SHUT_OUT_S = 10.0
_MESSAGES_PER_READ_MAX = 256
_BYTES_PER_READ_MAX = 8 << 20
_BUFFERED_BYTES = 32 << 20  # for each peer
_ENVELOPE_BYTES = 128  # room for what CURVE adds to a frame, or our prefix to a message


class Listener:
    """The one socket on which all peers' messages arrive."""

    def __init__(
        self,
        context: zmq.Context[Any],
        identity: Identity,
        bind: Address,
        message_bytes_max: int,
        guard: Guard,
        dropped: Counter[str],
    ) -> None:
        self.admitted: dict[PublicKey, Name] = {}
        self._guard = guard
        self._dropped = dropped
        self._budgets: dict[Name, Budget] = defaultdict(lambda: Budget(_MESSAGES_PER_S_MAX))
        self._excesses: dict[Name, Budget] = defaultdict(lambda: Budget(_EXCESS_PER_S_MAX))
        self._shut_out_until: dict[Name, float] = defaultdict(lambda: -math.inf)

        self.zap_socket: Socket = context.socket(zmq.REP)
        self.zap_socket.bind("inproc://zeromq.zap.01")
        self.monitored = MonitoredSocket(context, zmq.PULL)
        socket = self.monitored.socket
        socket.curve_server = True
        socket.curve_secretkey = identity.link_secret
        socket.zap_domain = b"bqfl"
        socket.zap_enforce_domain = True  # with no doorman, admit nobody
        socket.handshake_ivl = 5000
        socket.maxmsgsize = FRAME_BYTES_MAX + _ENVELOPE_BYTES
        self.set_limit(message_bytes_max)
        self._bind(bind)

    def set_limit(self, message_bytes_max: int) -> None:
        self._message_bytes_max = message_bytes_max + _ENVELOPE_BYTES
        self.monitored.socket.rcvhwm = max(2, _BUFFERED_BYTES // message_bytes_max)

    def answer_zap(self, now: float) -> None:
        """ZeroMQ asks here about each key that connects (ZeroMQ RFC 27)."""
        while self.zap_socket.poll(0):
            version, request, *_, key = self.zap_socket.recv_multipart()
            name = self.admitted.get(key)
            is_welcome = name is not None and now >= self._shut_out_until[name]
            self._dropped["refused key"] += not is_welcome
            code = b"200" if is_welcome else b"400"
            self.zap_socket.send_multipart([version, request, code, b"", key.hex().encode(), b""])

    def read_monitor(self) -> None:
        for event, descriptor in self.monitored.get_events():
            if event == zmq.EVENT_ACCEPTED:
                self._guard.on_open(Handle(descriptor))
            elif event == zmq.EVENT_DISCONNECTED:
                # This is also all that ZeroMQ shows of an oversized frame.
                self._dropped["closed connection"] += 1
                self._guard.on_close(Handle(descriptor))

    def receive(self, now: float) -> Iterator[tuple[Name, bytes]]:
        """Takes from all peers in turn, and stops early so that timers still run in a flood."""
        socket, size = self.monitored.socket, 0
        for _ in range(_MESSAGES_PER_READ_MAX):
            try:
                frame = socket.recv(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            message = finish_message(socket, frame, self._message_bytes_max)
            name = self.admitted.get(bytes.fromhex(str(frame.get("User-Id"))))
            if name is None:
                self._dropped["not a member"] += 1
            else:
                self._guard.on_message(Handle(int(frame.get(zmq.SRCFD))), name)
                if message is None:
                    self._dropped["many parts"] += 1
                    self._shut_out(name, now)
                elif self._is_within_budget(name, len(message), now):
                    yield name, message
            size += self._message_bytes_max if message is None else len(message)
            if size > _BYTES_PER_READ_MAX:
                return

    def close(self) -> None:
        self.monitored.close()
        self.zap_socket.close(linger=0)

    def _is_within_budget(self, name: Name, size: int, now: float) -> bool:
        cost = 1 + size / _BYTES_PER_MESSAGE
        if self._budgets[name].spend(now, cost):
            return True
        self._dropped["flood"] += 1
        if not self._excesses[name].spend(now, cost):
            self._shut_out(name, now)
        return False

    def _shut_out(self, name: Name, now: float) -> None:
        self._shut_out_until[name] = now + _SHUT_OUT_S
        self._guard.cut_peer(name)

    def _bind(self, address: Address) -> None:
        found = [address] if address.is_wildcard else address.resolve()
        try:
            if not found:
                raise zmq.ZMQError(errno.EADDRNOTAVAIL)
            self.monitored.socket.ipv6 = address.host == "*" or ":" in found[0].host
            self.monitored.socket.bind(f"tcp://{found[0]}")
        except zmq.ZMQError as error:
            self.close()
            if error.errno == errno.EADDRINUSE:
                problem = f"port {address.port} is in use; stop the program that has it"
            else:
                problem = f"{error.strerror.lower()}; use an address of this machine"
            raise NodeError(
                f"cannot listen on {address}: {problem}, or change `bind` in node.toml"
            ) from error
