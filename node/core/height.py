"""The making of one block: the records admitted for it, and the roles that act on them.

No part refers back to the `Height`, so its updates are freed the moment that it is replaced.
"""

import math
from collections.abc import Sequence
from typing import Any

from ledger.blocks import Business, Executed
from ledger.codec import Name, decode
from ledger.errors import require
from ledger.records import Commit, Proposal, Signed, Update, Verdict, Vote
from ledger.signing import Authentic, check_signature
from ledger.validation import check_update, check_verdict
from node.core.agreement import Agreement
from node.core.collection import Collection, Past
from node.core.context import Context
from node.core.holdings import Gossiped, Holdings
from node.core.limits import get_backoff_s
from node.core.peers import Peers
from node.core.roles import Validator, Worker
from node.core.wire import GetUpdates
from node.core.witness import Witness


class Height:
    def __init__(
        self,
        context: Context,
        peers: Peers,
        witness: Witness,
        may_sign: bool,
        past: Past,
    ) -> None:
        self.began_at = context.now
        self.held = Holdings(context, witness)
        self.collection = Collection(context, peers, past.scoring_s)
        self.validator = Validator(context, self.collection, past)
        self.agreement = Agreement(context, peers, self.collection, may_sign, self.held)
        self._context = context
        self._witness = witness
        self._business_since = math.inf

    def restore(self, journal: Sequence[Signed]) -> None:
        """A lock's quorum may hold a liar's second vote, so nothing is filtered here."""
        for signed in journal:
            if signed.digest() not in self.held:
                self._add(Authentic(decode(signed.body, Gossiped), signed, signed.digest()))

    def on_record(self, peer: Name, signed: Signed, record: Gossiped) -> None:
        """Raises `RuleError` for a record that no honest member would send."""
        context, chain = self._context, self._context.chain
        if isinstance(record, Proposal | Vote):
            self._witness.compare(signed, record)
        if signed.digest() in self.held:
            context.dropped["duplicate"] += 1
            return
        if isinstance(record, Vote) and peer == signed.signer and self._is_needless(record):
            self._witness.remember(signed, record)  # which checks it only if it becomes evidence
            return
        digest = check_signature(chain, signed, type(record).__name__)
        authentic: Authentic[Any] = Authentic(record, signed, digest)
        if not self._admits(authentic):
            context.dropped["surplus"] += 1
            return
        self._add(authentic)
        if isinstance(record, Proposal) and self.agreement.wanted:
            context.send([peer], GetUpdates(tuple(sorted(self.agreement.wanted))))

    def work(self, worker: Worker) -> None:
        me, chain, collection = self._context.me, self._context.chain, self.collection
        is_due = me in chain.workers and me not in collection.updates and not chain.is_finished
        if is_due and worker.can_train and (update := worker.next_update()):
            self._add(update)

    def validate(self) -> None:
        me, chain, collection = self._context.me, self._context.chain, self.collection
        is_due = me in chain.election.validators and me not in collection.verdicts
        if is_due and (verdict := self.validator.next_verdict()):
            self._add(verdict)
            collection.advance()

    def agree(self, business: Business) -> tuple[Commit, Executed] | None:
        context, is_collected = self._context, self.collection.is_closed
        if any(business):
            # A change of members may be the very cure for stalled training, so it gets a block.
            self._business_since = min(self._business_since, context.now)
            wait_s = get_backoff_s(context.chain.state.idle_blocks)
            wait_s += 0 if context.chain.is_finished else context.limits.patience_s
            is_collected |= context.has_reached(self._business_since + wait_s)
        return self.agreement.advance(is_collected, business)

    def _is_needless(self, vote: Vote) -> bool:
        """A third of all votes come after their quorum, and signatures are slow to check."""
        return self.agreement.consensus.is_settled(vote.round, vote.step, vote.block)

    def _admits(self, authentic: Authentic[Any]) -> bool:
        chain, signer, record = self._context.chain, authentic.signer, authentic.record
        match record:
            case Update():
                check_update(chain, authentic)
                is_first = signer not in self.collection.updates
                return is_first or authentic.digest in self.agreement.wanted
            case Verdict():
                check_verdict(chain, authentic)
                return signer not in self.collection.verdicts
            case Proposal():
                require(signer == chain.get_proposer(record.round), "a proposal out of turn")
        return self.agreement.admits(signer, record)

    def _add(self, authentic: Authentic[Any]) -> None:
        self.held.add(authentic)
        match authentic.record:
            case Update():
                self.agreement.add_update(authentic)
                if authentic.signer not in self.collection.updates:
                    self.collection.add_update(authentic)
            case Verdict():
                self.collection.add_verdict(authentic)
            case Proposal():
                self.agreement.add_proposal(authentic)
            case Vote():
                self.agreement.add_vote(authentic)
