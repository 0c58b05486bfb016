"""Checks the samples in a request, and gives them the model's shape."""

import numpy as np

from bqfl.node.observer.schemas import Sample
from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.data.channels import move_channels_last
from bqfl.qnn.data.limits import SIDE_PIXELS_MAX
from bqfl.qnn.data.names import fold
from bqfl.qnn.data.pixels import ImageFormat, fit_images, fold_rows
from bqfl.qnn.errors import LearningError
from bqfl.qnn.prediction import frame_drawing, match_background
from bqfl.qnn.spec import Inputs

_NOT_FINITE = "give a list of finite numbers"


def read_samples(
    samples: list[Sample], reference: Array, inputs: Inputs, is_drawing: bool
) -> Array:
    shape, read = reference.shape[1:], []
    form = ImageFormat(shape, inputs.pixel_range)
    for index, sample in enumerate(samples):
        try:
            values = _to_array(sample, inputs.columns)
            read.append(
                _to_image(values, form, is_drawing) if is_image(shape) else _to_row(values, shape)
            )
        except LearningError as error:
            raise LearningError(f"sample {index}: {error}") from error
    return match_background(np.array(read), reference, inputs.pixel_range)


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


def _to_image(values: Array, form: ImageFormat, is_drawing: bool) -> Array:
    height, width = form.shape[:2]
    values = fold_rows(values[None], form.shape)[0]
    if not is_image(values.shape):
        raise LearningError(f"give rows of pixels, or {height * width} pixels in one list")
    if max(values.shape) > SIDE_PIXELS_MAX:
        raise LearningError(f"give an image of at most {SIDE_PIXELS_MAX:,} pixels to a side")
    images = move_channels_last(values[None], "it")
    if is_drawing:
        ink = fit_images(images, ImageFormat(images.shape[1:3]), "it")[0]
        images = frame_drawing(ink, (height, width))[None]
    return np.asarray(fit_images(images, form, "it")[0])
