"""Turns a fault in a user's circuit into one sentence that names their file and line."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from traceback import walk_tb
from types import FrameType

from bqfl.qnn.errors import LearningError

USER_MODULE = "circuit"  # the `__name__` under which the user's file runs


def find_place(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """The first of `frames` that lies in the user's file."""
    for frame, line in frames:
        if frame.f_globals.get("__name__") == USER_MODULE:
            return f"{frame.f_code.co_filename}, line {line}"
    return None


def get_definition(function: Callable[..., object]) -> str:
    """The place for a fault that belongs to no one line."""
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else "the circuit's file"


@contextmanager
def blaming(whole: str, problem: str, cure: str = "correct it") -> Iterator[None]:
    """Runs the user's code. `whole` is named if no line of theirs was running."""
    try:
        yield
    except SyntaxError as error:
        place = f"{whole}, line {error.lineno}" if error.filename == whole else whole
        raise LearningError(f"{place}: {problem} ({error.msg}); {cure}") from error
    except (Exception, SystemExit) as error:
        place = find_place(reversed(list(walk_tb(error.__traceback__)))) or whole
        if isinstance(error, LearningError):
            raise LearningError(f"{place}: {error}") from error
        cause = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
        raise LearningError(f"{place}: {problem} ({cause}); {cure}") from error
