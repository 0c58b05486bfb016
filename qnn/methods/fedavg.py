"""Workers send their parameters after local steps. Validators measure those parameters' loss."""

import math

import numpy as np

from bqfl.qnn.arrays import Array, Floats, dot, norm
from bqfl.qnn.methods.adam import adam
from bqfl.qnn.methods.base import Score, Shared, Strategy, Update, Updates
from bqfl.qnn.methods.roles import Validator, Worker

_SKILL_MIN = 0.15
_SKILL_SLIP_MAX = 0.5  # in a small step, which may be busy shedding other classes
_SMALL_STEP = 0.5  # root mean square; angles that move further make another circuit


class FedAvg(Strategy, frozen=True):
    """Workers take steps of SGD, and the chain averages their models (McMahan et al., 2017)."""

    defaults = {"rounds": 50, "local_steps": 24, "batch_size": 32, "learning_rate": 0.05}

    def get_origin(self, shared: Shared) -> Array:
        return shared.parameters

    def train(self, worker: Worker, shared: Shared) -> Array:
        model = shared.parameters
        for batch in worker.batches():
            model = model - shared.learning_rate * worker.gradient(model, batch)
        return model

    def score(self, validator: Validator, shared: Shared, update: Update) -> Score:
        """The worse of two measures on the worker's own classes: loss, and telling them apart.

        A small step is held to the parent. A large one must beat guessing, because random
        parameters often improve on a parent that was averaged from other classes.
        """
        values, counts = update
        distance = norm(values.astype(float) - shared.parameters) / math.sqrt(len(values))
        if distance == 0:
            return Score(-1.0)
        is_own = counts[validator.reference.labels] > 0
        labels = validator.reference.labels[is_own]
        loss, skill = _measure(validator.log_probabilities(values, is_own), labels, counts)
        loss_bar, skill_bar = math.log(len(counts)), _SKILL_MIN
        if distance <= _SMALL_STEP:
            parents = validator.log_probabilities(shared.parameters)[is_own]
            parent_loss, parent_skill = _measure(parents, labels, counts)
            loss_bar, skill_bar = max(loss_bar, parent_loss), min(parent_skill, 0) - _SKILL_SLIP_MAX
        return Score(max(min(1 - loss / loss_bar, skill - skill_bar), -1.0))

    def step(self, shared: Shared, updates: Updates) -> Array:
        return updates.combined


_PAPER = {"rounds": 10, "batch_size": 128, "learning_rate": 0.01}


class Classical(FedAvg, frozen=True):
    """The paper's BCFL-avg: workers train a classical network by SGD, and send its parameters."""

    defaults = _PAPER | {"network": "cnn"}
    has_plain_loss = True


class Avg(FedAvg, frozen=True):
    """The paper's BQFL-avg: workers train by Adam, keep its state, and send their parameters."""

    defaults = _PAPER | {"layers": 6, "antialias": False, "readout": "z"}
    has_plain_loss = True

    def train(self, worker: Worker, shared: Shared) -> Array:
        model = shared.parameters
        for batch in worker.batches():
            direction = adam(worker.memory, worker.gradient(model, batch))
            model = model - shared.learning_rate * direction
        return model


def _measure(log_chances: Floats, labels: Array, label_counts: Array) -> tuple[float, float]:
    """(loss, skill), in the worker's mix of classes. Skill is 0 for guessing, and at best 1."""
    held = np.flatnonzero(label_counts)
    weights = label_counts[labels] / np.bincount(labels)[labels] / label_counts.sum()
    loss = -dot(weights, log_chances[np.arange(len(labels)), labels])
    accuracy = dot(weights, held[log_chances[:, held].argmax(axis=1)] == labels)
    return loss, (len(held) * accuracy - 1) / (len(held) - 1) if len(held) > 1 else 1.0
