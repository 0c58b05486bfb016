"""A task small enough to run ten thousand times: walk some parameters towards a target."""

import functools
import math
import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from bqfl.ledger.aggregation.program import Program
from bqfl.ledger.aggregation.tracing import TracedState, trace
from bqfl.ledger.codec import Name, encode, pack_vector, sha256, unpack_vector
from bqfl.ledger.genesis import (
    CHAIN_FORMAT,
    SCORE_MAX,
    Adam,
    Genesis,
    Plan,
    RewardSchedule,
    Screening,
    Task,
)
from bqfl.ledger.keys import Identity
from bqfl.ledger.members import Member, Role
from bqfl.ledger.records import UpdateScore
from bqfl.node.core.jobs import ScoreJob, Trained, TrainJob

_TARGET = np.array([100.0, -200.0, 300.0, -400.0])
_STAKE = 10_000


def get_identity(name: Name) -> Identity:
    return Identity(sha256(b"simulated", name.encode()))


def get_member(name: Name, role: Role) -> Member:
    identity = get_identity(name)
    return Member(name, role, identity.signing_key, identity.link_key, _STAKE)


def make_genesis(
    workers: int = 7,
    miners: int = 2,
    byzantine: int | None = None,
    rounds: int = 10_000,
    seed: int = 0,
    size: int = len(_TARGET),
    rules: int = CHAIN_FORMAT,
    has_program: bool = False,
) -> Genesis:
    members = [get_member(f"worker-{index}", "worker") for index in range(workers)]
    members += [get_member(f"miner-{index}", "miner") for index in range(miners)]
    task = Task(
        rounds,
        seed,
        class_count=2,
        aggregation=_make_program(size) if has_program else Adam(0.01, 0.05, 0.9, 0.99),
        screening=Screening(0, 100, 8, None, 3),
        pay=RewardSchedule(update=4, verdict=2, block=6, refusal_penalty=8, slash_percent=50),
        reference_hash=sha256(),
        learning=b"",
    )
    members.sort(key=lambda member: member.name)
    return Genesis(rules, tuple(members), byzantine, task, bytes(4 * size))


def make_plan(genesis: Genesis, rounds: int = 10_000, size: int = 2 * len(_TARGET)) -> bytes:
    """Of a later task on that chain."""
    task = replace(genesis.task, rounds=rounds, aggregation=_make_program(size))
    return encode(Plan(task, pack_vector(np.ones(size))))


@functools.cache
def _make_program(size: int) -> Program:
    """A step with momentum, so that a state has to survive all that a model does."""

    def step(given: Mapping[str, Any], state: TracedState) -> Any:
        gradient = np.average(given["values"], axis=0, weights=given["weights"])
        mean = state["mean"] = 0.9 * state["mean"] + 0.1 * gradient
        return given["parameters"] - 0.01 * mean / (1 + abs(mean))

    return trace(step, size, size, class_count=2)


def _get_gradient(parameters: bytes) -> NDArray[Any]:
    values = unpack_vector(parameters)
    return np.asarray(values - np.repeat(_TARGET, len(values) // len(_TARGET)))


class ToyLearner(NamedTuple):
    """Sends a noisy gradient towards the target, and passes any update that points downhill."""

    name: Name
    releases_max: float = math.inf

    def train(self, job: TrainJob) -> Trained:
        noise = random.Random(f"{self.name} {job.attempt}").gauss(0, 10)
        gradient = _get_gradient(job.parameters) + noise
        return Trained(job.attempt, pack_vector(gradient), (5, 5), loss=1.0)

    def score(self, job: ScoreJob) -> UpdateScore:
        expected = _get_gradient(job.parameters)
        is_downhill = expected @ unpack_vector(job.update.values) > 0
        return UpdateScore(job.digest, SCORE_MAX if is_downhill else -SCORE_MAX, None)

    def appraise(self, parameters: bytes) -> str:
        return f"{np.linalg.norm(_get_gradient(parameters)):.1f} from the target"

    def get_epsilon(self, releases: int) -> None:
        return None
