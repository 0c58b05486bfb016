"""Runs a user's circuit function on given angles, and lets it apply unitary gates, nothing else.

Tensorcircuit's list of gates does not tell all: a channel appears as whichever gate its dice chose,
and post-selection does not appear. So the methods are watched instead, on every circuit that the
function touches, since it may build a part on the side and append it.
"""

import inspect
import itertools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from traceback import walk_stack
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import tensorcircuit as tc
from tensorcircuit import abstractcircuit, basecircuit

from bqfl.qnn.engine.circuits import CircuitFunction
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Fixed
from bqfl.qnn.user_code import blaming, find_place, get_definition

GATES_MAX = 100_000
GATE_QUBITS_MAX = 10

_ALLOWED = {
    *abstractcircuit.sgates,
    *abstractcircuit.vgates,
    *itertools.chain.from_iterable(abstractcircuit.gate_aliases),
    *("apply", "apply_general_gate", "barrier_instruction"),
    *("append", "prepend", "inverse", "copy", "to_qir", "from_qir", "append_from_qir", "matrix"),
    *("_nqubits", "gate_count", "gate_summary", "__class__"),
}
_OWN_METHODS = {abstractcircuit.__name__, basecircuit.__name__, tc.circuit.__name__, __name__}


class Applied(NamedTuple):
    gate: Fixed
    theta: Any  # None, unless this is tensorcircuit's own gate of that name, and takes an angle
    place: str


class Probe(NamedTuple):
    applied: list[Applied]
    angle_count: int


def run(function: CircuitFunction, angles: Iterable[float], qubits: int, layers: int) -> Probe:
    whole, taken = get_definition(function), itertools.count()

    def deal(angle: float) -> float:
        if next(taken) == GATES_MAX:
            raise LearningError(f"the circuit takes over {GATES_MAX:,} angles; take fewer")
        return angle

    circuit = tc.Circuit(qubits)
    with (
        blaming(whole, f"the circuit fails on {qubits} qubits"),
        _watching(),
        np.errstate(all="ignore"),
    ):
        returned: object = function(circuit, map(deal, angles), qubits, layers)
        if isinstance(returned, abstractcircuit.AbstractCircuit) and returned is not circuit:
            raise LearningError(
                "the function returns a new circuit; apply the gates to the one that it is given"
            )
    return Probe([_read(each, qubits, whole) for each in circuit.to_qir()], next(taken))


def _watching() -> AbstractContextManager[object]:
    apply_gate = tc.Circuit.apply_general_gate

    def look_up(circuit: Any, name: str) -> Any:
        found = object.__getattribute__(circuit, name)
        frame = inspect.currentframe()
        assert frame and frame.f_back
        if name.lower() in _ALLOWED or frame.f_back.f_globals.get("__name__") in _OWN_METHODS:
            return found
        raise LearningError(
            f"a circuit cannot use `{name}`; apply only unitary gates that have a plain matrix. "
            "For noise and measurement shots, use `bqfl evaluate` after training"
        )

    def apply(circuit: Any, *arguments: Any, **options: Any) -> None:
        apply_gate(circuit, *arguments, **options)
        applied = circuit._qir
        applied[-1]["place"] = find_place(walk_stack(inspect.currentframe()))
        if len(applied) > GATES_MAX:
            raise LearningError(f"the circuit has over {GATES_MAX:,} gates; apply fewer")

    return patch.multiple(
        tc.Circuit, __getattribute__=look_up, apply_general_gate=apply, apply=apply
    )


def _read(instruction: dict[str, Any], qubits: int, whole: str) -> Applied:
    name, index, place = (
        instruction["name"],
        instruction["index"],
        instruction.get("place") or whole,
    )
    with blaming(place, "the gate cannot be read"):
        targets = tuple(int(qubit) % qubits for qubit in index)  # -1 is the last, as in a list
        if min(index) < -qubits or len(set(targets)) < len(targets):
            raise LearningError(f"the gate needs different qubits, from 0 to {qubits - 1}")
        if len(targets) > GATE_QUBITS_MAX:
            raise LearningError(f"a gate acts on at most {GATE_QUBITS_MAX} qubits; break it up")
        if instruction["mpo"] or instruction["diagonal"] or instruction["split"]:
            raise LearningError("the gate is in pieces; give its whole matrix, with no `split`")
        matrix = np.asarray(instruction["gate"].tensor, "<c8")
        if matrix.size != 4 ** len(targets):
            raise LearningError(f"the gate does not fit the qubits {list(index)}; correct them")
    is_as_named = getattr(instruction.get("gatef"), "n", None) == name
    theta = instruction.get("parameters", {}).get("theta") if is_as_named else None
    return Applied(Fixed(str(name), targets, matrix.tobytes()), theta, place)
