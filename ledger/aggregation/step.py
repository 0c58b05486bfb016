"""Turns accepted updates into the next parameters, with the same bits on every CPU.

Only element-wise + - * / and sqrt on float64, which IEEE 754 fixes exactly, in name order, and
`math.fsum`. BLAS, `np.sum`, `pow` and `cos` all vary between machines and are never used here.
"""

import math
import statistics
import struct
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from bqfl.ledger.aggregation.combination import COMBINATIONS, Vector, get_squared_norm
from bqfl.ledger.codec import pack_vector, unpack_vector
from bqfl.ledger.genesis import Adam, PerWorkerModels, Screening
from bqfl.ledger.state import Chain, Moments, State
from bqfl.ledger.validation import Ruling

_ADAM_EPSILON = 1e-8


def aggregate(chain: Chain, accepted: Sequence[Ruling]) -> State:
    """Returns the chain's state with its model changed."""
    task = chain.task
    weights = _get_weights(accepted, task.screening)
    if isinstance(task.aggregation, PerWorkerModels):
        return _keep(chain, accepted, weights)
    vectors = _get_clipped(chain, accepted)
    combined = COMBINATIONS[task.screening.combination](vectors, weights, chain.faulty_max)
    if isinstance(task.aggregation, Adam):
        return _adam_step(chain, task.aggregation, combined)
    return replace(chain.state, parameters=pack_vector(combined))


def _get_weights(accepted: Sequence[Ruling], screening: Screening) -> list[int]:
    declared = [sum(ruling.update.record.label_counts) for ruling in accepted]
    weight_max = screening.weight_multiple_max * statistics.median_low(declared)
    return [min(count, weight_max) for count in declared]


def _keep(chain: Chain, accepted: Sequence[Ruling], weights: Sequence[int]) -> State:
    state, size = chain.state, len(chain.plan.parameters)
    slots = {
        name: state.parameters[index * size : (index + 1) * size]
        for index, name in enumerate(state.contributors)
        if name in chain.workers
    }
    for ruling, weight in zip(accepted, weights, strict=True):
        slots[ruling.update.signer] = struct.pack("<f", weight) + ruling.update.record.values[4:]
    names = tuple(sorted(slots))
    return replace(state, contributors=names, parameters=b"".join(slots[name] for name in names))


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
