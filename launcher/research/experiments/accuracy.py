"""Published figures, the best presets, local training, and ablations."""

from collections.abc import Iterator

from bqfl.launcher.research import figures
from bqfl.launcher.research.exhibits import Exhibit, Table, summarise
from bqfl.launcher.research.experiments.sweep import (
    LOCAL_STRATEGIES,
    M_VALUES,
    Settings,
    Sweep,
    chart_against_m,
    select,
)
from bqfl.launcher.research.runner import Results, Trial
from bqfl.launcher.setup.defaults import resolve

_PUBLISHED = {"qFedAvg, m = 2": 88.4, "qFedAvg, m = 6": 92.0, "qFedInf, star": 92.7}


def plan_accuracy(sweep: Sweep) -> Iterator[Trial]:
    for m in (2, 6):
        settings = {"preset": "qfedavg", "classes_per_worker": m}
        yield from sweep.repeat("published", f"qFedAvg, m = {m}", settings, once=True)
    settings = {"strategy": "inf", "density": "gaussian", "readout": "z", "antialias": False}
    yield from sweep.repeat("published", "qFedInf, star", settings | {"split": "star"}, once=True)
    best: dict[str, Settings] = {
        "grad, preset deep, MNIST": {"preset": "deep"},
        "grad, preset wide, Fashion-MNIST": {"preset": "wide", "data": "fashion-mnist"},
        "inf, MNIST": {"strategy": "inf"},
    }
    ablations: dict[str, Settings] = {
        "grad, defaults": {"classes_per_worker": 2},
        "frozen circuit": {"freeze_circuit": True},
        "z readout": {"readout": "z"},
        "classical network of equal size": {"network": "small"},
        "centralised": {
            "workers": 1,
            "miners": 0,
            "split": "iid",
            "batch_size": 1344,
            "blur": 0,
            "defence": "none",
        },
    }
    local: dict[str, Settings] = {name: {"strategy": name} for name in LOCAL_STRATEGIES}
    local["grad, in as many rounds"] = {"rounds": resolve(local["scaffold"]).rounds}
    for group, runs in (("best", best), ("local", local), ("ablations", ablations)):
        for label, chosen in runs.items():
            yield from sweep.repeat(group, label, chosen)
    yield from sweep.repeat("m", "grad", {}, axes={"classes_per_worker": M_VALUES})


def show_accuracy(results: Results, sweep: Sweep) -> Iterator[Exhibit]:
    published, best = select(results, "published"), select(results, "best")
    yield Table(
        "Against published figures",
        f"Zhao's set-up, on the first 1,024 test images. {figures.describe_origin(published)}",
        ("run", "ours (%)", "published (%)"),
        [
            (n, summarise(r.accuracy_on_first_1024 for r in rs), _PUBLISHED[n])
            for n, rs in published.items()
        ],
    )
    yield _tabulate_accuracy("Best settings", "At m = 2, on the whole test set.", best)
    yield _tabulate_accuracy("Local training", "At m = 2, with defaults.", select(results, "local"))
    table = _tabulate_accuracy("Ablations", "Each changes one thing.", select(results, "ablations"))
    densities = [record.density_accuracy or 0 for record in best["inf, MNIST"]]
    yield table._replace(
        rows=[*table.rows, ("inf's densities alone", summarise(densities), len(densities))]
    )
    yield chart_against_m(results, "m")


def _tabulate_accuracy(title: str, note: str, systems: figures.Systems) -> Table:
    rows = [
        (name, summarise(r.accuracy for r in records), len(records))
        for name, records in systems.items()
    ]
    return Table(
        title, f"{note} {figures.describe_origin(systems)}", ("run", "accuracy (%)", "seeds"), rows
    )
