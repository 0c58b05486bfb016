"""A SQLite file with checksums on its values, whose failures name a cause and a cure.

The write-ahead log lets other programs read while the node writes. But people copy `chain.sqlite`
without its log, or delete the log, so each block is moved into the main file as it is written.
Votes are not, as that costs far more syncs, and peers can tell a node that it has lost them.
"""

import logging
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bqfl.ledger.codec import decode, encode
from bqfl.ledger.errors import EncodingError
from bqfl.node.errors import NodeError

log = logging.getLogger(__name__)

_READER_WAIT_MS = 1000  # ours hold the store for a few queries at a time


class DamagedStore(NodeError):
    """The file is missing, or does not hold what was written to it."""


class Database:
    """One connection to a store's file. It knows nothing of the tables."""

    def __init__(self, path: Path, is_writer: bool) -> None:
        self.path = path
        self._is_held_up = False
        if not path.exists():
            raise self.damaged("it is missing")
        with self._explaining():
            self._connection = _connect(path, "mode=rw") if is_writer else _connect_reader(path)
        self.query("PRAGMA synchronous = FULL")
        self.query("PRAGMA fullfsync = ON")  # only macOS needs it, and heeds it
        self.query("PRAGMA secure_delete = OFF")  # or freed pages are written again

    @staticmethod
    def create(path: Path, schema: str) -> None:
        connection = sqlite3.connect(path)
        connection.executescript(schema)
        connection.close()

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, *arguments: object) -> list[Any]:
        with self._explaining():
            return self._connection.execute(sql, arguments).fetchall()

    def get_pragma(self, name: str) -> int:
        ((value,),) = self.query(f"PRAGMA {name}")
        return int(value)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Reads within it see one moment. Writes are all on disk when it ends, or none is."""
        with self._explaining(), self._connection:
            self._connection.execute("BEGIN")
            yield

    def checkpoint(self) -> None:
        """Empties the log into the main file. A reader that stalls is waited for only once."""
        self.query(f"PRAGMA busy_timeout = {0 if self._is_held_up else _READER_WAIT_MS}")
        ((is_held_up, _, _),) = self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_held_up and not self._is_held_up:
            log.warning(
                "another program is in the middle of reading %s; until it ends, the latest blocks "
                "are in the -wal file beside it",
                self.path,
            )
        self._is_held_up = bool(is_held_up)

    def shrink(self) -> None:
        """Gives back the space of deleted rows, if that is most of the file. Otherwise new rows
        will use it, which is cheaper than copying what is left."""
        if 2 * self.get_pragma("freelist_count") > self.get_pragma("page_count"):
            self.query("VACUUM")

    def unpack(self, blob: object, expected: Any, what: str) -> Any:
        if not isinstance(blob, bytes) or _get_checksum(content := blob[:-4]) != blob[-4:]:
            raise self.damaged(f"{what} fails its checksum")
        try:
            return decode(content, expected)
        except EncodingError as error:
            raise self.damaged(f"{what} holds {error}") from error

    def damaged(self, problem: str) -> DamagedStore:
        cure = f"run `bqfl rebuild {self.path.parent}` to fetch the chain from peers"
        return DamagedStore(f"the store {self.path} is damaged ({problem}); {cure}")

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
                raise self.damaged(str(error)) from error
            raise NodeError(f"cannot use {self.path} ({error}); {cure}") from error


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


def pack(value: object) -> bytes:
    """msgpack followed by its CRC-32, because SQLite does not notice a changed value."""
    content = encode(value)
    return content + _get_checksum(content)


def _get_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
