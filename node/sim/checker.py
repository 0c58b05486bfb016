"""Watches every disk and every link, and raises the moment a promise is broken."""

from collections import defaultdict

from bqfl.ledger.blocks import apply_commit
from bqfl.ledger.codec import BlobId, Hash, Name, decode
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Commit, Header, Proposal, Signed, Vote
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.core.events import Writes
from bqfl.node.core.records import Gossiped
from bqfl.node.core.wire import Gossip, Message, Status
from bqfl.node.sim.process import Disk


class InvariantViolation(Exception):
    pass


class Checker:
    """Replays the one true chain, and holds every write and signature against it."""

    def __init__(self, genesis: Genesis) -> None:
        self.chains = [Chain.start(genesis)]  # after each block
        self.liars: set[Name] = set()
        self._blobs: dict[BlobId, bytes] = {}
        self._signed: dict[tuple[object, ...], bytes] = {}
        self._precommitters: dict[Vote, set[Name]] = defaultdict(set)
        self._certifiable: dict[int, Hash] = {}
        self._announced: dict[Name, int] = defaultdict(int)
        self._signed_through: dict[Name, int] = defaultdict(int)
        self._forgotten_through: dict[Name, int] = defaultdict(int)

    def on_write(self, name: Name, writes: Writes, disk: Disk) -> None:
        self._blobs |= writes.blobs
        if writes.snapshot and writes.snapshot[1] not in (chain.state for chain in self.chains):
            raise InvariantViolation(f"false snapshot: {name} took up a state that never was")
        for commit in (*writes.commits, *(writes.backfilled.commits if writes.backfilled else ())):
            self.on_commit(name, read(commit.block.header, Header).height, commit)
        if (
            writes.state
            and (plan := writes.state.plan_id)
            and plan not in disk.blobs | writes.blobs
        ):
            raise InvariantViolation(f"lost plan: {name} is on a task that it could not reload")
        if writes.silent_through:
            self.on_silence_set(name, writes.silent_through)

    def on_commit(self, name: Name, height: int, commit: Commit) -> None:
        if height == len(self.chains):
            try:
                self.chains.append(apply_commit(self.chains[-1], commit, self._blobs.get))
            except RuleError as error:
                raise InvariantViolation(
                    f"{name} committed invalid block {height}: {error}"
                ) from error
            if wronged := self.chains[-1].state.slashed_for.keys() - self.liars:
                raise InvariantViolation(f"slashed though honest: {sorted(wronged)}")
        elif commit.block.header.digest() != self.chains[height].state.head:
            raise InvariantViolation(f"fork: {name} committed another block at height {height}")

    def on_send(self, name: Name, message: Message) -> None:
        if name in self.liars:
            return
        if isinstance(message, Status):
            self._announced[name] = message.height
        elif isinstance(message, Gossip) and message.record.signer == name:
            self._on_signed(message.record)

    def on_boot(self, name: Name, height: int) -> None:
        if height < self._announced[name]:
            raise InvariantViolation(f"lost block: {name} had announced {self._announced[name]}")

    def on_wipe(self, name: Name) -> None:
        """Its store is lost, or has gone back in time."""
        self._announced[name] = 0
        self._forgotten_through[name] = self._signed_through[name]

    def on_silence_set(self, name: Name, silent_through: int) -> None:
        if silent_through < (forgotten := self._forgotten_through[name]):
            raise InvariantViolation(
                f"signs blind: {name} will sign at {forgotten}, which it forgot"
            )

    def _on_signed(self, signed: Signed) -> None:
        record = decode(signed.body, Gossiped)
        if record.height <= self._forgotten_through[signed.signer]:
            raise InvariantViolation(f"signs blind: {signed.signer} forgot height {record.height}")
        signed_through = self._signed_through[signed.signer]
        self._signed_through[signed.signer] = max(signed_through, record.height)
        slot: tuple[object, ...] = (signed.signer, type(record).__name__, record.height)
        if isinstance(record, Proposal | Vote):
            slot += (record.round, getattr(record, "step", ""))
        if self._signed.setdefault(slot, signed.body) != signed.body:
            raise InvariantViolation(f"signed twice: {slot}")
        if isinstance(record, Vote) and record.step == "precommit" and record.block:
            self._on_precommit(signed.signer, record, record.block)

    def _on_precommit(self, voter: Name, vote: Vote, block: Hash) -> None:
        """Two blocks that could each be certified are a fork, even if nobody holds the votes."""
        self._precommitters[vote].add(voter)
        if vote.height > len(self.chains):
            return
        chain = self.chains[vote.height - 1]
        backers = (self._precommitters[vote] | self.liars) & chain.members.keys()
        if (
            len(backers) >= chain.quorum
            and self._certifiable.setdefault(vote.height, block) != block
        ):
            raise InvariantViolation(f"fork: two blocks have a quorum at height {vote.height}")
