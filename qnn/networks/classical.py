"""Classical networks to compare with: the paper's CNN, and one about the size of a circuit."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from bqfl.qnn.arrays import Floats

Shape = tuple[int, ...]


class _Layers:
    """A kernel of each shape, followed by a bias for each of its outputs."""

    angle_count = 0

    def __init__(self, class_count: int, *kernels: Shape) -> None:
        self._class_count = class_count
        self._kernels = kernels

    def initialise(self, seed: int) -> Floats:
        random, parts = np.random.default_rng(seed), []
        for shape in self._kernels:
            spread = math.sqrt(2 / math.prod(shape[:-1]))
            parts += [random.normal(0, spread, math.prod(shape)), np.zeros(shape[-1])]
        return np.concatenate(parts).astype(np.float32)

    def get_readout(self, parameters: Floats) -> Floats:
        units, outputs = self._kernels[-1]
        return parameters[-(units + 1) * outputs :].reshape(-1, outputs)[:, : self._class_count]

    def _unpack(self, parameters: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        sizes = [size for shape in self._kernels for size in (math.prod(shape), shape[-1])]
        parts = jax.lax.split(parameters, sizes)
        return [(parts[2 * i].reshape(s), parts[2 * i + 1]) for i, s in enumerate(self._kernels)]


class PerceptronNetwork(_Layers):
    """One hidden layer, on the same inputs as a circuit."""

    chunk_size = 64

    def __init__(self, input_size: int, hidden_units: int, class_count: int) -> None:
        super().__init__(class_count, (input_size, hidden_units), (hidden_units, class_count))

    def forward(self, parameters: jax.Array, inputs: jax.Array) -> jax.Array:
        (first, first_bias), (second, second_bias) = self._unpack(parameters)
        scaled = inputs * math.sqrt(inputs.shape[1])  # a unit vector, to values of unit size
        return jnp.dot(jnp.tanh(scaled @ first + first_bias), second) + second_bias


class ConvolutionalNetwork(_Layers):
    """On grey 28 x 28 images it has the paper's 1,663,370 parameters, ten outputs included."""

    chunk_size = 64

    def __init__(self, image_shape: Shape, class_count: int) -> None:
        (height, width), channels = image_shape[:2], math.prod(image_shape[2:])
        flat = (height // 4) * (width // 4) * 64
        super().__init__(
            class_count,
            (5, 5, channels, 32),
            (5, 5, 32, 64),
            (flat, 512),
            (512, max(10, class_count)),
        )

    def forward(self, parameters: jax.Array, inputs: jax.Array) -> jax.Array:
        *convolutions, (dense, dense_bias), (last, last_bias) = self._unpack(parameters)
        maps = inputs.reshape(*inputs.shape[:3], -1)
        for kernel, bias in convolutions:
            layout = "NHWC", "HWIO", "NHWC"
            maps = jax.lax.conv_general_dilated(
                maps, kernel, (1, 1), "SAME", dimension_numbers=layout
            )
            maps = jax.nn.relu(_pool(maps) + bias)
        hidden = jax.nn.relu(maps.reshape(len(maps), -1) @ dense + dense_bias)
        return (jnp.dot(hidden, last) + last_bias)[:, : self._class_count]


def _pool(maps: jax.Array) -> jax.Array:
    """The maximum of each 2 x 2 patch. A reshape differentiates faster than a window."""
    count, height, width, channels = maps.shape
    even = maps[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(count, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
