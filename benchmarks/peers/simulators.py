"""The peers' simulators, each as (angles, inputs) -> the chance of each outcome."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bqfl.qnn.engine.circuits import CircuitFunction

Simulate = Callable[[jax.Array, jax.Array], jax.Array]
Apply = Callable[[jax.Array, jax.Array, int], jax.Array]  # (states, angles, layers) -> states

# tensorcircuit's two fastest ways to contract these circuits.
CONTRACTORS = {"plain-experimental": {}, "greedy": {"preprocessing": True}}


def on_tensorcircuit(function: CircuitFunction, qubits: int, contractor: str) -> Apply:
    import tensorcircuit as tc

    def apply(state: jax.Array, angles: jax.Array, layers: int) -> jax.Array:
        with (
            tc.runtime_backend("jax"),
            tc.runtime_contractor(contractor, **CONTRACTORS[contractor]),
        ):
            circuit = tc.Circuit(qubits, inputs=state)
            function(circuit, iter(angles), qubits, layers)
            return circuit.state()

    return jax.vmap(apply, (0, None, None))


class PennyLaneCircuit:
    """Takes tensorcircuit's calls, and queues PennyLane's gates."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        import pennylane as qml

        return lambda *wires, **angle: getattr(qml, name.upper())(*angle.values(), wires=wires)


def on_pennylane(function: CircuitFunction, qubits: int) -> Apply:
    """`default.qubit` under JAX, with the batch broadcast."""
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=qubits), interface="jax")
    def apply(states: jax.Array, angles: jax.Array, layers: int) -> Any:
        qml.StatePrep(states, wires=range(qubits), validate_norm=False)
        function(PennyLaneCircuit(), iter(angles), qubits, layers)
        return qml.state()

    return lambda states, angles, layers: apply(states, angles, layers).reshape(states.shape)


def gate_by_gate(apply: Apply, layers: int) -> Simulate:
    return lambda angles, inputs: _measure(apply(inputs + 0j, angles, layers))


def with_scan(apply: Apply, layers: int) -> Simulate:
    """For circuits whose layers are all alike. Only one layer is compiled."""

    def simulate(angles: jax.Array, inputs: jax.Array) -> jax.Array:
        rows = angles.reshape(layers, -1)
        return _measure(jax.lax.scan(lambda s, row: (apply(s, row, 1), None), inputs + 0j, rows)[0])

    return simulate


def _measure(states: jax.Array) -> jax.Array:
    return jnp.square(states.real) + jnp.square(states.imag)
