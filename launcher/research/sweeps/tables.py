"""A sweep's two tidy tables: a row for each run, and a row for each cell."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

from bqfl.launcher.research.exhibits import Table, summarise
from bqfl.launcher.research.record import RunRecord
from bqfl.launcher.research.runner import Failure, Outcomes
from bqfl.launcher.setup.attacks import get_attacks
from bqfl.launcher.setup.settings import to_task

Row = dict[str, Any]

_FIGURES = (
    *("accuracy", "balanced_accuracy", "loss", "rounds_trained"),
    *("honest_refused", "hostile_refused", "backdoor_rate"),
)
_OF_ATTACKS = ("hostile_refused", "backdoor_rate")  # left out of a sweep that has none


def measure(record: RunRecord) -> dict[str, float | None]:
    """Shares are from 0 to 1."""
    hostile = get_attacks(to_task(record.task)).keys()
    refused = record.refused_shares
    return {
        "accuracy": record.accuracy,
        "balanced_accuracy": statistics.fmean(record.recall.values()),
        "loss": record.losses.get(record.rounds),
        "rounds_trained": record.rounds,
        "honest_refused": _get_mean(refused[name] for name in refused.keys() - hostile),
        "hostile_refused": _get_mean(refused[name] for name in refused.keys() & hostile),
        "backdoor_rate": record.backdoor_rate,
    }


class Tables:
    """Every row of a table has the same keys, and each value is a number, a text or None."""

    def __init__(self, outcomes: Outcomes) -> None:
        self._settings = list({name: None for trial, _ in outcomes for name in trial.cell})
        measured = [{} if isinstance(o, Failure) else measure(o) for _, o in outcomes]
        self._figures = [
            name
            for name in _FIGURES
            if name not in _OF_ATTACKS or any(each.get(name) is not None for each in measured)
        ]
        self.runs: list[Row] = [
            {name: trial.cell.get(name) for name in self._settings}
            | {"seed": trial.settings["seed"]}
            | {name: figures.get(name) for name in self._figures}
            | {
                "model_hash": outcome.model_hash if isinstance(outcome, RunRecord) else None,
                "error": outcome.cause if isinstance(outcome, Failure) else None,
            }
            for (trial, outcome), figures in zip(outcomes, measured, strict=True)
        ]
        self._cells: dict[tuple[Any, ...], list[Row]] = {}
        for row in self.runs:
            self._cells.setdefault(tuple(row[name] for name in self._settings), []).append(row)
        self.summary = [self._sum_up(rows) for rows in self._cells.values()]

    def get_exhibits(self) -> tuple[Table, Table]:
        note = "The mean and the sample standard deviation over the seeds. Shares are from 0 to 1."
        return _to_table("Summary", note, self.summary), _to_table("Runs", "", self.runs)

    def format(self) -> str:
        """The summary's main columns, for a terminal."""
        shares = [name for name in self._figures if name not in ("loss", "rounds_trained")]
        lines = [
            (
                *("-" if value is None else value for value in values),
                f"{sum(not row['error'] for row in rows)} of {len(rows)}",
                *(summarise(_pick(rows, name)) for name in shares),
            )
            for values, rows in self._cells.items()
        ]
        titles = *self._settings, "runs", *(f"{name.replace('_', ' ')} (%)" for name in shares)
        return tabulate(lines, titles, tablefmt="plain", disable_numparse=True)

    def _sum_up(self, rows: Sequence[Row]) -> Row:
        failed = sum(bool(row["error"]) for row in rows)
        summary = {name: rows[0][name] for name in self._settings}
        summary |= {"runs": len(rows) - failed, "failed": failed}
        for name in self._figures:
            values = _pick(rows, name)
            summary[f"{name}_mean"] = _get_mean(values)
            summary[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else None
        return summary


def _pick(rows: Iterable[Row], name: str) -> list[float]:
    return [row[name] for row in rows if row[name] is not None]


def _get_mean(values: Iterable[float]) -> float | None:
    return statistics.fmean(listed) if (listed := list(values)) else None


def _to_table(title: str, note: str, rows: Sequence[Row]) -> Table:
    return Table(title, note, list(rows[0]), [list(row.values()) for row in rows])
