"""Runs slow work on threads, so that the network loop stays responsive."""

import queue
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress


class JobThreads[Result]:
    """Named threads, each with a queue of work. `wakeup` is readable when there are results."""

    def __init__(self) -> None:
        self.wakeup, self.waker = socket.socketpair()
        self.wakeup.setblocking(False)
        self.waker.setblocking(False)
        self._threads: dict[str, queue.SimpleQueue[Callable[[], Result | None]]] = {}
        self._results: deque[Result | BaseException] = deque()

    def submit(self, thread: str, work: Callable[[], Result | None]) -> None:
        if thread not in self._threads:
            self._threads[thread] = queue.SimpleQueue()
            # A daemon, so that stopping the node does not wait for minutes of training.
            threading.Thread(target=self._serve, args=(thread,), name=thread, daemon=True).start()
        self._threads[thread].put(work)

    def collect(self) -> Iterator[Result]:
        """Raises what a job raised: a node that cannot compute must not look healthy."""
        with suppress(BlockingIOError):
            self.wakeup.recv(4096)
        while self._results:
            result = self._results.popleft()
            if isinstance(result, BaseException):
                raise result
            yield result

    def _serve(self, thread: str) -> None:
        while True:
            try:
                if (result := self._threads[thread].get()()) is not None:
                    self._results.append(result)
            except BaseException as error:
                self._results.append(error)
            with suppress(BlockingIOError):
                self.waker.send(b"\0")
