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
_QUBITS, _NARROW_TABLE_QUBITS, _FEW_QUBITS = 8, 7, 5
_NARROW_COLUMNS_MAX = 32
_AMPLITUDES_MAX = 2**28  # of a table's encoded rows, which take four bytes each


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


def is_table(data: str) -> bool:
    """Tells from the setting, without reading the samples."""
    if data.lower() in NAMES:
        return False
    if is_in_memory(data):
        return not data.endswith(".images")
    from bqfl.qnn.data.sources import holds_rows

    return Path(data).exists() and holds_rows(Path(data))


def fill_in(task: TaskSettings, dataset: Dataset) -> TaskSettings:
    is_named = task.data.lower() in NAMES
    wants_cycle = is_named or task.classes_per_worker != TaskSettings().classes_per_worker
    return replace(
        task,
        classes=len(dataset.classes) if is_named else None,
        split=task.split or ("cycle" if wants_cycle else "iid"),
        qubits=task.qubits or _choose_qubits(task, dataset.train.inputs.shape),
    )


def take_reference(task: TaskSettings, train: Samples) -> tuple[Samples, Samples]:
    """(The reference set, what the workers are dealt). Workers train on the reference set too,
    since a small class can spare no sample, unless a privacy budget is to cover all they hold.
    A published data set has samples enough."""
    reference, rest = splits.hold_out_reference(train, task.seed)
    return reference, rest if task.epsilon or task.data.lower() in NAMES else train


def split_samples(task: TaskSettings, train: Samples, class_count: int) -> list[Samples]:
    match task.split:
        case "cycle":
            return splits.cycle(train, class_count, task.workers, task.classes_per_worker)
        case "star":
            return splits.star(train, class_count, task.workers)
        case "dirichlet":
            return splits.dirichlet(train, task.workers, task.alpha, task.seed)
    return splits.iid(train, task.workers, task.seed)


def deal_shards(
    task: TaskSettings, train: Samples, class_count: int, workers: Iterable[str]
) -> dict[str, Samples]:
    named = dict(zip(workers, split_samples(task, train, class_count), strict=False))
    if empty := [name for name, shard in named.items() if not len(shard.labels)]:
        raise UserError(
            f"the {task.split} split of {task.data} leaves {empty[0]} with no samples; "
            "use fewer --workers, or a more even split"
        )
    return named


def _choose_qubits(task: TaskSettings, shape: tuple[int, ...]) -> int:
    """For a table, fewer where the noise of --epsilon, or memory, would grow too far with them."""
    if is_image(shape[1:]):
        return min(_QUBITS, max(2, (math.prod(shape[1:]) - 1).bit_length()))
    wanted = _QUBITS if shape[1] > _NARROW_COLUMNS_MAX else _NARROW_TABLE_QUBITS
    affordable = (_AMPLITUDES_MAX // shape[0]).bit_length() - 1
    return _FEW_QUBITS if task.epsilon else min(wanted, max(_FEW_QUBITS, affordable))
