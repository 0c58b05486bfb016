"""Finds the header and the first row of data, below any title and above any row of units."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from bqfl.qnn.data.names import fold, fold_value, spell
from bqfl.qnn.data.tables.cells import is_value, lacks_value, parse_number

LABEL_NAMES = ("label", "class", "target")

_JUDGED_COLUMNS_MAX = 64  # from each end of a wide table
_COMPARED_ROWS = 50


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
    candidates: list[int] = []
    start = len(rows)
    for index, row in enumerate(rows):
        if 2 * _count_filled(row) <= usual_fill or 2 * len(row.cells) <= width:
            continue  # a title or a note, unless it lies below the header
        fit = body.compare(row.cells)
        if not fit.is_data or _is_header(row, fit, rows[index + 1 :], hints):
            candidates.append(index)
        elif not fit.words:
            start = index
            break
    if not candidates:
        while start and _is_data(rows[start - 1], body, width):
            start -= 1
        return Header([], start, width)
    header = max(candidates, key=lambda index: _rate(rows[index], width, hints))
    below = range(header + 1, start)
    start = next((index for index in below if not _is_units(rows[index], body)), start)
    return Header(_get_names(rows[header], rows[start:], width), start, width)


def _is_header(row: Row, fit: _Fit, below: Sequence[Row], hints: Hints) -> bool:
    """For a row that could be data, such as `0,1,2,label` or `2019,2020,region`."""
    words = {fold(cell) for cell in row.cells if not is_value(cell)}.difference(hints.words)
    if fit.words > 1 or words & {*LABEL_NAMES, *hints.names}:
        return True
    numbers = _get_numbers(row)
    steps = np.diff(list(numbers.values()))
    if not (below and len(steps) and (steps > 0).all()):
        return False
    others = [_get_numbers(other) for other in below[:_COMPARED_ROWS]]
    columns = {index: [each[index] for each in others if index in each] for index in numbers}
    has_word = bool(fit.words + fit.unusual)
    if min(numbers.values()) in (0, 1) and (steps == 1).all() and len(steps) + has_word > 1:
        return has_word or (not fit.usual and any(n not in columns[i] for i, n in numbers.items()))
    return has_word and all(n > 2 * max(columns[i], default=n) > 0 for i, n in numbers.items())


def _get_numbers(row: Row) -> dict[int, float]:
    numbers = enumerate(map(parse_number, row.cells[:_JUDGED_COLUMNS_MAX]))
    return {index: number[0] for index, number in numbers if number}


def _rate(row: Row, width: int, hints: Hints) -> tuple[int, bool, int]:
    """Names are more varied than groups above them or units below them."""
    names = set(map(fold, filter(None, row.cells)))
    fits = not any(row.cells[width + (row.cells[0] == "#") :])
    return len(names.intersection(hints.names)), fits, len(names)


def _is_units(row: Row, body: _Body) -> bool:
    """Or a rule. It has nothing that data has."""
    fit = body.compare(row.cells)
    is_rule = all(set(cell) <= set("-=:") for cell in row.cells)
    return is_rule or bool(fit.words and not (fit.values or fit.usual))


def _is_data(row: Row, body: _Body, width: int) -> bool:
    """Though it has many gaps, or a mistake."""
    fit = body.compare(row.cells)
    return len(row.cells) == width and bool(fit.values + fit.usual) and fit.is_data


def _get_names(header: Row, below: Sequence[Row], width: int) -> list[str]:
    names = [spell(cell) for cell in header.cells]
    if len(names) > width and names[0] == "#":  # NumPy writes its header as a comment
        del names[0]
    names[0] = names[0].removeprefix("# ")
    firsts = {row.cells[0] for row in below if row.cells[-1] and "." not in row.cells[0]}
    if len(names) == width - 1 and 2 * len(firsts) > len(below):
        names.insert(0, "")  # R gives its row names no title
    return names


def _count_filled(row: Row) -> int:
    return sum(map(bool, row.cells))
