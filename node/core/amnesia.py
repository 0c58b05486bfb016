"""Keeps a node from signing twice when its store, or its whole machine, has gone back in time.

Whenever a link comes up, the node asks that peer what it has seen the node sign. It sends no record
down the link until it has the answer, and after a start it signs nothing until a quorum has
answered. One record that it has forgotten proves that it went back, and a liar cannot forge one.

A node that has forgotten, or whose store was rebuilt, is *muted*: it signs nothing at any height
where it may have before. Had it committed block H, then a quorum had committed H - 1. Any
n - quorum + f + 1 other members that have forgotten nothing include an honest one of those. So
once it has caught up with that many, H is at most its own height + 1, and it can have signed
nothing above its own height + 2.
"""

from collections.abc import Iterable

from ledger.codec import Name
from ledger.errors import SignatureError
from ledger.records import Signed
from node.core.context import Context
from node.core.holdings import Holdings
from node.core.limits import START_WAIT_S
from node.core.roles import Worker
from node.core.wire import Certificate, Gossip, Message, Recall, Recalled


class Amnesia:
    def __init__(self, context: Context, silent_through: int | None) -> None:
        self.silent_through = silent_through
        self._context = context
        self._booted_at = context.now
        self._has_checked = False
        self._asked_at: dict[Name, float] = {}
        self._answered: set[Name] = set()  # since their links last came up
        self._witness_heights: dict[Name, int] = {}

    @property
    def muted_through(self) -> int | None:
        """0 unless this node is muted, and None until it knows for how long."""
        height = self.silent_through
        return 0 if height is not None and height < self._context.chain.next_height else height

    @property
    def remembers(self) -> bool:
        return self._has_checked and self.muted_through == 0

    @property
    def may_sign(self) -> bool:
        return self.remembers and self._context.is_member

    def get_unanswered(self) -> list[Name]:
        context = self._context
        return [n for n in context.chain.members if n not in self._answered and n != context.me]

    def on_link(self, peer: Name) -> None:
        """A machine that resumes from a snapshot does not restart, but it loses every link."""
        self._answered.discard(peer)
        self._asked_at.pop(peer, None)

    def ask(self, peer: Name, held: Holdings) -> None:
        """Does nothing once we have what we need from that peer."""
        context = self._context
        lacks_height = self.silent_through is None and peer not in self._witness_heights
        if (peer not in self._answered or lacks_height) and peer in context.chain.members:
            holds = tuple(signed.digest() for signed in held.get_signed_by(context.me))
            context.send([peer], Recall(self._asked_at.setdefault(peer, context.now), holds))

    def answer(self, peer: Name, recall: Recall, held: Holdings) -> Recalled:
        context, known = self._context, set(recall.holds)
        records = filter(None, [context.history.get_latest_vote(peer), *held.get_signed_by(peer)])
        return Recalled(
            recall.asked_at,
            tuple(signed for signed in dict.fromkeys(records) if signed.digest() not in known),
            context.chain.state.height if self.remembers else None,
        )

    def on_answer(self, peer: Name, answer: Recalled) -> bool:
        """Call after `on_own_record` for its records. Returns whether the link has just opened."""
        if answer.asked_at != self._asked_at.get(peer):
            return False
        if self.silent_through is None and answer.height is not None:
            self._witness_heights.setdefault(peer, answer.height)
        is_first = peer not in self._answered
        self._answered.add(peer)
        return is_first

    def on_own_record(self, peer: Name, signed: Signed, height: int) -> None:
        context = self._context
        if not context.history.is_forgotten(height, signed.digest()):
            return
        if not context.signer.has_signed(signed):
            raise SignatureError("a record in our name is not signed with our key")
        if self.silent_through is not None:
            context.effects.warnings.append(
                f"this home has gone back in time: {peer} holds a record that we signed for block "
                f"{height}, and we have forgotten it; muted until the others have gone past it"
            )
            self.silent_through = context.effects.writes.silent_through = None
            context.effects.writes.has_forgotten = True
            self._asked_at.clear()  # an older answer may date from before the snapshot
        context.history.forgive_through(height)
        context.store_history()

    def advance(self, worker: Worker, has_started: bool) -> None:
        """Any member may be the one that knows, so the absent get as long as at any start."""
        context, chain = self._context, self._context.chain
        if not self._has_checked:
            missing = len(self.get_unanswered())
            self._has_checked = not missing or (
                missing <= len(chain.members) - chain.quorum
                and (has_started or context.has_reached(self._booted_at + START_WAIT_S))
            )
        if self.silent_through is not None:
            return
        signed_through = chain.state.height + 2
        if worker.releases < signed_through:
            worker.assume_releases(signed_through)
        witnesses = sum(
            name in chain.members and height <= chain.state.height
            for name, height in self._witness_heights.items()
        )
        if witnesses > len(chain.members) - chain.quorum + chain.faulty_max:
            self.silent_through = context.effects.writes.silent_through = signed_through
            self._witness_heights.clear()
            context.history.forgive_through(signed_through)
            context.store_history()

    def get_receivers(self, peers: Iterable[Name], message: Message) -> tuple[Name, ...]:
        """What we hold may include records that we signed before we knew of a snapshot."""
        if not isinstance(message, Gossip | Certificate):
            return tuple(peers)
        return tuple(peer for peer in peers if peer in self._answered and self.muted_through == 0)
