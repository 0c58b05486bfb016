"""Runs many trials, keeps each result on disk, and so resumes where it stopped.

A result's file is named by the hash of all that decides it: the code, the device, the settings and
the contents of the files that they name. So a result of anything else is never found.
"""

import contextlib
import hashlib
import time
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec

from bqfl.launcher.errors import UserError
from bqfl.launcher.local.interrupts import raise_if_interrupted
from bqfl.launcher.research.compute.children import do_job, stop_jobs
from bqfl.launcher.research.compute.code import Code
from bqfl.launcher.research.compute.jobs import Answer, Failure, Job, Refusal, Session
from bqfl.launcher.research.compute.parcels import Packed, Packer
from bqfl.launcher.research.record import RunRecord
from bqfl.launcher.research.trials import Trial, run_simulated
from bqfl.launcher.setup.claims import claim
from bqfl.launcher.setup.settings import to_settings
from bqfl.node.storage.files import write_whole
from bqfl.qnn.engine.backend import Device

if TYPE_CHECKING:
    from bqfl.launcher.research.compute.cluster import Cluster, Parcels

__all__ = [
    "Failure",
    "Outcomes",
    "Resources",
    "Results",
    "Trial",
    "attempt_trials",
    "run_simulated",
    "run_trials",
]

Say = Callable[[str], None]
Results = list[tuple[Trial, RunRecord]]
Outcomes = Sequence[tuple[Trial, RunRecord | Failure]]


class Resources(NamedTuple):
    """Where simulated trials run. Real ones run on this machine, one at a time."""

    scheduler: str | None = None  # Dask's address; without one, this machine's cores
    jobs: Annotated[int, msgspec.Meta(ge=1)] | None = None  # at once; else one a core or thread
    device: Device = "cpu"


_LOCAL = Resources()


def run_trials(
    trials: Sequence[Trial], folder: Path, say: Say, resources: Resources = _LOCAL
) -> Results:
    """For those who need every result."""
    outcomes = attempt_trials(trials, folder, say, resources)
    if failed := [(t, outcome) for t, outcome in outcomes if isinstance(outcome, Failure)]:
        trial, failure = failed[0]
        raise UserError(
            f"{len(failed)} of {len(outcomes)} runs failed, the first ({trial.title}) with: "
            f"{failure.cause}; the others are kept, so running again repeats only these"
        )
    return [(trial, outcome) for trial, outcome in outcomes if isinstance(outcome, RunRecord)]


def attempt_trials(
    trials: Sequence[Trial], folder: Path, say: Say, resources: Resources = _LOCAL
) -> Outcomes:
    """Runs none unless all can be set up. After that, one that fails does not stop the others."""
    with claim(folder):
        return _Runner(folder, say, resources).attempt(trials)


class _Run(NamedTuple):
    """A trial, ready to travel. Trials that differ only in name have one key, and run once."""

    trial: Trial
    settings: dict[str, Any]  # with every default filled in
    packed: Packed
    key: str


class _Runner:
    """One call of `attempt_trials`."""

    def __init__(self, folder: Path, say: Say, resources: Resources) -> None:
        self._folder = folder.absolute()
        self._say = say
        self._resources = resources
        self._session = Session(uuid.uuid4().hex, Code.read(), resources.device)
        self._packer = Packer()

    def attempt(self, trials: Sequence[Trial]) -> Outcomes:
        runs = [self._prepare(trial) for trial in trials]
        distinct = {run.key: run for run in runs}
        outcomes: dict[str, RunRecord | Failure] = {
            key: record for key, run in distinct.items() if (record := self._load(run))
        }
        left = {key: run for key, run in distinct.items() if key not in outcomes}
        self._say(f"{len(distinct)} runs, of which {len(outcomes)} are done already")
        began = time.monotonic()
        with contextlib.closing(self._run_all(left)) as answers:
            for done, (key, answer) in enumerate(answers, 1):
                outcomes[key] = outcome = self._keep(left[key], answer)
                raise_if_interrupted()
                minutes_left = (time.monotonic() - began) / done * (len(left) - done) / 60
                self._say(
                    f"[{done}/{len(left)}] {left[key].trial.title}: {_describe(outcome)}"
                    + f"; about {minutes_left:.0f} min left" * (minutes_left >= 1)
                )
        return [(run.trial, outcomes[run.key]) for run in runs]

    def _prepare(self, trial: Trial) -> _Run:
        packed = self._packer.pack(task := trial.task, trial.data)
        how = trial.is_real, trial.absent, trial.checkpoints, self._session.device
        key = _hash(self._session.code, packed.settings, how)
        return _Run(trial, to_settings(task), packed, key)

    def _run_all(self, runs: Mapping[str, _Run]) -> Generator[tuple[str, Answer]]:
        """Real runs have the machine to themselves, so that their timings mean something."""
        if not runs:
            return
        from bqfl.launcher.research.compute.cluster import open_cluster

        scheduler, jobs, _ = self._resources
        with open_cluster(self._session, scheduler, jobs, self._say) as cluster:
            self._check_setups(cluster, runs.values())
            yield from cluster.run(
                {key: self._get_job(run) for key, run in runs.items() if not run.trial.is_real}
            )
        for run in (run for run in runs.values() if run.trial.is_real):
            job, parcels = self._get_job(run, homes=self._folder / run.key)
            alone = self._session._replace(name=uuid.uuid4().hex)
            try:
                yield run.key, do_job(alone, job, *parcels.values())
            finally:
                stop_jobs(alone)

    def _check_setups(self, cluster: Cluster, runs: Iterable[_Run]) -> None:
        """With one seed each."""
        cells = {_hash(run.packed.settings | {"seed": 0}): run for run in runs}
        jobs = {key: self._get_job(run, is_check=True) for key, run in cells.items()}
        for key, answer in cluster.run(jobs):
            trial, _, packed, _ = cells[key]
            if isinstance(answer, Refusal):
                raise UserError(str(answer))
            if isinstance(answer, Failure):
                raise UserError(f"{trial.title} cannot run: {packed.restore(answer.cause)}")

    def _get_job(self, run: _Run, **how: Any) -> tuple[Job, Parcels]:
        trial, parcels = run.trial, self._packer.get_parcels(run.packed)
        job = Job(run.packed.settings, tuple(parcels), trial.absent, trial.checkpoints, **how)
        return job, parcels

    def _keep(self, run: _Run, answer: Answer) -> RunRecord | Failure:
        if isinstance(answer, Refusal):
            raise UserError(str(answer))
        if isinstance(answer, Failure):
            return Failure(run.packed.restore(answer.cause))
        write_whole(self._folder / f"{run.key}.json", answer)
        return _decode(run, answer)

    def _load(self, run: _Run) -> RunRecord | None:
        try:
            return _decode(run, (self._folder / f"{run.key}.json").read_bytes())
        except FileNotFoundError, msgspec.DecodeError:
            return None


def _decode(run: _Run, content: bytes) -> RunRecord:
    """The record names the user's files, as this trial does, and not their copies."""
    record = msgspec.json.decode(content, type=RunRecord)
    record.task |= {name: v for name, v in run.settings.items() if v != run.packed.settings[name]}
    return record


def _hash(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


def _describe(outcome: RunRecord | Failure) -> str:
    return f"failed: {outcome.cause}" if isinstance(outcome, Failure) else f"{outcome.accuracy:.2%}"
