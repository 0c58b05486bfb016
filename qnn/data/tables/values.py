"""Reads a whole column as numbers, dates or words.

Arrow reads plain numbers. Anything else is read once for each distinct text.
"""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.names import fold_value, spell
from bqfl.qnn.data.tables.cells import (
    NUMBER_MAX,
    get_other,
    is_gap,
    lacks_value,
    parse_date,
    parse_number,
)
from bqfl.qnn.data.tables.grid import Cells, Marks, factorise, is_text

_USUAL_GAPS = r"^(|\?|NA|N/A|NULL|null)$"
_NO_ROWS = np.zeros(0, int)


class Values(NamedTuple):
    """A column as floats, with NaN for each gap and each cell that could not be read."""

    floats: Array
    unread: Array = _NO_ROWS  # the rows of those cells
    doubted: Array = _NO_ROWS  # rows that could be read in two ways
    unit: str = ""
    is_day_first: bool | None = None

    @property
    def read_count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.floats)))


class Words(NamedTuple):
    """A column as words. Those that differ only in case or spacing are one."""

    names: list[str]  # each in its commonest spelling
    codes: Array  # for each row, an index into `names`, or -1 for a gap

    def count_each(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]

    def look_up(self, meanings: dict[str, int]) -> Array:
        """`meanings` has folded words for keys. Any other word is NaN, like a gap."""
        floats = [meanings.get(fold_value(name), math.nan) for name in self.names]
        return np.asarray(np.array([*floats, math.nan])[self.codes])


def read_words(cells: Cells, known: Iterable[str] = ()) -> Words:
    """A `known` word is no gap, though it may be NA."""
    texts, indices = factorise(cells)
    kept = set(map(fold_value, known))
    names: list[str] = []
    code_by_key: dict[str, int] = {}
    codes = np.full(len(texts), -1, np.int32)
    for index in np.argsort(-np.bincount(indices), kind="stable"):
        text = texts[index]
        if (key := fold_value(text)) in kept or not is_gap(text):
            if key not in code_by_key:
                code_by_key[key] = len(names)
                names.append(spell(text))
            codes[index] = code_by_key[key]
    return Words(names, codes[indices])


def find_marks(cells: Cells, doubted: str) -> Marks:
    """A file's, from some of its cells. `doubted` are those that its separator leaves open."""
    shown = [mark for mark in ".," if _count_showing(cells, mark)]
    return Marks(shown[0]) if len(shown) == 1 else Marks(".", ".," if shown else doubted)


def read_numbers(cells: Cells, marks: Marks) -> Values:
    if not is_text(cells):
        return _keep_finite(cells.to_numpy(zero_copy_only=False))
    if marks == Marks():
        with suppress(pa.ArrowInvalid):
            return _cast(cells)
    cells = pc.utf8_trim_whitespace(cells)
    mark, doubted = _choose_mark(cells, marks)
    if not _has(cells, get_other(mark)):
        with suppress(pa.ArrowInvalid):
            plain = pc.if_else(pc.match_substring_regex(cells, _USUAL_GAPS), None, cells)
            return _cast(pc.replace_substring(plain, ",", "."))._replace(doubted=doubted)
    texts, indices = factorise(cells)
    numbers = [parse_number(text, mark) for text in texts]
    units: Counter[str] = Counter()
    for number, count in zip(numbers, np.bincount(indices), strict=True):
        if number:
            units[number[1]] += int(count)
    unit = max(units, key=units.__getitem__, default="")
    floats = [number[0] if number and number[1] == unit else math.nan for number in numbers]
    return _spread(texts, indices, np.array(floats))._replace(doubted=doubted, unit=unit)


def read_dates(cells: Cells, is_day_first: bool | None = None) -> Values:
    """`is_day_first` settles 01/02/2024 only if the column itself does not."""
    texts, indices = factorise(cells)
    days = {order: np.array([parse_date(text, order) for text in texts]) for order in (True, False)}
    if np.array_equal(days[True], days[False], equal_nan=True):
        return _spread(texts, indices, days[True])
    lead = np.isnan(days[False]).sum() - np.isnan(days[True]).sum()
    differ = (days[True] != days[False]) & ~np.isnan(days[True])
    if lead:
        is_day_first = bool(lead > 0)
    elif all(texts[index].count(".") > 1 for index in np.flatnonzero(differ)):
        is_day_first = True  # wherever dates are written with points
    if is_day_first is None:
        return _spread(texts, indices, days[True])._replace(doubted=np.flatnonzero(differ[indices]))
    return _spread(texts, indices, days[is_day_first])._replace(is_day_first=is_day_first)


def _spread(texts: list[str], indices: Array, floats: Array) -> Values:
    """From each distinct text's value to each row's."""
    is_unread = np.zeros(len(texts), bool)
    for index in np.flatnonzero(np.isnan(floats)):
        is_unread[index] = not lacks_value(texts[index])
    return Values(floats[indices], np.flatnonzero(is_unread[indices]))


def _cast(cells: Cells) -> Values:
    return _keep_finite(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _keep_finite(floats: Array) -> Values:
    is_vast = np.abs(floats) >= NUMBER_MAX
    return Values(np.where(is_vast | np.isnan(floats), np.nan, floats), np.flatnonzero(is_vast))


def _choose_mark(cells: Cells, marks: Marks) -> tuple[str, Array]:
    """Returns (a column's decimal mark; the rows that it leaves in doubt)."""
    mark, other = marks.decimal, get_other(marks.decimal)
    if not (marks.doubted or _has(cells, other)):
        return mark, _NO_ROWS
    usual, unusual = _count_showing(cells, mark), _count_showing(cells, other)
    if unusual > usual:  # so this column goes against its file
        return other, _NO_ROWS if marks.doubted else _find_open(cells, mark)
    for doubted in "" if usual else marks.doubted:
        if len(rows := _find_open(cells, doubted)):
            # Where semicolons hint at a locale, a mark in every cell is one of three decimals.
            filled = np.count_nonzero(_match(cells, r"\d"))
            is_decimal = len(rows) == filled and "." in marks.doubted
            return doubted, _NO_ROWS if is_decimal else rows
    return mark, _NO_ROWS


def _count_showing(cells: Cells, mark: str) -> int:
    """The cells that are numbers only if `mark` is the decimal mark."""
    point, group = f"[{mark}]", f"[{get_other(mark)}]"
    forms = (
        rf"(0|\d{{4,}})?{point}\d+",
        rf"\d+{point}(\d\d?|\d{{4,}})",
        rf"\d+{point}\d+[eE][-+]?\d+",
        rf"\d+(({group}|\pZ|')\d{{3}})+{point}\d+",
        rf"\d+({group}\d{{3}}){{2}}",
    )
    return int(np.count_nonzero(_match(cells, _as_whole_cell("|".join(forms)))))


def _find_open(cells: Cells, mark: str) -> Array:
    """The rows like 1,234, which either reading of `mark` makes a number."""
    return np.flatnonzero(_match(cells, _as_whole_cell(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")))


def _as_whole_cell(number: str) -> str:
    return rf"^[^\pL\d.,]*({number})[^\d.,]*$"


def _match(cells: Cells, pattern: str) -> Array:
    matches = pc.match_substring_regex(cells, pattern).fill_null(False)
    return np.asarray(matches.to_numpy(zero_copy_only=False))


def _has(cells: Cells, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())
