"""Turns images and table rows into the amplitudes of a quantum state."""

import math
from collections.abc import Callable

import numpy as np

from bqfl.qnn.arrays import Array, Floats, is_image
from bqfl.qnn.encodings.images import make_image_mapping
from bqfl.qnn.encodings.scaling import get_scaling
from bqfl.qnn.spec import Convolutional, Inputs, Spec

Encoder = Callable[[Array], Floats]

_BLOCK_SAMPLES = 256  # converted at a time, so that no large temporary is made
_CONSTANT_WEIGHT = 3.0  # against a typical row's length
_DEVIATIONS_MAX = 1e6  # keeps an absurd value from overflowing


def make_encoder(spec: Spec, reference: Array) -> Encoder:
    """Means and spreads come from the spec or the reference set, which all nodes share."""
    if isinstance(spec.network, Convolutional):
        return lambda images: (images / 255).astype(np.float32)
    make = make_image_mapping if is_image(reference.shape[1:]) else _make_row_mapping
    to_vectors, size = make(spec.inputs, reference), 2**spec.inputs.qubits

    def encode(samples: Array) -> Floats:
        states = np.empty((len(samples), size), np.float32)
        for start in range(0, len(samples), _BLOCK_SAMPLES):
            vectors = to_vectors(samples[start : start + _BLOCK_SAMPLES]).reshape(-1, size)
            vectors[~vectors.any(axis=1)] = 1  # zeros are no state, so they become the uniform one
            states[start : start + len(vectors)] = vectors / np.linalg.norm(
                vectors, axis=1, keepdims=True
            )
        return states

    return encode


def _make_row_mapping(inputs: Inputs, reference: Array) -> Callable[[Array], Array]:
    """Standardises each feature, and fills the spare amplitudes with a constant.

    Normalising would lose a row's length, but its size against the constant keeps it.
    """
    features, size = reference.shape[1], 2**inputs.qubits
    mean, spread = get_scaling(inputs, reference)
    kept = min(features, size - 1)
    constant = _CONSTANT_WEIGHT * math.sqrt(kept / (size - kept))

    def to_vectors(rows: Array) -> Array:
        standard = ((rows - mean) / spread).clip(-_DEVIATIONS_MAX, _DEVIATIONS_MAX)
        if features > kept:  # neighbouring features share an amplitude
            starts = np.arange(kept) * features // kept
            standard = np.add.reduceat(standard, starts, axis=1) * math.sqrt(kept / features)
        return np.pad(standard, [(0, 0), (0, size - kept)], constant_values=constant)

    return to_vectors
