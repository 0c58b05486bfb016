"""Reads users' own data: a table, an .npz file, IDX files, an image or a folder of images."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bqfl.qnn.arrays import is_image
from bqfl.qnn.data.array_files import check_arrays
from bqfl.qnn.data.limits import check_file_size, show_shape
from bqfl.qnn.data.overlap import Rows, find_copies
from bqfl.qnn.data.pixels import ImageFormat
from bqfl.qnn.data.raw import Raw, conform, find_classes, to_samples
from bqfl.qnn.data.samples import Dataset
from bqfl.qnn.data.sources import holds_arrays, read_arrays, read_test_part
from bqfl.qnn.data.splits import hold_out
from bqfl.qnn.data.tables import read_table
from bqfl.qnn.errors import LearningError

_TEST_SHARE = 0.2
_TRAINING_SIDE_PIXELS_MAX = 4096  # the encoder's matrices grow with its square


def load_own(path: Path, label: str | None, seed: int, seen: Iterable[Rows] = ()) -> Dataset:
    """A fifth of each class is held out for testing, unless the data has a test set of its own.

    It is drawn first from samples that are not among those that a model has `seen` already.
    """
    raw = read_file(path, label)
    if is_image(raw.inputs.shape[1:]) and max(raw.inputs.shape[1:]) > _TRAINING_SIDE_PIXELS_MAX:
        raise LearningError(
            f"{path} has images of {show_shape(raw.inputs.shape[1:])} pixels, and a task takes "
            f"{_TRAINING_SIDE_PIXELS_MAX:,} to a side; scale them down"
        )
    classes = find_classes(raw)
    train = to_samples(raw, classes)
    shape = train.inputs.shape[1:]
    images = ImageFormat(shape, raw.pixel_range, classes) if is_image(shape) else None
    if own_test := read_test_part(path, images):
        test = to_samples(conform(own_test, shape, (), raw.pixel_range), classes)
    else:
        is_seen = np.zeros(len(train.labels), bool)
        for rows in seen:
            is_seen |= find_copies(Rows(train.inputs, raw.columns), rows)
        test, train = hold_out(train, _TEST_SHARE, np.inf, seed, is_seen)
    return Dataset(classes, train, test, raw.columns)


def read_file(
    path: Path,
    label: str | None,
    shape: tuple[int, ...] = (),
    columns: Sequence[str] = (),
    is_labelled: bool = True,
    images: ImageFormat | None = None,
) -> Raw:
    """`shape`, `columns` and `images` are the task's, if it exists already."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise LearningError(f"{path} does not exist; check the path")
    check_file_size(path, path.stat().st_size)
    if suffix in (".xls", ".xlsx", ".ods"):
        raise LearningError(f"{path} is a spreadsheet; save it as CSV UTF-8")
    if not holds_arrays(path):
        return read_table(path, label, columns, is_labelled)
    raw = read_arrays(
        path, images or (ImageFormat(shape) if is_image(shape) else None), is_labelled
    )
    if label is not None:
        raise LearningError(f"{path} is not a table, so it has no column {label!r}; drop --label")
    return raw


def read_array(samples: ArrayLike, labels: ArrayLike | None = None) -> Raw:
    """Samples that a program hands over."""
    try:
        # Left to choose, NumPy would give every value in a list the room of its longest text.
        inputs = np.asarray(samples, float if isinstance(samples, Sequence) else None)
    except (ValueError, TypeError, OverflowError) as error:
        raise LearningError(
            f"the samples are not an array ({error!s:.100}); give numbers, in rows of one length"
        ) from error
    names = None if labels is None else np.asarray(labels)
    if names is not None and names.dtype == object:
        names = names.astype(str)
    return check_arrays("the array", inputs, names)
