"""Fits a task's loss to its data: to the sizes of the classes, and to the number of rows."""

import numpy as np

from bqfl.launcher.setup.settings import TaskSettings
from bqfl.launcher.setup.task_data import split_samples
from bqfl.qnn.arrays import Array, is_image
from bqfl.qnn.data.published import NAMES
from bqfl.qnn.data.samples import Dataset, Samples
from bqfl.qnn.spec import Loss, Spec

WEIGHT_MULTIPLE_MAX = 3  # of the median update's weight

_EVEN_RATIO_MAX = 1.5  # of the largest class to the smallest
_PSEUDO_SAMPLES = 5  # added to each class, or one of a few samples would take much of the others'
_DECAY = 0.04  # for each amplitude, against the loss summed over all rows


def make_loss(
    task: TaskSettings, dataset: Dataset, trains_locally: bool, last: Spec | None
) -> Loss | None:
    """None for images in classes of about one size, which learn best without."""
    assert task.qubits
    has_images = is_image(dataset.train.inputs.shape[1:])
    if last and last.loss:
        sizes = last.loss.class_sizes
    elif has_images and (last or task.data.lower() in NAMES):
        return None
    else:
        # The chain may not depend on samples that a budget covers, and workers hold no test set.
        is_known = not (task.epsilon or last)
        mix = _get_mix(task, dataset, trains_locally) if is_known else _count_tested(dataset)
        sizes = tuple((mix * len(dataset.train.labels) / mix.sum() + _PSEUDO_SAMPLES).tolist())
    if has_images:
        return Loss(sizes, task.workers) if max(sizes) > _EVEN_RATIO_MAX * min(sizes) else None
    has_decay = task.network == "circuit" and task.readout == "trained" and not task.epsilon
    return Loss(sizes, task.workers, _DECAY * 2**task.qubits / sum(sizes) if has_decay else 0.0)


def _count_tested(dataset: Dataset) -> Array:
    return np.bincount(dataset.test.labels, minlength=len(dataset.classes))


def _get_mix(task: TaskSettings, dataset: Dataset, trains_locally: bool) -> Array:
    """How much each class weighs in a round. A small shard's samples are drawn more often."""
    count, labels = len(dataset.classes), dataset.train.labels
    shards = split_samples(task, Samples(labels[:, None], labels), count)
    held = np.array([np.bincount(s.labels, minlength=count) for s in shards if len(s.labels)])
    sizes = held.sum(axis=1)
    weights = sizes if trains_locally else np.minimum(sizes, task.batch_size)
    weight_max = WEIGHT_MULTIPLE_MAX * np.quantile(weights, 0.5, method="lower")
    return np.asarray((held * (np.minimum(weights, weight_max) / sizes)[:, None]).sum(axis=0))
