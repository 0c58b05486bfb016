"""Accuracy under a privacy budget, and what an update gives away without one."""

from collections.abc import Iterator

from bqfl.launcher.research import figures
from bqfl.launcher.research.exhibits import Exhibit, Table
from bqfl.launcher.research.experiments.robustness import describe_attack
from bqfl.launcher.research.experiments.sweep import Sweep, select
from bqfl.launcher.research.runner import Results, Trial


def plan_privacy(sweep: Sweep) -> Iterator[Trial]:
    for epsilon in (1, 3, 8):
        yield from sweep.repeat("privacy", f"epsilon {epsilon}", {"epsilon": epsilon})


def show_privacy(results: Results, sweep: Sweep) -> Iterator[Exhibit]:
    from bqfl.launcher.research.leakage import measure_leakage
    from bqfl.launcher.research.small_shards import measure_small_shards

    runs = select(results, "privacy")
    yield Table(
        "Differential privacy",
        f"Each worker's budget, at delta 1e-5. {figures.describe_origin(runs)}",
        ("run", "accuracy (%)", "honest refused (%)"),
        [(label, *describe_attack(records)[:2]) for label, records in runs.items()],
    )
    yield from measure_leakage(next(sweep.repeat("", "", {})).settings)
    yield from measure_small_shards(sweep.seeds[0])
