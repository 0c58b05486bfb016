"""SCAFFOLD (Karimireddy et al., 2020)."""

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.methods.base import Score, Shared, Strategy, Update, Updates
from bqfl.qnn.methods.grad import score_gradient
from bqfl.qnn.methods.roles import Validator, Worker


class Scaffold(Strategy, frozen=True):
    """Workers take local steps, corrected for their drift, and send their mean gradient."""

    defaults = {"rounds": 50, "local_steps": 16, "batch_size": 64, "learning_rate": 0.05}
    quality_min, reputation_min = -0.3, 0.1

    def train(self, worker: Worker, shared: Shared) -> Array:
        model, total = shared.parameters, np.zeros_like(shared.parameters)
        correction = shared.state["control"] - worker.memory["control"]
        for batch in worker.batches():
            gradient = worker.gradient(model, batch)
            model, total = model - shared.learning_rate * (gradient + correction), total + gradient
        control = worker.memory["control"] = total / worker.steps
        return control

    def score(self, validator: Validator, shared: Shared, update: Update) -> Score:
        return score_gradient(validator, shared, update, validator.site.spec.batch_size)

    def step(self, shared: Shared, updates: Updates) -> Array:
        shared.state["control"] = updates.combined
        return shared.parameters - shared.learning_rate * shared.local_steps * updates.combined
