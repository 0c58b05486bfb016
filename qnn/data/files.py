"""Reads users' own data: a table, an .npz file, IDX files, an image or a folder of images."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.idx import read_idx
from bqfl.qnn.data.images import SUFFIXES, read_image
from bqfl.qnn.data.limits import SAMPLES_MAX, SIDE_PIXELS_MAX, check_file_size, show_shape
from bqfl.qnn.data.npy import Npz, explain_damage, read_npy
from bqfl.qnn.data.overlap import Rows, find_copies
from bqfl.qnn.data.raw import Raw, conform, find_classes, spell, to_pixels, to_samples
from bqfl.qnn.data.samples import Dataset
from bqfl.qnn.data.splits import hold_out
from bqfl.qnn.data.tables import read_table
from bqfl.qnn.errors import LearningError

IMAGE_SHAPE = (28, 28)

_TEST_SHARE = 0.2
_TRAINING_SIDE_PIXELS_MAX = 4096  # the encoder's matrices grow with its square
_LABEL_BYTES_MAX = 4 * 1000
_SAVE_AGAIN = "save it again with np.savez"
_INPUT_KEYS = ("x", "x_train", "inputs", "images", "features", "data")
_LABEL_KEYS = ("y", "y_train", "labels", "target")


def load_own(path: Path, label: str | None, seed: int, seen: Iterable[Rows] = ()) -> Dataset:
    """A fifth of each class is held out for testing, unless the data has a test set of its own.

    It is drawn first from samples that are not among those that a model has `seen` already.
    """
    raw = read_file(path, label)
    if raw.inputs.ndim == 3 and max(raw.inputs.shape[1:]) > _TRAINING_SIDE_PIXELS_MAX:
        raise LearningError(
            f"{path} has images of {show_shape(raw.inputs.shape[1:])} pixels, and a task takes "
            f"{_TRAINING_SIDE_PIXELS_MAX:,} to a side; scale them down"
        )
    classes = find_classes(raw)
    train = to_samples(raw, classes)
    if own_test := read_test_part(path):
        test = to_samples(conform(own_test, train.inputs.shape[1:], ()), classes)
    else:
        is_seen = np.zeros(len(train.labels), bool)
        for rows in seen:
            is_seen |= find_copies(Rows(train.inputs, raw.columns), rows)
        test, train = hold_out(train, _TEST_SHARE, np.inf, seed, is_seen)
    return Dataset(classes, train, test, raw.columns)


def read_file(
    path: Path,
    label: str | None,
    shape: tuple[int, ...] = IMAGE_SHAPE,
    columns: Sequence[str] = (),
    is_labelled: bool = True,
) -> Raw:
    """`shape` and `columns` are the task's, if it exists already."""
    shape = shape if len(shape) == 2 else IMAGE_SHAPE
    suffix = path.suffix.lower()
    if not path.exists():
        raise LearningError(f"{path} does not exist; check the path")
    check_file_size(path, path.stat().st_size)
    if path.is_dir():
        idx = _find_idx(path, "train")
        raw = _read_idx(idx) if idx else _read_images(path, shape)
    elif suffix == ".npy":
        with path.open("rb") as file, explain_damage(path, _SAVE_AGAIN):
            inputs = read_npy(file, path, path.stat().st_size)
        raw = check_arrays(path, inputs, None)
    elif suffix == ".npz":
        if not (found := _read_npz(path, _INPUT_KEYS, _LABEL_KEYS)):
            raise LearningError(f"{path} has no array x; call the samples x and the labels y")
        raw = found
    elif suffix in SUFFIXES:
        raw = Raw(path, read_image(path, shape)[None], None, (), lambda _: path.name)
    elif "idx3" in path.name or suffix == ".idx":
        raw = _read_idx(path)
    elif suffix in (".xls", ".xlsx", ".ods"):
        raise LearningError(f"{path} is a spreadsheet; save it as CSV UTF-8")
    else:
        return read_table(path, label, columns, is_labelled)
    if label is not None:
        raise LearningError(f"{path} is not a table, so it has no column {label!r}; drop --label")
    return raw


def _read_images(folder: Path, shape: tuple[int, ...]) -> Raw:
    found = [path.relative_to(folder) for path in sorted(folder.rglob("*"))]
    files = [
        path
        for path in found
        if path.suffix.lower() in SUFFIXES and not any(p.startswith(".") for p in path.parts)
    ]
    if not files:
        raise LearningError(
            f"{folder} holds no images; give it one folder of images for each class"
        )
    images = np.array([read_image(folder / file, shape) for file in files])
    is_labelled = all(len(file.parts) > 1 for file in files)
    labels = [spell(file.parent.name) for file in files] if is_labelled else None
    others = sum((folder / path).is_file() for path in found) - len(files)
    left_out = (f"{others:,} hidden files, or files that are not images",) if others else ()
    return Raw(folder, images, labels, (), lambda index: str(files[index]), left_out=left_out)


def _read_npz(path: Path, input_keys: Sequence[str], label_keys: Sequence[str]) -> Raw | None:
    with path.open("rb") as file, explain_damage(path, _SAVE_AGAIN):
        archive = Npz(file, path)
        names = {name.lower(): name for name in archive.names}
        inputs, labels = (
            next((archive.read(names[key]) for key in keys if key in names), None)
            for keys in (input_keys, label_keys)
        )
    return None if inputs is None else check_arrays(path, inputs, labels)


def read_array(samples: ArrayLike, labels: ArrayLike | None = None) -> Raw:
    """Samples that a program hands over."""
    try:
        # Left to choose, NumPy would give every value in a list the room of its longest text.
        inputs = np.asarray(samples, float if isinstance(samples, Sequence) else None)
    except (ValueError, TypeError, OverflowError) as error:
        raise LearningError(
            f"the samples are not an array ({error!s:.100}); give numbers, in rows of one length"
        ) from error
    return check_arrays("the array", inputs, None if labels is None else np.asarray(labels, str))


def check_arrays(path: Path | str, inputs: Array, labels: Array | None) -> Raw:
    has_channels = inputs.ndim == 4 and inputs.shape[-1] in (1, 3)
    if (
        inputs.ndim - has_channels not in (2, 3)
        or inputs.dtype.kind not in "biuf"
        or not inputs.size
    ):
        raise LearningError(
            f"{path} holds {inputs.dtype} of shape {inputs.shape}; "
            "give numbers, as [sample, feature] or [sample, height, width]"
        )
    if len(inputs) > SAMPLES_MAX or (inputs.ndim > 2 and max(inputs.shape[1:]) > SIDE_PIXELS_MAX):
        raise LearningError(
            f"{path} holds {show_shape(inputs.shape)} values; give at most {SAMPLES_MAX:,} "
            f"samples, and images of at most {SIDE_PIXELS_MAX:,} pixels to a side"
        )
    if labels is not None and labels.size != len(inputs):
        raise LearningError(
            f"{path} has {len(inputs)} samples and {labels.size} labels; give one each"
        )
    if has_channels:
        inputs = inputs.mean(axis=-1)
    within = tuple(range(1, inputs.ndim))
    limit = np.float64(1e30)  # a plain float would be cast to the inputs' type, and may overflow
    is_sound = (inputs.min(axis=within) > -limit) & (inputs.max(axis=within) < limit)
    if labels is not None and labels.dtype.kind == "f":
        is_sound &= np.isfinite(labels.ravel())
    if not is_sound.all():
        raise LearningError(
            f"{path}, row {is_sound.argmin() + 1}: a value is missing or infinite; correct it"
        )
    inputs = to_pixels(inputs, path) if inputs.ndim == 3 else inputs.astype(float, copy=False)
    return Raw(path, inputs, None if labels is None else _spell_labels(path, labels))


def _spell_labels(path: Path | str, labels: Array) -> list[str]:
    if labels.dtype.kind == "V" or labels.itemsize > _LABEL_BYTES_MAX:
        raise LearningError(
            f"{path} has labels of type {labels.dtype}; give numbers or short names"
        )
    distinct, indices = np.unique(labels.ravel(), return_inverse=True)
    names = [spell(label) for label in distinct]
    return [names[index] for index in indices]


def _find_idx(folder: Path, *parts: str) -> Path | None:
    return next(
        (path for part in parts for path in sorted(folder.glob(f"*{part}-images*idx3*"))), None
    )


def _read_idx(path: Path) -> Raw:
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    has_labels = labels != path and labels.exists()
    return check_arrays(path, read_idx(path), read_idx(labels) if has_labels else None)


def read_test_part(path: Path) -> Raw | None:
    if path.is_dir() and (idx := _find_idx(path, "t10k", "test")):
        return _read_idx(idx)
    return _read_npz(path, ["x_test"], ["y_test"]) if path.suffix.lower() == ".npz" else None
