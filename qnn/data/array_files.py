"""Reads samples that are stored as arrays: in .npy, .npz and IDX files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.idx import read_idx
from bqfl.qnn.data.limits import SAMPLES_MAX, SIDE_PIXELS_MAX, show_shape
from bqfl.qnn.data.npy import Npz, explain_damage, read_npy
from bqfl.qnn.data.pixels import to_pixels
from bqfl.qnn.data.raw import Raw, spell
from bqfl.qnn.errors import LearningError

_LABEL_BYTES_MAX = 4 * 1000
_SAVE_AGAIN = "save it again with np.savez"
_INPUT_KEYS = ("x", "x_train", "inputs", "images", "features", "data")
_LABEL_KEYS = ("y", "y_train", "labels", "target")


def read_numpy(path: Path) -> Raw:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file, explain_damage(path, _SAVE_AGAIN):
            inputs = read_npy(file, path, path.stat().st_size)
        return check_arrays(path, inputs, None)
    if not (raw := read_npz(path, _INPUT_KEYS, _LABEL_KEYS)):
        raise LearningError(f"{path} has no array x; call the samples x and the labels y")
    return raw


def read_npz(path: Path, input_keys: Sequence[str], label_keys: Sequence[str]) -> Raw | None:
    with path.open("rb") as file, explain_damage(path, _SAVE_AGAIN):
        archive = Npz(file, path)
        names = {name.lower(): name for name in archive.names}
        inputs, labels = (
            next((archive.read(names[key]) for key in keys if key in names), None)
            for keys in (input_keys, label_keys)
        )
    return None if inputs is None else check_arrays(path, inputs, labels)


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


def find_idx(folder: Path, *parts: str) -> Path | None:
    return next(
        (path for part in parts for path in sorted(folder.glob(f"*{part}-images*idx3*"))), None
    )


def read_idx_pair(path: Path) -> Raw:
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    has_labels = labels != path and labels.exists()
    return check_arrays(path, read_idx(path), read_idx(labels) if has_labels else None)
