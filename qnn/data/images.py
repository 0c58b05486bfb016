"""Reads an image file as a small grey array."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.limits import SIDE_PIXELS_MAX, show_shape
from bqfl.qnn.data.pixels import resize
from bqfl.qnn.errors import LearningError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".pgm", ".tif", ".tiff", ".webp")

# Pillow goes by content, and some of its other formats are decoded before their size is known.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_PIXELS_MAX = 70_000_000
_JPEG_PIXELS_MAX = 120_000_000  # more, since a JPEG can be decoded at an eighth of its size
_DRAFT_SCALE = 16  # a JPEG is decoded at no less than this many times the size wanted


def read_image(path: Path, shape: tuple[int, ...]) -> Array:
    """In grey, upright, and on white where it is transparent."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as image,
        ):
            _check_size(path, image)
            image.draft(None, (_DRAFT_SCALE * max(shape),) * 2)
            ImageOps.exif_transpose(image, in_place=True)
            return resize(_to_grey(image), shape)
    except LearningError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path, "too many") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise LearningError(f"{path} is not a readable image ({error}); replace it") from error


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


def _to_grey(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if not image.has_transparency_data:
        return image.convert("L")
    colours = image if image.mode == "RGBA" else image.convert("RGBA")
    paper = Image.new("L", image.size, "white")
    paper.paste(colours.convert("L"), mask=colours)
    return paper
