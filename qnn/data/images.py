"""Reads image files as small arrays, and sorts out the channels of images that come as arrays."""

import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile

from bqfl.qnn.arrays import Array, is_colour
from bqfl.qnn.data.limits import SIDE_PIXELS_MAX, show_shape
from bqfl.qnn.data.pixels import (
    ImageFormat,
    find_range,
    fit_images,
    has_colour,
    is_8_bit,
    resize,
    to_pixels,
)
from bqfl.qnn.errors import LearningError

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
)

_SHAPE = (28, 28, 3)  # of a new task's images, but for the channels if they prove to be grey
# Pillow goes by content, and some of its other formats are decoded before their size is known.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_PIXELS_MAX = 70_000_000
_JPEG_PIXELS_MAX = 120_000_000  # more, since a JPEG can be decoded at an eighth of its size
_DRAFT_SCALE = 16  # a JPEG is decoded at no less than this many times the size wanted
_LIGHT_INK_MIN = 192
_SOLID_SHARE = 0.9  # of an image's greatest opacity
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_images(paths: Sequence[Path], form: ImageFormat | None) -> tuple[Array, ImageFormat]:
    """In a task's format, or with none in the one that suits them. Each file is fitted alone, so
    an image gives the same pixels whatever comes with it."""
    if form:
        images = [_read(path, form.shape, not form.pixel_range) for path in paths]
    else:
        images = [_read(path, _SHAPE, wants_8_bits=False) for path in paths]
        deep = [image for image in images if image.dtype != np.uint8]
        shape = _SHAPE if any(has_colour(image[None]) for image in images) else _SHAPE[:2]
        form = ImageFormat(shape, find_range(deep) if deep else None)
        # Read again, as any later file will be, where making it grey now would round otherwise.
        for index, image in enumerate(images):
            if is_colour(image.shape) and not is_colour(shape):
                is_pure = (image == image[..., :1]).all()
                images[index] = image[..., 0] if is_pure else _read(paths[index], shape, False)
    fitted = [fit_images(image[None], form, p) for image, p in zip(images, paths, strict=True)]
    return np.concatenate(fitted), form


def move_channels_last(images: Array, path: Path | str) -> Array:
    """Gives [sample, height, width], and in colour a last axis of red, green and blue."""
    if images.ndim == 3:
        return images
    layouts = [(count, axis) for counts in ((1, 3), (4,)) for axis in (3, 1) for count in counts]
    count, axis = next(((c, axis) for c, axis in layouts if images.shape[axis] == c), (0, 0))
    if count in (1, 3):
        moved = np.moveaxis(images, axis, 3)
        is_mask = moved.dtype == np.uint8 and moved.max() == 1
        return (moved[..., 0] if count == 1 else moved).astype(
            bool if is_mask else moved.dtype, copy=False
        )
    if count == 4 and is_8_bit(images):
        pixels = to_pixels(np.moveaxis(images, axis, 3), path)
        # Unlike a band of light, opacity is full or nil somewhere in nearly every image.
        if np.isin(pixels[..., 3], (0, 255)).any(axis=(1, 2)).mean() > 0.9:
            return np.stack([_flatten(Image.fromarray(image), "RGB") for image in pixels])
    raise LearningError(
        f"{path} holds images of {show_shape(images.shape[1:])} values; give grey, RGB or 8-bit "
        "RGBA images, with their channels first or last, and no volumes or other bands"
    )


def _flatten(image: Image.Image, mode: str) -> Array:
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


def _read(path: Path, shape: tuple[int, ...], wants_8_bits: bool) -> Array:
    """Upright and resized. Deeper pixels keep their values, unless the task `wants_8_bits`."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as image,
        ):
            _check_size(path, image)
            image.draft(None, (_DRAFT_SCALE * max(shape),) * 2)
            low_bytes = None if wants_8_bits else _read_low_bytes(path, image)
            ImageOps.exif_transpose(image, in_place=True)
            if low_bytes is not None:
                values = np.asarray(image)[..., :3].astype(np.uint16) << 8 | low_bytes
            elif image.mode.startswith(("I", "F")):
                values = _check_finite(path, np.asarray(image))
            else:
                is_grey = not is_colour(shape) or image.mode in ("1", "L", "LA")
                values = _flatten(image, "L" if is_grey else "RGB")
            return resize(_to_8_bits(path, values) if wants_8_bits else values, shape)
    except LearningError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path, "too many") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise LearningError(f"{path} is not a readable image ({error}); replace it") from error


def _read_low_bytes(path: Path, image: ImageFile) -> Array | None:
    """Of 16-bit colour, Pillow keeps each value's high byte. Told that the bytes are in the other
    order, it keeps the low one."""
    tiles = []
    for tile in image.tile:
        layout, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not (match := re.fullmatch(r"(RGBA?;16)([BLN])", str(layout))):
            return None
        tiles.append(tile._replace(args=(match[1] + _OTHER_BYTE_ORDER[match[2]], *rest)))
    if not tiles:
        return None
    with Image.open(path, formats=_FORMATS) as again:
        again.tile = tiles
        ImageOps.exif_transpose(again, in_place=True)
        if again.mode == "RGBA" and again.getchannel("A").getextrema() != (255, 255):
            return None  # its transparency matters more than its depth
        return np.asarray(again)[..., :3]


def _to_8_bits(path: Path, values: Array) -> Array:
    """A file of 16 bits is taken to use them all, unless it uses only the low 8."""
    if values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < 1 << 16:
        return (values >> 8 if values.max() > 255 else values).astype(np.uint8, copy=False)
    return to_pixels(values, path)


def _check_finite(path: Path, values: Array) -> Array:
    if not np.isfinite(values).all():
        raise LearningError(f"{path} has pixels that are missing or infinite; fill them in")
    return values


def _check_size(path: Path, image: Image.Image) -> None:
    pixels_max = _JPEG_PIXELS_MAX if isinstance(image, JpegImageFile) else _PIXELS_MAX
    if image.width * image.height > pixels_max or max(image.size) > SIDE_PIXELS_MAX:
        raise _too_large(path, show_shape(image.size))


def _too_large(path: Path, pixels: str) -> LearningError:
    return LearningError(
        f"{path} has {pixels} pixels, and an image may have {_PIXELS_MAX // 10**6} million "
        f"(a JPEG {_JPEG_PIXELS_MAX // 10**6} million), {SIDE_PIXELS_MAX:,} to a side; "
        "scale it down"
    )
