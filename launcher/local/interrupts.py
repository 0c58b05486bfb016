"""Ctrl-C and SIGTERM, as a `KeyboardInterrupt` that cannot get lost.

Python drops an exception raised inside a finaliser or a garbage collector's callback, and JAX has
those. So the signal is also remembered, for long loops to ask about.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import FrameType

_received: ContextVar[list[int]] = ContextVar("received")
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


def catch_interrupts() -> None:
    """For a command, which has the process to itself."""
    _received.set(received := list[int]())

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)


@contextmanager
def watch_interrupts(stop: threading.Event | None) -> Iterator[None]:
    """For a call from a user's program, whose own handler still decides what Ctrl-C does.

    Signals reach only the main thread, so any other is interrupted by setting `stop`.
    """
    handler, received = signal.getsignal(signal.SIGINT), list[int]()
    with _received.set(received), _stop.set(stop), ExitStack() as stack:
        if callable(handler) and threading.current_thread() is threading.main_thread():

            def remember(number: int, frame: FrameType | None) -> None:
                try:
                    handler(number, frame)
                except KeyboardInterrupt:
                    received.append(number)
                    raise

            stack.callback(signal.signal, signal.SIGINT, handler)
            signal.signal(signal.SIGINT, remember)
        yield


def raise_if_interrupted() -> None:
    if _received.get(None) or ((stop := _stop.get()) and stop.is_set()):
        raise KeyboardInterrupt
