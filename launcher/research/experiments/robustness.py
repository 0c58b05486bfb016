"""Each attack against each strategy, and other defences beside ours."""

from collections.abc import Iterator, Sequence

from bqfl.launcher.research import figures
from bqfl.launcher.research.exhibits import Exhibit, Table, summarise
from bqfl.launcher.research.experiments.sweep import LOCAL_STRATEGIES, Settings, Sweep, select
from bqfl.launcher.research.record import RunRecord
from bqfl.launcher.research.runner import Results, Trial
from bqfl.launcher.setup.attacks import get_attacks
from bqfl.launcher.setup.defaults import resolve

_ATTACKERS = ("worker-2", "worker-5")
_BASIC_ATTACKS = ("noise", "sign-flip", "label-flip", "scale", "free-ride")
_WITHOUT = "without workers 2 and 5"
_STRATEGIES: dict[str, Settings] = {
    "grad": {},
    **{name: {"strategy": name} for name in LOCAL_STRATEGIES},
    "avg": {"strategy": "avg", "local_epochs": 1},
    "inf": {"strategy": "inf"},
    "classical": {"strategy": "classical", "network": "small", "local_epochs": 1},
}


def plan_robustness(sweep: Sweep) -> Iterator[Trial]:
    def attack(kind: str, start: str = "") -> Settings:
        return {"attack": (f"{kind}:{','.join(_ATTACKERS)}{start}",)}

    for name, base in _STRATEGIES.items():
        yield from sweep.repeat(name, "no attack", base)
        yield from sweep.repeat(name, _WITHOUT, base, absent=_ATTACKERS)
        for kind in (*_BASIC_ATTACKS, "free-ride-copy", "backdoor", "adaptive"):
            yield from sweep.repeat(name, kind, base | attack(kind))
    for kind in _BASIC_ATTACKS:
        yield from sweep.repeat(
            "grad", f"{kind}, from halfway", attack(kind, f"@{sweep.get_halfway({})}")
        )
    yield from sweep.repeat(
        "grad", "sign-flip and censor", {"attack": ("sign-flip:worker-2", "censor:miner-0")}
    )
    for pair in (("vote-flip:worker-2,worker-5",), ("forge:miner-0", "equivocate:miner-1")):
        label = " and ".join(text.partition(":")[0] for text in pair)
        yield from sweep.repeat("grad", label, {"attack": pair}, once=True)
    yield from sweep.repeat("grad", "no attack, no defence", {"defence": "none"})
    yield from sweep.repeat("grad", "no attack, Fashion-MNIST", {"data": "fashion-mnist"})
    yield from sweep.repeat("grad", "no attack, Dirichlet split", {"split": "dirichlet"})
    for defence in ("scores", "median", "trimmed-mean", "multi-krum", "none"):
        for chosen in ({}, attack("sign-flip"), attack("label-flip")):
            yield from sweep.repeat("defences", defence, chosen | {"defence": defence}, once=True)


def show_robustness(results: Results, sweep: Sweep) -> Iterator[Exhibit]:
    for strategy in _STRATEGIES:
        runs = select(results, strategy)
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
            [(label, *describe_attack(records)) for label, records in runs.items()],
        )
    defences = select(results, "defences")
    yield Table(
        "Defences compared",
        "Accuracy of grad (%), one seed. Source: simulator.",
        ("defence", "no attack", "sign-flip", "label-flip"),
        [(name, *(summarise([r.accuracy]) for r in records)) for name, records in defences.items()],
    )


def describe_attack(records: Sequence[RunRecord]) -> tuple[object, ...]:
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
