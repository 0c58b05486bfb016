"""A ZeroMQ socket together with the monitor that reports on its connections."""

import itertools
from collections.abc import Iterator
from typing import Any

import zmq
from zmq.utils.monitor import parse_monitor_message

Socket = zmq.Socket[bytes]

_serial = itertools.count()


class MonitoredSocket:
    def __init__(self, context: zmq.Context[Any], kind: int) -> None:
        self.socket: Socket = context.socket(kind)
        self.socket.linger = 0
        self.monitor: Socket = self.socket.get_monitor_socket(addr=f"inproc://{next(_serial)}")

    def get_events(self) -> Iterator[tuple[int, int]]:
        """(event, value) pairs. The value is a file descriptor or an error number."""
        while True:
            try:
                event = parse_monitor_message(self.monitor.recv_multipart(zmq.NOBLOCK))
            except zmq.Again:
                return
            yield event["event"], event["value"]

    def close(self) -> None:
        for _ in self.get_events():
            pass  # ZeroMQ's thread blocks on a full monitor
        self.socket.disable_monitor()
        self.monitor.close(linger=0)
        self.socket.close()
