"""Turns accepted updates, in their workers' name order, into the next model."""

import math
import statistics
import struct
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from bqfl.ledger.aggregation.legacy import take_fixed_step
from bqfl.ledger.aggregation.program import Program, run_program
from bqfl.ledger.codec import pack_vector, unpack_vector
from bqfl.ledger.genesis import SCORE_MAX, PerWorkerModels, Screening
from bqfl.ledger.state import Chain, State
from bqfl.ledger.validation import Ruling


def aggregate(chain: Chain, accepted: Sequence[Ruling]) -> State | None:
    """Returns the chain's state with its model changed, or None if that would not be finite."""
    weights = _get_weights(accepted, chain.task.screening)
    match aggregation := chain.task.aggregation:
        case Program():
            return _run(chain, aggregation, accepted, weights)
        case PerWorkerModels():
            return _keep(chain, accepted, weights)
    return take_fixed_step(chain, accepted, weights)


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


def _run(
    chain: Chain, program: Program, accepted: Sequence[Ruling], weights: Sequence[int]
) -> State | None:
    updates = [ruling.update.record for ruling in accepted]
    given = {
        "parameters": unpack_vector(chain.state.parameters),
        "first_parameters": unpack_vector(chain.plan.parameters),
        "values": [unpack_vector(update.values) for update in updates],
        "label_counts": [update.label_counts for update in updates],
        "weights": weights,
        "scores": [(ruling.score or 0) / SCORE_MAX for ruling in accepted],
        "expected_norms": [
            math.inf if ruling.expected_norm is None else ruling.expected_norm
            for ruling in accepted
        ],
        "count": len(accepted),
        "worker_count": len(chain.workers),
        "faulty_max": chain.faulty_max,
        "round": chain.state.round,
        "rounds": chain.task.rounds,
    }
    inputs = {name: np.asarray(value, np.float64) for name, value in given.items()}
    model, kept = run_program(program, inputs, chain.state.step_state)
    # The bits of a NaN differ between CPUs, so none may reach a hash.
    is_finite = all(np.isfinite(values).all() for values in kept.values())
    if not (is_finite and (np.abs(model) <= np.finfo(np.float32).max).all()):
        return None
    step_state = {name: values.astype("<f8").tobytes() for name, values in kept.items()}
    return replace(chain.state, parameters=pack_vector(model), step_state=step_state)
