"""Measures where each block's time went on this node. Nothing here affects the chain."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from bqfl.node.core.events import Effects
from bqfl.node.storage.timing import Timing


class Stopwatch:
    """Adds up the time spent on each activity since the last block."""

    def __init__(self) -> None:
        self._spent: dict[str, float] = {}
        self._sent_bytes = 0

    def add(self, activity: str, duration_s: float) -> None:
        self._spent[activity] = self._spent.get(activity, 0.0) + duration_s

    @contextmanager
    def measure(self, activity: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.add(activity, time.monotonic() - began)

    def get_timings(self, effects: Effects, sent_bytes: int) -> list[Timing]:
        """One for each block that `effects` commits."""
        now, timings = time.time(), []
        to_wall = now - time.monotonic()
        for arrivals in effects.arrivals:
            spent, self._spent = self._spent, {}
            timings.append(
                Timing(
                    now,
                    training_s=spent.get("train", 0.0),
                    validation_s=spent.get("score", 0.0),
                    generation_s=spent.get("mine", 0.0),
                    proposal_at=arrivals.proposal and arrivals.proposal + to_wall,
                    update_arrivals={name: at + to_wall for name, at in arrivals.updates.items()},
                    sent_bytes=sent_bytes - self._sent_bytes,
                )
            )
            self._sent_bytes = sent_bytes
        return timings
