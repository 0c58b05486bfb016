"""Ctrl-C and SIGTERM, as a `KeyboardInterrupt` that cannot get lost.

Python drops an exception raised inside a finaliser or a garbage collector's callback, and JAX has
those. So the signal is also remembered, for long loops to ask about.
"""

import signal

_received: list[int] = []


def catch_interrupts() -> None:
    def interrupt(number: int, frame: object) -> None:
        _received.append(number)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)


def raise_if_interrupted() -> None:
    if _received:
        raise KeyboardInterrupt
