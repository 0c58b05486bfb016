"""Tells whether two sets hold any of the same samples, whatever their labels or their order."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.data.names import fold, fold_value
from bqfl.qnn.data.schema import Column, recode
from bqfl.qnn.spec import Spec

_BLOCK_ROWS = 256


class Rows(NamedTuple):
    inputs: Array
    columns: tuple[str, ...] = ()  # if they are a table's, and it names them
    schema: tuple[Column, ...] = ()

    @classmethod
    def of(cls, inputs: Array, spec: Spec) -> Self:
        return cls(inputs, spec.inputs.columns, spec.inputs.schema)


def find_copies(rows: Rows, among: Rows) -> Array:
    """Marks each row that equals one of the others, in all the columns that both have."""
    aligned = _align(rows, among)
    return _match(*aligned) if aligned else np.zeros(len(rows.inputs), bool)


def may_overlap(first: Rows, second: Rows) -> bool:
    """Errs towards yes. Half a row is enough, so that a corrected column hides nothing."""
    if aligned := _align(first, second):
        halves = (np.array_split(values, min(2, values.shape[1]), axis=1) for values in aligned)
        return any(_match(*pair).any() for pair in zip(*halves, strict=True))
    # Images may have been resized or laid out as a table, and unnamed columns dropped.
    is_one_kind = is_image(first.inputs.shape[1:]) == is_image(second.inputs.shape[1:])
    is_one_size = first.inputs[:1].size == second.inputs[:1].size
    return is_one_size or (is_one_kind and not (first.columns and second.columns))


def _align(first: Rows, second: Rows) -> tuple[Array, Array] | None:
    """Two tables with the same columns, if they can be compared."""
    ours, theirs = ({fold(n): i for i, n in enumerate(rows.columns)} for rows in (first, second))
    if shared := [name for name in ours if name in theirs]:
        return _pair_up(first, [ours[n] for n in shared], second, [theirs[n] for n in shared])
    if first.inputs.shape[1:] != second.inputs.shape[1:]:
        return None
    if first.schema and second.schema:
        every = list(range(len(first.schema)))
        return _pair_up(first, every, second, every)
    width = int(np.prod(first.inputs.shape[1:]))
    return first.inputs.reshape(-1, width), second.inputs.reshape(-1, width)


def _pair_up(first: Rows, ours: list[int], second: Rows, theirs: list[int]) -> tuple[Array, Array]:
    """Those columns of each. Two tasks may number a category's levels differently, or read a
    column as different kinds, in which case it cannot tell rows apart."""
    left = first.inputs[:, ours].astype(np.float32, copy=False)
    right = second.inputs[:, theirs].astype(np.float32, copy=False)
    if first.schema and second.schema:
        for place, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            own, their = first.schema[one].levels, second.schema[other].levels
            if first.schema[one].kind != second.schema[other].kind:
                left[:, place] = right[:, place] = np.nan
            elif own != their:
                both = sorted(set(map(fold_value, own)).intersection(map(fold_value, their)))
                left[:, place] = recode(left[:, place], own, both)
                right[:, place] = recode(right[:, place], their, both)
    return left, right


def _match(values: Array, others: Array) -> Array:
    known = set(_hash_rows(others))
    return np.fromiter((row in known for row in _hash_rows(values)), bool, len(values))


def _hash_rows(values: Array) -> Iterator[int]:
    """Adding zero turns -0 into 0. A gap is NaN, which has many bit patterns."""
    for start in range(0, len(values), _BLOCK_ROWS):
        block = values[start : start + _BLOCK_ROWS].astype(np.float32, order="C") + 0
        block[np.isnan(block)] = np.nan
        yield from (hash(row.tobytes()) for row in block)
