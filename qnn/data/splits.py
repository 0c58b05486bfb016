"""Deals a training set into the shared reference set and one private shard a worker."""

import numpy as np

from qnn.data.samples import Samples
from qnn.errors import LearningError

REFERENCE_SAMPLES_PER_CLASS = 64


def hold_out_reference(train: Samples, seed: int) -> tuple[Samples, Samples]:
    """Returns (the reference set, the rest)."""
    random = np.random.default_rng(seed)
    held = np.zeros(len(train.labels), bool)
    for label in np.unique(train.labels):
        members = random.permutation(np.flatnonzero(train.labels == label))
        held[members[:REFERENCE_SAMPLES_PER_CLASS]] = True
    return train.take(held), train.take(~held)


def cycle(train: Samples, class_count: int, workers: int, classes_each: int) -> list[Samples]:
    """The paper's split: worker i holds every sample of classes i ... i + m - 1, wrapping round."""
    if classes_each > class_count:
        raise LearningError(
            f"the data has {class_count} classes, so a worker cannot hold {classes_each}; "
            "lower --classes-per-worker"
        )
    if workers + classes_each - 1 < class_count:
        raise LearningError(
            f"{workers} workers with {classes_each} classes each leave some of the {class_count} "
            f"classes untrained; set --classes-per-worker {class_count - workers + 1} or more"
        )
    offsets = train.labels.astype(int) - np.arange(workers)[:, None]
    return [train.take(row % class_count < classes_each) for row in offsets]
