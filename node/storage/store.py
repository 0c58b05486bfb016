"""A node's SQLite store. Each write is one transaction, and on disk when it returns.

The write-ahead log lets other programs read while the node writes. But people copy `chain.sqlite`
without its log, or delete the log, so each block is moved into the main file as it is written.
Votes are not, as that costs far more syncs, and peers can tell a node that it has lost them.
"""

import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from bqfl.ledger.codec import Hash, decode, encode
from bqfl.ledger.errors import EncodingError
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Block, Commit, Signed
from bqfl.ledger.state import Chain, State
from bqfl.node.core.events import Saved, SigningHistory, WorkerState, Writes
from bqfl.node.core.limits import BATCH_BLOCKS_MAX, BATCH_BYTES
from bqfl.node.core.records import Gossiped
from bqfl.node.errors import NodeError
from bqfl.node.process.stopwatch import Timing
from bqfl.node.storage.files import sync

log = logging.getLogger(__name__)

STORE_FORMAT = 1

_READER_WAIT_MS = 1000  # ours hold the store for one query at a time

# Every BLOB is msgpack followed by its CRC-32, because SQLite does not notice a changed value.
_SCHEMA = f"""
PRAGMA page_size = 4096;
PRAGMA user_version = {STORE_FORMAT};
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


class DamagedStore(NodeError):
    pass


class Store:
    def __init__(self, path: Path, is_writer: bool = False) -> None:
        self._path = path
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
            self.checkpoint()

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
        has_history = self._query("SELECT 1 FROM facts WHERE name = 'signing history'")
        history = self._get("signing history", SigningHistory) if has_history else None
        return Saved(
            state, journal, self._get("memory", WorkerState), self.get_silent_through(), history
        )

    def check(self, saved: Saved) -> None:
        """SQLite applies a log to whichever main file it finds, even an older copy."""
        state = saved.state
        if any(decode(s.body, Gossiped).height != state.height + 1 for s in saved.journal):
            raise self._damaged("its -wal file belongs to another copy of it")
        if state.height and self.get_commit(state.height).block.header.digest() != state.head:
            raise self._damaged(f"block {state.height} is not its head")

    def write(self, writes: Writes, timings: Sequence[Timing] = ()) -> None:
        with self._explaining(), self._database as database:
            if writes.state:
                first = writes.state.height - len(writes.commits) + 1
                for height, commit in enumerate(writes.commits, first):
                    block = commit.block
                    timing = timings[height - first] if timings else Timing(time.time())
                    parts = timing, block.header, commit.precommits, block.parameters, block.updates
                    database.execute(
                        "INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?)",
                        (height, *map(_pack, parts)),
                    )
                self._put("state", writes.state)
                database.execute("DELETE FROM journal")
            records = ((_pack(record),) for record in writes.journal)
            database.executemany("INSERT INTO journal VALUES (?)", records)
            if writes.memory:
                self._put("memory", writes.memory)
            if writes.silent_through or writes.has_forgotten:
                self._put("silent through", writes.silent_through)
            if writes.history:
                self._put("signing history", writes.history)
        if writes.state:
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
        header: Signed = self._get_part(height, "header", Signed)
        return header

    def get_parameters(self, height: int) -> bytes:
        parameters: bytes = self._get_part(height, "parameters", bytes)
        return parameters

    def get_precommits(self, height: int) -> tuple[Signed, ...]:
        precommits: tuple[Signed, ...] = self._get_part(height, "precommits", tuple[Signed, ...])
        return precommits

    def get_commit(self, height: int) -> Commit:
        updates = self._get_part(height, "updates", tuple[Signed, ...])
        block = Block(self.get_header(height), updates, self.get_parameters(height))
        return Commit(block, self.get_precommits(height))

    def get_timing(self, height: int) -> Timing:
        timing: Timing = self._get_part(height, "timing", Timing)
        return timing

    def get_batch(self, after: int, head: int) -> tuple[Commit, ...]:
        """The blocks that follow `after`, as many as fit in a message."""
        commits: list[Commit] = []
        size = 0
        for height in range(after + 1, min(after + BATCH_BLOCKS_MAX, head) + 1):
            commits.append(self.get_commit(height))
            size += len(encode(commits[-1]))
            if size >= BATCH_BYTES:
                break
        return tuple(commits)

    def _put(self, name: str, value: object) -> None:
        self._database.execute("REPLACE INTO facts VALUES (?, ?)", (name, _pack(value)))

    def _get(self, name: str, expected: Any) -> Any:
        rows = self._query("SELECT value FROM facts WHERE name = ?", name)
        return self._unpack(rows[0][0] if rows else None, expected, f"its {name}")

    def _get_part(self, height: int, column: str, expected: Any) -> Any:
        rows = self._query(f"SELECT {column} FROM blocks WHERE height = ?", height)
        if not rows:
            raise self._damaged(f"block {height} is missing")
        return self._unpack(rows[0][0], expected, f"block {height}")

    def _query(self, sql: str, *arguments: object) -> list[Any]:
        with self._explaining():
            return self._database.execute(sql, arguments).fetchall()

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
