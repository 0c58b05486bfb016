"""Workers send their parameters after local steps. Validators measure those parameters' loss."""

import functools
import itertools
import math
from collections.abc import Iterator

import jax
import numpy as np
import optax

from bqfl.qnn.arrays import Array, Floats, Mask, dot, norm
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.base import Assessment, Contribution
from bqfl.qnn.methods.blur import Blur
from bqfl.qnn.model import Model
from bqfl.qnn.spec import Spec

_SKILL_MIN = 0.15
_SKILL_SLIP_MAX = 0.5  # in a small step, which may be busy shedding other classes
_SMALL_STEP = 0.5  # root mean square; angles that move further make another circuit


class AveragingStrategy:
    """`avg` and `classical`: local steps from the shared model, which the chain then averages."""

    def __init__(self, spec: Spec, model: Model, shard: Samples, reference: Samples) -> None:
        self._spec = spec
        self._model = model
        self._shard = shard
        self._batch_size = min(spec.batch_size, len(shard.labels))
        self._reference = reference
        self._blur = Blur(spec, model.network)
        self._optimiser = (optax.sgd if spec.strategy == "classical" else optax.adam)(
            spec.learning_rate
        )
        self._step = jax.jit(self._apply_gradient)
        self._get_parent_log_chances = functools.lru_cache(1)(self._test_parent)

    def get_origin(self, parameters: Floats) -> Floats:
        return parameters

    def warm_up(self, parameters: Floats) -> None:
        _, gradient = self._get_gradient(parameters, self._shard.take(slice(1)))
        self._step(parameters, gradient, self._restore(parameters, b""))

    def train(
        self, parameters: Floats, held: Mask, memory: bytes, random: np.random.Generator
    ) -> Contribution:
        state = self._restore(parameters, memory)
        count, size = len(self._shard.labels), self._batch_size
        steps_per_epoch = math.ceil(count / size)
        steps = self._spec.local_steps or self._spec.local_epochs * steps_per_epoch
        # A sample pulls the same way in each pass, so the round's noise grows as fast.
        spread = self._spec.blur * math.ceil(steps / steps_per_epoch) / math.sqrt(steps) / size
        losses = []
        for batch in itertools.islice(self._batches(random), steps):
            loss, gradient = self._get_gradient(parameters, batch)
            if spread:
                gradient *= len(batch.labels) / size  # or a short batch's samples would stand out
                loss, gradient = self._blur.add(loss, gradient, parameters, spread, random)
            stepped, state = self._step(parameters, gradient, state)
            parameters = np.asarray(stepped)
            losses.append(loss)
        counts = np.bincount(self._shard.labels, minlength=self._model.class_count)
        memory = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state))
        return Contribution(parameters, counts, float(np.mean(losses)), memory)

    def assess(
        self, parameters: Floats, held: Mask, values: Floats, label_counts: Array
    ) -> Assessment:
        """The worse of two measures on the worker's own classes: loss, and telling them apart.

        A small step is held to the parent. A large one must beat guessing, because random
        parameters often improve on a parent that was averaged from other classes.
        """
        distance = norm(values.astype(float) - parameters) / math.sqrt(len(values))
        if distance == 0:
            return Assessment(-1.0)
        is_own = label_counts[self._reference.labels] > 0
        log_chances = self._model.log_probabilities(values, self._reference.inputs[is_own])
        loss, skill = self._measure(log_chances, is_own, label_counts)
        loss_bar, skill_bar = math.log(self._model.class_count), _SKILL_MIN
        if distance <= _SMALL_STEP:
            parents = self._get_parent_log_chances(parameters.tobytes())[is_own]
            parent_loss, parent_skill = self._measure(parents, is_own, label_counts)
            loss_bar, skill_bar = max(loss_bar, parent_loss), min(parent_skill, 0) - _SKILL_SLIP_MAX
        return Assessment(max(min(1 - loss / loss_bar, skill - skill_bar), -1.0))

    def _get_gradient(self, parameters: Floats, batch: Samples) -> tuple[float, Floats]:
        return self._model.loss_and_gradient(parameters, *batch, padded_to=self._batch_size)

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
        return jax.tree.unflatten(structure, [record[name] for name in layout.names or ()])

    def _batches(self, random: np.random.Generator) -> Iterator[Samples]:
        count, size = len(self._shard.labels), self._batch_size
        epochs = (random.permutation(count) for _ in itertools.count())
        rows = (order[start : start + size] for order in epochs for start in range(0, count, size))
        return map(self._shard.take, rows)

    def _test_parent(self, parameters: bytes) -> Floats:
        vector = np.frombuffer(parameters, np.float32)
        return self._model.log_probabilities(vector, self._reference.inputs)

    def _measure(
        self, log_chances: Floats, is_own: Mask, label_counts: Array
    ) -> tuple[float, float]:
        """(loss, skill), in the worker's mix of classes. Skill is 0 for guessing, and at best 1."""
        labels, held = self._reference.labels[is_own], np.flatnonzero(label_counts)
        weights = label_counts[labels] / np.bincount(labels)[labels] / label_counts.sum()
        loss = -dot(weights, log_chances[np.arange(len(labels)), labels])
        accuracy = dot(weights, held[log_chances[:, held].argmax(axis=1)] == labels)
        return loss, (len(held) * accuracy - 1) / (len(held) - 1) if len(held) > 1 else 1.0
