"""How well a model does on labelled samples, in all and class by class."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bqfl.qnn.arrays import Array

_LUCK_DEVIATIONS = 2.0  # guessing beats this about one time in forty
_LEAD_MIN = 0.05  # of the way from chance to perfect; a large test set can prove a useless lead


class Scores(NamedTuple):
    """A model's results on labelled samples. Shares are from 0 to 1."""

    size: int
    accuracy: float
    balanced_accuracy: float  # the mean of `recall`
    recall: dict[str, float]  # for each class that has samples


class Tally:
    """For each class: its samples, how many of them were found, and how often it was predicted."""

    def __init__(self, classes: Sequence[str], labels: Array, predictions: Array) -> None:
        self.classes = classes
        self.sizes, self.found, self.predicted = (
            np.bincount(each, minlength=len(classes))
            for each in (labels, labels[labels == predictions], predictions)
        )
        self.present = np.flatnonzero(self.sizes)
        recalls = self.found[self.present] / self.sizes[self.present]
        self.scores = Scores(
            len(labels),
            float(self.found.sum() / len(labels)),
            float(recalls.mean()),
            {
                classes[int(i)]: float(recall)
                for i, recall in zip(self.present, recalls, strict=True)
            },
        )

    @property
    def chance(self) -> float:
        """The most balanced accuracy that guesses can expect, however uneven the classes."""
        return 1 / len(self.present)

    @property
    def is_at_chance(self) -> bool:
        """Whether blind guesses, in the model's own proportions, could do about as well."""
        shares = self.predicted[self.present] / self.scores.size
        spread = self.chance * math.sqrt((shares * (1 - shares) / self.sizes[self.present]).sum())
        lead = self.scores.balanced_accuracy - self.chance
        return lead < max(_LUCK_DEVIATIONS * spread, _LEAD_MIN * (1 - self.chance))
