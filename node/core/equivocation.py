"""Remembers recent votes and proposals, to catch a member that signs two for one step."""

from collections import defaultdict

from bqfl.ledger.codec import Hash, Name
from bqfl.ledger.records import Evidence, Proposal, Signed, Vote
from bqfl.ledger.transactions.stake import Slot, get_slot
from bqfl.node.core.context import Context
from bqfl.node.core.transactions import TransactionPool
from bqfl.node.core.wire import Gossip

_HEIGHTS_KEPT = 3


class EquivocationDetector:
    """Turns two different records for one step into evidence for the transaction pool."""

    def __init__(self, context: Context, pool: TransactionPool) -> None:
        self._context = context
        self._pool = pool
        self._seen: dict[int, dict[tuple[Name, Slot], Signed]] = defaultdict(dict)
        self._proposals: dict[tuple[int, int], tuple[Signed, Hash]] = {}
        self._shown: set[tuple[int, int, Name]] = set()

    def remember(self, signed: Signed, record: Proposal | Vote) -> None:
        """Only for records of a round that is under way, so memory stays bounded."""
        self._seen[record.height].setdefault((signed.signer, get_slot(record)), signed)
        if isinstance(record, Proposal):
            self._proposals.setdefault(
                (record.height, record.round), (signed, record.header.digest())
            )

    def compare(self, signed: Signed, record: Proposal | Vote) -> None:
        earlier = self._seen.get(record.height, {}).get((signed.signer, get_slot(record)))
        if signed.signer == self._context.me:
            return  # after a snapshot we may hold two of ours, of which one was never sent
        if earlier and earlier.body != signed.body:
            self._pool.add_evidence(Evidence(earlier, signed))
        elif isinstance(record, Vote) and record.step == "prevote" and record.block:
            self._show_our_proposal(signed.signer, record)

    def on_commit(self) -> None:
        oldest = self._context.chain.next_height - _HEIGHTS_KEPT
        self._seen = defaultdict(dict, {h: seen for h, seen in self._seen.items() if h > oldest})
        self._proposals = {key: p for key, p in self._proposals.items() if key[0] > oldest}
        self._shown = {key for key in self._shown if key[0] > oldest}

    def _show_our_proposal(self, voter: Name, vote: Vote) -> None:
        """A vote for another block suggests that the voter was sent another proposal."""
        ours, block = self._proposals.get((vote.height, vote.round), (None, vote.block))
        key = vote.height, vote.round, voter
        if (
            ours
            and block != vote.block
            and key not in self._shown
            and voter in self._context.chain.members
        ):
            self._shown.add(key)
            self._context.send([voter], Gossip(ours))
