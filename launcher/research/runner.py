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

from launcher.blueprint import Blueprint
from launcher.claims import claim
from launcher.folder import RunFolder
from launcher.interrupts import raise_if_interrupted
from launcher.local import run_silently
from launcher.research.measured import record_folder
from launcher.research.record import Record, record_chain
from launcher.research.simulation import simulate
from launcher.task import Task, resolve, to_settings
from node.files import write_whole


class Trial(NamedTuple):
    group: str  # the table or figure that it is for
    label: str
    settings: dict[str, Any]
    is_real: bool = False  # on real processes, which gives timings
    absent: tuple[str, ...] = ()
    checkpoints: int = 1

    @property
    def task(self) -> Task:
        return resolve(self.settings)

    @property
    def key(self) -> str:
        """The same for trials that differ only in name, which then run once."""
        what = to_settings(self.task), self.is_real, self.absent, self.checkpoints
        return hashlib.sha256(msgspec.json.encode(what)).hexdigest()[:16]


Results = list[tuple[Trial, Record]]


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
        (trial, msgspec.json.decode((folder / f"{trial.key}.json").read_bytes(), type=Record))
        for trial in trials
    ]


def _run_all(trials: Sequence[Trial], folder: Path) -> Iterator[tuple[Trial, Record]]:
    """Real runs have the machine to themselves, so that their timings mean something."""
    for trial in (trial for trial in trials if trial.is_real):
        with claim(folder / trial.key) as path:
            run_silently(RunFolder(path), trial.task)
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


def run_simulated(trial: Trial) -> tuple[Trial, Record]:
    blueprint = Blueprint(trial.task)
    world = simulate(blueprint, trial.absent)
    commits = max((process.disk.commits for process in world.processes.values()), key=len)
    test, classifier = blueprint.dataset.test, blueprint.classifier
    return trial, record_chain(
        blueprint.task, world.genesis, commits, classifier, test, trial.checkpoints
    )
