"""Bounds the memory that one TCP connection can make ZeroMQ hold.

ZeroMQ limits the size of a frame and the number of whole messages. It does not limit the frames in
one message, and shows none of them until the last. So the guard asks the kernel how many bytes
each connection has brought in, and cuts one that keeps sending without finishing a message.
"""

import socket
import struct
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from bqfl.ledger.codec import Name
from bqfl.ledger.keys import PublicKey
from bqfl.node.net.crowd import pick_surplus

_WATCH_EVERY_S = 0.05  # a fast link brings in tens of megabytes meanwhile
_SOCKET_BUFFER_BYTES = 8 << 20
_CONNECTIONS_PER_PEER_MAX = 3
_STRANGERS_MAX = 256
_BYTES_RECEIVED = struct.Struct("128xQ")  # Linux's tcp_info, up to tcpi_bytes_received


class Handle(NamedTuple):
    """A descriptor alone would not do. Each socket has its own monitor, so one may report a
    descriptor closed after another has reported it open again."""

    descriptor: int
    dialled: PublicKey | None = None  # None for a connection that came in


@dataclass
class _Connection:
    host: str
    peer: Name | None = None  # known from its first message
    has_delivered: bool = False  # since the last look
    bytes_accounted: int = 0


class Guard:
    """Watches every TCP connection from a thread of its own, and cuts those out of bounds."""

    def __init__(self, message_bytes_max: int, dropped: Counter[str]) -> None:
        self.set_limit(message_bytes_max)
        self._dropped = dropped
        self._dropped["endless message"] = 0  # the watcher must not add a key under a reader
        self._connections: dict[Handle, _Connection] = {}  # oldest first
        self._is_stopping = threading.Event()
        # ZeroMQ reads on while the node waits for its disk, so the watcher must too.
        self._watcher = threading.Thread(target=self._watch, name="guard", daemon=True)

    def set_limit(self, message_bytes_max: int) -> None:
        self._unfinished_bytes_max = 2 * message_bytes_max + _SOCKET_BUFFER_BYTES

    def start(self) -> None:
        self._watcher.start()

    def stop(self) -> None:
        self._is_stopping.set()
        self._watcher.join()

    def on_open(self, handle: Handle) -> None:
        self.on_close(handle)
        self._connections[handle] = _Connection(_get_host(handle.descriptor))

    def on_close(self, handle: Handle) -> None:
        self._connections.pop(handle, None)

    def on_message(self, handle: Handle, peer: Name) -> None:
        if connection := self._connections.get(handle):
            connection.peer, connection.has_delivered = peer, True

    def cut_peer(self, peer: Name) -> None:
        for handle, connection in self._connections.copy().items():
            if connection.peer == peer:
                self._cut(handle)

    def cut_surplus(self) -> None:
        hosts: dict[Name | None, dict[Handle, str]] = defaultdict(dict)
        for handle, connection in self._connections.copy().items():
            if handle.dialled is None:
                # A member's oldest goes, wherever it comes from: the member may have moved.
                hosts[connection.peer][handle] = "" if connection.peer else connection.host
        for peer, held in hosts.items():
            for handle in pick_surplus(held, _CONNECTIONS_PER_PEER_MAX if peer else _STRANGERS_MAX):
                self._dropped["surplus connection"] += 1
                self._cut(handle)

    def _watch(self) -> None:
        while not self._is_stopping.wait(_WATCH_EVERY_S):
            for handle, connection in self._connections.copy().items():
                received = _get_bytes_received(handle.descriptor)
                if connection.has_delivered:
                    connection.has_delivered, connection.bytes_accounted = False, received
                elif received - connection.bytes_accounted > self._unfinished_bytes_max:
                    self._dropped["endless message"] += 1
                    self._cut(handle)

    def _cut(self, handle: Handle) -> None:
        self.on_close(handle)
        with suppress(OSError), _borrow(handle.descriptor) as connection:
            connection.shutdown(socket.SHUT_RDWR)


def _get_host(descriptor: int) -> str:
    with suppress(OSError, IndexError), _borrow(descriptor) as connection:
        return str(connection.getpeername()[0])
    return ""


def _get_bytes_received(descriptor: int) -> int:
    if sys.platform == "linux":
        with suppress(OSError, struct.error), _borrow(descriptor) as connection:
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
            return int(_BYTES_RECEIVED.unpack(info)[0])
    return 0


@contextmanager
def _borrow(descriptor: int) -> Iterator[socket.socket]:
    """ZeroMQ owns the descriptor, and may have closed it a moment ago."""
    connection = socket.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()
