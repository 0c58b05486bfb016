"""Reads a stored chain, without disturbing the node that owns it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from ledger.codec import decode
from ledger.records import Header
from ledger.signing import read
from ledger.state import Chain
from node.errors import NodeError
from node.home import Home, find_homes
from node.report import read_report
from node.store import Store
from qnn.spec import Spec


class StoredChain:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.genesis = home.read_genesis()
        self.store = Store(home.store_path)

    @classmethod
    def longest(cls, path: Path) -> Self:
        return cls(get_furthest(find_homes(path)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.store.__exit__(*details)

    @property
    def spec(self) -> Spec:
        spec: Spec = decode(self.genesis.task.learning, Spec)
        return spec

    def get_tip(self) -> Chain:
        return Chain(self.genesis, self.store.get_state())

    def get_header(self, height: int) -> Header:
        return read(self.store.get_header(height), Header)


def get_furthest(homes: Sequence[Home]) -> Home:
    reports = {home: read_report(home) for home in homes}
    best = max(homes, key=lambda home: (not reports[home].error, reports[home].height))
    if reports[best].error:
        best.read_genesis()  # names the better cure, if the home has not joined a chain yet
        raise NodeError(reports[best].error)
    return best
