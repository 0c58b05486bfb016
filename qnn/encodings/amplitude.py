"""Turns images and table rows into the amplitudes of a quantum state."""

from collections.abc import Callable

import numpy as np

from bqfl.qnn.arrays import Array, Floats, is_image
from bqfl.qnn.encodings.images import make_image_mapping
from bqfl.qnn.encodings.rows import make_row_mapping
from bqfl.qnn.spec import Convolutional, Spec

Encoder = Callable[[Array], Floats]

_BLOCK_SAMPLES = 256  # converted at a time, so that no large temporary is made


def make_encoder(spec: Spec, reference: Array) -> Encoder:
    """The scaling comes from the spec or the reference set, which all nodes share."""
    if isinstance(spec.network, Convolutional):
        return lambda images: (images / 255).astype(np.float32)
    make = make_image_mapping if is_image(reference.shape[1:]) else make_row_mapping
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
