"""What the blocks so far add up to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from bqfl.ledger.codec import Data, Hash, Name, sha256
from bqfl.ledger.election import elect
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.members import Member, get_faulty_max, get_quorum
from bqfl.ledger.records import Election


class Moments(Data, frozen=True):
    """Adam's state. Vectors are float64; the powers are running products, as `pow` may vary."""

    first: bytes
    second: bytes
    beta1_power: float
    beta2_power: float


class State(Data, frozen=True):
    height: int
    head: Hash
    members: tuple[Member, ...]
    parameters: bytes
    moments: Moments | None = None
    epoch: int = 0  # changes of members so far
    round: int = 0  # training rounds finished
    attempt: int = 0  # tries at this round that ended in refusals
    idle_blocks: int = 0  # blocks in a row that left the model as it was
    held_classes: tuple[int, ...] = ()  # by the updates last accepted
    reputations: dict[Name, int] = {}
    contributors: tuple[Name, ...] = ()  # whose updates the model keeps, if it keeps them
    transfers_made: dict[Name, int] = {}
    slashed_for: dict[Name, int] = {}  # the height of each member's latest punished offence


@dataclass(frozen=True)
class Chain:
    """A genesis and a state, and what follows from them for the next block."""

    genesis: Genesis
    state: State

    @classmethod
    def start(cls, genesis: Genesis) -> Self:
        return cls(genesis, State(0, genesis.hash, genesis.members, genesis.parameters))

    @property
    def next_height(self) -> int:
        return self.state.height + 1

    @property
    def is_finished(self) -> bool:
        return self.state.round >= self.genesis.task.rounds

    @cached_property
    def model_hash(self) -> Hash:
        return sha256(self.state.parameters)

    @cached_property
    def admitted(self) -> dict[Name, Member]:
        """The members, and the observers."""
        return {member.name: member for member in self.state.members}

    @cached_property
    def members(self) -> dict[Name, Member]:
        return {member.name: member for member in self.state.members if member.is_voter}

    @cached_property
    def workers(self) -> tuple[Name, ...]:
        return tuple(member.name for member in self.state.members if member.role == "worker")

    @cached_property
    def faulty_max(self) -> int:
        return get_faulty_max(len(self.members), self.genesis.byzantine)

    @cached_property
    def quorum(self) -> int:
        return get_quorum(len(self.members), self.faulty_max)

    @property
    def updates_min(self) -> int:
        """With fewer accepted updates, liars alone could move the model."""
        return min(self.faulty_max + 1, len(self.workers))

    @cached_property
    def election(self) -> Election:
        members, validators = list(self.members.values()), 2 * self.faulty_max + 1
        return elect(members, validators, self.genesis.task.seed, self.next_height)

    def get_proposer(self, round: int) -> Name:
        return self.election.proposers[round % len(self.election.proposers)]
