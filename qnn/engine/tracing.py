"""Reads the gates out of a tensorcircuit function, or refuses it.

The function runs on several probe vectors. Three of them reveal, for each rotation, which trained
angle it uses and with what scale and offset; the others check the answer. The result is plain
data, so that a node runs the circuit without importing tensorcircuit.
"""

import functools
import itertools
import math
import pickle
import random
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from bqfl.qnn.engine.circuits import CircuitFunction, load_function
from bqfl.qnn.engine.fusion import CNOT, is_fusable, matrix_of
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Circuit, Fixed, Gate, Rotation
from bqfl.qnn.user_code import blaming, get_definition

if TYPE_CHECKING:
    from bqfl.qnn.engine.probing import Applied, Probe

_ROTATIONS = {"rx", "ry", "rz", "rxx", "ryy", "rzz"}
_CONTROLLED_ROTATIONS = {"crx", "cry", "crz"}
_STRETCHES = 1, -1, 20, -20  # both signs, near and far, so that abs or clip does not pass as linear
_UNITARY_TOLERANCE = 1e-3  # lets 0.707 stand for the root of a half

_UNREPEATABLE = "the circuit changes from call to call; use no randomness, and keep no state"
_UNSTEADY = "the circuit's gates depend on its angles; apply the same gates always"


def _get_irregular_angle(index: int, stretch: float = 1) -> float:
    return stretch * (0.1 + math.sqrt(index + 2) % 1)


def trace_file(code: bytes, name: str, origin: str, qubits: int, layers: int) -> Circuit:
    function = load_function(code, name, origin)
    circuit = trace(function, qubits, layers)
    if not circuit.gates:  # then each node loads the file for itself, and all must get the same
        loads = function, load_function(code, name, origin)
        probes = [_probe(each, qubits, layers) for each in loads]
        _require_alike(probes, lambda gate: gate, get_definition(function), _UNREPEATABLE)
    return circuit


def trace(function: CircuitFunction, qubits: int, layers: int) -> Circuit:
    """The circuit has no gates if it cannot be fused, and must then run on tensorcircuit."""
    from bqfl.qnn.engine.probing import run

    whole = get_definition(function)
    _require_repeatable(function, qubits, layers)
    sources = itertools.repeat(0.0), itertools.repeat(1.0), map(float, itertools.count())
    reading = [run(function, angles, qubits, layers) for angles in sources]
    checking = [_probe(function, qubits, layers, stretch) for stretch in _STRETCHES]
    probes = reading + checking
    _require_alike(probes, lambda gate: (gate.name, gate.qubits), whole, _UNSTEADY)
    for applied in checking[0].applied + checking[1].applied:
        _require_unitary(applied)
    read = [_read_gate(*each) for each in zip(*(probe.applied for probe in probes), strict=True)]
    if all(parts and isinstance(parts[0], Fixed) for parts in read):
        raise LearningError(
            f"{whole}: the circuit trains nothing; "
            "apply gates to the circuit that is given, with angles from next(angles)"
        )
    gates, angle_count = tuple(itertools.chain.from_iterable(read)), probes[0].angle_count
    if all(read) and all(map(is_fusable, gates)):
        return Circuit(qubits, angle_count, gates)
    _require_differentiable(function, angle_count, qubits, layers)
    return Circuit(qubits, angle_count, ())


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
    from bqfl.qnn.engine.probing import run

    return [applied.gate for applied in run(function, angles, qubits, layers).applied]


def make_simulation(
    function: CircuitFunction, qubits: int, layers: int
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """(angles, inputs) -> outcome probabilities, by tensorcircuit's own simulator."""
    import tensorcircuit as tc

    def simulate(angles: jax.Array, state: jax.Array) -> jax.Array:
        with tc.runtime_backend("jax"):
            circuit = tc.Circuit(qubits, inputs=state.astype(np.complex64))
            with _blaming_in_jax(function):
                function(circuit, iter(angles), qubits, layers)
            final = circuit.state()
        return jnp.square(final.real) + jnp.square(final.imag)

    return jax.vmap(simulate, (None, 0))


def _blaming_in_jax(function: CircuitFunction) -> AbstractContextManager[None]:
    cure = "compute on angles with jax.numpy, not with NumPy, math, float() or `if`"
    return blaming(get_definition(function), "JAX cannot follow the circuit", cure)


def _probe(function: CircuitFunction, qubits: int, layers: int, stretch: float = 1) -> Probe:
    from bqfl.qnn.engine.probing import run

    angles = map(functools.partial(_get_irregular_angle, stretch=stretch), itertools.count())
    return run(function, angles, qubits, layers)


def _require_repeatable(function: CircuitFunction, qubits: int, layers: int) -> None:
    """A draw that seldom changes a gate still moves on the generator, if that is a global one."""
    probes, generators, whole = [], set(), get_definition(function)
    for _ in range(2):
        probes.append(_probe(function, qubits, layers))
        generators.add(pickle.dumps((random.getstate(), np.random.get_state())))
    _require_alike(probes, lambda gate: gate, whole, _UNREPEATABLE)
    if len(generators) > 1:
        raise LearningError(f"{whole}: {_UNREPEATABLE}")


def _require_alike(
    probes: Sequence[Probe], aspect: Callable[[Fixed], object], whole: str, problem: str
) -> None:
    for turn in itertools.zip_longest(*(probe.applied for probe in probes)):
        if len({applied and aspect(applied.gate) for applied in turn}) > 1:
            raise LearningError(f"{next(filter(None, turn)).place}: {problem}")
    if len({probe.angle_count for probe in probes}) > 1:
        raise LearningError(f"{whole}: {problem}")


def _require_unitary(applied: Applied) -> None:
    matrix = matrix_of(applied.gate)
    with np.errstate(all="ignore"):
        error = np.abs(matrix @ matrix.conj().T - np.eye(len(matrix))).max()
    if not error < _UNITARY_TOLERANCE:
        raise LearningError(
            f"{applied.place}: the gate is not unitary; make it so for every real angle"
        )


def _require_differentiable(
    function: CircuitFunction, angle_count: int, qubits: int, layers: int
) -> None:
    """Meets at set-up what training would meet, without contracting or compiling anything."""
    import tensorcircuit as tc

    def add_up(angles: jax.Array) -> Any:
        circuit = tc.Circuit(qubits)
        function(circuit, iter(angles), qubits, layers)
        return sum(jnp.sum(each["gate"].tensor).real for each in circuit.to_qir())

    with tc.runtime_backend("jax"), _blaming_in_jax(function):
        jax.eval_shape(jax.grad(add_up), np.zeros(angle_count, np.float32))


def _read_gate(*probed: Applied) -> list[Gate]:
    """Nothing, for a gate that is neither fixed nor a rotation by a * angle + b."""
    first, *others = (applied.gate for applied in probed)
    if all(other == first for other in others):
        return [first]
    if first.name not in _ROTATIONS | _CONTROLLED_ROTATIONS or probed[0].theta is None:
        return []
    thetas = [float(np.real(np.asarray(applied.theta)).item()) for applied in probed]
    if not all(map(math.isfinite, thetas)):
        return []
    offset, at_one, at_index, *checks = thetas
    scale = at_one - offset
    angle = round((at_index - offset) / scale) if scale else -1
    is_linear = angle >= 0 and all(
        math.isclose(
            scale * _get_irregular_angle(angle, stretch) + offset, check, abs_tol=1e-6 * stretch**2
        )
        for stretch, check in zip(_STRETCHES, checks, strict=True)
    )
    return _get_rotations(first.name, first.qubits, angle, scale, offset) if is_linear else []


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
