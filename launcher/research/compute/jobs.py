"""What a child process is asked to do, and what it answers."""

from pathlib import Path
from typing import Any, NamedTuple

from bqfl.launcher.research.compute.code import Code
from bqfl.qnn.engine.backend import Device


class Session(NamedTuple):
    """What all the jobs of one call share. Child processes serve one session only."""

    name: str
    code: Code
    device: Device


class Job(NamedTuple):
    """To run a trial, or only to check that it can be set up."""

    settings: dict[str, Any]  # with every default filled in, and naming the parcels' copies
    parcels: tuple[str, ...]  # their names
    absent: tuple[str, ...]
    checkpoints: int
    homes: Path | None = None  # where to run it on real processes
    is_check: bool = False


class Failure(NamedTuple):
    """Why one job gave no result."""

    cause: str


class Refusal(NamedTuple):
    """Why a machine can do none of a session's jobs."""

    cause: str
    machine: str = "this machine"

    def __str__(self) -> str:
        return f"{self.machine} {self.cause}"


Answer = bytes | Failure | Refusal  # a `RunRecord` as JSON, or no bytes for a passed check
