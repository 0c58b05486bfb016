"""The only arithmetic that a chain's step may use. Each gives the same bits on every CPU.

IEEE 754 fixes the result of + - * /, sqrt, floor and comparison on float64, and `fmod` never
rounds. The rest only move values or add them in a fixed order. BLAS, `np.sum`, `exp` and `pow` all
vary between machines.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bqfl.ledger.errors import require

Values = NDArray[np.float64]
Shape = tuple[int, ...]

EACH_UPDATE = -1  # in a shape: as long as there are accepted updates, which varies by block


class Operation(NamedTuple):
    """Both functions take the operands, or their shapes, and then the whole-number options."""

    run: Callable[..., Values]
    get_shape: Callable[..., Shape]  # raises `RuleError` for anything that `run` would fail on
    operand_count: int
    option_count: int = 0


def show_shape(shape: Shape) -> str:
    return f"[{', '.join('updates' if size == EACH_UPDATE else str(size) for size in shape)}]"


def _broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    sizes = [set(column) - {1} for column in columns]
    require(
        all(len(each) <= 1 for each in sizes),
        f"the shapes {' and '.join(map(show_shape, shapes))} do not broadcast",
    )
    return tuple(min(each, default=1) for each in sizes)


def _with_axis(shape: Shape, axis: int, sizes: Shape) -> Shape:
    """`shape`, with `sizes` in place of that axis."""
    require(0 <= axis < len(shape), f"the shape {show_shape(shape)} has no axis {axis}")
    return *shape[:axis], *sizes, *shape[axis + 1 :]


def _keep_shape(shape: Shape, axis: int) -> Shape:
    return _with_axis(shape, axis, shape[axis : axis + 1])


def _get_slice_shape(shape: Shape, axis: int, start: int, stop: int) -> Shape:
    sliced = _with_axis(shape, axis, (stop - start,))
    require(0 <= start < stop <= shape[axis], f"the slice does not lie within {show_shape(shape)}")
    return sliced


def _get_joined_shape(first: Shape, second: Shape, axis: int) -> Shape:
    require(
        _with_axis(first, axis, ()) == _with_axis(second, axis, ())
        and EACH_UPDATE not in (first[axis], second[axis]),
        f"cannot join {show_shape(first)} and {show_shape(second)} along axis {axis}",
    )
    return _with_axis(first, axis, (first[axis] + second[axis],))


def _get_expanded_shape(shape: Shape, axis: int) -> Shape:
    require(0 <= axis <= len(shape), f"the shape {show_shape(shape)} has no axis {axis}")
    return *shape[:axis], 1, *shape[axis:]


def _sum(values: Values, axis: int) -> Values:
    """Folds in half until one is left. An odd last value joins the last pair."""
    values = values.transpose(axis, *(each for each in range(values.ndim) if each != axis))
    while half := len(values) // 2:
        folded = values[:half] + values[half : 2 * half]
        if len(values) % 2:
            folded[-1] += values[-1]
        values = folded
    return np.asarray(values[0])


def _sort(values: Values, axis: int) -> Values:
    """Adding zero turns -0.0 into 0.0, since sorting leaves the order of those two open."""
    return np.sort(values + 0.0, axis)


def _take(values: Values, places: Values, axis: int) -> Values:
    """A place is rounded down, and one that lies outside the axis counts as its nearer end."""
    inside = np.where(places > 0, np.minimum(places, values.shape[axis] - 1), 0)
    return np.take(values, inside.astype(np.int64), axis)


def _slice(values: Values, axis: int, start: int, stop: int) -> Values:
    return values[(*[slice(None)] * axis, slice(start, stop))]


OPERATIONS = {
    "add": Operation(np.add, _broadcast, 2),
    "subtract": Operation(np.subtract, _broadcast, 2),
    "multiply": Operation(np.multiply, _broadcast, 2),
    "divide": Operation(np.divide, _broadcast, 2),
    "fmod": Operation(np.fmod, _broadcast, 2),
    "sqrt": Operation(np.sqrt, _broadcast, 1),
    "floor": Operation(np.floor, _broadcast, 1),
    "less": Operation(lambda a, b: np.less(a, b).astype(np.float64), _broadcast, 2),
    "equal": Operation(lambda a, b: np.equal(a, b).astype(np.float64), _broadcast, 2),
    "where": Operation(lambda choice, a, b: np.where(choice != 0, a, b), _broadcast, 3),
    "sum": Operation(_sum, lambda shape, axis: _with_axis(shape, axis, ()), 1, 1),
    "sort": Operation(_sort, _keep_shape, 1, 1),
    "argsort": Operation(
        lambda a, axis: np.argsort(a, axis, kind="stable").astype(np.float64), _keep_shape, 1, 1
    ),
    "take": Operation(_take, lambda shape, places, axis: _with_axis(shape, axis, places), 2, 1),
    "slice": Operation(_slice, _get_slice_shape, 1, 3),
    "join": Operation(lambda a, b, axis: np.concatenate([a, b], axis), _get_joined_shape, 2, 1),
    "expand": Operation(np.expand_dims, _get_expanded_shape, 1, 1),
    "transpose": Operation(np.transpose, lambda shape: shape[::-1], 1),
}
