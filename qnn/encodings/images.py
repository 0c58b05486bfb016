"""Turns images into vectors with one value for each amplitude."""

import math
from collections.abc import Callable

import jax
import numpy as np

from bqfl.qnn.arrays import Array, is_colour
from bqfl.qnn.encodings.scaling import get_scaling
from bqfl.qnn.spec import Inputs

_CONSTANT_LEVEL = 64  # the constant weighs as much as a whole image of this grey


def make_image_mapping(inputs: Inputs, reference: Array) -> Callable[[Array], Array]:
    height, width = reference.shape[1:3]
    rows = _get_resizing(height, 2 ** (inputs.qubits - inputs.qubits // 2), inputs.antialias)
    columns = _get_resizing(width, 2 ** (inputs.qubits // 2), inputs.antialias).T
    centres = {"vanilla": 0.0, "half": 127.5, "mean": get_scaling(inputs, reference)[0]}
    centre = _quantise(np.asarray(centres[inputs.encoding]), bits=8)
    if not is_colour(reference.shape[1:]):
        return lambda images: rows @ (images - centre) @ columns
    return lambda images: _make_mosaic(rows @ np.moveaxis(images - centre, 3, 1) @ columns)


def _make_mosaic(planes: Array) -> Array:
    """Each place keeps one colour, as on a camera's sensor, so colour takes no more qubits.

    One place holds a constant. Without it, normalising would make brown orange, and grey white.
    """
    rows, columns = np.indices(planes.shape[2:])
    vectors = planes[:, rows % 2 + columns % 2, rows, columns].reshape(len(planes), -1)
    vectors[:, 1] = _CONSTANT_LEVEL * math.sqrt(rows.size)  # in place of a green
    return vectors


def _get_resizing(old: int, new: int, antialias: bool) -> Array:
    """Bilinear resizing along one axis, as a matrix."""
    identity = np.eye(old, dtype=np.float32)
    matrix = np.asarray(jax.image.resize(identity, (new, old), "bilinear", antialias))
    return _quantise(matrix, bits=17)


def _quantise(values: Array, bits: int) -> Array:
    """With so few bits the products are exact, and every BLAS gives the same states."""
    return np.asarray(np.round(values.astype(np.float64) * 2**bits) / 2**bits)
