"""One simulated member: a disk that survives crashes, and a core that does not."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from bqfl.ledger.codec import Name
from bqfl.ledger.records import Commit, Signed
from bqfl.ledger.signing import Signer
from bqfl.node.attacks.liars import Liar
from bqfl.node.core.events import Event, OperatorRequests, Saved, Writes
from bqfl.node.core.jobs import Learner
from bqfl.node.core.machine import Core


@dataclass
class Disk:
    saved: Saved
    commits: list[Commit] = field(default_factory=list)

    @property
    def height(self) -> int:
        return self.saved.state.height

    def get_header(self, height: int) -> Signed:
        return self.commits[height - 1].block.header

    def get_precommits(self, height: int) -> tuple[Signed, ...]:
        return self.commits[height - 1].precommits

    def write(self, writes: Writes) -> None:
        state, journal, memory, silent_through, history = self.saved
        self.commits += writes.commits
        self.saved = Saved(
            writes.state or state,
            (*(() if writes.state else journal), *writes.journal),
            writes.memory or memory,
            writes.silent_through or (None if writes.has_forgotten else silent_through),
            writes.history or history,
        )


class MachineImage(NamedTuple):
    """A whole machine at one moment."""

    disk: Disk
    core: Core | None
    events: list[Event]  # that it had yet to handle


@dataclass
class Process:
    signer: Signer
    learner: Learner
    disk: Disk
    requests: OperatorRequests = field(default_factory=OperatorRequests)
    make_core: Callable[..., Core] = Core
    liar: Liar | None = None
    training_s: float = 0.05
    scoring_s: float = 0.01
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
        disk = Disk(self.disk.saved, list(self.disk.commits))
        core = copy.deepcopy(self.core, {id(self.signer): self.signer, id(self.disk): disk})
        return MachineImage(disk, core, self.inbox + self.pending)
