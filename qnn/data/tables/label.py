"""Finds the column of labels. It is guessed only where no other column could be meant."""

from collections.abc import Collection, Sequence

import numpy as np

from bqfl.qnn.data.classes import NUMBERED_CLASSES_MAX
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.names import fold, fold_value
from bqfl.qnn.data.tables.features import is_id, split_words
from bqfl.qnn.data.tables.grid import Grid, sample
from bqfl.qnn.data.tables.header import LABEL_NAMES
from bqfl.qnn.data.tables.values import read_dates, read_numbers, read_words
from bqfl.qnn.errors import LearningError

# Names that are as likely a label's as `class` is, which may be a ticket's.
_KINDS = {"kind", "species", "variety", "cultivar"}
_OUTCOMES = {"y", "outcome", "result", "response", "diagnosis", "survived", "died", "churn"}
_GRADES = {"quality", "grade", "rating", "score", "status", "stage", "severity"}
_SHOWN_MAX = 12


def find_column(grid: Grid, name: str, option: str) -> int:
    """By its name, or else by its number from 1."""
    titles = grid.titles
    if fold(name) in (folded := list(map(fold, titles))):
        return folded.index(fold(name))
    if name.isdecimal() and 1 <= int(name) <= len(titles):
        return int(name) - 1
    shown = titles if len(titles) <= _SHOWN_MAX else [*titles[:6], "...", *titles[-3:]]
    raise LearningError(
        f"{grid.origin} has no column {name!r}; give {option} one of {', '.join(shown)}"
    )


def guess_label(grid: Grid, ignored: Collection[int]) -> int:
    """For a new task."""
    indices = [i for i in range(len(grid.columns)) if i not in ignored and not is_id(grid, i)]
    titles = {index: split_words(grid.titles[index]) for index in indices}
    named = [index for index in indices if titles[index] in LABEL_NAMES]
    if len(named) == 1 and titles[named[0]] != "class":
        return named[0]
    kinds = {index: _get_kind(grid, index) for index in indices}
    used = [index for index in indices if kinds[index] not in ("constant", "text")]
    possible = [index for index in used if kinds[index] in ("words", "codes")]
    likely = [index for index in possible if titles[index] in _KINDS | _OUTCOMES | _GRADES]
    if "x" in titles.values():  # so y may be a coordinate
        likely = [index for index in likely if titles[index] != "y"]
    wordy = [index for index in possible if kinds[index] == "words"]
    ends = (*used[:1], *used[-1:])
    if len(named) == 1 and (possible == named or (named[0] in ends and not likely)):
        return named[0]
    if not named and len(possible) == 1 and titles[possible[0]] == "y":
        return possible[0]
    if not named and len(wordy) == 1 and (only := wordy[0]) in ends:
        # Whole numbers in the last column may be the label, with many classes.
        has_no_rival = possible == wordy and kinds[used[-1]] != "whole"
        if has_no_rival or (likely == wordy and titles[only] not in _GRADES):
            return only
    raise _ask(grid, list(dict.fromkeys([*likely, *named, *possible[::-1]])))


def recognise_label(grid: Grid, spare: Sequence[int], form: Form) -> int:
    """For a task that exists, among the columns that are not its features."""
    folded = {index: fold(grid.titles[index]) for index in spare}
    if form.layout:
        if usual := [index for index in spare if folded[index] == fold(form.layout.label)]:
            return usual[0]
        others = set(map(fold, form.layout.titles))
        spare = [index for index in spare if folded[index] not in others]
    spare = [index for index in spare if not is_id(grid, index)]
    named = [index for index in spare if folded[index] in LABEL_NAMES]
    fitting = [index for index in spare if holds_classes(grid, index, form)]
    for found in (spare, named, fitting):
        if len(found) == 1:
            return found[0]
    if not spare:
        raise LearningError(f"{grid.origin} has no column of labels; add it, or give --label")
    raise _ask(grid, fitting or spare)


def holds_classes(grid: Grid, index: int, form: Form) -> bool:
    """Mostly, so that one mistyped label is named as that."""
    words, classes = read_words(sample(grid.columns[index])), set(map(fold_value, form.classes))
    is_class = np.array([fold_value(name) in classes for name in words.names], bool)
    counts = words.count_each()
    return bool(counts[is_class].sum() > 0.8 * counts.sum())


def _get_kind(grid: Grid, index: int) -> str:
    """Only `words` and `codes` repeat enough to be classes."""
    cells = sample(grid.columns[index])
    numbers, count_max = read_numbers(cells, grid.marks), max(2, len(cells) // 2)
    # Weka quotes a number that is a name.
    if numbers.read_count > len(numbers.unread) and not str(cells[0]).startswith("'"):
        distinct = np.unique(numbers.floats[~np.isnan(numbers.floats)])
        if (distinct % 1).any():
            return "fractions"
        is_few = len(distinct) <= min(count_max, NUMBERED_CLASSES_MAX)
        return "constant" if len(distinct) < 2 else "codes" if is_few else "whole"
    if 2 * read_dates(cells).read_count > len(cells):
        return "dates"
    count = len(read_words(cells).names)
    return "constant" if count < 2 else "words" if count <= count_max else "text"


def _ask(grid: Grid, likely: Sequence[int]) -> LearningError:
    found = " or ".join(repr(grid.titles[index]) for index in likely[:3])
    return LearningError(
        f"cannot tell which column of {grid.origin} holds the labels{found and f' ({found}?)'}; "
        f"give --label{'' if grid.names else ' with its number'}"
    )
