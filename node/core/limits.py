"""Every size and time that the protocol bounds. Both grow with the model."""

from dataclasses import dataclass

from bqfl.ledger.genesis import PerWorkerModels
from bqfl.ledger.state import Chain

TICK_S = 0.5
PATIENCE_S = 5.0
START_WAIT_S = 10.0  # after a restart, for members that are absent
WARM_UP_WAIT_S = 60.0  # and for those that are present but not yet working
LAG_BLOCKS_MAX = 2  # a peer further behind is catching up, and is not waited for
BATCH_BLOCKS_MAX = 64
BATCH_BYTES = 1 << 20  # a batch of blocks ends once it is this large
SNAPSHOT_BLOCKS_MIN = 128  # a new store is filled by replay while the chain is shorter
REPLAY_S_MAX = 20.0  # a node that is far behind for longer will take a snapshot too
BACKFILL_EVERY_S = 0.25  # so that old blocks take a small share of a working node
REPLY_BYTES_PER_S = 50e6  # that one peer can ask of us

_SLOW_LINK_BYTES_PER_S = 50e6
_IDLE_BLOCKS_FREE = 3
_BACKOFF_S_MAX = 30.0


class Limits:
    """For one task."""

    def __init__(self, chain: Chain, patience_s: float = PATIENCE_S) -> None:
        genesis, task = chain.genesis, chain.plan.task
        members = genesis.members_max
        vector_bytes = max(len(chain.plan.parameters), chain.plan.update_bytes)
        self.evidence_record_bytes_max = 4096 + members * (1024 + 100 * members)
        header_bytes = 3 * self.evidence_record_bytes_max  # it may quote two proposals
        self.header_bytes_max = header_bytes
        proposal_bytes = header_bytes + 512 * (members + 1)  # with prevotes, if proposed again
        update_bytes = 1024 + vector_bytes + 9 * task.class_count
        self.record_bytes_max = max(proposal_bytes, update_bytes)
        vectors = 2 * members if isinstance(task.aggregation, PerWorkerModels) else members + 1
        self.message_bytes_max = BATCH_BYTES + header_bytes + vectors * update_bytes

        self._first_members = len(genesis.members)
        self.block_bytes_usual = self._first_members * vector_bytes
        transit_s = self.get_transit_s(self.block_bytes_usual)
        self.patience_s = patience_s + transit_s
        self.silence_s = 4.0 + transit_s
        self.relay_after_s = 0.2 + transit_s  # sooner, the record is probably still on its way
        self.pull_timeout_s = 1.0 + transit_s
        self._propose_s = 2.0 + transit_s
        self._vote_s = 0.5 + transit_s

    def get_transit_s(self, size: int) -> float:
        """Over a slow link that all members share."""
        return self._first_members * size / _SLOW_LINK_BYTES_PER_S

    def get_propose_s(self, round: int) -> float:
        return self._propose_s * (1 + round / 4)

    def get_vote_s(self, round: int) -> float:
        return self._vote_s * (1 + round / 4)


def get_backoff_s(idle_blocks: int) -> float:
    """A few idle blocks are unlucky elections. A longer run must not fill the disk."""
    excess = min(idle_blocks - _IDLE_BLOCKS_FREE, 20)
    return min(0.1 * 2.0**excess, _BACKOFF_S_MAX) if excess > 0 else 0.0


@dataclass
class Budget:
    """A token bucket that holds one second's worth, and lets the last spender run into debt."""

    per_s: float
    _settled_at: float = float("-inf")

    def spend(self, now: float, amount: float = 1) -> bool:
        if self._settled_at > now:
            return False
        self._settled_at = max(self._settled_at, now - 1)
        self.charge(amount)
        return True

    def charge(self, amount: float) -> None:
        self._settled_at += amount / self.per_s
