"""The quantum classifier. Its parameters are the circuit's angles, then the trained observable."""

import jax
import jax.numpy as jnp
import numpy as np

from qnn import engine
from qnn.arrays import Floats
from qnn.fusion import fuse
from qnn.model import Model
from qnn.spec import Spec

Z_GAIN = 10.0
OBSERVABLE_GAIN = 0.78
_CHUNK_AMPLITUDES = 2**14  # keeps a chunk's state in the core's cache


def initial_parameters(spec: Spec, seed: int) -> Floats:
    angles = np.random.default_rng(seed).normal(size=spec.circuit.angle_count)
    return np.concatenate([angles, np.zeros(spec.observable_size)]).astype(np.float32)


def build_model(spec: Spec) -> Model:
    program = fuse(spec.circuit)

    def forward(parameters: jax.Array, inputs: jax.Array) -> jax.Array:
        angles, observable = jnp.split(parameters, [spec.circuit.angle_count])
        return read_out(spec, observable, engine.probabilities(program, angles, inputs).T)

    chunk_size = max(16, _CHUNK_AMPLITUDES >> spec.circuit.qubits)
    return Model(forward, len(spec.classes), chunk_size)


def read_out(spec: Spec, observable: jax.Array, outcomes: jax.Array) -> jax.Array:
    """Turns outcome probabilities [sample, basis state] into logits [sample, class]."""
    qubits, classes = spec.circuit.qubits, len(spec.classes)
    match spec.readout:
        case "z":
            bits = np.arange(2**qubits)[:, None] >> (qubits - 1 - np.arange(classes)) & 1
            return jnp.dot(outcomes, Z_GAIN * (1 - 2 * bits).astype(np.float32))
        case "sample":
            return jnp.log(outcomes[:, :classes] + 1e-12)
        case "trained":
            table = observable.reshape(-1, classes)
            return jnp.dot(OBSERVABLE_GAIN * (2**qubits * outcomes - 1), table[:-1]) + table[-1]
