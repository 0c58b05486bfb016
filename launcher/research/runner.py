"""Runs many trials, keeps each result on disk, and so resumes where it stopped."""

import hashlib
import multiprocessing
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bqfl.launcher.local.interrupts import raise_if_interrupted
from bqfl.launcher.local.run import run_silently
from bqfl.launcher.research.measured import record_folder
from bqfl.launcher.research.record import Examiner, RunRecord, record_chain
from bqfl.launcher.research.simulation import simulate
from bqfl.launcher.research.steps import walk_commits
from bqfl.launcher.setup.claims import claim
from bqfl.launcher.setup.continuation import Request
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.settings import TaskSettings, to_settings
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.node.storage.files import write_whole


class Trial(NamedTuple):
    """One run of an experiment."""

    group: str  # the table or figure that it is for
    label: str
    settings: dict[str, Any]
    is_real: bool = False  # on real processes, which gives timings
    absent: tuple[str, ...] = ()
    checkpoints: int = 1

    @property
    def task(self) -> TaskSettings:
        return resolve(self.settings)

    @property
    def key(self) -> str:
        """The same for trials that differ only in name, which then run once."""
        what = to_settings(self.task), self.is_real, self.absent, self.checkpoints
        return hashlib.sha256(msgspec.json.encode(what)).hexdigest()[:16]


Results = list[tuple[Trial, RunRecord]]


def run_trials(trials: Sequence[Trial], folder: Path, say: Callable[[str], None]) -> Results:
    folder.mkdir(parents=True, exist_ok=True)
    distinct = {trial.key: trial for trial in trials}
    left = [trial for key, trial in distinct.items() if not (folder / f"{key}.json").exists()]
    say(f"{len(distinct)} runs, of which {len(distinct) - len(left)} are done already")
    began = time.monotonic()
    for done, (trial, record) in enumerate(_run_all(left, folder), 1):
        write_whole(folder / f"{trial.key}.json", msgspec.json.encode(record))
        shutil.rmtree(folder / trial.key, ignore_errors=True)
        raise_if_interrupted()
        minutes_left = (time.monotonic() - began) / done * (len(left) - done) / 60
        say(
            f"[{done}/{len(left)}] {trial.group}, {trial.label}, seed {trial.task.seed}: "
            f"{record.accuracy:.2%}; about {minutes_left:.0f} min left"
        )
    return [
        (trial, msgspec.json.decode((folder / f"{trial.key}.json").read_bytes(), type=RunRecord))
        for trial in trials
    ]


def _run_all(trials: Sequence[Trial], folder: Path) -> Iterator[tuple[Trial, RunRecord]]:
    """Real runs have the machine to themselves, so that their timings mean something."""
    for trial in (trial for trial in trials if trial.is_real):
        with claim(folder / trial.key) as path:
            run_silently(RunFolder(path), Request(trial.task))
        yield trial, record_folder(path, trial.checkpoints)
    if simulated := [trial for trial in trials if not trial.is_real]:
        context, ignore_ctrl_c = (
            multiprocessing.get_context("spawn"),
            (signal.SIGINT, signal.SIG_IGN),
        )
        # Compiled programs pile up in a process, so each is replaced now and then.
        with context.Pool(
            min(len(simulated), os.cpu_count() or 1), signal.signal, ignore_ctrl_c, 20
        ) as pool:
            yield from pool.imap_unordered(run_simulated, simulated)


def run_simulated(trial: Trial) -> tuple[Trial, RunRecord]:
    task_setup = TaskSetup(trial.task)
    world = simulate(task_setup, trial.absent)
    commits = max((process.disk.commits for process in world.processes.values()), key=len)
    examiner = Examiner(task_setup.classifier, task_setup.dataset.test)
    steps, every = walk_commits(world.genesis, commits), task_setup.task.rounds // trial.checkpoints
    settings = to_settings(task_setup.task)
    return trial, record_chain(
        settings, world.chain, steps, examiner, max(1, every), trial.checkpoints > 1
    )
