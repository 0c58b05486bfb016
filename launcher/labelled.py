"""Reads labelled samples for a chain that exists: its columns, image size and classes rule."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.in_memory import check_pairing
from bqfl.launcher.setup.record import read_record
from bqfl.ledger.codec import decode
from bqfl.ledger.genesis import Plan
from bqfl.node.errors import NodeError
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import Home
from bqfl.node.storage.task_files import TaskFiles, get_spec
from bqfl.qnn.data.files import is_frame, read_array, read_file, read_frame
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.overlap import Rows, find_copies
from bqfl.qnn.data.pixels import check_contrast
from bqfl.qnn.data.published import NAMES, SAMPLE, load_published
from bqfl.qnn.data.raw import Raw, conform, name_labels, to_samples
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.data.sources import read_test_part
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Spec

Labelled = str | Path | tuple[ArrayLike, ArrayLike] | Any  # the last is a DataFrame


def read_held_out(data: Labelled, label: str | None, stored: StoredChain) -> Samples:
    """Samples to score a model on: whatever `--data` takes, a DataFrame, or (samples, labels)."""
    form = get_form(stored)
    if isinstance(data, str | Path):
        raw = read_labelled(data, label, stored)
    elif is_frame(data):
        raw = read_frame(data, label, form)
    elif isinstance(data, tuple) and len(data) == 2 and label is None:
        check_pairing(*data)
        raw = read_array(data[0], data[1], form)
    else:
        raise UserError("evaluate takes a path or a DataFrame and its label, or (samples, labels)")
    samples = to_samples(raw, form.classes)
    check_contrast(raw.path, samples, stored.reference)
    return samples


def get_form(stored: StoredChain) -> Form:
    return Form.of(stored.spec, stored.reference.inputs.shape[1:])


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


def read_labelled(data: str | Path, label: str | None, stored: StoredChain) -> Raw:
    """Whatever `--data` takes, in the task's form. Of data with its own test set, only that."""
    path, name, form = Path(data), str(data).lower(), get_form(stored)
    if name in NAMES:
        dataset = load_published(name, min(len(form.classes), 8 if name == SAMPLE else 10))
        published = Form(dataset.test.inputs.shape[1:], dataset.classes)
        raw: Raw | None = name_labels(name, dataset.test, published)
    else:
        raw = _read_stored(path) or (read_test_part(path, form.images) if path.exists() else None)
    if raw:
        if label is not None:
            raise UserError(f"{data} is not a table, so it has no column {label!r}; drop --label")
        return conform(raw, form)
    if label is None and not form.layout:  # an older task has its label's name only in its run
        with suppress(LearningError):  # this file may call its labels something else
            run = find_run(stored.home.path.absolute().parent, stored)
            if usual := run and run.get_label(stored.genesis):
                return read_file(path, usual, form)
    return read_file(path, label, form)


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
    samples = Samples.load(path)
    return name_labels(path, samples, Form.of(spec, samples.inputs.shape[1:]))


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
