"""Decides when a node that has booted begins to train."""

import math

from bqfl.ledger.codec import Name
from bqfl.node.core.context import Context
from bqfl.node.core.limits import START_WAIT_S, TICK_S, WARM_UP_WAIT_S
from bqfl.node.core.peers import Peers
from bqfl.node.core.wire import Status


class StartGate:
    """Holds training back until all members work, or the first few would finish it alone."""

    def __init__(self, context: Context, peers: Peers) -> None:
        self.is_open = False
        self.wait_for_all = True
        self._context = context
        self._peers = peers
        self._ready_at = math.inf
        self._others_started_at = math.inf

    def on_learner_ready(self) -> None:
        self._ready_at = self._context.now

    def on_status(self, status: Status) -> None:
        if status.started:
            self._others_started_at = min(self._others_started_at, self._context.now)

    def get_missing(self) -> list[Name]:
        """Not the muted, who can work only after the others have gone on without them."""
        peers, members = self._peers, self._context.chain.members
        return [name for name in members if not peers.is_working(name) and not peers.is_muted(name)]

    def advance(self) -> None:
        if self.is_open:
            return
        context = self._context
        # Two ticks let us hear from everyone that the first starter has heard from.
        opens_at = self._others_started_at + 2 * TICK_S
        if context.chain.state.height > 0 or not self.wait_for_all:
            is_one_near = any(map(self._peers.is_present, self.get_missing()))
            wait_s = WARM_UP_WAIT_S if is_one_near else START_WAIT_S
            opens_at = min(opens_at, self._ready_at + wait_s)
        self.is_open = not self.get_missing() or context.has_reached(opens_at)
