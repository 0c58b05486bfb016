"""Whom to ask next for something that any member can give."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable

from bqfl.ledger.codec import Name
from bqfl.node.core.context import Context
from bqfl.node.core.wire import FetchBlob, Message

_FORGIVEN_AFTER_TIMEOUTS = 20


class Rotation:
    """Asks one peer at a time, in turn, and last of all those that lately failed to deliver.

    Only lately, or a liar that always delivers a little would in the end get every turn.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._asking: Name | None = None
        self._due = -math.inf
        self._owing: set[Name] = set()
        self._asked_at: dict[Name, float] = defaultdict(lambda: -math.inf)
        self._failed_at: dict[Name, float] = defaultdict(lambda: -math.inf)

    def is_waiting(self) -> bool:
        context = self._context
        if self._asking and context.has_reached(self._due):
            self._failed_at[self._asking], self._asking = context.now, None
        return self._asking is not None

    def choose(self, peers: Iterable[Name], preferred: Container[Name] = ()) -> Name:
        context = self._context
        long_ago = context.now - _FORGIVEN_AFTER_TIMEOUTS * context.limits.pull_timeout_s

        def rank(peer: Name) -> tuple[float, bool, float]:
            return max(self._failed_at[peer], long_ago), peer not in preferred, self._asked_at[peer]

        return min(peers, key=rank)

    def ask(self, peer: Name, request: Message) -> None:
        self._asking, self._asked_at[peer] = peer, self._context.now
        self._owing.add(peer)
        self._due = self._context.now + self._context.limits.pull_timeout_s
        self.follow_up(peer, request)

    def follow_up(self, peer: Name, request: Message) -> None:
        """Within the same turn. A blob gets time for its size, or all would send it at once."""
        if isinstance(request, FetchBlob) and peer == self._asking:
            self._due += self._context.limits.get_transit_s(request.blob.size)
        self._context.send([peer], request)
        self.is_waiting()  # sets the alarm

    def accepts(self, peer: Name) -> bool:
        """One reply for each request, however late."""
        is_owed = peer in self._owing
        self._owing.discard(peer)
        return is_owed

    def on_reply(self, peer: Name, was_sound: bool) -> None:
        """After a bad reply the timer runs out first, so that a lone liar cannot make us spin."""
        if not was_sound:
            self._failed_at[peer] = self._context.now
        elif peer == self._asking:
            self._asking = None
