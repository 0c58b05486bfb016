"""Scores the models of a task that is still training, on few samples so as not to slow it."""

from typing import TYPE_CHECKING

import numpy as np

from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.scores import Scores, get_guessing

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier

_SUBSAMPLE_MAX = 2000


class Tester:
    """A task's test samples, ready for one model after another."""

    def __init__(self, classifier: Classifier, samples: Samples) -> None:
        self._classifier = classifier
        self._samples = samples
        self._subsample = classifier.encode_samples(samples.take(_draw_evenly(samples.labels)))

    def score(self, parameters: Floats) -> Scores:
        return self._classifier.score(parameters, self._classifier.encode_samples(self._samples))

    def estimate(self, parameters: Floats) -> Scores:
        """The subsample favours rare classes, so accuracy weighs each recall by its true share."""
        scores, labels = self._classifier.score(parameters, self._subsample), self._samples.labels
        _, sizes = np.unique(labels, return_counts=True)
        accuracy = float(np.average(list(scores.recall.values()), weights=sizes))
        return scores._replace(accuracy=accuracy, guessing=get_guessing(labels))


def _draw_evenly(labels: Array) -> Array:
    """Takes a sample of each class in turn, so that a rare class is there in full."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(turns, kind="stable")[:_SUBSAMPLE_MAX]]
