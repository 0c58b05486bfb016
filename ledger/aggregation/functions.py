"""The NumPy calls that a step may make, each built from the ledger's exact operations.

They give what NumPy gives in float64, NaN included, but for the rounding of sums and powers.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from bqfl.ledger.aggregation.operations import EACH_UPDATE, Shape
from bqfl.ledger.errors import RuleError, require

if TYPE_CHECKING:
    from bqfl.ledger.aggregation.symbols import Symbol

COUNT_VARIES = "the number of updates varies by round; use whole-array operations and `count`"
_POWER_MAX = 16


def refuse(what: str) -> NoReturn:
    raise RuleError(
        f"{what} is not among the operations that give the same bits on every CPU; in a step, use "
        f"+ - * /, comparisons, whole powers and NumPy's {', '.join(sorted(FUNCTIONS))}"
    )


def _lift(*values: Any) -> list[Symbol]:
    """At least one of them is a symbol already."""
    tape = next(value.tape for value in values if hasattr(value, "tape"))
    return [tape.lift(value) for value in values]


def _apply(operation: str, *operands: Any, options: Shape = ()) -> Symbol:
    symbols = _lift(*operands)
    return symbols[0].tape.apply(operation, *symbols, options=options)


def cut(array: Symbol, part: slice, axis: int) -> Symbol:
    if part.start is part.stop is part.step is None:
        return array
    require(array.sizes[axis] != EACH_UPDATE, COUNT_VARIES)
    start, stop, stride = part.indices(array.sizes[axis])
    if stride != 1:
        return take(array, np.arange(start, stop, stride), axis)
    return _apply("slice", array, options=(axis, start, stop))


def take(array: Any, indices: Any, axis: int) -> Symbol:
    array, indices = _lift(array, indices)
    axis = normalize_axis_index(axis, array.ndim)
    require(not indices.is_truth, "a step cannot index by a mask; use np.where, or multiply by it")
    if (known := indices.constant) is not None and (size := array.sizes[axis]) != EACH_UPDATE:
        require(-size <= known.min() <= known.max() < size, f"an index is outside 0 to {size - 1}")
    places = _where(indices < 0, indices + array.shape[axis], indices)
    return _apply("take", array, places, options=(axis,))


def _where(condition: Any, first: Any, second: Any) -> Symbol:
    return _apply("where", condition, first, second)


def _fill(array: Symbol, value: Any) -> Symbol:
    return _where(0, array, bool(value) if array.is_truth else value)


def _not(array: Symbol) -> Symbol:
    return _apply("equal", array, 0)


def _or(first: Symbol, second: Symbol) -> Symbol:
    return _where(first, True, second)


def _on_truths(function: Callable[..., Symbol]) -> Callable[..., Symbol]:
    """On whole numbers, NumPy's & | and ~ work bit by bit."""

    def checked(*operands: Symbol) -> Symbol:
        require(all(each.is_truth for each in operands), "& | and ~ take comparisons; add brackets")
        return function(*operands)

    return checked


def _power(base: Symbol, exponent: Symbol) -> Symbol:
    power = math.inf if exponent.ndim or exponent.constant is None else float(exponent.constant[0])
    if not (abs(power) <= _POWER_MAX and (2 * power).is_integer()):
        refuse("this power (keep a running product in the state instead)")
    base = base.astype(float)
    factors = [base] * int(abs(power)) + [_apply("sqrt", base)] * (not power.is_integer())
    product = functools.reduce(UFUNCS["multiply"], factors or [_fill(base, 1)])
    return _apply("divide", 1, product) if power < 0 else product


def _divmod(first: Symbol, second: Symbol) -> tuple[Symbol, Symbol]:
    """By way of the exact remainder, as NumPy does. So 1 // 0.1 is 9, though 1 / 0.1 is 10."""
    rest = _apply("fmod", first, second)
    is_over = np.sign(rest) * np.sign(second) < 0
    quotient = (first - rest) / second - is_over
    nearest = np.floor(quotient) + (quotient - np.floor(quotient) > 0.5)
    return _where(second, nearest, first / second), _where(is_over, rest + second, rest)


def _matmul(first: Any, second: Any) -> Any:
    first, second = _lift(first, second)
    require(
        {first.ndim, second.ndim} <= {1, 2},
        "a step multiplies only vectors and matrices; if this is an entry of the state that is "
        "not set yet, add zeros of its shape to it",
    )
    require(first.sizes[-1] == second.sizes[0], "the shapes of a product do not match")
    terms = first[..., None] * second if second.ndim == 2 else first * second
    return (_any if terms.is_truth else _sum)(terms, first.ndim - 1)


def _reduction(along: Callable[[Any, int], Any], is_nestable: bool = True) -> Any:
    """Adds NumPy's `axis` and `keepdims`. A nestable one can take several axes in turn."""

    def reduce(array: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
        axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
        require(is_nestable or len(axes) == 1, "give this call one axis")
        for each in sorted(axes, reverse=True):
            array = along(array, each)
            array = _apply("expand", array, options=(each,)) if keepdims else array
        return array

    return reduce


def _sort(array: Symbol, axis: int = -1, kind: str = "", *, operation: str = "sort") -> Symbol:
    return _apply(operation, array, options=(normalize_axis_index(axis, array.ndim),))


def _unless_nan(result: Symbol, array: Symbol, axis: int) -> Symbol:
    """Sorting puts a NaN last, where NumPy's statistics let it spoil the result."""
    last = _max(array, axis)
    return _where(np.isnan(last), last, result)


def _any(array: Any, *given: Any, **options: Any) -> Any:
    return _sum(array != 0, *given, **options) > 0


def _min(array: Symbol, axis: int) -> Symbol:
    return _unless_nan(take(_sort(array, axis), 0, axis), array, axis)


def _median(array: Symbol, axis: int) -> Symbol:
    ordered, middle = _sort(array.astype(float), axis), (array.shape[axis] - 1) / 2
    low, high = (take(ordered, np.floor(place), axis) for place in (middle, middle + 0.5))
    return _unless_nan((low + high) / 2, array, axis)


def _argmin(array: Symbol, axis: int) -> Symbol:
    """The first NaN, if there is one."""
    is_nan = np.isnan(array)
    keys = _where(_any(is_nan, axis, keepdims=True), ~is_nan, array)
    return take(_argsort(keys, axis), 0, axis)


def _average(array: Any, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return _mean(array, axis)
    array, weights = _lift(array, weights)
    if weights.sizes == array.sizes:
        return _sum(array * weights, axis) / _sum(weights, axis)
    require(
        axis is not None and weights.sizes == (array.sizes[axis],),
        "give an axis, and one weight for each place along it",
    )
    weights = weights[:, *[None] * (array.ndim - 1 - (axis or 0) % array.ndim)]
    return _sum(array * (weights / _sum(weights)), axis)


def _var(array: Symbol, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = _sum((array - _mean(array, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return squares / np.maximum(array.size / squares.size - ddof, 0)


def _norm(array: Symbol, ord: Any = None, axis: int | None = None, keepdims: bool = False) -> Any:
    is_vector = isinstance(axis, int) or array.ndim == 1
    require(ord is None or (is_vector and ord in (1, 2, math.inf)), "a norm's ord is 1, 2 or inf")
    if ord in (None, 2):
        return _apply("sqrt", _sum(array**2, axis, keepdims=keepdims))
    return (_sum if ord == 1 else _max)(abs(array.astype(float)), axis, keepdims=keepdims)


def _clip(
    array: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    for limit, bound in (
        (np.maximum, a_min),
        (np.maximum, min),
        (np.minimum, a_max),
        (np.minimum, max),
    ):
        array = array if bound is None else limit(array, bound)
    return array


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Symbol:
    symbols = _lift(*arrays)
    options = (normalize_axis_index(axis, symbols[0].ndim),)
    return functools.reduce(lambda a, b: _apply("join", a, b, options=options), symbols)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Symbol:
    symbols = _lift(*arrays)
    options = (normalize_axis_index(axis, symbols[0].ndim + 1),)
    return _concatenate([_apply("expand", each, options=options) for each in symbols], axis)


def _split(array: Symbol, parts: int | Sequence[int], axis: int = 0) -> list[Symbol]:
    axis = normalize_axis_index(axis, array.ndim)
    require(array.sizes[axis] != EACH_UPDATE, COUNT_VARIES)
    pieces = np.split(np.arange(array.sizes[axis]), parts)
    return [cut(array, slice(piece[0], piece[-1] + 1), axis) for piece in pieces]


_argsort = functools.partial(_sort, operation="argsort")
_sum = _reduction(lambda array, axis: _apply("sum", array, options=(axis,)))
_mean = _reduction(lambda array, axis: _sum(array, axis) / array.shape[axis])
_max = _reduction(lambda array, axis: take(_sort(array, axis), -1, axis))

UFUNCS: dict[str, Callable[..., Any]] = {
    **{
        name: functools.partial(_apply, name)
        for name in ("subtract", "multiply", "divide", "fmod", "sqrt", "floor", "less", "equal")
    },
    "add": lambda a, b: _or(a, b) if a.is_truth and b.is_truth else _apply("add", a, b),
    "negative": lambda a: a * -1,
    "square": lambda a: a**2,
    "reciprocal": lambda a: 1 / a,
    "ceil": lambda a: a if a.is_truth else -np.floor(-a),
    "power": _power,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "absolute": lambda a: a if a.is_truth else _where(a > 0, a, 0 - a),
    "sign": lambda a: _where(a > 0, 1, _where(a < 0, -1, a + 0)),
    "maximum": lambda a, b: _where((a < b) | np.isnan(b), b, a),
    "minimum": lambda a, b: _where((b < a) | np.isnan(b), b, a),
    "matmul": _matmul,
    "greater": lambda a, b: b < a,
    "less_equal": lambda a, b: (a < b) | (a == b),
    "greater_equal": lambda a, b: b <= a,
    "not_equal": lambda a, b: ~(a == b),
    "isnan": lambda a: np.not_equal(a, a),
    "isinf": lambda a: abs(a) == math.inf,
    "isfinite": lambda a: abs(a) < math.inf,
    "logical_not": _not,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: _or(a, b != 0),
    "invert": _on_truths(_not),
    "bitwise_and": _on_truths(np.multiply),
    "bitwise_or": _on_truths(_or),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: UFUNCS[name] for name in ("sqrt", "square", "floor", "sign", "maximum", "minimum")},
    "sum": _sum,
    "mean": _mean,
    "var": _var,
    "std": lambda *given, **options: np.sqrt(_var(*given, **options)),
    "max": _max,
    "min": _reduction(_min),
    "median": _reduction(_median, is_nestable=False),
    "argmin": _reduction(_argmin, is_nestable=False),
    "argmax": _reduction(lambda array, axis: _argmin(-array, axis), is_nestable=False),
    "any": _any,
    "all": lambda array, *given, **options: ~_any(_not(array), *given, **options),
    "average": _average,
    "norm": _norm,
    "dot": _matmul,
    "sort": _sort,
    "argsort": _argsort,
    "where": _where,
    "clip": _clip,
    "concatenate": _concatenate,
    "stack": _stack,
    "split": _split,
    "zeros_like": lambda array: _fill(array, 0),
    "ones_like": lambda array: _fill(array, 1),
    "copy": lambda array: array,
    "ndim": lambda array: array.ndim,
    "shape": lambda array: array.shape,
}
