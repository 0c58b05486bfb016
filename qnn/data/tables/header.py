"""Finds the header and the first row of data, below any title and above any row of units."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from bqfl.qnn.data.names import fold, fold_value, spell
from bqfl.qnn.data.tables.cells import is_value, lacks_value, parse_number

LABEL_NAMES = ("label", "class", "target")

_JUDGED_COLUMNS_MAX = 64  # from each end of a wide table


class Row(NamedTuple):
    """The cells of a row that is not blank."""

    line: int
    cells: list[str]


class Hints(NamedTuple):
    """What the user or the task already says of a table, folded."""

    names: Collection[str] = ()  # of columns
    words: Collection[str] = ()  # that cells may hold


class Header(NamedTuple):
    """`start` is the index of the first row of data, each of which has `width` cells."""

    names: list[str]
    start: int
    width: int


class _Fit(NamedTuple):
    """How a row's cells compare with those below them."""

    values: int  # numbers or dates, over others
    words: int  # words, over numbers or dates
    usual: int  # words that their columns repeat
    unusual: int  # words that occur once, over words that repeat

    @property
    def is_data(self) -> bool:
        fits, misfits = self.values + self.usual, self.words + self.unusual
        return self.values > self.words or fits > misfits or not misfits


class _Body:
    """What each column mostly holds, going by the later rows."""

    def __init__(self, rows: Sequence[Row], width: int, hints: Hints) -> None:
        whole = [row.cells for row in rows if len(row.cells) == width]
        judged = {*range(width)[:_JUDGED_COLUMNS_MAX], *range(width)[-_JUDGED_COLUMNS_MAX:]}
        self._known = hints.words
        self._numeric: set[int] = set()
        self._counts: dict[int, Counter[str]] = {}  # of the columns whose words repeat
        for index in judged:
            later = [row[index] for row in whole[len(whole) // 2 :][-20:]]
            values = sum(map(is_value, later))
            if values > sum(not lacks_value(cell) for cell in later) / 2:
                self._numeric.add(index)
                continue
            counts = Counter(fold_value(row[index]) for row in whole if row[index])
            if counts and 2 * len(counts) <= counts.total() + 2:
                self._counts[index] = counts

    def compare(self, cells: Sequence[str]) -> _Fit:
        numeric = [cells[i] for i in self._numeric if i < len(cells) and not lacks_value(cells[i])]
        values = sum(map(is_value, numeric))
        usual = [
            counts[key := fold_value(cells[index])] > 1 or key in self._known
            for index, counts in self._counts.items()
            if index < len(cells) and cells[index]
        ]
        return _Fit(values, len(numeric) - values, sum(usual), usual.count(False))


def find_header(rows: Sequence[Row], hints: Hints) -> Header:
    """`rows` are the first of a table."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    body = _Body(rows, width, hints)
    usual_fill = float(np.median([_count_filled(row) for row in rows[len(rows) // 2 :]]))
    header: int | None = None
    start = len(rows)
    for index, row in enumerate(rows):
        if 2 * _count_filled(row) <= usual_fill or 2 * len(row.cells) <= width:
            continue  # a title or a note, unless it lies below the header
        fit = body.compare(row.cells)
        if header is None:
            is_data = fit.is_data and not _is_header(row, fit, hints)
        else:  # a row of units has words over numbers, and nothing that data has
            is_names = _rate(row, hints) > _rate(rows[header], hints) and not fit.is_data
            is_data = not is_names and bool(fit.values + fit.usual or not fit.words)
        if is_data:
            start = index
            break
        if header is None or _rate(row, hints) > _rate(rows[header], hints):
            header = index
    top = 0 if header is None else header + 1
    while start > top and _is_sparse_data(rows[start - 1], body, width):
        start -= 1
    if header is None:
        return Header([], start, width)
    return Header(_get_names(rows[header], rows[start:], width), start, width)


def _is_header(row: Row, fit: _Fit, hints: Hints) -> bool:
    """For a row that could be data, such as `0,1,2,label`."""
    numbers = [number[0] for cell in row.cells if (number := parse_number(cell)) and not number[1]]
    words = {fold(cell) for cell in row.cells if not is_value(cell)}.difference(hints.words)
    steps = np.diff(numbers)
    counts_up = len(numbers) > 2 and numbers[0] in (0, 1) and (steps == 1).all()
    is_series = len(numbers) > 2 and (steps > 0).all() and np.ptp(steps) < steps[0] / 2
    return bool(
        (counts_up and not fit.usual)
        or (is_series and fit.unusual + fit.words)  # such as years or wavelengths
        or fit.words > 1
        or words & {*LABEL_NAMES, *hints.names}
    )


def _rate(row: Row, hints: Hints) -> tuple[int, int]:
    """Names are more varied than groups above them or units below them."""
    names = set(map(fold, filter(None, row.cells)))
    return len(names.intersection(hints.names)), len(names)


def _is_sparse_data(row: Row, body: _Body, width: int) -> bool:
    fit = body.compare(row.cells)
    return len(row.cells) == width and bool(fit.values + fit.usual) and fit.is_data


def _get_names(header: Row, below: Sequence[Row], width: int) -> list[str]:
    names = [spell(cell) for cell in header.cells]
    if len(names) > width and names[0] == "#":  # NumPy writes its header as a comment
        del names[0]
    names[0] = names[0].removeprefix("# ")
    if len(names) == width - 1 and all(row.cells[-1] for row in below):
        names.insert(0, "")  # R gives its row names no title
    return names


def _count_filled(row: Row) -> int:
    return sum(map(bool, row.cells))
