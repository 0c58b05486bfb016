"""Rewrites a circuit as a list of identical steps: a gather of rows, then one matrix product.

The state is a real matrix with one column a sample and one row for each (real or imaginary part,
basis state). Gates that only permute basis states (CNOT, SWAP, Toffoli) cost nothing, because
they are folded into a gather. The same gather brings a block of qubits to the front, where their
one-qubit gates act together as a single Kronecker product. All steps have one shape, so the engine
can scan over them, and compile time does not grow with depth.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bqfl.qnn.arrays import Array
from bqfl.qnn.spec import Circuit, Fixed, Gate, Rotation

BLOCK_QUBITS_MAX = 4
CHAIN_GATES_MAX = 4  # chains are unrolled, so a longer one continues in the next step
_STEP_OVERHEAD = 18  # the time of a step of n qubits goes as 2**n plus this

_PAULI = {
    "x": np.array([[0, 1], [1, 0]]),
    "y": np.array([[0, -1j], [1j, 0]]),
    "z": np.array([[1, 0], [0, -1]]),
}
_HADAMARD = np.array([[1, 1], [1, -1]]) / math.sqrt(2)
_INTO_Z_BASIS = {"x": _HADAMARD, "y": _HADAMARD @ np.diag([1, -1j])}
CNOT = np.eye(4)[[0, 1, 3, 2]]
_CZ = np.diag([1, 1, 1, -1])


class Program(NamedTuple):
    """The gate at [step, qubit of the block, place in the chain] is cos(t) * `cosine` +
    sin(t) * `sine`, where t = `scale` * angles[`angle`] + `offset`."""

    angle: Array
    scale: Array
    offset: Array
    cosine: Array
    sine: Array
    gathers: Array  # [step, row]
    last_gather: Array  # back to the standard order of basis states


@dataclass
class _Step:
    """Permutation gates, followed by a chain of one-qubit gates on each qubit of a block."""

    permutations: list[Fixed] = field(default_factory=list)
    chains: dict[int, list[Gate]] = field(default_factory=dict)

    def has_room(self, qubit: int, width: int) -> bool:
        if qubit in self.chains:
            return len(self.chains[qubit]) < CHAIN_GATES_MAX
        return len(self.chains) < width


def fuse(circuit: Circuit) -> Program:
    gates = [part for whole in circuit.gates for part in decompose(whole)]
    widths = range(1, min(BLOCK_QUBITS_MAX, circuit.qubits) + 1)
    schedules = {width: _schedule(gates, width) for width in widths}
    width = min(widths, key=lambda width: len(schedules[width]) * (2**width + _STEP_OVERHEAD))
    rows = np.arange(2 ** (circuit.qubits + 1), dtype=np.int32)
    location = rows  # where each row of the standard order is now
    gathers, blocks = [], []
    for step in schedules[width]:
        for gate in step.permutations:
            location = location[_source_rows(gate, rows)]
        if step.chains:
            layout = _with_leading(list(step.chains), rows)
            gathers.append(location[layout])
            location = np.argsort(layout).astype(np.int32)
            blocks.append(list(step.chains.values()))
    steps = np.array(gathers, np.int32).reshape(-1, len(rows))
    return Program(*_tabulate(blocks, width), gathers=steps, last_gather=location)


def matrix_of(gate: Fixed) -> Array:
    return np.frombuffer(gate.matrix, "<c8").reshape(2 ** len(gate.qubits), -1)


def fix(gate: Gate, angles: Sequence[float]) -> Fixed:
    if isinstance(gate, Fixed):
        return gate
    half = (gate.scale * angles[gate.angle] + gate.offset) / 2
    pauli = functools.reduce(np.kron, [_PAULI[letter] for letter in gate.pauli])
    matrix = math.cos(half) * np.eye(len(pauli)) - 1j * math.sin(half) * pauli
    return _fixed(matrix, *gate.qubits)


def _fixed(matrix: Array, *qubits: int) -> Fixed:
    return Fixed("derived", qubits, matrix.astype("<c8").tobytes())


def decompose(gate: Gate) -> Iterator[Gate]:
    """Yields one-qubit gates and permutations that together equal `gate`."""
    if len(gate.qubits) == 1:
        yield gate
    elif isinstance(gate, Rotation):
        # A CNOT turns Y or Z on its target into ZY or ZZ, so only other letters change basis.
        pairs = zip(gate.pauli, gate.qubits, ("z", "yz"), strict=True)
        bases = [(_INTO_Z_BASIS[p], qubit) for p, qubit, direct in pairs if p not in direct]
        yield from (_fixed(basis, qubit) for basis, qubit in bases)
        yield _fixed(CNOT, *gate.qubits)
        yield replace(gate, pauli=gate.pauli[1].replace("x", "z"), qubits=gate.qubits[1:])
        yield _fixed(CNOT, *gate.qubits)
        yield from (_fixed(basis.conj().T, qubit) for basis, qubit in bases)
    elif np.array_equal(matrix_of(gate), _CZ):
        yield _fixed(_HADAMARD, gate.qubits[1])
        yield _fixed(CNOT, *gate.qubits)
        yield _fixed(_HADAMARD, gate.qubits[1])
    else:
        yield gate


def is_fusable(gate: Gate) -> bool:
    if isinstance(gate, Rotation) or len(gate.qubits) == 1:
        return True
    return bool(np.array_equal(matrix_of(gate), _CZ) or np.isin(matrix_of(gate), (0, 1)).all())


def _schedule(gates: Sequence[Gate], width: int) -> list[_Step]:
    """Puts each gate in the earliest step that has room and keeps its order on every qubit."""
    steps: dict[int, _Step] = defaultdict(_Step)
    reached: dict[int, int] = defaultdict(int)  # the step of each qubit's latest gate
    for gate in gates:
        if isinstance(gate, Fixed) and len(gate.qubits) > 1:
            index = max(reached[q] + (q in steps[reached[q]].chains) for q in gate.qubits)
            steps[index].permutations.append(gate)
        else:
            (qubit,) = gate.qubits
            index = reached[qubit]
            while not steps[index].has_room(qubit, width):
                index += 1
            steps[index].chains.setdefault(qubit, []).append(gate)
        for qubit in gate.qubits:
            reached[qubit] = index
    return [steps[index] for index in sorted(steps)]


def _with_leading(qubits: list[int], rows: Array) -> Array:
    """The rows, ordered by real or imaginary part, then by `qubits`, then by the other qubits."""
    bits = rows.reshape((2,) * (len(rows).bit_length() - 1))
    return np.moveaxis(bits, [q + 1 for q in qubits], range(1, len(qubits) + 1)).ravel()


def _source_rows(gate: Fixed, rows: Array) -> Array:
    layout = _with_leading(list(gate.qubits), rows).reshape(2, 2 ** len(gate.qubits), -1)
    source = np.empty_like(rows)
    source[layout] = layout[:, matrix_of(gate).real.argmax(axis=1)]
    return source


def _tabulate(
    blocks: list[list[list[Gate]]], width: int
) -> tuple[Array, Array, Array, Array, Array]:
    depth = max((len(chain) for block in blocks for chain in block), default=1)
    shape = (len(blocks), width, depth)
    angle = np.zeros(shape, np.int32)
    scale, offset = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    cosine = np.tile(np.eye(2, dtype=np.complex64), (*shape, 1, 1))
    sine = np.zeros_like(cosine)
    for step, block in enumerate(blocks):
        for qubit, chain in enumerate(block):
            for place, gate in enumerate(chain):
                at = step, qubit, place
                if isinstance(gate, Fixed):
                    cosine[at] = matrix_of(gate)
                else:
                    angle[at], scale[at], offset[at] = gate.angle, gate.scale / 2, gate.offset / 2
                    sine[at] = -1j * _PAULI[gate.pauli]
    return angle, scale, offset, cosine, sine
