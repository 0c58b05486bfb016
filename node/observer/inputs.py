"""Checks the samples in a request, and gives them the model's shape."""

import numpy as np

from bqfl.node.observer.model import Model
from bqfl.node.observer.rows import read_rows
from bqfl.node.observer.schemas import Sample
from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.data.channels import move_channels_last
from bqfl.qnn.data.limits import SIDE_PIXELS_MAX
from bqfl.qnn.data.pixels import ImageFormat, fit_images, fold_rows
from bqfl.qnn.errors import LearningError
from bqfl.qnn.prediction import frame_drawing, match_background

_NOT_FINITE = "give a list of finite numbers"


def read_samples(samples: list[Sample], model: Model, is_drawing: bool) -> Array:
    if not (form := model.form.images):
        return read_rows(samples, model.form)
    images = []
    for index, sample in enumerate(samples):
        try:
            images.append(_to_image(_to_array(sample), form, is_drawing))
        except LearningError as error:
            raise LearningError(f"sample {index}: {error}") from error
    return match_background(np.array(images), model.reference.inputs, form.pixel_range)


def _to_array(sample: Sample) -> Array:
    if isinstance(sample, dict) or str in map(type, sample):  # NumPy would read "1" as a number
        raise LearningError(_NOT_FINITE)
    try:
        values = np.array(sample, float)
    except ValueError as error:
        raise LearningError("its rows differ in length") from error
    except OverflowError as error:
        raise LearningError(_NOT_FINITE) from error
    if not values.size or not -1e30 < values.min() <= values.max() < 1e30:
        raise LearningError(_NOT_FINITE)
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
