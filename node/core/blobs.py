"""Plans, and the models of ended tasks: large, named by their hash, and kept for good."""

from bqfl.ledger.codec import BlobId, Name
from bqfl.node.core.context import Context
from bqfl.node.core.peers import Peers
from bqfl.node.core.rotation import Rotation
from bqfl.node.core.wire import FetchBlob

ENVELOPE_BYTES = 1024


class Blobs:
    """Fetches only what a quorum has named, so a liar cannot fill the disk."""

    def __init__(self, context: Context, peers: Peers) -> None:
        self._context = context
        self._peers = peers
        self._rotation = Rotation(context)
        self._wanted: dict[BlobId, None] = {}  # a queue
        self.on_change()

    def __contains__(self, blob: BlobId) -> bool:
        return blob in self._context.effects.writes.blobs or self._context.archive.has_blob(blob)

    def get(self, blob: BlobId) -> bytes | None:
        return self._context.effects.writes.blobs.get(blob) or self._context.archive.get_blob(blob)

    def put(self, content: bytes) -> None:
        self._wanted.pop(blob := BlobId.of(content), None)
        if blob not in self:
            self._context.effects.writes.blobs[blob] = content

    def want(self, blob: BlobId) -> None:
        if blob not in self._wanted and blob not in self:
            self._wanted[blob] = None
            self._context.expect_bytes(blob.size + ENVELOPE_BYTES)

    def on_change(self) -> None:
        """Gives up plans that were approved and overtaken, and wants all that the state names."""
        self._wanted.clear()
        for ended in self._context.chain.state.ended_tasks:
            self.want(ended.next_plan)
            self.want(ended.model)

    def on_blob(self, peer: Name, blob: BlobId, content: bytes) -> None:
        if blob in self._wanted:
            self.put(content)
            self._rotation.on_reply(peer, was_sound=True)
        else:
            self._context.dropped["surplus"] += 1

    def advance(self) -> None:
        if (
            self._wanted
            and not self._rotation.is_waiting()
            and (peers := self._peers.get_sources())
        ):
            blob = next(iter(self._wanted))
            self._wanted[blob] = self._wanted.pop(blob)  # one that nobody has must not block others
            self._rotation.ask(self._rotation.choose(peers), FetchBlob(blob))
