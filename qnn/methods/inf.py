"""Each worker trains a circuit of its own, and describes where its data lies."""

import functools

import numpy as np
from scipy.special import logsumexp

from bqfl.qnn.arrays import Array, Floats, Mask
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.avg import AveragingStrategy
from bqfl.qnn.methods.base import Assessment, Contribution
from bqfl.qnn.methods.ensemble import Ensemble


class InferenceStrategy:
    """`inf`: local steps on the worker's own circuit, sent with the density of its shard."""

    def __init__(
        self,
        ensemble: Ensemble,
        local: AveragingStrategy,
        first_parameters: Floats,
        shard: Samples,
        reference: Samples,
    ) -> None:
        self._ensemble = ensemble
        self._local = local
        self._origin = first_parameters
        self._first_circuit = ensemble.split(first_parameters)[0][0]
        self._reference = reference
        self._get_density = functools.cache(lambda: ensemble.mixture.fit(shard, reference))

    def get_origin(self, parameters: Floats) -> Floats:
        return self._origin

    def warm_up(self, parameters: Floats) -> None:
        self._local.warm_up(self._first_circuit)

    def train(
        self, parameters: Floats, held: Mask, memory: bytes, random: np.random.Generator
    ) -> Contribution:
        """Its memory is its circuit so far, then its optimiser's state."""
        size = self._first_circuit.nbytes
        circuit = np.frombuffer(memory[:size], np.float32) if memory else self._first_circuit
        trained = self._local.train(circuit, held, memory[size:], random)
        return trained._replace(
            values=self._ensemble.join(trained.values, self._get_density()),
            memory=trained.values.tobytes() + trained.memory,
        )

    def assess(
        self, parameters: Floats, held: Mask, values: Floats, label_counts: Array
    ) -> Assessment:
        """The worse of the circuit's score and the density's, on the worker's own classes."""
        (circuit,), (density,) = self._ensemble.split(values)
        circuit_quality = self._local.assess(
            self._first_circuit, held, circuit, label_counts
        ).quality
        weights = label_counts[self._reference.labels]
        inputs, weights = self._reference.inputs[weights > 0], weights[weights > 0]
        slot = self._ensemble.join(circuit, density)
        theirs = logsumexp(self._ensemble.log_densities(slot, inputs)[:, 0], axis=1)
        # It should explain most of those samples better than one round Gaussian does.
        variance = inputs.var(axis=0).mean() + 1e-12
        distances = np.square(inputs - inputs.mean(axis=0)).sum(axis=1)
        plain = -(distances / variance + inputs.shape[1] * np.log(variance)) / 2
        return Assessment(
            min(circuit_quality, 2 * float(np.average(theirs > plain, weights=weights)) - 1)
        )
