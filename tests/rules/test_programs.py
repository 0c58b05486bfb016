"""A step that is written in NumPy, traced to a program, and run by the ledger."""

import hashlib
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from bqfl.ledger.aggregation.operations import EACH_UPDATE, OPERATIONS
from bqfl.ledger.aggregation.program import (
    Apply,
    Constant,
    Input,
    Kept,
    Program,
    Recall,
    check_program,
    get_input_shapes,
    run_program,
)
from bqfl.ledger.aggregation.tracing import trace
from bqfl.ledger.codec import decode, encode
from bqfl.ledger.errors import RuleError

SIZE = 6
SHAPES = get_input_shapes(SIZE, SIZE, 2)


def make_inputs(count):
    """Thirds, which round, from whole numbers, which are the same on every machine."""
    numbers = (math.prod(divmod(n * 7919, 101)) % 199 - 99 for n in itertools.count(1))
    inputs = {}
    for name, shape in SHAPES.items():
        shape = [count if size == EACH_UPDATE else size for size in shape]
        inputs[name] = np.fromiter(numbers, float, math.prod(shape)).reshape(shape) / 3
    return inputs | {"count": np.float64(count), "weights": np.abs(inputs["weights"]) + 1}


def compile_step(expression):
    def step(given, state):
        names = {"x": given["parameters"], "v": given["values"], "w": given["weights"]}
        return eval(expression, {"np": np, "math": math, "state": state, **given, **names})

    return step


EXPRESSIONS = [
    "-x + 2 * x / 3 - abs(x) + np.sqrt(x**2) + x**3 + (x * x + 1) ** -1.5 + x**0",
    "np.sign(x) + x // 2 + x % 5 + np.floor(x) + np.clip(x, -3, 4) + x.clip(min=1)",
    "1.0 * (x < 1) + 2 * (x >= x[0]) + 4 * (x == x[-1]) + 8 * (~(x > 0) & (x != 0) | (x <= -9))",
    "np.where(np.isfinite(1 / (x - x[2])), np.maximum(x, 0), np.minimum(x, -1))",
    "v.sum(axis=0) + np.mean(v, 0) + v.max(axis=0) + np.min(v, axis=0) + np.median(v, axis=0)",
    "x + v.sum() + v.mean() + v.max() + np.median(w) + np.linalg.norm(v) + x @ x",
    "w @ v + v.T @ w + np.dot(w, v) + np.average(v, axis=0, weights=w) + np.average(v.T, -1, w)",
    "(v / np.linalg.norm(v, axis=1, keepdims=True)).sum(0) + ((v @ v.T) @ v).sum(axis=-2)",
    "v[np.argmin(v.sum(axis=1))] + v[w.argmax()] + v[-1] + np.sort(v, axis=0)[0] + np.sort(x)",
    "v[np.argsort(w, kind='stable')][0] + v[:, ::-1][0] + x[[0, 0, 1, 1, -1, -2]] + v[..., 0][0]",
    "np.concatenate([x[4:], np.ones(2), np.split(x, 3)[1]]) + np.zeros_like(x) + len(x)",
    "np.sum((v[:, None] - v[None]) ** 2, axis=0)[0] / count + np.arange(6) * np.ones_like(x)",
]

NAN = "(n := x + 0 / (x != x[2]))"  # one value is NaN
CORNERS = [
    "v.sum(0) / v.shape[0] + v.sum() / v.size + np.shape(v.T)[1]",
    f"1 * ({NAN} >= 0) + 2 * (n <= 0) + 4 * (n == 0) + 8 * (n != n) + 16 * np.isnan(n)",
    f"np.maximum(0, {NAN}) + x",
    f"np.minimum(0, {NAN}) + x",
    f"np.sign({NAN})",
    f"np.stack([{NAN}.min(), n.max(), np.median(n), n.argmin(), n.argmax(), np.median(x)])",
    "(x > 0) + (x > 1) + x + (v > 0).T @ (w > 0) + np.any(v > 9, 0) + np.all(v < 9, axis=(0, 1))",
    "(x * 0 + 1) // 0.1 + (x * 0 + 1) % 0.1 + x % -2 + x // -2 + np.ceil(x) + x.astype(int)",
    "np.minimum(1, 1 / abs(-0.0 * x))",
    "v.std(axis=0) + np.var(x, ddof=1) + np.linalg.norm(v, 1, 0) + np.linalg.norm(x, np.inf)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS + CORNERS)
def test_a_program_does_what_numpy_does(expression):
    step = compile_step(expression)
    program = decode(encode(trace(step, SIZE, SIZE, 2)), Program)
    for count in (1, 2, 5, 8):
        with np.errstate(all="ignore"):
            expected = step(inputs := make_inputs(count), {})
        np.testing.assert_allclose(run_program(program, inputs, {})[0], expected, 1e-12, 1e-9)


def test_the_operations_never_change_their_bits():
    """Stored chains depend on them, down to the order of a sum."""
    programs = [trace(compile_step(expression), SIZE, SIZE, 2) for expression in EXPRESSIONS]
    used = {line.operation for each in programs for line in each.lines if isinstance(line, Apply)}
    results = b"".join(run_program(each, make_inputs(7), {})[0].tobytes() for each in programs)
    assert used == OPERATIONS.keys()
    assert hashlib.sha256(results).hexdigest()[:16] == "4e597f1f337eb0f3"


def test_the_state_starts_at_zero_and_takes_the_shape_that_it_is_given():
    def step(given, state):
        state["older"] = state["total"]
        state["total"] = state["total"] + given["parameters"]
        state["steps"] = state["steps"] + 1
        return state["older"] + state["total"] / state["steps"]

    program, inputs, stored = trace(step, SIZE, SIZE, 2), make_inputs(3), {}
    assert [kept.shape for kept in program.state.values()] == [(SIZE,), (SIZE,), ()]
    for round in range(3):
        model, state = run_program(program, inputs, stored)
        stored = {name: values.tobytes() for name, values in state.items()}
        np.testing.assert_allclose(model, (round + 1) * inputs["parameters"])


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("np.exp(x)", "`exp` is not among"),
        ("np.cumsum(x)", "`cumsum` is not among"),
        ("x * 0.9**round", "running product"),
        ("x if round > 3 else -x", "np.where, not `if`"),
        ("x * math.sqrt(round)", "not `math`"),
        ("x / len(v)", "number of updates varies"),
        ("sum(v)", "number of updates varies"),
        ("v[1:].sum(0)", "number of updates varies"),
        ("v[w > 1].sum(0)", "by a mask"),
        ("x + x[(x > 0) * (x < 9)].sum()", "by a mask"),
        ("x + x[(x > 0)[::-1]].sum()", "by a mask"),
        ("x + x[[True, False] * 3].sum()", "by a mask"),
        ("x + x[6]", "outside 0 to 5"),
        ("(v[:, None] - v)[0, :, [0] * 6].sum(0)", "the only index"),
        ("x * (round & 1)", "take comparisons"),
        ("state[f'slot {round % 2}'] + x", "cannot see"),
        ("x + w", "do not broadcast"),
        ("v", r"returns \[updates, 6\] values"),
        ("None", "returns nothing"),
        ("x + state['typo']", "never sets it"),
        ("x + state.get('a', 1)", "starts as 0"),
        ("x + np.random.default_rng().normal()", "not the same each time"),
        ("x + (x[:, None] * np.ones(10_000)).sum(1)", "too large"),
    ],
)
def test_a_step_that_could_differ_or_fail_is_refused(expression, cause):
    with pytest.raises(RuleError, match=cause):
        trace(compile_step(expression), SIZE, SIZE, 2)


def test_adding_in_place_to_a_shared_array_is_refused():
    """NumPy would change the array under its other name too, and a program would not."""

    def step(given, state):
        model = before = given["parameters"] * 2
        model -= given["values"].sum(0)
        return model + before

    with pytest.raises(RuleError, match="changed in place"):
        trace(step, SIZE, SIZE, 2)


PLACES = st.integers(0, 7)
LINES = st.one_of(
    st.builds(Input, st.sampled_from([*SHAPES, "other"])),
    st.builds(Recall, st.sampled_from(["kept", "other"])),
    st.builds(Constant, st.just(()), st.floats().map(lambda x: np.float64(x).tobytes())),
    *(
        st.builds(
            Apply,
            st.just(name),
            st.tuples(*[PLACES] * operation.operand_count),
            st.tuples(*[st.integers(0, 3)] * operation.option_count),
        )
        for name, operation in OPERATIONS.items()
    ),
)


@settings(max_examples=150)
@given(st.lists(LINES, min_size=12, max_size=12))
def test_any_program_that_passes_the_check_runs(candidates):
    """A proposer may write any program. It is grown here a line at a time, as far as is allowed."""
    first = tuple(map(Input, ("parameters", "values", "weights", "round")))
    program = Program(SIZE, first, 0, {"kept": Kept((SIZE,), 0)})
    for line in candidates:
        longer = replace(program, lines=(*program.lines, line))
        try:
            check_program(longer, SIZE, 2)
        except RuleError:
            continue
        program = longer
    for count in (1, 4):
        assert run_program(program, make_inputs(count), {})[0].shape == (SIZE,)
