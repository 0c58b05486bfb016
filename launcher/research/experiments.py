"""What each experiment runs, and what it shows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from launcher.research import figures
from launcher.research.delay import DelayModel
from launcher.research.exhibits import Chart, Exhibit, Table, summarise
from launcher.research.record import Record
from launcher.research.runner import Results, Trial
from launcher.task import get_attacks, resolve

Settings = dict[str, Any]

_M_VALUES = range(2, 8)
_ATTACKERS = ("worker-2", "worker-5")
_BASIC_ATTACKS = ("noise", "sign-flip", "label-flip", "scale", "free-ride")
_PUBLISHED = {"qFedAvg, m = 2": 88.4, "qFedAvg, m = 6": 92.0, "qFedInf, star": 92.7}
_WITHOUT = "without workers 2 and 5"


class Plan(NamedTuple):
    seeds: range
    is_quick: bool
    delay_model: DelayModel = DelayModel()

    def repeat(
        self, group: str, label: str, settings: Settings, once: bool = False, **how: Any
    ) -> Iterator[Trial]:
        """A quick plan trains on the bundled sample, for a fifth of the rounds."""
        settings = {"data": "mnist"} | settings
        if self.is_quick:
            rounds = resolve(settings).rounds
            settings |= {"data": "mnist-sample", "rounds": min(rounds, max(5, rounds // 5))}
        for seed in self.seeds[:1] if once else self.seeds:
            yield Trial(group, label, settings | {"seed": seed}, **how)

    def get_halfway(self, settings: Settings) -> int:
        return next(self.repeat("", "", settings)).task.rounds // 2


def _select(results: Results, group: str) -> dict[str, list[Record]]:
    chosen = defaultdict(list)
    for trial, record in results:
        if trial.group == group:
            chosen[trial.label].append(record)
    return chosen


def _tabulate_accuracy(title: str, note: str, systems: figures.Systems) -> Table:
    rows = [
        (name, summarise(r.accuracy for r in records), len(records))
        for name, records in systems.items()
    ]
    return Table(
        title, f"{note} {figures.describe_origin(systems)}", ("run", "accuracy (%)", "seeds"), rows
    )


def _chart_against_m(results: Results, group: str) -> Chart:
    systems = _select(results, group)
    series = {
        name: figures.pool(({r.task["classes_per_worker"]: r.accuracy} for r in records), 100)
        for name, records in systems.items()
    }
    note = "Source: simulator. Mean and standard deviation over the seeds."
    return Chart(
        "Final accuracy against m", note, "classes a worker (m)", "accuracy (%)", {"": series}
    )


def plan_paper(plan: Plan) -> Iterator[Trial]:
    systems: dict[str, Settings] = {
        "BQFL-avg": {"strategy": "avg"},
        "BQFL-inf": {"strategy": "inf", "density": "gaussian", "readout": "z", "antialias": False},
        "BCFL-avg": {"strategy": "classical"},
        "grad": {},
    }
    if plan.is_quick:  # stand-ins for the two that take minutes a run
        cnn = systems.pop("BCFL-avg") | {"rounds": 2, "local_steps": 1}
        yield from plan.repeat(
            "timings", "BCFL-avg, one step a round", cnn, once=True, is_real=True
        )
        systems["BQFL-avg"] |= {"local_epochs": 1}
        systems["BQFL-inf, low-rank density"] = systems.pop("BQFL-inf") | {"density": "low-rank"}
        systems["BCFL-avg, small network"] = {"strategy": "classical", "network": "small"}
    for name, settings in systems.items():
        yield from plan.repeat("timings", name, settings, once=plan.is_quick, is_real=True)
        yield from plan.repeat("curves", name, settings, checkpoints=30)
        for m in _M_VALUES:
            yield from plan.repeat("m", name, settings | {"classes_per_worker": m})


def show_paper(results: Results, plan: Plan) -> Iterator[Exhibit]:
    yield from figures.draw_learning(_select(results, "curves"))
    yield _chart_against_m(results, "m")
    yield from figures.draw_stake(_select(results, "curves"))
    yield from figures.draw_timings(_select(results, "timings"), plan.delay_model)


def plan_accuracy(plan: Plan) -> Iterator[Trial]:
    for m in (2, 6):
        settings = {"preset": "qfedavg", "classes_per_worker": m}
        yield from plan.repeat("published", f"qFedAvg, m = {m}", settings, once=True)
    settings = {"strategy": "inf", "density": "gaussian", "readout": "z", "antialias": False}
    yield from plan.repeat("published", "qFedInf, star", settings | {"split": "star"}, once=True)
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
            "batch_size": 896,
            "blur": 0,
            "defence": "none",
        },
    }
    for group, runs in (("best", best), ("ablations", ablations)):
        for label, chosen in runs.items():
            yield from plan.repeat(group, label, chosen)
    for m in _M_VALUES:
        yield from plan.repeat("m", "grad", {"classes_per_worker": m})


def show_accuracy(results: Results, plan: Plan) -> Iterator[Exhibit]:
    published, best = _select(results, "published"), _select(results, "best")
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
    table = _tabulate_accuracy(
        "Ablations", "Each changes one thing.", _select(results, "ablations")
    )
    densities = [record.density_accuracy or 0 for record in best["inf, MNIST"]]
    yield table._replace(
        rows=[*table.rows, ("inf's densities alone", summarise(densities), len(densities))]
    )
    yield _chart_against_m(results, "m")


def plan_robustness(plan: Plan) -> Iterator[Trial]:
    def attack(kind: str, start: str = "") -> Settings:
        return {"attack": (f"{kind}:{','.join(_ATTACKERS)}{start}",)}

    strategies: dict[str, Settings] = {
        "grad": {},
        "avg": {"strategy": "avg", "local_epochs": 1},
        "inf": {"strategy": "inf"},
        "classical": {"strategy": "classical", "network": "small", "local_epochs": 1},
    }
    for name, base in strategies.items():
        yield from plan.repeat(name, "no attack", base)
        yield from plan.repeat(name, _WITHOUT, base, absent=_ATTACKERS)
        for kind in (*_BASIC_ATTACKS, "free-ride-copy", "backdoor", "adaptive"):
            yield from plan.repeat(name, kind, base | attack(kind))
    for kind in _BASIC_ATTACKS:
        yield from plan.repeat(
            "grad", f"{kind}, from halfway", attack(kind, f"@{plan.get_halfway({})}")
        )
    yield from plan.repeat(
        "grad", "sign-flip and censor", {"attack": ("sign-flip:worker-2", "censor:miner-0")}
    )
    for pair in (("vote-flip:worker-2,worker-5",), ("forge:miner-0", "equivocate:miner-1")):
        label = " and ".join(text.partition(":")[0] for text in pair)
        yield from plan.repeat("grad", label, {"attack": pair}, once=True)
    yield from plan.repeat("grad", "no attack, no defence", {"defence": "none"})
    yield from plan.repeat("grad", "no attack, Fashion-MNIST", {"data": "fashion-mnist"})
    yield from plan.repeat("grad", "no attack, Dirichlet split", {"split": "dirichlet"})
    for defence in ("scores", "median", "trimmed-mean", "multi-krum", "none"):
        for chosen in ({}, attack("sign-flip"), attack("label-flip")):
            yield from plan.repeat("defences", defence, chosen | {"defence": defence}, once=True)


def show_robustness(results: Results, plan: Plan) -> Iterator[Exhibit]:
    for strategy in ("grad", "avg", "inf", "classical"):
        runs = _select(results, strategy)
        yield Table(
            f"Attacks on {strategy}",
            "Workers 2 and 5 attack, unless a miner's attack is named. Stakes are the extremes "
            f"over all seeds. {figures.describe_origin(runs)}",
            (
                "run",
                "accuracy (%)",
                "honest refused (%)",
                "hostile refused (%)",
                "richest attacker",
                "poorest honest worker",
                "backdoor works (%)",
            ),
            [(label, *_describe_attack(records)) for label, records in runs.items()],
        )
    defences = _select(results, "defences")
    yield Table(
        "Defences compared",
        "Accuracy of grad (%), one seed. Source: simulator.",
        ("defence", "no attack", "sign-flip", "label-flip"),
        [(name, *(summarise([r.accuracy]) for r in records)) for name, records in defences.items()],
    )


def _describe_attack(records: Sequence[Record]) -> tuple[object, ...]:
    hostile = get_attacks(resolve(records[0].task)).keys()
    shares = [item for record in records for item in record.refused_shares.items()]
    stakes = [(name, int(curve[max(curve)])) for r in records for name, curve in r.stakes.items()]

    def get_refused(is_hostile: bool) -> str:
        chosen = [share for name, share in shares if (name in hostile) == is_hostile]
        return f"{100 * sum(chosen) / len(chosen):.2f}" if chosen else "-"

    honest_stakes = [
        stake for name, stake in stakes if name in dict(shares) and name not in hostile
    ]
    return (
        summarise(record.accuracy for record in records),
        get_refused(False),
        get_refused(True),
        max((stake for name, stake in stakes if name in hostile), default="-"),
        min(honest_stakes, default="-"),
        summarise(r.backdoor_rate for r in records if r.backdoor_rate is not None),
    )


def plan_privacy(plan: Plan) -> Iterator[Trial]:
    for epsilon in (1, 3, 8):
        yield from plan.repeat("privacy", f"epsilon {epsilon}", {"epsilon": epsilon})


def show_privacy(results: Results, plan: Plan) -> Iterator[Exhibit]:
    from launcher.research.leakage import measure_leakage

    runs = _select(results, "privacy")
    yield Table(
        "Differential privacy",
        f"Each worker's budget, at delta 1e-5. {figures.describe_origin(runs)}",
        ("run", "accuracy (%)", "honest refused (%)"),
        [(label, *_describe_attack(records)[:2]) for label, records in runs.items()],
    )
    yield from measure_leakage(next(plan.repeat("", "", {})).settings)


class Experiment(NamedTuple):
    plan: Callable[[Plan], Iterator[Trial]]
    show: Callable[[Results, Plan], Iterator[Exhibit]]


EXPERIMENTS = {
    "paper": Experiment(plan_paper, show_paper),
    "accuracy": Experiment(plan_accuracy, show_accuracy),
    "robustness": Experiment(plan_robustness, show_robustness),
    "privacy": Experiment(plan_privacy, show_privacy),
}
