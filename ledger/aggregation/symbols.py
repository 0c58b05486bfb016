"""A stand-in for an array, which turns ordinary NumPy calls into the ledger's exact operations.

What cannot be built from those is refused on the spot, so the error comes from the line at fault.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin

from bqfl.ledger.aggregation.operations import EACH_UPDATE, OPERATIONS, Shape
from bqfl.ledger.aggregation.program import LINES_MAX, Apply, Constant, Input, Line, check_shape
from bqfl.ledger.errors import RuleError, require

_POWER_MAX = 16


class Tape:
    """The lines so far. A line that is there already is not added again."""

    def __init__(self, size_max: int) -> None:
        self.lines: list[Line] = []
        self.masks: set[int] = set()  # the places of truth values
        self._symbols: dict[Line, Symbol] = {}
        self._size_max = size_max

    def add(self, line: Line, shape: Shape) -> Symbol:
        if line not in self._symbols:
            check_shape(shape, self._size_max)
            require(len(self.lines) < LINES_MAX, f"a step has at most {LINES_MAX:,} operations")
            self._symbols[line] = Symbol(self, len(self.lines), shape)
            self.lines.append(line)
        return self._symbols[line]

    def lift(self, value: Any) -> Symbol:
        if isinstance(value, Symbol):
            require(value.tape is self, "the step keeps an array from call to call; use its state")
            return value
        array = np.asarray(value).astype("<f8", casting="same_kind")
        return self.add(Constant(array.shape, array.tobytes()), array.shape)


def _apply(operation: str, *operands: Any, options: Shape = ()) -> Symbol:
    tape = next(operand.tape for operand in operands if isinstance(operand, Symbol))
    symbols = [tape.lift(operand) for operand in operands]
    shape = OPERATIONS[operation].get_shape(*(symbol.shape for symbol in symbols), *options)
    return tape.add(Apply(operation, tuple(symbol.place for symbol in symbols), options), shape)


def _refuse(what: str) -> NoReturn:
    raise RuleError(
        f"{what} is not among the operations that give the same bits on every CPU; in a step, use "
        f"+ - * /, comparisons, whole powers and NumPy's {', '.join(sorted(_FUNCTIONS))}"
    )


class Symbol(NDArrayOperatorsMixin):
    """An array whose shape is known, and whose values will be once a block is made."""

    dtype = np.dtype(np.float64)

    def __init__(self, tape: Tape, place: int, shape: Shape) -> None:
        self.tape = tape
        self.place = place
        self.shape = shape
        self.ndim = len(shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        require("out" not in options, _IN_PLACE)
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            _refuse(f"`{ufunc.__name__}`" + " with options" * bool(options))
        return _UFUNCS[ufunc.__name__](*map(self.tape.lift, given))

    def __array_function__(self, function: Any, types: Any, given: Any, options: Any) -> Any:
        if function.__name__ not in _FUNCTIONS:
            _refuse(f"`{function.__name__}`")
        return _FUNCTIONS[function.__name__](*given, **options)

    def __getattr__(self, name: str) -> Any:
        """Methods such as `values.sum(axis=0)`. An array's `sort` works in place, so it is none."""
        if name == "T":
            return _apply("transpose", self)
        if name not in _FUNCTIONS or name == "sort":
            raise AttributeError(f"an array in a step has no `{name}`")
        return functools.partial(_FUNCTIONS[name], self)

    def __getitem__(self, index: Any) -> Symbol:
        parts = index if isinstance(index, tuple) else (index,)
        require(sum(isinstance(p, Symbol | Sequence | np.ndarray) for p in parts) < 2, _ONE_INDEX)
        taken, axis = self, 0
        for part in parts:
            if part is None:
                taken, axis = _apply("expand", taken, options=(axis,)), axis + 1
            elif part is ...:
                axis += self.ndim - sum(p is not None and p is not ... for p in parts)
            elif isinstance(part, slice):
                taken, axis = _slice(taken, part, axis), axis + 1
            else:
                rank, taken = taken.ndim, _take(taken, part, axis)
                axis += 1 + taken.ndim - rank
        return taken

    def __len__(self) -> int:
        require(self.shape[0] != EACH_UPDATE, _COUNT_VARIES)
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[place] for place in range(len(self)))

    def _refuse_value(self, *_: Any, **__: Any) -> NoReturn:
        raise RuleError(
            "a step is worked out once for all rounds, so Python cannot see or change this value; "
            "choose with np.where, not `if`, and compute with NumPy, not `math` or JAX"
        )

    __bool__ = __float__ = __index__ = __array__ = __setitem__ = _refuse_value


_COUNT_VARIES = "the number of updates varies by round; use whole-array operations and `count`"
_IN_PLACE = "an array in a step cannot be changed in place; write `a = a + b`, not `a += b`"
_ONE_INDEX = "a step can index by only one array at a time"


def _get_length(array: Symbol, axis: int) -> Any:
    size = array.shape[axis]
    return array.tape.add(Input("count"), ()) if size == EACH_UPDATE else size


def _slice(array: Symbol, part: slice, axis: int) -> Symbol:
    if part.start is part.stop is part.step is None:
        return array
    require(array.shape[axis] != EACH_UPDATE, _COUNT_VARIES)
    start, stop, stride = part.indices(array.shape[axis])
    if stride != 1:
        return _take(array, np.arange(start, stop, stride), axis)
    return _apply("slice", array, options=(axis, start, stop))


def _take(array: Symbol, indices: Any, axis: int = 0) -> Symbol:
    axis = normalize_axis_index(axis, array.ndim)
    is_mask = indices.place in array.tape.masks if isinstance(indices, Symbol) else False
    require(
        not is_mask and getattr(indices, "dtype", None) != np.bool_,
        "a step cannot index by a mask; use np.where, or multiply by it",
    )
    indices = array.tape.lift(indices)
    places = _where(indices < 0, indices + _get_length(array, axis), indices)
    return _apply("take", array, places, options=(axis,))


def _where(condition: Any, first: Any, second: Any) -> Symbol:
    return _apply("where", condition, first, second)


def _less(first: Symbol, second: Symbol) -> Symbol:
    return _apply("less", first, second)


def _truth(function: Callable[..., Symbol]) -> Callable[..., Symbol]:
    """Truth values are 1.0 and 0.0. They are marked, as they must not pass for indices."""

    def marked(*operands: Symbol) -> Symbol:
        result = function(*operands)
        result.tape.masks.add(result.place)
        return result

    return marked


def _power(base: Symbol, exponent: Symbol) -> Symbol:
    line = exponent.tape.lines[exponent.place]
    is_number = isinstance(line, Constant) and not line.shape
    power = float(np.frombuffer(line.values, "<f8")[0]) if is_number else math.inf  # type: ignore[union-attr]
    if not (abs(power) <= _POWER_MAX and (2 * power).is_integer()):
        _refuse("this power (keep a running product in the state instead)")
    factors = [base] * int(abs(power)) + [_apply("sqrt", base)] * (not power.is_integer())
    product = functools.reduce(_UFUNCS["multiply"], factors or [_fill(base, 1)])
    return _apply("divide", 1, product) if power < 0 else product


def _matmul(first: Any, second: Any) -> Symbol:
    ranks = np.ndim(first), np.ndim(second)
    require(set(ranks) <= {1, 2}, "a step multiplies only vectors and matrices")
    inner = np.shape(first)[-1], np.shape(second)[0]
    require(inner[0] == inner[1], "the shapes of a product do not match")
    return _sum(first[..., None] * second if ranks[1] == 2 else first * second, ranks[0] - 1)


def _fill(array: Symbol, value: float) -> Symbol:
    return _where(0, array, value)


def _reduction(along: Callable[[Symbol, int], Any], is_nestable: bool = True) -> Any:
    """Adds NumPy's `axis` and `keepdims`. Without an axis, a nestable one takes each in turn."""

    def reduce(array: Symbol, axis: int | None = None, *, keepdims: bool = False) -> Symbol:
        require(is_nestable or axis is not None or array.ndim == 1, "give this call an axis")
        axes = range(array.ndim) if axis is None else [normalize_axis_index(axis, array.ndim)]
        for each in reversed(axes):
            array = along(array, each)
            array = _apply("expand", array, options=(each,)) if keepdims else array
        return array

    return reduce


def _sort(array: Symbol, axis: int = -1, kind: str = "stable", operation: str = "sort") -> Symbol:
    return _apply(operation, array, options=(normalize_axis_index(axis, array.ndim),))


def _median(array: Symbol, axis: int) -> Any:
    ordered, length = _sort(array, axis), _get_length(array, axis)
    return (_take(ordered, (length - 1) // 2, axis) + _take(ordered, length // 2, axis)) / 2


def _average(array: Symbol, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return _mean(array, axis)
    if np.ndim(weights) < array.ndim:
        require(axis is not None and np.ndim(weights) == 1, "give these weights an axis")
        weights = weights[:, *[None] * (array.ndim - 1 - (axis or 0) % array.ndim)]
        return _sum(array * (weights / np.sum(weights)), axis)
    return _sum(array * weights, axis) / np.sum(weights, axis)


def _norm(array: Symbol, *, axis: int | None = None, keepdims: bool = False) -> Symbol:
    return _apply("sqrt", _sum(array * array, axis, keepdims=keepdims))


def _clip(array: Any, min: Any = None, max: Any = None) -> Any:
    array = array if min is None else np.maximum(array, min)
    return array if max is None else np.minimum(array, max)


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Any:
    tape = next(array.tape for array in arrays if isinstance(array, Symbol))
    options = (normalize_axis_index(axis, np.ndim(arrays[0])),)
    return functools.reduce(
        lambda a, b: _apply("join", a, b, options=options), map(tape.lift, arrays)
    )


def _split(array: Symbol, parts: int | Sequence[int], axis: int = 0) -> list[Symbol]:
    axis = normalize_axis_index(axis, array.ndim)
    require(array.shape[axis] != EACH_UPDATE, _COUNT_VARIES)
    pieces = np.split(np.arange(array.shape[axis]), parts)
    return [_slice(array, slice(piece[0], piece[-1] + 1), axis) for piece in pieces]


_argsort = functools.partial(_sort, operation="argsort")
_sum = _reduction(lambda array, axis: _apply("sum", array, options=(axis,)))
_mean = _reduction(lambda array, axis: _sum(array, axis) / _get_length(array, axis))

_UFUNCS: dict[str, Callable[..., Any]] = {
    **{
        name: functools.partial(_apply, name)
        for name in ("add", "subtract", "multiply", "divide", "sqrt", "floor")
    },
    "negative": lambda a: a * -1,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "power": _power,
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * (a // b),
    "absolute": lambda a: _where(a < 0, -a, a),
    "sign": lambda a: (a > 0) - (a < 0),
    "maximum": lambda a, b: _where(a < b, b, a),
    "minimum": lambda a, b: _where(b < a, b, a),
    "matmul": _matmul,
    "less": _truth(_less),
    "greater": _truth(lambda a, b: _less(b, a)),
    "less_equal": _truth(lambda a, b: 1 - _less(b, a)),
    "greater_equal": _truth(lambda a, b: 1 - _less(a, b)),
    "not_equal": _truth(lambda a, b: _less(a, b) + _less(b, a)),
    "equal": _truth(lambda a, b: 1 - (a != b)),
    "isfinite": _truth(lambda a: abs(a) < math.inf),
    "invert": _truth(lambda a: _where(a, 0, 1)),
    "bitwise_and": _truth(lambda a, b: _where(a, b != 0, 0)),
    "bitwise_or": _truth(lambda a, b: _where(a, 1, b != 0)),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _UFUNCS[name] for name in ("sqrt", "square", "floor", "sign", "maximum", "minimum")},
    "sum": _sum,
    "mean": _mean,
    "max": _reduction(lambda array, axis: _take(_sort(array, axis), -1, axis)),
    "min": _reduction(lambda array, axis: _take(_sort(array, axis), 0, axis)),
    "median": _reduction(_median, is_nestable=False),
    "argmin": _reduction(lambda array, axis: _take(_argsort(array, axis), 0, axis), False),
    "argmax": _reduction(lambda array, axis: _take(_argsort(-array, axis), 0, axis), False),
    "average": _average,
    "norm": _norm,
    "dot": _matmul,
    "sort": _sort,
    "argsort": _argsort,
    "where": _where,
    "clip": _clip,
    "concatenate": _concatenate,
    "split": _split,
    "zeros_like": lambda array: _fill(array, 0),
    "ones_like": lambda array: _fill(array, 1),
    "copy": lambda array: array,
    "ndim": lambda array: array.ndim,
    "shape": lambda array: array.shape,
}
