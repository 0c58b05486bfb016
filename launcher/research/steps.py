"""Walks through one task's blocks, as far as a store has them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from bqfl.ledger.blocks import apply_commit
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Block, Commit, Header
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.store import BlockNotKept


class Step(NamedTuple):
    """A block, and the chain on either side of it, if there was a state to replay it from.

    After a task's last block the chain is on the next task, so read the model from the block.
    """

    block: Block
    header: Header
    is_training: bool  # False too where the round before it is unknown
    before: Chain | None
    after: Chain | None


def walk_commits(genesis: Genesis, commits: Iterable[Commit]) -> Iterator[Step]:
    """For a whole chain with one task."""
    chain = Chain.start(genesis)
    for commit in commits:
        before, chain = chain, apply_commit(chain, commit)
        is_training = chain.state.round > before.state.round
        yield Step(commit.block, read(commit.block.header, Header), is_training, before, chain)


def get_kept_heights(stored: StoredChain, last: int) -> range:
    """The last unbroken row of blocks up to `last`, of any task."""
    kept = {height for height in stored.store.get_heights() if height <= last}
    top = max(kept, default=0)
    return range(next(h for h in range(top, -1, -1) if h not in kept) + 1, top + 1)


def walk_task(stored: StoredChain, heights: range) -> Iterator[Step]:
    """Stakes carry over, so earlier tasks' blocks are replayed too, but not yielded."""
    store, chain, rounds_before = stored.store, None, {stored.began_at: 0}
    for height, commit in _read_commits(stored, heights):
        if chain is None or chain.next_height != height:
            chain = _find_chain(stored, height - 1)
        before, chain = chain, chain and apply_commit(chain, commit, store.get_blob)
        if height > stored.began_at:
            header = read(commit.block.header, Header)
            round = header.rounds_trained
            known = before.state.round if before else rounds_before.get(height - 1, round)
            rounds_before = {height: round}
            yield Step(commit.block, header, round > known, before, chain)


def _read_commits(stored: StoredChain, heights: range) -> Iterator[tuple[int, Commit]]:
    for height in heights:
        with suppress(BlockNotKept):  # its node may be pruning as we read
            yield height, stored.store.get_commit(height)


def _find_chain(stored: StoredChain, height: int) -> Chain | None:
    if height == 0:
        return Chain.start(stored.genesis)
    state = stored.store.get_saved_state(height)
    return Chain.load(stored.genesis, state, stored.store.get_blob) if state else None
