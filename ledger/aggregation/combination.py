"""Ways to make one vector of many. The rules on arithmetic in `step.py` hold here."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from bqfl.ledger.genesis import Combination

Vector = NDArray[np.float64]


def get_squared_norm(vector: Vector) -> float:
    """Adds in a fixed tree, by folding in half. `math.fsum` would do, but is ten times slower."""
    squares = np.zeros(1 << (len(vector) - 1).bit_length())
    squares[: len(vector)] = vector * vector
    while half := len(squares) // 2:
        squares = squares[:half] + squares[half:]
    return float(squares[0])


def mean(vectors: Iterable[Vector], weights: Sequence[int], faulty_max: int) -> Vector:
    total = np.zeros(1)
    for vector, weight in zip(vectors, weights, strict=True):
        total = total + vector * (weight / sum(weights))
    return total


def trimmed_mean(vectors: Iterable[Vector], weights: Sequence[int], faulty_max: int) -> Vector:
    """For each parameter, drops the f highest and f lowest values (Yin et al., 2018)."""
    trimmed = min(faulty_max, (len(weights) - 1) // 2)
    # Adding zero turns -0.0 into 0.0, since sorting leaves the order of those two open.
    kept = np.sort([vector + 0.0 for vector in vectors], axis=0)[trimmed : len(weights) - trimmed]
    return mean(kept, [1] * len(kept), 0)


def median(vectors: Iterable[Vector], weights: Sequence[int], faulty_max: int) -> Vector:
    return trimmed_mean(vectors, weights, len(weights))


def multi_krum(vectors: Iterable[Vector], weights: Sequence[int], faulty_max: int) -> Vector:
    """Averages the n - f vectors that lie closest to their neighbours (Blanchard et al., 2017)."""
    rows, count = list(vectors), len(weights)
    distances: list[list[float]] = [[] for _ in rows]
    for first, second in itertools.combinations(range(count), 2):
        distances[first].append(get_squared_norm(rows[first] - rows[second]))
        distances[second].append(distances[first][-1])
    scores = [math.fsum(sorted(each)[: max(1, count - faulty_max - 2)]) for each in distances]
    chosen = sorted(sorted(range(count), key=scores.__getitem__)[: max(1, count - faulty_max)])
    return mean([rows[index] for index in chosen], [1] * len(chosen), 0)


COMBINATIONS: dict[Combination, Callable[[Iterable[Vector], Sequence[int], int], Vector]] = {
    "mean": mean,
    "trimmed-mean": trimmed_mean,
    "median": median,
    "multi-krum": multi_krum,
}
