"""Samples as a user's file gives them, and how they are made to fit a task."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.names import fold, fold_value
from bqfl.qnn.data.pixels import PixelRange, fit_images
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.data.schema import Column, Layout, recode
from bqfl.qnn.errors import LearningError


class Raw(NamedTuple):
    """Samples as they were read, with labels still as text."""

    path: Path | str
    inputs: Array  # float [row, feature] for a table, or else images
    labels: Sequence[str] | None
    columns: tuple[str, ...] = ()  # none if the file does not name its features
    locate: Callable[[int], str] = lambda index: f"row {index + 1}"
    label_column: str = ""
    left_out: tuple[str, ...] = ()  # parts of the file that were not read, in words
    pixel_range: PixelRange | None = None  # what black and white stand for, in deeper images
    schema: tuple[Column, ...] = ()  # what a table's values stand for; none if only numbers
    layout: Layout | None = None
    warnings: tuple[str, ...] = ()


def to_samples(raw: Raw, classes: Sequence[str]) -> Samples:
    exact, alike = ({key(name): i for i, name in enumerate(classes)} for key in (fold, fold_value))
    labels = get_labels(raw)
    known = {label: exact.get(fold(label), alike.get(fold_value(label))) for label in set(labels)}
    if None in known.values():
        row = next(row for row, label in enumerate(labels) if known[label] is None)
        raise LearningError(
            f"{raw.path}, {raw.locate(row)}: {labels[row]!r} is not one of the task's classes "
            f"({', '.join(classes)}); correct it or remove it"
        )
    return Samples(raw.inputs, np.fromiter(map(known.get, labels), np.int32, len(labels)))


def name_labels(origin: Path | str, samples: Samples, form: Form) -> Raw:
    """Samples that are stored for a task of that `form`, to be made to fit another."""
    labels = np.array(form.classes, object)[samples.labels].tolist()
    schema = () if is_image(form.shape) else form.get_schema()
    return Raw(
        origin, samples.inputs, labels, form.columns, pixel_range=form.pixel_range, schema=schema
    )


def conform(raw: Raw, form: Form) -> Raw:
    """Gives the inputs the task's form: its columns and levels, or images at its size."""
    if form.columns and raw.columns and raw.columns != form.columns:
        raw = _pick_columns(raw, form.columns)
    inputs = raw.inputs
    if not (form.schema or is_image(inputs.shape[1:])):
        _check_no_gaps(raw)
    if form.images:
        inputs = fit_images(inputs, form.images, raw.path, raw.pixel_range, raw.labels is not None)
    if inputs.shape[1:] != form.shape:
        found, expected = (" x ".join(map(str, s)) for s in (inputs.shape[1:], form.shape))
        raise LearningError(
            f"{raw.path} has {found} values a sample, and the task takes {expected}"
        )
    if raw.schema and not form.images:
        inputs = _recode_all(raw, form.get_schema())
    return raw._replace(
        inputs=inputs,
        columns=form.columns,
        pixel_range=form.pixel_range,
        schema=form.schema,
        layout=form.layout,
    )


def get_labels(raw: Raw) -> Sequence[str]:
    if raw.labels is None:
        raise LearningError(
            f"{raw.path} has no labels; for a table, name their column with --label"
        )
    return raw.labels


def _pick_columns(raw: Raw, columns: Sequence[str]) -> Raw:
    place = {fold(name): index for index, name in enumerate(raw.columns)}
    if missing := [name for name in columns if fold(name) not in place]:
        raise LearningError(f"{raw.path} lacks the task's column {missing[0]!r}; add it")
    indices = [place[fold(name)] for name in columns]
    schema = raw.schema and tuple(raw.schema[index] for index in indices)
    return raw._replace(inputs=raw.inputs[:, indices], columns=tuple(columns), schema=schema)


def _check_no_gaps(raw: Raw) -> None:
    if len(gaps := np.argwhere(np.isnan(raw.inputs))):
        row, index = gaps[0].tolist()
        name = raw.columns[index] if raw.columns else str(index + 1)
        raise LearningError(
            f"{raw.path}, {raw.locate(row)}, column {name!r}: the value is missing, and this task "
            "takes no gaps; fill it in"
        )


def _recode_all(raw: Raw, schema: Sequence[Column]) -> Array:
    inputs = raw.inputs
    for index, (old, new) in enumerate(zip(raw.schema, schema, strict=True)):
        if old.kind != new.kind:
            raise LearningError(
                f"{raw.path} has a {old.kind} in column {old.name!r}, and the task takes a "
                f"{new.kind}; give the table itself"
            )
        if old.levels != new.levels:
            inputs = inputs.astype(float, copy=inputs is raw.inputs)
            inputs[:, index] = recode(inputs[:, index], old.levels, new.levels)
    return inputs
