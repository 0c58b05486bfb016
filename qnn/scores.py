"""How well a model does on labelled samples, in all and class by class."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bqfl.qnn.arrays import Array

_LUCK_DEVIATIONS = 2.0  # guessing beats this about one time in forty
_LEAD_MIN = 0.05  # of the way from chance to perfect; a large test set can prove a useless lead


class Guessing(msgspec.Struct, frozen=True):
    """What always naming the commonest class gets. A model that does no better is no result."""

    accuracy: float  # that class's share of the samples
    balanced_accuracy: float  # 1 / classes, which no other way of guessing can expect to beat


def get_guessing(labels: Array) -> Guessing:
    _, sizes = np.unique(labels, return_counts=True)
    return Guessing(float(sizes.max() / len(labels)), 1 / len(sizes))


class Scores(NamedTuple):
    """A model's results on labelled samples. Shares are from 0 to 1."""

    size: int
    accuracy: float
    balanced_accuracy: float  # the mean of `recall`
    recall: dict[str, float]  # for each class that has samples
    guessing: Guessing
    counts: dict[str, dict[str, int]]  # by true class, then by predicted class; without zeros

    @property
    def by_class(self) -> list[dict[str, Any]]:
        """A row for each class that has samples. One that is never predicted has no precision."""
        predicted: Counter[str] = Counter()
        for row in self.counts.values():
            predicted.update(row)
        return [
            {
                "class": name,
                "size": sum(row.values()),
                "recall": self.recall[name],
                "precision": row.get(name, 0) / predicted[name] if predicted[name] else None,
            }
            for name, row in self.counts.items()
            if row
        ]

    @property
    def confusion(self) -> dict[str, dict[str, int]]:
        """By predicted class first, so that pandas gives a row for each true class."""
        return {
            predicted: {true: row.get(predicted, 0) for true, row in self.counts.items()}
            for predicted in self.counts
        }

    def __repr__(self) -> str:
        return f"Scores({', '.join(f'{k}={v!r}' for k, v in self.get_figures().items())})"

    def get_figures(self) -> dict[str, Any]:
        """All but the counts, which may run to many pages."""
        return {key: value for key, value in self._asdict().items() if key != "counts"}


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
            get_guessing(labels),
            _count_pairs(classes, labels, predictions),
        )
        self.chance = self.scores.guessing.balanced_accuracy

    @property
    def is_at_chance(self) -> bool:
        """Whether blind guesses, in the model's own proportions, could do about as well."""
        shares = self.predicted[self.present] / self.scores.size
        spread = self.chance * math.sqrt((shares * (1 - shares) / self.sizes[self.present]).sum())
        lead = self.scores.balanced_accuracy - self.chance
        return lead < max(_LUCK_DEVIATIONS * spread, _LEAD_MIN * (1 - self.chance))


def _count_pairs(
    classes: Sequence[str], labels: Array, predictions: Array
) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = {name: {} for name in classes}
    pairs = labels.astype(np.int64) * len(classes) + predictions
    for pair, count in zip(*np.unique(pairs, return_counts=True), strict=True):
        true, predicted = divmod(int(pair), len(classes))
        counts[classes[true]][classes[predicted]] = int(count)
    return counts
