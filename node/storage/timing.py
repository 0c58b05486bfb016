"""Where a block's time went on this node. It is stored beside the block, and is no part of it."""

from bqfl.ledger.codec import Data, Name


class Timing(Data, frozen=True):
    """Durations since the previous block, and moments by the wall clock, all in seconds."""

    committed_at: float
    training_s: float = 0.0
    validation_s: float = 0.0
    generation_s: float = 0.0  # building and signing the block, if this node did
    proposal_at: float | None = None
    update_arrivals: dict[Name, float] = {}  # its own update arrives when it is signed
    sent_bytes: int = 0
