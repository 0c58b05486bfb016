"""What the tracer does not understand is refused at set-up, by the user's file and line."""

import jax
import numpy as np
import pytest
import tensorcircuit as tc

from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.engine import probing
from bqfl.qnn.engine.circuits import load_function
from bqfl.qnn.engine.tracing import make_simulation, trace_file
from bqfl.qnn.errors import LearningError

TEMPLATE = """\
import itertools, math, random, sys, jax.numpy as jnp, numpy as np, tensorcircuit as tc
calls, drawn_on_loading = itertools.count(), np.random.default_rng().random()
def mine(c, angles, qubits, layers):
    t, side = next(angles), tc.Circuit(qubits)
    c.ry(0, theta=t)
    {}
"""
DEFINITION, STATEMENT = 3, 6


def trace_with(statement):
    return trace_file(TEMPLATE.format(statement).encode(), "mine", "mine.py", 3, 1)


def assert_refused(work, line, complaint):
    with pytest.raises(LearningError, match=complaint) as refusal:
        work()
    assert str(refusal.value).startswith(f"mine.py, line {line}: ")
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("c.depolarizing(0, px=0.01, py=0.01, pz=0.01)", "cannot use `depolarizing`"),
        ("c.amplitudedamping(0, gamma=0.1, p=1)", "cannot use `amplitudedamping`"),
        ("c.mid_measurement(0, keep=0)", "cannot use `mid_measurement`"),
        ("c.measure_instruction(0)", "cannot use `measure_instruction`"),
        ("c.rx(1, theta=c.expectation_ps(z=[0]))", "cannot use `expectation_ps`"),
        ("c.replace_inputs(np.ones(8))", "cannot use `replace_inputs`"),
        ("c.multicontrol(0, 1, unitary=np.eye(2), ctrl=[1])", "cannot use `multicontrol`"),
        ("c.diagonal(0, diag=np.array([1, 1j]))", "cannot use `diagonal`"),
        ("side.cond_measure(0); c.append(side)", "cannot use `cond_measure`"),
        ("c.any(0, unitary=np.diag([1, 0]))", "not unitary"),
        ("c.any(0, 1, unitary=np.eye(4)[[0, 0, 2, 3]])", "not unitary"),
        ("c.rx(0, theta=1j * t)", "not unitary"),
        ("c.rx(0, theta=jnp.sqrt(t))", "not unitary"),
        ("c.cnot(0)", "does not fit"),
        ("c.cnot(2, -1)", "different qubits"),
        ("c.h(-4)", "different qubits"),
        ("c.cz(0, 1, split={'max_singular_values': 1})", "in pieces"),
        ("c.rx(0, theta=np.cos(t))", "jax.numpy"),
        ("c.rx(0, theta=math.sin(t))", "jax.numpy"),
        ("c.rx(0, theta=t if t > -5 else 0.0)", "jax.numpy"),
        ("t < 0 and c.h(1)", "depend on its angles"),
        ("c.rx(0, theta=np.random.default_rng().random())", "call to call"),
        ("c.rx(0, theta=next(calls))", "call to call"),
        ("c.iswap(0, 1, theta=drawn_on_loading)", "call to call"),
        ("c.h(3)", "fails on 3 qubits"),
        ("c.rq(0)", "AttributeError"),
        ("raise ValueError('first\\nsecond')", "ValueError: first"),
        ("sys.exit(0)", "SystemExit"),
        ("c.h(0", "fails to load"),
        ("list(angles)", "over 50 angles"),
        ("while True: c.h(0)", "over 50 gates"),
    ],
)
def test_a_faulty_line_is_named(statement, complaint, monkeypatch):
    monkeypatch.setattr(probing, "GATES_MAX", 50)
    assert_refused(lambda: trace_with(statement), STATEMENT, complaint)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("return side", "returns a new circuit"),
        ("yield", "trains nothing"),
        ("random.random() < 1e-12 and c.h(0)", "call to call"),
        ("np.random.random() < 1e-12 and c.h(0)", "call to call"),
        ("t and next(angles)", "depend on its angles"),
    ],
)
def test_a_fault_of_the_whole_function_names_its_definition(statement, complaint):
    assert_refused(lambda: trace_with(statement), DEFINITION, complaint)


def test_angles_that_reach_no_gate_train_nothing():
    code = b"def mine(c, angles, *_): next(angles), c.h(0)"
    assert_refused(lambda: trace_file(code, "mine", "mine.py", 3, 1), 1, "trains nothing")


def test_a_file_that_ends_the_program():
    assert_refused(lambda: load_function(b"\nraise SystemExit", "mine", "mine.py"), 2, "to load")


def test_a_stored_circuit_that_jax_cannot_follow_is_named_too():
    function = load_function(
        TEMPLATE.format("c.rx(0, theta=np.cos(t))").encode(), "mine", "mine.py"
    )
    simulate = make_simulation(function, 3, 1)
    assert_refused(lambda: jax.jit(simulate)(np.ones(1), np.eye(8)), STATEMENT, "jax.numpy")


def test_setting_up_names_the_file_as_the_user_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(TEMPLATE.format("c.rx(0, theta=np.cos(t))"))
    task_setup = TaskSetup(resolve({"circuit": "mine.py:mine", "qubits": 4}))
    assert_refused(lambda: task_setup.spec, STATEMENT, "jax.numpy")


@pytest.mark.parametrize(
    "statement",
    [
        "c.rx(0, theta=abs(t))",
        "c.rx(0, theta=jnp.clip(t, -5, 5))",
        "c.ry(0, theta=t, name='rx')",
    ],
)
def test_what_only_looks_like_a_plain_rotation_is_left_to_tensorcircuit(statement):
    assert not trace_with(statement).gates


@pytest.mark.parametrize(
    ("statement", "names"),
    [
        ("c.CNOT(range(2), range(1, 3)); c.barrier_instruction(0); return c", ["cnot", "cnot"]),
        ("side.h(0); side.s(1); c.append(side.inverse())", ["s", "h"]),
        ("random.seed(0); c.rx(0, theta=random.random())", ["rx"]),
        ("c.any(0, unitary=np.array([[0.707, 0.707], [0.707, -0.707]]))", ["any"]),
    ],
)
def test_other_ways_to_apply_gates_are_fused(statement, names):
    assert [gate.name for gate in trace_with(statement).gates[1:]] == names


def test_tensorcircuit_is_whole_again_after_a_refusal():
    with pytest.raises(LearningError):
        trace_with("c.state()")
    assert tc.Circuit(1).state().tolist() == [1, 0]
