"""One simulated member: a disk that survives crashes, and a core that does not."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bqfl.ledger.codec import BlobId, Name
from bqfl.ledger.records import Commit, Header, Seal
from bqfl.ledger.signing import Signer, read
from bqfl.ledger.state import State
from bqfl.node.attacks.liars import Liar
from bqfl.node.core.events import Event, OperatorRequests, Saved, Writes
from bqfl.node.core.jobs import Learner
from bqfl.node.core.machine import Core

_BATCH_BLOCKS = 4  # small, so that short runs still need several batches


@dataclass
class Disk:
    """What a store does, in memory."""

    saved: Saved
    keep_blocks: int | None = None
    first_height: int = 1
    blocks: dict[int, Commit] = field(default_factory=dict)
    blobs: dict[BlobId, bytes] = field(default_factory=dict)
    snapshot_seal: Seal | None = None

    @property
    def height(self) -> int:
        return self.saved.state.height

    @property
    def commits(self) -> list[Commit]:
        return [self.blocks[height] for height in range(self.first_height, self.height + 1)]

    def get_seal(self, height: int) -> Seal | None:
        if height in self.blocks:
            return self.blocks[height].seal
        seals = filter(None, [self.snapshot_seal, *self.saved.changes])
        found = (seal for seal in seals if read(seal.header, Header).height == height)
        return next(found, None) if height <= self.height else None

    def get_blob(self, blob: BlobId) -> bytes | None:
        return self.blobs.get(blob)

    def has_blob(self, blob: BlobId) -> bool:
        return blob in self.blobs

    def get_batch(self, after: int) -> tuple[Commit, ...]:
        commits: list[Commit] = []
        while len(commits) < _BATCH_BLOCKS and (commit := self.blocks.get(after := after + 1)):
            commits.append(commit)
            if read(commit.block.header, Header).approvals:
                break
        return tuple(commits)

    def write(self, writes: Writes) -> None:
        state, journal, memory, silent_through, history, changes, backfill = self.saved
        if writes.snapshot:
            self.snapshot_seal, self.first_height = (
                writes.snapshot[0],
                writes.snapshot[1].height + 1,
            )
        if writes.backfilled:
            self._add(*writes.backfilled)
            backfill = writes.backfilled.state
            while self.first_height - 1 in self.blocks and self.first_height - 1 <= backfill.height:
                self.first_height -= 1
        if writes.state:
            self._add(writes.commits, writes.state)
            if self.keep_blocks and writes.state.rules > 1:
                first = writes.state.height - self.keep_blocks + 1
                self.blocks = {h: commit for h, commit in self.blocks.items() if h >= first}
                self.first_height = max(self.first_height, first)
        self.blobs |= writes.blobs
        self.saved = Saved(
            writes.state or state,
            (*(() if writes.state else journal), *writes.journal),
            writes.memory or memory,
            writes.silent_through or (None if writes.has_forgotten else silent_through),
            writes.history or history,
            changes if writes.changes is None else writes.changes,
            backfill if backfill and backfill.height + 1 < self.first_height else None,
        )

    def _add(self, commits: list[Commit], after: State) -> None:
        self.blocks |= dict(enumerate(commits, after.height - len(commits) + 1))


class MachineImage(NamedTuple):
    """A whole machine at one moment."""

    disk: Disk
    core: Core | None
    events: list[Event]  # that it had yet to handle


@dataclass
class Process:
    """A member's key, disk and learner, and its core while it is up."""

    signer: Signer
    learner: Learner
    disk: Disk
    requests: OperatorRequests = field(default_factory=OperatorRequests)
    make_core: Callable[..., Core] = Core
    liar: Liar | None = None
    training_s: float = 0.05
    scoring_s: float = 0.01
    lacks: dict[int, str] = field(default_factory=dict)  # by task
    loaded_task: int = 0
    trains_until: float = 0.0
    core: Core | None = None  # None while it is down
    is_frozen: bool = False
    inbox: list[Event] = field(default_factory=list)
    pending: list[Event] = field(default_factory=list)  # its own, such as results of jobs
    wake_at: float = 0.0
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> Name:
        return self.signer.name

    @property
    def height(self) -> int:
        return self.disk.height

    @property
    def may_sign(self) -> bool:
        return self.core is not None and self.core.store_guard.may_sign

    def take_image(self) -> MachineImage:
        disk = replace(self.disk, blocks=dict(self.disk.blocks), blobs=dict(self.disk.blobs))
        core = copy.deepcopy(self.core, {id(self.signer): self.signer, id(self.disk): disk})
        return MachineImage(disk, core, self.inbox + self.pending)
