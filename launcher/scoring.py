"""Puts a model's scores into words, the same for the live view, the summary and `evaluate`."""

from collections.abc import Mapping
from typing import Protocol

from bqfl.qnn.scores import Guessing


class Scored(Protocol):
    """`Scores`, or a run's summary."""

    @property
    def accuracy(self) -> float: ...

    @property
    def balanced_accuracy(self) -> float: ...

    @property
    def guessing(self) -> Guessing: ...


def describe_accuracies(scored: Scored) -> str:
    guessing = scored.guessing
    return (
        f"accuracy {scored.accuracy:.2%} (guessing {guessing.accuracy:.2%}), balanced accuracy "
        f"{scored.balanced_accuracy:.2%} (guessing {guessing.balanced_accuracy:.2%})"
    )


def describe_recall(recall: Mapping[str, float], count_max: int = 10) -> str:
    """Of every class, or of the lowest if there are too many."""
    title, shown = "recall by class", list(recall)
    if len(shown) > count_max:
        title, shown = "lowest recall", sorted(recall, key=recall.__getitem__)[:count_max]
    return f"{title}: {', '.join(f'{name} ({recall[name]:.1%})' for name in shown)}"
