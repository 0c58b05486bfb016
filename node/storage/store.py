"""The tables in which a node keeps its chain. Each write is one transaction.

A store holds every block from `first_height` to its head. Earlier ones may be missing, after a
snapshot or with `keep_blocks`. Saved *states* then let `verify` replay the blocks that are there.
"""

import itertools
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Self

from bqfl.ledger.codec import BlobId, Hash, decode, encode
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Block, Commit, Header, Seal, Signed
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain, MissingPlan, State
from bqfl.node.core.events import Backfilled, Saved, SigningHistory, WorkerState, Writes
from bqfl.node.core.limits import BATCH_BLOCKS_MAX, BATCH_BYTES
from bqfl.node.core.records import Gossiped
from bqfl.node.errors import NodeError
from bqfl.node.storage.database import Database, pack
from bqfl.node.storage.files import sync
from bqfl.node.storage.timing import Timing

STORE_FORMAT = 2

# Format 1, which a new store migrates from like any other. Each value is made by `pack`.
_SCHEMA = """
PRAGMA page_size = 4096;
PRAGMA user_version = 1;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE journal (record BLOB NOT NULL);
CREATE TABLE blocks (
    height INTEGER PRIMARY KEY,
    timing BLOB NOT NULL,
    header BLOB NOT NULL,
    precommits BLOB NOT NULL,
    parameters BLOB NOT NULL,
    updates BLOB NOT NULL
);
"""
_ADDED_IN_FORMAT_2 = (
    "CREATE TABLE blobs (digest BLOB PRIMARY KEY, content BLOB NOT NULL)",
    "CREATE TABLE states (height INTEGER PRIMARY KEY, state BLOB NOT NULL)",
)
_SAVED_STATES = 4  # among the blocks that are kept


class BlockNotKept(NodeError):
    """No fault: it was pruned, or skipped by a snapshot."""


class Store:
    """One node's chain, and all else that it must not forget. A writer migrates an older format."""

    def __init__(self, path: Path, is_writer: bool = False, keep_blocks: int | None = None) -> None:
        self.keep_blocks = keep_blocks
        self._span: tuple[int, int] | None = None  # first height and head, if we are the writer
        self._database = Database(path, is_writer)
        if (version := self._database.get_pragma("user_version")) > STORE_FORMAT:
            raise NodeError(f"{path} has format {version}, from a later release; upgrade bqfl")
        if is_writer:
            self._database.query(
                "PRAGMA journal_mode = WAL"
            )  # which a copy by VACUUM INTO has lost
            if version == 1:
                self._migrate()
            if state := self._find("state", State):
                self._span = self.first_height, state.height
            if state and keep_blocks:  # now, since a finished chain adds no block
                with self._database.transaction():
                    self._set_span(self._prune(state, self.first_height), state.height)
                self._database.shrink()
            self.checkpoint()

    @classmethod
    def create(cls, path: Path, genesis: Genesis, silent_through: int | None = 0) -> None:
        Database.create(path, _SCHEMA)
        with cls(path, is_writer=True) as store, store._database.transaction():
            store._put("genesis hash", genesis.hash)
            store._put("state", Chain.start(genesis).state)
            store._put("memory", WorkerState())
            store._put("silent through", silent_through)
        sync(path.parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def load(self, genesis: Genesis) -> Saved:
        """Reads no old block, so a restart takes as long at any height."""
        if self.get_genesis_hash() != genesis.hash:
            raise NodeError(
                f"{self._database.path} belongs to another genesis; restore the home's own"
            )
        state = self.get_state()
        rows = self._database.query("SELECT record FROM journal ORDER BY rowid")
        journal = tuple(self._database.unpack(record, Signed, "its journal") for (record,) in rows)
        return Saved(
            state,
            journal,
            self._get("memory", WorkerState),
            self.get_silent_through(),
            self._find("signing history", SigningHistory),
            self.get_changes(),
            self._find("backfill", State),
        )

    def check(self, saved: Saved) -> None:
        """SQLite applies a log to whichever main file it finds, even an older copy."""
        state = saved.state
        if any(decode(s.body, Gossiped).height != state.height + 1 for s in saved.journal):
            raise self._database.damaged("its -wal file belongs to another copy of it")
        if state.height >= self.first_height:
            self.get_commit(state.height)
        if state.height and self.get_header(state.height).digest() != state.head:
            raise self._database.damaged(f"block {state.height} is not its head")

    def write(self, writes: Writes, timings: Sequence[Timing] = ()) -> None:
        with self._database.transaction():
            first_height = began_at = self.first_height
            if writes.snapshot:
                seal, state = writes.snapshot
                self._put("snapshot seal", seal)
                self._save_state(state)
                first_height = state.height + 1
            if writes.backfilled:
                first_height = self._backfill(writes.backfilled, first_height)
            if writes.state:
                self._add_blocks(writes.commits, writes.state.height, timings)
                self._put("state", writes.state)
                self._database.query("DELETE FROM journal")
                first_height = self._prune(writes.state, first_height)
            for blob, content in writes.blobs.items():
                self._database.query("REPLACE INTO blobs VALUES (?, ?)", blob.digest, pack(content))
            if writes.changes is not None:
                self._put("changes", writes.changes)
            for record in writes.journal:
                self._database.query("INSERT INTO journal VALUES (?)", pack(record))
            if writes.memory:
                self._put("memory", writes.memory)
            if writes.silent_through or writes.has_forgotten:
                self._put("silent through", writes.silent_through)
            if writes.history:
                self._put("signing history", writes.history)
            self._set_span(first_height, writes.state.height if writes.state else self.height)
        if self.keep_blocks and first_height - began_at > self.keep_blocks:
            self._database.shrink()
        if writes.state or writes.backfilled:
            self.checkpoint()

    def checkpoint(self) -> None:
        self._database.checkpoint()

    def at_one_moment(self) -> AbstractContextManager[None]:
        """For reads that must agree while the node runs. Keep it short: it holds the node up."""
        return self._database.transaction()

    def unmute(self) -> None:
        with self._database.transaction():
            self._put("silent through", 0)

    @property
    def height(self) -> int:
        return self._span[1] if self._span else self.get_state().height

    @property
    def first_height(self) -> int:
        return self._span[0] if self._span else self._find("first height", int) or 1

    def get_heights(self) -> list[int]:
        """Of every whole block, which may include some from before a gap."""
        return [
            height
            for (height,) in self._database.query("SELECT height FROM blocks ORDER BY height")
        ]

    def has_block(self, height: int) -> bool:
        return bool(self._database.query("SELECT 1 FROM blocks WHERE height = ?", height))

    def get_seal(self, height: int) -> Seal | None:
        with suppress(BlockNotKept):
            if 0 < height <= self.height:
                return Seal(self.get_header(height), self.get_precommits(height))
        return None

    def get_changes(self) -> tuple[Seal, ...]:
        """The seal of each block that holds approvals. These are never pruned."""
        changes: tuple[Seal, ...] | None = self._find("changes", tuple[Seal, ...])
        return self._scan_for_changes() if changes is None else changes

    def get_blob(self, blob: BlobId) -> bytes | None:
        rows = self._query_format_2("SELECT content FROM blobs WHERE digest = ?", blob.digest)
        content: bytes | None = (
            self._database.unpack(rows[0][0], bytes, "a plan or model") if rows else None
        )
        return content

    def has_blob(self, blob: BlobId) -> bool:
        return bool(self._query_format_2("SELECT 1 FROM blobs WHERE digest = ?", blob.digest))

    def get_saved_state(self, height: int) -> State | None:
        """The state after that block, if it is one of the few that are saved."""
        rows = self._query_format_2("SELECT state FROM states WHERE height = ?", height)
        state: State | None = (
            self._database.unpack(rows[0][0], State, "a saved state") if rows else None
        )
        return state

    def get_saved_heights(self) -> list[int]:
        return [height for (height,) in self._query_format_2("SELECT height FROM states")]

    def get_snapshot_seal(self) -> Seal | None:
        """Of the latest snapshot that the store took, if it ever took one."""
        seal: Seal | None = self._find("snapshot seal", Seal)
        return seal

    def get_chain(self, genesis: Genesis) -> Chain:
        try:
            return Chain.load(genesis, self.get_state(), self.get_blob)
        except MissingPlan as error:
            raise self._database.damaged("it lacks the plan of its task") from error

    def get_silent_through(self) -> int | None:
        height: int | None = self._get("silent through", int | None)
        return height

    def is_muted(self) -> bool:
        height = self.get_silent_through()
        return height is None or height > self.get_state().height

    def get_genesis_hash(self) -> Hash:
        digest: Hash = self._get("genesis hash", bytes)
        return digest

    def get_state(self) -> State:
        state: State = self._get("state", State)
        return state

    def get_header(self, height: int) -> Signed:
        if seal := self._get_loose_seal(height):
            return seal.header
        header: Signed = self._get_part(height, "header", Signed)
        return header

    def get_parameters(self, height: int) -> bytes:
        parameters: bytes = self._get_part(height, "parameters", bytes)
        return parameters

    def get_precommits(self, height: int) -> tuple[Signed, ...]:
        if seal := self._get_loose_seal(height):
            return seal.precommits
        precommits: tuple[Signed, ...] = self._get_part(height, "precommits", tuple[Signed, ...])
        return precommits

    def get_commit(self, height: int) -> Commit:
        updates = self._get_part(height, "updates", tuple[Signed, ...])
        block = Block(self.get_header(height), updates, self.get_parameters(height))
        return Commit(block, self.get_precommits(height))

    def get_timing(self, height: int) -> Timing:
        timing: Timing = self._get_part(height, "timing", Timing)
        return timing

    def get_batch(self, after: int) -> tuple[Commit, ...]:
        """The blocks that follow `after`, as many as fit in a message.

        It ends with any change, since the next task's blocks may be too large for the asker.
        """
        commits: list[Commit] = []
        size, last = 0, min(after + BATCH_BLOCKS_MAX, self.height)
        for height in range(after + 1, last + 1) if after + 1 >= self.first_height else ():
            commits.append(commit := self.get_commit(height))
            size += len(encode(commit))
            if size >= BATCH_BYTES or read(commit.block.header, Header).approvals:
                break
        return tuple(commits)

    def _add_blocks(self, commits: Sequence[Commit], last: int, timings: Sequence[Timing]) -> None:
        for index, commit in enumerate(commits):
            block, timing = commit.block, timings[index] if timings else Timing(time.time())
            parts = timing, block.header, commit.precommits, block.parameters, block.updates
            self._database.query(
                "INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, ?, ?, ?)",
                last - len(commits) + 1 + index,
                *map(pack, parts),
            )

    def _backfill(self, backfilled: Backfilled, first_height: int) -> int:
        """Returns the new first height."""
        self._add_blocks(backfilled.commits, backfilled.state.height, ())
        if backfilled.state.height + 1 < first_height:
            self._put("backfill", backfilled.state)
            return first_height
        self._database.query("DELETE FROM facts WHERE name = 'backfill'")
        heights = set(self.get_heights())
        return next(h for h in range(first_height, 0, -1) if h - 1 not in heights)

    def _prune(self, state: State, first_height: int) -> int:
        """Returns the new first height. Under version 1 of the rules there are no snapshots, so a
        node that lost its store would need every block."""
        if self.keep_blocks is None or state.rules == 1:
            return first_height
        ((saved_at,),) = self._database.query("SELECT coalesce(max(height), 0) FROM states")
        if state.height - saved_at >= self.keep_blocks / _SAVED_STATES:
            self._save_state(state)
        last_dropped = state.height - self.keep_blocks
        self._database.query("DELETE FROM blocks WHERE height <= ?", last_dropped)
        self._database.query("DELETE FROM states WHERE height <= ?", last_dropped)
        self._database.query("DELETE FROM facts WHERE name = 'backfill'")
        return max(first_height, last_dropped + 1)

    def _set_span(self, first_height: int, height: int) -> None:
        if first_height != self.first_height:
            self._put("first height", first_height)
        self._span = first_height, height

    def _save_state(self, state: State) -> None:
        self._database.query("REPLACE INTO states VALUES (?, ?)", state.height, pack(state))

    def _get_loose_seal(self, height: int) -> Seal | None:
        """Of a change or a snapshot whose block is not kept."""
        if height >= self.first_height or self.has_block(height):
            return None
        seals = filter(None, [self.get_snapshot_seal(), *self.get_changes()])
        return next((seal for seal in seals if read(seal.header, Header).height == height), None)

    def _scan_for_changes(self) -> tuple[Seal, ...]:
        """For format 1, which kept no list of them."""
        state: State | None = self._find("state", State)
        heights = range(1, state.height + 1) if state else ()
        changed = (h for h in heights if read(self.get_header(h), Header).approvals)
        seals = (Seal(self.get_header(h), self.get_precommits(h)) for h in changed)
        return tuple(itertools.islice(seals, state.epoch if state else 0))

    def _migrate(self) -> None:
        with self._database.transaction():
            self._put("changes", self._scan_for_changes())
            for statement in _ADDED_IN_FORMAT_2:
                self._database.query(statement)
            self._database.query(f"PRAGMA user_version = {STORE_FORMAT}")

    def _put(self, name: str, value: object) -> None:
        self._database.query("REPLACE INTO facts VALUES (?, ?)", name, pack(value))

    def _get(self, name: str, expected: Any) -> Any:
        rows = self._database.query("SELECT value FROM facts WHERE name = ?", name)
        return self._database.unpack(rows[0][0] if rows else None, expected, f"its {name}")

    def _find(self, name: str, expected: Any) -> Any:
        """For a fact that a store need not have."""
        rows = self._database.query("SELECT value FROM facts WHERE name = ?", name)
        return self._database.unpack(rows[0][0], expected, f"its {name}") if rows else None

    def _get_part(self, height: int, column: str, expected: Any) -> Any:
        rows = self._database.query(f"SELECT {column} FROM blocks WHERE height = ?", height)
        if not rows and 0 < height < (first := self.first_height):
            raise BlockNotKept(
                f"{self._database.path.parent} does not keep block {height}, only those from "
                f"{first} on; use a member's home that keeps them all"
            )
        if not rows:
            raise self._database.damaged(f"block {height} is missing")
        return self._database.unpack(rows[0][0], expected, f"block {height}")

    def _query_format_2(self, sql: str, *arguments: object) -> list[Any]:
        """A reader may meet format 1, and its node may migrate it at any time."""
        return (
            self._database.query(sql, *arguments)
            if self._database.get_pragma("user_version") > 1
            else []
        )
