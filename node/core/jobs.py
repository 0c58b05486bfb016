"""The slow work that the core hands out, and the learner that does it."""

from typing import NamedTuple, Protocol, Self

from bqfl.ledger.codec import Hash
from bqfl.ledger.records import Update, UpdateScore
from bqfl.ledger.state import Chain


class Attempt(NamedTuple):
    """Seeds training. It leaves out the height, which depends on timing."""

    round: int
    attempt: int


class Progress(NamedTuple):
    """Where the task stands, apart from its model."""

    round: int = 0
    rounds: int = 1
    step_state: dict[str, bytes] = {}

    @classmethod
    def of(cls, chain: Chain) -> Self:
        return cls(chain.state.round, chain.task.rounds, chain.state.step_state)


class TrainJob(NamedTuple):
    attempt: Attempt
    parameters: bytes
    held_classes: tuple[int, ...]
    memory: bytes
    progress: Progress = Progress()

    @classmethod
    def of(cls, chain: Chain, memory: bytes) -> Self:
        state = chain.state
        attempt = Attempt(state.round, state.attempt)
        return cls(attempt, state.parameters, state.held_classes, memory, Progress.of(chain))


class Trained(NamedTuple):
    attempt: Attempt
    values: bytes
    label_counts: tuple[int, ...]
    loss: float
    memory: bytes = b""


class ScoreJob(NamedTuple):
    digest: Hash
    update: Update
    parameters: bytes
    held_classes: tuple[int, ...]
    earlier: tuple[bytes, ...] = ()  # the values of other workers' updates that it could copy
    own_last: bytes | None = None  # the values of its worker's last update, if that was accepted
    attempt: int = 0  # tries at this round that ended in refusals
    progress: Progress = Progress()


Job = TrainJob | ScoreJob


class Learner(Protocol):
    """Given the same job, a learner gives the same answer."""

    @property
    def releases_max(self) -> float:
        """The updates in this task that a privacy budget pays for."""
        ...

    def train(self, job: TrainJob) -> Trained: ...

    def score(self, job: ScoreJob) -> UpdateScore: ...


class LoadedLearner(Learner, Protocol):
    """What a real process needs of a learner besides."""

    def warm_up(self) -> None: ...

    def appraise(self, parameters: bytes) -> str:
        """A few words on how good a model is."""
        ...

    def get_epsilon(self, releases: int) -> float | None:
        """The privacy spent on that many updates, if there is a budget."""
        ...


def run_job(learner: Learner, job: Job) -> Trained | UpdateScore:
    return learner.train(job) if isinstance(job, TrainJob) else learner.score(job)
