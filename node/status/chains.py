"""Reads a stored chain, without disturbing the node that owns it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from bqfl.ledger.codec import BlobId
from bqfl.ledger.genesis import Genesis, Plan
from bqfl.ledger.records import Header
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain, read_plan
from bqfl.node.core.limits import BATCH_BLOCKS_MAX
from bqfl.node.errors import NodeError
from bqfl.node.status.comparison import check_agreement
from bqfl.node.status.report import Report, read_report
from bqfl.node.storage.home import Home, find_homes
from bqfl.node.storage.store import Store
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.spec import Spec

if TYPE_CHECKING:
    from bqfl.qnn.classifier import Classifier


class StoredChain:
    """A home's chain, seen as one of its tasks: the one named, or else the latest."""

    def __init__(self, home: Home, genesis: Genesis | None = None, task: int | None = None) -> None:
        self.home = home
        self.is_named = True  # by the user, and not picked from a folder of homes
        self.genesis = genesis or home.read_genesis()
        self.store = Store(home.store_path)
        self._state = state = self.store.get_state()
        self.task_number = state.task_number if task is None else task
        if not 1 <= self.task_number <= state.task_number:
            self.store.__exit__()
            raise NodeError(f"there is no task {task}; the chain has {state.task_number}, from 1")
        earlier = state.ended_tasks[: self.task_number - 1]
        self.began_at = earlier[-1].height if earlier else 0  # the height before its first block
        self.plan_id = earlier[-1].next_plan if earlier else None
        self.files = home.get_task_files(self.task_number, self.plan_id)

    @classmethod
    def longest(cls, path: Path, task: int | None = None) -> Self:
        """Refuses to choose between the sides of a fork."""
        homes = find_homes(path)
        check_agreement(homes)
        stored = cls(get_furthest(homes), task=task)
        stored.is_named = stored.home.path == path
        return stored

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.store.__exit__(*details)

    @property
    def has_own_shard(self) -> bool:
        """Whether the user named the home of a worker that has samples for the task."""
        return self.is_named and self.files.shard_path.exists()

    @functools.cached_property
    def plan(self) -> Plan:
        return read_plan(self.plan_id, self._get_blob) if self.plan_id else self.genesis.plan

    @functools.cached_property
    def spec(self) -> Spec:
        return get_spec(self.plan.task)

    @functools.cached_property
    def reference(self) -> Samples:
        return self.files.read_reference(self.plan.task)

    @functools.cached_property
    def classifier(self) -> Classifier:
        from bqfl.qnn.classifier import Classifier

        return Classifier(self.spec, self.reference, self.files.read_code(self.spec, ["circuit"]))

    def get_tip(self) -> Chain:
        """The chain's head, whichever task that is on."""
        return self.store.get_chain(self.genesis)

    def get_end(self) -> Chain:
        """As our task ended, or stands now. Of an ended one, the members are still the head's."""
        state = self.store.get_state()
        if state.task_number > self.task_number:
            ended = state.ended_tasks[self.task_number - 1]
            state = replace(
                state,
                height=ended.height,
                head=self.store.get_header(ended.height).digest(),
                parameters=self._get_blob(ended.model),
                round=ended.round,
                rounds=ended.rounds,
                contributors=ended.contributors,
                ended_tasks=state.ended_tasks[: self.task_number - 1],
            )
        return Chain(self.genesis, state, self.plan)

    def get_task_number(self, height: int) -> int:
        """Of the task that a block worked on."""
        if height > self._state.height:
            self._state = self.store.get_state()
        return 1 + sum(ended.height < height for ended in self._state.ended_tasks)

    def get_header(self, height: int) -> Header:
        return read(self.store.get_header(height), Header)

    def _get_blob(self, blob: BlobId) -> bytes:
        if (content := self.store.get_blob(blob)) is None:
            raise NodeError(
                f"{self.home.path} began from a snapshot, and has yet to fetch task "
                f"{self.task_number} from its peers; run its node, or use another home"
            )
        return content


def get_furthest(homes: Sequence[Home]) -> Home:
    """Of those at the head, the one that keeps the most."""
    reports = {home: read_report(home) for home in homes}
    best = max(homes, key=lambda home: (not reports[home].error, reports[home].height))
    if reports[best].error:
        best.read_genesis()  # names the better cure, if the home has not joined a chain yet
        raise NodeError(reports[best].error)
    level = [home for home in homes if _is_level(reports[home], reports[best])]
    return min(level, key=lambda home: (reports[home].first_height, -reports[home].height))


def _is_level(report: Report, best: Report) -> bool:
    """While blocks are being made, which running node is ahead is a matter of chance."""
    is_moving = report.responsive and not best.finished and report.task == best.task
    lag_max = BATCH_BLOCKS_MAX if is_moving else 0
    return not report.error and best.height - report.height <= lag_max
