"""PennyLane's C++ simulator, with adjoint gradients. It takes one sample at a time.

A QNode would rebuild the circuit for each sample and simulate it twice, so this goes beneath it.
"""

import itertools
from typing import Any

import numpy as np
import pennylane as qml
from scipy.special import softmax

from benchmarks.gradients import CLASSES, Case
from benchmarks.peers.simulators import PennyLaneCircuit
from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.engine.circuits import SHIPPED
from bqfl.qnn.networks.quantum import Z_GAIN


class LightningModel:
    def __init__(self, case: Case) -> None:
        self.network = case.make_network()
        self._device = qml.device("lightning.qubit", wires=case.qubits, c_dtype=np.complex64)
        self._state = self._device.LightningStateVector(case.qubits, dtype=np.complex64)
        with qml.queuing.AnnotatedQueue() as recorded:
            SHIPPED[case.circuit](PennyLaneCircuit(), itertools.count(), case.qubits, case.layers)
        readout = [qml.expval(qml.Z(qubit)) for qubit in range(CLASSES)]
        self._tape = qml.tape.QuantumScript(recorded.queue, readout)
        self._angle_of_gate = np.array(self._tape.get_parameters())

    def loss_and_gradient(self, angles: Floats, inputs: Floats, labels: Array) -> tuple[Any, Any]:
        device, gates = self._device, self._angle_of_gate
        tape = self._tape.bind_new_parameters(angles[gates].tolist(), range(len(gates)))
        loss, by_gate = 0.0, np.zeros(len(gates))
        for sample, label in zip(inputs.astype(np.complex64), labels, strict=True):
            self._state.state_vector.updateData(sample)
            final = self._state.get_final_state(tape)
            values = device.LightningMeasurements(final).measure_final_state(tape)
            chances = softmax(Z_GAIN * np.array(values))
            loss -= np.log(chances[label])
            chances[label] -= 1
            by_gate += device.LightningAdjointJacobian(final).calculate_vjp(tape, Z_GAIN * chances)
        return loss / len(inputs), np.bincount(gates, by_gate, len(angles)) / len(inputs)
