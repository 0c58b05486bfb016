"""A task holds its images as 8-bit pixels. This decides what they stand for, and fits others."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from bqfl.qnn.arrays import Array, is_colour, is_image
from bqfl.qnn.data.limits import MEMORY_BYTES_MAX
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError

PixelRange = tuple[float, float]  # the values of black and of white

_USUAL_RANGES = ((0, 1), (-1, 1), *((0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)))
_ODD_SHARE = 0.05  # of images that may hold faulty pixels, or of pixels that may be far off
_DIMMING_MAX = 8  # of a whole set of images, against one usual image of the same classes
_TINT_MAX = 2  # lossy formats leave a grey pixel's channels this far apart
_BLOCK_VALUES = 1 << 20  # converted at a time, so that no large temporary is made


class ImageFormat(NamedTuple):
    """What a task makes of any image. All of it is fixed on the chain."""

    shape: tuple[int, ...]
    pixel_range: PixelRange | None = None  # none for a task of 8-bit images
    classes: tuple[str, ...] = ()


def choose_format(images: Array) -> ImageFormat:
    """For a new task, from an array of its images."""
    shape = images.shape[1:] if has_colour(images) else images.shape[1:3]
    return ImageFormat(shape, None if is_8_bit(images) else find_range(images))


def has_colour(images: Array) -> bool:
    if not is_colour(images.shape[1:]):
        return False
    tint_max = _TINT_MAX if images.dtype == np.uint8 else 0
    pairs = ((block[..., 0], block[..., other]) for block in _in_blocks(images) for other in (1, 2))
    return any(np.abs(np.subtract(*pair, dtype=np.float32)).max() > tint_max for pair in pairs)


def is_8_bit(images: Array) -> bool:
    """Whole numbers from 0 to 255, as they are or divided by 255."""
    if images.dtype == np.uint8:
        return True
    if images.min() < 0 or (brightest := images.max()) > 255:
        return False
    scale = np.float32(255 if brightest <= 1 else 1)
    levels = (block * scale for block in _in_blocks(images))
    return all(np.abs(block - block.round()).max() < 1e-3 for block in levels) and (
        brightest == 0 or brightest * scale > 0.5
    )


def find_range(images: Array | Sequence[Array]) -> PixelRange:
    """The usual range that the images fill at least half of, or else their own in round figures.

    Where a few images reach far beyond the rest, their most extreme pixels are taken for faults.
    """
    lows, highs = np.array([(image.min(), image.max()) for image in images], float).T
    low = np.quantile(lows, _ODD_SHARE, method="higher")
    high = np.quantile(highs, 1 - _ODD_SHARE, method="lower")
    reach = high - low or math.inf
    for odd in np.flatnonzero((lows < low - reach) | (highs > high + reach)).tolist():
        lows[odd], highs[odd] = np.quantile(images[odd], (_ODD_SHARE / 3, 1 - _ODD_SHARE / 3))
    low, high = lows.min(), highs.max()
    for black, white in _USUAL_RANGES:
        if black <= low and high <= white and 2 * (high - low) >= white - black:
            return float(black), float(white)
    digits = 1 - math.floor(math.log10(high - low or 1))
    step = 10.0**-digits
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return round(first * step, digits), round(last * step, digits)


def fit_images(
    inputs: Array,
    form: ImageFormat,
    path: Path | str,
    made_with: PixelRange | None = None,
    is_labelled: bool = True,
) -> Array:
    """A table comes back as it is, unless its rows are pixels.

    8-bit pixels run from black to white, unless they were `made_with` another task's range.
    """
    height, width = form.shape[:2]
    is_one = inputs.shape == (height, width) or (inputs.shape[2:] == (3,) and width != 3)
    if is_one and not is_labelled:  # given alone, with no axis for samples
        inputs = inputs[None]
    if not is_image((inputs := fold_rows(inputs, form.shape)).shape[1:]):
        return inputs
    if len(inputs) > (count_max := MEMORY_BYTES_MAX // math.prod(form.shape)):
        raise LearningError(f"{path} has {len(inputs):,} images; give {count_max:,} or fewer")
    if made_with and form.pixel_range and made_with != form.pixel_range:
        inputs = np.linspace(*made_with, 256)[inputs]
    pixel_range = None if inputs.dtype == np.uint8 else form.pixel_range
    if is_colour(inputs.shape[1:]) and not is_colour(form.shape):
        inputs = inputs.mean(axis=-1, dtype=np.result_type(inputs, np.float32))
    if pixel_range:
        pixels = _quantise(_resize_all(inputs, form.shape), pixel_range, path)
    else:
        pixels = _resize_all(to_pixels(inputs, path), form.shape)
    return pixels if pixels.shape[1:] == form.shape else np.stack([pixels] * 3, axis=-1)


def check_contrast(origin: Path | str, samples: Samples, reference: Samples) -> None:
    """Pixels in smaller units than the task's would be taken for all but blank images."""
    alike = reference.inputs[np.isin(reference.labels, samples.labels)]
    if not (is_image(alike.shape[1:]) and len(alike)):
        return
    usual = np.median([np.ptp(image) for image in alike])
    if (levels := int(np.ptp(samples.inputs)) + 1) * _DIMMING_MAX < usual:
        raise LearningError(
            f"the images of {origin} use only {levels} of the task's 256 levels, so their pixels "
            "seem to be in other units; save them as 8-bit images that use the whole range"
        )


def fold_rows(inputs: Array, shape: tuple[int, ...]) -> Array:
    """Rows that are as long as an image of that shape, or as a grey one, become images."""
    for folded in (shape, shape[:2]):
        if inputs.shape[1:] == (math.prod(folded),):
            return inputs.reshape(-1, *folded)
    return inputs


def resize(image: Array, shape: tuple[int, ...]) -> Array:
    """To that height and width. Any pixels but 8-bit ones become floats."""
    if image.shape[:2] == shape[:2]:
        return image
    if image.dtype != np.uint8 and is_colour(image.shape):  # which Pillow cannot hold
        return np.stack([resize(image[..., channel], shape) for channel in range(3)], axis=-1)
    picture = Image.fromarray(image if image.dtype == np.uint8 else image.astype(np.float32))
    return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def to_pixels(values: Array, path: Path | str) -> Array:
    """For a task of 8-bit images, which takes them from 0 to 255 or from 0 to 1."""
    if values.dtype == np.uint8:
        return values
    if values.min() < 0 or values.max() > 255:
        raise LearningError(f"{path} has pixels outside 0 to 255; scale them to that, or to 0 to 1")
    scale = 255.0 if values.max() <= 1 else 1.0
    return np.concatenate([np.round(part * scale).astype(np.uint8) for part in _in_blocks(values)])


def _quantise(values: Array, pixel_range: PixelRange, path: Path | str) -> Array:
    """What lies beyond the range is black or white. If much lies far beyond, it has other units."""
    (black, white), parts, far_count = pixel_range, [], 0
    for block in _in_blocks(values):
        shares = (block.astype(float) - black) / (white - black)
        far_count += int(((shares < -1) | (shares > 2)).sum())
        parts.append(np.round(shares.clip(0, 1) * 255).astype(np.uint8))
    if far_count > _ODD_SHARE * values.size:
        raise LearningError(
            f"{path} has pixels from {values.min():g} to {values.max():g}, and the task's run "
            f"from {black:g} to {white:g}; give them in the same units, or as 8-bit images"
        )
    return np.concatenate(parts)


def _resize_all(images: Array, shape: tuple[int, ...]) -> Array:
    if images.shape[1:3] == shape[:2]:
        return images
    first = resize(images[0], shape)
    resized = (resize(image, shape) for image in images)
    return np.fromiter(resized, np.dtype((first.dtype, first.shape)), len(images))


def _in_blocks(images: Array) -> Iterator[Array]:
    step = max(1, _BLOCK_VALUES // images[0].size)
    return (images[start : start + step] for start in range(0, len(images), step))
