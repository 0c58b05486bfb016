"""Builds, from a `Spec`, the encoder, model and strategy that it describes."""

from qnn import quantum
from qnn.arrays import Array, Floats
from qnn.data.samples import Samples
from qnn.encoding import Encoder
from qnn.spec import Spec
from qnn.strategies.base import Strategy
from qnn.strategies.grad import GradientStrategy


class Classifier:
    def __init__(self, spec: Spec, reference: Samples) -> None:
        self.spec = spec
        self.encode = Encoder(spec, reference.inputs)
        self.model = quantum.build_model(spec)
        self._reference = reference

    def log_probabilities(self, parameters: Floats, encoded: Floats) -> Array:
        return self.model.log_probabilities(parameters, encoded)

    def accuracy(self, parameters: Floats, samples: Samples) -> float:
        log_chances = self.log_probabilities(parameters, self.encode(samples.inputs))
        return float((log_chances.argmax(axis=1) == samples.labels).mean())

    def make_strategy(self, shard: Samples) -> Strategy:
        encoded = [Samples(self.encode(s.inputs), s.labels) for s in (shard, self._reference)]
        if self.spec.strategy == "grad":
            return GradientStrategy(self.spec, self.model, *encoded)
        from qnn.strategies.avg import AveragingStrategy  # optax is slow to import

        return AveragingStrategy(self.spec, self.model, *encoded)
