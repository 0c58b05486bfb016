"""The small files that people read and edit, and how files and folders reach the disk."""

import fcntl
import os
import sys
from pathlib import Path

import msgspec

from bqfl.node.errors import NodeError


def read_toml[T](path: Path, expected: type[T]) -> T:
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=expected)
    except OSError as error:
        raise NodeError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        is_misplaced = "$.peers" in str(error)  # as is any line added at the end of node.toml
        cure = "correct it" + ", and put every setting above the line [peers]" * is_misplaced
        raise NodeError(f"{path} is not valid: {error}; {cure}") from error


def write_toml(path: Path, value: object, mode: int = 0o644) -> None:
    write_whole(path, msgspec.toml.encode(value), mode)


def write_whole(path: Path, content: bytes, mode: int = 0o644, is_durable: bool = True) -> None:
    """A reader sees the old content or the new, and never a part."""
    partial = path.with_name(f".{path.name}.partial")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        if is_durable:
            file.flush()
            _sync_descriptor(file.fileno())
    partial.replace(path)
    if is_durable:
        sync(path.parent)


def make_folder(path: Path) -> None:
    """With its parents, durably."""
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for folder in missing:
        sync(folder.parent)


def sync(path: Path) -> None:
    """Of a file, or of a folder: a new or changed name is on disk only once its folder is."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def _sync_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)
