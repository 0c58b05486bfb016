"""A network's predictions, loss and gradients, compiled once and run in chunks."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from qnn.arrays import Array, Floats, Mask
from qnn.networks.base import Network


def in_chunks(chunk_size: int, *arrays: Array) -> Iterator[list[Array]]:
    """Sizes are powers of two, padded with zeros, so that few shapes are ever compiled."""
    count = len(arrays[0])
    size = min(chunk_size, 1 << max(count - 1, 0).bit_length())
    for start in range(0, count, size):
        chunk = [array[start : start + size] for array in arrays]
        if missing := size - len(chunk[0]):
            chunk = [np.pad(a, [(0, missing)] + [(0, 0)] * (a.ndim - 1)) for a in chunk]
        yield chunk


def map_chunks(function: Callable[[Array], jax.Array], chunk_size: int, inputs: Array) -> Floats:
    parts = [function(chunk) for (chunk,) in in_chunks(chunk_size, inputs)]
    return np.concatenate(parts)[: len(inputs)]


class Model:
    def __init__(self, network: Network, class_count: int, error_max: float | None = None) -> None:
        """With `error_max`, all samples whose prediction is further off than that pull equally
        hard, so that none stands out in a gradient."""
        self.network = network
        self.class_count = class_count
        self._error_max = error_max
        self._all_classes = np.ones(class_count, bool)
        self._log_chances = jax.jit(lambda *given: jax.nn.log_softmax(network.forward(*given)))
        self._gradient_and_loss = jax.jit(jax.grad(self._objective, has_aux=True))
        self._clipped_sum = jax.jit(self._sum_clipped_gradients)

    def log_probabilities(self, parameters: Floats, inputs: Floats) -> Floats:
        """The log of each class's probability, as [sample, class]."""
        return map_chunks(
            lambda x: self._log_chances(parameters, x), self.network.chunk_size, inputs
        )

    def loss_and_gradient(
        self, parameters: Floats, inputs: Floats, labels: Array, mask: Mask | None = None
    ) -> tuple[float, Floats]:
        """Mean cross-entropy over the classes in `mask` and the sample's own, and its gradient."""
        mask = self._all_classes if mask is None else mask
        weights = np.full(len(inputs), 1 / len(inputs), np.float32)
        loss, gradient = 0.0, np.zeros_like(parameters)
        for chunk in in_chunks(self.network.chunk_size, inputs, labels.astype(np.int32), weights):
            chunk_gradient, chunk_loss = self._gradient_and_loss(parameters, *chunk, mask)
            loss += float(chunk_loss)
            gradient += np.asarray(chunk_gradient)
        return loss, gradient

    def sum_clipped_gradients(
        self, parameters: Floats, inputs: Floats, labels: Array, mask: Mask
    ) -> Floats:
        """The sum of each sample's own gradient, cut to a length of at most 1."""
        total, weights = np.zeros_like(parameters), np.ones(len(inputs), np.float32)
        for chunk in in_chunks(self.network.chunk_size, inputs, labels.astype(np.int32), weights):
            total += np.asarray(self._clipped_sum(parameters, *chunk, mask))
        return total

    def _objective(
        self,
        parameters: jax.Array,
        inputs: jax.Array,
        labels: jax.Array,
        weights: jax.Array,
        mask: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Returns (what to differentiate, the plain loss)."""
        truth = jax.nn.one_hot(labels, self.class_count)
        logits = jnp.where(mask | (truth > 0), self.network.forward(parameters, inputs), -1e9)
        log_chances = jax.nn.log_softmax(logits)
        losses = -weights * (truth * log_chances).sum(axis=1)
        if self._error_max is None:
            return losses.sum(), losses.sum()
        errors = jnp.linalg.norm(jax.lax.stop_gradient(jnp.exp(log_chances) - truth), axis=1)
        return (losses / jnp.maximum(errors, self._error_max)).sum(), losses.sum()

    def _sum_clipped_gradients(
        self,
        parameters: jax.Array,
        inputs: jax.Array,
        labels: jax.Array,
        weights: jax.Array,
        mask: jax.Array,
    ) -> jax.Array:
        each = jax.vmap(jax.grad(self._objective, has_aux=True), (None, 0, 0, 0, None))
        gradients, _ = each(parameters, inputs[:, None], labels[:, None], weights[:, None], mask)
        lengths = jnp.linalg.norm(gradients, axis=1, keepdims=True)
        return jnp.sum(gradients / jnp.maximum(lengths, 1), axis=0)
