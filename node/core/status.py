"""What a node tells all its peers about itself, and about what its operator wants."""

from collections.abc import Callable

from msgspec.structs import replace

from bqfl.ledger.codec import Name, encode
from bqfl.ledger.errors import RuleError
from bqfl.ledger.records import Approval, Signed
from bqfl.ledger.transactions.changes import check_change, read_next_plan
from bqfl.node.core.blobs import Blobs
from bqfl.node.core.context import Context
from bqfl.node.core.events import OperatorRequests
from bqfl.node.core.height import HeightState
from bqfl.node.core.limits import TICK_S
from bqfl.node.core.lost_store import LostStoreGuard
from bqfl.node.core.roles import Worker
from bqfl.node.core.startup import StartGate
from bqfl.node.core.transactions import TransactionPool
from bqfl.node.core.wire import Status, Waiting


class StatusSender:
    """Builds this node's `Status`, and signs the operator's requests that ride on it."""

    def __init__(
        self,
        context: Context,
        gate: StartGate,
        store_guard: LostStoreGuard,
        worker: Worker,
        pool: TransactionPool,
        blobs: Blobs,
    ) -> None:
        self.requests = OperatorRequests()
        self._context = context
        self._gate = gate
        self._store_guard = store_guard
        self._worker = worker
        self._pool = pool
        self._blobs = blobs
        self._approval: Signed | None = None
        self._transfer: Signed | None = None
        self._announced: Status | None = None
        self._tick_at = context.now

    def sign_requests(self) -> None:
        """Those that the chain has not yet carried out or overtaken."""
        context, state = self._context, self._context.chain.state
        change, transfer = self.requests.approval, self.requests.transfer
        if not context.is_member or not change or change.epoch != state.epoch:
            self._approval = None
        elif not self._approval or self._approval.body != encode(change):
            self._approval = self._approve(change)
        self._transfer = None
        if context.is_member:
            if transfer and transfer.sequence == state.transfers_made.get(context.me, 0):
                self._transfer = context.signer.sign(transfer).signed
            self._pool.set_requests(context.me, self._approval, self._transfer)

    def get_brief(self) -> Status:
        chain, gate = self._context.chain, self._gate
        return Status(
            height=chain.state.height,
            working=(gate.has_learner or chain.is_finished) and self._store_guard.may_sign,
            started=gate.is_open,
            muted_through=self._store_guard.muted_through,
            task=chain.state.task_number,
            first_height=self._context.archive.first_height,
            lacks=gate.lacks,
            trains=self._worker.can_train,
            approval=self._approval,
            transfer=self._transfer,
            backlog=self._pool.get_backlog(),
            address=self.requests.address,
        )

    def announce(self, height: HeightState, explain_wait: Callable[[], Waiting]) -> None:
        """In full on every tick, and briefly whenever there is news."""
        context, status = self._context, self.get_brief()
        if context.has_reached(self._tick_at):
            self._tick_at = context.now + TICK_S
            context.has_reached(self._tick_at)
            context.send(context.contacts, self._get_full(height, explain_wait()))
        elif status != self._announced:
            context.send(context.contacts, status)
        self._announced = status

    def greet(self, peer: Name, height: HeightState, waiting: Waiting) -> None:
        self._context.send([peer], self._get_full(height, waiting))

    def _get_full(self, height: HeightState, waiting: Waiting) -> Status:
        consensus = height.agreement.consensus
        certified = consensus.get_block_to_repeat()
        return replace(
            self.get_brief(),
            round=consensus.round,
            certified_round=certified.round if certified else None,
            head=self._context.chain.state.head,
            holds=height.held.digests,
            waiting=waiting,
        )

    def _approve(self, change: Approval) -> Signed | None:
        """A plan is stored with the approval, so whoever holds a quorum's can also get the plan."""
        context, plan = self._context, self.requests.plan
        try:
            check_change(context.chain, change)
            if read_next_plan(context.chain, change, lambda blob: plan):
                self._blobs.put(plan)
        except RuleError as error:
            context.effects.warnings.append(f"not approving the operator's change: {error}")
            return None
        return context.signer.sign(change).signed
