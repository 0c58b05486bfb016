"""Checks updates and verdicts, and turns verdicts into a ruling on each update."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bqfl.ledger.codec import Hash, Name, unpack_vector
from bqfl.ledger.errors import require
from bqfl.ledger.records import Outcome, Standing, Update, UpdateScore, Verdict
from bqfl.ledger.signing import Authentic
from bqfl.ledger.state import Chain


class Ruling(NamedTuple):
    update: Authentic[Update]
    standing: Standing
    score: int | None = None
    expected_norm: float | None = None
    passed_by: tuple[Name, ...] = ()
    failed_by: tuple[Name, ...] = ()

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.update.signer, self.update.digest, self.standing, self.score)


def check_update(chain: Chain, update: Authentic[Update]) -> None:
    record, whose = update.record, f"the update of {update.signer}"
    require(update.signer in chain.workers, f"{whose} is not a worker's")
    require(not chain.is_finished, f"{whose} comes after the last round")
    require(_extends_head(chain, record), f"{whose} is for another block")
    require(len(record.values) == chain.plan.update_bytes, f"{whose} has the wrong shape")
    finite = math.isfinite(record.loss) and np.isfinite(unpack_vector(record.values)).all()
    require(finite, f"{whose} is not finite")
    counts = record.label_counts
    require(
        len(counts) == chain.task.class_count and any(counts),
        f"{whose} has impossible label counts",
    )


def check_verdict(chain: Chain, verdict: Authentic[Verdict]) -> None:
    marks, whose = verdict.record.marks, f"the verdict of {verdict.signer}"
    require(verdict.signer in chain.election.validators, f"{whose} is not an elected validator's")
    require(_extends_head(chain, verdict.record), f"{whose} is for another block")
    require(
        len({mark.update for mark in marks}) == len(marks) <= len(chain.workers),
        f"{whose} has too many marks",
    )
    require(
        all(mark.expected_norm is None or 0 <= mark.expected_norm < math.inf for mark in marks),
        f"{whose} has an impossible norm",
    )


def _extends_head(chain: Chain, record: Update | Verdict) -> bool:
    return record.height == chain.next_height and record.parent == chain.state.head


def get_reputation_after(chain: Chain, worker: Name, score: int) -> int:
    """A running mean of scores, because one score alone is noisy near convergence."""
    memory = chain.task.screening.reputation_memory
    return (chain.state.reputations.get(worker, score) * (memory - 1) + score) // memory


def is_passing(chain: Chain, worker: Name, score: int) -> bool:
    screening = chain.task.screening
    return (
        score >= screening.score_min
        and get_reputation_after(chain, worker, score) >= screening.reputation_min
    )


def judge(
    chain: Chain, updates: Sequence[Authentic[Update]], verdicts: Sequence[Authentic[Verdict]]
) -> list[Ruling]:
    marks: dict[Hash, dict[Name, UpdateScore]] = defaultdict(dict)
    for verdict in verdicts:
        for mark in verdict.record.marks:
            marks[mark.update][verdict.signer] = mark
    return [_rule(chain, update, marks[update.digest]) for update in updates]


def _rule(chain: Chain, update: Authentic[Update], marks: dict[Name, UpdateScore]) -> Ruling:
    """Either ruling takes f + 1 validators, so f liars can neither pass nor refuse an update."""
    f = chain.faulty_max
    passed_by = tuple(
        v for v, mark in marks.items() if is_passing(chain, update.signer, mark.score)
    )
    failed_by = tuple(validator for validator in marks if validator not in passed_by)
    scores = sorted(mark.score for mark in marks.values())
    if len(passed_by) > f:
        norms = sorted(
            math.inf if m.expected_norm is None else m.expected_norm for m in marks.values()
        )
        norm = None if norms[-f - 1] == math.inf else norms[-f - 1]
        return Ruling(update, "accepted", scores[-f - 1], norm, passed_by, failed_by)
    if len(failed_by) > f:
        return Ruling(update, "refused", scores[f], None, passed_by, failed_by)
    return Ruling(update, "late")
