"""Brings an image's channels to those of a task: grey, or red, green and blue."""

from pathlib import Path

import numpy as np
from PIL import Image

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.limits import show_shape
from bqfl.qnn.data.pixels import is_8_bit, to_pixels
from bqfl.qnn.errors import LearningError

_LIGHT_INK_MIN = 192
_SOLID_SHARE = 0.9  # of an image's greatest opacity


def move_channels_last(images: Array, path: Path | str) -> Array:
    """Gives [sample, height, width], and in colour a last axis of red, green and blue."""
    if images.ndim == 3:
        return images
    layouts = [(count, axis) for counts in ((1, 3), (4,)) for axis in (3, 1) for count in counts]
    count, axis = next(((c, axis) for c, axis in layouts if images.shape[axis] == c), (0, 0))
    if count in (1, 3):
        moved = np.moveaxis(images, axis, 3)
        # Zeros and ones are black and white, as they are in any other type.
        is_mask = moved.dtype == np.uint8 and moved.max() == 1
        return (moved[..., 0] if count == 1 else moved).astype(
            bool if is_mask else moved.dtype, copy=False
        )
    if count == 4 and is_8_bit(images):
        pixels = to_pixels(np.moveaxis(images, axis, 3), path)
        # Unlike a band of light, opacity is full or nil somewhere in nearly every image.
        if np.isin(pixels[..., 3], (0, 255)).any(axis=(1, 2)).mean() > 0.9:
            return np.stack([flatten(Image.fromarray(image), "RGB") for image in pixels])
    raise LearningError(
        f"{path} holds images of {show_shape(images.shape[1:])} values; give grey, RGB or 8-bit "
        "RGBA images, with their channels first or last, and no volumes or other bands"
    )


def flatten(image: Image.Image, mode: str) -> Array:
    """On white where it is transparent, or on black if all its ink is too light to show on that."""
    if not image.has_transparency_data:
        return np.asarray(image.convert(mode))
    colours = image if image.mode == "RGBA" else image.convert("RGBA")
    opacity, grey = np.asarray(colours.getchannel("A")), np.asarray(colours.convert("L"))
    ink = grey[opacity > _SOLID_SHARE * opacity.max()]
    is_light = ink.size and ink.min() >= _LIGHT_INK_MIN
    paper = Image.new(mode, image.size, "black" if is_light else "white")
    paper.paste(colours.convert(mode), mask=colours)
    return np.asarray(paper)
