"""Reads a task that ran on real processes: its blocks, and where their time went on each node."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.labelled import find_run
from bqfl.launcher.research.record import Examiner, RunRecord, record_chain
from bqfl.launcher.research.steps import Step, get_kept_heights, walk_task
from bqfl.launcher.setup.facts import get_facts, recognise_circuit
from bqfl.launcher.setup.record import Setup
from bqfl.ledger.state import Chain
from bqfl.node.errors import NodeError
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import Home, find_homes
from bqfl.node.storage.store import BlockNotKept, Store
from bqfl.node.storage.timing import Timing
from bqfl.qnn.data.samples import Samples

_OF_MEMBERS = ("workers", "miners", "observe")  # which may have changed since genesis


def record_folder(path: Path, checkpoints: int) -> RunRecord:
    """The latest task of a run, on its test set."""
    with StoredChain.longest(path) as stored:
        examiner = Examiner(stored.classifier, Samples.load(get_test_path(path, stored)))
        return StoredTask(path, stored, checkpoints).record(examiner)


def get_test_path(path: Path, stored: StoredChain) -> Path:
    """A run has a test set, and so has its observer. The file may be missing."""
    return (find_run(path, stored) or stored.files).test_path


class StoredTask:
    """One task, as the home or the folder of homes at `path` holds it."""

    def __init__(self, path: Path, stored: StoredChain, checkpoints: int) -> None:
        self._path = path
        self._stored = stored
        self.end = stored.get_end()
        self.heights = range(stored.began_at + 1, self.end.state.height + 1)
        if not self.heights:
            raise UserError(f"task {stored.task_number} of {path} has no blocks yet; run it first")
        self._replayed = get_kept_heights(stored, self.end.state.height)
        self.kept = range(max(self._replayed.start, self.heights.start), self._replayed.stop)
        self.every = max(1, min(self.end.state.round, len(self.kept)) // checkpoints)

    def record(self, examiner: Examiner | None) -> RunRecord:
        setup = _read_setup(self._path, self._stored, self.end)
        with ExitStack() as stack:
            timer = _Timer(find_homes(self._path), stack)
            steps = timer.follow(walk_task(self._stored, self._replayed if self.kept else range(0)))
            record = record_chain(setup.settings, self.end, steps, examiner, self.every)
        record.is_simulated, record.unconfirmed = False, setup.unconfirmed
        record.timings = timer.curves
        record.sent_bytes_per_block = statistics.fmean(timer.sent_bytes or [0])
        if self._stored.is_named:
            record.timed_node = self._stored.home.read_settings().name
        return record


def _read_setup(path: Path, stored: StoredChain, end: Chain) -> Setup:
    """A home knows only the settings that are on the chain."""
    if run := find_run(path, stored):
        return run.read_setup()
    as_first = replace(stored.genesis, task=end.task, parameters=end.plan.parameters)
    facts = get_facts(as_first) | recognise_circuit(stored.spec)
    return Setup({k: v for k, v in facts.items() if v is not None and k not in _OF_MEMBERS}, [])


class _Timer:
    """Gathers the nodes' timings of the blocks that trained."""

    def __init__(self, homes: Sequence[Home], stack: ExitStack) -> None:
        self.curves: dict[str, dict[int, float]] = {}
        self.sent_bytes: list[int] = []
        self._stores: dict[str, tuple[Store, int]] = {}
        for home in homes:
            with suppress(NodeError):  # a damaged home only loses its timings
                store = stack.enter_context(Store(home.store_path))
                self._stores[home.read_settings().name] = store, store.height

    def follow(self, steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            if step.is_training:
                self._add(step.header.height, step.header.rounds_trained)
            yield step

    def _add(self, height: int, round: int) -> None:
        timings = {}
        for name, (store, head) in self._stores.items():
            with suppress(BlockNotKept):
                if height <= head:
                    timings[name] = store.get_timing(height)
        if sent := sum(timing.sent_bytes for timing in timings.values()):
            self.sent_bytes.append(sent)  # a block that was only fetched later has none
        for phase, seconds in _get_phases(timings).items():
            if seconds:
                self.curves.setdefault(phase, {})[round] = statistics.fmean(seconds)


def _get_phases(timings: dict[str, Timing]) -> dict[str, Sequence[float]]:
    """For one block, what each phase took on each node that had a part in it."""
    signed_at = {
        name: t.update_arrivals[name] for name, t in timings.items() if name in t.update_arrivals
    }
    each = timings.values()
    return {
        "training": [t.training_s for t in each if t.training_s],
        "validation": [t.validation_s for t in each if t.validation_s],
        "block generation": [t.generation_s for t in each if t.generation_s],
        "commit": [t.committed_at - t.proposal_at for t in each if t.proposal_at],
        "communication": [
            arrived_at - signed_at[sender]
            for receiver, timing in timings.items()
            for sender, arrived_at in timing.update_arrivals.items()
            if sender != receiver and sender in signed_at
        ],
    }
