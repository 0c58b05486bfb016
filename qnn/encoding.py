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
        centres = {"vanilla": 0.0, "half": 0.5, "mean": reference_images.mean(axis=0) / 255}
        self._centre = np.asarray(centres[spec.encoding], np.float32)

    def __call__(self, images: Array) -> Floats:
        states = np.empty((len(images), self._size), np.float32)
        for start in range(0, len(images), _BLOCK_SAMPLES):
            block = slice(start, start + _BLOCK_SAMPLES)
            pixels = images[block].astype(np.float32) / 255 - self._centre
            states[block] = _normalise(
                (self._rows @ pixels @ self._columns).reshape(-1, self._size)
            )
        return states


def _resizing(old: int, new: int, antialias: bool) -> Floats:
    """Bilinear resizing along one axis, as a matrix."""
    identity = np.eye(old, dtype=np.float32)
    return np.asarray(jax.image.resize(identity, (new, old), "bilinear", antialias))


def _normalise(vectors: Array) -> Array:
    """A vector of zeros is no state, so it becomes the uniform one."""
    vectors[~vectors.any(axis=1)] = 1
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors
