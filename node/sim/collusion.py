"""Liars that act as one. They share a plan, see every member's state, and tell each another story.

One `Conspiracy` stands in for every liar's `distort`, so what a peer is told depends on the peer
and never on which liar speaks.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec.structs import replace

from bqfl.ledger.blocks import NO_TRANSACTIONS, Contents, mine
from bqfl.ledger.codec import BlobId, Hash, Name, sha256
from bqfl.ledger.records import Header, Proposal, Seal, Transfer, Update, Vote
from bqfl.ledger.signing import read
from bqfl.node.attacks.liars import _get_own_record, _gossip
from bqfl.node.core.machine import Core
from bqfl.node.core.wire import (
    Backlog,
    Blob,
    Blocks,
    Certificate,
    Gossip,
    Message,
    Offer,
    Recalled,
    Sealed,
    Status,
)
from bqfl.node.sim.world import World


class Tactic(ABC):
    def __init__(self, world: World) -> None:
        self.world = world

    @abstractmethod
    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]: ...

    def get_honest(self, core: Core) -> list[Name]:
        """In the order in which they would propose."""
        return [n for n in core.chain.election.proposers if n not in self.world.checker.liars]


def _is_help(core: Core, message: Message) -> bool:
    """Whether it would tell a peer what the others have seen."""
    is_relayed = isinstance(message, Gossip) and message.record.signer != core.context.me
    return is_relayed or isinstance(message, Certificate)


def _mine_afresh(core: Core, proposal: Proposal, contents: Contents) -> Proposal:
    block = mine(core.chain, core.context.signer, proposal.round, contents).block
    return replace(proposal, header=block.header, prevotes=())


class SplitVotes(Tactic):
    """Keeps two camps of honest members locked on different blocks.

    A camp sees a quorum of prevotes only for its own member's proposal, and the liars precommit
    nothing. Unless that quorum reaches the other camp by some other way, no block ever commits.
    """

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        record, chain = _get_own_record(core, message), core.chain
        if _is_help(core, message):
            return []
        if not isinstance(record, Proposal | Vote) or peer in self.world.checker.liars:
            return [message]
        if record.height != chain.next_height:
            return []
        honest, f = self.get_honest(core), chain.faulty_max
        camps = [honest[1 : 2 * f : 2], honest[0 : 2 * f : 2]]
        if isinstance(record, Proposal):
            if record.round:
                return []
            if peer in honest[chain.quorum - f :]:  # too few honest prevotes are left for a quorum
                broken = replace(read(record.header, Header), model_hash=sha256())
                record = replace(record, header=core.context.signer.sign(broken).signed)
            return [_gossip(core, record)]
        proposer = chain.get_proposer(record.round)
        told = next((camp for camp in camps if proposer in camp), [] if record.round else camps[0])
        is_told = record.step == "prevote" and peer in told
        block = core.height.agreement.consensus.get_proposed(record.round) if is_told else None
        return [_gossip(core, replace(record, block=block))]


class TwoFaces(Tactic):
    """Tries for a fork: proposes new blocks in spite of locks, and backs each for only some peers.

    Which peers see a vote is drawn afresh for each step of each round.
    """

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._salt = world.random.randbytes(8)
        self._blocks: dict[tuple[int, int], Hash] = {}  # that a liar proposed, by height and round

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        record, chain = _get_own_record(core, message), core.chain
        if _is_help(core, message):
            return []
        if not isinstance(record, Proposal | Vote) or record.height != chain.next_height:
            return [message]
        key = record.height, record.round
        if isinstance(record, Proposal):
            if record.prevotes:
                contents = Contents(*core.height.collection.get_contents(), core.pool.get_ready())
                record = _mine_afresh(core, record, contents)
            self._blocks[key] = record.header.digest()
            is_shown = record.round or self._flip(peer, *key) or self._flip(peer, *key, "again")
            return [_gossip(core, record)] if is_shown else []
        block = self._blocks.get(key) or core.height.agreement.consensus.get_proposed(record.round)
        is_backed = self._flip(peer, *key, record.step) and (
            record.step == "prevote" or record.round > 0
        )
        return [_gossip(core, replace(record, block=block if is_backed else None))]

    def _flip(self, *key: object) -> bool:
        return sha256(self._salt, repr(key).encode())[0] % 2 == 0


class Stonewall(Tactic):
    """Mines and backs blocks with no transactions, and passes none on."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._proposals: dict[tuple[int, int], Proposal] = {}

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        if isinstance(message, Status):
            return [replace(message, backlog=Backlog())]
        record = _get_own_record(core, message)
        if not isinstance(record, Proposal | Vote) or record.height != core.chain.next_height:
            return [message]
        key = record.height, record.round
        if isinstance(record, Proposal) and not record.prevotes and key not in self._proposals:
            contents = Contents(*core.height.collection.get_contents(), NO_TRANSACTIONS)
            self._proposals[key] = _mine_afresh(core, record, contents)
        if key not in self._proposals:
            return [message]
        if isinstance(record, Proposal):
            return [_gossip(core, self._proposals[key])]
        return [_gossip(core, replace(record, block=self._proposals[key].header.digest()))]


class Filibuster(Tactic):
    """Always has another transfer that needs a block, and promises updates that never come."""

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        if isinstance(_get_own_record(core, message), Update):
            return []
        if not isinstance(message, Status) or not core.context.is_member:
            return [message]
        sequence = core.chain.state.transfers_made.get(core.context.me, 0)
        transfer = core.context.signer.sign(Transfer(sequence, self.get_honest(core)[0], 1))
        return [replace(message, transfer=transfer.signed)]


class Gaslight(Tactic):
    """Denies having seen what a peer has forgotten, and claims forks that there are not."""

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        match message:
            case Recalled():
                return [replace(message, records=(), height=0)]
            case Status(head=bytes()):
                return [replace(message, head=sha256())]
            case Sealed(seal):
                header = replace(read(seal.header, Header), model_hash=sha256())
                signer, round = core.context.signer, read(seal.precommits[0], Vote).round
                forged = signer.sign(header)
                vote = Vote(header.height, round, "precommit", forged.digest)
                precommits = (signer.sign(vote).signed, *seal.precommits[1:])
                return [Sealed(Seal(forged.signed, precommits))]
        return [message]


class FalseSnapshots(Tactic):
    """Offers snapshots that make it rich, leaves out changes, and serves altered plans."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._forged: dict[Name, bytes] = {}  # on offer to each peer

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        dice = self.world.random
        match message:
            case Status():
                first_height = dice.choice([1, message.height + 3])
                boast = replace(message, height=message.height + 3, first_height=first_height)
                return [boast, Blob(self._forged.pop(peer))] if peer in self._forged else [boast]
            case Blob(content):
                return [Blob(content[:-1] + b"?")]
            case Offer(changes) if dice.random() < 0.3:
                return [replace(message, changes=changes[1:])]
            case Blocks() | Offer():
                return [self._forge(core, peer)]
        return [message]

    def _forge(self, core: Core, peer: Name) -> Offer:
        """Every liar signs, and the honest precommits of the real block make up the number."""
        context, state = core.context, core.chain.state
        changes = tuple(context.member_history.changes)
        if (seal := context.archive.get_seal(state.height)) is None:
            return Offer(changes, None)
        members = tuple(
            replace(m, stake=10**9) if m.name == context.me else m for m in state.members
        )
        self._forged[peer] = forged = replace(state, members=members).to_snapshot()
        header = context.signer.sign(replace(read(seal.header, Header), state=BlobId.of(forged)))
        vote = replace(read(seal.precommits[0], Vote), block=header.digest)
        liars = [self.world.processes[name].signer for name in sorted(self.world.checker.liars)]
        precommits = {signed.signer: signed for signed in seal.precommits}
        precommits |= {liar.name: liar.sign(vote).signed for liar in liars}
        return Offer(changes, Seal(header.signed, tuple(precommits.values())))


class Conspiracy:
    """Makes liars of some members, who all apply the same tactics in turn."""

    def __init__(
        self, world: World, names: Sequence[Name], tactics: Sequence[type[Tactic]]
    ) -> None:
        self._tactics = [tactic(world) for tactic in tactics]
        for name in names:
            world.processes[name].liar = self
            world.checker.liars.add(name)

    def distort(self, core: Core, peer: Name, message: Message) -> list[Message]:
        messages = [message]
        for tactic in self._tactics:
            messages = [lie for each in messages for lie in tactic.distort(core, peer, each)]
        return messages
