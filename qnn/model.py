"""A classifier over one flat float32 vector of parameters, compiled once and run in chunks."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from qnn.arrays import Array, Floats, Mask

Forward = Callable[[jax.Array, jax.Array], jax.Array]  # (parameters, inputs) -> logits


class Model:
    def __init__(self, forward: Forward, class_count: int, chunk_size: int) -> None:
        """`chunk_size` bounds the samples in flight, so that memory does not grow with a batch."""

        def loss(
            parameters: jax.Array,
            inputs: jax.Array,
            labels: jax.Array,
            weights: jax.Array,
            mask: jax.Array,
        ) -> jax.Array:
            log_chances = jax.nn.log_softmax(jnp.where(mask, forward(parameters, inputs), -1e9))
            return -(weights[:, None] * jax.nn.one_hot(labels, class_count) * log_chances).sum()

        self.class_count = class_count
        self._chunk_size = chunk_size
        self._all_classes = np.ones(class_count, bool)
        self._log_chances = jax.jit(lambda *arguments: jax.nn.log_softmax(forward(*arguments)))
        self._loss_and_gradient = jax.jit(jax.value_and_grad(loss))

    def log_probabilities(self, parameters: Floats, inputs: Floats) -> Floats:
        """The log of each class's probability, as [sample, class]."""
        parts = [self._log_chances(parameters, chunk) for (chunk,) in self._chunks(inputs)]
        return np.concatenate(parts)[: len(inputs)]

    def loss_and_gradient(
        self, parameters: Floats, inputs: Floats, labels: Array, mask: Mask | None = None
    ) -> tuple[float, Floats]:
        """Mean cross-entropy over the classes in `mask`, and its gradient."""
        mask = self._all_classes if mask is None else mask
        weights = np.full(len(inputs), 1 / len(inputs), np.float32)
        loss, gradient = 0.0, np.zeros_like(parameters)
        for chunk in self._chunks(inputs, labels.astype(np.int32), weights):
            chunk_loss, chunk_gradient = self._loss_and_gradient(parameters, *chunk, mask)
            loss += float(chunk_loss)
            gradient += np.asarray(chunk_gradient)
        return loss, gradient

    def _chunks(self, *arrays: Array) -> Iterator[list[Array]]:
        """Sizes are powers of two, padded with zeros, so that few shapes are ever compiled."""
        count = len(arrays[0])
        size = min(self._chunk_size, 1 << (count - 1).bit_length())
        for start in range(0, count, size):
            chunk = [array[start : start + size] for array in arrays]
            if missing := size - len(chunk[0]):
                chunk = [np.pad(a, [(0, missing)] + [(0, 0)] * (a.ndim - 1)) for a in chunk]
            yield chunk
