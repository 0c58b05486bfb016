"""Loss and gradient of the paper's classifier on one core: the fused engine and tensorcircuit."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tensorcircuit as tc

from qnn import circuits
from qnn.model import Model
from qnn.networks.quantum import QuantumNetwork
from qnn.spec import Quantum
from qnn.tracing import trace

QUBITS, BATCH = 8, 128
# tensorcircuit's two fastest ways to contract this circuit. The faster one counts.
CONTRACTORS = {"greedy": {"preprocessing": True}, "plain-experimental": {}}

Run = Callable[[], Any]


def measure(folder: Path) -> Iterator[str]:
    random = np.random.default_rng(0)
    inputs = random.random((BATCH, 2**QUBITS), np.float32)
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    labels = random.integers(QUBITS, size=BATCH)
    for layers in (6, 48):
        network = QuantumNetwork(Quantum(trace(circuits.paper, QUBITS, layers), "z"), QUBITS)
        arguments = network.initialise(0), inputs, labels
        runs = {"BQFL": functools.partial(Model(network, QUBITS).loss_and_gradient, *arguments)}
        _, gradient = runs["BQFL"]()
        for contractor, options in CONTRACTORS.items():
            with tc.runtime_backend("jax"), tc.runtime_contractor(contractor, **options):
                runs[contractor] = functools.partial(_make_peer(network, layers), *arguments)
                np.testing.assert_allclose(runs[contractor]()[1], gradient, atol=1e-4)
        ours, *theirs = _time_in_turns(list(runs.values()))
        yield (
            f"{layers} layers: BQFL {1000 * ours:.2f} ms, tensorcircuit with scan "
            f"{1000 * min(theirs):.2f} ms, {min(theirs) / ours:.1f}x"
        )


def _make_peer(network: QuantumNetwork, layers: int) -> Callable[..., Any]:
    """jit, vmap over the batch, and scan over the layers."""

    def apply_layer(state: jax.Array, angles: jax.Array) -> tuple[jax.Array, None]:
        circuit = tc.Circuit(QUBITS, inputs=state)
        circuits.paper(circuit, iter(angles), QUBITS, 1)
        return circuit.state(), None

    def get_loss(angles: jax.Array, inputs: jax.Array, labels: jax.Array) -> jax.Array:
        rows = angles.reshape(layers, -1)
        states = jax.vmap(lambda state: jax.lax.scan(apply_layer, state, rows)[0])(inputs + 0j)
        logits = network.measure(angles, jnp.square(states.real) + jnp.square(states.imag))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    return jax.jit(jax.value_and_grad(get_loss))


def _time_in_turns(runs: list[Run]) -> list[float]:
    """Medians of 30. Taking turns spreads any disturbance over all."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(30):
        for run, own in zip(runs, times, strict=True):
            began = time.perf_counter()
            jax.block_until_ready(run())
            own.append(time.perf_counter() - began)
    return [statistics.median(own) for own in times]
