"""A user's circuit: in training, on an imperfect device, and in Qiskit."""

import numpy as np
import pytest
import tensorcircuit as tc
from qiskit import qasm2
from qiskit.quantum_info import Statevector

from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.engine import circuits
from bqfl.qnn.engine.hardware import measure_with_noise, measure_with_shots
from bqfl.qnn.export import to_qasm

CODE = """
def mixed(circuit, angles, qubits, layers):
    circuit.ryy(0, 2, theta=next(angles))
    circuit.h(1)
    circuit.toffoli(1, 0, 3)
    circuit.swap(0, 3)
    circuit.crz(3, 1, theta=next(angles))
    circuit.fredkin(2, 3, 0)
    circuit.cz(2, 1)
    circuit.t(2)
    circuit.rx(2, theta=next(angles))

def unfusable(circuit, angles, qubits, layers):
    first, second = next(angles), next(angles)
    circuit.ry(0, theta=first * second)
    circuit.iswap(0, 1)
    circuit.u(1, theta=first, phi=second, lbd=0.3)
    circuit.cnot(1, 3)
"""


def build(tmp_path, name):
    (tmp_path / "mine.py").write_text(CODE)
    is_shipped = name in circuits.SHIPPED
    settings = {
        "circuit": name if is_shipped else f"{tmp_path}/mine.py:{name}",
        "qubits": 4,
        "layers": 2,
    }
    classifier = TaskSetup(resolve(settings)).classifier
    function = (
        circuits.SHIPPED[name] if is_shipped else circuits.load_function(CODE.encode(), name, "")
    )
    parameters = np.random.default_rng(0).normal(size=classifier.network.size).astype(np.float32)
    return classifier, function, parameters, classifier.reference.inputs[:3]


def test_gates_that_cannot_be_fused_still_give_right_results(tmp_path):
    classifier, function, parameters, inputs = build(tmp_path, "unfusable")
    assert not classifier.spec.network.circuit.gates
    circuit = tc.Circuit(4, inputs=inputs[0].astype(np.complex64))
    function(circuit, iter(parameters.tolist()), 4, 2)
    np.testing.assert_allclose(
        classifier.network.get_outcomes(parameters, inputs)[0], circuit.probability(), atol=1e-5
    )
    assert classifier.model.loss_and_gradient(parameters, inputs, np.arange(3))[1][:2].all()


@pytest.mark.parametrize("name", ["paper", "qcnn", "brickwork", "mixed"])
def test_qiskit_gets_the_same_probabilities_in_the_same_order(tmp_path, name):
    classifier, _, parameters, inputs = build(tmp_path, name)
    loaded = qasm2.loads(to_qasm(classifier.network, parameters).decode(), strict=True)
    for state, ours in zip(
        inputs, classifier.network.get_outcomes(parameters, inputs), strict=True
    ):
        np.testing.assert_allclose(
            Statevector(state).evolve(loaded).probabilities(), ours, atol=1e-5
        )


def test_noise_taken_backwards_equals_noise_taken_forwards(tmp_path):
    classifier, function, parameters, inputs = build(tmp_path, "paper")

    class Noisy:
        def __init__(self, state):
            self.circuit = tc.DMCircuit(4, inputs=state.astype(np.complex64))
            self.rx, self.rz = self.circuit.rx, self.circuit.rz

        def cnot(self, *qubits):
            self.circuit.cnot(*qubits)
            for qubit in qubits:
                self.circuit.depolarizing(qubit, px=0.01, py=0.01, pz=0.01)

    noisy = Noisy(inputs[0])
    function(noisy, iter(parameters.tolist()), 4, 2)
    expected = classifier.network.measure(
        parameters, np.diag(noisy.circuit.densitymatrix()).real[None]
    )
    np.testing.assert_allclose(
        measure_with_noise(classifier.network, parameters, inputs[:1], 0.03), expected, atol=1e-3
    )


def test_more_shots_come_closer(tmp_path):
    classifier, _, parameters, inputs = build(tmp_path, "paper")
    exact, random = classifier.network.forward(parameters, inputs), np.random.default_rng(0)
    few, many = (
        np.abs(
            measure_with_shots(classifier.network, parameters, inputs, shots, random) - exact
        ).mean()
        for shots in (10, 100_000)
    )
    assert many < 0.1 < 1 < few
