"""Loss, accuracy and block time over one task, for the page's charts."""

from typing import NamedTuple

import numpy as np

from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.records import Update
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.core.limits import BATCH_BLOCKS_MAX
from bqfl.node.observer.model import Model
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.store import Store
from bqfl.qnn.scores import Scores

_POINTS_MAX = 400  # however long the task
_EVALUATIONS_MAX = 40


class Point(NamedTuple):
    height: int
    round: int
    loss: float | None
    block_seconds: float | None
    accuracy: float | None = None
    balanced_accuracy: float | None = None


class Curve:
    """Points from a task's kept blocks. A point stays after its block is pruned."""

    def __init__(self, model: Model | None) -> None:
        self.points: list[Point] = []
        self.scores: Scores | None = None  # at the latest round that was evaluated
        self._model = model
        self._began_at = self._scanned = 0

    def extend(self, stored: StoredChain, chain: Chain) -> None:
        """A few points at a time, so that catching up does not hold the tip back."""
        rounds, state = chain.task.rounds, chain.state
        before = max(state.task_began_at, stored.store.first_height - 1)
        if before < self._began_at or not self._scanned:  # a snapshot's gap may have been filled
            self.points, self._began_at, self._scanned = [], before, before
        stride = -(-rounds // _POINTS_MAX)
        evaluate_every = stride * -(-rounds // stride // _EVALUATIONS_MAX)
        self._scanned = max(self._scanned, before)
        for height in range(self._scanned + 1, min(state.height, self._scanned + 20 * stride) + 1):
            self._scanned, round = height, stored.get_header(height).rounds_trained
            if round > self._last_round and (round % stride == 0 or round == rounds):
                block = stored.store.get_commit(height).block
                losses = [read(update, Update).loss for update in block.updates]
                loss = float(np.median(losses)) if losses else None
                point = Point(height, round, loss, _get_block_seconds(stored.store, height))
                if round == rounds or round % evaluate_every == 0 or not self.points:
                    point = self._evaluate(point, block.parameters, is_last=round == rounds)
                self._add(point)
        if chain.is_finished and self._scanned >= state.height and self._last_round < state.round:
            point = Point(state.height, state.round, None, None)  # its block is not kept
            self._add(self._evaluate(point, state.parameters, is_last=True))

    @property
    def _last_round(self) -> int:
        return self.points[-1].round if self.points else 0

    def _evaluate(self, point: Point, parameters: bytes, is_last: bool) -> Point:
        if self._model is None:
            return point
        tester = self._model.tester
        self.scores = scores = (tester.score if is_last else tester.estimate)(
            unpack_vector(parameters)
        )
        return point._replace(accuracy=scores.accuracy, balanced_accuracy=scores.balanced_accuracy)

    def _add(self, point: Point) -> None:
        if len(self.points) >= _POINTS_MAX:  # the task was lengthened
            self.points = self.points[1::2]
        self.points.append(point)


def _get_block_seconds(store: Store, height: int) -> float | None:
    """Blocks reach an observer in batches, so a batch's time is shared among its blocks."""
    at = store.get_timing(height).committed_at
    lowest = max(store.first_height, height - BATCH_BLOCKS_MAX)
    near = range(lowest, min(store.height, height + BATCH_BLOCKS_MAX) + 1)
    first, last = height, height
    while first - 1 in near and store.get_timing(first - 1).committed_at == at:
        first -= 1
    while last + 1 in near and store.get_timing(last + 1).committed_at == at:
        last += 1
    if first - 1 not in near or (since := at - store.get_timing(first - 1).committed_at) < 0:
        return None  # or the block before was fetched later, to fill a gap
    return since / (last - first + 1)
