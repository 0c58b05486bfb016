"""Reads image files as small arrays."""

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
from bqfl.qnn.data.channels import flatten, move_channels_last
from bqfl.qnn.data.limits import SIDE_PIXELS_MAX, show_shape
from bqfl.qnn.data.pixels import (
    ImageFormat,
    find_range,
    fit_images,
    has_colour,
    resize,
    to_pixels,
)
from bqfl.qnn.errors import LearningError

_TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", *_TIFF_SUFFIXES),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
)

_SHAPE = (28, 28, 3)  # of a new task's images, but for the channels if they prove to be grey
# Pillow goes by content, and some of its other formats are decoded before their size is known.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_PIXELS_MAX = 70_000_000
_JPEG_PIXELS_MAX = 120_000_000  # more, since a JPEG can be decoded at an eighth of its size
_DRAFT_SCALE = 16  # a JPEG is decoded at no less than this many times the size wanted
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


def _read(path: Path, shape: tuple[int, ...], wants_8_bits: bool) -> Array:
    """Resized. Deeper pixels keep their values, unless the task `wants_8_bits`."""
    try:
        values = _decode_odd_tiff(path) if path.suffix.lower() in _TIFF_SUFFIXES else None
        if values is None:
            values = _decode(path, shape, wants_8_bits)
    except LearningError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path, "too many") from error
    except Exception as error:  # decoders raise many kinds
        raise LearningError(f"{path} is not a readable image ({error}); replace it") from error
    if values.dtype.kind == "f" and not -1e30 < float(values.min()) <= float(values.max()) < 1e30:
        raise LearningError(f"{path} has pixels that are missing or infinite; fill them in")
    return resize(_to_8_bits(path, values) if wants_8_bits else values, shape)


def _decode(path: Path, shape: tuple[int, ...], wants_8_bits: bool) -> Array:
    """Upright, and with no transparency."""
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        Image.open(path, formats=_FORMATS) as image,
    ):
        _check_size(path, image.size, isinstance(image, JpegImageFile))
        image.draft(None, (_DRAFT_SCALE * max(shape),) * 2)
        low_bytes = None if wants_8_bits else _decode_low_bytes(path, image)
        ImageOps.exif_transpose(image, in_place=True)
        if low_bytes is not None:
            return np.asarray(image)[..., :3].astype(np.uint16) << 8 | low_bytes
        if image.mode.startswith(("I", "F")):
            return np.asarray(image)
        is_grey = not is_colour(shape) or image.mode in ("1", "L", "LA")
        return flatten(image, "L" if is_grey else "RGB")


def _decode_odd_tiff(path: Path) -> Array | None:
    """Of the kinds that Pillow refuses or misreads, such as doubles, or floats in colour."""
    from tifffile import PLANARCONFIG, TiffFile

    with path.open("rb") as file:
        if file.read(2) not in (b"II", b"MM"):  # whatever it is called, it is no TIFF
            return None
    with TiffFile(path) as tiff:
        page = tiff.pages.first
        kind = page.dtype.str[1:] if page.dtype else ""
        if page.samplesperpixel == 1:
            is_odd = kind in ("f2", "f8", "u4", "i8", "u8")
        else:
            is_planar = page.planarconfig == PLANARCONFIG.SEPARATE
            is_odd = kind != "u1" and (kind != "u2" or is_planar)
        if not is_odd:
            return None
        _check_size(path, (page.imagewidth, page.imagelength), is_jpeg=False)
        if page.samplesperpixel not in (1, 3, 4) or page.imagedepth > 1:
            raise ValueError("it is neither grey nor RGB")
        return np.asarray(move_channels_last(page.asarray()[None], path)[0])


def _decode_low_bytes(path: Path, image: ImageFile) -> Array | None:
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


def _check_size(path: Path, size: tuple[int, int], is_jpeg: bool) -> None:
    pixels_max = _JPEG_PIXELS_MAX if is_jpeg else _PIXELS_MAX
    if size[0] * size[1] > pixels_max or max(size) > SIDE_PIXELS_MAX:
        raise _too_large(path, show_shape(size))


def _too_large(path: Path, pixels: str) -> LearningError:
    return LearningError(
        f"{path} has {pixels} pixels, and an image may have {_PIXELS_MAX // 10**6} million "
        f"(a JPEG {_JPEG_PIXELS_MAX // 10**6} million), {SIDE_PIXELS_MAX:,} to a side; "
        "scale it down"
    )
