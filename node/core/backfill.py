"""Fetches and replays the blocks that a snapshot skipped, while the node is already at work.

So a home ends up whole unless its operator has asked to keep fewer blocks, and a chain does not
lose its past by rebuilding one member after another.
"""

import math
from collections.abc import Sequence

from bqfl.ledger.blocks import apply_commit
from bqfl.ledger.codec import Name
from bqfl.ledger.errors import RuleError, require
from bqfl.ledger.records import Commit, Header
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain, State
from bqfl.node.core.blobs import Blobs
from bqfl.node.core.context import Context
from bqfl.node.core.events import Backfilled
from bqfl.node.core.limits import BACKFILL_EVERY_S, Limits
from bqfl.node.core.peers import Peers
from bqfl.node.core.rotation import Rotation
from bqfl.node.core.wire import GetBlocks


class Backfill:
    """A second chain that walks forward through the gap, a batch at a time."""

    def __init__(self, context: Context, peers: Peers, blobs: Blobs, saved: State | None) -> None:
        self._context = context
        self._peers = peers
        self._blobs = blobs
        self._rotation = Rotation(context)
        self._due = -math.inf
        self._chain: Chain | None = None  # as of the last block before the gap
        if saved and context.archive.keep_blocks is None:
            self._chain = Chain.load(context.chain.genesis, saved, blobs.get)

    def on_snapshot(self) -> None:
        """Call before the context's chain moves. An earlier gap just grows."""
        context = self._context
        if context.archive.keep_blocks is None:
            self._chain, writes = self._chain or context.chain, context.effects.writes
            writes.backfilled = writes.backfilled or Backfilled([], self._chain.state)

    def on_blocks(self, peer: Name, commits: Sequence[Commit]) -> bool:
        """Returns whether they are for the gap."""
        context, header = self._context, read(commits[0].block.header, Header)
        is_old = header.height < context.archive.first_height
        if self._chain is None or header.height != self._chain.next_height or not is_old:
            return False
        require(self._rotation.accepts(peer), "blocks that we did not ask for")
        if header.parent != self._chain.state.head:
            context.member_history.check(commits[0].seal)
            context.effects.warnings.append(
                f"the chain has forked at or before height {header.height - 1}: the blocks that "
                "this home held before its snapshot are from the other side"
            )
            self._chain = None
            return True
        try:
            for commit in commits[: context.archive.first_height - self._chain.next_height]:
                self._chain = apply_commit(self._chain, commit, self._blobs.get)
                earlier = context.effects.writes.backfilled
                done = [*(earlier.commits if earlier else ()), commit]
                context.effects.writes.backfilled = Backfilled(done, self._chain.state)
        except RuleError:  # if a plan is missing, the state names it, so it is on its way
            self._rotation.on_reply(peer, was_sound=False)
            raise
        self._rotation.on_reply(peer, was_sound=True)
        return True

    def advance(self) -> None:
        context, chain = self._context, self._chain
        writes = context.effects.writes
        if chain is None or self._rotation.is_waiting():
            return
        if writes.snapshot or writes.backfilled:  # the archive does not show them yet
            context.has_reached(context.now + BACKFILL_EVERY_S)
        elif chain.next_height >= context.archive.first_height:
            self._chain = None
        elif context.has_reached(self._due):
            self._due = context.now + BACKFILL_EVERY_S
            context.expect_bytes(Limits(chain).message_bytes_max)
            sources = self._peers.get_sources()
            if holders := [p for p in sources if self._peers.has_block(p, chain.next_height)]:
                self._rotation.ask(self._rotation.choose(holders), GetBlocks(chain.state.height))
