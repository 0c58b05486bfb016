"""Loads a task's data, fills in the settings that depend on it, and deals it to the workers."""

import math
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.in_memory import InMemory, is_in_memory
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.qnn.arrays import is_image
from bqfl.qnn.data import splits
from bqfl.qnn.data.overlap import Rows
from bqfl.qnn.data.pixels import ImageFormat
from bqfl.qnn.data.published import NAMES, load_published
from bqfl.qnn.data.samples import Dataset, Samples

_PAPER_CLASS_COUNT = 8
_IMAGE_QUBITS = 8
_TABLE_QUBITS = range(4, 11)


def load_dataset(
    task: TaskSettings,
    seen: Iterable[Rows] = (),
    like: ImageFormat | None = None,
    data: InMemory | None = None,
) -> Dataset:
    if data:
        return data.load(task, seen, like)
    if is_in_memory(task.data):
        raise UserError(f"{task.data} came from a program; give it to `bqfl.run` again, as data=")
    if task.data.lower() in NAMES:
        return load_published(task.data.lower(), task.classes or _PAPER_CLASS_COUNT)
    if not Path(task.data).exists():
        raise UserError(f"{task.data} is no file or data set; try one of {', '.join(NAMES)}")
    from bqfl.qnn.data.files import load_own

    return load_own(Path(task.data), task.label, task.seed, seen, like=like)


def fill_in(task: TaskSettings, dataset: Dataset) -> TaskSettings:
    is_named = task.data.lower() in NAMES
    wants_cycle = is_named or task.classes_per_worker != TaskSettings().classes_per_worker
    return replace(
        task,
        classes=len(dataset.classes) if is_named else None,
        split=task.split or ("cycle" if wants_cycle else "iid"),
        qubits=task.qubits or _choose_qubits(dataset.train.inputs.shape[1:]),
    )


def deal_shards(
    task: TaskSettings, train: Samples, class_count: int, workers: Iterable[str]
) -> dict[str, Samples]:
    match task.split:
        case "cycle":
            shards = splits.cycle(train, class_count, task.workers, task.classes_per_worker)
        case "star":
            shards = splits.star(train, class_count, task.workers)
        case "dirichlet":
            shards = splits.dirichlet(train, task.workers, task.alpha, task.seed)
        case _:
            shards = splits.iid(train, task.workers, task.seed)
    named = dict(zip(workers, shards, strict=False))
    if empty := [name for name, shard in named.items() if not len(shard.labels)]:
        raise UserError(
            f"the {task.split} split of {task.data} leaves {empty[0]} with no samples; "
            "use fewer --workers, or a more even split"
        )
    return named


def _choose_qubits(shape: tuple[int, ...]) -> int:
    if is_image(shape):
        return min(_IMAGE_QUBITS, max(2, (math.prod(shape) - 1).bit_length()))
    return next((n for n in _TABLE_QUBITS if 2**n > 2 * shape[0]), _TABLE_QUBITS[-1])
