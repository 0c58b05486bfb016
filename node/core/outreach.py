"""What a node says besides its records: its status, and answers to peers that lack something."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from bqfl.ledger.codec import Hash, Name
from bqfl.ledger.records import Signed
from bqfl.node.core.events import OperatorRequests
from bqfl.node.core.limits import BATCH_BYTES, TICK_S
from bqfl.node.core.waiting import explain_wait
from bqfl.node.core.wire import Gossip, Status, Waiting

if TYPE_CHECKING:
    from bqfl.node.core.machine import Core

_NOT_WAITING = Waiting()
_REPLY_BYTES_MIN = 100_000  # charged for any request, since even an empty answer takes work


class Outreach:
    def __init__(self, core: "Core") -> None:
        self.requests = OperatorRequests()
        self._core = core
        self._context = core.context
        self._approval: Signed | None = None
        self._transfer: Signed | None = None
        self._announced: Status | None = None
        self._tick_at = core.context.now

    def sign_requests(self) -> None:
        """Those of the operator's orders that the chain has not yet carried out or overtaken."""
        context, state = self._context, self._context.chain.state
        change, transfer = self.requests.approval, self.requests.transfer
        self._approval = self._transfer = None
        if not context.is_member:
            return
        if change and change.epoch == state.epoch:
            self._approval = context.signer.sign(change).signed
        if transfer and transfer.sequence == state.transfers_made.get(context.me, 0):
            self._transfer = context.signer.sign(transfer).signed
        self._core.pool.set_requests(context.me, self._approval, self._transfer)

    def get_status(self, asks_for_repair: bool = False) -> Status:
        core, consensus = self._core, self._core.height.agreement.consensus
        certified = consensus.get_block_to_repeat() if asks_for_repair else None
        return Status(
            height=core.chain.state.height,
            working=core.is_learner_ready and core.store_guard.may_sign,
            started=core.gate.is_open,
            round=consensus.round if asks_for_repair else 0,
            certified_round=certified.round if certified else None,
            head=core.chain.state.head if asks_for_repair else None,
            muted_through=core.store_guard.muted_through,
            holds=core.height.held.digests if asks_for_repair else None,
            trains=core.worker.can_train,
            approval=self._approval,
            transfer=self._transfer,
            backlog=core.pool.get_backlog(),
            waiting=explain_wait(core) if asks_for_repair else _NOT_WAITING,
            address=self.requests.address,
        )

    def announce(self) -> None:
        """In full on every tick, and briefly whenever there is news."""
        context, status = self._context, self.get_status()
        if context.has_reached(self._tick_at):
            self._tick_at = context.now + TICK_S
            context.has_reached(self._tick_at)
            context.send(context.chain.admitted, self.get_status(asks_for_repair=True))
        elif status != self._announced:
            context.send(context.chain.admitted, status)
        self._announced = status

    def greet(self, peer: Name) -> None:
        self._context.send([peer], self.get_status(asks_for_repair=True))

    def send_again(self, peer: Name) -> None:
        """Whatever we sent while the link was down is gone."""
        self._reply(peer, self._core.height.held.get_signed_by(self._context.me))

    def repair(self, peer: Name, status: Status) -> None:
        if status.holds is None or status.height != self._context.chain.state.height:
            return
        height, theirs = self._core.height, status.certified_round
        self._reply(peer, height.held.get_lacking(status.round, status.holds))
        ours = height.agreement.consensus.get_block_to_repeat()
        if ours and (theirs is None or theirs < ours.round) and self.may_answer(peer):
            self._context.send([peer], height.agreement.get_certificate(ours))

    def serve_updates(self, peer: Name, digests: Iterable[Hash]) -> None:
        self._reply(peer, self._core.height.held.select(digests))

    def serve_blocks(self, peer: Name, after: int) -> None:
        if self.may_answer(peer, max(BATCH_BYTES, self._context.limits.block_bytes_usual)):
            self._context.effects.block_requests.append((peer, after))

    def may_answer(self, peer: Name, reply_bytes: int = _REPLY_BYTES_MIN) -> bool:
        """Charges the answer to the peer's budget."""
        is_within_budget = self._core.peers[peer].replies.spend(self._context.now, reply_bytes)
        self._context.dropped["too many requests"] += not is_within_budget
        return is_within_budget

    def _reply(self, peer: Name, records: Iterable[Signed]) -> None:
        if self.may_answer(peer):
            for signed in records:
                self._core.peers[peer].replies.charge(len(signed.body))
                self._context.send([peer], Gossip(signed))
