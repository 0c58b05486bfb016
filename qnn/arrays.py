"""Names for the arrays that cross module boundaries, and arithmetic that avoids BLAS."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


def is_image(sample_shape: tuple[int, ...]) -> bool:
    """An image is [height, width], or [height, width, 3] in colour. A table's row has one axis."""
    return len(sample_shape) > 1


def is_colour(sample_shape: tuple[int, ...]) -> bool:
    return len(sample_shape) == 3


def dot(first: Array, second: Array) -> float:
    """`np.dot` rounds differently from one BLAS to the next, which would change the model."""
    return float(np.multiply(first, second, dtype=np.float64).sum())


def norm(vector: Array) -> float:
    return math.sqrt(dot(vector, vector))
