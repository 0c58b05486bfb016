"""Ranks the classes for inputs that come from people rather than from a data set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from bqfl.qnn.arrays import Array, is_colour, is_image
from bqfl.qnn.data.pixels import PixelRange, resize

_DIGIT_BOX_SHARE = 20 / 28  # MNIST fits each digit in 20 pixels of 28


class Rank(NamedTuple):
    """A class, and the model's probability for it."""

    label: str
    probability: float


def rank(classes: Sequence[str], chances: Array) -> list[list[Rank]]:
    requests = np.argsort(-chances, axis=1, kind="stable").tolist()
    return [
        [Rank(classes[i], row[i]) for i in order]
        for row, order in zip(chances.tolist(), requests, strict=True)
    ]


def match_background(
    images: Array, reference: Array, pixel_range: PixelRange | None = None
) -> Array:
    """Inverts dark ink on paper, for a model that learned light strokes on black.

    Only grey 8-bit images are taken for ink. In others, colour or brightness may be the class.
    """
    if pixel_range or not is_image(shape := reference.shape[1:]) or is_colour(shape):
        return images

    def get_border(images: Array) -> Array:
        edges = images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]
        return np.asarray(np.concatenate(edges, axis=1).mean(axis=1))

    if np.median(get_border(reference)) > 32:
        return images
    is_paper = get_border(images)[:, None, None] > 160
    return np.asarray(np.where(is_paper, 255 - images, images))


def frame_drawing(drawing: Array, shape: tuple[int, ...]) -> Array:
    """As MNIST was made: scaled to fit a box, then centred on its centre of mass. All in grey."""
    picture = Image.fromarray(drawing)
    if not (box := picture.getbbox()):
        return np.zeros(shape, np.uint8)
    ink = picture.crop(box)
    scale = _DIGIT_BOX_SHARE * min(shape) / max(ink.size)
    small = resize(
        np.asarray(ink), (max(1, round(ink.height * scale)), max(1, round(ink.width * scale)))
    )
    weights = small + 1e-9
    centre = [np.average(axis, weights=weights) for axis in np.indices(small.shape)]
    top, left = (round(size / 2 - middle) for size, middle in zip(shape, centre, strict=True))
    framed = Image.new("L", (shape[1], shape[0]))
    framed.paste(Image.fromarray(small), (left, top))
    return np.asarray(framed)
