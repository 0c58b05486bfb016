"""Builds, from a `Spec`, the encoder, model and strategy that it describes."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.encodings.amplitude import make_encoder
from bqfl.qnn.methods.base import Strategy
from bqfl.qnn.methods.densities import make_mixture
from bqfl.qnn.methods.ensemble import Ensemble
from bqfl.qnn.methods.grad import ERROR_MAX, GradientStrategy
from bqfl.qnn.model import Model
from bqfl.qnn.networks.base import Network
from bqfl.qnn.networks.classical import ConvolutionalNetwork, PerceptronNetwork
from bqfl.qnn.networks.quantum import QuantumNetwork
from bqfl.qnn.scores import Scores, Tally
from bqfl.qnn.spec import Perceptron, Quantum, Spec

if TYPE_CHECKING:
    from bqfl.qnn.methods.accounting import Accountant


class Predictor(Protocol):
    """One model, or an ensemble of them."""

    def log_probabilities(self, parameters: Floats, inputs: Floats) -> Floats: ...


class Classifier:
    """One task's way from samples to classes, for any parameters that it is given."""

    def __init__(self, spec: Spec, reference: Samples, code: bytes | None = None) -> None:
        self.spec = spec
        self.encode = make_encoder(spec, reference.inputs)
        self.network = _make_network(spec, reference.inputs.shape[1:], code)
        self.model = Model(
            self.network, len(spec.classes), ERROR_MAX if spec.strategy == "grad" else None
        )
        self.ensemble: Ensemble | None = None
        if spec.density and isinstance(self.network, QuantumNetwork):
            mixture = make_mixture(spec.density, 2**spec.inputs.qubits, len(spec.classes))
            self.ensemble = Ensemble(self.network, mixture)
        self.predictor: Predictor = self.ensemble or self.model
        self.reference = self.encode_samples(reference)

    def initialise(self, seed: int) -> Floats:
        return (self.ensemble or self.network).initialise(seed)

    def get_trained_part(self, update: Floats) -> Floats:
        """Leaves out a density, much of which is alike for all workers."""
        return self.ensemble.split(update)[0][0] if self.ensemble else update

    def encode_samples(self, samples: Samples) -> Samples:
        return Samples(self.encode(samples.inputs), samples.labels)

    def predict(self, parameters: Floats, encoded: Floats) -> Array:
        return np.asarray(self.predictor.log_probabilities(parameters, encoded).argmax(axis=1))

    def get_chances(self, parameters: Floats, inputs: Array) -> Array:
        """Each class's probability, for inputs that are not yet encoded."""
        return np.exp(self.predictor.log_probabilities(parameters, self.encode(inputs)))

    def accuracy(self, parameters: Floats, encoded: Samples) -> float:
        return float((self.predict(parameters, encoded.inputs) == encoded.labels).mean())

    def score(self, parameters: Floats, encoded: Samples) -> Scores:
        predictions = self.predict(parameters, encoded.inputs)
        return Tally(self.spec.classes, encoded.labels, predictions).scores

    def make_strategy(
        self,
        encoded_shard: Samples,
        first_parameters: Floats,
        accountant: Accountant | None = None,
    ) -> Strategy:
        """The others are imported on demand, since their libraries take seconds to load."""
        arguments = self.spec, self.model, encoded_shard, self.reference
        if self.spec.privacy:
            from bqfl.qnn.methods.private import PrivateStrategy

            return PrivateStrategy(*arguments, accountant)
        if self.spec.strategy == "grad":
            return GradientStrategy(*arguments)
        from bqfl.qnn.methods.avg import AveragingStrategy
        from bqfl.qnn.methods.inf import InferenceStrategy

        local = AveragingStrategy(*arguments)
        if self.ensemble:
            return InferenceStrategy(
                self.ensemble, local, first_parameters, encoded_shard, self.reference
            )
        return local


def _make_network(spec: Spec, sample_shape: tuple[int, ...], code: bytes | None) -> Network:
    class_count = len(spec.classes)
    match spec.network:
        case Quantum():
            return QuantumNetwork(spec.network, class_count, code)
        case Perceptron(hidden_units):
            return PerceptronNetwork(2**spec.inputs.qubits, hidden_units, class_count)
    height, width = sample_shape
    return ConvolutionalNetwork(height, width, class_count)
