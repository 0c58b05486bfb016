"""Reads samples that are stored as arrays: in .npy, .npz and IDX files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.data.channels import move_channels_last
from bqfl.qnn.data.idx import read_idx
from bqfl.qnn.data.limits import SAMPLES_MAX, SIDE_PIXELS_MAX, show_shape
from bqfl.qnn.data.names import spell
from bqfl.qnn.data.npy import Npz, explain_damage, read_npy
from bqfl.qnn.data.parts import WORDS, Part, choose_test_part
from bqfl.qnn.data.raw import Raw
from bqfl.qnn.errors import LearningError

_LABEL_BYTES_MAX = 4 * 1000
_SAVE_AGAIN = "save it again with np.savez"
_INPUT_WORDS = ("x", "inputs", "images", "features", "data", "image", "imgs", "img", "samples")
_LABEL_WORDS = ("y", "labels", "target", "label", "targets")
_UNNAMED = ["arr_0", "arr_1"]  # as `np.savez(file, x, y)` calls them

Keys = tuple[str, str | None]  # of a part's samples, and of its labels


def read_numpy(path: Path) -> Raw:
    """Of an archive in several parts, the one to train on."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file, explain_damage(path, _SAVE_AGAIN):
            inputs = read_npy(file, path, path.stat().st_size)
        return check_arrays(path, inputs, None)
    with _open_npz(path) as archive:
        parts = _find_parts(archive.names)
        if "train" not in parts:
            raise LearningError(
                f"{path} has no array x, only {spell(', '.join(archive.names)):.200}; "
                "call the samples x and the labels y"
            )
        used = "train", _choose_test(parts)
        left_out = tuple(f"the array {keys[0]}" for p, keys in parts.items() if p not in used)
        return _read_part(path, archive, parts["train"])._replace(left_out=left_out)


def holds_npz_rows(path: Path) -> bool:
    with _open_npz(path) as archive:
        keys = _find_parts(archive.names).get("train")
        return keys is not None and len(archive.read_shape(keys[0])) == 2


def read_npz_test(path: Path) -> Raw | None:
    with _open_npz(path) as archive:
        parts = _find_parts(archive.names)
        return _read_part(path, archive, parts[part]) if (part := _choose_test(parts)) else None


def find_idx(folder: Path, *parts: str) -> Path | None:
    return next(
        (path for part in parts for path in sorted(folder.glob(f"*{part}-images*idx3*"))), None
    )


def find_idx_labels(path: Path) -> Path | None:
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    return labels if labels != path and "idx" in path.name.lower() and labels.exists() else None


def read_idx_pair(path: Path) -> Raw:
    labels = find_idx_labels(path)
    return check_arrays(path, read_idx(path), read_idx(labels) if labels else None)


def check_arrays(path: Path | str, inputs: Array, labels: Array | None) -> Raw:
    """Images keep their own values, until it is known what task they are for."""
    if inputs.ndim not in (2, 3, 4) or inputs.dtype.kind not in "biuf" or not inputs.size:
        raise LearningError(
            f"{path} holds {inputs.dtype} of shape {inputs.shape}; give numbers, as "
            "[sample, feature] or [sample, height, width], with any channels first or last"
        )
    has_images = is_image(inputs.shape[1:])
    if len(inputs) > SAMPLES_MAX or (has_images and max(inputs.shape[1:]) > SIDE_PIXELS_MAX):
        raise LearningError(
            f"{path} holds {show_shape(inputs.shape)} values; give at most {SAMPLES_MAX:,} "
            f"samples, and images of at most {SIDE_PIXELS_MAX:,} pixels to a side"
        )
    if labels is not None:
        labels = _take_one_label_each(path, labels, len(inputs))
    within = tuple(range(1, inputs.ndim))
    limit = np.float64(1e30)  # a plain float would be cast to the inputs' type, and may overflow
    if has_images:
        is_sound = (inputs.min(axis=within) > -limit) & (inputs.max(axis=within) < limit)
    else:  # a table may have gaps
        is_sound = ~((inputs <= -limit) | (inputs >= limit)).any(axis=1)
    if labels is not None and labels.dtype.kind == "f":
        is_sound &= np.isfinite(labels)
    if not is_sound.all():
        raise LearningError(
            f"{path}, row {is_sound.argmin() + 1}: a value is missing or infinite; correct it"
        )
    inputs = move_channels_last(inputs, path) if has_images else inputs.astype(float, copy=False)
    return Raw(path, inputs, None if labels is None else _spell_labels(labels))


@contextmanager
def _open_npz(path: Path) -> Iterator[Npz]:
    with path.open("rb") as file, explain_damage(path, _SAVE_AGAIN):
        yield Npz(file, path)


def _find_parts(names: list[str]) -> dict[Part, Keys]:
    """From such names as `x`, `X_train`, `trainY` and `test_images`."""
    if names in (_UNNAMED, _UNNAMED[:1]):
        return {"train": (names[0], names[1] if names[1:] else None)}
    plain = {re.sub("[_ -]", "", name.lower()): name for name in names}

    def find(kinds: tuple[str, ...], part: Part) -> str | None:
        words = ("", *WORDS[part]) if part == "train" else WORDS[part]
        keys = (key for kind in kinds for word in words for key in (kind + word, word + kind))
        return next((plain[key] for key in keys if key in plain), None)

    return {
        part: (inputs, find(_LABEL_WORDS, part))
        for part in WORDS
        if (inputs := find(_INPUT_WORDS, part))
    }


def _choose_test(parts: dict[Part, Keys]) -> Part | None:
    return choose_test_part([part for part, (_, labels) in parts.items() if labels])


def _read_part(path: Path, archive: Npz, keys: Keys) -> Raw:
    inputs, labels = keys
    return check_arrays(path, archive.read(inputs), archive.read(labels) if labels else None)


def _take_one_label_each(path: Path | str, labels: Array, count: int) -> Array:
    """A one-hot row becomes the number of its column, from 0."""
    if labels.dtype.kind == "V" or labels.itemsize > _LABEL_BYTES_MAX:
        raise LearningError(
            f"{path} has labels of type {labels.dtype}; give numbers or short names"
        )
    if labels.size == count:
        return labels.ravel()
    if labels.ndim != 2 or len(labels) != count or not labels.size:
        raise LearningError(f"{path} has {count} samples and {labels.size} labels; give one each")
    if labels.dtype.kind not in "biuf" or not ((labels == 0) | (labels == 1)).all():
        raise LearningError(
            f"{path} has {labels.shape[1]} labels for each sample, and they are not one-hot; "
            "multi-label data is not supported, so give each sample one class"
        )
    if (wrong := np.flatnonzero((counts := np.count_nonzero(labels, axis=1)) != 1)).size:
        raise LearningError(
            f"{path}, row {wrong[0] + 1}: the sample is in {counts[wrong[0]]} classes; "
            "multi-label data is not supported, so give each sample one class"
        )
    return np.asarray(labels.argmax(axis=1))


def _spell_labels(labels: Array) -> list[str]:
    distinct, indices = np.unique(labels, return_inverse=True)
    names = [spell(label) for label in distinct]
    return [names[index] for index in indices]
