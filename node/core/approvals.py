"""Gathers members' standing approvals, which ride on their status messages."""

from collections import defaultdict

from ledger.codec import Name
from ledger.errors import RuleError, require
from ledger.membership import get_members_after
from ledger.records import Approval, Signed
from ledger.signing import Authentic, authenticate
from node.core.context import Context


class Approvals:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._standing: dict[Name, Authentic[Approval]] = {}

    def set(self, member: Name, signed: Signed | None) -> None:
        self._standing.pop(member, None)
        if signed and member in self._context.chain.members:
            require(signed.signer == member, "an approval relayed by another member")
            self._standing[member] = authenticate(self._context.chain, signed, Approval)

    def clear(self) -> None:
        self._standing.clear()

    def get_backers(self) -> dict[Approval, list[Authentic[Approval]]]:
        backers = defaultdict(list)
        for _, approval in sorted(self._standing.items()):
            if approval.record.epoch == self._context.chain.state.epoch:
                backers[approval.record].append(approval)
        return backers

    def get_ready(self) -> list[Authentic[Approval]]:
        """The approvals of a lawful change that has its quorum, if there is one."""
        chain = self._context.chain
        for change, approvals in self.get_backers().items():
            if len(approvals) >= chain.quorum:
                try:
                    get_members_after(chain, chain.state.members, change)
                except RuleError:
                    break
                return approvals
        return []
