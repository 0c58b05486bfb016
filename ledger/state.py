"""What the blocks so far add up to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from msgspec.structs import replace

from bqfl.ledger.codec import BlobId, Data, GetBlob, Hash, Name, decode, encode, sha256
from bqfl.ledger.election import elect
from bqfl.ledger.errors import RuleError
from bqfl.ledger.genesis import Genesis, Plan, Task
from bqfl.ledger.members import Member, get_faulty_max, get_quorum
from bqfl.ledger.records import Election


class Moments(Data, frozen=True):
    """The state of 0.2.0's `Adam`. Vectors are float64, and the powers are running products."""

    first: bytes
    second: bytes
    beta1_power: float
    beta2_power: float


class EndedTask(Data, frozen=True):
    """How a task stood when the next one took its place."""

    height: int  # of its last block, which holds the approvals of the next
    round: int
    rounds: int  # that it was to have
    model: BlobId
    contributors: tuple[Name, ...]
    next_plan: BlobId


class State(Data, frozen=True):
    """All that the rules need to know of earlier blocks, apart from the current task's plan."""

    height: int
    head: Hash
    members: tuple[Member, ...]
    parameters: bytes
    moments: Moments | None = None
    epoch: int = 0  # approved changes so far
    round: int = 0  # training rounds finished, in the current task
    attempt: int = 0  # tries at this round that ended in refusals
    idle_blocks: int = 0  # blocks in a row that left the model as it was
    held_classes: tuple[int, ...] = ()  # by the updates last accepted
    reputations: dict[Name, int] = {}
    contributors: tuple[Name, ...] = ()  # whose updates the model keeps, if it keeps them
    transfers_made: dict[Name, int] = {}
    slashed_for: dict[Name, int] = {}  # the height of each member's latest punished offence
    rules: int = 1  # the version that the next block follows
    rounds: int | None = None  # of the current task, if a quorum has lengthened it
    ended_tasks: tuple[EndedTask, ...] = ()
    step_state: dict[str, bytes] = {}  # what the task's program keeps, as float64
    has_step_failed: bool = False  # in the last try at this round, by giving no finite model

    @property
    def task_number(self) -> int:
        return len(self.ended_tasks) + 1

    @property
    def task_began_at(self) -> int:
        """The height before the current task's first block."""
        return self.ended_tasks[-1].height if self.ended_tasks else 0

    @property
    def plan_id(self) -> BlobId | None:
        """None for the first task, whose plan is in genesis."""
        return self.ended_tasks[-1].next_plan if self.ended_tasks else None

    def to_snapshot(self) -> bytes:
        """Without the head, since the head's own header commits to these bytes."""
        return encode(replace(self, head=bytes(32)))


class MissingPlan(RuleError):
    """The block or state may well be sound, but we lack the plan that it names."""

    def __init__(self, plan: BlobId) -> None:
        super().__init__(f"the plan {plan.digest.hex()[:16]} of the next task is missing")
        self.plan = plan


def read_plan(plan: BlobId, get_blob: GetBlob) -> Plan:
    if (content := get_blob(plan)) is None or BlobId.of(content) != plan:
        raise MissingPlan(plan)
    found: Plan = decode(content, Plan)
    return found


@dataclass(frozen=True)
class Chain:
    """A genesis, a state and its task's plan, and what follows from them for the next block."""

    genesis: Genesis
    state: State
    plan: Plan

    @classmethod
    def start(cls, genesis: Genesis) -> Self:
        state = State(0, genesis.hash, genesis.members, genesis.parameters, rules=genesis.format)
        return cls(genesis, state, genesis.plan)

    @classmethod
    def load(cls, genesis: Genesis, state: State, get_blob: GetBlob) -> Self:
        plan = read_plan(state.plan_id, get_blob) if state.plan_id else genesis.plan
        return cls(genesis, state, plan)

    def with_state(self, state: State) -> Chain:
        """For another state of the same task."""
        return Chain(self.genesis, state, self.plan)

    @cached_property
    def task(self) -> Task:
        return replace(self.plan.task, rounds=self.state.rounds or self.plan.task.rounds)

    @property
    def next_height(self) -> int:
        return self.state.height + 1

    @property
    def is_finished(self) -> bool:
        return self.state.round >= self.task.rounds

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
        return elect(
            members, validators, self.genesis.task.seed, self.next_height, self.state.rules
        )

    def get_proposer(self, round: int) -> Name:
        return self.election.proposers[round % len(self.election.proposers)]
