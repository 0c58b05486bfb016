"""A network's predictions, loss and gradients, compiled once and run in chunks."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from bqfl.qnn.arrays import Array, Floats, Mask
from bqfl.qnn.networks.base import Network

_NO_LABEL = -1  # marks the samples that only pad a chunk


# Freeing one large block teaches glibc to keep smaller ones. Otherwise each call hands its working
# memory back to the kernel, and faulting it in again takes as long as the arithmetic.
np.empty(30 << 20, np.uint8)


def _round_up(count: int) -> int:
    """Chunks are powers of two in size, so that few shapes are ever compiled."""
    return 1 << max(count - 1, 0).bit_length()


def _in_chunks(size: int, array: Array, padding: int = 0) -> Iterator[Array]:
    for start in range(0, len(array), size):
        chunk = array[start : start + size]
        if missing := size - len(chunk):
            chunk = np.concatenate(
                [chunk, np.full((missing, *chunk.shape[1:]), padding, chunk.dtype)]
            )
        yield chunk


def map_chunks(function: Callable[[Array], jax.Array], chunk_size: int, inputs: Array) -> Floats:
    parts = [
        function(chunk) for chunk in _in_chunks(min(chunk_size, _round_up(len(inputs))), inputs)
    ]
    return np.concatenate(parts)[: len(inputs)]


class Model:
    """A network with its loss: what a strategy trains. It holds no parameters of its own."""

    def __init__(self, network: Network, class_count: int, error_max: float | None = None) -> None:
        """With `error_max`, all samples whose prediction is further off than that pull equally
        hard, so that none stands out in a gradient."""
        self.network = network
        self.class_count = class_count
        self._error_max = error_max
        self._all_classes = np.ones(class_count, bool)
        self._log_chances = jax.jit(lambda *given: jax.nn.log_softmax(network.forward(*given)))
        self._gradient_and_loss = jax.jit(self._append_loss_to_gradient)
        self._clipped_sum = jax.jit(self._sum_clipped_gradients)

    def log_probabilities(self, parameters: Floats, inputs: Floats) -> Floats:
        """The log of each class's probability, as [sample, class]."""
        return map_chunks(
            lambda x: self._log_chances(parameters, x), self.network.chunk_size, inputs
        )

    def loss_and_gradient(
        self,
        parameters: Floats,
        inputs: Floats,
        labels: Array,
        mask: Mask | None = None,
        padded_to: int = 0,
    ) -> tuple[float, Floats]:
        """Mean cross-entropy over the classes in `mask` and the sample's own, and its gradient.

        A short batch that is `padded_to` the usual size needs no compilation of its own.
        """
        mask = self._all_classes if mask is None else mask
        total = self._add_up(self._gradient_and_loss, parameters, inputs, labels, mask, padded_to)
        mean = total / np.float32(len(inputs))
        return float(mean[-1]), mean[:-1]

    def sum_clipped_gradients(
        self, parameters: Floats, inputs: Floats, labels: Array, mask: Mask
    ) -> Floats:
        """The sum of each sample's own gradient, cut to a length of at most 1."""
        if not len(inputs):
            return np.zeros_like(parameters)
        return self._add_up(self._clipped_sum, parameters, inputs, labels, mask)

    def _add_up(
        self,
        function: Callable[..., jax.Array],
        parameters: Floats,
        inputs: Floats,
        labels: Array,
        mask: Mask,
        padded_to: int = 0,
    ) -> Floats:
        size = min(self.network.chunk_size, _round_up(max(len(inputs), padded_to)))
        chunks = zip(
            _in_chunks(size, inputs),
            _in_chunks(size, labels.astype(np.int32), _NO_LABEL),
            strict=True,
        )
        sums = (np.asarray(function(parameters, *chunk, mask)) for chunk in chunks)
        return functools.reduce(np.add, sums)

    def _objective(
        self, parameters: jax.Array, inputs: jax.Array, labels: jax.Array, mask: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns (what to differentiate, the plain loss), each summed over the samples."""
        truth = jax.nn.one_hot(labels, self.class_count)
        logits = jnp.where(mask | (truth > 0), self.network.forward(parameters, inputs), -1e9)
        log_chances = jax.nn.log_softmax(logits)
        losses = -(truth * log_chances).sum(axis=1)
        if self._error_max is None:
            return losses.sum(), losses.sum()
        errors = jnp.linalg.norm(jax.lax.stop_gradient(jnp.exp(log_chances) - truth), axis=1)
        return (losses / jnp.maximum(errors, self._error_max)).sum(), losses.sum()

    def _append_loss_to_gradient(self, *given: jax.Array) -> jax.Array:
        """One array, since each costs as much to fetch as a small circuit does to run."""
        return jnp.append(*jax.grad(self._objective, has_aux=True)(*given))

    def _sum_clipped_gradients(
        self, parameters: jax.Array, inputs: jax.Array, labels: jax.Array, mask: jax.Array
    ) -> jax.Array:
        each = jax.vmap(jax.grad(self._objective, has_aux=True), (None, 0, 0, None))
        gradients, _ = each(parameters, inputs[:, None], labels[:, None], mask)
        lengths = jnp.linalg.norm(gradients, axis=1, keepdims=True)
        return jnp.sum(gradients / jnp.maximum(lengths, 1), axis=0)
