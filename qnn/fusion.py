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

from qnn.arrays import Array
from qnn.spec import Circuit, Fixed, Gate, Rotation

BLOCK_QUBITS_MAX = 4
CHAIN_GATES_MAX = 4  # chains are unrolled, so a longer one continues in the next step

_PAULI = {
    "x": np.array([[0, 1], [1, 0]]),
    "y": np.array([[0, -1j], [1j, 0]]),
    "z": np.array([[1, 0], [0, -1]]),
}
_HADAMARD = np.array([[1, 1], [1, -1]]) / math.sqrt(2)
_INTO_Z_BASIS = {"x": _HADAMARD, "y": _HADAMARD @ np.diag([1, -1j]), "z": np.eye(2)}
_CNOT = np.eye(4)[[0, 1, 3, 2]]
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
class _Stage:
    """Permutation gates, followed by a chain of one-qubit gates on each qubit."""

    permutations: list[Fixed] = field(default_factory=list)
    chains: dict[int, list[Gate]] = field(default_factory=dict)


def fuse(circuit: Circuit) -> Program:
    qubits = circuit.qubits
    width = math.ceil(qubits / math.ceil(qubits / BLOCK_QUBITS_MAX))
    rows = np.arange(2 ** (qubits + 1), dtype=np.int32)
    location = rows  # where each row of the standard order is now
    gathers, blocks = [], []
    for stage in _schedule(circuit):
        for gate in stage.permutations:
            location = location[_source_rows(gate, rows)]
        active = sorted(stage.chains)
        for start in range(0, len(active), width):
            block = active[start : start + width]
            layout = _with_leading(block, rows)
            gathers.append(location[layout])
            location = np.argsort(layout).astype(np.int32)
            blocks.append([stage.chains[qubit] for qubit in block])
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
        bases = [(_INTO_Z_BASIS[p], q) for p, q in zip(gate.pauli, gate.qubits, strict=True)]
        yield from (_fixed(basis, qubit) for basis, qubit in bases)
        yield _fixed(_CNOT, *gate.qubits)
        yield Rotation("z", gate.qubits[1:], gate.angle, gate.scale, gate.offset)
        yield _fixed(_CNOT, *gate.qubits)
        yield from (_fixed(basis.conj().T, qubit) for basis, qubit in bases)
    elif np.array_equal(matrix_of(gate), _CZ):
        yield _fixed(_HADAMARD, gate.qubits[1])
        yield _fixed(_CNOT, *gate.qubits)
        yield _fixed(_HADAMARD, gate.qubits[1])
    else:
        yield gate


def is_fusable(gate: Gate) -> bool:
    if isinstance(gate, Rotation) or len(gate.qubits) == 1:
        return True
    return bool(np.array_equal(matrix_of(gate), _CZ) or np.isin(matrix_of(gate), (0, 1)).all())


def _schedule(circuit: Circuit) -> list[_Stage]:
    """Puts each gate in the earliest stage that keeps its order on every qubit."""
    stages: dict[int, _Stage] = defaultdict(_Stage)
    reached = [0] * circuit.qubits
    for gate in (part for whole in circuit.gates for part in decompose(whole)):
        if isinstance(gate, Fixed) and len(gate.qubits) > 1:
            index = max(reached[q] + (q in stages[reached[q]].chains) for q in gate.qubits)
            stages[index].permutations.append(gate)
        else:
            (qubit,) = gate.qubits
            index = reached[qubit]
            index += len(stages[index].chains.get(qubit, ())) == CHAIN_GATES_MAX
            stages[index].chains.setdefault(qubit, []).append(gate)
        for qubit in gate.qubits:
            reached[qubit] = index
    return [stages[index] for index in sorted(stages)]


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
