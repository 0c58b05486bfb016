"""Answers peers that lack something, within a budget of bytes for each."""

import math
from collections.abc import Iterable

from bqfl.ledger.codec import BlobId, Name, encode
from bqfl.ledger.records import Signed
from bqfl.node.core.context import Context
from bqfl.node.core.height import HeightState
from bqfl.node.core.limits import BATCH_BYTES, SNAPSHOT_BLOCKS_MIN
from bqfl.node.core.peers import Peers
from bqfl.node.core.records import RecordPool
from bqfl.node.core.wire import Blob, GetBlocks, Gossip, Offer, Sealed, Status

_REPLY_BYTES_MIN = 100_000  # charged for any request, since even an empty answer takes work


class Responder:
    """Serves records, blocks, seals, snapshots and blobs. It never speaks first."""

    def __init__(self, context: Context, peers: Peers) -> None:
        self._context = context
        self._peers = peers
        self._offered: dict[Name, tuple[BlobId, bytes]] = {}  # held, since the state moves on

    def may_answer(self, peer: Name, reply_bytes: int = _REPLY_BYTES_MIN) -> bool:
        """Charges the answer to the peer's budget."""
        is_within_budget = self._peers[peer].replies.spend(self._context.now, reply_bytes)
        self._context.dropped["too many requests"] += not is_within_budget
        return is_within_budget

    def send_records(self, peer: Name, records: Iterable[Signed]) -> None:
        if self.may_answer(peer):
            for signed in records:
                self._peers[peer].replies.charge(len(signed.body))
                self._context.send([peer], Gossip(signed))

    def get_signed_by(self, peer: Name, held: RecordPool) -> list[Signed]:
        """Not an update that may be too large for the task that it says it is on."""
        is_elsewhere = self._peers[peer].status and not self._peers.is_on_our_task(peer)
        size_max = self._context.limits.header_bytes_max if is_elsewhere else math.inf
        return [signed for signed in held.get_signed_by(peer) if len(signed.body) <= size_max]

    def repair(self, peer: Name, status: Status, height: HeightState) -> None:
        if status.holds is None or status.height != self._context.chain.state.height:
            return
        self.send_records(peer, height.held.get_lacking(status.round, status.holds))
        ours, theirs = height.agreement.consensus.get_block_to_repeat(), status.certified_round
        if ours and (theirs is None or theirs < ours.round) and self.may_answer(peer):
            self._context.send([peer], height.agreement.get_certificate(ours))

    def serve_blocks(self, peer: Name, request: GetBlocks) -> None:
        """A peer that has blocks of its own gets a snapshot only if we lack the next, since a
        snapshot would hide that they are from another side of a fork."""
        context, archive = self._context, self._context.archive
        if not self.may_answer(peer, max(BATCH_BYTES, context.limits.block_bytes_usual)):
            return
        has_next = request.after + 1 >= archive.first_height
        is_far = request.after == 0 and archive.height >= SNAPSHOT_BLOCKS_MIN
        if request.epoch is not None and context.chain.state.rules > 1 and (is_far or not has_next):
            self._offer_snapshot(peer, request.epoch)
        elif has_next:
            context.effects.block_requests.append((peer, request.after))

    def serve_blob(self, peer: Name, blob: BlobId) -> None:
        """An offer has been paid for, and with a large model that has put its asker in debt."""
        is_offered = peer in self._offered and self._offered[peer][0] == blob
        if not is_offered and not self.may_answer(peer):
            return
        content = self._offered.pop(peer)[1] if is_offered else self._context.archive.get_blob(blob)
        if content is not None:
            self._peers[peer].replies.charge(len(content))
            self._context.send([peer], Blob(content))

    def serve_seal(self, peer: Name, height: int) -> None:
        if self.may_answer(peer) and (seal := self._context.archive.get_seal(height)):
            self._context.send([peer], Sealed(seal))

    def _offer_snapshot(self, peer: Name, known_epoch: int) -> None:
        context, state = self._context, self._context.chain.state
        changes, size = context.member_history.changes[known_epoch : state.epoch], 0
        for count, seal in enumerate(changes, 1):
            if (size := size + len(encode(seal))) >= BATCH_BYTES:
                context.send([peer], Offer(tuple(changes[:count]), None))
                return
        if head := context.archive.get_seal(state.height):
            snapshot = state.to_snapshot()
            self._offered[peer] = BlobId.of(snapshot), snapshot
            context.send([peer], Offer(tuple(changes), head))
