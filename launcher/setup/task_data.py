"""Loads a task's data, fills in the settings that depend on it, and deals it to the workers."""

import functools
import math
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.in_memory import InMemory, is_in_memory
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.qnn.arrays import is_image
from bqfl.qnn.data import splits
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.names import fold
from bqfl.qnn.data.overlap import Rows
from bqfl.qnn.data.published import NAMES, load_published
from bqfl.qnn.data.samples import Dataset, Samples
from bqfl.qnn.errors import LearningError

_PAPER_CLASS_COUNT = 8
_IMAGE_QUBITS = 8
_TABLE_QUBITS = range(4, 11)


def load_dataset(
    task: TaskSettings,
    seen: Iterable[Rows] = (),
    start: Form | None = None,
    data: InMemory | None = None,
) -> Dataset:
    """`start` is the form of the model that the task starts from, whose schema a table takes."""
    if task.data.lower() in NAMES:
        return load_published(task.data.lower(), task.classes or _PAPER_CLASS_COUNT)
    if is_in_memory(task.data) and not data:
        raise UserError(f"{task.data} came from a program; give it to `bqfl.run` again, as data=")
    if not (data or Path(task.data).exists()):
        raise UserError(f"{task.data} is no file or data set; try one of {', '.join(NAMES)}")
    from bqfl.qnn.data.files import find_likeness, make_dataset, read_file

    read = data.read if data else functools.partial(read_file, Path(task.data))
    if start is None:
        return make_dataset(read(task.label, None, ignore=task.ignore), task.seed, seen)
    if start.images:
        raw = read(task.label, None, ignore=task.ignore)
        if images := find_likeness(raw, start.images):
            raw = read(None, Form(images.shape, pixel_range=images.pixel_range))
        return make_dataset(raw, task.seed, seen)
    try:
        if used := [name for name in task.ignore if fold(name) in map(fold, start.columns)]:
            raise LearningError(f"it takes column {used[0]!r}; drop that from --ignore")
        raw = read(task.label, start)
    except LearningError as error:
        raise UserError(
            f"the model of {task.start_from} does not fit this task: {error}, or drop --start-from"
        ) from error
    return make_dataset(raw, task.seed, seen)._replace(schema=start.schema)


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
