"""Finds a task's features in another table: by name, or by place if either has no header."""

from typing import NamedTuple

from bqfl.qnn.data.form import Form
from bqfl.qnn.data.names import fold
from bqfl.qnn.data.tables.grid import Grid
from bqfl.qnn.data.tables.label import holds_classes, recognise_label
from bqfl.qnn.errors import LearningError


class Match(NamedTuple):
    """Indices of a table's columns."""

    features: list[int]
    label: int | None


def match_columns(grid: Grid, form: Form, label: int | None, is_labelled: bool) -> Match:
    """`label` is the column that the user named, if any."""
    if not (grid.names and form.columns):
        return _match_places(grid, form, label, is_labelled)
    place = {fold(title): index for index, title in enumerate(grid.titles) if index != label}
    if missing := [name for name in form.columns if fold(name) not in place]:
        raise LearningError(f"{grid.origin} lacks the task's column {missing[0]!r}; add it")
    features = [place.pop(fold(name)) for name in form.columns]
    if label is None and is_labelled:
        label = recognise_label(grid, list(place.values()), form)
    return Match(features, label)


def _match_places(grid: Grid, form: Form, label: int | None, is_labelled: bool) -> Match:
    """The table has the first one's columns or only its features, with or without the label."""
    names = [column.name for column in form.get_schema()]
    titles, usual = (form.layout.titles, form.layout.label) if form.layout else (names, None)
    indices = [i for i in range(len(grid.columns)) if not grid.names or grid.names[i]]
    sizes = {len(titles), len(titles) - bool(usual), len(names), len(names) + 1}
    while len(indices) not in sizes and _is_empty(grid, indices[-1]) and len(indices) > 1:
        indices.pop()  # a separator ends each line
    matches = []
    for order in (list(titles), [title for title in titles if title in (*names, usual)]):
        others = [title for title in order if title != usual]
        if len(indices) == len(others) + 1:
            place = indices[order.index(usual)] if usual else None
            for found in [label] if label is not None else _find_labels(grid, form, indices, place):
                rest = dict(zip(others, (i for i in indices if i != found), strict=False))
                matches.append(Match([rest[name] for name in names], found))
        elif len(indices) == len(others) and label is None:
            rest = dict(zip(others, indices, strict=True))
            matches.append(Match([rest[name] for name in names], None))
    fitting = [m for m in matches if m.label is not None and holds_classes(grid, m.label, form)]
    if best := fitting or sorted(matches, key=lambda m: (m.label is not None) != is_labelled):
        return best[0]
    raise LearningError(
        f"{grid.origin} has {len(indices)} columns, and the task takes {len(names)} features and "
        f"perhaps a label; give {'it a header, or ' if form.columns else ''}the same columns "
        "as the task's data, or name the label with --label"
    )


def _find_labels(grid: Grid, form: Form, indices: list[int], usual: int | None) -> list[int]:
    """Where the labels may be, among one column more than the features need."""
    if usual is not None and holds_classes(grid, usual, form):
        return [usual]
    fitting = [index for index in indices if holds_classes(grid, index, form)]
    ends = [index for index in fitting if index in (indices[0], indices[-1])]
    if usual is None:
        return next((found for found in (fitting, ends) if len(found) == 1), [])
    return [usual]


def _is_empty(grid: Grid, index: int) -> bool:
    return bool(grid.columns[index].null_count == len(grid.places))
