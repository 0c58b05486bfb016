"""`bqfl.sweep`, on which the command `bqfl sweep` is built too."""

import operator
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import msgspec

from bqfl.launcher.errors import UserError
from bqfl.launcher.local.interrupts import watch_interrupts
from bqfl.launcher.research.exhibits import Exhibit, publish
from bqfl.launcher.research.record import RunRecord
from bqfl.launcher.research.runner import Resources, attempt_trials
from bqfl.launcher.research.sweeps.grid import Grid, describe
from bqfl.launcher.research.sweeps.plots import draw_sweep
from bqfl.launcher.research.sweeps.reading import make_grid, read_grid
from bqfl.launcher.research.sweeps.tables import Tables
from bqfl.qnn.engine.backend import Device

_SWEEPS = Path("sweeps")
_CHECKPOINTS = 20


class SweepResult:
    """`runs` and `summary` are lists of rows, which `pandas.DataFrame` takes."""

    def __init__(self, tables: Tables, report: Path, caveats: list[str]) -> None:
        self.runs = tables.runs
        self.summary = tables.summary
        self.report = report  # the page, beside which are the CSV and PNG files
        self.caveats = caveats  # runs that failed or stopped early
        self._text = tables.format()

    def __repr__(self) -> str:
        return self._text


def sweep(
    grid: Mapping[str, Iterable[Any]] | str | Path,
    *,
    seeds: int | Iterable[int] | None = None,
    out: str | Path | None = None,
    scheduler: str | None = None,
    jobs: int | None = None,
    device: Device = "cpu",
    progress: bool = True,
    **settings: Any,
) -> SweepResult:
    """Runs every combination of the `grid`'s values, beside the fixed `settings`, for each seed.

    `grid` may also be the path of a sweep's TOML file. A call with the same `out` resumes.
    """
    resources = _check_resources(scheduler=scheduler, jobs=jobs, device=device)
    settings |= {} if seeds is None else {"seeds": seeds}
    if isinstance(grid, str | Path):
        made, folder = read_grid(Path(grid), settings), get_default_folder(Path(grid))
    else:
        made, folder = make_grid(grid, settings), _SWEEPS / "latest"

    def say(line: str) -> None:
        if progress:
            print(line, file=sys.stderr, flush=True)

    with watch_interrupts(None):
        result = run_sweep(made, Path(out or folder), resources, say)
    for caveat in result.caveats:
        warnings.warn(caveat, stacklevel=2)
    return result


def get_default_folder(path: Path) -> Path:
    return _SWEEPS / path.stem


def run_sweep(
    grid: Grid, folder: Path, resources: Resources, say: Callable[[str], None]
) -> SweepResult:
    trials = list(grid.get_trials(checkpoints=_CHECKPOINTS))
    notes = [
        f"{name} has no effect in some cells, so they run without it, and leave its column empty"
        for name in dict.fromkeys(name for trial in trials for name in trial.idle)
    ]
    for note in notes:
        say(f"note: {note}")
    outcomes = attempt_trials(trials, folder / "records", say, resources)
    results = [(trial, outcome) for trial, outcome in outcomes if isinstance(outcome, RunRecord)]
    caveats = [f"{t.title} failed: {o.cause}" for t, o in outcomes if not isinstance(o, RunRecord)]
    caveats += [
        f"{trial.title} stopped training after {record.rounds} of {record.task['rounds']} rounds"
        for trial, record in results
        if record.rounds < record.task["rounds"]
    ]
    tables = Tables(outcomes)
    summary, runs = tables.get_exhibits()
    fixed = {name: value for name, value in grid.fixed.items() if value is not None}
    preface = f"Source: simulator. Fixed settings: {describe(fixed) or 'none'}."
    exhibits: list[Exhibit] = [summary, *draw_sweep(results), runs]
    report = publish(folder, "BQFL sweep", preface, exhibits, [*notes, *caveats])
    return SweepResult(tables, report, caveats)


def _check_resources(scheduler: object, jobs: Any, device: object) -> Resources:
    jobs = operator.index(jobs) if isinstance(jobs, Integral) else jobs
    try:
        return msgspec.convert((scheduler, jobs, device), Resources)
    except msgspec.ValidationError as error:
        raise UserError(
            "`scheduler` takes an address as text, `jobs` a whole number from 1, and `device` "
            f"'cpu' or 'gpu' ({error})"
        ) from error
