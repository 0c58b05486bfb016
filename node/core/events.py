"""What goes into the core, and what comes out."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from bqfl.ledger.codec import BlobId, Data, Hash, Name
from bqfl.ledger.records import Approval, Commit, Seal, Signed, Transfer, UpdateScore
from bqfl.ledger.state import State
from bqfl.node.core.jobs import Job, Trained
from bqfl.node.core.wire import Message


class Received(NamedTuple):
    peer: Name
    message: Message


class LinkChanged(NamedTuple):
    peer: Name
    is_up: bool


class LearnerReady(NamedTuple):
    """Comes after the result of every training job that an earlier learner was given."""

    task: int = 1
    releases_max: float = math.inf  # updates in this task that a privacy budget pays for


class LearnerLacks(NamedTuple):
    task: int
    what: str  # such as the task's data or code


class OperatorRequests(NamedTuple):
    """What the node's operator wants."""

    wait_for_all: bool = True
    approval: Approval | None = None
    transfer: Transfer | None = None
    address: str = ""  # advertised to peers
    plan: bytes = b""  # that `approval` names
    changes: tuple[Seal, ...] = ()  # that an invitation showed, so that we know whom to ask


Event = (
    Received | LinkChanged | LearnerReady | LearnerLacks | OperatorRequests | Trained | UpdateScore
)


class WorkerState(Data, frozen=True):
    """A worker's private training state, before and after it trained `round`."""

    round: int = -1
    before: bytes = b""
    after: bytes = b""
    releases: int = 0  # results of training that have left this node, if they are limited
    task: int = 1


class SigningHistory(Data, frozen=True):
    """How far this node and its peers have signed. It shows who has gone back in time."""

    height: int  # a record of ours above this height is one that we have forgotten
    digests: tuple[Hash, ...] = ()  # and so is one at this height that is not among these
    votes: tuple[Signed, ...] = ()  # the latest of each peer


class Saved(NamedTuple):
    """All that survives a crash, apart from old blocks."""

    state: State
    journal: tuple[Signed, ...] = ()  # for the next height: our records, and what we locked on
    memory: WorkerState = WorkerState()
    silent_through: int | None = 0  # sign nothing up to this height; None until it is known
    history: SigningHistory | None = None  # None in a new store
    changes: tuple[Seal, ...] = ()
    backfill: State | None = None  # the blocks after this one are to be fetched, up to a snapshot


class Archive(Protocol):
    """The blocks and blobs that earlier steps wrote. The core only reads it."""

    @property
    def height(self) -> int: ...

    @property
    def first_height(self) -> int:
        """It holds every block from this one to `height`. Past `height` just after a snapshot."""
        ...

    @property
    def keep_blocks(self) -> int | None:
        """None if it keeps them all."""
        ...

    def get_seal(self, height: int) -> Seal | None: ...

    def get_blob(self, blob: BlobId) -> bytes | None: ...

    def has_blob(self, blob: BlobId) -> bool: ...


class Backfilled(NamedTuple):
    commits: list[Commit]
    state: State  # after them


@dataclass
class Writes:
    """One atomic, durable change to `Saved`. A new state empties the journal first."""

    snapshot: tuple[Seal, State] | None = None  # taken up before `commits`
    commits: list[Commit] = field(default_factory=list)
    state: State | None = None
    journal: list[Signed] = field(default_factory=list)
    memory: WorkerState | None = None
    has_forgotten: bool = False  # sets `Saved.silent_through` to None
    silent_through: int | None = None
    history: SigningHistory | None = None
    changes: tuple[Seal, ...] | None = None
    blobs: dict[BlobId, bytes] = field(default_factory=dict)
    backfilled: Backfilled | None = None  # with no commits, it only says where to begin

    def __bool__(self) -> bool:
        return any(vars(self).values())


Sends = list[tuple[tuple[Name, ...], Message]]  # each message, with its receivers


class Arrivals(NamedTuple):
    """When this node first held each part of a block, for those who measure."""

    updates: dict[Name, float]
    proposal: float | None


@dataclass
class Effects:
    """Carry out `writes` before anything else, or a node that crashes could sign twice."""

    writes: Writes = field(default_factory=Writes)
    sends: Sends = field(default_factory=list)
    block_requests: list[tuple[Name, int]] = field(default_factory=list)  # (peer, its height)
    jobs: list[Job] = field(default_factory=list)
    has_mined: bool = False
    arrivals: list[Arrivals] = field(default_factory=list)  # for each block committed
    warnings: list[str] = field(default_factory=list)
    wake_at: float = math.inf  # step again by then, even with no event
