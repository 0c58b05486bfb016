"""The paper's claims and figures, for its three systems. `grad` runs beside them, at its defaults.

The paper trains for five epochs a round, which here would take the CNN days on two cores. So
all three systems get the same smaller budget. They also go without `blur`, as in the paper.
"""

from collections.abc import Iterator

from bqfl.launcher.research import figures
from bqfl.launcher.research.exhibits import Exhibit, Table, summarise
from bqfl.launcher.research.experiments.claims import AVG, CLASSICAL, INF, tabulate_claims
from bqfl.launcher.research.experiments.sweep import (
    M_VALUES,
    Settings,
    Sweep,
    chart_against_m,
    select,
)
from bqfl.launcher.research.runner import Results, Trial

_BUDGET = {"rounds": 10, "local_steps": 50, "batch_size": 128, "blur": 0.0}
_QUICK_BUDGET = _BUDGET | {"local_steps": 4}
_TIMED = {"rounds": 5}
_QUICK_TIMED = {"rounds": 3}
_CHECKPOINTS = 30

_SYSTEMS: dict[str, Settings] = {
    AVG: {"strategy": "avg"},
    INF: {"strategy": "inf", "density": "gaussian", "readout": "z", "antialias": False},
    CLASSICAL: {"strategy": "classical"},
}
# Beside the CNN, its times show how much of a circuit's lead comes from being small.
_SMALL = {f"{CLASSICAL}, small network": _SYSTEMS[CLASSICAL] | {"network": "small"}}
# A stand-in's label is its system's, then a comma and what differs.
_STAND_INS = {
    AVG: _SYSTEMS[AVG],
    f"{INF}, low-rank density": _SYSTEMS[INF] | {"density": "low-rank"},
    **_SMALL,
}


def plan_paper(sweep: Sweep) -> Iterator[Trial]:
    """A quick sweep times the paper's systems, but draws its curves with cheaper stand-ins."""
    is_quick = sweep.is_quick

    def with_budget(systems: dict[str, Settings]) -> dict[str, Settings]:
        budget = _QUICK_BUDGET if is_quick else _BUDGET
        return {name: settings | budget for name, settings in systems.items()} | {"grad": {}}

    for name, settings in with_budget(_SYSTEMS | _SMALL).items():
        timed = settings | (_QUICK_TIMED if is_quick else _TIMED)
        yield from sweep.repeat("timings", name, timed, once=is_quick, is_real=True)
    for name, settings in with_budget(_STAND_INS if is_quick else _SYSTEMS).items():
        yield from sweep.repeat("curves", name, settings, checkpoints=_CHECKPOINTS)
        for m in M_VALUES:
            checkpoints = _CHECKPOINTS if m == 2 else 1  # which makes it the same run as above
            each = settings | {"classes_per_worker": m}
            yield from sweep.repeat("m", name, each, checkpoints=checkpoints)


def show_paper(results: Results, sweep: Sweep) -> Iterator[Exhibit]:
    timed, by_m, curves = (select(results, group) for group in ("timings", "m", "curves"))
    note = _describe_method(timed, curves, sweep.is_quick)
    yield tabulate_claims(timed, _by_system(by_m), _by_system(curves), note)
    yield from figures.draw_learning(curves)
    yield chart_against_m(results, "m")
    yield _tabulate_against_m(by_m)
    yield from figures.draw_stake(curves)
    yield from figures.draw_timings(timed, sweep.delay_model)


def _by_system(systems: figures.Systems) -> figures.Systems:
    return {label.partition(",")[0]: records for label, records in systems.items()}


def _describe_method(timed: figures.Systems, curves: figures.Systems, is_quick: bool) -> str:
    task, timed_rounds = curves[AVG][0].task, timed[AVG][0].rounds
    warning = "A quick run only rehearses these tests, partly on stand-ins. " if is_quick else ""
    return (
        f"{warning}Each of the three systems trains for {task['rounds']} rounds of "
        f"{task['local_steps']} steps of {task['batch_size']} samples, with no blur. The paper "
        "takes five epochs a round. Figures are means over the seeds. Times are those of the "
        f"median of {timed_rounds} such rounds on real processes, and depend on the hardware. "
        "Circuits are simulated, so no time here is that of a quantum computer."
    )


def _tabulate_against_m(by_m: figures.Systems) -> Table:
    rows = []
    for name, records in by_m.items():
        seeds = figures.pool({r.task["classes_per_worker"]: r.accuracy} for r in records)
        refused = [share for r in records for share in r.refused_shares.values()]
        rows.append(
            (
                name,
                *(summarise(seeds[m]) for m in M_VALUES),
                summarise([sum(refused) / len(refused)]),
            )
        )
    return Table(
        "Accuracy for each m",
        "In percent. Every worker is honest, so validators should refuse no update.",
        ("system", *(f"m = {m}" for m in M_VALUES), "updates refused"),
        rows,
    )
