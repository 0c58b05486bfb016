"""Deals a training set into the shared reference set and one private shard a worker."""

from typing import Literal

import numpy as np

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError

REFERENCE_SAMPLES_PER_CLASS = 64
_REFERENCE_SHARE_MAX = 0.2  # of a class that has few samples

Split = Literal["cycle", "star", "dirichlet", "iid"]


def hold_out(
    samples: Samples,
    share: float,
    count_max: float,
    seed: int,
    avoid: Array | None = None,
    class_size_min: int = 1,
) -> tuple[Samples, Samples]:
    """Returns (a share of each class of at least that size, and never none of it; the rest).

    Samples that `avoid` marks are held out only when the others run short.
    """
    random = np.random.default_rng(seed)
    held = np.zeros(len(samples.labels), bool)
    for label in np.unique(samples.labels):
        members = random.permutation(np.flatnonzero(samples.labels == label))
        if len(members) < class_size_min:
            continue
        if avoid is not None:
            members = members[np.argsort(avoid[members], kind="stable")]
        held[members[: int(min(max(1, round(share * len(members))), count_max))]] = True
    return samples.take(held), samples.take(~held)


def hold_out_reference(train: Samples, seed: int) -> tuple[Samples, Samples]:
    return hold_out(train, _REFERENCE_SHARE_MAX, REFERENCE_SAMPLES_PER_CLASS, seed)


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
    holdings = [{(i + k) % class_count for k in range(classes_each)} for i in range(workers)]
    return _deal_classes(train, holdings)


def star(train: Samples, class_count: int, workers: int) -> list[Samples]:
    """Worker i holds classes 0 and i + 1."""
    if workers < class_count - 1:
        raise LearningError(f"a star over {class_count} classes takes --workers {class_count - 1}")
    return _deal_classes(train, [{0, 1 + index % (class_count - 1)} for index in range(workers)])


def dirichlet(train: Samples, workers: int, alpha: float, seed: int) -> list[Samples]:
    """Each class is shared out in proportions drawn from Dirichlet(alpha)."""
    random, owners = np.random.default_rng(seed), np.zeros(len(train.labels), int)
    for label in np.unique(train.labels):
        is_member = train.labels == label
        shares = random.dirichlet([alpha] * workers)
        owners[is_member] = random.choice(workers, is_member.sum(), p=shares)
    return [train.take(owners == worker) for worker in range(workers)]


def iid(train: Samples, workers: int, seed: int) -> list[Samples]:
    order = np.random.default_rng(seed).permutation(len(train.labels))
    return [train.take(order[worker::workers]) for worker in range(workers)]


def _deal_classes(train: Samples, holdings: list[set[int]]) -> list[Samples]:
    """Workers with the very same classes divide them, or their updates would look like copies."""
    shards = []
    for index, classes in enumerate(holdings):
        part = slice(holdings[:index].count(classes), None, holdings.count(classes))
        shards.append(train.take(np.isin(train.labels, list(classes))).take(part))
    return shards
