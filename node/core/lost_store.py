"""Keeps a node from signing twice when its store, or its whole machine, has gone back in time.

A machine that resumes from a snapshot does not restart, but it loses every link. So whenever a link
comes up, the node asks its peers what they have seen it sign, and sends no record down that link
until a quorum has answered. After a start it signs nothing until then. One record that it has
forgotten proves that it went back, and a liar cannot forge one.

A node that has forgotten, or whose store was rebuilt, is *muted*: it signs nothing at any height
where it may have before. Had it committed block H, then a quorum had committed H - 1. Any
n - quorum + f + 1 other members that have forgotten nothing include an honest one of those. So
once it has caught up with that many, H is at most its own height + 1, and it can have signed
nothing above its own height + 2.
"""

import math

from bqfl.ledger.codec import Name
from bqfl.ledger.errors import SignatureError
from bqfl.ledger.records import Signed
from bqfl.node.core.context import Context
from bqfl.node.core.limits import START_WAIT_S
from bqfl.node.core.records import RecordPool
from bqfl.node.core.roles import Worker
from bqfl.node.core.wire import Recall, Recalled


class LostStoreGuard:
    """Says whether this node may sign, and which links may carry its records."""

    def __init__(self, context: Context, silent_through: int | None) -> None:
        self.silent_through = silent_through
        self._context = context
        self._booted_at = context.now
        self._has_checked = False
        self._forgot_at = context.now
        self._answered_at: dict[Name, float] = {}  # when we asked what each last answered
        self._unchecked_since: dict[Name, float] = {}  # links that are up, but carry no records
        self._checked_links: set[Name] = set()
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

    def get_unanswered(self, since: float = -math.inf) -> list[Name]:
        others = (name for name in self._context.chain.members if name != self._context.me)
        return [n for n in others if n not in self._answered_at or self._answered_at[n] < since]

    def on_link(self, peer: Name, is_up: bool) -> None:
        self._checked_links.discard(peer)
        self._unchecked_since.pop(peer, None)
        if is_up:
            self._unchecked_since[peer] = self._context.now

    def ask(self, peer: Name, held: RecordPool) -> None:
        """Does nothing once we have what we need from that peer."""
        context, members = self._context, self._context.chain.members
        since = [at for name, at in self._unchecked_since.items() if name in members]
        is_due = self._answered_at.get(peer, -math.inf) < max([self._booted_at, *since])
        lacks_height = self.silent_through is None and peer not in self._witness_heights
        if (is_due or lacks_height) and peer in members and context.is_member:
            holds = tuple(signed.digest() for signed in held.get_signed_by(context.me))
            context.send([peer], Recall(context.now, holds))

    def answer(self, peer: Name, recall: Recall, theirs: list[Signed]) -> Recalled:
        context, known = self._context, set(recall.holds)
        records = filter(None, [context.history.get_latest_vote(peer), *theirs])
        return Recalled(
            recall.asked_at,
            tuple(signed for signed in dict.fromkeys(records) if signed.digest() not in known),
            context.chain.state.height if self.remembers else None,
        )

    def on_answer(self, peer: Name, answer: Recalled) -> None:
        """Call after `on_own_record` for its records."""
        if not self._booted_at <= answer.asked_at <= self._context.now:
            return
        self._answered_at[peer] = max(answer.asked_at, self._answered_at.get(peer, -math.inf))
        is_fresh = answer.asked_at >= self._forgot_at  # or it may date from before the snapshot
        if self.silent_through is None and answer.height is not None and is_fresh:
            self._witness_heights.setdefault(peer, answer.height)

    def check_links(self) -> list[Name]:
        """Returns the members whose links may carry records from now on."""
        chain, checked = self._context.chain, []
        for peer, since in self._unchecked_since.items():
            has_answered = peer in chain.members and self._answered_at.get(peer, -math.inf) >= since
            if has_answered and self._is_quorum_without(self.get_unanswered(since)):
                checked.append(peer)
        for peer in checked:
            del self._unchecked_since[peer]
        self._checked_links.update(checked)
        return checked

    def may_listen(self, peer: Name) -> bool:
        """Over an unchecked link, votes could lead a snapshot to commit with a second vote."""
        return peer not in self._unchecked_since or not self.may_sign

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
        self._forgot_at = context.now  # even if muted: a snapshot may hold old answers
        self._witness_heights.clear()
        context.history.forgive_through(height)
        context.store_history()

    def advance(self, worker: Worker, has_started: bool) -> None:
        """Any member may be the one that knows, so the absent get as long as at any start."""
        context, chain = self._context, self._context.chain
        if not self._has_checked:
            missing = self.get_unanswered()
            self._has_checked = not missing or (
                self._is_quorum_without(missing)
                and (has_started or context.has_reached(self._booted_at + START_WAIT_S))
            )
        signed_through = chain.state.height + 2
        if self.silent_through != 0 and context.is_member:  # a snapshot may skip the silence
            worker.assume_releases(self.silent_through or signed_through)
        if self.silent_through is not None:
            return
        witnesses = sum(
            name in chain.members and height <= chain.state.height
            for name, height in self._witness_heights.items()
        )
        if witnesses > len(chain.members) - chain.quorum + chain.faulty_max:
            self.silent_through = context.effects.writes.silent_through = signed_through
            self._witness_heights.clear()
            context.history.forgive_through(signed_through)
            context.store_history()

    def may_send_to(self, peer: Name) -> bool:
        """What we hold may include records that we signed before we knew that we had gone back."""
        return peer in self._checked_links and self.muted_through == 0

    def _is_quorum_without(self, missing: list[Name]) -> bool:
        return len(self._context.chain.members) - len(missing) >= self._context.chain.quorum
