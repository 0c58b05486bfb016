"""One case of the engine's benchmark, as both sides build and time it."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bqfl.qnn.arrays import Floats
from bqfl.qnn.engine.circuits import SHIPPED
from bqfl.qnn.engine.tracing import trace_shipped
from bqfl.qnn.model import Model
from bqfl.qnn.networks.quantum import QuantumNetwork
from bqfl.qnn.spec import Quantum

CLASSES = 4  # as many as the fewest qubits can read out
_TIMING_S = 0.5


class Case(NamedTuple):
    circuit: str
    qubits: int
    layers: int
    batch: int

    def make_network(self) -> QuantumNetwork:
        circuit = trace_shipped(SHIPPED[self.circuit], self.qubits, self.layers)
        return QuantumNetwork(Quantum(circuit, "z"), CLASSES)

    def bind(self, model: Model) -> Callable[[], Floats]:
        """The call to time, from NumPy arrays to NumPy arrays."""
        random = np.random.default_rng(0)
        inputs = random.random((self.batch, 2**self.qubits), np.float32)
        inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
        given = model.network.initialise(0), inputs, random.integers(CLASSES, size=self.batch)
        return lambda: model.loss_and_gradient(*given)[1]


def make_model(network: QuantumNetwork) -> Model:
    return Model(network, CLASSES)


def time_calls(call: Callable[[], Any]) -> tuple[float, Any]:
    """The median of half a second of calls, and the result of a first that is not counted."""
    result = call()
    times: list[float] = []
    while sum(times) < _TIMING_S:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times), result
