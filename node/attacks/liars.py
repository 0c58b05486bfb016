"""Members that lie. Each runs the honest core, and distorts what it sends."""

import random
from dataclasses import dataclass, field
from typing import Any, Protocol

from msgspec.structs import replace

from bqfl.ledger.blocks import Contents, mine
from bqfl.ledger.codec import Name, decode, pack_vector, sha256, unpack_vector
from bqfl.ledger.consensus import STEPS
from bqfl.ledger.records import Header, Proposal, Signed, Update, Verdict, Vote
from bqfl.ledger.signing import read
from bqfl.node.core.events import Sends
from bqfl.node.core.machine import Core
from bqfl.node.core.records import Gossiped
from bqfl.node.core.wire import Blocks, Gossip, Message, Status

_FOR_EVER = 2**40


class Liar(Protocol):
    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        """What `peer` gets instead of the honest `message`."""
        ...


def distort(liar: Liar, core: Core, sends: Sends) -> Sends:
    """What a liar sends in place of its core's `sends`."""
    core.context.history.forgive_through(_FOR_EVER)  # or its own lies, relayed, would mute it
    return [
        ((peer,), lie)
        for peers, message in sends
        for peer in peers
        for lie in liar.distort(core, peer, message)
    ]


def _get_own_record(core: Core, message: Message) -> Any:
    if isinstance(message, Gossip) and message.record.signer == core.context.me:
        return decode(message.record.body, Gossiped)
    return None


def _gossip(core: Core, record: Gossiped) -> Gossip:
    return Gossip(core.context.signer.sign(record).signed)


def _propose(core: Core, proposal: Proposal, header: Signed) -> list[Message]:
    """Another block in place of the honest one, with this member's votes for it."""
    votes = [Vote(proposal.height, proposal.round, step, header.digest()) for step in STEPS]
    swapped = replace(proposal, header=header, prevotes=())
    return [_gossip(core, swapped), *(_gossip(core, vote) for vote in votes)]


@dataclass
class _Seeded:
    random: random.Random


class Equivocator(_Seeded):
    """Signs two of everything, and shows each half of the network one of them."""

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        record, chain = _get_own_record(core, message), core.chain
        if record is None or record.height != chain.next_height or sha256(peer.encode())[0] % 2:
            return [message]
        match record:
            case Update():
                values = pack_vector(unpack_vector(record.values) * 0.5)
                return [_gossip(core, replace(record, values=values))]
            case Verdict():
                marks = tuple(replace(mark, score=-mark.score) for mark in record.marks)
                return [_gossip(core, replace(record, marks=marks))]
            case Proposal():
                updates, verdicts = core.height.collection.get_contents()
                contents = Contents(updates, verdicts[1:], core.pool.get_ready())
                twin = mine(chain, core.context.signer, record.round, contents)
                return _propose(core, record, twin.block.header)
        return [_gossip(core, replace(record, block=None if record.block else sha256()))]


class Forger(_Seeded):
    """Proposes blocks that break the rules, and serves altered ones to those catching up."""

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        if isinstance(message, Blocks) and message.commits:
            commit = message.commits[0]
            thin = replace(commit, precommits=commit.precommits[1:])
            altered = replace(commit, block=replace(commit.block, parameters=bytes(4)))
            return [Blocks((self.random.choice([thin, altered]),))]
        record = _get_own_record(core, message)
        if not isinstance(record, Proposal):
            return [message]
        header = read(record.header, Header)
        greedy = replace(header, rewards=((core.context.me, 10**6),))
        forged = core.context.signer.sign(
            greedy if record.height % 2 else replace(header, model_hash=sha256())
        )
        return _propose(core, record, forged.signed)


class Censor(_Seeded):
    """Mines valid blocks that hold as few updates as will do."""

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        record, chain = _get_own_record(core, message), core.chain
        if (
            not isinstance(record, Proposal)
            or record.height != chain.next_height
            or record.prevotes
        ):
            return [message]
        updates, verdicts = core.height.collection.get_contents()
        contents = Contents(updates[: chain.updates_min], verdicts, core.pool.get_ready())
        censored = mine(chain, core.context.signer, record.round, contents)
        return [_gossip(core, replace(record, header=censored.block.header))]


class Withholder(_Seeded):
    """Claims to be far ahead and hard at work, and sends next to nothing."""

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        if isinstance(message, Status):
            return [replace(message, height=message.height + 100, working=True)]
        return [message] if self.random.random() < 0.2 else []


@dataclass
class Replayer(_Seeded):
    """Sends old messages again, and passes its own records off as other members'."""

    _past: list[Message] = field(default_factory=list)

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        self._past.append(message)
        old = self.random.choice(self._past)
        if isinstance(old, Gossip) and self.random.random() < 0.2:
            old = Gossip(replace(old.record, signer=self.random.choice(list(core.chain.members))))
        return [message, old]


class Flooder(_Seeded):
    """Adds votes for heights and rounds far in the future."""

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        height = core.chain.next_height + self.random.choice([0, 0, 1, 2, 10**6])
        round = self.random.choice([1, 2, 3, self.random.randrange(10**9)])
        vote = Vote(height, round, self.random.choice(STEPS), self.random.randbytes(32))
        return [message, _gossip(core, vote)]


LIARS = (Equivocator, Forger, Censor, Withholder, Replayer, Flooder)
