"""Workers send their parameters after local steps. Validators measure those parameters' loss."""

import functools
import itertools
import math
from collections.abc import Iterator

import jax
import numpy as np
import optax

from qnn.arrays import Array, Floats, Mask, dot, norm
from qnn.data.samples import Samples
from qnn.model import Model
from qnn.spec import Spec
from qnn.strategies.base import Assessment, Contribution

_SKILL_MIN = 0.15  # on a scale from guessing (0) to always right (1)
_SMALL_STEP = 0.5  # root mean square; angles that move further make another circuit


class AveragingStrategy:
    def __init__(self, spec: Spec, model: Model, shard: Samples, reference: Samples) -> None:
        self._spec = spec
        self._model = model
        self._shard = shard
        self._reference = reference
        self._optimiser = (optax.sgd if spec.strategy == "classical" else optax.adam)(
            spec.learning_rate
        )
        self._step = jax.jit(self._apply_gradient)
        self._parent_losses = functools.lru_cache(1)(self._compute_parent_losses)

    def get_origin(self, parameters: Floats) -> Floats:
        return parameters

    def train(
        self, parameters: Floats, held: Mask, memory: bytes, random: np.random.Generator
    ) -> Contribution:
        state = self._restore(parameters, memory)
        losses = []
        for batch in self._batches(random):
            loss, gradient = self._model.loss_and_gradient(parameters, *batch)
            stepped, state = self._step(parameters, gradient, state)
            parameters = np.asarray(stepped)
            losses.append(loss)
        counts = np.bincount(self._shard.labels, minlength=self._model.class_count)
        memory = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state))
        return Contribution(parameters, counts, float(np.mean(losses)), memory)

    def assess(
        self, parameters: Floats, held: Mask, values: Floats, label_counts: Array
    ) -> Assessment:
        """How far the loss on the worker's own classes is below a bar.

        A small step need only improve on the parent. A large one must beat guessing, both in loss
        and in telling its own classes apart, because random parameters or swapped labels often
        improve on a parent that was averaged from other classes.
        """
        distance = norm(values.astype(float) - parameters) / math.sqrt(len(values))
        if distance == 0:
            return Assessment(-1.0)
        labels = np.flatnonzero(label_counts)
        shares = label_counts[labels] / label_counts.sum()
        losses, accuracies = self._test(values, labels)
        bar = math.log(self._model.class_count)
        if distance <= _SMALL_STEP:
            bar = max(bar, dot(shares, self._parent_losses(parameters.tobytes())[labels]))
        quality = 1 - dot(shares, losses) / bar
        if distance > _SMALL_STEP / 2 and len(labels) > 1:
            chance = 1 / len(labels)
            quality = min(quality, (dot(shares, accuracies) - chance) / (1 - chance) - _SKILL_MIN)
        return Assessment(max(quality, -1.0))

    def _apply_gradient(
        self, parameters: jax.Array, gradient: jax.Array, state: optax.OptState
    ) -> tuple[jax.Array, optax.OptState]:
        change, state = self._optimiser.update(gradient, state)
        return parameters + change, state

    def _restore(self, parameters: Floats, memory: bytes) -> optax.OptState:
        """As in the paper, a worker keeps its optimiser's state from round to round."""
        leaves, structure = jax.tree.flatten(jax.eval_shape(self._optimiser.init, parameters))
        if not leaves:
            return self._optimiser.init(parameters)
        layout = np.dtype([("", leaf.dtype, leaf.shape) for leaf in leaves])
        record = np.frombuffer(memory or bytes(layout.itemsize), layout)[0]
        return jax.tree.unflatten(structure, record)

    def _batches(self, random: np.random.Generator) -> Iterator[Samples]:
        count, size = len(self._shard.labels), self._spec.batch_size
        steps = self._spec.local_steps or self._spec.local_epochs * math.ceil(count / size)
        epochs = (random.permutation(count) for _ in itertools.count())
        rows = (order[start : start + size] for order in epochs for start in range(0, count, size))
        return map(self._shard.take, itertools.islice(rows, steps))

    def _compute_parent_losses(self, parameters: bytes) -> Array:
        labels = np.arange(self._model.class_count)
        return self._test(np.frombuffer(parameters, np.float32), labels)[0]

    def _test(self, parameters: Floats, labels: Array) -> tuple[Array, Array]:
        """For each label: (the loss, how often it is picked from among `labels`)."""
        samples = self._reference.take(np.isin(self._reference.labels, labels))
        log_chances = self._model.log_probabilities(parameters, samples.inputs)
        picks = labels[log_chances[:, labels].argmax(axis=1)]
        rows = {label: samples.labels == label for label in labels}
        return (
            np.array([-log_chances[own, label].mean() for label, own in rows.items()]),
            np.array([(picks[own] == label).mean() for label, own in rows.items()]),
        )
