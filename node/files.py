"""The small files that people read and edit."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from node.errors import NodeError

T = TypeVar("T")


def read_toml(path: Path, expected: type[T]) -> T:
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=expected)
    except OSError as error:
        raise NodeError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NodeError(f"{path} is not valid: {error}; correct it") from error


def write_toml(path: Path, value: object, mode: int = 0o644) -> None:
    write_whole(path, msgspec.toml.encode(value), mode)


def write_whole(path: Path, content: bytes, mode: int = 0o644, is_durable: bool = True) -> None:
    """A reader sees the old content or the new, and never a part."""
    partial = path.with_name(f".{path.name}.partial")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        if is_durable:
            file.flush()
            os.fsync(file.fileno())
    partial.replace(path)
