"""A stand-in for an array, which turns ordinary NumPy calls into the ledger's exact operations.

What cannot be built from those is refused on the spot, so the error comes from the line at fault.
"""

import functools
import math
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from bqfl.ledger.aggregation.functions import COUNT_VARIES, FUNCTIONS, UFUNCS, cut, refuse, take
from bqfl.ledger.aggregation.operations import EACH_UPDATE, OPERATIONS, Shape, show_shape
from bqfl.ledger.aggregation.program import LINES_MAX, Apply, Constant, Input, Line, check_shape
from bqfl.ledger.errors import RuleError, require

# The operations that give truth values, each with the operands that must be such for it to do so.
_GIVES_TRUTH = {
    **dict.fromkeys(("less", "equal"), slice(0)),
    **dict.fromkeys(("floor", "sort", "take", "slice", "expand", "transpose"), slice(1)),
    **dict.fromkeys(("multiply", "join"), slice(2)),
    "where": slice(1, 3),
}
_IN_PLACE = "an array in a step cannot be changed in place; write `a = a + b`, not `a += b`"
_ONE_INDEX = "in a step, an array must be the only index besides slices; index in two goes"


class Tape:
    """The lines so far. A line that is there already is not added again."""

    def __init__(self, size_max: int) -> None:
        self.places: dict[Line, int] = {}
        self._size_max = size_max

    def add(self, line: Line, sizes: Shape, is_truth: bool = False) -> Symbol:
        check_shape(sizes, self._size_max)
        place = self.places.setdefault(line, len(self.places))
        require(place < LINES_MAX, f"a step has at most {LINES_MAX:,} operations")
        return Symbol(self, line, sizes, is_truth)

    def lift(self, value: Any) -> Symbol:
        if isinstance(value, Symbol):
            require(value.tape is self, "the step keeps an array from call to call; use its state")
            return value
        array = np.asarray(value)
        values = array.astype("<f8", casting="same_kind").tobytes()
        return self.add(Constant(array.shape, values), array.shape, array.dtype == bool)

    def apply(self, operation: str, *operands: Any, options: Shape = ()) -> Symbol:
        symbols = [self.lift(operand) for operand in operands]
        sizes = OPERATIONS[operation].get_shape(*(symbol.sizes for symbol in symbols), *options)
        deciding = _GIVES_TRUTH.get(operation)
        is_truth = deciding is not None and all(symbol.is_truth for symbol in symbols[deciding])
        return self.add(Apply(operation, tuple(s.place for s in symbols), options), sizes, is_truth)


class Symbol(NDArrayOperatorsMixin):
    """An array whose shape is known, and whose values will be once a block is made.

    Truth values are 1.0 and 0.0. They are marked, as NumPy adds and indexes otherwise with them.
    """

    def __init__(self, tape: Tape, line: Line, sizes: Shape, is_truth: bool) -> None:
        self.tape, self.line, self.place = tape, line, tape.places[line]
        self.sizes, self.ndim = sizes, len(sizes)
        self.is_truth, self.dtype = is_truth, np.dtype(bool if is_truth else float)

    @property
    def shape(self) -> tuple[Any, ...]:
        """As a step sees it: the number of updates is itself a stand-in."""
        count = self.tape.add(Input("count"), ())
        return tuple(count if size == EACH_UPDATE else size for size in self.sizes)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> Symbol:
        return self.tape.apply("transpose", self)

    @property
    def constant(self) -> Any:
        """Its values if they are known already, or else None."""
        line = self.line
        return np.frombuffer(line.values, "<f8") if isinstance(line, Constant) else None

    def astype(self, dtype: Any) -> Any:
        kind, number = np.dtype(dtype).kind, Symbol(self.tape, self.line, self.sizes, False)
        require(kind in "bif", "an array in a step can become only bool, int or float")
        if kind == "i":
            return np.sign(number) * np.floor(abs(number))
        return number != 0 if kind == "b" else number

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        require("out" not in options, _IN_PLACE)
        if method != "__call__" or options or ufunc.__name__ not in UFUNCS:
            refuse(f"`{ufunc.__name__}`" + " with options" * bool(options))
        return UFUNCS[ufunc.__name__](*map(self.tape.lift, given))

    def __array_function__(self, function: Any, types: Any, given: Any, options: Any) -> Any:
        if function.__name__ not in FUNCTIONS:
            refuse(f"`{function.__name__}`")
        return FUNCTIONS[function.__name__](*given, **options)

    def __getattr__(self, name: str) -> Any:
        """Methods such as `values.sum(axis=0)`. An array's `sort` works in place, so it is none."""
        if name not in FUNCTIONS or name == "sort":
            raise AttributeError(f"an array in a step has no `{name}`")
        return functools.partial(FUNCTIONS[name], self)

    def __getitem__(self, index: Any) -> Symbol:
        parts = index if isinstance(index, tuple) else (index,)
        on_axes = [part for part in parts if part is not None and part is not ...]
        picks = [part for part in on_axes if not isinstance(part, slice)]
        require(len(on_axes) <= self.ndim, f"too many indices for {show_shape(self.sizes)} values")
        # NumPy would pair such indices off, and might move their axis to the front.
        require(len(picks) < 2 or not any(map(np.ndim, picks)), _ONE_INDEX)
        taken, axis = self, 0
        for part in parts:
            if part is None:
                taken, axis = self.tape.apply("expand", taken, options=(axis,)), axis + 1
            elif part is ...:
                axis += self.ndim - len(on_axes)
            elif isinstance(part, slice):
                taken, axis = cut(taken, part, axis), axis + 1
            else:
                taken, axis = take(taken, part, axis), axis + np.ndim(part)
        return taken

    def __len__(self) -> int:
        require(self.ndim, "a number has no length")
        require(self.sizes[0] != EACH_UPDATE, COUNT_VARIES)
        return self.sizes[0]

    def __iter__(self) -> Any:
        return (self[place] for place in range(len(self)))

    def _refuse_value(self, *_: Any, **__: Any) -> NoReturn:
        raise RuleError(
            "a step is worked out once for all rounds, so Python cannot see or change this value; "
            "choose with np.where, not `if`, and compute with NumPy, not `math` or JAX"
        )

    __bool__ = __float__ = __index__ = __format__ = __array__ = __setitem__ = _refuse_value
