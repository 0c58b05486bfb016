"""Reads labelled samples for a chain that exists: its columns, image size and classes rule."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.record import read_record
from bqfl.ledger.codec import decode
from bqfl.ledger.genesis import Plan
from bqfl.node.errors import NodeError
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import Home
from bqfl.node.storage.task_files import TaskFiles, get_spec
from bqfl.qnn.arrays import is_image
from bqfl.qnn.data.files import read_array, read_file
from bqfl.qnn.data.overlap import Rows, find_copies
from bqfl.qnn.data.pixels import ImageFormat
from bqfl.qnn.data.published import NAMES, SAMPLE, load_published
from bqfl.qnn.data.raw import Raw, conform, to_samples
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.data.sources import read_test_part
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Spec

Labelled = str | Path | tuple[ArrayLike, ArrayLike]


def read_held_out(data: Labelled, label: str | None, stored: StoredChain) -> Samples:
    """Samples to score a model on: whatever `--data` takes, or (samples, their class names)."""
    if isinstance(data, str | Path):
        return fit_to_task(read_labelled(data, label, stored), stored)
    if isinstance(data, tuple) and len(data) == 2 and label is None:
        return fit_to_task(read_array(*data), stored)
    raise UserError("evaluate takes a path and perhaps a label, or (samples, labels)")


def describe_overlap(samples: Samples, stored: StoredChain) -> str:
    """A warning if the home trains on any of the samples, and otherwise nothing."""
    if not stored.has_own_shard:
        return ""
    own = Rows(stored.files.read_shard().inputs)
    if not (count := int(find_copies(Rows(samples.inputs), own).sum())):
        return ""
    return (
        f"{count:,} of the {len(samples.labels):,} samples are also among those that "
        f"{stored.home.read_settings().name} trains on, so the scores may be too high; "
        "use samples that were held out"
    )


def fit_to_task(raw: Raw, stored: StoredChain) -> Samples:
    shape, spec = stored.reference.inputs.shape[1:], stored.spec
    return to_samples(conform(raw, shape, spec.inputs.columns), spec.classes)


def read_labelled(data: str | Path, label: str | None, stored: StoredChain) -> Raw:
    """Whatever `--data` takes. Of data that has a test set of its own, only that."""
    path, name = Path(data), str(data).lower()
    shape, columns = stored.reference.inputs.shape[1:], stored.spec.inputs.columns
    images = ImageFormat(shape, None, stored.spec.classes) if is_image(shape) else None
    if name in NAMES:
        class_count = min(len(stored.spec.classes), 8 if name == SAMPLE else 10)
        dataset = load_published(name, class_count)
        raw: Raw | None = _name_labels(name, dataset.test, dataset.classes)
    else:
        raw = _read_stored(path) or (read_test_part(path, images) if path.exists() else None)
    if raw and label is not None:
        raise UserError(f"{data} is not a table, so it has no column {label!r}; drop --label")
    if not raw and label is None:
        with suppress(LearningError):  # this file may call its labels something else
            run = find_run(stored.home.path.absolute().parent, stored)
            usual = run.get_label(stored.genesis) if run else None
            raw = read_file(path, usual, shape, columns) if usual else None
    return raw or read_file(path, label, shape, columns)


def find_run(path: Path, stored: StoredChain) -> RunFolder | None:
    """The settings and test set of the chain's task, if `path` is the run that set it up."""
    with suppress(UserError, NodeError):
        if (folder := RunFolder(path)).is_set_up:
            return folder.for_task(stored.task_number)
    return None


def _read_stored(path: Path) -> Raw | None:
    """A run's or a home's own samples, whose labels are places in their own task's classes."""
    if (spec := _find_spec(path.absolute())) is None:
        return None
    raw = _name_labels(path, Samples.load(path), spec.classes)
    return raw._replace(columns=spec.inputs.columns)


def _find_spec(path: Path) -> Spec | None:
    """Of the task that the file belongs to, if it lies in a home or in a run."""
    files, run = TaskFiles(path.parent), RunFolder(path.parent)
    if path not in (files.shard_path, files.reference_path, files.test_path):
        return None
    if (home := Home(files.path)).genesis_path.exists():
        return get_spec(home.read_genesis().task)
    if files.plan_path.exists():
        return get_spec(decode(files.plan_path.read_bytes(), Plan).task)
    if path != run.test_path or not run.is_set_up:
        return None
    above = run.path.parent.parent  # an ended task's files are in RUN/tasks/N
    top = above if run.path.parent.name == "tasks" and RunFolder(above).is_set_up else run.path
    genesis = RunFolder(top).read_genesis()
    if (setup := read_record(run.record_path, genesis)) is None or setup.plan is None:
        return get_spec(genesis.task)
    with StoredChain.longest(top, setup.number) as stored:
        return stored.spec


def _name_labels(origin: Path | str, samples: Samples, classes: tuple[str, ...]) -> Raw:
    return Raw(origin, samples.inputs, np.array(classes)[samples.labels].tolist())
