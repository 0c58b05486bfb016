"""Finds a fork among homes on this machine, from their blocks' hashes. `verify` checks the rest."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from bqfl.ledger.codec import Hash
from bqfl.node.errors import DeadEnd, NodeError
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import DamagedStore, Store

FORK_CURE = (
    "`bqfl verify` shows both sides. Give one home as the path to use its side, or "
    "`bqfl rebuild` the homes of the side that you give up"
)


class _Stored(NamedTuple):
    home: Home
    store: Store
    height: int

    def get_hash(self, height: int) -> Hash:
        return self.store.get_header(height).digest()


def check_agreement(homes: Sequence[Home]) -> None:
    if fork := describe_fork(homes):
        raise DeadEnd(fork)


def describe_fork(homes: Sequence[Home]) -> str:
    """Empty if there is none. A damaged store takes no side, and is reported elsewhere."""
    with ExitStack() as stack:
        by_genesis: dict[Hash, list[_Stored]] = defaultdict(list)
        for home in homes:
            with suppress(NodeError):
                store = stack.enter_context(Store(home.store_path))
                stored = _Stored(home, store, store.get_state().height)
                by_genesis[store.get_genesis_hash()].append(stored)
        for chains in by_genesis.values():
            if height := min(_find_differences(chains), default=0):
                return f"the chain forked at height {height}: {_list_sides(chains, height)}"
    return ""


def _find_differences(chains: Sequence[_Stored]) -> Iterator[int]:
    """The first height at which each chain leaves the longest, for those that do."""
    longest = max(chains, key=lambda chain: chain.height)
    for chain in chains:

        def differs(height: int, chain: _Stored = chain) -> bool:
            return height > 0 and chain.get_hash(height) != longest.get_hash(height)

        with suppress(DamagedStore):
            if differs(chain.height):
                yield bisect.bisect_left(range(chain.height), True, key=differs)


def _list_sides(chains: Sequence[_Stored], height: int) -> str:
    sides: dict[Hash, list[str]] = defaultdict(list)
    for chain in chains:
        with suppress(DamagedStore):  # as for a chain that ends before the fork
            sides[chain.get_hash(height)].append(chain.home.path.name)
    listed = (f"block {block.hex()[:12]} at {', '.join(names)}" for block, names in sides.items())
    return f"{'; '.join(listed)}. {FORK_CURE}"
