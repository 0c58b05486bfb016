"""Reads a stored chain, without disturbing the node that owns it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Header
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.errors import NodeError
from bqfl.node.process.assembly import get_spec
from bqfl.node.status.comparison import check_agreement
from bqfl.node.status.report import read_report
from bqfl.node.storage.home import Home, find_homes
from bqfl.node.storage.store import Store
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.spec import Spec

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier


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
        from bqfl.qnn.classifier import Classifier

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
