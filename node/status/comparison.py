"""Finds a fork among homes on this machine, from their blocks' hashes. `verify` checks the rest."""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from bqfl.ledger.codec import Hash
from bqfl.node.errors import DeadEnd, NodeError
from bqfl.node.storage.database import DamagedStore
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import BlockNotKept, Store

FORK_CURE = (
    "`bqfl verify` shows both sides. Give one home as the path to use its side, or "
    "`bqfl rebuild` the homes of the side that you give up"
)


class _Stored:
    """One home's block hashes, as far as it keeps them."""

    def __init__(self, home: Home, store: Store) -> None:
        self.name, self._store = home.path.name, store
        self.first_height, self.height = store.first_height, store.height
        self.get_hash = functools.cache(self._read_hash)

    def _read_hash(self, height: int) -> Hash | None:
        with suppress(DamagedStore, BlockNotKept):
            return self._store.get_header(height).digest()
        return None


class _Difference(NamedTuple):
    height: int
    may_be_earlier: bool  # the two homes keep no earlier block in common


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
                by_genesis[store.get_genesis_hash()].append(_Stored(home, store))
        for chains in by_genesis.values():
            differences = itertools.starmap(_find_difference, itertools.combinations(chains, 2))
            if first := min(filter(None, differences), default=None):
                where = "at or before" if first.may_be_earlier else "at"
                sides = _list_sides(chains, first.height)
                return f"the chain forked {where} height {first.height}: {sides}"
    return ""


def _find_difference(one: _Stored, other: _Stored) -> _Difference | None:
    """The first, among the blocks that both keep."""

    def differs(height: int) -> bool:
        hashes = {one.get_hash(height), other.get_hash(height)}
        return len(hashes) == 2 and None not in hashes

    top = min(one.height, other.height)
    if not differs(top):
        return None
    bottom = min(top, max(one.first_height, other.first_height))
    height = bisect.bisect_left(range(top), True, lo=bottom, key=differs)
    return _Difference(height, height == bottom > 1)


def _list_sides(chains: Sequence[_Stored], height: int) -> str:
    sides: dict[Hash, list[str]] = defaultdict(list)
    for chain in chains:
        if block := chain.get_hash(height):
            sides[block].append(chain.name)
    listed = (f"block {block.hex()[:12]} at {', '.join(names)}" for block, names in sides.items())
    return f"{'; '.join(listed)}. {FORK_CURE}"
