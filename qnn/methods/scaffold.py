"""SCAFFOLD (Karimireddy et al., 2020), with momentum and a rate for each parameter."""

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.methods.adam import get_falling_rate, running_mean
from bqfl.qnn.methods.base import Score, Shared, Strategy, Update, Updates
from bqfl.qnn.methods.grad import Grad, score_gradient
from bqfl.qnn.methods.roles import Schedule, Validator, Worker

_WARM_UP_ROUNDS = 3
_FINAL_RATE_SHARE = 0.02


class Scaffold(Strategy, frozen=True):
    """Workers take local steps, corrected for their drift, and send their mean gradient.

    That mean is the worker's control variate, and says where its steps led, so no model is sent.
    """

    momentum: float = 0.5
    beta2: float = 0.9  # the decay of the mean square that sets each parameter's rate
    local_share: float = 0.35  # of the chain's rates, spread over a worker's steps
    angle_share: float = 0.3  # of the learning rate, for a circuit's angles

    defaults = {"rounds": 50, "local_steps": 40, "batch_size": 32, "learning_rate": 0.32}
    quality_min, reputation_min = Grad.quality_min, Grad.reputation_min

    def train(self, worker: Worker, shared: Shared) -> Array:
        model, total = shared.parameters, np.zeros_like(shared.parameters)
        rates = shared.state["rates"] * self.local_share / worker.steps  # 0 in the first round
        correction = shared.state["control"] - worker.memory["control"]
        for batch in worker.batches():
            gradient = worker.gradient(model, batch)
            model, total = model - rates * (gradient + correction), total + gradient
        control = worker.memory["control"] = total / worker.steps
        return control

    def score(self, validator: Validator, shared: Shared, update: Update) -> Score:
        schedule = Schedule.of(validator.site.spec, int(update.label_counts.sum()))
        return score_gradient(validator, shared, update, schedule.samples_per_pass)

    def step(self, shared: Shared, updates: Updates) -> Array:
        state, is_angle = shared.state, np.arange(len(shared.parameters)) < shared.angle_count
        # Of each update, not of their mean: that nears zero, and the rates would grow unstable.
        squares = updates.values**2
        sizes = squares.sum(axis=1)
        room = 4 * np.median(sizes)  # so that one long update cannot slow everyone
        square = np.where(sizes > room, room / sizes, 1) @ squares / updates.count
        spread = np.sqrt(running_mean(state, "square", square, self.beta2)) + 1e-8
        warmth = np.minimum(1, (shared.round + 1) / _WARM_UP_ROUNDS)
        rate = warmth * get_falling_rate(shared, _FINAL_RATE_SHARE)
        rates = state["rates"] = rate * np.where(is_angle, self.angle_share, 1) / spread
        velocity = state["velocity"] = self.momentum * state["velocity"] + updates.combined
        state["control"] = self.momentum * velocity + updates.combined  # the next, if none changes
        return shared.parameters - rates * velocity
