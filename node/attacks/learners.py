"""Poisoning workers and lying validators. Each wraps an honest learner."""

import functools
import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from bqfl.ledger.codec import pack_vector, unpack_vector
from bqfl.ledger.records import Update, UpdateScore
from bqfl.node.attacks.kinds import Attack
from bqfl.node.core.jobs import LoadedLearner, ScoreJob, Trained, TrainJob
from bqfl.qnn.arrays import Array, dot, norm
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.base import Strategy

BACKDOOR_TARGET = 0

_BACKDOOR_SHARE = 4  # one sample in this many carries the trigger
_CLIP_MULTIPLE = 2
_SAFE_SCORE = 200  # what the adaptive attacker keeps to, well above any threshold


def add_trigger(inputs: Array) -> Array:
    """A bright square in an image's corner, or an extreme first feature in a table."""
    marked = inputs.copy()
    if inputs.ndim == 3:
        marked[:, 1:6, 1:6] = 255
    else:
        marked[:, 0] = inputs[:, 0].mean() + 5 * inputs[:, 0].std()
    return marked


class HonestLearner(LoadedLearner, Protocol):
    @property
    def strategy(self) -> Strategy: ...


class HostileLearner:
    def __init__(
        self,
        attack: Attack,
        make_honest: Callable[[Samples | None], HonestLearner],
        shard: Samples | None,
        reference: Samples,
    ) -> None:
        self.round = 0  # as the core last saw it
        self.overheard: Update | None = None  # another worker's latest
        self._attack = attack
        self._honest = make_honest(shard)
        self._get_corrupted = functools.cache(lambda: make_honest(self._corrupt(shard, reference)))
        self.appraise, self.get_epsilon = self._honest.appraise, self._honest.get_epsilon
        self.warm_up, self.releases_max = self._honest.warm_up, self._honest.releases_max

    def score(self, job: ScoreJob) -> UpdateScore:
        mark = self._honest.score(job)
        is_lying = self._attack.kind == "vote-flip" and self.round >= self._attack.first_round
        return replace(mark, score=-mark.score) if is_lying else mark

    def train(self, job: TrainJob) -> Trained:
        kind = self._attack.kind if job.attempt.round >= self._attack.first_round else ""
        if kind in ("label-flip", "backdoor"):
            return self._get_corrupted().train(job)
        honest = self._honest.train(job)
        origin = self._honest.strategy.get_origin(unpack_vector(job.parameters))
        work: Array = unpack_vector(honest.values) - origin
        match kind:
            case "noise":
                work = work + np.random.default_rng(
                    list(honest.values[-8:]) + list(job.attempt)
                ).normal(size=len(work))
            case "sign-flip":
                work = -4 * work
            case "scale":
                work = 100 * work
            case "free-ride-copy" if copied := self.overheard:
                return honest._replace(values=copied.values, label_counts=copied.label_counts)
            case "free-ride" | "free-ride-copy":
                work = 0 * work
            case "adaptive":
                work = self._hide_poison(job, honest, origin, work)
            case _:
                return honest
        return honest._replace(values=pack_vector(origin + work))

    def _corrupt(self, shard: Samples | None, reference: Samples) -> Samples:
        assert shard
        if self._attack.kind == "adaptive":  # teaches every class to be the next one
            return Samples(reference.inputs, (reference.labels + 1) % (reference.labels.max() + 1))
        if self._attack.kind == "backdoor":
            inputs, labels = shard.inputs.copy(), shard.labels.copy()
            inputs[::_BACKDOOR_SHARE] = add_trigger(inputs[::_BACKDOOR_SHARE])
            labels[::_BACKDOOR_SHARE] = BACKDOOR_TARGET
            return Samples(inputs, labels)
        held, places = np.unique(shard.labels, return_inverse=True)
        flipped = np.roll(held, 1) if len(held) > 1 else (held + 1) % (reference.labels.max() + 1)
        return Samples(shard.inputs, flipped[places])

    def _hide_poison(self, job: TrainJob, honest: Trained, origin: Array, work: Array) -> Array:
        """Adds harm at right angles to its honest work: as much as passes and is not clipped."""
        harm: Array = unpack_vector(self._get_corrupted().train(job).values) - origin
        harm = harm - work * (dot(harm, work) / dot(work, work))
        best, most_harm = work, 0.0
        for multiple in (4, 3, 2, 1.5, 1, 0.5, 0.25):
            disguised: Array = work + harm * (multiple * norm(work) / norm(harm))
            update = Update(0, b"", honest.label_counts, 0.0, pack_vector(origin + disguised))
            mark = self._honest.score(ScoreJob(b"", update, job.parameters, job.held_classes))
            room = _CLIP_MULTIPLE * (mark.expected_norm or math.inf)
            surviving = multiple * min(1, room / norm(disguised))
            if mark.score >= _SAFE_SCORE and surviving > most_harm:
                best, most_harm = disguised, surviving
        return best
