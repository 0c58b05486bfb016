"""What goes into the core, and what comes out."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from bqfl.ledger.codec import Data, Hash, Name
from bqfl.ledger.records import Approval, Commit, Signed, Transfer, UpdateScore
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
    pass


class OperatorRequests(NamedTuple):
    """What the node's operator wants."""

    wait_for_all: bool = True
    approval: Approval | None = None
    transfer: Transfer | None = None
    address: str = ""  # advertised to peers


Event = Received | LinkChanged | LearnerReady | OperatorRequests | Trained | UpdateScore


class WorkerState(Data, frozen=True):
    """A worker's private training state, before and after it trained `round`."""

    round: int = -1
    before: bytes = b""
    after: bytes = b""
    releases: int = 0  # results of training that have left this node, if they are limited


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


@dataclass
class Writes:
    """One atomic, durable change to `Saved`. A new state empties the journal first."""

    commits: list[Commit] = field(default_factory=list)
    state: State | None = None
    journal: list[Signed] = field(default_factory=list)
    memory: WorkerState | None = None
    has_forgotten: bool = False  # sets `Saved.silent_through` to None
    silent_through: int | None = None
    history: SigningHistory | None = None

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
