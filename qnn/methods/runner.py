"""Runs a task's strategy and defence for one member, and checks what a user's code gives back."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

import numpy as np

from bqfl.qnn.arrays import Array, Floats, Mask
from bqfl.qnn.errors import LearningError
from bqfl.qnn.methods.base import Defence, Score, Shared, State, Strategy, Update, Updates
from bqfl.qnn.methods.catalogue import Loaded, load
from bqfl.qnn.methods.memory import pack_memory, unpack_memory
from bqfl.qnn.methods.roles import Site, Validator, Worker
from bqfl.qnn.spec import Spec
from bqfl.qnn.user_code import Code, blaming


class Contribution(NamedTuple):
    """What a worker's round of training gives. All but `memory` goes into its update."""

    values: Floats
    label_counts: Array
    loss: float
    memory: bytes = b""  # private state that the worker's next round starts from


class Methods(NamedTuple):
    """A task's two methods."""

    strategy: Loaded[Strategy]
    defence: Loaded[Defence]

    @classmethod
    def of(cls, spec: Spec, code: Code) -> Self:
        strategy, defence = spec.methods.values()
        return cls(
            load(Strategy, strategy, code.get("strategy")),
            load(Defence, defence, code.get("defence")),
        )

    def take_step(self, shared: Shared, updates: Updates) -> Array:
        """The chain's whole step: the defence combines, and the strategy goes on from there."""
        origin = self.strategy.method.get_origin(shared)
        work = updates.values - origin
        mean = np.average(work, axis=0, weights=updates.weights)
        owners: dict[str, str] = {}
        combined = self.defence.method.combine(
            shared._replace(state=_OwnedState(shared.state, owners, "defence")),
            updates._replace(values=work, combined=mean),
        )
        if np.ndim(combined) != 1 or len(combined) != len(origin):
            raise LearningError(
                f"`combine` must give one vector of {len(origin)} values; reduce along axis 0"
            )
        return self.strategy.method.step(
            shared._replace(state=_OwnedState(shared.state, owners, "strategy")),
            updates._replace(combined=origin + combined),
        )


class _OwnedState:
    """One method's way to the state, so that two that chose the same name do not mix values."""

    def __init__(self, state: State, owners: dict[str, str], owner: str) -> None:
        self._state, self._owners, self._owner = state, owners, owner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    def __iter__(self) -> Any:
        return self.__getattr__("__iter__")()

    def __getitem__(self, name: str) -> Any:
        return self._state[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._state[name] = value
        if self._owners.setdefault(name, self._owner) != self._owner:
            raise LearningError(f"the defence and the strategy both set {name!r}; rename one")


def guard(problem: str, *methods: Loaded[Any]) -> AbstractContextManager[None]:
    """Names the line of a user's method that raises. A fault of ours keeps its traceback."""
    own = [each.file.origin for each in methods if each.file]
    return blaming(own[0], problem) if own else nullcontext()


def check_update(values: object, size: int) -> Floats:
    if values is None:
        raise LearningError("the method returns nothing; return the update")
    with np.errstate(over="ignore"):
        vector = np.asarray(values).astype(np.float32, casting="same_kind")
    if vector.shape != (size,):
        raise LearningError(
            f"the update has shape {vector.shape}, where `get_origin` has {size} values; make "
            "them agree"
        )
    if not np.isfinite(vector).all():
        raise LearningError("the update is not finite; look for 0 / 0, or lower the learning rate")
    return vector


class Runner:
    """One member's methods, with its model and samples.

    `held` marks the classes that the last accepted updates had, and none at the start.
    """

    def __init__(self, methods: Methods, site: Site, first_parameters: Floats) -> None:
        self.site = site
        self.methods = methods
        self._first_parameters = first_parameters

    def share(
        self,
        parameters: Array,
        round: int = 0,
        rounds: int = 1,
        state: Mapping[str, Array] | State | None = None,
    ) -> Shared:
        spec, angle_count = self.site.spec, self.site.model.network.angle_count
        kept: Any = defaultdict(float) if state is None else state
        return Shared(
            *(parameters, self._first_parameters, kept, round, rounds),
            *(spec.learning_rate, spec.local_steps, angle_count),
        )

    def get_origin(self, shared: Shared) -> Floats:
        with guard("`get_origin` fails", self.methods.strategy):
            origin = np.asarray(self.site.strategy.get_origin(shared), np.float32)
            return check_update(origin, origin.size)

    def warm_up(self, trains: bool) -> None:
        """Compiles what scoring needs, and what training does."""
        site, shared = self.site, self.share(self._first_parameters)
        first_class = np.arange(site.model.class_count) == 0
        update = Update(self.get_origin(shared) + np.float32(0.01), first_class.astype(int))
        if not any(each.file for each in self.methods):  # a user's may not expect such junk
            self.score(shared, first_class, update)
        if trains:
            parameters = site.model.network.initialise(0)
            site.model.loss_and_gradient(
                parameters, *site.shard.take(slice(1)), padded_to=site.batch_size
            )

    def train(
        self, shared: Shared, held: Mask, memory: bytes, random: np.random.Generator
    ) -> Contribution:
        """Only the shard's owner can repeat `random`."""
        strategy, size = self.site.strategy, len(self.get_origin(shared))
        worker = Worker(self.site, held, unpack_memory(memory, strategy.keeps_each_model), random)
        with guard(f"training fails in round {shared.round + 1}", self.methods.strategy):
            values = check_update(strategy.train(worker, shared), size)
            if not math.isfinite(loss := statistics.fmean(worker.losses or [0])):
                raise LearningError("the loss is not finite; lower the learning rate")
            return Contribution(values, worker.label_counts, loss, pack_memory(worker.memory))

    def score(self, shared: Shared, held: Mask, update: Update) -> Score:
        """A hostile update may overflow, so whatever is no number counts as the worst."""
        problem = f"scoring fails in round {shared.round + 1}"
        with guard(problem, *reversed(self.methods)), np.errstate(all="ignore"):
            found: Any = self.methods.defence.method.score(
                Validator(self.site, held), shared, update
            )
            if not isinstance(found, Score):
                raise LearningError(f"`score` must return a Score, not a {type(found).__name__}")
            quality, norm = float(found.quality), found.expected_norm
            is_length = norm is not None and 0 <= float(norm) < math.inf
        return Score(
            min(quality, 1.0) if quality >= -1 else -1.0, float(norm or 0) if is_length else None
        )
