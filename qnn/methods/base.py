"""What a method is. Users subclass these, and so does every shipped method. See docs/methods.md.

A method's settings are its annotated fields. It is frozen, since each member makes its own copy.
Nothing here loads JAX, so that a method can be named and checked quickly.
"""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from bqfl.qnn.arrays import Array
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError

if TYPE_CHECKING:
    from bqfl.qnn.methods.roles import Attacker, Validator, Worker


class State(Protocol):
    """Arrays by name, kept from round to round. Each is 0 until it is first set."""

    def __getitem__(self, name: str, /) -> Any: ...

    def __setitem__(self, name: str, value: Any, /) -> None: ...


class Shared(NamedTuple):
    """What every member knows as a round begins."""

    parameters: Array  # the model
    first_parameters: Array  # that the task began with
    state: State  # which only the chain's step may set
    round: int  # finished so far
    rounds: int
    learning_rate: float
    local_steps: int  # 0 if the task counts local epochs
    angle_count: int  # the first parameters are a circuit's angles


class Update(NamedTuple):
    """What one worker sends."""

    values: Array
    label_counts: Array  # its samples of each class, by its own word


class Score(NamedTuple):
    """A validator's opinion of one update."""

    quality: float  # from -1 (harmful) to 1 (just as expected)
    expected_norm: float | None = None  # the length that the update should have


class Updates(NamedTuple):
    """A round's accepted updates. Each array has a row for each, in their workers' name order."""

    combined: Array  # one vector for them all: their weighted mean, or what the defence makes
    values: Array
    label_counts: Array
    weights: Array  # declared samples, up to three times the median
    scores: Array
    expected_norms: Array  # infinite where validators gave none
    count: int  # type: ignore[assignment]
    worker_count: int  # that the chain has, whether they sent or not
    faulty_max: int  # members that may lie


class Method(Struct, frozen=True, forbid_unknown_fields=True):
    """A strategy, a defence or an attack."""

    def overrides(self, base: type[Method], *names: str) -> bool:
        """Whether any of those functions is another than `base` has."""
        return any(getattr(type(self), name) is not getattr(base, name) for name in names)


class Strategy(Method, frozen=True):
    """How a worker trains, how its update is judged, and how the chain takes a step."""

    defaults: ClassVar[dict[str, Any]] = {}  # for the task's settings, such as `rounds`
    trains_locally: ClassVar[bool] = True  # on many batches a round; if not, on one
    has_plain_loss: ClassVar[bool] = False  # see `Worker.gradient`
    keeps_each_model: ClassVar[bool] = False  # in place of a step, the chain keeps every update
    # An update passes if its quality, and its worker's running mean, are at least these.
    quality_min: ClassVar[float] = -0.15
    reputation_min: ClassVar[float] = -0.1

    def get_origin(self, shared: Shared) -> Array:
        """What a worker that did no work would send. Its size is that of every update."""
        return np.zeros_like(shared.parameters)

    def train(self, worker: Worker, shared: Shared) -> Array:
        """Runs on each worker, and returns its update."""
        raise LearningError("a strategy needs `train(self, worker, shared)`; define it")

    def score(self, validator: Validator, shared: Shared, update: Update) -> Score:
        """Runs on each validator."""
        raise LearningError(
            "the defence asks the strategy to `score(self, validator, shared, update)`; define "
            "it, subclass Grad or FedAvg, or use --defence none"
        )

    def step(self, shared: Shared, updates: Updates) -> Array:
        """Returns the next model. It runs once, at set-up, on stand-ins for the arrays, and every
        member then repeats what it did to them."""
        raise LearningError("a strategy needs `step(self, shared, updates)`; define it")


class Defence(Method, frozen=True):
    """Passes every update, and takes their weighted mean. A subclass may score and combine them."""

    def score(self, validator: Validator, shared: Shared, update: Update) -> Score:
        """Runs on each validator."""
        return Score(1.0)

    def combine(self, shared: Shared, updates: Updates) -> Array:
        """Part of the chain's step. Here `values` have the strategy's origin taken off."""
        return updates.combined


class Attack(Method, frozen=True):
    """What a hostile member does otherwise than an honest one. By itself it does nothing."""

    def corrupt(self, samples: Samples, reference: Samples) -> Samples:
        """Returns what a worker trains on in place of its own samples. None are encoded yet."""
        return samples

    def tamper(self, attacker: Attacker, shared: Shared, work: Array) -> Array | Update:
        """`work` is the trained update less the strategy's origin. Returns what to send instead,
        as an `Update` to lie about the label counts too."""
        return work

    def misjudge(self, quality: float) -> float:
        """Returns what a validator says of an update that it found to have that quality."""
        return quality
