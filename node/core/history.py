"""How far this node has signed, and how far it has seen each of its peers vote."""

from collections.abc import Container

from bqfl.ledger.codec import Hash, Name
from bqfl.ledger.records import Signed, Vote
from bqfl.ledger.signing import read
from bqfl.node.core.events import Saved, SigningHistory


class History:
    """Stored with each block. Between blocks, the journal has our own part."""

    def __init__(self, me: Name, saved: Saved) -> None:
        next_height = saved.state.height + 1
        stored = saved.history or SigningHistory(next_height)
        self._height, self._digests = stored.height, set(stored.digests)
        self._votes = {s.signer: (_get_order(read(s, Vote)), s) for s in stored.votes}
        self.forgive_through(saved.silent_through or 0)
        for signed in saved.journal:
            if signed.signer == me:
                self.on_signed(next_height, signed.digest())

    def on_signed(self, height: int, digest: Hash) -> None:
        self.forgive_through(height - 1)
        if height == self._height:
            self._digests.add(digest)

    def forgive_through(self, height: int) -> None:
        """From now on, no record up to that height counts as forgotten."""
        if height >= self._height:
            self._height, self._digests = height + 1, set()

    def is_forgotten(self, height: int, digest: Hash) -> bool:
        """Whether this store cannot have signed such a record."""
        return height > self._height or (height == self._height and digest not in self._digests)

    def on_vote(self, signed: Signed, vote: Vote) -> None:
        """For a vote from its signer's own link. Only the signer is shown it, and checks it."""
        order, earlier = _get_order(vote), self._votes.get(signed.signer)
        if earlier is None or order > earlier[0]:
            self._votes[signed.signer] = order, signed

    def on_removal(self, name: Name) -> None:
        """New keys may take that name, and a thief's vote must not stand for their latest."""
        self._votes.pop(name, None)

    def get_latest_vote(self, peer: Name) -> Signed | None:
        return self._votes[peer][1] if peer in self._votes else None

    def to_stored(self, members: Container[Name]) -> SigningHistory:
        votes = tuple(signed for name, (_, signed) in self._votes.items() if name in members)
        return SigningHistory(self._height, tuple(sorted(self._digests)), votes)


def _get_order(vote: Vote) -> tuple[int, int, bool]:
    """An honest member signs its votes in this order."""
    return vote.height, vote.round, vote.step == "precommit"
