"""Images as arrays, and how they are made to fit a task."""

from pathlib import Path

import numpy as np
from PIL import Image

from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.data.limits import MEMORY_BYTES_MAX
from bqfl.qnn.errors import LearningError

_BLOCK_VALUES = 1 << 20  # converted at a time, so that no large temporary is made


def fit_images(inputs: Array, shape: tuple[int, ...], path: Path | str) -> Array:
    """Rows of pixels are folded. Any other table comes back as it is."""
    if not is_image(inputs.shape[1:]):
        is_flat = inputs.shape[1] == shape[0] * shape[1]
        return to_pixels(inputs.reshape(-1, *shape), path) if is_flat else inputs
    count_max = MEMORY_BYTES_MAX // (shape[0] * shape[1])
    if len(inputs) > count_max:
        raise LearningError(f"{path} has {len(inputs):,} images; give {count_max:,} or fewer")
    resized = (resize(Image.fromarray(image), shape) for image in inputs)
    return np.fromiter(resized, np.dtype((np.uint8, shape)), len(inputs))


def resize(image: Image.Image, shape: tuple[int, ...]) -> Array:
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def to_pixels(values: Array, path: Path | str) -> Array:
    if values.dtype == np.uint8:
        return values
    if values.min() < 0 or values.max() > 255:
        raise LearningError(f"{path} has pixels outside 0 to 255; scale them to that, or to 0 to 1")
    scale, pixels = 255.0 if values.max() <= 1 else 1.0, np.empty(values.shape, np.uint8)
    step = max(1, _BLOCK_VALUES // values[0].size)
    for start in range(0, len(values), step):
        pixels[start : start + step] = np.round(values[start : start + step] * scale)
    return pixels
