"""Turns accepted updates into the next parameters, with the same bits on every CPU.

Only element-wise + - * / and sqrt on float64, which IEEE 754 fixes exactly, in name order, and
`math.fsum`. BLAS, `np.sum`, `pow` and `cos` all vary between machines and are never used here.
"""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ledger.codec import pack_vector, unpack_vector
from ledger.genesis import Adam, Average, Screening
from ledger.state import Chain, Moments
from ledger.validation import Ruling

Vector = NDArray[np.float64]

_ADAM_EPSILON = 1e-8


def aggregate(chain: Chain, accepted: Sequence[Ruling]) -> tuple[bytes, Moments | None]:
    task = chain.genesis.task
    mean = _weighted_mean(accepted, task.screening)
    match task.aggregation:
        case Average():
            return pack_vector(mean), None
        case Adam() as adam:
            return _adam_step(chain, adam, mean)


def _weighted_mean(accepted: Sequence[Ruling], screening: Screening) -> Vector:
    declared = [sum(ruling.update.record.label_counts) for ruling in accepted]
    weight_max = screening.weight_multiple_max * statistics.median_low(declared)
    weights = [min(count, weight_max) for count in declared]
    mean = np.zeros(len(accepted[0].update.record.values) // 4)
    for ruling, weight in zip(accepted, weights, strict=True):
        mean += _clipped(ruling, screening) * (weight / sum(weights))
    return mean


def _clipped(ruling: Ruling, screening: Screening) -> Vector:
    values = unpack_vector(ruling.update.record.values).astype(np.float64)
    if ruling.expected_norm is None:
        return values
    norm = math.sqrt(math.fsum((values * values).tolist()))
    norm_max = screening.norm_multiple_max * ruling.expected_norm
    return values * (norm_max / norm) if norm > norm_max else values


def _adam_step(chain: Chain, adam: Adam, gradient: Vector) -> tuple[bytes, Moments]:
    zeros = bytes(gradient.nbytes)
    before = chain.state.moments or Moments(zeros, zeros, 1.0, 1.0)
    first = np.frombuffer(before.first, "<f8") * adam.beta1 + gradient * (1 - adam.beta1)
    second = np.frombuffer(before.second, "<f8") * adam.beta2 + gradient * gradient * (
        1 - adam.beta2
    )
    beta1_power, beta2_power = before.beta1_power * adam.beta1, before.beta2_power * adam.beta2
    direction = first / (1 - beta1_power) / (np.sqrt(second / (1 - beta2_power)) + _ADAM_EPSILON)

    progress = chain.state.round / chain.genesis.task.rounds
    decay = 1 - (1 - adam.final_rate_share) * progress
    rates = np.concatenate([np.full(count, rate * decay) for count, rate in adam.rates])
    parameters = unpack_vector(chain.state.parameters).astype(np.float64) - rates * direction
    after = Moments(
        first.astype("<f8").tobytes(), second.astype("<f8").tobytes(), beta1_power, beta2_power
    )
    return pack_vector(parameters), after
