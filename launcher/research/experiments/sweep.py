"""What all experiments share: repeating a task over seeds, and picking out results."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from bqfl.launcher.research import figures
from bqfl.launcher.research.delay import DelayModel
from bqfl.launcher.research.exhibits import Chart
from bqfl.launcher.research.record import RunRecord
from bqfl.launcher.research.runner import Results, Trial
from bqfl.launcher.research.sweeps.grid import Axes, Grid, show_value
from bqfl.launcher.setup.defaults import resolve

Settings = dict[str, Any]

M_VALUES = range(2, 8)
LOCAL_STRATEGIES = ("scaffold", "fedadam", "fedprox")


class Sweep(NamedTuple):
    """How thoroughly to run an experiment."""

    seeds: range
    is_quick: bool
    delay_model: DelayModel = DelayModel()

    def repeat(
        self,
        group: str,
        label: str,
        settings: Settings,
        once: bool = False,
        axes: Axes | None = None,
        **how: Any,
    ) -> Iterator[Trial]:
        """The trials of one grid. Without a `label`, each is named by its values on the `axes`.

        A quick sweep trains on the bundled sample, for a fifth of the rounds.
        """
        settings = {"data": "mnist"} | settings
        if self.is_quick:
            rounds = resolve(settings).rounds
            settings |= {"data": "mnist-sample", "rounds": min(rounds, max(5, rounds // 5))}
        grid = Grid(settings, axes or {}, self.seeds[:1] if once else self.seeds)
        for trial in grid.get_trials(group, label, **how):
            shown = {name: show_value(value) for name, value in settings.items()} | {**trial.cell}
            yield trial._replace(cell={"group": group, "label": trial.label} | shown)

    def get_halfway(self, settings: Settings) -> int:
        return next(self.repeat("", "", settings)).task.rounds // 2


def select(results: Results, group: str) -> dict[str, list[RunRecord]]:
    chosen = defaultdict(list)
    for trial, record in results:
        if trial.group == group:
            chosen[trial.label].append(record)
    return chosen


def chart_against_m(results: Results, group: str) -> Chart:
    systems = select(results, group)
    series = {
        name: figures.pool(({r.task["classes_per_worker"]: r.accuracy} for r in records), 100)
        for name, records in systems.items()
    }
    note = "Source: simulator. Mean and standard deviation over the seeds."
    return Chart(
        "Final accuracy against m", note, "classes a worker (m)", "accuracy (%)", {"": series}
    )
