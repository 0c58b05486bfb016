"""Two things a node must settle after it boots: when to begin, and when it may sign."""

import math

from ledger.codec import Name
from node.core.context import Context
from node.core.limits import START_WAIT_S, TICK_S, WARM_UP_WAIT_S
from node.core.peers import Peers
from node.core.roles import Worker
from node.core.wire import Status


class StartGate:
    """Holds training back until all members work, or the first few would finish it alone."""

    def __init__(self, context: Context, peers: Peers) -> None:
        self.is_open = False
        self.wait_for_all = True
        self._context = context
        self._peers = peers
        self._others_started_at = math.inf

    def on_status(self, status: Status) -> None:
        if status.started:
            self._others_started_at = min(self._others_started_at, self._context.now)

    def get_missing(self) -> list[Name]:
        return [name for name in self._context.chain.members if not self._peers.is_working(name)]

    def advance(self) -> None:
        if self.is_open:
            return
        context = self._context
        # Two ticks let us hear from everyone that the first starter has heard from.
        opens_at = self._others_started_at + 2 * TICK_S
        if context.chain.state.height > 0 or not self.wait_for_all:
            is_one_near = any(map(self._peers.is_present, self.get_missing()))
            wait_s = WARM_UP_WAIT_S if is_one_near else START_WAIT_S
            opens_at = min(opens_at, self._peers[context.me].working_since + wait_s)
        self.is_open = not self.get_missing() or context.has_reached(opens_at)


class Amnesia:
    """Keeps a node that lost its store from signing at any height where it may have before.

    Had it committed block H, then a quorum had committed H - 1. Any n - quorum + f + 1 other
    members include an honest one of those. So once it has caught up with that many, H is at most
    its own height + 1, and it can have signed nothing above its own height + 2.
    """

    def __init__(self, context: Context, silent_through: int | None) -> None:
        self.silent_through = silent_through
        self._context = context
        self._first_heights: dict[Name, int] = {}

    @property
    def may_sign(self) -> bool:
        chain = self._context.chain
        return (
            self.silent_through is not None
            and chain.next_height > self.silent_through
            and self._context.is_member
        )

    def on_status(self, peer: Name, status: Status) -> None:
        self._first_heights.setdefault(peer, status.height)

    def advance(self, worker: Worker) -> None:
        if self.silent_through is not None:
            return
        chain = self._context.chain
        reached = [
            name
            for name, height in self._first_heights.items()
            if name in chain.members and height <= chain.state.height
        ]
        if len(reached) > len(chain.members) - chain.quorum + chain.faulty_max:
            self.silent_through = chain.state.height + 2
            self._context.effects.writes.silent_through = self.silent_through
            worker.assume_releases(self.silent_through)
