"""A network's predictions, loss and gradients, compiled once and run in chunks."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from bqfl.qnn.arrays import Array, Floats, Mask
from bqfl.qnn.networks.base import Network
from bqfl.qnn.spec import Loss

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

    def __init__(
        self,
        network: Network,
        class_count: int,
        error_max: float | None = None,
        loss: Loss | None = None,
    ) -> None:
        """With `error_max`, all samples whose prediction is further off than that pull equally
        hard, so that none stands out in a gradient.

        With `loss`, the log of each class's size is added to its logit (Menon et al., 2021). The
        network then need not learn that a class is rare, and without them it predicts as if all
        were as common. No sample has a weight, so a rare one pulls no harder than any other.
        """
        self.network = network
        self.class_count = class_count
        self._error_max = error_max
        self._loss = loss
        self._all_classes = np.ones(class_count, bool)
        self._log_chances = jax.jit(lambda *given: jax.nn.log_softmax(self._get_logits(*given)))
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

        The gradient includes any decay. A short batch that is `padded_to` the usual size needs no
        compilation of its own.
        """
        mask = self._all_classes if mask is None else mask
        total = self._add_up(self._gradient_and_loss, parameters, inputs, labels, mask, padded_to)
        mean = total / np.float32(len(inputs))
        gradient = mean[:-1]
        if self._loss and self._loss.decay:
            get_readout = self.network.get_readout
            get_readout(gradient)[:] += np.float32(self._loss.decay) * get_readout(parameters)
        return float(mean[-1]), gradient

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

    def _get_logits(self, parameters: jax.Array, inputs: jax.Array) -> jax.Array:
        logits = self.network.forward(parameters, inputs)
        if not self._loss:
            return logits
        sizes = np.array(self._loss.class_sizes, np.float32)
        return logits + np.log(sizes / sizes.max())

    def _objective(
        self, parameters: jax.Array, inputs: jax.Array, labels: jax.Array, mask: jax.Array
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        """Returns (what to differentiate, (the plain loss, each sample's error)). The first two
        are summed over the samples."""
        truth = jax.nn.one_hot(labels, self.class_count)
        logits = jnp.where(mask | (truth > 0), self._get_logits(parameters, inputs), -1e9)
        log_chances = jax.nn.log_softmax(logits)
        losses = -(truth * log_chances).sum(axis=1)
        errors = jnp.linalg.norm(jax.lax.stop_gradient(jnp.exp(log_chances) - truth), axis=1)
        limit = self._error_max
        pulling = losses if limit is None else losses / jnp.maximum(errors, limit)
        return pulling.sum(), (losses.sum(), errors)

    def _append_loss_to_gradient(self, *given: jax.Array) -> jax.Array:
        """One array, since each costs as much to fetch as a small circuit does to run."""
        gradient, (loss, _) = jax.grad(self._objective, has_aux=True)(*given)
        return jnp.append(gradient, loss)

    def _sum_clipped_gradients(
        self, parameters: jax.Array, inputs: jax.Array, labels: jax.Array, mask: jax.Array
    ) -> jax.Array:
        each = jax.vmap(jax.grad(self._objective, has_aux=True), (None, 0, 0, None))
        gradients, (_, errors) = each(parameters, inputs[:, None], labels[:, None], mask)
        lengths = jnp.linalg.norm(gradients, axis=1, keepdims=True)
        # If slight errors pulled as hard as grave ones, the common classes would win.
        room = jnp.clip(errors, 1e-12, 1) if self._loss else 1
        return jnp.sum(gradients / jnp.maximum(lengths / room, 1), axis=0)
