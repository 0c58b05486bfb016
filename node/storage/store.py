"""A node's SQLite store. Each write is one transaction, and on disk when it returns.

The write-ahead log lets other programs read while the node writes. But people copy `chain.sqlite`
without its log, or delete the log, so each block is moved into the main file as it is written.
Votes are not, as that costs far more syncs, and peers can tell a node that it has lost them.

A store holds every block from `first_height` to its head. Earlier ones may be missing, after a
snapshot or with `keep_blocks`. Saved *states* then let `verify` replay the blocks that are there.
"""

import itertools
import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from bqfl.ledger.codec import BlobId, Hash, decode, encode
from bqfl.ledger.errors import EncodingError
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Block, Commit, Header, Seal, Signed
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain, MissingPlan, State
from bqfl.node.core.events import Backfilled, Saved, SigningHistory, WorkerState, Writes
from bqfl.node.core.limits import BATCH_BLOCKS_MAX, BATCH_BYTES
from bqfl.node.core.records import Gossiped
from bqfl.node.errors import NodeError
from bqfl.node.storage.files import sync
from bqfl.node.storage.timing import Timing

log = logging.getLogger(__name__)

STORE_FORMAT = 2

_READER_WAIT_MS = 1000  # ours hold the store for one query at a time

# Every BLOB is msgpack followed by its CRC-32, because SQLite does not notice a changed value.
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


class DamagedStore(NodeError):
    pass


class BlockNotKept(NodeError):
    """No fault: it was pruned, or skipped by a snapshot."""


class Store:
    """One node's chain, and all else that it must not forget. A writer migrates an older format."""

    def __init__(self, path: Path, is_writer: bool = False, keep_blocks: int | None = None) -> None:
        self.keep_blocks = keep_blocks
        self._path = path
        self._span: tuple[int, int] | None = None  # first height and head, if we are the writer
        if not path.exists():
            raise self._damaged("it is missing")
        with self._explaining():
            self._database = _connect(path, "mode=rw") if is_writer else _connect_reader(path)
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute("PRAGMA fullfsync = ON")  # only macOS needs it, and heeds it
            self._database.execute("PRAGMA secure_delete = OFF")  # or freed pages are written again
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > STORE_FORMAT:
            raise NodeError(f"{path} has format {version}, from a later release; upgrade bqfl")
        self._is_held_up = False
        if is_writer:
            self._query("PRAGMA journal_mode = WAL")  # which a copy by VACUUM INTO has lost
            if version == 1:
                self._migrate()
            self.checkpoint()
            if self._query("SELECT 1 FROM facts WHERE name = 'state'"):
                self._span = self.first_height, self.height

    @classmethod
    def create(cls, path: Path, genesis: Genesis, silent_through: int | None = 0) -> None:
        database = sqlite3.connect(path)
        database.executescript(_SCHEMA)
        database.close()
        with cls(path, is_writer=True) as store, store._database:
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
            raise NodeError(f"{self._path} belongs to another genesis; restore the home's own")
        state = self.get_state()
        rows = self._query("SELECT record FROM journal ORDER BY rowid")
        journal = tuple(self._unpack(record, Signed, "its journal") for (record,) in rows)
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
            raise self._damaged("its -wal file belongs to another copy of it")
        if state.height >= self.first_height:
            self.get_commit(state.height)
        if state.height and self.get_header(state.height).digest() != state.head:
            raise self._damaged(f"block {state.height} is not its head")

    def write(self, writes: Writes, timings: Sequence[Timing] = ()) -> None:
        with self._explaining(), self._database as database:
            first_height = self.first_height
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
                database.execute("DELETE FROM journal")
                first_height = self._prune(writes.state, first_height)
            if first_height != self.first_height:
                self._put("first height", first_height)
            blobs = ((blob.digest, _pack(content)) for blob, content in writes.blobs.items())
            database.executemany("REPLACE INTO blobs VALUES (?, ?)", blobs)
            if writes.changes is not None:
                self._put("changes", writes.changes)
            records = ((_pack(record),) for record in writes.journal)
            database.executemany("INSERT INTO journal VALUES (?)", records)
            if writes.memory:
                self._put("memory", writes.memory)
            if writes.silent_through or writes.has_forgotten:
                self._put("silent through", writes.silent_through)
            if writes.history:
                self._put("signing history", writes.history)
        self._span = first_height, writes.state.height if writes.state else self.height
        if writes.state or writes.backfilled:
            self.checkpoint()

    def checkpoint(self) -> None:
        """Empties the log into the main file. A reader that stalls is waited for only once."""
        self._query(f"PRAGMA busy_timeout = {0 if self._is_held_up else _READER_WAIT_MS}")
        ((is_held_up, _, _),) = self._query("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_held_up and not self._is_held_up:
            log.warning(
                "another program is in the middle of reading %s; until it ends, the latest blocks "
                "are in the -wal file beside it",
                self._path,
            )
        self._is_held_up = bool(is_held_up)

    def unmute(self) -> None:
        with self._explaining(), self._database:
            self._put("silent through", 0)

    @property
    def height(self) -> int:
        return self._span[1] if self._span else self.get_state().height

    @property
    def first_height(self) -> int:
        return self._span[0] if self._span else self._find("first height", int) or 1

    def get_heights(self) -> list[int]:
        """Of every whole block, which may include some from before a gap."""
        return [height for (height,) in self._query("SELECT height FROM blocks ORDER BY height")]

    def has_block(self, height: int) -> bool:
        return bool(self._query("SELECT 1 FROM blocks WHERE height = ?", height))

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
        content: bytes | None = self._unpack(rows[0][0], bytes, "a plan or model") if rows else None
        return content

    def has_blob(self, blob: BlobId) -> bool:
        return bool(self._query_format_2("SELECT 1 FROM blobs WHERE digest = ?", blob.digest))

    def get_saved_state(self, height: int) -> State | None:
        """The state after that block, if it is one of the few that are saved."""
        rows = self._query_format_2("SELECT state FROM states WHERE height = ?", height)
        state: State | None = self._unpack(rows[0][0], State, "a saved state") if rows else None
        return state

    def get_chain(self, genesis: Genesis) -> Chain:
        try:
            return Chain.load(genesis, self.get_state(), self.get_blob)
        except MissingPlan as error:
            raise self._damaged("it lacks the plan of its task") from error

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
            self._database.execute(
                "INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, ?, ?, ?)",
                (last - len(commits) + 1 + index, *map(_pack, parts)),
            )

    def _backfill(self, backfilled: Backfilled, first_height: int) -> int:
        """Returns the new first height."""
        self._add_blocks(backfilled.commits, backfilled.state.height, ())
        if backfilled.state.height + 1 < first_height:
            self._put("backfill", backfilled.state)
            return first_height
        self._database.execute("DELETE FROM facts WHERE name = 'backfill'")
        heights = set(self.get_heights())
        return next(h for h in range(first_height, 0, -1) if h - 1 not in heights)

    def _prune(self, state: State, first_height: int) -> int:
        """Returns the new first height. Under version 1 of the rules there are no snapshots, so a
        node that lost its store would need every block."""
        if self.keep_blocks is None or state.rules == 1:
            return first_height
        ((saved_at,),) = self._query("SELECT coalesce(max(height), 0) FROM states")
        if state.height - saved_at >= self.keep_blocks / _SAVED_STATES:
            self._save_state(state)
        last_dropped = state.height - self.keep_blocks
        self._database.execute("DELETE FROM blocks WHERE height <= ?", (last_dropped,))
        self._database.execute("DELETE FROM states WHERE height < ?", (last_dropped,))
        self._database.execute("DELETE FROM facts WHERE name = 'backfill'")
        return max(first_height, last_dropped + 1)

    def _save_state(self, state: State) -> None:
        self._database.execute("REPLACE INTO states VALUES (?, ?)", (state.height, _pack(state)))

    def _get_loose_seal(self, height: int) -> Seal | None:
        """Of a change or a snapshot whose block is not kept."""
        if height >= self.first_height or self.has_block(height):
            return None
        seals = filter(None, [self._find("snapshot seal", Seal), *self.get_changes()])
        return next((seal for seal in seals if read(seal.header, Header).height == height), None)

    def _scan_for_changes(self) -> tuple[Seal, ...]:
        """For format 1, which kept no list of them."""
        state: State | None = self._find("state", State)
        heights = range(1, state.height + 1) if state else ()
        changed = (h for h in heights if read(self.get_header(h), Header).approvals)
        seals = (Seal(self.get_header(h), self.get_precommits(h)) for h in changed)
        return tuple(itertools.islice(seals, state.epoch if state else 0))

    def _migrate(self) -> None:
        with self._explaining(), self._database as database:
            self._put("changes", self._scan_for_changes())  # which begins the transaction
            for statement in _ADDED_IN_FORMAT_2:
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {STORE_FORMAT}")

    def _put(self, name: str, value: object) -> None:
        self._database.execute("REPLACE INTO facts VALUES (?, ?)", (name, _pack(value)))

    def _get(self, name: str, expected: Any) -> Any:
        rows = self._query("SELECT value FROM facts WHERE name = ?", name)
        return self._unpack(rows[0][0] if rows else None, expected, f"its {name}")

    def _find(self, name: str, expected: Any) -> Any:
        """For a fact that a store need not have."""
        rows = self._query("SELECT value FROM facts WHERE name = ?", name)
        return self._unpack(rows[0][0], expected, f"its {name}") if rows else None

    def _get_part(self, height: int, column: str, expected: Any) -> Any:
        rows = self._query(f"SELECT {column} FROM blocks WHERE height = ?", height)
        if not rows and 0 < height < (first := self.first_height):
            raise BlockNotKept(
                f"{self._path.parent} does not keep block {height}, only those from {first} on; "
                "use a member's home that keeps them all"
            )
        if not rows:
            raise self._damaged(f"block {height} is missing")
        return self._unpack(rows[0][0], expected, f"block {height}")

    def _query(self, sql: str, *arguments: object) -> list[Any]:
        with self._explaining():
            return self._database.execute(sql, arguments).fetchall()

    def _query_format_2(self, sql: str, *arguments: object) -> list[Any]:
        """A reader may meet format 1, and its node may migrate it at any time."""
        return self._query(sql, *arguments) if self._query("PRAGMA user_version") != [(1,)] else []

    def _unpack(self, blob: object, expected: Any, what: str) -> Any:
        if not isinstance(blob, bytes) or _get_checksum(content := blob[:-4]) != blob[-4:]:
            raise self._damaged(f"{what} fails its checksum")
        try:
            return decode(content, expected)
        except EncodingError as error:
            raise self._damaged(f"{what} holds {error}") from error

    def _damaged(self, problem: str) -> DamagedStore:
        cure = f"run `bqfl rebuild {self._path.parent}` to fetch the chain from peers"
        return DamagedStore(f"the store {self._path} is damaged ({problem}); {cure}")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            kind = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if kind in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                cure = "free some space or repair the disk, then start the node again"
            elif kind in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_BUSY):
                cure = "check its owner and mode, and that no other program has it open"
            else:
                raise self._damaged(str(error)) from error
            raise NodeError(f"cannot use {self._path} ({error}); {cure}") from error


def _connect(path: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True)


def _connect_reader(path: Path) -> sqlite3.Connection:
    """SQLite reads through a log and its index, which it cannot create in a read-only folder.

    A running node always has both. So if either is missing, there is nobody to share locks with.
    """
    wal, index = Path(f"{path}-wal"), Path(f"{path}-shm")
    if os.access(path.parent, os.W_OK) or (wal.exists() and index.exists()):
        return _connect(path, "mode=ro")
    if not wal.exists():
        return _connect(path, "immutable=1")  # which would ignore a log
    database = _connect(path, "mode=ro&vfs=unix-none")
    database.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the index in memory
    return database


def _pack(value: object) -> bytes:
    content = encode(value)
    return content + _get_checksum(content)


def _get_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
