"""Decides what each column of a new task's table is, and which to leave out.

It goes by a column's name, and by counts, extremes and the order of its values.
"""

import math
import re

import numpy as np
import pyarrow.compute as pc

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.names import fold_value
from bqfl.qnn.data.schema import Column
from bqfl.qnn.data.tables.cells import BOOLEANS
from bqfl.qnn.data.tables.grid import Cells, Grid, is_text, sample
from bqfl.qnn.data.tables.values import Values, Words, read_dates, read_numbers, read_words

LEVELS_MAX = 50
LEVEL_ROWS_MIN = 3  # levels go to every member, and a rarer value may point to one person

_LEVEL_CHARACTERS_MAX = 64
_WORDS_MAX = 20_000  # a column with more is no category, and is not looked into
_TYPO_SHARE_MAX = 0.1
_ID = re.compile(
    r"(.* )?(id|uuid|guid|identifier|ssn)|id .*|index( level \d+)?|idx|key|no|nr|unnamed \d+|"
    r"(row|record|serial|case|sample|account|order|patient|customer) ?(id|no|nr|num|number)|row"
)
_PERSONAL = re.compile(
    r"((first|last|full|given|family|middle|sur|nick|user|patient|customer) ?)?name|"
    r"(.* )?(e ?mail|phone|address|comments?|notes?|remarks?)|patient|customer|person|participant"
)


def decide(grid: Grid, index: int) -> Column | str:
    """The column as a feature, or else why it is left out."""
    cells, title = grid.columns[index], grid.titles[index]
    if not len(some := sample(cells)):
        return "empty"
    if grid.names and not grid.names[index]:
        return "it has no name, as a row number has none"
    if _mostly_fits(tried := read_numbers(some, grid.marks)) or _is_marked_up(tried, some):
        numbers = read_numbers(cells, grid.marks)
        if not _has_levels_among(numbers, cells):
            return _find_id(numbers.floats, title) or Column(title, unit=numbers.unit)
    elif _mostly_fits(read_dates(some)):
        if len((dates := read_dates(cells)).doubted):
            return "dates that may have the day or the month first; write them as 2024-01-31"
        return Column(title, "date", is_day_first=dates.is_day_first)
    if pc.count_distinct(cells).as_py() > _WORDS_MAX:
        return "ids, names or free text"
    return _decide_words(read_words(cells), title)


def is_id(grid: Grid, index: int) -> bool:
    """Going by the name alone."""
    return bool(grid.names) and (not grid.names[index] or _is_called(_ID, grid.names[index]))


def _mostly_fits(values: Values) -> bool:
    """The few cells that do not are then mistakes, which reading the column will name."""
    read, unread = values.read_count, len(values.unread)
    return unread < read and unread <= max(1, _TYPO_SHARE_MAX * (read + unread))


def _is_marked_up(numbers: Values, cells: Cells) -> bool:
    """Many different numbers beside a few words, such as <0.5, are no category."""
    distinct = len(np.unique(numbers.floats))
    return distinct > LEVELS_MAX and bool(pc.count_distinct(cells.take(numbers.unread)).as_py() < 5)


def _has_levels_among(numbers: Values, cells: Cells) -> bool:
    """As in 0, 1, 2 and 3+."""
    if not (len(numbers.unread) and is_text(cells)):
        return False
    if pc.count_distinct(cells).as_py() > LEVELS_MAX:
        return False
    words = read_words(cells)
    return bool(words.count_each()[words.codes[numbers.unread]].min() >= LEVEL_ROWS_MIN)


def _decide_words(words: Words, title: str) -> Column | str:
    if not words.names:
        return "empty"
    keys, counts = set(map(fold_value, words.names)), words.count_each()
    if any(keys == set(pair) or keys < set(pair) - set("ftny") for pair in BOOLEANS):
        return Column(title, "boolean")
    if _is_called(_ID, title):
        return "an id"
    if _is_called(_PERSONAL, title):
        return "names or free text"
    common = [
        index
        for index in sorted(range(len(counts)), key=lambda i: (-counts[i], words.names[i]))
        if counts[index] >= LEVEL_ROWS_MIN and len(words.names[index]) <= _LEVEL_CHARACTERS_MAX
    ][:LEVELS_MAX]
    if 2 * counts[common].sum() < counts.sum():
        return "ids, names or free text"
    levels = sorted((words.names[index] for index in common), key=fold_value)
    return Column(title, "category", tuple(levels))


def _find_id(floats: Array, title: str) -> str:
    """Why a column of numbers only tells rows apart, or nothing if it does more."""
    numbers = floats[~np.isnan(floats)]
    if len(numbers) < 2 or (numbers % 1).any():
        return ""
    if _is_called(_ID, title):
        return "an id"
    return "a row number or an id" if _counts_up(numbers) or _never_repeats(numbers) else ""


def _counts_up(numbers: Array) -> bool:
    """Either all the way, or in runs that are longer than any clock's or calendar's."""
    rises = np.diff(numbers) > 0
    if rises.all():
        return len(numbers) >= 8  # which chance does once in 40,320
    runs = 1 + np.count_nonzero(np.diff(numbers) < 0)
    return bool(rises.mean() > 0.9 and len(numbers) > 60 * runs)


def _never_repeats(numbers: Array) -> bool:
    """Measurements that crowd a range repeat by chance, as birthdays do. Ids are kept apart."""
    distinct, count = np.unique(numbers), len(numbers)
    if len(distinct) < max(2, count / 2):
        return False
    if np.abs(distinct).max() > 2**53:  # nothing is counted so far
        return bool(np.abs(distinct).min() > 2**40)
    places = np.ptp(distinct) / np.gcd.reduce(np.diff(distinct).astype(np.int64)) + 1
    repeats_by_chance = count + places * math.expm1(-count / places)
    return bool(repeats_by_chance > 6 and count - len(distinct) < repeats_by_chance / 10)


def _is_called(pattern: re.Pattern[str], title: str) -> bool:
    return bool(pattern.fullmatch(split_words(title)))


def split_words(title: str) -> str:
    """`PassengerId` and `passenger_id` both give `passenger id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title))).casefold()
