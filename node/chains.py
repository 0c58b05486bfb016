"""Reads a stored chain, without disturbing the node that owns it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ledger.genesis import Genesis
from ledger.records import Header
from ledger.signing import read
from ledger.state import Chain
from node.assembly import get_spec
from node.comparison import check_agreement
from node.errors import NodeError
from node.home import Home, find_homes
from node.report import read_report
from node.store import Store
from qnn.data.samples import Samples
from qnn.spec import Spec

if TYPE_CHECKING:
    from qnn.classifier import Classifier


class StoredChain:
    def __init__(self, home: Home, genesis: Genesis | None = None) -> None:
        self.home = home
        self.genesis = genesis or home.read_genesis()
        self.store = Store(home.store_path)

    @classmethod
    def longest(cls, path: Path) -> Self:
        """Refuses to choose between the sides of a fork."""
        homes = find_homes(path)
        check_agreement(homes)
        return cls(get_furthest(homes))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.store.__exit__(*details)

    @functools.cached_property
    def spec(self) -> Spec:
        return get_spec(self.genesis)

    @functools.cached_property
    def reference(self) -> Samples:
        return self.home.read_reference(self.genesis)

    @functools.cached_property
    def classifier(self) -> "Classifier":
        from qnn.classifier import Classifier

        return Classifier(self.spec, self.reference, self.home.read_circuit(self.spec))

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
