"""The making of one block: the records admitted for it, and the roles that act on them.

No part refers back to the `HeightState`, so its updates are freed the moment that it is replaced.
"""

import math
from collections.abc import Sequence
from typing import Any

from bqfl.ledger.blocks import Executed, check_quorum
from bqfl.ledger.codec import Name, decode
from bqfl.ledger.errors import require
from bqfl.ledger.records import Commit, Proposal, Signed, Update, Verdict, Vote
from bqfl.ledger.signing import Authentic, authenticate, check_signature
from bqfl.ledger.validation import check_update, check_verdict
from bqfl.node.core.agreement import Agreement
from bqfl.node.core.blobs import Blobs
from bqfl.node.core.collection import Collection, PreviousHeight
from bqfl.node.core.context import Context
from bqfl.node.core.equivocation import EquivocationDetector
from bqfl.node.core.limits import get_backoff_s
from bqfl.node.core.peers import Peers
from bqfl.node.core.records import Gossiped, RecordPool
from bqfl.node.core.roles import Validator, Worker
from bqfl.node.core.transactions import TransactionPool
from bqfl.node.core.wire import Certificate, GetUpdates

_OUT_OF_TURN = "a proposal out of turn"


class HeightState:
    """Admits each record of the next block, and hands it to the collection or the agreement."""

    def __init__(
        self,
        context: Context,
        peers: Peers,
        detector: EquivocationDetector,
        pool: TransactionPool,
        blobs: Blobs,
        past: PreviousHeight,
    ) -> None:
        self.began_at = context.now
        self.held = RecordPool(context, detector)
        self.collection = Collection(context, peers, past.scoring_s)
        self.validator = Validator(context, self.collection, past)
        self.agreement = Agreement(context, peers, self.collection, pool, self.held, blobs)
        self._context = context
        self._peers = peers
        self._detector = detector
        self._pool = pool
        self._transactions_since = math.inf

    def restore(self, journal: Sequence[Signed]) -> None:
        """A lock's quorum may hold a liar's second vote, so nothing is filtered here."""
        for signed in journal:
            if signed.digest() not in self.held:
                self._add(Authentic(decode(signed.body, Gossiped), signed, signed.digest()))

    def on_record(self, peer: Name, signed: Signed, record: Gossiped) -> None:
        """Raises `RuleError` for a record that no honest member would send."""
        context, chain = self._context, self._context.chain
        if isinstance(record, Proposal | Vote):
            self._detector.compare(signed, record)
        if signed.digest() in self.held:
            context.dropped["duplicate"] += 1
            return
        if isinstance(record, Vote) and peer == signed.signer and self._is_needless(record):
            self._detector.remember(signed, record)  # which checks it only if it becomes evidence
            return
        digest = check_signature(chain, signed, type(record).__name__)
        authentic: Authentic[Any] = Authentic(record, signed, digest)
        if not self._admits(authentic):
            context.dropped["surplus"] += 1
            return
        self._add(authentic)
        if isinstance(record, Proposal):
            self._fetch_updates(peer)

    def on_certificate(self, peer: Name, certificate: Certificate) -> None:
        chain = self._context.chain
        proposal = authenticate(chain, certificate.proposal, Proposal)
        require(proposal.signer == chain.get_proposer(proposal.record.round), _OUT_OF_TURN)
        block = proposal.record.header.digest()
        prevotes = check_quorum(chain, certificate.prevotes, "prevote", block)
        self._detector.compare(proposal.signed, proposal.record)
        for vote in prevotes:
            self._detector.compare(vote.signed, vote.record)
        self.agreement.add_certified(proposal, prevotes)
        self._fetch_updates(peer)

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

    def agree(self, may_sign: bool) -> tuple[Commit, Executed] | None:
        self.agreement.consensus.is_voting = may_sign
        return self.agreement.advance(self.collection.is_closed or self._is_idle_block_due())

    def _is_idle_block_due(self) -> bool:
        """Transactions and muted members need a block, even if training has ended or stalled.

        Never once the clock runs on updates, or a liar could ask for block after block, and cut
        short every wait that would excuse it.
        """
        context, chain = self._context, self._context.chain
        if self.collection.is_under_way:
            return False
        ready = self._pool.get_ready()
        if not any(ready) and not self._peers.is_block_asked_for():
            return False
        self._transactions_since = min(self._transactions_since, context.now)
        # No liar can make a quorum approve, so a change need not wait for the backoff.
        backoff_s = 0 if ready.approvals else get_backoff_s(chain.state.idle_blocks)
        if chain.is_finished:
            return context.has_reached(self.began_at + backoff_s)
        return context.has_reached(self._transactions_since + backoff_s + context.limits.patience_s)

    def _fetch_updates(self, peer: Name) -> None:
        if self.agreement.wanted:
            self._context.send([peer], GetUpdates(tuple(sorted(self.agreement.wanted))))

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
                require(signer == chain.get_proposer(record.round), _OUT_OF_TURN)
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
