"""A table's rows as JSON has them: numbers, words, booleans, dates as text, and null for a gap."""

import math
from datetime import datetime, timedelta

from bqfl.node.observer.schemas import Cell, Sample
from bqfl.qnn.arrays import Array
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.names import fold
from bqfl.qnn.data.schema import Column
from bqfl.qnn.errors import LearningError

_EPOCH = datetime(1970, 1, 1)


def read_rows(samples: list[Sample], form: Form) -> Array:
    """By the reader of tables, so that a value means here what it does in a file."""
    from bqfl.qnn.data.files import read_frame

    names = tuple(column.name for column in form.get_schema())
    keys = [fold(name) for name in names]
    rows = [
        dict(zip(names, _list_cells(sample, names, keys, number), strict=True))
        for number, sample in enumerate(samples, 1)
    ]
    try:
        return read_frame(rows, None, form._replace(columns=names), is_labelled=False).inputs
    except LearningError as error:
        raise LearningError(str(error).removeprefix("the array, ")) from error


def describe_row(values: Array, form: Form) -> list[Cell]:
    """The reverse of reading it."""
    return list(map(_describe_cell, values.tolist(), form.get_schema(), strict=True))


def _list_cells(sample: Sample, names: tuple[str, ...], keys: list[str], number: int) -> list[Cell]:
    if isinstance(sample, dict):
        named = {fold(name): cell for name, cell in sample.items()}
        if missing := [name for name, key in zip(names, keys, strict=True) if key not in named]:
            raise LearningError(
                f"row {number} lacks the column {missing[0]!r}; add it, with null for a gap"
            )
        return [named[key] for key in keys]
    cells = [cell for cell in sample if not isinstance(cell, list)]
    if not len(cells) == len(sample) == len(names):
        raise LearningError(f"row {number}: give {len(names)} values in one list, or them by name")
    return cells


def _describe_cell(value: float, column: Column) -> Cell:
    if math.isnan(value):
        return None
    match column.kind:
        case "category":
            return column.levels[int(value)]
        case "boolean":
            return bool(value)
        case "date":
            moment = _EPOCH + timedelta(seconds=round(timedelta(days=value).total_seconds()))
            return moment.isoformat(" ").removesuffix(" 00:00:00")
    return value
