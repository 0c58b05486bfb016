"""One run of a sweep, and the two ways to carry it out."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bqfl.launcher.local.launch import launch
from bqfl.launcher.local.run import run_to_end
from bqfl.launcher.local.views import SilentView
from bqfl.launcher.research.measured import record_folder
from bqfl.launcher.research.record import Examiner, RunRecord, record_chain
from bqfl.launcher.research.simulation import simulate
from bqfl.launcher.research.steps import walk_commits
from bqfl.launcher.setup.continuation import Request
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.in_memory import InMemory
from bqfl.launcher.setup.settings import TaskSettings, to_settings
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.engine.backend import Device


class Trial(NamedTuple):
    """One run of a sweep."""

    group: str  # the table or figure that it is for
    label: str
    settings: dict[str, Any]
    is_real: bool = False  # on real processes, which gives timings
    absent: tuple[str, ...] = ()
    checkpoints: int = 1
    cell: Mapping[str, Any] = {}  # the settings that its row of a table shows
    idle: tuple[str, ...] = ()  # those of them that have no effect on it
    data: InMemory | None = None  # if its settings name no file or data set

    @property
    def task(self) -> TaskSettings:
        return resolve(self.settings)

    @property
    def title(self) -> str:
        seed = f"seed {self.settings.get('seed', 0)}"
        return ", ".join(filter(None, (self.group, self.label, seed)))


def check_setup(trial: Trial) -> None:
    """Raises what `bqfl run` would before it starts a node."""
    task_setup = TaskSetup(trial.task, data=trial.data)
    task_setup.deal_shards()
    _ = task_setup.plan


def run_simulated(trial: Trial) -> tuple[Trial, RunRecord]:
    task_setup = TaskSetup(trial.task, data=trial.data)
    world = simulate(task_setup, trial.absent)
    commits = max((process.disk.commits for process in world.processes.values()), key=len)
    examiner = Examiner(task_setup.classifier, task_setup.dataset.test)
    steps, every = walk_commits(world.genesis, commits), task_setup.task.rounds // trial.checkpoints
    settings = to_settings(task_setup.task)
    return trial, record_chain(
        settings, world.chain, steps, examiner, max(1, every), trial.checkpoints > 1
    )


def run_real(trial: Trial, path: Path, device: Device) -> RunRecord:
    """The homes are made at `path`, and stay there until the run ends, so that it can resume."""
    path.mkdir(exist_ok=True)
    with launch(RunFolder(path), Request(trial.task, data=trial.data), device=device) as launched:
        run_to_end(launched, (), SilentView())
    record = record_folder(path, trial.checkpoints)
    shutil.rmtree(path)
    return record
