"""Workers send the gradient of one batch. Validators compare it with the one they expect."""

import functools
import math

import numpy as np

from bqfl.qnn.arrays import Array, Floats, Mask, dot, norm
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.base import Assessment, Contribution
from bqfl.qnn.methods.blur import Blur
from bqfl.qnn.model import Model
from bqfl.qnn.spec import Spec

# Late in training one misread sample would dominate a gradient, and could be rebuilt from it (see
# `inversion.py`). So no sample pulls harder than one with this error, and noise covers the rest.
ERROR_MAX = 0.1

_NORM_MULTIPLE_MAX = 10  # of the expected norm; honest updates stay under 3
_BENEFIT_OF_DOUBT = 0.25


class GradientStrategy:
    """`grad`: one batch's gradient at the shared model, from which the chain takes an Adam step."""

    def __init__(self, spec: Spec, model: Model, shard: Samples, reference: Samples) -> None:
        self._spec = spec
        self._model = model
        self._shard = shard
        self._blur = Blur(spec, model.network)
        self._by_class = [reference.take(reference.labels == c) for c in range(model.class_count)]
        # Workers share classes, so one round's assessments share most of their work.
        self._class_gradient = functools.lru_cache(2 * model.class_count)(self._compute_gradient)

    def get_origin(self, parameters: Floats) -> Floats:
        return np.zeros_like(parameters)

    def warm_up(self, parameters: Floats) -> None:
        usual = min(self._spec.batch_size, len(self._shard.labels), self._model.network.chunk_size)
        self._model.loss_and_gradient(parameters, *self._shard.take(slice(usual)))

    def draw_batch(self, random: np.random.Generator) -> Array:
        """Rows of the shard."""
        count = len(self._shard.labels)
        return random.choice(count, min(count, self._spec.batch_size), replace=False)

    def train(
        self, parameters: Floats, held: Mask, memory: bytes, random: np.random.Generator
    ) -> Contribution:
        batch, mask = self._shard.take(self.draw_batch(random)), get_mask(held)
        loss, gradient = self._model.loss_and_gradient(parameters, *batch, mask)
        counts = np.bincount(batch.labels, minlength=len(held))
        spread = self._spec.blur / len(batch.labels)
        loss, gradient = self._blur.add(loss, gradient, parameters, spread, random)
        # A masked class has nothing to hide, and Adam would follow the noise in full steps.
        self._model.network.get_readout(gradient)[:, ~mask & (counts == 0)] = 0
        return Contribution(gradient, counts, loss)

    def assess(
        self, parameters: Floats, held: Mask, values: Floats, label_counts: Array
    ) -> Assessment:
        """The cosine with the gradient of reference samples in the same mix of classes.

        Both are taken in units of one sample's pull, in which chance keeps its size all through
        training. Otherwise it would outgrow the allowance for it, and look like poison.
        """
        pulls = self._blur.get_pulls(parameters)
        expected = self._get_expected(parameters, held, label_counts) / pulls
        sent_length, values = norm(values), values / pulls
        signal, length = norm(expected), norm(values)
        noise = self._get_noise(len(values), label_counts)
        tolerance = self._spec.tolerance
        usual = math.hypot(signal, noise, tolerance)
        if not 0 < length <= _NORM_MULTIPLE_MAX * usual:
            return Assessment(-1.0, usual)
        cosine = dot(expected, values) / (max(length, noise) * math.hypot(signal, tolerance) or 1)
        # Honest cosines fall to zero once the model fits the reference set, or the worker's shard.
        pull = min(signal, math.sqrt(max(length**2 - noise**2, 0)))
        doubt = 1 - (pull / math.hypot(pull, noise, tolerance)) ** 2
        trust = (signal / (math.hypot(signal, tolerance) or 1)) ** 2
        quality = min(1.0, trust * cosine + _BENEFIT_OF_DOUBT * doubt)
        # Poison can hide at right angles to the expected gradient, so a poor score buys less room.
        room = usual * max(quality, _BENEFIT_OF_DOUBT)
        return Assessment(quality, room * sent_length / length)

    def _get_noise(self, size: int, label_counts: Array) -> float:
        """The length of what chance alone puts in an honest update."""
        return max(self._spec.blur, 1) * math.sqrt(size) / int(label_counts.sum())

    def _get_expected(self, parameters: Floats, held: Mask, label_counts: Array) -> Array:
        key = parameters.tobytes(), get_mask(held).tobytes()
        expected = np.zeros(len(parameters))
        for label in np.flatnonzero(label_counts):
            expected += label_counts[label] / label_counts.sum() * self._class_gradient(label, *key)
        return expected

    def _compute_gradient(self, label: int, parameters: bytes, mask: bytes) -> Floats:
        return self._model.loss_and_gradient(
            np.frombuffer(parameters, np.float32), *self._by_class[label], np.frombuffer(mask, bool)
        )[1]


def get_mask(held: Mask) -> Mask:
    """A class that nobody trains is left out of the loss, or the model would unlearn it."""
    return held if held.any() else ~held
