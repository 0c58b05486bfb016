"""The quantum classifier. Its parameters are the circuit's angles, then the trained observable."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bqfl.qnn.arrays import Floats
from bqfl.qnn.engine import execution as engine
from bqfl.qnn.engine.circuits import CircuitFunction, load_function
from bqfl.qnn.engine.fusion import fix, fuse
from bqfl.qnn.spec import OBSERVABLE_GAIN, Fixed, Quantum
from bqfl.qnn.user_code import File

Z_GAIN = 10.0
_CHUNK_AMPLITUDES = 2**15  # keeps a chunk's state in the core's cache
_GPU_CHUNK_AMPLITUDES = 2**20
_SHALLOW_ANGLES_PER_QUBIT = 24  # a deeper circuit has a longer history, so its chunks are halved


class QuantumNetwork:
    """A simulated circuit, and a readout that turns its outcomes into logits."""

    def __init__(self, spec: Quantum, class_count: int, code: File | None = None) -> None:
        """`code` is the user's own file, which runs only if its gates cannot be fused."""
        self.spec = spec
        self.angle_count = spec.circuit.angle_count
        self.size = self.angle_count + spec.get_observable_size(class_count)
        is_deep = self.angle_count > _SHALLOW_ANGLES_PER_QUBIT * spec.circuit.qubits
        amplitudes = _CHUNK_AMPLITUDES if jax.default_backend() == "cpu" else _GPU_CHUNK_AMPLITUDES
        self.chunk_size = max(8, amplitudes >> (spec.circuit.qubits + is_deep))
        self._class_count = class_count
        self._code = code
        self.simulate = self._make_simulation()

    def initialise(self, seed: int) -> Floats:
        angles = np.random.default_rng(seed).normal(size=self.angle_count)
        return np.pad(angles, (0, self.size - self.angle_count)).astype(np.float32)

    def get_readout(self, parameters: Floats) -> Floats:
        return parameters[self.angle_count :].reshape(-1, self._class_count)

    def forward(self, parameters: jax.Array, inputs: jax.Array) -> jax.Array:
        return self.to_logits(self.measure(parameters, self.get_outcomes(parameters, inputs)))

    def get_outcomes(self, parameters: jax.Array, inputs: jax.Array) -> jax.Array:
        """The chance of each outcome, as [sample, basis state]."""
        angles = parameters[: self.angle_count]
        angles = jax.lax.stop_gradient(angles) if self.spec.is_frozen else angles
        return self.simulate(angles, inputs)

    def measure(self, parameters: jax.Array, outcomes: jax.Array) -> jax.Array:
        """One expectation value for each class. These are linear in the state, so they mix."""
        qubits, classes = self.spec.circuit.qubits, self._class_count
        match self.spec.readout:
            case "z":
                bits = np.arange(2**qubits)[:, None] >> (qubits - 1 - np.arange(classes)) & 1
                return jnp.dot(outcomes, Z_GAIN * (1 - 2 * bits).astype(np.float32))
            case "sample":
                return outcomes[:, :classes]
            case "trained":
                table = parameters[self.angle_count :].reshape(-1, classes)
                return jnp.dot(OBSERVABLE_GAIN * (2**qubits * outcomes - 1), table[:-1]) + table[-1]

    def to_logits(self, values: jax.Array) -> jax.Array:
        return jnp.log(values + 1e-12) if self.spec.readout == "sample" else values

    def get_gates(self, parameters: Floats) -> list[Fixed]:
        """The circuit as trained."""
        angles, circuit = parameters[: self.angle_count].tolist(), self.spec.circuit
        if circuit.gates:
            return [fix(gate, angles) for gate in circuit.gates]
        from bqfl.qnn.engine.tracing import fix_gates

        function, layers = self._load_source()
        return fix_gates(function, angles, circuit.qubits, layers)

    def _make_simulation(self) -> Callable[[jax.Array, jax.Array], jax.Array]:
        if self.spec.circuit.gates:
            program = fuse(self.spec.circuit)
            return lambda angles, inputs: engine.probabilities(program, angles, inputs).T
        from bqfl.qnn.engine.tracing import make_simulation

        function, layers = self._load_source()
        return make_simulation(function, self.spec.circuit.qubits, layers)

    def _load_source(self) -> tuple[CircuitFunction, int]:
        source = self.spec.source
        assert source and self._code
        return load_function(self._code.code, source.function, self._code.origin), source.layers
