"""FedProx (Li et al., 2020)."""

from bqfl.qnn.arrays import Array
from bqfl.qnn.methods.base import Shared
from bqfl.qnn.methods.fedavg import FedAvg
from bqfl.qnn.methods.roles import Worker


class FedProx(FedAvg, frozen=True):
    """Workers take steps of SGD, each pulled back towards the shared model."""

    mu: float = 0.1

    def train(self, worker: Worker, shared: Shared) -> Array:
        model = shared.parameters
        for batch in worker.batches():
            pull = self.mu * (model - shared.parameters)
            model = model - shared.learning_rate * (worker.gradient(model, batch) + pull)
        return model
