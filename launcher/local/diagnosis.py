"""Says when a finished model is no good, and gives the likely causes that the run can show."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from bqfl.launcher.setup.defaults import get_strategy_defaults
from bqfl.launcher.setup.settings import to_task
from bqfl.ledger.records import Header
from bqfl.node.storage.task_files import TaskFiles
from bqfl.qnn.arrays import Array
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError
from bqfl.qnn.scores import Tally
from bqfl.qnn.spec import Spec

_RECALL_MIN = 0.1
_ABSENCE_SHARE_MAX = 0.1  # of the rounds, at the end or in all
_RARE_SHARE = 0.25  # of an average class's samples
_NAMED_MAX = 5


def get_missed(tally: Tally) -> list[int]:
    return [int(i) for i in tally.present if tally.found[i] < _RECALL_MIN * tally.sizes[i]]


def is_poor(tally: Tally) -> bool:
    return tally.is_at_chance or bool(get_missed(tally))


def read_holdings(files: Mapping[str, TaskFiles], class_count: int) -> dict[str, Array]:
    """Each worker's samples by class. The chain knows nothing of a worker that never sent."""
    holdings = {}
    for name, each in files.items():
        with suppress(OSError, LearningError):
            holdings[name] = np.bincount(
                Samples.load(each.shard_path).labels, minlength=class_count
            )
    return holdings


def diagnose(
    tally: Tally,
    spec: Spec,
    headers: Iterable[Header],
    holdings: Mapping[str, Array],
    attacks: Mapping[str, str],
) -> list[str]:
    """One line for each thing that is wrong with the model."""
    turnout, missed, lines = _Turnout(headers), get_missed(tally), []
    general = list(_blame_settings(spec, turnout.rounds, holdings))
    general += [f"{name} is set to attack ({attack})" for name, attack in attacks.items() if attack]
    if tally.is_at_chance:
        finding = (
            f"the model is no better than chance: its balanced accuracy on {tally.scores.size:,} "
            f"test samples is {tally.scores.balanced_accuracy:.1%}, and guessing gets "
            f"{tally.chance:.1%}"
        )
        lines.append(_explain(finding, [*turnout.blame(holdings), *general]))
        general = []
    for index in missed[:_NAMED_MAX]:
        name, size = tally.classes[index], tally.sizes[index]
        finding = f"the model never predicts class {name}"
        if tally.predicted[index]:
            finding = f"the model all but never finds class {name}"
        finding += f": its recall is {tally.found[index] / size:.1%}, on {size:,} test samples"
        holders = [worker for worker, counts in holdings.items() if counts[index]]
        causes = [*turnout.blame(holders, ", which holds it,"), *_blame_rarity(index, holdings)]
        lines.append(_explain(finding, causes or general))
    if others := missed[_NAMED_MAX:]:
        lines.append(f"the model misses {len(others)} more of the classes; see `recall`")
    return lines


class _Turnout:
    """Whose updates went into the model."""

    def __init__(self, headers: Iterable[Header]) -> None:
        self.rounds = 0
        self._seen: set[int] = set()  # the rounds whose blocks are kept
        self._counts: Counter[tuple[str, str]] = Counter()
        self._last_heard: dict[str, int] = {}
        for header in headers:
            self.rounds = header.rounds_trained
            self._seen.add(self.rounds)
            for outcome in header.outcomes:
                self._counts[outcome.worker, outcome.standing] += 1
                self._last_heard[outcome.worker] = self.rounds

    def blame(self, workers: Iterable[str], aside: str = "") -> Iterator[str]:
        seen = len(self._seen - {0})
        allowed = _ABSENCE_SHARE_MAX * seen
        for worker in workers:
            accepted, refused = (self._counts[worker, each] for each in ("accepted", "refused"))
            if worker not in self._last_heard:
                yield f"{worker}{aside} never sent an update"
            elif refused > allowed:
                yield f"{worker}{aside} had {refused} of {accepted + refused} updates refused"
            elif self.rounds - self._last_heard[worker] > allowed:
                yield f"{worker}{aside} sent nothing after round {self._last_heard[worker]}"
            elif seen - accepted > allowed:
                yield f"{worker}{aside} took part in only {accepted} of {seen} rounds"


def _blame_rarity(index: int, holdings: Mapping[str, Array]) -> Iterator[str]:
    totals = np.sum(list(holdings.values()), axis=0)
    if holdings and totals[index] < _RARE_SHARE * totals.mean():
        yield f"it has only {totals[index]:,} of the workers' {totals.sum():,} samples"


def _blame_settings(spec: Spec, rounds: int, holdings: Mapping[str, Array]) -> Iterator[str]:
    if "strategy" in spec.own_code:
        yield f"your own strategy, {spec.strategy}"
    else:
        usual = to_task(get_strategy_defaults(spec.strategy_name, bool(spec.inputs.schema)))
        if 2 * rounds < usual.rounds:
            yield f"too few rounds (--rounds {rounds}, where the default is {usual.rounds})"
        if not 0.1 < (rate := spec.learning_rate) / usual.learning_rate < 10:
            yield f"--learning-rate {rate:g}, where the default is {usual.learning_rate:g}"
    if spec.privacy:
        yield f"the noise that keeps to the privacy budget, --epsilon {spec.privacy.epsilon:g}"
    most = max(map(np.count_nonzero, holdings.values()), default=len(spec.classes))
    if spec.strategy_name in ("avg", "classical", "fedprox") and 2 * most <= len(spec.classes):
        yield (
            f"workers that hold at most {most} of the {len(spec.classes)} classes drift too far "
            "apart to average (try --strategy grad or scaffold)"
        )


def _explain(finding: str, causes: Sequence[str]) -> str:
    return f"{finding}. Likely why: {'; '.join(causes)}" if causes else finding
