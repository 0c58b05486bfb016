"""`grad`: workers send the gradient of one batch, and validators compare it with their own."""

import math

import numpy as np

from bqfl.qnn.arrays import Array, dot, norm
from bqfl.qnn.methods.adam import adam, get_falling_rate
from bqfl.qnn.methods.base import Score, Shared, Strategy, Update, Updates
from bqfl.qnn.methods.roles import Validator, Worker
from bqfl.qnn.methods.table_scores import score_table_gradient
from bqfl.qnn.spec import Spec

_NORM_MULTIPLE_MAX = 10  # of the expected norm; honest updates stay under 3
_BENEFIT_OF_DOUBT = 0.25


class Grad(Strategy, frozen=True):
    """Workers send one batch's gradient, and the chain takes a step of Adam."""

    beta1: float = 0.8
    beta2: float = 0.99
    final_rate_share: float = 0.05

    trains_locally = False
    quality_min, reputation_min = -0.3, 0.1

    def train(self, worker: Worker, shared: Shared) -> Array:
        (batch,) = worker.batches()
        return worker.gradient(shared.parameters, batch)

    def score(self, validator: Validator, shared: Shared, update: Update) -> Score:
        spec = validator.site.spec
        if spec.privacy:
            return _score_private(validator, shared, update)
        if not spec.loss:
            return score_gradient(validator, shared, update)
        score = score_table_gradient if spec.loss.decay else score_gradient
        quality, room = score(validator, shared, update)
        return Score(quality, room and room * _get_discount(spec, update.label_counts))

    def step(self, shared: Shared, updates: Updates) -> Array:
        direction = adam(shared.state, updates.combined, self.beta1, self.beta2)
        return shared.parameters - get_falling_rate(shared, self.final_rate_share) * direction


def sends_one_gradient(strategy: Strategy) -> bool:
    """Only then does --epsilon cover all that a worker sends."""
    return not strategy.trains_locally and not strategy.overrides(Grad, "train", "get_origin")


def score_gradient(
    validator: Validator, shared: Shared, update: Update, sample_count: int | None = None
) -> Score:
    """The cosine with the gradient of reference samples in the same mix of classes. The update is
    the mean over `sample_count` samples, by default those that it declares.

    Both are taken in units of one sample's pull, in which chance keeps its size all through
    training. Otherwise it would outgrow the allowance for it, and look like poison.
    """
    spec, pulls = validator.site.spec, validator.site.blur.get_pulls(shared.parameters)
    expected = validator.expected_gradient(shared.parameters, update.label_counts) / pulls
    sent_length, values = norm(update.values), update.values / pulls
    signal, length = norm(expected), norm(values)
    count = sample_count or int(update.label_counts.sum())
    noise = max(spec.blur, 1) * math.sqrt(len(values)) / count  # what chance alone puts in it
    usual = math.hypot(signal, noise, spec.tolerance)
    if not 0 < length <= _NORM_MULTIPLE_MAX * usual:
        return Score(-1.0, usual)
    trusted = math.hypot(signal, spec.tolerance)
    cosine = dot(expected, values) / (max(length, noise) * trusted or 1)
    # Honest cosines fall to zero once the model fits the reference set, or the worker's shard.
    pull = min(signal, math.sqrt(max(length**2 - noise**2, 0)))
    doubt = 1 - (pull / math.hypot(pull, noise, spec.tolerance)) ** 2
    trust = (signal / (trusted or 1)) ** 2
    quality = min(1.0, trust * cosine + _BENEFIT_OF_DOUBT * doubt)
    # Poison can hide at right angles to the expected gradient, so a poor score buys less room.
    room = usual * max(quality, _BENEFIT_OF_DOUBT)
    return Score(quality, room * sent_length / length)


def _get_discount(spec: Spec, label_counts: Array) -> float:
    """Under 1 for an update that alone has more of a class than a whole round should. The loss
    counts on a rare class being rare, so a flood of it would turn every prediction."""
    assert spec.loss
    sizes, workers = np.array(spec.loss.class_sizes), spec.loss.workers
    usual = min(sizes.sum(), workers * spec.batch_size)
    due = sizes / sizes.sum() * max(usual, workers * label_counts.sum())
    return 1 / max(1.0, float((label_counts / (due + np.sqrt(due) + 1)).max())) ** 2


def _score_private(validator: Validator, shared: Shared, update: Update) -> Score:
    """Noise is most of an honest update, so only its length and a clear reversal count."""
    if not 0 < (length := norm(update.values)) <= 1.001:
        return Score(-1.0, 1.0)
    expected = validator.expected_gradient(shared.parameters, update.label_counts)
    cosine = dot(expected, update.values) / (norm(expected) * length or 1)
    allowance = 0.15
    if validator.site.spec.loss:  # a table's few values give wider cosines by chance
        allowance = max(allowance, 0.1 + 1.5 / math.sqrt(len(expected)))
    return Score(min(1.0, cosine + allowance), 1.0)
