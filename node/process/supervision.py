"""What `bqfl run` tells a node it started, as lines of JSON on the node's standard input.

The pipe closes however the launcher dies, and the node then stops, so none is ever left behind.
"""

import sys
from collections.abc import Iterator

import msgspec

from bqfl.ledger.codec import Name


class Supervision(msgspec.Struct, frozen=True):
    """The launcher's latest orders."""

    wait_for_all: bool = True
    cut_off: frozenset[Name] = frozenset()  # to stage a partition

    def to_line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def read_supervision() -> Iterator[Supervision]:
    return (msgspec.json.decode(line, type=Supervision) for line in sys.stdin.buffer)
