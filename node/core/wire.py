"""What members say to each other. Links authenticate the sender; records carry signatures."""

from typing import Annotated

from msgspec import Meta

from ledger.codec import Count, Data, Hash, Name
from ledger.records import Commit, Evidence, Signed

PROTOCOL_VERSION = 1


class Waiting(Data, frozen=True):
    """Why a node is not getting on, in words that follow "waiting"."""

    reason: Annotated[str, Meta(max_length=100)] = ""
    names: Annotated[tuple[Name, ...], Meta(max_length=1000)] = ()


class Status(Data, frozen=True, tag="status"):
    """Sent on every tick, commit and new link. It is also the heartbeat."""

    height: Count
    working: bool  # can train, score and sign
    started: bool  # no longer waits for the others to start
    holds: tuple[Hash, ...] | None = None  # asks for this height's other records
    round: Count = 0  # of consensus; older votes are of no use
    trains: bool = True  # false once its privacy budget is spent
    approval: Signed | None = None
    transfer: Signed | None = None
    evidence: Evidence | None = None
    waiting: Waiting = Waiting()
    address: Annotated[str, Meta(max_length=300)] = ""


class Gossip(Data, frozen=True, tag="gossip"):
    record: Signed


class GetUpdates(Data, frozen=True, tag="get-updates"):
    digests: tuple[Hash, ...]


class GetBlocks(Data, frozen=True, tag="get-blocks"):
    after: Count


class Blocks(Data, frozen=True, tag="blocks"):
    commits: tuple[Commit, ...]


Message = Status | Gossip | GetUpdates | GetBlocks | Blocks
