"""Decides whom it is worth waiting for. A wrong guess here costs time, never safety."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from bqfl.ledger.codec import Name
from bqfl.node.core.context import Context
from bqfl.node.core.limits import LAG_BLOCKS_MAX, REPLY_BYTES_PER_S, Budget
from bqfl.node.core.wire import Status

Duty = Literal["update", "verdict", "proposal", "vote"]

_EXCUSED_BLOCKS_MIN = 8
_EXCUSED_BLOCKS_MAX = 1024
_FORGIVEN_AFTER_BLOCKS = 256


@dataclass
class Peer:
    is_linked: bool = False
    heard_at: float = -math.inf
    status: Status | None = None
    working_since: float = math.inf
    replies: Budget = field(default_factory=lambda: Budget(REPLY_BYTES_PER_S))


@dataclass
class _Excuse:
    blocks: int = 0
    until_height: int = 0


class Peers:
    """Includes this node itself, so that callers treat all members alike."""

    def __init__(self, context: Context) -> None:
        self.forks: dict[Name, int] = {}  # the first height at which each holds another block
        self.ready_from_height = 0  # a peer below it is ready only for what has ended
        self._context = context
        self._peers: dict[Name, Peer] = defaultdict(Peer)
        self._excuses: dict[tuple[Name, Duty], _Excuse] = defaultdict(_Excuse)

    def __getitem__(self, name: Name) -> Peer:
        return self._peers[name]

    def on_link(self, name: Name, is_up: bool) -> None:
        self[name].is_linked = is_up
        if not is_up:
            self[name].status = None  # it may return as a new process

    def on_status(self, name: Name, status: Status) -> None:
        if not self.is_working(name):
            self[name].working_since = self._context.now
        self[name].status = status
        self[name].heard_at = self._context.now

    def is_present(self, name: Name) -> bool:
        peer, context = self[name], self._context
        return name == context.me or (
            peer.is_linked and context.now < peer.heard_at + context.limits.silence_s
        )

    def is_working(self, name: Name) -> bool:
        status = self[name].status
        return (
            status is not None
            and status.working
            and status.height >= self._context.chain.state.height - LAG_BLOCKS_MAX
            and status.height >= self.ready_from_height
            and self.is_present(name)
            and name not in self.forks
        )

    def is_on_our_task(self, name: Name) -> bool:
        status = self[name].status
        return status is not None and status.task == self._context.chain.state.task_number

    def get_lack(self, name: Name) -> str:
        status = self[name].status
        return status.lacks if status and self.is_on_our_task(name) else ""

    def has_block(self, name: Name, height: int) -> bool:
        status = self[name].status
        return status is not None and status.first_height <= height <= status.height

    def get_sources(self) -> list[Name]:
        """The peers that we can fetch from now."""
        context = self._context
        return [
            name
            for name in context.contacts
            if name != context.me
            and context.is_source(name)
            and name not in self.forks
            and self.is_present(name)
        ]

    def is_muted(self, name: Name) -> bool:
        status = self[name].status
        return status is not None and status.muted_through != 0 and self.is_present(name)

    def is_block_asked_for(self) -> bool:
        """Whether a muted member waits for the chain to pass its next height."""
        chain = self._context.chain
        return any(
            peer.status
            and (peer.status.muted_through or 0) >= chain.next_height
            and name in chain.members
            for name, peer in self._peers.items()
        )

    def has_spent_budget(self, name: Name) -> bool:
        status = self[name].status
        return status is not None and not status.trains

    def is_awaited(self, name: Name, duty: Duty) -> bool:
        if duty == "update" and self.has_spent_budget(name):
            return False
        state = self._context.chain.state
        # In a run of idle blocks, the excused may be the very ones we need.
        is_excused = state.height < self._excuses[name, duty].until_height and state.idle_blocks < 3
        return not is_excused and self.is_working(name)

    def on_miss(self, name: Name, duty: Duty) -> None:
        """A live member kept us waiting in vain. Excuse it, for twice as long each time."""
        excuse, height = self._excuses[name, duty], self._context.chain.state.height
        if height < excuse.until_height:
            return
        if height > excuse.until_height + _FORGIVEN_AFTER_BLOCKS:
            excuse.blocks = 0
        excuse.blocks = min(max(2 * excuse.blocks, _EXCUSED_BLOCKS_MIN), _EXCUSED_BLOCKS_MAX)
        excuse.until_height = height + excuse.blocks
        self._context.effects.warnings.append(
            f"{name} sent no {duty} in time for block {height + 1}; "
            f"not waiting for it in the next {excuse.blocks} blocks"
        )

    def get_leads(self) -> dict[Name, int]:
        """By how many blocks each member that is present claims to be ahead of us."""
        height = self._context.chain.state.height
        return {
            name: peer.status.height - height
            for name, peer in self._peers.items()
            if peer.status
            and peer.status.height > height
            and self._context.is_source(name)
            and name not in self.forks
            and self.is_present(name)
        }

    def get_sure_lead(self) -> int:
        """The most that f + 1 claim, and so an honest one."""
        leads, faulty_max = self.get_leads().values(), self._context.chain.faulty_max
        return sorted(leads, reverse=True)[faulty_max] if len(leads) > faulty_max else 0
