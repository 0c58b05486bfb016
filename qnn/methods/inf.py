"""`inf`: each worker trains a circuit of its own, and describes where its data lies."""

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.methods.base import Score, Shared, Update
from bqfl.qnn.methods.fedavg import Avg
from bqfl.qnn.methods.roles import Validator, Worker


class Inf(Avg, frozen=True):
    """The paper's BQFL-inf: each worker sends its own model, and a density of its samples."""

    defaults = Avg.defaults | {
        "rounds": 5,
        "local_epochs": 1,
        "antialias": True,
        "readout": "trained",
    }
    keeps_each_model = True

    def get_origin(self, shared: Shared) -> Array:
        return shared.first_parameters

    def train(self, worker: Worker, shared: Shared) -> Array:
        ensemble = worker.site.ensemble
        assert ensemble
        circuit = worker.memory.get("circuit", ensemble.split(shared.first_parameters)[0][0])
        worker.memory["circuit"] = super().train(worker, shared._replace(parameters=circuit))
        return ensemble.join(worker.memory["circuit"], worker.site.density)

    def score(self, validator: Validator, shared: Shared, update: Update) -> Score:
        """The worse of the circuit's score and the density's, on the worker's own classes."""
        ensemble, reference = validator.site.ensemble, validator.reference
        assert ensemble
        (circuit,), (density,) = ensemble.split(update.values)
        start = shared._replace(parameters=ensemble.split(shared.first_parameters)[0][0])
        quality = super().score(validator, start, update._replace(values=circuit)).quality
        weights = update.label_counts[reference.labels]
        inputs, weights = reference.inputs[weights > 0], weights[weights > 0]
        components = ensemble.log_densities(ensemble.join(circuit, density), inputs)[:, 0]
        theirs = np.logaddexp.reduce(components, axis=1)
        # It should explain most of those samples better than one round Gaussian does.
        variance = inputs.var(axis=0).mean() + 1e-12
        distances = np.square(inputs - inputs.mean(axis=0)).sum(axis=1)
        plain = -(distances / variance + inputs.shape[1] * np.log(variance)) / 2
        return Score(min(quality, 2 * float(np.average(theirs > plain, weights=weights)) - 1))
