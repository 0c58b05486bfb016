"""Reads a party's own samples for a task, says what it read, and puts them in its home."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bqfl.launcher.deploy.handover import SharedTask
from bqfl.launcher.deploy.party import Party
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.budgets import check_promises
from bqfl.launcher.setup.decisions import shorten
from bqfl.node.process.budget import Budget
from bqfl.node.storage.task_files import write_samples
from bqfl.qnn.data.files import read_file
from bqfl.qnn.data.form import Form
from bqfl.qnn.data.names import fold_value, spell
from bqfl.qnn.data.overlap import Rows, find_copies
from bqfl.qnn.data.pixels import check_contrast
from bqfl.qnn.data.published import NAMES, load_published
from bqfl.qnn.data.raw import Raw, conform, name_labels, to_samples
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.data.sources import read_test_part
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Spec


class Source(NamedTuple):
    """Where a worker's samples come from, as its operator said."""

    data: str
    label: str | None = None
    classes: str | None = None


class Reading(NamedTuple):
    shard: Samples
    lines: list[str]  # what was read, for the operator


def read_shard(source: Source, task: SharedTask, party: Party | None = None) -> Reading:
    """`party` lets the data be samples that its home has kept."""
    spec, form = task.spec, task.form
    if source.data.lower() in NAMES:
        raw = conform(_read_published(source, task), form)
    elif party and (kept := _read_kept(Path(source.data), party)):
        raw = conform(kept, form)
    else:
        raw = read_file(Path(source.data), source.label, form)
        if test := read_test_part(Path(source.data), form.images):
            raw = raw._replace(left_out=(*raw.left_out, f"its {len(test.inputs):,} test samples"))
    samples = to_samples(raw, spec.classes)
    shard = samples.take(np.isin(samples.labels, _choose_classes(source.classes, spec)))
    if not len(shard.labels):
        raise UserError(f"{source.data} has no samples of those classes; check --classes")
    check_contrast(source.data, shard, task.reference)
    left_out = list(raw.left_out)
    if others := len(samples.labels) - len(shard.labels):
        left_out.append(f"{others:,} samples of other classes")
    column = f", with labels from column {raw.label_column!r}" if raw.label_column else ""
    lines = [
        f"read {len(shard.labels):,} samples from {source.data}{column}",
        f"  by class: {describe_classes(shard, spec)}",
        f"  left out: {shorten(left_out, '; ') or 'nothing'}",
        *(f"warning: {warning}" for warning in raw.warnings),
    ]
    return Reading(shard, lines)


def keep_shard(party: Party, task: SharedTask) -> Reading:
    """The worker's latest samples, provided that they fit another task as they are."""
    paths = (party.get_files(number).shard_path for number in range(party.task_number, 0, -1))
    path = next((path for path in paths if path.exists()), None)
    if not (path and (raw := _read_kept(path, party))):
        raise UserError(f"{party.home.path} holds no samples; give them with --data")
    spec, shape = task.spec, task.reference.inputs.shape[1:]
    try:
        if raw.inputs.shape[1:] != shape and not (raw.columns and spec.inputs.columns):
            raise LearningError("they have another shape")
        shard = to_samples(conform(raw, task.form), spec.classes)
    except LearningError as error:
        raise UserError(
            f"your present samples do not fit the task ({str(error).rsplit('; ', 1)[0]}); "
            "give others with --data"
        ) from error
    count, classes = len(shard.labels), describe_classes(shard, spec)
    return Reading(shard, [f"keeping your present {count:,} samples", f"  by class: {classes}"])


def add_to_shard(old: Samples, new: Reading, spec: Spec) -> Reading:
    """A sample that is there twice would weigh double, and spend its privacy budget twice."""
    is_held = np.zeros(len(new.shard.labels), bool)
    for label in np.unique(new.shard.labels):
        is_of_class, held = new.shard.labels == label, old.inputs[old.labels == label]
        is_held[is_of_class] = find_copies(Rows(new.shard.inputs[is_of_class]), Rows(held))
    if is_held.all():
        raise UserError("the home holds all of those samples already, so nothing was changed")
    shard = Samples(*map(np.concatenate, zip(old, new.shard.take(~is_held), strict=True)))
    skipped = [f"  not added again: {is_held.sum():,} that it holds already"] * bool(is_held.any())
    return Reading(shard, [*new.lines, *skipped, f"  in all: {describe_classes(shard, spec)}"])


def check_budget(
    earlier: Sequence[Budget],
    budget: Budget,
    shard: Samples,
    is_waived: bool,
    reference: Samples | None = None,
) -> list[str]:
    """Refuses samples that cannot keep to a privacy budget, or else says how it stands."""
    if not is_waived:
        rows = Rows.of(shard.inputs, budget.spec)
        check_promises(earlier, budget.spec, rows, reference)
    if not ((accountant := budget.get_accountant(shard)) and (privacy := budget.spec.privacy)):
        return []
    spent = accountant.get_epsilon(0)
    return [f"earlier tasks have spent epsilon {spent:.2f} of {privacy.epsilon:g} on these samples"]


def replace_shard(party: Party, shard: Samples, is_waived: bool) -> list[str]:
    """For the latest task. It changes no samples unless all is well, and never deletes any."""
    *earlier, budget = party.read_budgets()
    files = party.get_files(party.task_number)
    lines = []
    try:
        old = files.read_shard() if files.shard_path.exists() else None
    except LearningError:
        old, aside = None, files.shard_path.with_suffix(f".damaged-{time.time_ns()}")
        files.shard_path.rename(aside)
        lines.append(f"the old samples cannot be read; the file is now {aside}")
    if party.home.log_path.exists():  # so its node has run
        budget.record_present_use()
    lines += check_budget(earlier, budget, shard, is_waived)
    if old and old.digest() != shard.digest():
        lines.append(f"the old {len(old.labels):,} samples are kept in {budget.set_aside(old)}")
    if party.is_finished:
        budget.mark_unused(shard)
    write_samples(files.shard_path, shard)
    return lines


def describe_classes(samples: Samples, spec: Spec) -> str:
    counts = np.bincount(samples.labels, minlength=len(spec.classes))
    return ", ".join(f"{spell(n)}: {c:,}" for n, c in zip(spec.classes, counts, strict=True) if c)


def _choose_classes(wanted: str | None, spec: Spec) -> list[int]:
    indices = {fold_value(name): index for index, name in enumerate(spec.classes)}
    names = [name.strip() for name in wanted.split(",")] if wanted else spec.classes
    if unknown := [name for name in names if fold_value(name) not in indices]:
        raise UserError(f"there is no class {unknown[0]}; choose from {', '.join(spec.classes)}")
    return [indices[fold_value(name)] for name in names]


def _read_published(source: Source, task: SharedTask) -> Raw:
    if source.label is not None:
        raise UserError(f"{source.data} is not a table, so it has no columns; drop --label")
    classes, shape = task.spec.classes, task.reference.inputs.shape[1:]
    dataset = load_published(source.data.lower(), len(classes))
    if (dataset.classes, dataset.train.inputs.shape[1:]) != (classes, shape):
        raise UserError(f"{source.data} does not have the task's classes, {', '.join(classes)}")
    is_shared = find_copies(Rows(dataset.train.inputs), Rows(task.reference.inputs))
    left_out = [f"its {len(dataset.test.labels):,} test samples"]
    left_out += [f"{is_shared.sum():,} of the task's shared samples"] * bool(is_shared.any())
    raw = name_labels(source.data, dataset.train.take(~is_shared), Form(shape, classes))
    return raw._replace(left_out=tuple(left_out))


def _read_kept(path: Path, party: Party) -> Raw | None:
    """A shard's labels are places in its own task's classes, not their names."""
    for number in range(1, party.task_number + 1):
        files, found = party.get_files(number), path.resolve()
        if found == files.shard_path.resolve() or found.parent == files.used_path.resolve():
            return name_labels(path, Samples.load(path), party.read_task(number).form)
    return None
