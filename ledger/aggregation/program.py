"""A task's step as data: a straight line of exact operations, with no branch and no loop.

So the ledger knows no method by name, and a member can check any block without running anybody's
code. Each line gives one array, which later lines name by its place. `tracing.py` writes programs.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np

from bqfl.ledger.aggregation.operations import EACH_UPDATE, OPERATIONS, Shape, Values, show_shape
from bqfl.ledger.codec import Count, Data
from bqfl.ledger.errors import require

LINES_MAX = 2000
_RANK_MAX = 3
_MODELS_MAX = 16  # the size of an update, of the state, or of any array for one update
_SPARE_SIZE = 4096  # besides, so that a tiny model has room for a few small tables


class Input(Data, frozen=True, tag="input"):
    """One of `get_input_shapes`."""

    name: str


class Recall(Data, frozen=True, tag="recall"):
    """An entry of the step's state, as the last round left it. It starts as zeros."""

    name: str


class Constant(Data, frozen=True, tag="constant"):
    shape: tuple[Count, ...]
    values: bytes  # little-endian float64


class Apply(Data, frozen=True, tag="apply"):
    operation: str
    operands: tuple[Count, ...]
    options: tuple[Count, ...] = ()


Line = Input | Recall | Constant | Apply


class Kept(Data, frozen=True):
    """An entry of the step's state, and the line that gives its next value."""

    shape: tuple[Count, ...]
    line: Count


class Program(Data, frozen=True, tag="program", dict=True):
    """Makes the next model, and the step's next state, from the accepted updates."""

    update_size: Count
    lines: tuple[Line, ...]
    model: Count  # the line that gives the next parameters
    state: dict[str, Kept] = {}

    @functools.cached_property
    def last_uses(self) -> dict[int, int]:
        """For each line that is no result, the last line that reads it."""
        results = {self.model, *(kept.line for kept in self.state.values())}
        return {
            operand: place
            for place, line in enumerate(self.lines)
            if isinstance(line, Apply)
            for operand in line.operands
            if operand not in results
        }

    def read_state(self, stored: Mapping[str, bytes]) -> dict[str, Values]:
        return {
            name: _unpack(stored.get(name) or bytes(8 * math.prod(kept.shape)), kept.shape)
            for name, kept in self.state.items()
        }


def get_input_shapes(model_size: int, update_size: int, class_count: int) -> dict[str, Shape]:
    return {
        **dict.fromkeys(("parameters", "first_parameters"), (model_size,)),
        "values": (EACH_UPDATE, update_size),
        "label_counts": (EACH_UPDATE, class_count),
        **dict.fromkeys(("weights", "scores", "expected_norms"), (EACH_UPDATE,)),
        **dict.fromkeys(("count", "worker_count", "faulty_max", "round", "rounds"), ()),
    }


def get_size_max(model_size: int) -> int:
    return _MODELS_MAX * model_size + _SPARE_SIZE


def check_shape(shape: Shape, size_max: int) -> None:
    require(
        len(shape) <= _RANK_MAX
        and shape.count(EACH_UPDATE) < _RANK_MAX
        and 0 < abs(math.prod(shape)) <= size_max,
        f"an array of shape {show_shape(shape)} is empty or too large for a step, which may have "
        f"{_RANK_MAX} axes, and {size_max:,} values besides its updates' axes",
    )


def check_program(program: Program, model_size: int, class_count: int) -> None:
    """If it passes, the program runs for any number of updates, in bounded time and memory."""
    require(len(program.lines) <= LINES_MAX, f"a step has at most {LINES_MAX:,} operations")
    inputs = get_input_shapes(model_size, program.update_size, class_count)
    size_max, shapes = get_size_max(model_size), list[Shape]()
    check_shape(inputs["values"], size_max)
    for line in program.lines:
        shapes.append(_get_shape(line, shapes, inputs, program.state))
        check_shape(shapes[-1], size_max)
    for shape, place in [((model_size,), program.model)] + [
        (kept.shape, kept.line) for kept in program.state.values()
    ]:
        require(shapes[place : place + 1] == [shape], "a result of the step has the wrong shape")
    require(
        sum(math.prod(kept.shape) for kept in program.state.values()) <= size_max,
        f"a step keeps at most {size_max:,} values",
    )


def _get_shape(
    line: Line, earlier: list[Shape], inputs: Mapping[str, Shape], state: Mapping[str, Kept]
) -> Shape:
    match line:
        case Input(name):
            require(name in inputs, f"a step has no input {name!r}")
            return inputs[name]
        case Recall(name):
            require(name in state, f"the step reads {name!r} from its state, and never sets it")
            return state[name].shape
        case Constant(shape, values):
            require(len(values) == 8 * math.prod(shape), "a constant of the step is misshapen")
            return shape
    require(line.operation in OPERATIONS, f"there is no operation {line.operation!r}; upgrade")
    operation = OPERATIONS[line.operation]
    require(
        (len(line.operands), len(line.options)) == (operation.operand_count, operation.option_count)
        and max(line.operands) < len(earlier),
        f"the step gives {line.operation} the wrong operands",
    )
    return operation.get_shape(*(earlier[place] for place in line.operands), *line.options)


def run_program(
    program: Program, inputs: Mapping[str, Values], stored: Mapping[str, bytes]
) -> tuple[Values, dict[str, Values]]:
    """Returns (the next parameters, the next state), which need not be finite."""
    state, results = program.read_state(stored), dict[int, Values]()
    with np.errstate(all="ignore"):
        for place, line in enumerate(program.lines):
            match line:
                case Apply(operation, operands, options):
                    given = [results[operand] for operand in operands]
                    results[place] = OPERATIONS[operation].run(*given, *options)
                    for operand in operands:  # a CNN's updates fill 100 MB at each stage
                        if program.last_uses.get(operand) == place:
                            results.pop(operand, None)
                case Constant(shape, values):
                    results[place] = _unpack(values, shape)
                case Input(name):
                    results[place] = inputs[name]
                case Recall(name):
                    results[place] = state[name]
    return results[program.model], {n: results[kept.line] for n, kept in program.state.items()}


def _unpack(content: bytes, shape: Shape) -> Values:
    return np.frombuffer(content, "<f8").reshape(shape)
