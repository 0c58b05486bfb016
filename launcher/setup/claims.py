"""Gives a folder to one `run`, `init` or sweep at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bqfl.launcher.errors import UserError
from bqfl.node.storage.files import make_folder

_RUNS = Path("runs")


@contextmanager
def claim(out: Path | None) -> Iterator[Path]:
    """Of `out`, or of a new folder: runs/1, then runs/2, and so on.

    The lock is on the folder itself, so it writes nothing, and it ends with the process however
    that dies. Folders that were made for the claim, and are still empty, go with it.
    """
    made = [path for path in _with_parents(out or _RUNS) if not path.exists()]
    descriptor = None
    while descriptor is None:  # another command may take the number, or remove its empty folder
        path = _make_named(out) if out else _make_numbered()
        descriptor = _lock(path) if path else None
    assert path
    try:
        yield path
    finally:
        with suppress(OSError):
            for folder in made if out else (path, *made):
                folder.rmdir()
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if the process has forked
        os.close(descriptor)


def _with_parents(path: Path) -> tuple[Path, ...]:
    return path, *path.parents


def _make_named(path: Path) -> Path:
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file; name a folder")
    make_folder(path)
    return path


def _make_numbered() -> Path | None:
    taken = [int(path.name) for path in _make_named(_RUNS).glob("*") if path.name.isdecimal()]
    path = _RUNS / str(max(taken, default=0) + 1)
    try:
        path.mkdir()
    except FileExistsError, FileNotFoundError:
        return None
    return path


def _lock(path: Path) -> int | None:
    """None if the folder was removed before it could be locked."""
    with suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return os.dup(descriptor)
        except BlockingIOError:
            raise UserError(
                f"{path} is in use by another `bqfl run`, `init` or sweep; "
                "stop that one first, or choose another folder"
            ) from None
        finally:
            os.close(descriptor)
    return None
