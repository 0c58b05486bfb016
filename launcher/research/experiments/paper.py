"""The paper's figures, for its three systems and for `grad`."""

from collections.abc import Iterator

from bqfl.launcher.research import figures
from bqfl.launcher.research.exhibits import Exhibit
from bqfl.launcher.research.experiments.sweep import (
    M_VALUES,
    Settings,
    Sweep,
    chart_against_m,
    select,
)
from bqfl.launcher.research.runner import Results, Trial


def plan_paper(sweep: Sweep) -> Iterator[Trial]:
    systems: dict[str, Settings] = {
        "BQFL-avg": {"strategy": "avg"},
        "BQFL-inf": {"strategy": "inf", "density": "gaussian", "readout": "z", "antialias": False},
        "BCFL-avg": {"strategy": "classical"},
        "grad": {},
    }
    if sweep.is_quick:  # stand-ins for the two that take minutes a run
        cnn = systems.pop("BCFL-avg") | {"rounds": 2, "local_steps": 1}
        yield from sweep.repeat(
            "timings", "BCFL-avg, one step a round", cnn, once=True, is_real=True
        )
        systems["BQFL-avg"] |= {"local_epochs": 1}
        systems["BQFL-inf, low-rank density"] = systems.pop("BQFL-inf") | {"density": "low-rank"}
        systems["BCFL-avg, small network"] = {"strategy": "classical", "network": "small"}
    for name, settings in systems.items():
        yield from sweep.repeat("timings", name, settings, once=sweep.is_quick, is_real=True)
        yield from sweep.repeat("curves", name, settings, checkpoints=30)
        for m in M_VALUES:
            yield from sweep.repeat("m", name, settings | {"classes_per_worker": m})


def show_paper(results: Results, sweep: Sweep) -> Iterator[Exhibit]:
    yield from figures.draw_learning(select(results, "curves"))
    yield chart_against_m(results, "m")
    yield from figures.draw_stake(select(results, "curves"))
    yield from figures.draw_timings(select(results, "timings"), sweep.delay_model)
