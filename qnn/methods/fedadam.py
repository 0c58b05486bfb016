"""FedAdam (Reddi et al., 2021), with Adam's bias correction and a falling rate."""

from bqfl.qnn.arrays import Array
from bqfl.qnn.methods.adam import adam
from bqfl.qnn.methods.base import Score, Shared, Update, Updates
from bqfl.qnn.methods.fedavg import FedAvg
from bqfl.qnn.methods.grad import Grad, score_gradient
from bqfl.qnn.methods.roles import Schedule, Validator


class FedAdam(FedAvg, frozen=True):
    """Workers take steps of SGD, and the chain gives their mean change to Adam as a gradient."""

    rate: float = 0.02  # the chain's; the task's learning rate is the workers'
    beta1: float = 0.5
    beta2: float = 0.99
    tau: float = 1e-4  # changes much smaller than this are not scaled up

    # Short local steps drift little, and Adam restores their length.
    defaults = FedAvg.defaults | {"learning_rate": 0.003}
    quality_min, reputation_min = Grad.quality_min, Grad.reputation_min

    def score(self, validator: Validator, shared: Shared, update: Update) -> Score:
        """By the mean gradient of the worker's steps, which are too short to move the loss."""
        schedule = Schedule.of(validator.site.spec, int(update.label_counts.sum()))
        span = shared.learning_rate * schedule.steps
        mean = update._replace(values=(shared.parameters - update.values) / span)
        quality, length = score_gradient(validator, shared, mean, schedule.samples_per_pass)
        return Score(quality, length and length * span)

    def step(self, shared: Shared, updates: Updates) -> Array:
        change = updates.combined - shared.parameters
        direction = adam(shared.state, change, self.beta1, self.beta2, self.tau)
        falling = 1 - shared.round / shared.rounds
        return shared.parameters + self.rate * falling * direction
