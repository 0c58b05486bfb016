"""Workers send the gradient of one batch. Validators compare it with the one they expect."""

import functools

import numpy as np

from qnn.arrays import Array, Floats, Mask, dot, norm
from qnn.data.samples import Samples
from qnn.model import Model
from qnn.spec import Spec
from qnn.strategies.base import Assessment, Contribution


class GradientStrategy:
    def __init__(self, spec: Spec, model: Model, shard: Samples, reference: Samples) -> None:
        self._batch_size = spec.batch_size
        self._model = model
        self._shard = shard
        self._by_class = [reference.take(reference.labels == c) for c in range(model.class_count)]
        # Workers share classes, so one round's assessments share most of their work.
        self._class_gradient = functools.lru_cache(2 * model.class_count)(self._compute_gradient)

    def train(
        self, parameters: Floats, held: Mask, memory: bytes, random: np.random.Generator
    ) -> Contribution:
        size = len(self._shard.labels)
        batch = self._shard.take(random.choice(size, min(size, self._batch_size), replace=False))
        counts = np.bincount(batch.labels, minlength=self._model.class_count)
        loss, gradient = self._model.loss_and_gradient(parameters, *batch, _mask(held, counts))
        return Contribution(gradient, counts, loss)

    def assess(
        self, parameters: Floats, held: Mask, values: Floats, label_counts: Array
    ) -> Assessment:
        key = parameters.tobytes(), _mask(held, label_counts).tobytes()
        expected = np.zeros(len(parameters))
        for label in np.flatnonzero(label_counts):
            expected += label_counts[label] / label_counts.sum() * self._class_gradient(label, *key)
        lengths = norm(expected) * norm(values)
        return Assessment(dot(expected, values) / lengths if lengths else 0.0, norm(expected))

    def _compute_gradient(self, label: int, parameters: bytes, mask: bytes) -> Floats:
        return self._model.loss_and_gradient(
            np.frombuffer(parameters, np.float32), *self._by_class[label], np.frombuffer(mask, bool)
        )[1]


def _mask(held: Mask, label_counts: Array) -> Mask:
    """A class that nobody trains is left out of the loss, or the model would unlearn it."""
    return held | (label_counts > 0) if held.any() else ~held
