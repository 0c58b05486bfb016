"""Finds the first height at which a peer's chain differs from ours, and checks the proof.

A fork takes more faults than the protocol allows for, such as a quorum of homes restored from
backups. It cannot be mended, but it must not go unnoticed. The proof is a quorum's precommits for
another block, so liars cannot raise a false alarm.
"""

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from bqfl.ledger.blocks import check_quorum
from bqfl.ledger.codec import Hash, Name
from bqfl.ledger.records import Approval, Header, Signed
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.ledger.transactions.membership import get_members_after
from bqfl.node.core.context import Context
from bqfl.node.core.peers import Peers
from bqfl.node.core.wire import GetSeal, Seal, Status

_LOOK_EVERY_S = 2.0


class Archive(Protocol):
    """The blocks that earlier steps committed. The core only reads it."""

    def get_header(self, height: int) -> Signed: ...

    def get_precommits(self, height: int) -> tuple[Signed, ...]: ...


@dataclass
class _Search:
    """A bisection between a height where two chains agree, and the lowest block known to differ."""

    asking: int
    agreed: int = 0
    differing: Seal | None = None


class ForkFinder:
    def __init__(self, context: Context, peers: Peers, archive: Archive) -> None:
        self._context = context
        self._forks = peers.forks
        self._archive = archive
        self._searches: dict[Name, _Search] = {}
        self._looked: dict[Name, tuple[float, int]] = defaultdict(lambda: (-math.inf, -1))
        self._epochs = [Chain.start(context.chain.genesis)]  # as each set of members began
        self._scanned_height = 0

    @property
    def _height(self) -> int:
        """That of the archive, which does not yet have this step's blocks."""
        return self._context.chain.state.height - len(self._context.effects.writes.commits)

    def on_status(self, peer: Name, status: Status) -> None:
        context, (looked_at, height_then) = self._context, self._looked[peer]
        if status.head is None or context.now < looked_at + _LOOK_EVERY_S:
            return
        self._looked[peer] = context.now, self._height
        if status.height > self._height:
            if self._height != height_then or not self._height:
                return  # it is ahead, and we are getting on
        elif status.head == self._get_hash(status.height) or not status.height:
            self._clear(peer)
            return
        top = min(status.height, self._height)
        if peer not in self._searches or self._searches[peer].asking > top:
            self._searches[peer] = _Search(top)
        context.send([peer], GetSeal(self._searches[peer].asking))

    def get_seal(self, height: int) -> Seal | None:
        if not 0 < height <= self._height:
            return None
        return Seal(height, self._archive.get_header(height), self._archive.get_precommits(height))

    def on_seal(self, peer: Name, seal: Seal) -> None:
        search = self._searches.get(peer)
        if search is None or seal.height != search.asking:
            return
        if seal.header.digest() == self._get_hash(seal.height):
            search.agreed = seal.height
        else:
            search.differing = seal
        if search.differing is None:
            self._clear(peer)
        elif search.differing.height > search.agreed + 1:
            search.asking = (search.agreed + search.differing.height) // 2
            self._context.send([peer], GetSeal(search.asking))
        else:
            del self._searches[peer]
            self._on_difference(peer, search.differing)

    def _on_difference(self, peer: Name, seal: Seal) -> None:
        chain = self._get_members_for(seal.height)
        check_quorum(chain, seal.precommits, "precommit", seal.header.digest())
        if self._forks.get(peer) != seal.height:
            self._forks[peer] = seal.height
            self._context.effects.warnings.append(
                f"the chain has forked at height {seal.height}: a quorum signed our block, and "
                f"another that {peer} holds; `bqfl verify` on both homes shows the two sides"
            )

    def _clear(self, peer: Name) -> None:
        self._searches.pop(peer, None)
        self._forks.pop(peer, None)

    def _get_hash(self, height: int) -> Hash:
        genesis = self._context.chain.genesis
        return self._archive.get_header(height).digest() if height else genesis.hash

    def _get_members_for(self, height: int) -> Chain:
        """A chain with the members that voted at that height. Each header is read at most once."""
        epoch = self._context.chain.state.epoch
        while self._scanned_height < height - 1 and len(self._epochs) <= epoch:
            self._scanned_height += 1
            header = read(self._archive.get_header(self._scanned_height), Header)
            if header.approvals:
                last, change = self._epochs[-1], read(header.approvals[0], Approval)
                members = get_members_after(last, last.state.members, change)
                state = replace(
                    last.state, height=header.height, members=members, epoch=change.epoch + 1
                )
                self._epochs.append(Chain(last.genesis, state))
        after = bisect.bisect(self._epochs, height, key=lambda chain: chain.next_height)
        began = self._epochs[after - 1]
        return Chain(began.genesis, replace(began.state, height=height - 1))
