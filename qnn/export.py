"""Takes a model away: as named arrays, or as an OpenQASM 2 circuit. The bytes are reproducible."""

import cmath
import io
import math
from collections.abc import Iterator, Sequence
from zipfile import ZipFile, ZipInfo

import msgspec
import numpy as np

from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.classifier import Classifier
from bqfl.qnn.encodings.scaling import with_own_scaling
from bqfl.qnn.engine.fusion import decompose, fix, matrix_of
from bqfl.qnn.errors import LearningError
from bqfl.qnn.networks.quantum import QuantumNetwork
from bqfl.qnn.spec import Fixed

# Permutations of basis states, as CNOT and Toffoli gates on the positions of their own qubits.
_AS_CONTROLLED_NOTS: dict[tuple[int, ...], list[tuple[int, ...]]] = {
    (0, 1, 3, 2): [(0, 1)],
    (0, 2, 1, 3): [(0, 1), (1, 0), (0, 1)],
    (0, 1, 2, 3, 4, 5, 7, 6): [(0, 1, 2)],
    (0, 1, 2, 3, 4, 6, 5, 7): [(2, 1), (0, 1, 2), (2, 1)],
}


def to_npz(classifier: Classifier, parameters: Floats, reference: Array) -> bytes:
    """`spec` and `sample_shape` say what the parameters mean, for a task to start from them."""
    spec = msgspec.json.encode(with_own_scaling(classifier.spec, reference))
    arrays: dict[str, Array] = {
        "parameters": parameters,
        "classes": np.array(classifier.spec.classes),
        "spec": np.frombuffer(spec, np.uint8),
        "sample_shape": np.array(reference.shape[1:], "<i8"),
    }
    circuits, angle_count = parameters, classifier.network.angle_count
    if classifier.ensemble:
        circuits, arrays["densities"] = classifier.ensemble.split(parameters)
    if angle_count:
        arrays["angles"] = circuits[..., :angle_count]
        shape = *circuits.shape[:-1], -1, len(classifier.spec.classes)
        if circuits.shape[-1] > angle_count:
            arrays["observable"] = circuits[..., angle_count:].reshape(shape)
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(ZipInfo(f"{name}.npy"), "w") as entry:  # dated 1980, not today
                np.save(entry, array)
    return content.getvalue()


def to_qasm(network: QuantumNetwork, parameters: Floats) -> bytes:
    """Our qubit 0 is the highest bit and Qiskit's the lowest, so the order is reversed here.

    A basis state then has the same index in both.
    """
    circuit, angles = network.spec.circuit, parameters[: network.angle_count].tolist()
    wholes = circuit.gates or network.get_gates(parameters)
    gates = [fix(part, angles) for whole in wholes for part in decompose(whole)]
    lines = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{circuit.qubits}];"]
    for gate in gates:
        lines += _write_gate(gate, [f"q[{circuit.qubits - 1 - qubit}]" for qubit in gate.qubits])
    return "".join(f"{line}\n" for line in lines).encode()


def _write_gate(gate: Fixed, wires: Sequence[str]) -> Iterator[str]:
    matrix = matrix_of(gate)
    if len(wires) == 1:
        yield f"u3({','.join(f'{angle:.7f}' for angle in _get_euler_angles(matrix))}) {wires[0]};"
        return
    steps = _AS_CONTROLLED_NOTS.get(tuple(matrix.real.argmax(axis=1).tolist()))
    if not steps or not np.isin(matrix, (0, 1)).all():
        raise LearningError(f"OpenQASM 2 has no {gate.name} gate; export to .npz instead")
    for step in steps:
        yield f"{'c' * (len(step) - 1)}x {','.join(wires[place] for place in step)};"


def _get_euler_angles(matrix: Array) -> tuple[float, float, float]:
    """(theta, phi, lambda) of the same gate, but for a global phase."""
    (a, b), (c, d) = matrix.tolist()
    phase = cmath.sqrt(a * d - b * c)
    total, difference = cmath.phase(d / phase), cmath.phase(c / phase)
    return 2 * math.atan2(abs(c), abs(a)), total + difference, total - difference
