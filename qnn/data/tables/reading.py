"""Reads a table's samples: for a new task, which decides the schema, or against a task's own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.names import fold, fold_value, spell
from bqfl.qnn.data.raw import Raw
from bqfl.qnn.data.schema import Column, Layout
from bqfl.qnn.data.tables.cells import BOOLEANS
from bqfl.qnn.data.tables.features import LEVEL_ROWS_MIN, decide
from bqfl.qnn.data.tables.formats import add_labels, read_grid
from bqfl.qnn.data.tables.grid import Grid, sample
from bqfl.qnn.data.tables.header import Hints
from bqfl.qnn.data.tables.label import find_column, guess_label
from bqfl.qnn.data.tables.matching import match_columns
from bqfl.qnn.data.tables.values import Words, read_dates, read_numbers, read_words
from bqfl.qnn.errors import LearningError

_TRUTHS = {word: truth for pair in (*BOOLEANS, "01") for truth, word in enumerate(pair)}
# A table with more values is held as float32, like its states, or as int16 if that loses nothing.
_DOUBLES_MAX = 1 << 22


def read_new_table(
    source: Any, label: str | None, ignore: Sequence[str] = (), beside: Array | None = None
) -> Raw:
    """`source` is a path, a DataFrame or rows. The labels are in it, or else `beside` it."""
    grid = read_grid(source, Hints({fold(name) for name in (label, *ignore) if name}))
    ignored = {find_column(grid, name, "--ignore") for name in ignore}
    if beside is not None:
        index = add_labels(grid, beside)
    else:
        index = guess_label(grid, ignored) if label is None else find_column(grid, label, "--label")
    if index in ignored:
        raise LearningError(f"column {grid.titles[index]!r} is the label; drop it from --ignore")
    labels, titles = _take_labels(grid, index, ()), grid.titles
    features: dict[int, Column] = {}
    for other, title in enumerate(titles):
        if other != index:
            decision = "--ignore" if other in ignored else decide(grid, other)
            if isinstance(decision, Column):
                features[other] = decision
            else:
                grid.left_out.append(f"column {title!r} ({decision})")
    if not features:
        left_out = f" (left out: {'; '.join(grid.left_out):.300})" * bool(grid.left_out)
        raise LearningError(
            f"{grid.origin} has no columns of features{left_out}; check its header and separator"
        )
    inputs = _read_features(grid, features, "; correct it, or give --ignore for the column")
    schema = tuple(features.values())
    warnings = [
        f"column {column.name!r} only repeats the label, so the scores will flatter; unless it is "
        f"known before the label is, give --ignore {column.name!r}"
        for column, values in zip(schema, inputs.T, strict=True)
        if _repeats(values, labels)
    ]
    return _to_raw(grid, inputs, schema, labels, index)._replace(
        layout=Layout(tuple(titles), titles[index]), warnings=tuple(warnings)
    )


def read_table(source: Any, form: Form, label: str | None, is_labelled: bool = True) -> Raw:
    """The features that a task takes, in its order."""
    schema = form.get_schema()
    levels = (level for column in schema for level in column.levels)
    names = (*form.columns, label or "", form.layout.label if form.layout else "")
    hints = Hints(set(map(fold, names)) - {""}, set(map(fold_value, (*form.classes, *levels))))
    grid = read_grid(source, hints)
    named = None if label is None else find_column(grid, label, "--label")
    indices, index = match_columns(grid, form, named, is_labelled)
    labels = _take_labels(grid, index, form.classes) if is_labelled and index is not None else None
    read = {index, *indices}
    grid.left_out += (f"column {t!r}" for other, t in enumerate(grid.titles) if other not in read)
    features = dict(zip(indices, schema, strict=True))
    warnings = tuple(filter(None, (_doubt(grid, *feature) for feature in features.items())))
    inputs = _read_features(grid, features, "; correct it", np.float32 if form.schema else float)
    return _to_raw(grid, inputs, schema, labels, index)._replace(
        columns=form.columns, warnings=warnings
    )


def _take_labels(grid: Grid, index: int, classes: Sequence[str]) -> Words:
    """Drops the rows that have none."""
    words = read_words(grid.columns[index], classes)
    if not words.names:
        raise LearningError(
            f"{grid.origin} has no labels in column {grid.titles[index]!r}; give --label another"
        )
    grid.drop_rows(np.flatnonzero(words.codes < 0), "no label")
    return words._replace(codes=words.codes[words.codes >= 0])


def _read_features(
    grid: Grid, features: dict[int, Column], cure: str, large: type = np.float32
) -> Array:
    """Uses up the grid's cells, a column at a time, so that the two are never both held whole.

    `large` is the type for a large table. A task with no schema has always had float64.
    """
    shape = len(grid.places), len(features)
    is_large = math.prod(shape) > _DOUBLES_MAX
    inputs = np.empty(shape, np.int16 if is_large else float, order="F")
    for place, (index, column) in enumerate(features.items()):
        values = _read_feature(grid, index, column, cure)
        grid.columns[index] = None
        if is_large:
            pa.default_memory_pool().release_unused()
        if inputs.dtype == np.int16 and not _is_small_and_whole(values):
            done, inputs = inputs[:, :place], np.empty(shape, large, order="F")
            inputs[:, :place] = done
            del done
        inputs[:, place] = values
    return inputs


def _is_small_and_whole(values: Array) -> bool:
    """Small enough for the difference of any two to fit in int16."""
    return bool((np.abs(values) < 1 << 14).all() and (values == np.rint(values)).all())


def _read_feature(grid: Grid, index: int, column: Column, cure: str) -> Array:
    cells = grid.columns[index]
    if meanings := _get_meanings(column):
        return read_words(cells).look_up(meanings)
    if column.kind == "date":
        values = read_dates(cells, column.is_day_first)
        doubt = "may have the day or the month first; write dates as 2024-01-31"
    else:
        values = read_numbers(cells, grid.marks)
        doubt = "may be a decimal or thousands; save the table with no thousands marks"
    if len(values.unread):
        unit = f" in {values.unit} like the others" if values.unit else ""
        raise grid.blame(values.unread[0], index, f"is not a plain {column.kind}{unit}{cure}")
    if len(values.doubted):
        raise grid.blame(values.doubted[0], index, doubt)
    # A workbook shows $ and % but stores plain numbers, so either file may lack those.
    is_shown = not (column.unit or any(map(str.isalpha, values.unit)))
    if values.unit and not is_shown and fold(values.unit) != fold(column.unit):
        row = int(np.flatnonzero(~np.isnan(values.floats))[0])
        wanted = f"is in {column.unit}" if column.unit else "has plain numbers"
        raise grid.blame(row, index, f"is in {values.unit}, and the task's column {wanted}{cure}")
    return values.floats


def _get_meanings(column: Column) -> dict[str, int]:
    if column.kind == "boolean":
        return _TRUTHS
    return {fold_value(level): place for place, level in enumerate(column.levels)}


def _doubt(grid: Grid, index: int, column: Column) -> str:
    """A few unseen values are normal. Most of them mean another spelling, such as M for male."""
    if not (meanings := _get_meanings(column)):
        return ""
    words = read_words(sample(grid.columns[index]))
    is_unseen = np.isnan(words.look_up(meanings)) & (words.codes >= 0)
    if 2 * is_unseen.sum() <= words.count_each().sum():
        return ""
    return (
        f"most values of column {column.name!r}, such as "
        f"{words.names[words.codes[is_unseen][0]]!r:.70}, are new to the task and count as gaps; "
        f"it knows {spell(', '.join(column.levels or BOOLEANS[0])):.200}"
    )


def _repeats(values: Array, labels: Words) -> bool:
    """Whether each class has one value, and no two the same. Rare classes have no say."""
    is_common = (labels.count_each() >= LEVEL_ROWS_MIN)[labels.codes]
    values, codes = np.nan_to_num(values[is_common], nan=np.inf), labels.codes[is_common]
    by_class = np.full(len(labels.names), np.nan)
    by_class[codes] = values
    taken = by_class[~np.isnan(by_class)]
    return 1 < len(taken) == len(np.unique(taken)) and bool((by_class[codes] == values).all())


def _to_raw(
    grid: Grid, inputs: Array, schema: tuple[Column, ...], labels: Words | None, index: int | None
) -> Raw:
    return Raw(
        grid.origin,
        inputs,
        np.array(labels.names, object)[labels.codes].tolist() if labels else None,
        tuple(column.name for column in schema) if grid.names else (),
        grid.get_locator(),
        "" if index is None else grid.titles[index],
        tuple(grid.left_out),
        schema=schema,
    )
