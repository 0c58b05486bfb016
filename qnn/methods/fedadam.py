"""FedAdam (Reddi et al., 2021)."""

from bqfl.qnn.arrays import Array
from bqfl.qnn.methods.adam import adam
from bqfl.qnn.methods.base import Shared, Updates
from bqfl.qnn.methods.fedavg import FedAvg


class FedAdam(FedAvg, frozen=True):
    """Workers take steps of SGD, and the chain gives their mean change to Adam as a gradient."""

    rate: float = 0.05  # the chain's; the task's learning rate is the workers'
    beta1: float = 0.9
    beta2: float = 0.99
    tau: float = 1e-3

    def step(self, shared: Shared, updates: Updates) -> Array:
        change = updates.combined - shared.parameters
        direction = adam(shared.state, change, self.beta1, self.beta2, self.tau)
        return shared.parameters + self.rate * direction
