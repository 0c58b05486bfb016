"""Bounds the memory that one TCP connection can make ZeroMQ hold.

ZeroMQ limits the size of a frame and the number of whole messages. It does not limit the frames in
one message, and shows none of them until the last. So the guard asks the kernel how many bytes
each connection has brought in, and cuts one that keeps sending without finishing a message.
"""

import socket
import struct
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from ledger.codec import Name

CHECK_EVERY_S = 0.1

_SOCKET_BUFFER_BYTES = 8 << 20
_CONNECTIONS_PER_PEER_MAX = 3
_STRANGERS_MAX = 256
_BYTES_RECEIVED = struct.Struct("128xQ")  # Linux's tcp_info, up to tcpi_bytes_received


@dataclass
class _Connection:
    is_inbound: bool
    peer: Name | None = None
    has_delivered: bool = False  # since the last check
    bytes_accounted: int = 0


class Guard:
    def __init__(self, message_bytes_max: int, dropped: Counter[str]) -> None:
        self._unfinished_bytes_max = 2 * message_bytes_max + _SOCKET_BUFFER_BYTES
        self._dropped = dropped
        self._connections: dict[int, _Connection] = {}  # by descriptor, oldest first

    def on_open(self, descriptor: int, is_inbound: bool) -> None:
        self.on_close(descriptor)
        self._connections[descriptor] = _Connection(is_inbound)

    def on_close(self, descriptor: int) -> None:
        self._connections.pop(descriptor, None)

    def on_message(self, descriptor: int, peer: Name) -> None:
        if connection := self._connections.get(descriptor):
            connection.peer, connection.has_delivered = peer, True

    def cut_peer(self, peer: Name) -> None:
        for descriptor in [d for d, c in self._connections.items() if c.peer == peer]:
            self._cut(descriptor)

    def check(self) -> None:
        counts: Counter[Name | None] = Counter()
        for descriptor, connection in reversed(list(self._connections.items())):
            counts[connection.peer] += connection.is_inbound
            count_max = _CONNECTIONS_PER_PEER_MAX if connection.peer else _STRANGERS_MAX
            received = _get_bytes_received(descriptor)
            if connection.is_inbound and counts[connection.peer] > count_max:
                self._dropped["surplus connection"] += 1
                self._cut(descriptor)
            elif connection.has_delivered:
                connection.has_delivered, connection.bytes_accounted = False, received
            elif received - connection.bytes_accounted > self._unfinished_bytes_max:
                self._dropped["endless message"] += 1
                self._cut(descriptor)

    def _cut(self, descriptor: int) -> None:
        self.on_close(descriptor)
        with suppress(OSError), _borrow(descriptor) as connection:
            connection.shutdown(socket.SHUT_RDWR)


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
