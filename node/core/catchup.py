"""For a node that is behind: pulling committed blocks, and keeping records that came early."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator

from bqfl.ledger.codec import Name
from bqfl.ledger.records import Signed
from bqfl.node.core.context import Context
from bqfl.node.core.limits import LAG_BLOCKS_MAX
from bqfl.node.core.peers import Peers
from bqfl.node.core.records import Gossiped
from bqfl.node.core.wire import GetBlocks

_EARLY_RECORDS_MAX = 64
_EARLY_LARGE_RECORDS_MAX = 3


class Puller:
    """Asks one peer at a time, in turn, and last of all those that failed to deliver."""

    def __init__(self, context: Context, peers: Peers) -> None:
        self._context = context
        self._peers = peers
        self._behind_since = math.inf
        self._asking: Name | None = None
        self._owing: set[Name] = set()
        self._asked_after: dict[Name, int] = {}
        self._asked_at: dict[Name, float] = defaultdict(lambda: -math.inf)
        self._failed_at: dict[Name, float] = defaultdict(lambda: -math.inf)

    def on_commit(self) -> None:
        self._behind_since = math.inf

    def accepts(self, peer: Name) -> bool:
        """One reply for each request, however late."""
        is_owed = peer in self._owing
        self._owing.discard(peer)
        return is_owed

    def on_reply(self, peer: Name, was_sound: bool) -> None:
        """Old blocks are no delivery, or a liar that sent only those would always be first."""
        if not was_sound or self._context.chain.state.height == self._asked_after[peer]:
            self._failed_at[peer] = self._context.now
        elif peer == self._asking:
            self._asking = None

    def advance(self) -> None:
        context, height = self._context, self._context.chain.state.height
        if self._asking:
            if not context.has_reached(
                self._asked_at[self._asking] + context.limits.pull_timeout_s
            ):
                return
            self._failed_at[self._asking], self._asking = context.now, None
        leads = self._peers.get_leads()
        if not leads:
            return
        self._behind_since = min(self._behind_since, context.now)
        # A block or two behind is normal: the votes are probably about to arrive.
        is_near = max(leads.values()) <= LAG_BLOCKS_MAX
        if (
            is_near
            and context.is_member
            and not context.has_reached(self._behind_since + context.limits.relay_after_s)
        ):
            return
        peer = min(leads, key=lambda name: (self._failed_at[name], self._asked_at[name]))
        self._asking, self._asked_at[peer] = peer, context.now
        self._owing.add(peer)
        self._asked_after[peer] = height
        context.send([peer], GetBlocks(height))
        context.has_reached(context.now + context.limits.pull_timeout_s)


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
