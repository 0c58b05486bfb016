"""The signed records that a node holds for one height, and can pass on to its peers."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bqfl.ledger.codec import Hash, Name
from bqfl.ledger.records import Proposal, Signed, Update, Verdict, Vote
from bqfl.ledger.signing import Authentic
from bqfl.node.core.context import Context
from bqfl.node.core.equivocation import EquivocationDetector
from bqfl.node.core.events import Arrivals

Gossiped = Update | Verdict | Proposal | Vote


class _Held(NamedTuple):
    authentic: Authentic[Gossiped]
    since: float


class RecordPool:
    """One height's admitted records, by digest, with the time that each arrived."""

    def __init__(self, context: Context, detector: EquivocationDetector) -> None:
        self._context = context
        self._detector = detector
        self._held: dict[Hash, _Held] = {}

    def __contains__(self, digest: Hash) -> bool:
        return digest in self._held

    @property
    def digests(self) -> tuple[Hash, ...]:
        return tuple(self._held)

    def add(self, authentic: Authentic[Gossiped]) -> None:
        self._held[authentic.digest] = _Held(authentic, self._context.now)
        if isinstance(authentic.record, Proposal | Vote):
            self._detector.remember(authentic.signed, authentic.record)

    def select(self, digests: Iterable[Hash]) -> Iterator[Signed]:
        return (self._held[d].authentic.signed for d in dict.fromkeys(digests) if d in self)

    def get_signed_by(self, name: Name) -> Iterator[Signed]:
        return (signed for signed in self.select(self._held) if signed.signer == name)

    def get_lacking(self, round: int, holds: Iterable[Hash]) -> Iterator[Signed]:
        """What a peer in `round` still needs, whoever signed it."""
        known = set(holds)
        settled_at = self._context.now - self._context.limits.relay_after_s
        for digest, (authentic, since) in self._held.items():
            record = authentic.record
            is_current = isinstance(record, Update | Verdict) or record.round >= round
            if is_current and since <= settled_at and digest not in known:
                yield authentic.signed

    def get_arrivals(self) -> Arrivals:
        times = self._held.values()
        return Arrivals(
            {a.signer: since for a, since in times if isinstance(a.record, Update)},
            max((since for a, since in times if isinstance(a.record, Proposal)), default=None),
        )
