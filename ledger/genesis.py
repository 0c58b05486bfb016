"""Genesis fixes the first members and the first task. A task holds every constant of its rules."""

import functools
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from bqfl.ledger.aggregation.program import Program, check_program
from bqfl.ledger.codec import Count, Data, Hash, encode, sha256, unpack_vector
from bqfl.ledger.errors import require
from bqfl.ledger.members import Member, check_members

CHAIN_FORMAT = 2  # a genesis of format k starts under version k of the rules
SCORE_MAX = 1000

Score = Annotated[int, Meta(ge=-SCORE_MAX, le=SCORE_MAX)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Combination = Literal["mean", "median", "trimmed-mean", "multi-krum"]


class Average(Data, frozen=True, tag="average"):
    """Of release 0.2.0: updates are parameters, and the new model is their weighted mean."""


class PerWorkerModels(Data, frozen=True, tag="keep"):
    """The model is each worker's latest update in a row, with its weight as the first value."""


class Adam(Data, frozen=True, tag="adam"):
    """Of release 0.2.0: updates are gradients, and their weighted mean drives one Adam step."""

    rate: Positive
    final_rate_share: Fraction  # the rate falls in a straight line to this share
    beta1: Fraction
    beta2: Fraction


class Screening(Data, frozen=True):
    """What an update must score, and how much it may weigh. A `Program` does its own clipping and
    combining, so only `Average` and `Adam` heed `norm_multiple_max` and `combination`."""

    score_min: Score
    reputation_min: Score
    reputation_memory: Annotated[int, Meta(ge=1)]  # a score moves reputation by 1 / this
    norm_multiple_max: Positive | None  # of the expected or the median norm; None for no clipping
    weight_multiple_max: Annotated[int, Meta(ge=1)]  # of the median weight
    combination: Combination = "mean"


class RewardSchedule(Data, frozen=True):
    update: Count
    verdict: Count
    block: Count
    refusal_penalty: Count
    slash_percent: Annotated[int, Meta(ge=0, le=100)]  # of the stake, for signing twice


class Task(Data, frozen=True):
    rounds: Count
    seed: Count
    class_count: Count
    aggregation: Program | PerWorkerModels | Average | Adam
    screening: Screening
    pay: RewardSchedule
    reference_hash: Hash
    learning: bytes  # says how to train and score; opaque to the ledger


class Plan(Data, frozen=True):
    """A task and the model that it starts from."""

    task: Task
    parameters: bytes

    @property
    def update_bytes(self) -> int:
        aggregation = self.task.aggregation
        if isinstance(aggregation, Program):
            return 4 * aggregation.update_size
        return len(self.parameters)


class Genesis(Data, frozen=True, dict=True):
    format: int
    members: tuple[Member, ...]
    byzantine: Count | None  # None follows the number of members
    task: Task
    parameters: bytes

    @functools.cached_property
    def hash(self) -> Hash:
        return sha256(b"bqfl genesis", encode(self))

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan(self.task, self.parameters)

    @property
    def members_max(self) -> int:
        """Bounds the size of a block, and so of every message, for the chain's whole life."""
        return max(32, 2 * len(self.members))


def get_stake_min(pay: RewardSchedule, member_count: int) -> int:
    """Ten times the most that a block pays, so that early luck does not snowball."""
    return 10 * (pay.block + member_count * (pay.update + pay.verdict))


def check_first_stake(genesis: Genesis, member: Member) -> None:
    stake_min = get_stake_min(genesis.task.pay, len(genesis.members))
    is_enough = member.stake >= stake_min or not member.is_voter
    require(is_enough, f"{member.name} needs a stake of {stake_min} or more")


def check_genesis(genesis: Genesis) -> None:
    require(
        1 <= genesis.format <= CHAIN_FORMAT,
        f"the chain has format {genesis.format}, and this release reads {CHAIN_FORMAT}; upgrade",
    )
    check_members(genesis.members, genesis.byzantine)
    for member in genesis.members:
        check_first_stake(genesis, member)
    check_plan(genesis.plan)


def check_plan(plan: Plan) -> None:
    require(len(plan.parameters) % 4 == 0, "the parameters are not whole float32 values")
    require(
        np.isfinite(unpack_vector(plan.parameters)).all(), "the first parameters are not finite"
    )
    if isinstance(plan.task.aggregation, Program):
        check_program(plan.task.aggregation, len(plan.parameters) // 4, plan.task.class_count)
