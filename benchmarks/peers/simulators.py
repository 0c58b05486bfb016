"""The paper's classifier (z readout) on tensorcircuit and PennyLane, each as fast as it goes.

Each builder returns `logits(angles, inputs)` for a batch, ready for `jax.grad` and `jax.jit`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import tensorcircuit as tc

from qnn.circuits import CircuitFunction

Outcomes = Callable[[jax.Array, jax.Array], jax.Array]  # (angles, inputs) -> [sample, basis state]


def tensorcircuit_outcomes(
    function: CircuitFunction, qubits: int, layers: int, scans: bool
) -> Outcomes:
    """With `scans`, one layer is compiled and reused, which needs all layers to be alike."""
    tc.set_backend("jax")

    def apply(state: jax.Array, angles: jax.Array, depth: int) -> jax.Array:
        circuit = tc.Circuit(qubits, inputs=state)
        function(circuit, iter(angles), qubits, depth)
        return circuit.state()

    def simulate(angles: jax.Array, state: jax.Array) -> jax.Array:
        if not scans:
            return apply(state, angles, layers)
        rows = angles.reshape(layers, -1)
        return jax.lax.scan(lambda state, row: (apply(state, row, 1), None), state, rows)[0]

    def outcomes(angles: jax.Array, inputs: jax.Array) -> jax.Array:
        states = jax.vmap(simulate, (None, 0))(angles, inputs.astype(np.complex64))
        return jnp.square(states.real) + jnp.square(states.imag)

    return outcomes


def pennylane_outcomes(qubits: int, layers: int) -> Outcomes:
    """default.qubit with broadcasting and backpropagation, scanned over layers like the above."""
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=qubits), interface="jax", diff_method="backprop")
    def layer(states: jax.Array, angles: jax.Array) -> jax.Array:
        qml.StatePrep(states, range(qubits), validate_norm=False)
        for qubit in range(qubits - 1):
            qml.CNOT([qubit, qubit + 1])
        for qubit in range(qubits):
            for place, rotation in enumerate((qml.RX, qml.RZ, qml.RX)):
                rotation(angles[3 * qubit + place], qubit)
        return qml.state()

    def outcomes(angles: jax.Array, inputs: jax.Array) -> jax.Array:
        rows, start = angles.reshape(layers, -1), inputs.astype(np.complex64)
        states, _ = jax.lax.scan(lambda states, row: (layer(states, row), None), start, rows)
        return jnp.square(states.real) + jnp.square(states.imag)

    return outcomes
