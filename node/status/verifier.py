"""Checks one home's stored chain, trusting nothing in it but genesis.

A block is *replayed* if we have the state before it: from genesis, or from a saved state that a
sealed header commits to. Any other block is checked against its seal, which shows that a quorum
accepted just these bytes.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from bqfl.ledger.blocks import apply_commit, check_quorum
from bqfl.ledger.codec import BlobId, Hash, sha256
from bqfl.ledger.errors import require
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.proofs import MemberHistory
from bqfl.ledger.records import Block, Commit, Header, Seal, Update
from bqfl.ledger.signing import authenticate, read
from bqfl.ledger.state import Chain, State
from bqfl.node.storage.store import BlockNotKept, Store

_BAD_CHANGES = "its list of approved changes is not that of its blocks"

Replays = dict[tuple[Hash, Hash], tuple[Block, Chain]]  # by the hashes of a parent and its block


@dataclass
class Coverage:
    """How each height was checked."""

    replayed: list[range] = field(default_factory=list)
    sealed: list[range] = field(default_factory=list)
    missing: list[range] = field(default_factory=list)
    unfetched: list[str] = field(default_factory=list)  # plans and models of earlier tasks


class Verifier:
    """Walks up one store. Its checks raise `RuleError` or `NodeError` at the first fault."""

    def __init__(self, genesis: Genesis, store: Store) -> None:
        self.genesis, self._store = genesis, store
        self.coverage = Coverage()
        with store.at_one_moment():
            saved, self._snapshot_seal = store.load(genesis), store.get_snapshot_seal()
            first_height, kept = store.first_height, store.get_heights()
            self._saved_heights = set(store.get_saved_heights())
            self.state, self._backfill = saved.state, saved.backfill
            self._head_seal = self._read_head_seal(first_height)
        self._changes = {_get_height(seal): seal for seal in saved.changes}
        require(list(self._changes) == sorted(map(_get_height, saved.changes)), _BAD_CHANGES)
        seals = filter(None, [self._snapshot_seal, self._head_seal, *saved.changes])
        self._seals = {_get_height(seal): seal for seal in seals}
        self._blocks = {*kept, *range(first_height, self.state.height + 1)}
        self.heights = {h for h in self._blocks | self._seals.keys() if h <= self.state.height}
        self._members = MemberHistory(genesis)
        self._chain: Chain | None = Chain.start(genesis)  # as of the last height checked, if known
        self._last = 0, genesis.hash

    def check(self, height: int, replays: Replays) -> Seal | None:
        """Call it for each of `heights` in turn. Returns the seal, unless it was just pruned."""
        commit = None
        if height in self._blocks:
            with suppress(BlockNotKept):
                commit = self._store.get_commit(height)
        seal = commit.seal if commit else self._seals.get(height)
        if seal is None:
            return None
        chain = self._chain if self._last[0] == height - 1 else None
        _extend(self.coverage.missing, self._last[0] + 1, height + (commit is None))
        if commit and chain:
            self._chain = self._replay(chain, commit, replays)
            _extend(self.coverage.replayed, height, height + 1)
        else:
            self._chain = None
            self._check_sealed(height, seal, commit)
        self._check_change(height, seal)
        self._check_saved_states(height, seal)
        self._last = height, seal.header.digest()
        return seal

    def check_head(self) -> None:
        """Call it last."""
        require(self._last[0] == self.state.height, "the block at its head is missing")
        self._check_state(self.state, self._head_seal, "stored state")
        self._members.extend(self._changes.values())  # any that it has heard of, past its head
        for number, ended in enumerate(self.state.ended_tasks, 1):
            self._check_blob(ended.model, f"the last model of task {number}")
            self._check_blob(ended.next_plan, f"the plan of task {number + 1}")

    def _read_head_seal(self, first_height: int) -> Seal | None:
        """Now, since a running node may have pruned it by the time that we get there."""
        is_pruned = first_height > 1
        return self._store.get_seal(self.state.height) if is_pruned else None

    def _replay(self, chain: Chain, commit: Commit, replays: Replays) -> Chain:
        key = chain.state.head, commit.block.header.digest()
        if key in replays and replays[key][0] == commit.block:
            check_quorum(chain, commit.precommits, "precommit", key[1])
        else:
            replays[key] = commit.block, apply_commit(chain, commit, self._store.get_blob)
        return replays[key][1]

    def _check_sealed(self, height: int, seal: Seal, commit: Commit | None) -> None:
        header = self._members.check(seal)
        require(header.height == height, f"the header gives height {header.height}")
        if self._last[0] == height - 1:
            require(header.parent == self._last[1], "the header names another parent")
        if commit is None:
            return
        block, voters = commit.block, self._members.get_voters(height)
        require(
            sha256(block.parameters) == header.model_hash, "the parameters are not the header's"
        )
        require(
            [authenticate(voters, update, Update).digest for update in block.updates]
            == [outcome.update for outcome in header.outcomes],
            "the updates are not the header's",
        )
        _extend(self.coverage.sealed, height, height + 1)

    def _check_change(self, height: int, seal: Seal) -> None:
        listed, epoch = self._changes.get(height), self._members.epoch
        if listed or read(seal.header, Header).approvals:
            require(listed is not None and listed.header == seal.header, _BAD_CHANGES)
            self._members.extend([self._changes[height]])
            require(self._members.epoch == epoch + 1, _BAD_CHANGES)

    def _check_saved_states(self, height: int, seal: Seal) -> None:
        if height in self._saved_heights and (state := self._store.get_saved_state(height)):
            self._check_state(state, seal, "saved state")
        if self._backfill and self._backfill.height == height:
            self._check_state(self._backfill, seal, "state before the gap")

    def _check_state(self, state: State, seal: Seal | None, what: str) -> None:
        """Replay can go on from it afterwards."""
        if self._chain:
            require(state == self._chain.state, f"its {what} is not what its blocks add up to")
            return
        require(
            seal is not None
            and read(seal.header, Header).state == BlobId.of(snapshot := state.to_snapshot())
            and state == self._members.open_snapshot(seal, snapshot),
            f"its {what} is not the one that the quorum signed",
        )
        self._chain = Chain.load(self.genesis, state, self._store.get_blob)

    def _check_blob(self, blob: BlobId, what: str) -> None:
        if (content := self._store.get_blob(blob)) is not None:
            require(BlobId.of(content) == blob, f"{what} is not the one on the chain")
            return
        require(
            self._snapshot_seal is not None and blob != self.state.plan_id, f"{what} is missing"
        )
        self.coverage.unfetched.append(what)


def _get_height(seal: Seal) -> int:
    return read(seal.header, Header).height


def _extend(spans: list[range], start: int, stop: int) -> None:
    if spans and spans[-1].stop == start:
        start = spans.pop().start
    if start < stop:
        spans.append(range(start, stop))
