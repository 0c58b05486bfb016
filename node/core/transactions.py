"""Gathers approvals, transfers and evidence for a miner, and tells when one leaves them out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from bqfl.ledger.blocks import Transactions
from bqfl.ledger.codec import Name
from bqfl.ledger.errors import RuleError, require
from bqfl.ledger.genesis import Plan
from bqfl.ledger.records import Approval, Evidence, Header, Signed, Transfer
from bqfl.ledger.signing import Authentic, authenticate, read
from bqfl.ledger.state import MissingPlan
from bqfl.ledger.transactions.changes import get_approved_change, read_next_plan
from bqfl.ledger.transactions.stake import check_evidence, check_transfer
from bqfl.node.core.blobs import Blobs
from bqfl.node.core.context import Context
from bqfl.node.core.wire import Backlog

_GRACE_BLOCKS = 2  # for a transaction to reach the miner, even if we alone were sent it
_CHANGE = "approved change", ""


class TransactionPool:
    """The transactions that wait for a block: at most one of each kind for each member."""

    def __init__(self, context: Context, blobs: Blobs) -> None:
        self._context = context
        self._blobs = blobs
        self._approvals: dict[Name, Authentic[Approval]] = {}
        self._approved: Sequence[Authentic[Approval]] = ()  # a quorum, for one change
        self._plan: Plan | None = None  # that it names
        self._transfers: dict[Name, Authentic[Transfer]] = {}
        self._evidence: dict[Name, Evidence] = {}  # a queue, since a block takes only one
        self._blocks_missed: Counter[tuple[str, Name]] = Counter()
        self._punished_out_of_turn: set[Name] = set()  # since the queue's head got there

    @property
    def evidence(self) -> Evidence | None:
        return next(iter(self._evidence.values()), None)

    def set_requests(self, member: Name, approval: Signed | None, transfer: Signed | None) -> None:
        """What a member now stands behind. Only its own link can say so."""
        self._approvals.pop(member, None)
        for signed in filter(None, (approval, transfer)):
            require(signed.signer == member, "a request relayed by another member")
        if approval:
            self._approvals[member] = authenticate(self._context.chain, approval, Approval)
            for approvals in self.get_backers().values():
                self._add_approved(approvals)
        if transfer:
            self._add_transfer(transfer)

    def add_backlog(self, backlog: Backlog) -> None:
        chain, approvals = self._context.chain, backlog.approvals
        count = max(len(approvals), len(backlog.transfers))
        require(count <= chain.genesis.members_max, "too many transactions")
        if approvals and read(approvals[0], Approval).epoch == chain.state.epoch:
            self._add_approved([authenticate(chain, signed, Approval) for signed in approvals])
        for transfer in backlog.transfers:
            if transfer.signer not in self._transfers:
                self._add_transfer(transfer)
        if backlog.evidence:
            self.add_evidence(backlog.evidence)

    def add_evidence(self, evidence: Evidence) -> None:
        sizes = len(evidence.first.body), len(evidence.second.body)
        is_small = max(sizes) <= self._context.limits.evidence_record_bytes_max
        if (
            is_small
            and evidence.first.signer not in self._evidence
            and self._is_sound(check_evidence, evidence)
        ):
            self._evidence[evidence.first.signer] = evidence
            self._context.effects.warnings.append(f"{evidence.first.signer} has signed twice")

    def on_change(self) -> None:
        """Approvals are now out of date, and keys may be too."""
        self._approvals, self._approved, self._plan, self._transfers = {}, (), None, {}

    def on_commit(self, header: Header) -> None:
        self._transfers = {
            sender: transfer
            for sender, transfer in self._transfers.items()
            if self._is_sound(check_transfer, sender, transfer.record)
        }
        first_in_line = self.evidence
        if header.evidence:
            offender = header.evidence.first.signer
            self._punished_out_of_turn.add(offender)
            if offender in self._evidence:  # it goes to the back of the queue
                self._evidence[offender] = self._evidence.pop(offender)
        self._evidence = {
            n: e for n, e in self._evidence.items() if self._is_sound(check_evidence, e)
        }
        if not self.evidence or self.evidence is not first_in_line:
            self._punished_out_of_turn.clear()
        self._blocks_missed = Counter({k: self._blocks_missed[k] + 1 for k in self._get_waiting()})

    def get_backers(self) -> dict[Approval, list[Authentic[Approval]]]:
        backers = defaultdict(list)
        for _, approval in sorted(self._approvals.items()):
            if approval.record.epoch == self._context.chain.state.epoch:
                backers[approval.record].append(approval)
        return backers

    def get_ready(self) -> Transactions:
        transfers = [transfer for _, transfer in sorted(self._transfers.items())]
        return Transactions(self._approved, transfers, self.evidence, self._plan)

    def get_backlog(self) -> Backlog:
        approvals, transfers, evidence, _ = self.get_ready()
        return Backlog(
            tuple(approval.signed for approval in approvals),
            tuple(transfer.signed for transfer in transfers),
            evidence,
        )

    def get_omission(self, header: Header) -> str | None:
        """The kind of an overdue transaction that the block leaves out, if there is one."""
        included = {("transfer", transfer.signer) for transfer in header.transfers}
        if header.approvals:
            included.add(_CHANGE)
        if header.evidence and self.evidence:
            # Anyone else's offence may go first once. An accomplice could offend for ever.
            offender, first_in_line = header.evidence.first.signer, self.evidence.first.signer
            if offender == first_in_line or offender not in self._punished_out_of_turn:
                included.add(("punishment", first_in_line))
        overdue = (key for key, missed in self._blocks_missed.items() if missed >= _GRACE_BLOCKS)
        return next((kind for kind, name in overdue if (kind, name) not in included), None)

    def _get_waiting(self) -> Iterator[tuple[str, Name]]:
        if self._approved:
            yield _CHANGE
        yield from (("transfer", sender) for sender in self._transfers)
        if self.evidence:
            yield "punishment", self.evidence.first.signer

    def _add_approved(self, approvals: Sequence[Authentic[Approval]]) -> None:
        """Once a quorum has approved a change, withdrawing does not undo it."""
        chain = self._context.chain
        if self._approved:
            return
        try:
            change = get_approved_change(chain, approvals)
            self._plan, self._approved = read_next_plan(chain, change, self._blobs.get), approvals
        except MissingPlan as missing:
            self._blobs.want(missing.plan)  # the next status brings the approvals again
        except RuleError:
            pass

    def _add_transfer(self, signed: Signed) -> None:
        """One that does not hold is no fault of its bearer, who may be a block away from us."""
        if self._is_sound(check_transfer, signed.signer, read(signed, Transfer)):
            self._transfers[signed.signer] = authenticate(self._context.chain, signed, Transfer)

    def _is_sound(self, check: Callable[..., object], *arguments: object) -> bool:
        try:
            check(self._context.chain, *arguments)
        except RuleError:
            return False
        return True
