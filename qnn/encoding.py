"""Turns images into the amplitudes of a quantum state."""

import jax
import numpy as np

from qnn.arrays import Array, Floats
from qnn.spec import Spec

_BLOCK_SAMPLES = 1024  # converted at a time, so that no large temporary is made


class Encoder:
    def __init__(self, spec: Spec, reference_images: Array) -> None:
        """The `mean` encoding takes its mean from the reference set, which every member holds."""
        qubits = spec.circuit.qubits
        _, height, width = reference_images.shape
        self._size = 2**qubits
        self._rows = _resizing(height, 2 ** (qubits - qubits // 2), spec.antialias)
        self._columns = _resizing(width, 2 ** (qubits // 2), spec.antialias).T
        centres = {"vanilla": 0.0, "half": 127.5, "mean": reference_images.mean(axis=0)}
        self._centre = _quantise(np.asarray(centres[spec.encoding]), bits=8)

    def __call__(self, images: Array) -> Floats:
        states = np.empty((len(images), self._size), np.float32)
        for start in range(0, len(images), _BLOCK_SAMPLES):
            block = slice(start, start + _BLOCK_SAMPLES)
            resized = self._rows @ (images[block] - self._centre) @ self._columns
            states[block] = _normalise(resized.reshape(-1, self._size))
        return states


def _resizing(old: int, new: int, antialias: bool) -> Array:
    """Bilinear resizing along one axis, as a matrix."""
    identity = np.eye(old, dtype=np.float32)
    return _quantise(np.asarray(jax.image.resize(identity, (new, old), "bilinear", antialias)), bits=17)


def _quantise(values: Array, bits: int) -> Array:
    """With so few bits the products are exact, and every BLAS gives the same states."""
    return np.asarray(np.round(values.astype(np.float64) * 2**bits) / 2**bits)


def _normalise(vectors: Array) -> Array:
    """A vector of zeros is no state, so it becomes the uniform one."""
    vectors[~vectors.any(axis=1)] = 1
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors
