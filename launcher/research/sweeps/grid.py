"""A grid of settings and seeds, and the trials that it stands for."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bqfl.launcher.errors import ERRORS, UserError
from bqfl.launcher.research.sweeps.method_settings import fold_method_settings
from bqfl.launcher.research.trials import Trial
from bqfl.launcher.setup.defaults import NoEffect, resolve
from bqfl.launcher.setup.in_memory import InMemory
from bqfl.launcher.setup.settings import TaskSettings, check_settings, to_settings

Axes = Mapping[str, Sequence[Any]]


class Cell(NamedTuple):
    """One combination of a grid's values."""

    values: dict[str, Any]  # as the table shows them; None where one is off, or has no effect
    settings: dict[str, Any]
    task: TaskSettings
    idle: dict[str, NoEffect]  # the settings that were left out, and why


class Grid(NamedTuple):
    """Every combination of the values of `axes`, beside the `fixed` settings, for each seed.

    A value of None leaves its setting at the default. A cell goes without the settings that have no
    effect in it, and cells that are then the same task count as one.
    """

    fixed: Mapping[str, Any]
    axes: Axes
    seeds: Sequence[int]
    data: Mapping[str, InMemory] = {}  # by the names that stand for them in the settings

    def get_cells(self) -> list[Cell]:
        cells = [
            _make_cell(self.fixed, dict(zip(self.axes, values, strict=True)))
            for values in itertools.product(*self.axes.values())
        ]
        for name, reason in cells[0].idle.items():
            if all(name in cell.idle for cell in cells):
                raise reason
        distinct: dict[str, Cell] = {}
        for cell in cells:
            if len(cell.idle) > len(distinct.setdefault(repr(cell.task), cell).idle):
                distinct[repr(cell.task)] = cell
        # A fixed setting that some cells go without varies too, so the table shows it.
        columns = [*self.axes, *(n for n in self.fixed if any(n in cell.idle for cell in cells))]
        return [
            cell._replace(values={name: cell.values[name] for name in columns})
            for cell in distinct.values()
        ]

    def get_trials(self, group: str = "", label: str = "", **how: Any) -> Iterator[Trial]:
        for values, settings, task, idle in self.get_cells():
            name = label or describe({k: v for k, v in values.items() if k not in idle})
            for seed in self.seeds:
                yield Trial(
                    group,
                    name,
                    settings | {"seed": seed},
                    cell=values,
                    idle=tuple(idle),
                    data=self.data.get(task.data),
                    **how,
                )


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"no {k}" if v is None else f"{k} {v}" for k, v in values.items())


def _make_cell(fixed: Mapping[str, Any], values: dict[str, Any]) -> Cell:
    named = {**fixed, **values}
    given = {name: value for name, value in named.items() if value is not None}
    idle: dict[str, NoEffect] = {}
    while True:
        try:
            task = resolve(settings := fold_method_settings(given))
            break
        except ERRORS as error:
            if not isinstance(error, NoEffect) or error.setting not in given:
                raise UserError(f"{describe(values)}: " * bool(values) + str(error)) from error
            idle[error.setting] = error
            del given[error.setting]
    # A default is shown by its value, and a method by its name, without the dotted settings.
    plain = check_settings({name: value for name, value in given.items() if "." not in name})
    shown = to_settings(task) | given | plain
    values = {name: None if name in idle else show_value(shown.get(name)) for name in named}
    return Cell(values, settings, task, idle)


def show_value(value: object) -> object:
    """As one cell of a table."""
    if isinstance(value, tuple | list):
        return " ".join(map(str, value)) or None
    return str(value) if isinstance(value, dict) else value
