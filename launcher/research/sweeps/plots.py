"""Chooses charts for any grid: results against its settings, and learning curves."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from bqfl.launcher.research.exhibits import Chart
from bqfl.launcher.research.figures import pool
from bqfl.launcher.research.record import RunRecord
from bqfl.launcher.research.runner import Results
from bqfl.launcher.research.sweeps.grid import describe
from bqfl.launcher.research.sweeps.tables import measure

_SERIES_MAX = 10  # as many as there are colours
_PANELS_MAX = 12
_LOG_RATIO_MIN = 20  # of the largest value to the least
_SPREAD = "Mean and standard deviation over the seeds."


def draw_sweep(results: Results) -> Iterator[Chart]:
    if not results:
        return
    axes = _find_axes(results)
    for figure in ("accuracy", "balanced_accuracy") if axes else ():
        if chart := _draw_against_settings(results, axes, figure):
            yield chart
    yield from _draw_curves(results)


def _find_axes(results: Results) -> dict[str, list[Any]]:
    """The settings that vary, with their values. The last is the best for a chart's x."""
    axes = {
        name: list(dict.fromkeys(t.cell[name] for t, _ in results if name not in t.idle))
        for name in results[0][0].cell
    }
    varying = [(name, values) for name, values in axes.items() if len(values) > 1]
    return dict(sorted(varying, key=lambda axis: _are_numbers(axis[1])))


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _draw_against_settings(
    results: Results, axes: dict[str, list[Any]], figure: str
) -> Chart | None:
    """The last axis is x, the first gives the series, and the others the panels. A cell in which a
    setting has no effect stands for every value of it. None if that is too much to read."""
    *others, x_name = axes
    is_numeric = _are_numbers(axes[x_name])
    xs = sorted(axes[x_name]) if is_numeric else axes[x_name]
    panels: dict[str, dict[str, dict[Any, list[float]]]] = defaultdict(lambda: defaultdict(dict))
    points = [
        (dict(zip(axes, values, strict=True)), 100 * (measure(record)[figure] or 0))
        for trial, record in results
        for values in itertools.product(
            *(axes[name] if name in trial.idle else [trial.cell[name]] for name in axes)
        )
    ]
    for cell, value in sorted(points, key=lambda point: xs.index(point[0][x_name])):
        panel, series = (describe({n: cell[n] for n in ns}) for ns in (others[1:], others[:1]))
        x = cell[x_name] if is_numeric else "none" if cell[x_name] is None else str(cell[x_name])
        panels[panel][series].setdefault(x, []).append(value)
    names = {name for content in panels.values() for name in content}
    if len(panels) > _PANELS_MAX or len(names) > _SERIES_MAX:
        return None
    title = figure.replace("_", " ")
    is_log = is_numeric and len(xs) > 2 and 0 < xs[0] * _LOG_RATIO_MIN <= xs[-1]
    return Chart(title.capitalize(), _SPREAD, x_name, f"{title} (%)", panels, is_log)


def _draw_curves(results: Results) -> Iterator[Chart]:
    cells: dict[str, list[RunRecord]] = defaultdict(list)
    for trial, record in results:
        cells[trial.label].append(record)
    best = sorted(cells, key=lambda name: -statistics.fmean(r.accuracy for r in cells[name]))
    shown = {name: records for name, records in cells.items() if name in best[:_SERIES_MAX]}
    note = _SPREAD + f" The {_SERIES_MAX} most accurate cells." * (len(shown) < len(cells))
    accuracies = {name: pool((r.accuracies for r in rs), 100) for name, rs in shown.items()}
    losses = {name: pool(r.losses for r in records) for name, records in shown.items()}
    for title, y_label, curves in (
        ("Test accuracy by round", "accuracy (%)", accuracies),
        ("Training loss by round", "loss", losses),
    ):
        yield Chart(title, note, "round", y_label, {"": {n: c for n, c in curves.items() if c}})
