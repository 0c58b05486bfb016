"""Follows a local run from the outside: who is up, how far the chain is, how good the model is."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from bqfl.launcher.errors import UserError
from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.records import Header
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.errors import NodeError
from bqfl.node.status.report import Report, describe_wait, read_report
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.scores import Scores
from bqfl.qnn.testing import Tester

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier

_REST_S = 2.0  # between evaluations, so that watching does not slow the run


class RunState(NamedTuple):
    """One look at a run."""

    chain: Chain
    reports: dict[str, Report]
    header: Header | None
    miner: str
    scores: Scores | None  # of a recent model, on the test set
    seconds: float


class RunFollower:
    """Reads the homes of a run. It shows `start` until a store has made the change in that."""

    def __init__(
        self,
        homes: Mapping[str, Home],
        start: Chain,
        classifier: Classifier,
        test: Samples,
        launched_at: float,
    ) -> None:
        self._homes = homes
        self._tester = Tester(classifier, test)
        self._launched_at = launched_at
        self._last = RunState(start, {}, None, "", None, 0.0)
        self._evaluated_round = 0
        self._evaluate_at = -math.inf

    def look(self) -> RunState:
        reports = {name: read_report(home) for name, home in self._homes.items()}
        last = self._last._replace(reports=reports, seconds=time.time() - self._launched_at)
        furthest = max(reports.values(), key=lambda report: report.height)
        if furthest.height > (last.header.height if last.header else 0):
            last = self._read_tip(last, self._homes[furthest.name])
        round = last.chain.state.round
        is_due = last.chain.is_finished or time.monotonic() >= self._evaluate_at
        if round > self._evaluated_round and is_due:
            last = last._replace(scores=self._evaluate(last.chain))
            self._evaluated_round, self._evaluate_at = round, time.monotonic() + _REST_S
        self._last = last
        return last

    def _evaluate(self, chain: Chain) -> Scores:
        score = self._tester.score if chain.is_finished else self._tester.estimate
        return score(unpack_vector(chain.state.parameters))

    def _read_tip(self, last: RunState, home: Home) -> RunState:
        try:
            with Store(home.store_path) as store:
                chain = store.get_chain(last.chain.genesis)
                signed = store.get_header(chain.state.height)
        except NodeError:
            return last  # that node will say so itself
        ours = last.chain.state.task_number, last.chain.task.rounds
        if (chain.state.task_number, chain.task.rounds) < ours:
            return last
        if chain.state.plan_id != last.chain.state.plan_id:
            raise UserError(
                "the members have started another task than this run's; "
                "start each home with `bqfl node` to work on it"
            )
        return last._replace(chain=chain, header=read(signed, Header), miner=signed.signer)


def get_pause(reports: Mapping[str, Report]) -> str:
    """What most of the live nodes are waiting for, if most are waiting."""
    live = [report for report in reports.values() if report.responsive]
    waits = Counter((report.waiting_reason, report.waiting_for) for report in live)
    if 2 * sum(count for (reason, _), count in waits.items() if reason) <= len(live):
        return ""
    return describe_wait(*next(wait for wait, _ in waits.most_common() if wait[0]))
