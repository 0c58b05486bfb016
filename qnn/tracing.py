"""Reads the gates out of a tensorcircuit function.

The function runs on four probe vectors. Three of them reveal, for each rotation, which trained
angle it uses and with what scale and offset; the fourth checks the answer. The result is plain
data, so that a node runs the circuit without importing tensorcircuit.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qnn.circuits import CircuitFunction
from qnn.errors import LearningError
from qnn.fusion import CNOT, is_fusable
from qnn.spec import Circuit, Fixed, Gate, Rotation

GATES_MAX = 100_000

_ROTATIONS = {"rx", "ry", "rz", "rxx", "ryy", "rzz"}
_CONTROLLED_ROTATIONS = {"crx", "cry", "crz"}

Instruction = dict[str, Any]


def _get_irregular_angle(index: int) -> float:
    return 0.1 + math.sqrt(index + 2) % 1


def trace(function: CircuitFunction, qubits: int, layers: int) -> Circuit:
    """The circuit has no gates if it cannot be fused, and must then run on tensorcircuit."""
    indices = itertools.count()
    irregular = map(_get_irregular_angle, itertools.count())
    sources = itertools.repeat(0.0), itertools.repeat(1.0), map(float, indices), irregular
    probes = [_run(function, angles, qubits, layers) for angles in sources]
    if len({tuple((gate["name"], gate["index"]) for gate in probe) for probe in probes}) > 1:
        raise LearningError("the circuit's gates depend on its angles; apply the same gates always")
    angle_count = next(indices)
    if not angle_count:
        raise LearningError("the circuit trains nothing; take its angles with next(angles)")
    read = [_read_gate(*probed) for probed in zip(*probes, strict=True)]
    gates = tuple(itertools.chain.from_iterable(read))
    return Circuit(qubits, angle_count, gates if all(read) and all(map(is_fusable, gates)) else ())


def trace_shipped(function: CircuitFunction, qubits: int, layers: int) -> Circuit:
    """As `trace`, for CNOTs and plain rotations, without waiting for tensorcircuit to load."""
    notes, indices = _Notes(), itertools.count()
    function(notes, indices, qubits, layers)
    return Circuit(qubits, next(indices), tuple(notes.gates))


class _Notes:
    def __init__(self) -> None:
        self.gates: list[Gate] = []

    def cnot(self, *qubits: int) -> None:
        self.gates.append(Fixed("cnot", qubits, CNOT.astype("<c8").tobytes()))

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *qubits, theta: self.gates.extend(_get_rotations(name, qubits, theta))


def fix_gates(
    function: CircuitFunction, angles: Iterable[float], qubits: int, layers: int
) -> list[Fixed]:
    return [_fix(instruction) for instruction in _run(function, angles, qubits, layers)]


def make_simulation(
    function: CircuitFunction, qubits: int, layers: int
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """(angles, inputs) -> outcome probabilities, by tensorcircuit's own simulator."""
    import tensorcircuit as tc

    def simulate(angles: jax.Array, state: jax.Array) -> jax.Array:
        with tc.runtime_backend("jax"):
            circuit = tc.Circuit(qubits, inputs=state.astype(np.complex64))
            function(circuit, iter(angles), qubits, layers)
            final = circuit.state()
        return jnp.square(final.real) + jnp.square(final.imag)

    return jax.vmap(simulate, (None, 0))


def _run(
    function: CircuitFunction, angles: Iterable[float], qubits: int, layers: int
) -> list[Instruction]:
    import tensorcircuit as tc

    circuit = tc.Circuit(qubits)
    try:
        function(circuit, itertools.islice(angles, GATES_MAX), qubits, layers)
    except Exception as error:
        raise LearningError(
            f"the circuit fails on {qubits} qubits: {error!r}; correct it"
        ) from error
    return list(circuit.to_qir())


def _fix(instruction: Instruction) -> Fixed:
    matrix = np.asarray(instruction["gate"].tensor, "<c8").tobytes()
    return Fixed(instruction["name"], tuple(map(int, instruction["index"])), matrix)


def _read_gate(*probed: Instruction) -> list[Gate]:
    """Nothing, for a gate that is neither fixed nor a rotation by a * angle + b."""
    first, *others = map(_fix, probed)
    if all(other == first for other in others):
        return [first]
    if first.name not in _ROTATIONS | _CONTROLLED_ROTATIONS:
        return []
    offset, at_one, at_index, check = (
        float(np.real(gate["parameters"]["theta"])) for gate in probed
    )
    scale = at_one - offset
    angle = round((at_index - offset) / scale) if scale else -1
    if angle < 0 or not math.isclose(
        scale * _get_irregular_angle(angle) + offset, check, abs_tol=1e-6
    ):
        return []
    return _get_rotations(first.name, first.qubits, angle, scale, offset)


def _get_rotations(
    name: str, qubits: tuple[int, ...], angle: int, scale: float = 1.0, offset: float = 0.0
) -> list[Gate]:
    if name in _ROTATIONS:
        return [Rotation(name[1:], qubits, angle, scale, offset)]
    pauli = name[-1]  # the control's projector is (1 - Z) / 2
    return [
        Rotation(pauli, qubits[1:], angle, scale / 2, offset / 2),
        Rotation("z" + pauli, qubits, angle, -scale / 2, -offset / 2),
    ]
