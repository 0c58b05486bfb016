"""Checks a block or a snapshot against a quorum's signatures, without replaying the chain.

Each change is sealed by a quorum of the members before it. So the seals of the changes alone lead
from genesis to today's members, as for a light client of Tendermint, and those members' seal on a
header vouches for the whole state that it commits to.
"""

import bisect
import itertools
from collections.abc import Iterable

from msgspec.structs import replace

from bqfl.ledger.blocks import check_quorum
from bqfl.ledger.codec import BlobId, Name, decode
from bqfl.ledger.errors import require
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Approval, Header, Seal
from bqfl.ledger.signing import authenticate, read
from bqfl.ledger.state import Chain, State
from bqfl.ledger.transactions.membership import get_members_after


class MemberHistory:
    """Who could vote at each height. Of the chains that it returns, only the members are true."""

    def __init__(self, genesis: Genesis, changes: Iterable[Seal] = ()) -> None:
        self.changes: list[Seal] = []  # of each block that holds approvals
        self._chains = [Chain.start(genesis)]  # after so many changes
        self.extend(changes)

    @property
    def epoch(self) -> int:
        return len(self.changes)

    @property
    def latest(self) -> Chain:
        return self._chains[-1]

    def extend(self, changes: Iterable[Seal]) -> None:
        """Passes over changes that it knows. Raises `RuleError` at the first that is unproven."""
        for seal in changes:
            if _read_change(seal).epoch >= self.epoch:
                self._append(seal)

    def on_commit(self, seal: Seal) -> None:
        """For a change that we have replayed ourselves, which overrules any that we were shown."""
        epoch = _read_change(seal).epoch
        if epoch < self.epoch and self.changes[epoch].header != seal.header:
            del self.changes[epoch:], self._chains[epoch + 1 :]
        self.extend([seal])

    def get_voters(self, height: int) -> Chain:
        """The chain whose next block has that height, unless there are changes that we lack."""
        began = self._chains[self._count_changes(height - 1)]
        return began.with_state(replace(began.state, height=height - 1))

    def get_last_departure(self, name: Name) -> int:
        """The height of the latest block that removed a worker of that name, or else 0. New keys
        under the name count as a removal."""
        for before, after in reversed(list(itertools.pairwise(self._chains))):
            if name in before.workers and (
                name not in after.workers
                or after.members[name].signing_key != before.members[name].signing_key
            ):
                return after.state.height
        return 0

    def check(self, seal: Seal) -> Header:
        height = read(seal.header, Header).height
        require(height > 0, "genesis has no seal")
        header = authenticate(voters := self.get_voters(height), seal.header, Header)
        check_quorum(voters, seal.precommits, "precommit", header.digest)
        return header.record

    def open_snapshot(self, seal: Seal, snapshot: bytes) -> State:
        header = self.check(seal)
        require(header.state == BlobId.of(snapshot), "the snapshot is not the one in the header")
        state: State = decode(snapshot, State)
        # Otherwise the signers may be a quorum of earlier members, and too few of those then.
        require(state.epoch == self._count_changes(header.height), "a change was left out")
        return replace(state, head=seal.header.digest())

    def _append(self, seal: Seal) -> None:
        latest, change, header = self.latest, _read_change(seal), self.check(seal)
        is_next = change.epoch == self.epoch and header.height > latest.state.height
        require(is_next, "a change was left out")
        members = get_members_after(latest, latest.state.members, change)
        state = replace(latest.state, height=header.height, members=members, epoch=self.epoch + 1)
        self._chains.append(latest.with_state(state))
        self.changes.append(seal)

    def _count_changes(self, height: int) -> int:
        return bisect.bisect(self._chains, height, key=lambda chain: chain.state.height) - 1


def _read_change(seal: Seal) -> Approval:
    approvals = read(seal.header, Header).approvals
    require(approvals, "the block holds no change")
    return read(approvals[0], Approval)
