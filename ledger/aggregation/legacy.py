"""The two fixed steps of release 0.2.0, which its chains must replay bit for bit. Never edit.

They keep to the arithmetic of `operations.py`, and to `math.fsum`. A new task has a `Program`.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from bqfl.ledger.codec import pack_vector, unpack_vector
from bqfl.ledger.genesis import Adam, Combination
from bqfl.ledger.state import Chain, Moments, State
from bqfl.ledger.validation import Ruling

Vector = NDArray[np.float64]

_ADAM_EPSILON = 1e-8


def take_fixed_step(chain: Chain, accepted: Sequence[Ruling], weights: Sequence[int]) -> State:
    task, vectors = chain.task, _get_clipped(chain, accepted)
    combined = COMBINATIONS[task.screening.combination](vectors, weights, chain.faulty_max)
    if isinstance(task.aggregation, Adam):
        return _adam_step(chain, task.aggregation, combined)
    return replace(chain.state, parameters=pack_vector(combined))


def _get_clipped(chain: Chain, accepted: Sequence[Ruling]) -> Iterator[Vector]:
    """A gradient is held to the norm that validators expect, and a step to the median step."""
    task, parent = chain.task, _to_vector(chain.state.parameters)
    multiple = task.screening.norm_multiple_max
    origin = np.zeros(1) if isinstance(task.aggregation, Adam) else parent
    contents = [ruling.update.record.values for ruling in accepted]
    if multiple is None:
        yield from map(_to_vector, contents)
        return
    # Converted again below, so that a CNN's updates are not all held as float64 at once.
    norms = [math.sqrt(get_squared_norm(_to_vector(content) - origin)) for content in contents]
    median = statistics.median_low(norms)
    for ruling, values, norm in zip(accepted, map(_to_vector, contents), norms, strict=True):
        usual = median if ruling.expected_norm is None else ruling.expected_norm
        is_long = norm > multiple * usual
        yield origin + (values - origin) * (multiple * usual / norm) if is_long else values


def _to_vector(content: bytes) -> Vector:
    return unpack_vector(content).astype(np.float64)


def _adam_step(chain: Chain, adam: Adam, gradient: Vector) -> State:
    zeros = bytes(gradient.nbytes)
    before = chain.state.moments or Moments(zeros, zeros, 1.0, 1.0)
    first = np.frombuffer(before.first, "<f8") * adam.beta1 + gradient * (1 - adam.beta1)
    second = np.frombuffer(before.second, "<f8") * adam.beta2 + gradient * gradient * (
        1 - adam.beta2
    )
    beta1_power, beta2_power = before.beta1_power * adam.beta1, before.beta2_power * adam.beta2
    direction = first / (1 - beta1_power) / (np.sqrt(second / (1 - beta2_power)) + _ADAM_EPSILON)

    progress = chain.state.round / chain.task.rounds
    decay = 1 - (1 - adam.final_rate_share) * progress
    parameters = _to_vector(chain.state.parameters)
    parameters -= direction * (adam.rate * decay)
    after = Moments(
        first.astype("<f8").tobytes(), second.astype("<f8").tobytes(), beta1_power, beta2_power
    )
    return replace(chain.state, parameters=pack_vector(parameters), moments=after)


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
