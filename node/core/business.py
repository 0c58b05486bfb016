"""Gathers approvals, transfers and evidence for a miner. They ride on status messages."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from ledger.blocks import Business
from ledger.codec import Name
from ledger.errors import RuleError, require
from ledger.membership import get_members_after
from ledger.records import Approval, Evidence, Signed, Transfer
from ledger.signing import Authentic, authenticate
from ledger.stake import check_evidence, check_transfer
from node.core.context import Context


class Docket:
    """Holds at most one of each kind for each member."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._approvals: dict[Name, Authentic[Approval]] = {}
        self._transfers: dict[Name, Authentic[Transfer]] = {}
        self._evidence: dict[Name, Evidence] = {}

    @property
    def evidence(self) -> Evidence | None:
        return next(iter(self._evidence.values()), None)

    def set_requests(self, member: Name, approval: Signed | None, transfer: Signed | None) -> None:
        """What a member now stands behind. Only its own link can say so."""
        chain = self._context.chain
        self._approvals.pop(member, None)
        for signed in filter(None, (approval, transfer)):
            require(signed.signer == member, "a request relayed by another member")
        if approval:
            self._approvals[member] = authenticate(chain, approval, Approval)
        if transfer:
            authentic = authenticate(chain, transfer, Transfer)
            with suppress(RuleError):  # it may be a block ahead of us, or behind
                check_transfer(chain, member, authentic.record)
                self._transfers[member] = authentic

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

    def on_commit(self, have_members_changed: bool) -> None:
        if have_members_changed:  # keys may have too
            self._approvals.clear()
            self._transfers.clear()
        self._transfers = {
            sender: transfer
            for sender, transfer in self._transfers.items()
            if self._is_sound(check_transfer, sender, transfer.record)
        }
        self._evidence = {
            n: e for n, e in self._evidence.items() if self._is_sound(check_evidence, e)
        }

    def get_backers(self) -> dict[Approval, list[Authentic[Approval]]]:
        backers = defaultdict(list)
        for _, approval in sorted(self._approvals.items()):
            if approval.record.epoch == self._context.chain.state.epoch:
                backers[approval.record].append(approval)
        return backers

    def get_ready(self) -> Business:
        chain = self._context.chain
        approved = [
            approval
            for change, approvals in self.get_backers().items()
            if len(approvals) >= chain.quorum
            and self._is_sound(get_members_after, chain.state.members, change)
            for approval in approvals
        ]
        return Business(approved, [t for _, t in sorted(self._transfers.items())], self.evidence)

    def _is_sound(self, check: Callable[..., object], *arguments: object) -> bool:
        try:
            check(self._context.chain, *arguments)
        except RuleError:
            return False
        return True
