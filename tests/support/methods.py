"""Calls a task's methods on a bare model, as if in its first round."""

from bqfl.qnn.methods.base import Update


class Member:
    def __init__(self, runner):
        self.runner = runner

    @classmethod
    def of(cls, classifier, shard):
        encoded = classifier.encode_samples(shard)
        return cls(classifier.make_runner(encoded, classifier.initialise(0)))

    def train(self, parameters, held, memory, random):
        return self.runner.train(self.runner.share(parameters), held, memory, random)

    def score(self, parameters, held, values, label_counts):
        return self.runner.score(self.runner.share(parameters), held, Update(values, label_counts))
