"""Reads the gates out of a tensorcircuit function.

The function runs on four probe vectors. Three of them reveal, for each rotation, which trained
angle it uses and with what scale and offset; the fourth checks the answer. The result is plain
data, so that a node runs the circuit without importing tensorcircuit.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorcircuit as tc

from qnn.circuits import CircuitFunction
from qnn.errors import LearningError
from qnn.spec import Circuit, Fixed, Gate, Rotation

_ROTATIONS = {"rx", "ry", "rz", "rxx", "ryy", "rzz"}


def _irregular_angle(index: int) -> float:
    return 0.1 + math.sqrt(index + 2) % 1


def trace(function: CircuitFunction, qubits: int, layers: int) -> Circuit:
    def run(angles: Iterator[float]) -> list[dict[str, Any]]:
        circuit = tc.Circuit(qubits)
        function(circuit, angles, qubits, layers)
        return list(circuit.to_qir())

    indices = itertools.count()
    probes = [
        run(itertools.repeat(0.0)),
        run(itertools.repeat(1.0)),
        run(map(float, indices)),
        run(map(_irregular_angle, itertools.count())),
    ]
    if len({tuple((gate["name"], gate["index"]) for gate in probe) for probe in probes}) > 1:
        raise LearningError("the circuit's gates depend on its angles; apply the same gates always")
    gates = tuple(_read_gate(*probed) for probed in zip(*probes, strict=True))
    return Circuit(qubits, angle_count=next(indices), gates=gates)


def _read_gate(*probed: dict[str, Any]) -> Gate:
    name, qubits = probed[0]["name"], tuple(map(int, probed[0]["index"]))
    matrices = {np.asarray(gate["gate"].tensor, "<c8").tobytes() for gate in probed}
    if len(matrices) == 1:
        return Fixed(name, qubits, matrices.pop())
    if name not in _ROTATIONS:
        raise LearningError(f"{name} cannot be trained; use {', '.join(sorted(_ROTATIONS))}")
    offset, at_one, at_index, check = (float(gate["parameters"]["theta"]) for gate in probed)
    scale = at_one - offset
    angle = round((at_index - offset) / scale) if scale else -1
    if angle < 0 or not math.isclose(scale * _irregular_angle(angle) + offset, check, abs_tol=1e-6):
        raise LearningError(
            f"the angle of {name} on qubits {list(qubits)} is not of the form a * angle + b; "
            "give each gate one trained angle"
        )
    return Rotation(name[1:], qubits, angle, scale, offset)
