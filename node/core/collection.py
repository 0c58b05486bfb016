"""Gathers one height's updates, then its verdicts, and says when to stop waiting for each."""

import math
from collections.abc import Collection as Names
from collections.abc import Iterable
from typing import NamedTuple

from bqfl.ledger.codec import Name
from bqfl.ledger.records import Header, Update, Verdict
from bqfl.ledger.signing import Authentic
from bqfl.ledger.validation import judge
from bqfl.node.core.context import Context
from bqfl.node.core.limits import get_backoff_s
from bqfl.node.core.peers import Duty, Peers


class PreviousHeight(NamedTuple):
    """What one height hands on to the next."""

    scoring_s: float = 0.0  # how long its verdicts took
    values: tuple[tuple[Name, bytes], ...] = ()  # of its updates
    accepted: frozenset[Name] = frozenset()


class Collection:
    """One height's updates and verdicts. It closes when all are in, or have had their time."""

    def __init__(self, context: Context, peers: Peers, scoring_s: float) -> None:
        self.updates: dict[Name, Authentic[Update]] = {}
        self.verdicts: dict[Name, Authentic[Verdict]] = {}
        self.is_open = False  # until the start gate opens
        self.are_updates_closed = False
        self.is_closed = False
        self._scoring_s = scoring_s
        self._context = context
        self._peers = peers
        self._began_at = context.now
        self._training_s = 0.0
        self._updates_due = math.inf
        self._updates_closed_at = math.inf

    @property
    def is_under_way(self) -> bool:
        """Whether enough have delivered that it will close by itself."""
        return self._updates_due < math.inf

    def add_update(self, update: Authentic[Update]) -> None:
        self.updates[update.signer] = update
        if self._updates_due == math.inf:
            began_at = max(self._began_at, self._peers[update.signer].working_since)
            self._training_s = max(self._training_s, self._context.now - began_at)

    def add_verdict(self, verdict: Authentic[Verdict]) -> None:
        self.verdicts[verdict.signer] = verdict
        if len(self.verdicts) == self._context.chain.faulty_max + 1 and not self.is_closed:
            self._scoring_s = max(0.0, self._context.now - self._updates_closed_at)

    def get_missing_updates(self) -> list[Name]:
        return self._get_awaited(self._context.chain.workers, self.updates, "update")

    def get_missing_verdicts(self) -> list[Name]:
        validators = self._context.chain.election.validators
        return self._get_awaited(validators, self.verdicts, "verdict")

    def get_contents(self) -> tuple[list[Authentic[Update]], list[Authentic[Verdict]]]:
        updates, verdicts = sorted(self.updates.items()), sorted(self.verdicts.items())
        return [update for _, update in updates], [verdict for _, verdict in verdicts]

    def get_summary(self, header: Header) -> PreviousHeight:
        values = tuple((name, update.record.values) for name, update in self.updates.items())
        accepted = frozenset(o.worker for o in header.outcomes if o.standing == "accepted")
        return PreviousHeight(self._scoring_s, values, accepted)

    def is_covered_by(self, header: Header) -> bool:
        """Whether the block rules on every worker that we have heard from, or still expect."""
        ruled = {outcome.worker for outcome in header.outcomes if outcome.standing != "late"}
        return ruled.issuperset([*self.updates, *self.get_missing_updates()])

    def is_censored_by(self, header: Header) -> bool:
        """Whether the block passes over a worker that the verdicts we hold accept."""
        rulings = judge(self._context.chain, *self.get_contents())
        deserving = {ruling.update.signer for ruling in rulings if ruling.standing == "accepted"}
        return bool(deserving - {o.worker for o in header.outcomes if o.standing != "late"})

    def advance(self) -> None:
        self.is_open = True
        backoff_s = get_backoff_s(self._context.chain.state.idle_blocks)
        if self.is_closed or not self._context.has_reached(self._began_at + backoff_s):
            return
        if not self.are_updates_closed and self._have_updates_ended():
            self.are_updates_closed = True
            self._updates_closed_at = self._context.now
        self.is_closed = self.are_updates_closed and self._have_verdicts_ended()

    def _have_updates_ended(self) -> bool:
        """No clock runs until half have delivered, so training may take as long as it takes."""
        context, missing = self._context, self.get_missing_updates()
        if len(self.updates) < max(context.chain.updates_min, len(missing)):
            return False
        if self._updates_due == math.inf:
            self._updates_due = context.now + context.limits.patience_s + 2 * self._training_s
        return self._has_ended(missing, "update", self._updates_due)

    def _have_verdicts_ended(self) -> bool:
        # Longer than the wait for updates, in which a validator may still be.
        wait_s = 1.5 * self._context.limits.patience_s + 2 * max(self._training_s, self._scoring_s)
        wait_s *= 2 ** min(max(self._context.chain.state.idle_blocks - 2, 0), 6)
        due = self._updates_closed_at + wait_s
        return self._has_ended(self.get_missing_verdicts(), "verdict", due)

    def _has_ended(self, missing: list[Name], duty: Duty, due: float) -> bool:
        if missing and not self._context.has_reached(due):
            return False
        for name in missing:
            self._peers.on_miss(name, duty)
        return True

    def _get_awaited(self, names: Iterable[Name], have: Names[Name], duty: Duty) -> list[Name]:
        return [name for name in names if name not in have and self._peers.is_awaited(name, duty)]
