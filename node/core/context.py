"""What every part of the core shares: the chain, the time, and the effects being gathered."""

from collections import Counter
from collections.abc import Iterable

from bqfl.ledger.codec import Name
from bqfl.ledger.signing import Authentic, Kind, Signer
from bqfl.ledger.state import Chain
from bqfl.node.core.events import Effects
from bqfl.node.core.history import History
from bqfl.node.core.limits import Limits
from bqfl.node.core.wire import Gossip, Message


class Context:
    def __init__(
        self, signer: Signer, chain: Chain, history: History, limits: Limits, now: float
    ) -> None:
        self.me = signer.name
        self.signer = signer
        self.chain = chain
        self.history = history
        self.limits = limits
        self.now = now
        self.effects = Effects()
        self.dropped: Counter[str] = Counter()

    @property
    def is_member(self) -> bool:
        """The name alone is not enough: it may stand for keys that ours will replace."""
        member = self.chain.members.get(self.me)
        return member is not None and member.signing_key == self.signer.identity.signing_key

    def has_reached(self, deadline: float) -> bool:
        """The core's only timer: asking about a future time also sets an alarm for it."""
        if self.now >= deadline:
            return True
        self.effects.wake_at = min(self.effects.wake_at, deadline)
        return False

    def store_history(self) -> None:
        self.effects.writes.history = self.history.to_stored(self.chain.members)

    def send(self, peers: Iterable[Name], message: Message) -> None:
        self.effects.sends.append((tuple(peer for peer in peers if peer != self.me), message))

    def publish(self, record: Kind) -> Authentic[Kind]:
        """The only way a record leaves this node, so none is sent without being stored."""
        authentic = self.signer.sign(record)
        self.effects.writes.journal.append(authentic.signed)
        self.history.on_signed(self.chain.next_height, authentic.digest)
        self.send(self.chain.members, Gossip(authentic.signed))
        return authentic
