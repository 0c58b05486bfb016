"""What every part of the core shares: the chain, the time, and the effects being gathered."""

from collections import Counter
from collections.abc import Iterable, Mapping

from bqfl.ledger.codec import Name
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.members import Member
from bqfl.ledger.proofs import MemberHistory
from bqfl.ledger.records import Record, Seal
from bqfl.ledger.signing import Authentic, Signer
from bqfl.ledger.state import Chain
from bqfl.node.core.events import Archive, Effects, Saved
from bqfl.node.core.history import History
from bqfl.node.core.limits import Limits
from bqfl.node.core.wire import Gossip, Message


class Context:
    """The one mutable thing that the core's parts share, so that they need not know the `Core`."""

    def __init__(
        self,
        genesis: Genesis,
        signer: Signer,
        saved: Saved,
        archive: Archive,
        patience_s: float,
        now: float,
    ) -> None:
        self.me = signer.name
        self.signer = signer
        self.archive = archive
        self.chain = Chain.load(genesis, saved.state, archive.get_blob)
        self.history = History(signer.name, saved)
        self.member_history = MemberHistory(genesis, saved.changes)
        self.limits = Limits(self.chain, patience_s)
        self.message_bytes_max = self.limits.message_bytes_max  # that we may be sent; never falls
        self.now = now
        self.effects = Effects()
        self.dropped: Counter[str] = Counter()
        self._patience_s = patience_s

    @property
    def latest(self) -> Chain:
        """Has the latest members that we know of, who may be from blocks that we lack."""
        is_ahead = self.member_history.epoch > self.chain.state.epoch
        return self.member_history.latest if is_ahead else self.chain

    @property
    def contacts(self) -> Mapping[Name, Member]:
        """All that we keep a link to."""
        admitted = self.chain.admitted
        return admitted if self.latest is self.chain else admitted | self.latest.admitted

    def is_source(self, name: Name) -> bool:
        """Whether we may fetch from that peer."""
        return name in self.chain.members or name in self.latest.members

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

    def move_to(self, chain: Chain) -> None:
        if chain.plan is not self.chain.plan:
            self.limits = Limits(chain, self._patience_s)
            self.expect_bytes(self.limits.message_bytes_max)
        if chain.state.epoch != self.chain.state.epoch:
            keys = {name: member.signing_key for name, member in chain.members.items()}
            for name, member in self.chain.members.items():
                if keys.get(name) != member.signing_key:
                    self.history.on_removal(name)
        self.chain, writes = chain, self.effects.writes
        writes.state = chain.state
        writes.journal.clear()
        self.store_history()

    def expect_bytes(self, size: int) -> None:
        """Only for a size that a quorum has vouched for."""
        self.message_bytes_max = max(self.message_bytes_max, size)

    def learn_changes(self, changes: Iterable[Seal]) -> None:
        known = self.member_history.epoch
        try:
            self.member_history.extend(changes)
        finally:
            if self.member_history.epoch > known:
                self.store_changes()

    def store_changes(self) -> None:
        self.effects.writes.changes = tuple(self.member_history.changes)

    def store_history(self) -> None:
        self.effects.writes.history = self.history.to_stored(self.chain.members)

    def send(self, peers: Iterable[Name], message: Message) -> None:
        self.effects.sends.append((tuple(peer for peer in peers if peer != self.me), message))

    def publish[Kind: Record](self, record: Kind) -> Authentic[Kind]:
        """For each update, verdict, proposal and vote, so none is sent without being stored."""
        authentic = self.signer.sign(record)
        self.effects.writes.journal.append(authentic.signed)
        self.history.on_signed(self.chain.next_height, authentic.digest)
        self.send(self.chain.members, Gossip(authentic.signed))
        return authentic
