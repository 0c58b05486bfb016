"""The paper's claims, each with the criterion by which the experiment judges it.

The paper gives no thresholds, so these are ours. They were fixed before the experiment first ran,
and apply to means over the seeds.
"""

import itertools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bqfl.launcher.research.exhibits import Table
from bqfl.launcher.research.figures import PHASES, Systems, get_medians, pool
from bqfl.launcher.research.record import RunRecord

AVG, INF, CLASSICAL = SYSTEMS = "BQFL-avg", "BQFL-inf", "BCFL-avg"

_LOW_PERCENT = 50
_NOISE_POINTS = 1  # of accuracy
_LITTLE_POINTS = 5
_CONVERGED_SHARE = 0.9  # of the loss's whole fall
_STAKES_ALIKE = 1.1  # these three are ratios
_LONGER = 1.25
_TIMES_ALIKE = 2

_Figures = dict[str, float]  # by system


class Finding(NamedTuple):
    """One claim, and how it fared."""

    claim: str
    criterion: str
    figures: str
    is_held: bool


def tabulate_claims(timed: Systems, by_m: Systems, curves: Systems, note: str) -> Table:
    """Each argument has the three systems' records: on real processes, for every m, and with
    figures for every round at m = 2."""
    findings = *_judge_times(timed), *_judge_accuracy(by_m), *_judge_curves(curves)
    rows = [
        (claim, criterion, figures, "held" if is_held else "not held")
        for claim, criterion, figures, is_held in findings
    ]
    columns = "claim", "held if", "figures", "verdict"
    return Table("The claims of the paper", note, columns, rows, is_prose=True)


def _judge_times(timed: Systems) -> Iterator[Finding]:
    def measure(*phases: str) -> _Figures:
        return _average(timed, lambda r: 1000 * sum(sum(get_medians([r], p)) for p in phases))

    def is_longest(name: str, times: _Figures) -> bool:
        return all(times[name] >= _LONGER * times[other] for other in times.keys() - {name})

    def compare(claim: str, what: str, times: _Figures, longest: str) -> Finding:
        others = " and ".join(name for name in times if name != longest)
        criterion = f"{what} takes {longest} at least {_LONGER} times as long as {others}"
        return Finding(claim, criterion, _show(times, " ms"), is_longest(longest, times))

    sending, making = measure("communication"), measure("block generation")
    yield compare(
        "Quantum federated learning is faster than classical",
        "A round, as the sum of its measured phases,",
        measure(*PHASES),
        CLASSICAL,
    )
    yield compare(f"{INF} takes longest to communicate", "It", sending, INF)
    del sending[INF]
    yield compare(f"{AVG} communicates faster than {CLASSICAL}", "It", sending, CLASSICAL)
    yield compare(f"{CLASSICAL} takes longest to generate a block", "It", making, CLASSICAL)
    del making[CLASSICAL]
    yield Finding(
        "The quantum systems take alike to generate a block",
        f"They are within a factor of {_TIMES_ALIKE}",
        _show(making, " ms"),
        max(making.values()) <= _TIMES_ALIKE * min(making.values()),
    )


def _judge_accuracy(by_m: Systems) -> Iterator[Finding]:
    accuracies = {name: _get_accuracy_by_m(by_m[name]) for name in SYSTEMS}
    means = {name: statistics.fmean(each.values()) for name, each in accuracies.items()}
    yield Finding(
        f"{CLASSICAL} has the best test accuracy",
        "Its mean over all m is the highest",
        _show(means, "%"),
        means[CLASSICAL] > max(means[AVG], means[INF]),
    )
    steps = [
        later - earlier for earlier, later in itertools.pairwise(accuracies[CLASSICAL].values())
    ]
    yield Finding(
        f"{CLASSICAL} improves as m grows",
        f"It gains over {_NOISE_POINTS} point in all, and no step loses that much",
        _show({f"m = {m}:": value for m, value in accuracies[CLASSICAL].items()}, "%"),
        sum(steps) > _NOISE_POINTS and min(steps) >= -_NOISE_POINTS,
    )
    yield Finding(
        f"{AVG} ends low at m = 2",
        f"It is under {_LOW_PERCENT}%",
        f"{accuracies[AVG][2]:.1f}%",
        accuracies[AVG][2] < _LOW_PERCENT,
    )
    lowest, highest = min(accuracies[INF].values()), max(accuracies[INF].values())
    yield Finding(
        f"{INF} is little affected by m",
        f"It stays within {_LITTLE_POINTS} points",
        f"{lowest:.1f}% to {highest:.1f}%",
        highest - lowest <= _LITTLE_POINTS,
    )


def _judge_curves(curves: Systems) -> Iterator[Finding]:
    rounds = _average(curves, _get_round_of_convergence)
    yield Finding(
        f"Both quantum systems converge faster than {CLASSICAL} in training",
        f"At m = 2, their training loss makes {_CONVERGED_SHARE:.0%} of its fall from round 1 "
        "by an earlier round",
        _show(rounds, " rounds"),
        max(rounds[AVG], rounds[INF]) < rounds[CLASSICAL],
    )
    gains = _average(curves, _get_stake_gain)
    yield Finding(
        "Stake grows alike in all three",
        f"At m = 2, the members' gains after round 1 are within a factor of {_STAKES_ALIKE}",
        _show(gains, ""),
        0 < max(gains.values()) <= _STAKES_ALIKE * min(gains.values()),
    )


def _get_accuracy_by_m(records: Sequence[RunRecord]) -> dict[int, float]:
    seeds = pool(({r.task["classes_per_worker"]: r.accuracy} for r in records), 100)
    return {m: statistics.fmean(seeds[m]) for m in sorted(seeds)}


def _get_round_of_convergence(record: RunRecord) -> float:
    first, lowest = record.losses[1], min(record.losses.values())
    bar = lowest + (1 - _CONVERGED_SHARE) * (first - lowest)
    return min(round for round, loss in record.losses.items() if loss <= bar)


def _get_stake_gain(record: RunRecord) -> float:
    return sum(stakes[record.rounds] - stakes[1] for stakes in record.stakes.values())


def _average(systems: Systems, measure: Callable[[RunRecord], float]) -> _Figures:
    return {name: statistics.fmean(map(measure, systems[name])) for name in SYSTEMS}


def _show(figures: Mapping[str, float], unit: str) -> str:
    return "; ".join(f"{name} {value:,.1f}{unit}" for name, value in figures.items())
