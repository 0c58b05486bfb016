"""Builds, from a `Spec`, the encoder, model and methods that it describes."""

import functools
from typing import TYPE_CHECKING, Protocol

import numpy as np

from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.encodings.amplitude import make_encoder
from bqfl.qnn.methods.blur import ERROR_MAX, PROPORTIONAL_ERROR_MAX
from bqfl.qnn.methods.densities import make_mixture
from bqfl.qnn.methods.ensemble import Ensemble
from bqfl.qnn.methods.roles import Site
from bqfl.qnn.methods.runner import Methods, Runner
from bqfl.qnn.model import Model
from bqfl.qnn.networks.base import Network
from bqfl.qnn.networks.classical import ConvolutionalNetwork, PerceptronNetwork
from bqfl.qnn.networks.quantum import QuantumNetwork
from bqfl.qnn.scores import Scores, Tally
from bqfl.qnn.spec import Perceptron, Quantum, Spec
from bqfl.qnn.user_code import Code, File

if TYPE_CHECKING:
    from bqfl.qnn.methods.accounting import Accountant


class Predictor(Protocol):
    """One model, or an ensemble of them."""

    def log_probabilities(self, parameters: Floats, inputs: Floats) -> Floats: ...


class Classifier:
    """One task's way from samples to classes, for any parameters that it is given."""

    def __init__(self, spec: Spec, reference: Samples, code: Code | None = None) -> None:
        """Only training and scoring need the `code` of a method, and nothing else runs it."""
        self.spec = spec
        self._code = code or {}
        self.encode = make_encoder(spec, reference.inputs)
        self.network = _make_network(spec, reference.inputs.shape[1:], self._code.get("circuit"))
        self.ensemble: Ensemble | None = None
        if spec.density and isinstance(self.network, QuantumNetwork):
            mixture = make_mixture(spec.density, 2**spec.inputs.qubits, len(spec.classes))
            self.ensemble = Ensemble(self.network, mixture)
        self.predictor: Predictor = self.ensemble or Model(self.network, len(spec.classes))
        self.reference = self.encode_samples(reference)

    @functools.cached_property
    def methods(self) -> Methods:
        return Methods.of(self.spec, self._code)

    @functools.cached_property
    def model(self) -> Model:
        """With the loss that the strategy trains on."""
        loss, is_plain = self.spec.loss, self.methods.strategy.method.has_plain_loss
        error_max = PROPORTIONAL_ERROR_MAX if loss else ERROR_MAX
        return Model(self.network, len(self.spec.classes), None if is_plain else error_max, loss)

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

    def make_runner(
        self,
        encoded_shard: Samples,
        first_parameters: Floats,
        accountant: Accountant | None = None,
    ) -> Runner:
        runner = self.make_plain_runner(encoded_shard, first_parameters)
        if not self.spec.privacy:
            return runner
        from bqfl.qnn.methods.private import PrivateRunner  # its library takes seconds to load

        return PrivateRunner(self.methods, runner.site, first_parameters, accountant)

    def make_plain_runner(self, encoded: Samples, first_parameters: Floats) -> Runner:
        """It heeds no privacy budget, so it is only for samples that all may see."""
        strategy = self.methods.strategy.method
        site = Site(self.spec, strategy, self.model, encoded, self.reference, self.ensemble)
        return Runner(self.methods, site, first_parameters)


def _make_network(spec: Spec, sample_shape: tuple[int, ...], code: File | None) -> Network:
    class_count = len(spec.classes)
    match spec.network:
        case Quantum():
            return QuantumNetwork(spec.network, class_count, code)
        case Perceptron(hidden_units):
            return PerceptronNetwork(2**spec.inputs.qubits, hidden_units, class_count)
    return ConvolutionalNetwork(sample_shape, class_count)
