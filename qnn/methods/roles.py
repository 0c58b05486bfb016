"""What a method is handed on a worker, on a validator and on an attacker."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from bqfl.qnn.arrays import Array, Floats, Mask
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.base import Score, Strategy, Update
from bqfl.qnn.methods.blur import Blur
from bqfl.qnn.methods.secret import derive_random
from bqfl.qnn.spec import Spec

if TYPE_CHECKING:
    from bqfl.qnn.methods.ensemble import Ensemble
    from bqfl.qnn.model import Model


class Site:
    """All that one member has for a task, and what it need not work out twice."""

    def __init__(
        self,
        spec: Spec,
        strategy: Strategy,
        model: Model,
        shard: Samples,
        reference: Samples,
        ensemble: Ensemble | None = None,
    ) -> None:
        self.spec = spec
        self.strategy = strategy
        self.model = model
        self.shard = shard
        self.reference = reference
        self.ensemble = ensemble
        self.blur = Blur(spec, model.network)
        self.batch_size = min(spec.batch_size, len(shard.labels))
        # Workers share classes and a parent, so one round's scores share most of their work.
        self.get_class_gradient = functools.lru_cache(2 * model.class_count)(self._differentiate)
        self.get_log_probabilities = functools.lru_cache(1)(self._predict)

    @functools.cached_property
    def density(self) -> Floats:
        assert self.ensemble
        return self.ensemble.mixture.fit(self.shard, self.reference)

    def get_mask(self, held: Mask) -> Mask:
        """A class that nobody trains is left out of the loss, or the model would unlearn it.

        But under a budget, noise hides a rare class from `held`, and others must still oppose it.
        """
        takes_all = self.strategy.has_plain_loss or (self.spec.privacy and self.spec.loss)
        return held if held.any() and not takes_all else np.ones_like(held)

    def _differentiate(self, label: int, parameters: bytes, mask: bytes) -> Floats:
        samples = self.reference.take(self.reference.labels == label)
        return self.model.loss_and_gradient(
            np.frombuffer(parameters, np.float32), *samples, np.frombuffer(mask, bool)
        )[1]

    def _predict(self, parameters: bytes) -> Floats:
        vector = np.frombuffer(parameters, np.float32)
        return self.model.log_probabilities(vector, self.reference.inputs)


class Schedule(NamedTuple):
    """How a worker spends a round."""

    steps: int
    batch_size: int
    passes: int  # over its samples, the last of which may be cut short

    @classmethod
    def of(cls, spec: Spec, sample_count: int) -> Self:
        size = min(spec.batch_size, sample_count)
        per_pass = math.ceil(sample_count / size)
        steps = (spec.local_steps or spec.local_epochs * per_pass) if spec.trains_locally else 1
        return cls(steps, size, math.ceil(steps / per_pass))

    @property
    def samples_per_pass(self) -> int:
        """The mean of the round's gradients has the blur of one batch of this size."""
        return self.steps * self.batch_size // self.passes


class Worker:
    """One worker, for one round.

    `samples` are its own, encoded. `memory` is private, outlives the round and a crash, and has 0
    for any name that is not set. `random` repeats in an identical task, and others cannot guess it.
    """

    def __init__(
        self, site: Site, held: Mask, memory: dict[str, Any], random: np.random.Generator
    ) -> None:
        self.site = site
        self.samples = site.shard
        self.memory: defaultdict[str, Any] = defaultdict(float, memory)
        # A method may send what it draws, from which its generator's other draws can be worked out.
        self.random = derive_random(str(random.bit_generator.state).encode())
        self._secret = random
        self.losses: list[float] = []
        count, is_local = len(site.shard.labels), site.strategy.trains_locally
        self.steps, size, passes = Schedule.of(site.spec, count)
        self.rows = self._draw_rows(count, size)  # of `samples`, for each batch
        labels = site.shard.labels if is_local else site.shard.labels[self.rows[0]]
        self.label_counts = np.bincount(labels, minlength=len(held))
        self._mask = site.get_mask(held)
        # A sample pulls the same way in each pass, so the round's noise grows as fast.
        self._spread = site.spec.blur * passes / math.sqrt(self.steps) / size

    def batches(self) -> Iterator[Samples]:
        """The round's `steps` batches."""
        return map(self.samples.take, self.rows)

    def gradient(self, parameters: Array, batch: Samples) -> Floats:
        """Of the batch's mean loss, with the blur that hides single samples in a round's update.

        Unless the strategy `has_plain_loss`, no sample pulls harder than another that is misread,
        and classes that no worker holds are left out.
        """
        site, parameters = self.site, np.asarray(parameters, np.float32)
        loss, gradient = site.model.loss_and_gradient(
            parameters, *batch, self._mask, padded_to=site.batch_size
        )
        if self._spread:
            gradient *= min(1, len(batch.labels) / site.batch_size)  # or a short batch stands out
            loss, gradient = site.blur.add(loss, gradient, parameters, self._spread, self._secret)
            # A masked class has nothing to hide, and Adam would follow the noise in full steps.
            site.model.network.get_readout(gradient)[:, ~self._mask & (self.label_counts == 0)] = 0
        self.losses.append(loss)
        return gradient

    def _draw_rows(self, count: int, size: int) -> list[Array]:
        if self.steps * size <= count:
            return list(self._secret.choice(count, (self.steps, size), replace=False))
        epochs = (self._secret.permutation(count) for _ in itertools.count())
        rows = (order[start : start + size] for order in epochs for start in range(0, count, size))
        return list(itertools.islice(rows, self.steps))


class Validator:
    """One validator, for one update. `reference` has the samples that all share, encoded."""

    def __init__(self, site: Site, held: Mask) -> None:
        self.site = site
        self.strategy = site.strategy
        self.reference = site.reference
        self._mask = site.get_mask(held)

    def log_probabilities(self, parameters: Array, rows: Mask | None = None) -> Floats:
        """Of each class, for the reference samples or those `rows` of them, as [sample, class]."""
        parameters = np.asarray(parameters, np.float32)
        if rows is None:
            return self.site.get_log_probabilities(parameters.tobytes())
        return self.site.model.log_probabilities(parameters, self.reference.inputs[rows])

    def expected_gradient(self, parameters: Array, label_counts: Array) -> Array:
        """What `Worker.gradient` would give, unblurred, on reference samples in that mix."""
        key = np.asarray(parameters, np.float32).tobytes(), self._mask.tobytes()
        expected = np.zeros(len(parameters))
        for label in np.flatnonzero(label_counts):
            share = label_counts[label] / label_counts.sum()
            expected += share * self.site.get_class_gradient(label, *key)
        return expected


class Attacker(NamedTuple):
    """One hostile worker, for one round. Every update here has the strategy's origin taken off."""

    random: np.random.Generator
    overheard: Update | None  # the latest of another worker
    train_honestly: Callable[[], Update]
    score: Callable[[Update], Score]  # as validators will
