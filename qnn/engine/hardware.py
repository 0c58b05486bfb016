"""What a trained circuit would give on a device: finitely many shots, and depolarising noise."""

from collections.abc import Sequence

import jax
import numpy as np
import tensorcircuit as tc

from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.engine.fusion import matrix_of
from bqfl.qnn.errors import LearningError
from bqfl.qnn.model import map_chunks
from bqfl.qnn.networks.quantum import QuantumNetwork
from bqfl.qnn.spec import Fixed

NOISY_QUBITS_MAX = 10


def measure_with_shots(
    network: QuantumNetwork,
    parameters: Floats,
    inputs: Floats,
    shots: int,
    random: np.random.Generator,
) -> Array:
    """Each class's expectation value, estimated from `shots` measurements of each input."""
    simulate = jax.jit(network.get_outcomes)
    outcomes = map_chunks(lambda chunk: simulate(parameters, chunk), network.chunk_size, inputs)
    counts = [
        tc.quantum.measurement_counts(
            chances, shots, "count_vector", is_prob=True, status=random.random(shots)
        )
        for chances in outcomes.astype(float)
    ]
    return np.asarray(
        network.measure(jax.numpy.asarray(parameters), jax.numpy.asarray(counts) / shots)
    )


def measure_with_noise(
    network: QuantumNetwork, parameters: Floats, inputs: Floats, error_rate: float
) -> Array:
    """After each gate on several qubits, each of them has an X, Y or Z error at `error_rate`.

    Rather than take every input's density matrix forwards, this takes each class's observable
    backwards, once. Depolarising noise is its own adjoint, so the answer is exact.
    """
    qubits = network.spec.circuit.qubits
    if qubits > NOISY_QUBITS_MAX:
        raise LearningError(f"noise needs density matrices, so at most {NOISY_QUBITS_MAX} qubits")
    gates = _merge_single_qubit_gates(network.get_gates(parameters))
    diagonals = np.asarray(
        network.measure(jax.numpy.asarray(parameters), jax.numpy.eye(2**qubits))
    ).T
    observables = (_pull_back(np.diag(diagonal), gates, error_rate) for diagonal in diagonals)
    return np.column_stack(
        [((inputs @ observable.real) * inputs).sum(axis=1) for observable in observables]
    )


def _merge_single_qubit_gates(gates: Sequence[Fixed]) -> list[tuple[tuple[int, ...], Array]]:
    merged: list[tuple[tuple[int, ...], Array]] = []
    for gate in gates:
        matrix = matrix_of(gate)
        if len(gate.qubits) == 1 and merged and merged[-1][0] == gate.qubits:
            matrix = matrix @ merged.pop()[1]
        merged.append((gate.qubits, matrix))
    return merged


def _pull_back(
    observable: Array, gates: Sequence[tuple[tuple[int, ...], Array]], error_rate: float
) -> Array:
    circuit = tc.DMCircuit(
        len(observable).bit_length() - 1, dminputs=observable.astype(np.complex64)
    )
    for qubits, matrix in reversed(gates):
        for qubit in qubits if len(qubits) > 1 else ():
            circuit.depolarizing(qubit, px=error_rate / 3, py=error_rate / 3, pz=error_rate / 3)
        circuit.any(*qubits, unitary=matrix.conj().T)
    return np.asarray(circuit.densitymatrix())
