"""Decides when a node begins to train: after it boots, and again for each task."""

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
        self.has_learner = False  # for the current task
        self.lacks = ""  # what it needs to load one
        self._context = context
        self._peers = peers
        self._ready_at = math.inf
        self._others_started_at = math.inf

    def close(self, is_new_task: bool) -> None:
        """Call when a block starts a task, or lengthens one that had finished."""
        self.is_open, self._others_started_at = False, math.inf
        self._peers.ready_from_height = self._context.chain.state.height
        if is_new_task:
            self.has_learner, self.lacks = False, ""
        self._ready_at = self._context.now if self.has_learner or self.lacks else math.inf

    def on_learner(self, lacks: str = "") -> None:
        self.has_learner, self.lacks = not lacks, lacks[:200]
        self._ready_at = min(self._ready_at, self._context.now)

    def on_status(self, status: Status) -> None:
        if status.started and status.height >= self._peers.ready_from_height:
            self._others_started_at = min(self._others_started_at, self._context.now)

    def get_missing(self) -> list[Name]:
        """Not the muted, who can work only after the others have gone on without them, nor those
        that have said that they lack the task's data."""
        peers, members = self._peers, self._context.chain.members
        return [
            name
            for name in members
            if not (peers.is_working(name) or peers.is_muted(name) or peers.get_lack(name))
        ]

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
