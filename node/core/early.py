"""Keeps records that came before their height, for a node that is a little behind."""

from collections import defaultdict, deque
from collections.abc import Iterator

from bqfl.ledger.codec import Name
from bqfl.ledger.records import Signed
from bqfl.node.core.context import Context
from bqfl.node.core.records import Gossiped

_EARLY_RECORDS_MAX = 64
_EARLY_LARGE_RECORDS_MAX = 3


class EarlyRecords:
    """The latest few from each peer, unchecked, since the members may change before their turn."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._queues: dict[Name, deque[tuple[Signed, Gossiped]]] = defaultdict(deque)

    def add(self, peer: Name, signed: Signed, record: Gossiped) -> None:
        queue = self._queues[peer]
        queue.append((signed, record))
        bytes_max = _EARLY_LARGE_RECORDS_MAX * self._context.limits.record_bytes_max
        while len(queue) > _EARLY_RECORDS_MAX or sum(len(s.body) for s, _ in queue) > bytes_max:
            queue.popleft()
            self._context.dropped["too early"] += 1

    def take(self, height: int) -> Iterator[tuple[Name, Signed, Gossiped]]:
        for peer, queue in self._queues.items():
            self._queues[peer] = deque(entry for entry in queue if entry[1].height > height)
            yield from ((peer, *entry) for entry in queue if entry[1].height == height)
