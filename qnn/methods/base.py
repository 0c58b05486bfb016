from typing import NamedTuple, Protocol

import numpy as np

from bqfl.qnn.arrays import Array, Floats, Mask


class Contribution(NamedTuple):
    """What a worker's round of training gives. All but `memory` goes into its update."""

    values: Floats
    label_counts: Array
    loss: float
    memory: bytes = b""  # private state that the worker's next round starts from


class Assessment(NamedTuple):
    """A validator's opinion of one update."""

    quality: float  # from -1 (harmful) to 1 (just as expected)
    expected_norm: float | None = None  # the chain clips the update to a multiple of this


class Strategy(Protocol):
    """How a worker trains, and how a validator judges the result.

    `held` marks the classes that the last accepted updates had, and none at the start.
    """

    def get_origin(self, parameters: Floats) -> Floats:
        """What a worker that did nothing would send."""
        ...

    def warm_up(self, parameters: Floats) -> None:
        """Compiles what `train` needs."""
        ...

    def train(
        self, parameters: Floats, held: Mask, memory: bytes, random: np.random.Generator
    ) -> Contribution:
        """Only the shard's owner can repeat `random`."""
        ...

    def assess(
        self, parameters: Floats, held: Mask, values: Floats, label_counts: Array
    ) -> Assessment: ...
