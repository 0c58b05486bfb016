"""Reads users' own data: a table, arrays or images, from files or from a program."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.data.array_files import check_arrays
from bqfl.qnn.data.classes import CLASS_SAMPLES_MIN, find_classes, warn_of_rare
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.limits import check_file_size, show_shape
from bqfl.qnn.data.overlap import Rows, find_copies
from bqfl.qnn.data.pixels import ImageFormat
from bqfl.qnn.data.raw import Raw, conform, get_labels, to_samples
from bqfl.qnn.data.samples import Dataset
from bqfl.qnn.data.sources import fit_arrays, holds_arrays, read_arrays, read_test_part
from bqfl.qnn.data.splits import hold_out
from bqfl.qnn.errors import LearningError

_TEST_SHARE = 0.2
_NO_LABEL = ("None", "nan", "<NA>", "NaT")
_TRAINING_SIDE_PIXELS_MAX = 4096  # the encoder's matrices grow with its square


def load_own(path: Path, label: str | None, seed: int, ignore: Sequence[str] = ()) -> Dataset:
    """A new task's data, from a path."""
    return make_dataset(read_file(path, label, ignore=ignore), seed)


def find_likeness(raw: Raw, like: ImageFormat | None) -> ImageFormat | None:
    """The format in which to read images again, if they are not `like` a model's already."""
    if not (like and is_image(shape := raw.inputs.shape[1:])):
        return None
    form = ImageFormat(shape[:2] + like.shape[2:], like.pixel_range or raw.pixel_range)
    return None if form == ImageFormat(shape, raw.pixel_range) else form


def make_dataset(raw: Raw, seed: int, seen: Iterable[Rows] = ()) -> Dataset:
    """A fifth of each class is held out for testing, unless the data has a test set of its own.

    It is drawn first from samples that are not among those that a model has `seen` already.
    """
    shape = raw.inputs.shape[1:]
    if is_image(shape) and max(shape) > _TRAINING_SIDE_PIXELS_MAX:
        raise LearningError(
            f"{raw.path} has images of {show_shape(shape)} pixels, and a task takes "
            f"{_TRAINING_SIDE_PIXELS_MAX:,} to a side; scale them down"
        )
    counts = find_classes(get_labels(raw), raw.path)
    form = Form(shape, tuple(counts), raw.columns, raw.schema, raw.layout, raw.pixel_range)
    if not is_image(shape):
        form = form._replace(schema=form.get_schema())
    train, warnings = to_samples(raw, form.classes), raw.warnings
    if isinstance(raw.path, Path) and (own_test := read_test_part(raw.path, form.images)):
        test = to_samples(conform(own_test, form), form.classes)
    else:
        is_seen = np.zeros(len(train.labels), bool)
        for rows in seen:
            is_seen |= find_copies(Rows(train.inputs, form.columns, form.schema), rows)
        test, train = hold_out(train, _TEST_SHARE, np.inf, seed, is_seen, CLASS_SAMPLES_MIN)
        warnings += warn_of_rare(counts)
    return form.make_dataset(train, test)._replace(left_out=raw.left_out, warnings=warnings)


def read_file(
    path: Path,
    label: str | None,
    form: Form | None = None,
    *,
    is_labelled: bool = True,
    ignore: Sequence[str] = (),
) -> Raw:
    """The samples come in the `form` of their task, if it exists already."""
    if not path.exists():
        raise LearningError(f"{path} does not exist; check the path")
    check_file_size(path, path.stat().st_size)
    if not holds_arrays(path):
        return read_frame(path, label, form, is_labelled=is_labelled, ignore=ignore)
    raw = read_arrays(path, form.images if form else None, is_labelled)
    for option, name in (("--label", label), *(("--ignore", name) for name in ignore)):
        if name is not None:
            raise LearningError(
                f"{path} is not a table, so it has no column {name!r}; drop {option}"
            )
    return conform(raw, form) if form else raw


def read_frame(
    table: Any,
    label: str | None,
    form: Form | None = None,
    *,
    is_labelled: bool = True,
    ignore: Sequence[str] = (),
) -> Raw:
    """Like `read_file`, for a DataFrame or a table's file."""
    from bqfl.qnn.data.tables.reading import read_new_table, read_table

    if form is None:
        return read_new_table(table, label, ignore)
    return conform(read_table(table, form, label, is_labelled), form)


def read_array(
    samples: Any,
    labels: ArrayLike | None = None,
    form: Form | None = None,
    ignore: Sequence[str] = (),
) -> Raw:
    """Samples that a program hands over: an array, a DataFrame, or rows with words in them."""
    names = None if labels is None else _to_names(labels)
    if is_frame(samples) or ignore or _needs_table(samples, form, names):
        return _read_with_labels(samples, names, form, ignore)
    try:
        # Left to choose, NumPy would give every value in a list the room of its longest text.
        inputs = np.asarray(samples, float if _holds_objects(samples) else None)
    except (ValueError, TypeError, OverflowError) as error:
        raise LearningError(
            f"the samples are not an array ({error!s:.100}); give numbers, in rows of one length"
        ) from error
    raw = check_arrays("the array", inputs, names)
    if raw.labels and "" in raw.labels:
        place = raw.locate(raw.labels.index(""))
        raise LearningError(f"{raw.path}, {place}: the label is missing; remove that sample")
    return conform(raw, form) if form else fit_arrays(raw, None)


def is_frame(data: object) -> bool:
    """A DataFrame of pandas or Polars, or an Arrow table."""
    return hasattr(data, "columns") and hasattr(data, "shape")


def _to_names(labels: ArrayLike) -> Array:
    """None and pandas' gaps become empty, where NumPy would make a class of each."""
    names = np.asarray(labels)
    if names.dtype.kind not in "OU":
        return names
    objects = np.asarray(labels, object)
    texts = ["" if not isinstance(o, str) and str(o) in _NO_LABEL else str(o) for o in objects.flat]
    return np.reshape(texts, objects.shape)


def _holds_objects(samples: Any) -> bool:
    return isinstance(samples, Sequence) or getattr(samples, "dtype", None) == np.dtype(object)


def _needs_table(samples: Any, form: Form | None, labels: Array | None) -> bool:
    """Whether rows have words or names, or the columns that their task left out."""
    takes_table = bool(form.schema) if form else labels is not None
    is_rows = isinstance(samples, Sequence | np.ndarray) and np.iterable(samples) and len(samples)
    if not (takes_table and is_rows):
        return False
    if all(isinstance(row, dict) for row in samples):
        return True
    if not all(isinstance(row, list | tuple | np.ndarray) and np.iterable(row) for row in samples):
        return False
    if form and form.layout and len(samples[0]) > len(form.schema):
        return True
    is_numeric = isinstance(samples, np.ndarray) and samples.dtype.kind in "biuf"
    return not is_numeric and any(isinstance(cell, str) for row in samples for cell in row)


def _read_with_labels(
    table: Any, labels: Array | None, form: Form | None, ignore: Sequence[str]
) -> Raw:
    from bqfl.qnn.data.tables.reading import read_new_table

    if form is None:
        return read_new_table(table, None, ignore, labels)
    raw = read_frame(table, None, form, is_labelled=False)
    if labels is None:
        return raw
    return raw._replace(labels=check_arrays(raw.path, raw.inputs, labels).labels)
