"""Checks the samples in a request, and gives them the model's shape."""

import numpy as np

from bqfl.node.observer.schemas import Sample
from bqfl.qnn.arrays import Array
from bqfl.qnn.data.limits import SIDE_PIXELS_MAX
from bqfl.qnn.data.pixels import resize, to_pixels
from bqfl.qnn.data.raw import fold
from bqfl.qnn.errors import LearningError
from bqfl.qnn.prediction import frame_drawing, match_background

_NOT_FINITE = "give a list of finite numbers"


def read_samples(
    samples: list[Sample], reference: Array, columns: tuple[str, ...], is_drawing: bool
) -> Array:
    shape, read = reference.shape[1:], []
    for index, sample in enumerate(samples):
        try:
            values = _to_array(sample, columns)
            read.append(
                _to_image(values, shape, is_drawing) if len(shape) == 2 else _to_row(values, shape)
            )
        except LearningError as error:
            raise LearningError(f"sample {index}: {error}") from error
    return match_background(np.array(read), reference) if len(shape) == 2 else np.array(read)


def _to_array(sample: Sample, columns: tuple[str, ...]) -> Array:
    if isinstance(sample, dict):
        named = {fold(name): value for name, value in sample.items()}
        if missing := [name for name in columns if fold(name) not in named]:
            raise LearningError(f"the column {missing[0]!r} is missing")
        sample = [named[fold(name)] for name in columns]
    try:
        values = np.array(sample, float)
    except ValueError as error:
        raise LearningError("its rows differ in length") from error
    except OverflowError as error:
        raise LearningError(_NOT_FINITE) from error
    if not values.size or not -1e30 < values.min() <= values.max() < 1e30:
        raise LearningError(_NOT_FINITE)
    return values


def _to_row(values: Array, shape: tuple[int, ...]) -> Array:
    if values.shape != shape:
        raise LearningError(f"give {shape[0]} numbers in one list")
    return values


def _to_image(values: Array, shape: tuple[int, ...], is_drawing: bool) -> Array:
    if values.shape == (shape[0] * shape[1],):
        values = values.reshape(shape)
    if values.ndim != 2:
        raise LearningError(f"give rows of pixels, or {shape[0] * shape[1]} pixels in one list")
    if max(values.shape) > SIDE_PIXELS_MAX:
        raise LearningError(f"give an image of at most {SIDE_PIXELS_MAX:,} pixels to a side")
    pixels = to_pixels(values, "it")
    return frame_drawing(pixels, shape) if is_drawing else resize(pixels, shape)
