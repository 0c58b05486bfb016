"""A worker's privacy budget, over all the tasks of its chain.

A task's epsilon is the total for a sample. What earlier tasks spent follows from the chain, which
bounds their releases, and from a *use*: a small file that says with what noise a task trained on a
shard. Neither is in the store alone, so a rebuilt store forgets nothing.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from bqfl.ledger.codec import BlobId
from bqfl.ledger.genesis import Genesis, Plan
from bqfl.ledger.state import MissingPlan, State, read_plan
from bqfl.node.errors import NodeError
from bqfl.node.storage.files import make_folder, read_toml, write_toml, write_whole
from bqfl.node.storage.home import Home
from bqfl.node.storage.task_files import TaskFiles, get_spec, write_samples
from bqfl.qnn.arrays import Array
from bqfl.qnn.data.overlap import Rows, may_overlap
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import Spec

if TYPE_CHECKING:  # it takes a second to load, and most tasks have no budget
    from bqfl.qnn.methods.accounting import Accountant, Noise

_UNUSED = ".unused"


class TaskStart(NamedTuple):
    began_at: int  # the height before its first block
    plan_id: BlobId | None


def get_starts(state: State) -> list[TaskStart]:
    return [TaskStart(0, None), *(TaskStart(t.height, t.next_plan) for t in state.ended_tasks)]


class _Use(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`noise` is a sampling rate and a noise multiplier, if the task has a budget."""

    format: Literal[1]
    noise: tuple[Annotated[float, Meta(gt=0, le=1)], Annotated[float, Meta(gt=0)]] | None = None


class ShardUse(NamedTuple):
    """A shard that a task is about to train on."""

    accountant: Accountant | None  # None if the task has no budget
    path: Path

    def record(self) -> None:
        """Call before the first update is made."""
        make_folder(self.path.parent)
        write_toml(self.path, self.to_stored())

    def to_stored(self) -> _Use:
        return _Use(1, self.accountant.noise if self.accountant else None)


class Budget:
    """A home's part in one task, after its part in those before it."""

    def __init__(
        self,
        spec: Spec,
        files: TaskFiles | None = None,
        earlier: Sequence[Budget] = (),
        number: int = 0,
        blocks: float = math.inf,
    ) -> None:
        """A task that is only planned has no files. Only one that has ended has its `blocks`."""
        self.spec, self.number = spec, number
        self._files, self._earlier, self._blocks = files, earlier, blocks

    def get_accountant(self, shard: Samples) -> Accountant | None:
        """None for a task with no budget. Raises if the shard cannot keep to the task's."""
        if not (privacy := self.spec.privacy):
            return None
        from bqfl.qnn.methods.accounting import Accountant, get_sampling_rate

        rows = Rows.of(shard.inputs, self.spec)
        spent = add_up(self._earlier, rows)
        rate = get_sampling_rate(self.spec.batch_size, len(shard.labels))
        return Accountant(privacy, rate, spent, _get_noises(self._find_recorded_uses(rows)))

    def plan_use(self, shard: Samples) -> ShardUse:
        assert self._files
        return ShardUse(self.get_accountant(shard), _get_use_path(self._files, shard))

    def set_aside(self, shard: Samples) -> Path:
        """Keeps a shard that is being replaced, since later ones must be compared with it."""
        assert self._files
        path = _get_use_path(self._files, shard).with_suffix(".npz")
        make_folder(path.parent)
        write_samples(path, shard)
        return path

    def mark_unused(self, shard: Samples) -> None:
        """For a shard given to a task that has finished. A use that is recorded later counts."""
        assert self._files
        path = _get_use_path(self._files, shard).with_suffix(_UNUSED)
        make_folder(path.parent)
        write_whole(path, b"")

    def record_present_use(self) -> None:
        """Call before replacing the shard of a node that has run."""
        for _, use in self._find_unrecorded_use():
            use.record()

    def get_cost(self, rows: Rows) -> Array:
        """The most that this task can have cost any of those samples."""
        from bqfl.qnn.methods.accounting import FREE, get_cost

        if not (uses := self._find_uses(rows)):
            return FREE
        if not self.spec.privacy:
            raise LearningError(
                f"task {self.number} used these samples with no privacy budget, so no later task "
                "can promise them one; use only new samples, or a task without --epsilon"
            )
        # A worker releases at most one update for each block.
        return get_cost(_get_noises(uses), int(min(self.spec.privacy.releases, self._blocks)))

    def has_used(self, rows: Rows) -> bool:
        return bool(self._find_uses(rows))

    def read_shards(self) -> Iterator[Samples]:
        """The present one, and those that it replaced."""
        assert self._files
        paths = self._files.shard_path, *sorted(self._files.used_path.glob("[!.]*.npz"))
        return (Samples.load(path) for path in paths if path.exists())

    def read_reference(self) -> Samples | None:
        assert self._files
        return Samples.load(path) if (path := self._files.reference_path).exists() else None

    def _find_uses(self, rows: Rows) -> list[_Use]:
        unrecorded = self._find_unrecorded_use()
        assumed = [use.to_stored() for shard, use in unrecorded if self._may_hold(shard, rows)]
        return self._find_recorded_uses(rows) + assumed

    def _find_unrecorded_use(self) -> Iterator[tuple[Samples, ShardUse]]:
        """Of the present shard. An older release kept no record, and a backup may predate one."""
        if (files := self._files) and files.shard_path.exists():
            path = _get_use_path(files, shard := files.read_shard())
            if not (path.exists() or path.with_suffix(_UNUSED).exists()):
                with suppress(LearningError):  # then the node refused to train on it
                    yield shard, self.plan_use(shard)

    def _find_recorded_uses(self, rows: Rows) -> list[_Use]:
        """A shard that is gone cannot be shown to be another, so it counts."""
        if not (files := self._files):
            return []
        paths = set(files.used_path.glob("[!.]*.toml"))
        for shard in self.read_shards() if paths else ():
            if not self._may_hold(shard, rows):
                paths.discard(_get_use_path(files, shard))
        return [read_toml(path, _Use) for path in sorted(paths)]

    def _may_hold(self, shard: Samples, rows: Rows) -> bool:
        return may_overlap(Rows.of(shard.inputs, self.spec), rows)


def add_up(tasks: Sequence[Budget], rows: Rows) -> Array:
    """The most that any of those samples has spent. `tasks` are in order, and may be of many homes.

    A task's plan may know of more than these homes do: what was spent in other hands before it.
    """
    from bqfl.qnn.methods.accounting import FREE

    spent = FREE
    for _, parts in itertools.groupby(tasks, lambda task: task.number):
        costs = [(task.spec.privacy, task.get_cost(rows)) for task in parts]
        privacy, cost = costs[0][0], np.max([cost for _, cost in costs], axis=0)
        if privacy and privacy.spent and cost.any():
            spent = np.fmax(spent, privacy.spent)
        spent = spent + cost
    return spent


def read_budgets(
    home: Home, genesis: Genesis, starts: Sequence[TaskStart], last_blocks: float = math.inf
) -> list[Budget]:
    """For each of those tasks that the home has been given, in order."""
    budgets: list[Budget] = []
    counts = [after.began_at - start.began_at for start, after in itertools.pairwise(starts)]
    for number, (start, blocks) in enumerate(zip(starts, [*counts, last_blocks], strict=True), 1):
        if (files := home.get_task_files(number, start.plan_id)).path.exists():
            spec = get_spec(read_own_plan(home, genesis, start.plan_id).task)
            budgets.append(Budget(spec, files, tuple(budgets), number, blocks))
    return budgets


def read_own_plan(home: Home, genesis: Genesis, plan_id: BlobId | None) -> Plan:
    """From the home's files, so that it does not matter how far the store has got."""
    try:
        return read_plan(plan_id, home.read_plan) if plan_id else genesis.plan
    except MissingPlan as error:
        raise NodeError(
            f"{home.path} lacks the files of the task with plan {error.plan.digest.hex()[:16]}; "
            "run `bqfl task approve` on its proposal, or `bqfl join` on a fresh invitation"
        ) from error


def _get_use_path(files: TaskFiles, shard: Samples) -> Path:
    return files.used_path / f"{shard.digest().hex()[:16]}.toml"


def _get_noises(uses: Sequence[_Use]) -> list[Noise]:
    from bqfl.qnn.methods.accounting import Noise

    return [Noise(*use.noise) for use in uses if use.noise]
