"""Finds the first height at which a peer's chain differs from ours, and checks the proof.

A fork takes more faults than the protocol allows for, such as a quorum of homes restored from
backups. It cannot be mended, but it must not go unnoticed. The proof is a quorum's precommits for
another block, so liars cannot raise a false alarm. Only blocks that both sides keep are compared.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from bqfl.ledger.codec import Hash, Name
from bqfl.ledger.records import Header, Seal
from bqfl.ledger.signing import read
from bqfl.node.core.context import Context
from bqfl.node.core.peers import Peers
from bqfl.node.core.wire import GetSeal, Status

_LOOK_EVERY_S = 2.0


@dataclass
class _Search:
    """A bisection between a height where two chains agree, and the lowest block known to differ."""

    asking: int
    agreed: int
    differing: tuple[int, Seal] | None = None


class ForkFinder:
    """Compares each peer's head with our block at that height, and bisects if they differ."""

    def __init__(self, context: Context, peers: Peers) -> None:
        self._context = context
        self._forks = peers.forks
        self._searches: dict[Name, _Search] = {}
        self._looked: dict[Name, tuple[float, int]] = defaultdict(lambda: (-math.inf, -1))

    def on_status(self, peer: Name, status: Status) -> None:
        context, (looked_at, height_then) = self._context, self._looked[peer]
        if status.head is None or context.now < looked_at + _LOOK_EVERY_S:
            return
        height = context.archive.height
        self._looked[peer] = context.now, height
        first, top = (
            max(status.first_height, context.archive.first_height),
            min(status.height, height),
        )
        if status.height > height and height != height_then:
            return  # it is ahead, and we are getting on
        if top < first or status.head == self._get_hash(status.height):
            self._clear(peer, is_sure=top >= first or not status.height)
            return
        search = self._searches.get(peer)
        if search is None or not first <= search.asking <= top:
            search = self._searches[peer] = _Search(top, first - 1)
        context.send([peer], GetSeal(search.asking))

    def on_seal(self, peer: Name, seal: Seal) -> None:
        search, height = self._searches.get(peer), read(seal.header, Header).height
        if search is None or height != search.asking or not (ours := self._get_hash(height)):
            return
        if seal.header.digest() == ours:
            search.agreed = height
        else:
            search.differing = height, seal
        if search.differing is None:
            self._clear(peer, is_sure=True)
        elif search.differing[0] > search.agreed + 1:
            search.asking = (search.agreed + search.differing[0]) // 2
            self._context.send([peer], GetSeal(search.asking))
        else:
            del self._searches[peer]
            self._on_difference(peer, *search.differing)

    def _on_difference(self, peer: Name, height: int, seal: Seal) -> None:
        self._context.member_history.check(seal)
        if height < self._forks.get(peer, math.inf):
            self._forks[peer] = height
            self._context.effects.warnings.append(
                f"the chain has forked at height {height}: a quorum signed our block, and "
                f"another that {peer} holds; `bqfl verify` on both homes shows the two sides"
            )

    def _clear(self, peer: Name, is_sure: bool) -> None:
        self._searches.pop(peer, None)
        if is_sure:
            self._forks.pop(peer, None)

    def _get_hash(self, height: int) -> Hash | None:
        seal = self._context.archive.get_seal(height)
        return seal.header.digest() if seal else None
