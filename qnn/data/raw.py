"""Samples as a user's file gives them, and how they are made to fit a task."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.data.pixels import ImageFormat, PixelRange, fit_images
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError

CLASSES_MAX = 1000
_CLASS_SAMPLES_MIN = 3  # one each to train, to validate and to test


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


def spell(name: object) -> str:
    """One spelling for names that look alike, or differ only as 1 differs from 1.0."""
    text = name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
    text = unicodedata.normalize("NFKC", text)
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    whole, _, fraction = text.partition(".")
    return whole if whole.lstrip("-").isdecimal() and not fraction.strip("0") else text


def fold(name: str) -> str:
    return spell(name).casefold()


def find_classes(raw: Raw) -> tuple[str, ...]:
    labels = _get_labels(raw)
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for label, count in Counter(labels).most_common():
        spellings.setdefault(key := fold(label), label)
        counts[key] += count
    if not 2 <= len(spellings) <= CLASSES_MAX:
        raise LearningError(
            f"{raw.path} has {len(spellings)} different labels, and a task takes 2 to "
            f"{CLASSES_MAX}; check that the labels are the right column (--label)"
        )
    for key, count in counts.items():
        if count < _CLASS_SAMPLES_MIN:
            row = labels.index(spellings[key])
            raise LearningError(
                f"{raw.path}, {raw.locate(row)}: class {spellings[key]!r} has only "
                f"{count} of the {_CLASS_SAMPLES_MIN} samples it needs; correct it or add more"
            )
    in_order = sorted(spellings, key=lambda key: (len(key) if key.isdecimal() else 99, key))
    return tuple(spellings[key] for key in in_order)


def to_samples(raw: Raw, classes: Sequence[str]) -> Samples:
    indices = {fold(name): index for index, name in enumerate(classes)}
    labels = _get_labels(raw)
    known = {label: indices.get(fold(label)) for label in set(labels)}
    for row, label in enumerate(labels):
        if known[label] is None:
            raise LearningError(
                f"{raw.path}, {raw.locate(row)}: {label!r} is not one of the task's classes "
                f"({', '.join(classes)}); correct it or remove it"
            )
    return Samples(raw.inputs, np.array([known[label] for label in labels], np.int32))


def conform(
    raw: Raw, shape: tuple[int, ...], columns: Sequence[str], pixel_range: PixelRange | None = None
) -> Raw:
    """Gives the inputs the task's shape: columns in its order, or images at its size."""
    inputs = raw.inputs
    if columns and raw.columns:
        position = {fold(name): index for index, name in enumerate(raw.columns)}
        if missing := [name for name in columns if fold(name) not in position]:
            raise LearningError(f"{raw.path} lacks the task's column {missing[0]!r}; add it")
        inputs = inputs[:, [position[fold(name)] for name in columns]]
    elif is_image(shape):
        form, is_labelled = ImageFormat(shape, pixel_range), raw.labels is not None
        inputs = fit_images(inputs, form, raw.path, raw.pixel_range, is_labelled)
    if inputs.shape[1:] != shape:
        found, expected = (" x ".join(map(str, s)) for s in (inputs.shape[1:], shape))
        raise LearningError(
            f"{raw.path} has {found} values a sample, and the task takes {expected}"
        )
    return raw._replace(inputs=inputs, columns=tuple(columns), pixel_range=pixel_range)


def _get_labels(raw: Raw) -> Sequence[str]:
    if raw.labels is None:
        raise LearningError(
            f"{raw.path} has no labels; for a table, name their column with --label"
        )
    return raw.labels
