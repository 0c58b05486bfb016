"""Runs slow work on threads, so that the network loop stays responsive."""

import queue
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

Result = TypeVar("Result")


class Lanes(Generic[Result]):
    """Each lane is one thread. `bell` becomes readable when there are results."""

    def __init__(self) -> None:
        self.bell, self.ringer = socket.socketpair()
        self.bell.setblocking(False)
        self.ringer.setblocking(False)
        self._lanes: dict[str, queue.SimpleQueue[Callable[[], Result | None]]] = {}
        self._results: deque[Result | BaseException] = deque()

    def submit(self, lane: str, work: Callable[[], Result | None]) -> None:
        if lane not in self._lanes:
            self._lanes[lane] = queue.SimpleQueue()
            # A daemon, so that stopping the node does not wait for minutes of training.
            threading.Thread(target=self._serve, args=(lane,), name=lane, daemon=True).start()
        self._lanes[lane].put(work)

    def collect(self) -> Iterator[Result]:
        """Raises what a job raised: a node that cannot compute must not look healthy."""
        with suppress(BlockingIOError):
            self.bell.recv(4096)
        while self._results:
            result = self._results.popleft()
            if isinstance(result, BaseException):
                raise result
            yield result

    def _serve(self, lane: str) -> None:
        while True:
            try:
                if (result := self._lanes[lane].get()()) is not None:
                    self._results.append(result)
            except BaseException as error:
                self._results.append(error)
            with suppress(BlockingIOError):
                self.ringer.send(b"\0")
