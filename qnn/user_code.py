"""Runs a user's file, and turns a fault in it into one sentence that names the file and line."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb
from types import FrameType, ModuleType
from typing import NamedTuple, Self

from bqfl.qnn.errors import LearningError

_USER_MODULE = "bqfl_user_"  # begins the `__name__` under which a user's file runs


class CodeError(LearningError):
    """A fault in a user's code. Its cause may quote their data, and its place does not."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(place, cause)
        self.place, self.cause = place, cause

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


class File(NamedTuple):
    """A user's code, and the path that errors give for it."""

    code: bytes
    origin: str

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path.read_bytes(), str(path))

    @property
    def sha256(self) -> bytes:
        return hashlib.sha256(self.code).digest()


Code = Mapping[str, File]  # a task's own files, by kind: circuit, strategy or defence


def load_module(code: bytes, origin: str) -> ModuleType:
    """Runs the very bytes whose hash was checked. Errors give `origin` as their file."""
    module = ModuleType(_USER_MODULE + hashlib.sha256(origin.encode() + code).hexdigest()[:16])
    sys.modules[module.__name__] = module  # where dataclasses and msgspec look up annotations
    with blaming(origin, "the file fails to load"):
        exec(compile(code, origin, "exec"), vars(module))
    return module


def find_place(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """The first of `frames` that lies in the user's file."""
    for frame, line in frames:
        if frame.f_globals.get("__name__", "").startswith(_USER_MODULE):
            return f"{frame.f_code.co_filename}, line {line}"
    return None


def get_definition(function: Callable[..., object]) -> str:
    """The place for a fault that belongs to no one line."""
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else "the file"


@contextmanager
def blaming(
    whole: str,
    problem: str,
    cure: str = "correct it",
    worded: tuple[type[Exception], ...] = (LearningError,),
) -> Iterator[None]:
    """Runs the user's code. `whole` is named if no line of theirs was running. An error of a
    type in `worded` already says all that is needed, but for the place."""
    try:
        yield
    except SyntaxError as error:
        place = f"{whole}, line {error.lineno}" if error.filename == whole else whole
        raise CodeError(place, f"{problem} ({error.msg}); {cure}") from error
    except (Exception, SystemExit) as error:
        place = find_place(reversed(list(walk_tb(error.__traceback__)))) or whole
        if isinstance(error, worded):
            raise CodeError(place, str(error)) from error
        cause = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
        raise CodeError(place, f"{problem} ({cause}); {cure}") from error
