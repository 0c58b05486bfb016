"""The fused engine must give what tensorcircuit's own simulator gives."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorcircuit as tc
from jax.test_util import check_grads

from bqfl.qnn.engine import circuits
from bqfl.qnn.engine import execution as engine
from bqfl.qnn.engine.fusion import fuse
from bqfl.qnn.engine.tracing import trace, trace_shipped

TRAINED = {"rx": 1, "ry": 1, "rz": 1, "rxx": 2, "ryy": 2, "rzz": 2, "crx": 2, "cry": 2}
FIXED = {"h": 1, "s": 1, "t": 1, "x": 1, "y": 1, "cnot": 2, "cz": 2, "swap": 2, "toffoli": 3}


def random_circuit(seed):
    def build(circuit, angles, qubits, layers):
        dice, theta = random.Random(seed), next(angles)
        gates = [item for item in (TRAINED | FIXED).items() if item[1] <= qubits]
        for name, width in dice.choices(gates, k=layers):
            targets = dice.sample(range(qubits), width)
            if name in FIXED:
                getattr(circuit, name)(*targets)
                continue
            theta = theta if dice.random() < 0.3 else next(angles)  # some gates share an angle
            getattr(circuit, name)(
                *targets, theta=dice.choice([1, -2, 0.5]) * theta + dice.random()
            )

    return build


def compare(function, qubits, layers):
    circuit, generator = trace(function, qubits, layers), np.random.default_rng(qubits)
    angles = generator.normal(size=circuit.angle_count).astype(np.float32)
    inputs = generator.normal(size=(3, 2**qubits)).astype(np.float32)
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    observable = generator.normal(size=inputs.shape).astype(np.float32)
    program = fuse(circuit)

    def theirs(angles):
        def simulate(state):
            simulated = tc.Circuit(qubits, inputs=state)
            function(simulated, iter(angles), qubits, layers)
            return simulated.state()

        states = jax.vmap(simulate)(inputs.astype(np.complex64))
        return (observable * jnp.abs(states) ** 2).sum(), states

    def ours(angles):
        real, imaginary = engine.amplitudes(program, angles, inputs)
        return (observable * engine.probabilities(program, angles, inputs).T).sum(), (
            real + 1j * imaginary
        ).T

    with tc.runtime_backend("jax"):
        expected_gradient, expected_states = jax.grad(theirs, has_aux=True)(angles)
    gradient, states = jax.jit(jax.grad(ours, has_aux=True))(angles)
    assert np.abs(expected_gradient).max() > 1e-3
    np.testing.assert_allclose(states, expected_states, atol=1e-5)
    np.testing.assert_allclose(gradient, expected_gradient, atol=2e-5)


@pytest.mark.parametrize("qubits", [1, 2, 3, 5, 6, 9])
def test_random_circuits(qubits):
    compare(random_circuit(seed=qubits), qubits, layers=30)


@pytest.mark.parametrize(("qubits", "layers"), [(4, 3), (8, 2)])
def test_the_papers_circuit(qubits, layers):
    compare(circuits.paper, qubits, layers)


def test_a_layer_of_the_papers_circuit_is_two_matrix_products():
    assert len(fuse(trace(circuits.paper, 8, 6)).gathers) == 12


@pytest.mark.parametrize("name", ["qcnn", "brickwork"])
def test_the_other_shipped_circuits(name):
    compare(circuits.SHIPPED[name], qubits=5, layers=2)


@pytest.mark.parametrize("function", circuits.SHIPPED.values())
@pytest.mark.parametrize("qubits", [2, 5, 8])
def test_shipped_circuits_read_the_same_without_tensorcircuit(function, qubits):
    assert trace_shipped(function, qubits, 3) == trace(function, qubits, 3)


def test_the_gradient_by_the_inputs():
    program = fuse(trace(circuits.paper, 5, 2))
    random = np.random.default_rng(0)
    angles, inputs = random.normal(size=30).astype("f"), random.normal(size=(2, 32)).astype("f")
    check_grads(lambda x: engine.probabilities(program, angles, x), (inputs,), 1, ["rev"], eps=0.01)


def test_negative_qubits_count_from_the_last():
    def build(circuit, angles, qubits, layers):
        circuit.ry(-1, theta=next(angles))
        circuit.cnot(-1, 0)
        circuit.rx(-2, theta=next(angles))

    compare(build, qubits=3, layers=1)
