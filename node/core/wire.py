"""What members say to each other. Links authenticate the sender; records carry signatures."""

from typing import Annotated

from msgspec import Meta

from bqfl.ledger.codec import BlobId, Count, Data, Hash, Name
from bqfl.ledger.records import Commit, Evidence, Seal, Signed

PROTOCOL_VERSION = 2


class Waiting(Data, frozen=True):
    """Why a node is not getting on, in words that follow "waiting"."""

    reason: Annotated[str, Meta(max_length=100)] = ""
    names: Annotated[tuple[Name, ...], Meta(max_length=1000)] = ()


class Backlog(Data, frozen=True):
    """Transactions that are ready for a block. Every member passes them on."""

    approvals: tuple[Signed, ...] = ()  # a quorum, for one change
    transfers: tuple[Signed, ...] = ()
    evidence: Evidence | None = None


class Status(Data, frozen=True, tag="status"):
    """Sent on every tick, commit and new link. It is also the heartbeat."""

    height: Count
    working: bool  # can train, score and sign
    started: bool  # no longer waits for the others to start
    holds: tuple[Hash, ...] | None = None  # asks for this height's other records
    round: Count = 0  # of consensus; older votes are of no use
    certified_round: Count | None = None  # of the latest block that it knows a quorum prevoted
    head: Hash | None = None
    muted_through: Count | None = 0  # 0 unless it is muted; None until it knows for how long
    task: Count = 1  # its number
    first_height: Count = 1  # it holds every block from this one on
    lacks: Annotated[str, Meta(max_length=200)] = ""  # what it would need to work on the task
    trains: bool = True  # false once its privacy budget is spent
    approval: Signed | None = None
    transfer: Signed | None = None
    backlog: Backlog = Backlog()
    waiting: Waiting = Waiting()
    address: Annotated[str, Meta(max_length=300)] = ""


class Gossip(Data, frozen=True, tag="gossip"):
    record: Signed


class GetUpdates(Data, frozen=True, tag="get-updates"):
    digests: tuple[Hash, ...]


class GetBlocks(Data, frozen=True, tag="get-blocks"):
    after: Count
    epoch: Count | None = None  # the changes that it knows; None if it will take no snapshot


class Blocks(Data, frozen=True, tag="blocks"):
    commits: tuple[Commit, ...]


class Offer(Data, frozen=True, tag="offer"):
    """In place of blocks: the way to a snapshot, which `FetchBlob` then fetches."""

    changes: tuple[Seal, ...]
    head: Seal | None  # None if more changes remain than fit


class FetchBlob(Data, frozen=True, tag="fetch-blob"):
    blob: BlobId


class Blob(Data, frozen=True, tag="blob"):
    """A plan, an ended task's model, or a snapshot. Its hash says which."""

    content: bytes


class Certificate(Data, frozen=True, tag="certificate"):
    """A block and a quorum's prevotes for it, which count even where a liar sent us others."""

    proposal: Signed
    prevotes: tuple[Signed, ...]


class Recall(Data, frozen=True, tag="recall"):
    """Asks a peer what it has seen us sign, besides the records with these digests."""

    asked_at: float  # by the asker's clock; the answer repeats it
    holds: tuple[Hash, ...]


class Recalled(Data, frozen=True, tag="recalled"):
    asked_at: float
    records: tuple[Signed, ...]  # the asker's own
    height: Count | None  # None from a member that may have gone back in time itself


class GetSeal(Data, frozen=True, tag="get-seal"):
    height: Count


class Sealed(Data, frozen=True, tag="sealed"):
    seal: Seal


Message = (
    Status
    | Gossip
    | Certificate
    | GetUpdates
    | GetBlocks
    | Blocks
    | Recall
    | Recalled
    | GetSeal
    | Sealed
    | Offer
    | FetchBlob
    | Blob
)
