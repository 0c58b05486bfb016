"""Reads a table as people save one: any usual separator, a title above it, blank rows."""

import csv
import io
import itertools
import math
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.limits import SAMPLES_MAX, read_whole
from bqfl.qnn.data.raw import Raw, fold, spell
from bqfl.qnn.errors import LearningError

_SEPARATORS = ",;\t|"
_LABEL_NAMES = ("label", "class", "target")
_ROWS_TO_GUESS_FROM = 200
_CHARACTERS_TO_GUESS_FROM = 1 << 20
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MISSING = ("", "na", "n/a", "nan", "null", "?")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(
    path: Path, label: str | None, features: Sequence[str] = (), is_labelled: bool = True
) -> Raw:
    """`features`, if the task already has some, picks the columns to read."""
    separator, rows = _read_rows(path)
    names, rows = _find_header(path, rows)
    titles = names or [str(number + 1) for number in range(len(rows[0].cells))]
    label_index = _find_label(path, titles, rows, label, is_labelled, features if names else ())
    wanted = {fold(name) for name in features} if names else set()
    kept = [
        index
        for index, title in enumerate(titles)
        # A column with no title is a row number, or padding.
        if index != label_index and title and (not wanted or fold(title) in wanted)
    ]
    if not kept:
        raise LearningError(f"{path} has no columns of features; check its header and separator")
    inputs = np.column_stack([_read_column(path, rows, index, titles[index]) for index in kept])
    _check_points(path, rows, {index: titles[index] for index in kept}, separator)
    labels = None
    if label_index is not None and is_labelled:
        labels = [spell(row.cells[label_index]) for row in rows]
        if "" in labels:
            raise LearningError(f"{path}, line {rows[labels.index('')].line}: the label is missing")
    columns, lines = tuple(titles[i] for i in kept) if names else (), [row.line for row in rows]
    read = {label_index, *kept}
    unread = (
        f"column {title or index + 1!r}" for index, title in enumerate(titles) if index not in read
    )
    label_column = "" if label_index is None else titles[label_index]
    return Raw(
        path,
        inputs,
        labels,
        columns,
        lambda index: f"line {lines[index]}",
        label_column,
        tuple(unread),
    )


def _read_rows(path: Path) -> tuple[str, list[_Row]]:
    content = read_whole(path)
    try:
        start = _decode(content).read(_CHARACTERS_TO_GUESS_FROM)
        separator = max(_SEPARATORS, key=lambda separator: _rate(start, separator))
        rows = list(itertools.islice(_split(_decode(content), separator), SAMPLES_MAX + 1))
    except UnicodeDecodeError as error:
        raise LearningError(
            f"{path} is not a table in UTF-8 ({error.reason}); save it as CSV UTF-8"
        ) from error
    except csv.Error as error:
        raise LearningError(f"{path}, {error}; shorten the cell, or close its quote") from error
    if len(rows) > SAMPLES_MAX:
        raise LearningError(f"{path} has over {SAMPLES_MAX:,} rows; give each worker a part")
    return separator, rows


def _decode(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig")


def _split(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    ended_at = 0
    try:
        for cells in reader:
            ended_at = reader.line_num
            if any(stripped := [cell.strip() for cell in cells]):
                yield _Row(ended_at, stripped)
    except csv.Error as error:
        raise csv.Error(f"line {ended_at + 1}: {error}") from error


def _rate(text: str, separator: str) -> int:
    """The right separator leaves the most cells that are numbers."""
    count = 0
    with suppress(csv.Error):  # to a wrong separator, a wide row is one overlong cell
        for row in itertools.islice(_split(io.StringIO(text), separator), _ROWS_TO_GUESS_FROM):
            count += sum(bool(_NUMBER.fullmatch(cell)) for cell in row.cells)
    return count


def _get_width(row: _Row) -> int:
    return max(index for index, cell in enumerate(row.cells, 1) if cell)


def _find_header(path: Path, rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """Returns (the names of the columns, if any; the rows of data), all of one width."""

    def count_numbers(row: _Row) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in row.cells)

    numeric = [row for row in rows[:_ROWS_TO_GUESS_FROM] if count_numbers(row)]
    if not numeric:
        raise LearningError(f"{path} has no rows of numbers; it needs one row for each sample")
    width = Counter(map(_get_width, reversed(numeric))).most_common(1)[0][0]
    usual = Counter(map(count_numbers, reversed(numeric))).most_common(1)[0][0]
    # Titles and notes are narrower than the table, or wholly words.
    first = next(
        i
        for i, row in enumerate(rows)
        if count_numbers(row) and 2 * _get_width(row) > width + (width > 2)
    )
    names: list[str] = []
    # What lies between the header and the data is units, which the last columns may lack.
    upwards = itertools.dropwhile(
        lambda row: _get_width(row) < width and not count_numbers(row), reversed(rows[:first])
    )
    if above := list(itertools.takewhile(lambda row: _get_width(row) >= width, upwards)):
        names = above[-1].cells
    elif _is_header(rows[first], rows[first + 1 :], count_numbers(rows[first]) < usual):
        names, first = rows[first].cells, first + 1
    width = _get_width(_Row(0, names)) if names else width
    names = [spell(name) for name in names[:width]]
    if twice := [name for name, count in Counter(map(fold, names)).items() if name and count > 1]:
        raise LearningError(f"{path} has two columns called {twice[0]!r}; rename one")
    for row in rows[first:]:
        if len(row.cells) < width or any(row.cells[width:]):
            raise LearningError(
                f"{path}, line {row.line}: {len(row.cells)} values where the table has {width} "
                "columns; correct or remove that line"
            )
        del row.cells[width:]
    return names, rows[first:]


def _is_header(row: _Row, below: list[_Row], has_fewer_numbers: bool) -> bool:
    """For a row with numbers in it, such as `0,1,2,label`."""
    words = [fold(cell) for cell in row.cells if not _NUMBER.fullmatch(cell)]
    numbers = [cell for cell in row.cells if _NUMBER.fullmatch(cell)]
    counts_up = len(numbers) > 2 and numbers in (
        [str(n) for n in range(start, start + len(numbers))] for start in (0, 1)
    )
    is_wordy = has_fewer_numbers and len(words) > 1 and not set(words) & set(_MISSING[1:])
    return bool(below) and (counts_up or is_wordy or bool(set(words) & set(_LABEL_NAMES)))


def _find_label(
    path: Path,
    titles: list[str],
    rows: list[_Row],
    label: str | None,
    is_needed: bool,
    features: Sequence[str],
) -> int | None:
    folded = [fold(title) for title in titles]
    if label is not None:
        if fold(label) not in folded:
            shown = ", ".join(titles if len(titles) <= 12 else [*titles[:6], "...", *titles[-3:]])
            raise LearningError(f"{path} has no column {label!r}; give --label one of {shown}")
        return folded.index(fold(label))
    named = [index for index, title in enumerate(folded) if title in _LABEL_NAMES]
    taken = {"", *map(fold, features)}
    spare = [index for index, title in enumerate(folded) if title not in taken]
    if features and len(spare) == 1:  # the only column that the task does not use
        return spare[0]
    sample = rows[:_ROWS_TO_GUESS_FROM]
    wordy = [
        index
        for index in range(len(titles))
        if titles[index]
        and not any(_NUMBER.fullmatch(row.cells[index]) for row in sample)
        and any(row.cells[index] for row in sample)
    ]
    if len(named or wordy) == 1:
        return (named or wordy)[0]
    if is_needed:
        found = " or ".join(repr(titles[index]) for index in (named or wordy)[:3])
        raise LearningError(
            f"cannot tell which column of {path} holds the labels"
            f"{found and f' ({found}?)'}; give --label"
        )
    return None


def _check_points(path: Path, rows: list[_Row], titles: dict[int, str], separator: str) -> None:
    """Where the decimal mark is a comma, 9.258 is nine thousand and more."""
    suspect = None
    for row in rows:
        for index in titles:
            if "." in row.cells[index]:
                if not _MAYBE_THOUSANDS.fullmatch(row.cells[index]):
                    return  # so points are decimal marks here
                suspect = suspect or (row, index)
    if not suspect:
        return
    row, index = suspect
    has_commas = any("," in each.cells[column] for each in rows for column in titles)
    # Semicolons also mark such a locale, but decimals printed to three places all have a point.
    if has_commas or (separator == ";" and any("." not in each.cells[index] for each in rows)):
        raise LearningError(
            f"{path}, line {row.line}, column {titles[index]!r}: {row.cells[index]!r} may be a "
            "decimal or thousands; save the table with one decimal mark and no thousands marks"
        )


def _read_column(path: Path, rows: list[_Row], index: int, title: str) -> Array:
    cells = [row.cells[index] for row in rows]
    with_commas = [cell for cell in cells if "," in cell]
    is_comma_decimal = not any("." in cell for cell in cells) and not all(
        _MAYBE_THOUSANDS.fullmatch(cell) for cell in with_commas
    )
    values = []
    for row, cell in zip(rows, cells, strict=True):
        try:
            value = float(cell.replace(",", ".") if with_commas and is_comma_decimal else cell)
        except ValueError:
            value = math.nan
        if not abs(value) < 1e30 or "_" in cell:  # to `float`, 2026_01 is a number
            problem = (
                "the value is missing"
                if fold(cell) in _MISSING
                else f"{reprlib.repr(cell)} is not a plain number"
            )
            raise LearningError(
                f"{path}, line {row.line}, column {title!r}: {problem}; "
                "correct it, or remove the row or the column"
            )
        values.append(value)
    return np.array(values)
