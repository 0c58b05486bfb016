"""Keeps the latest model, and a thinned history, as the observer's store grows."""

import threading
from typing import Any, NamedTuple

import numpy as np

from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.records import Update
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.core.limits import BATCH_BLOCKS_MAX
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.explorer import summarise_block
from bqfl.node.storage.home import Home
from bqfl.qnn.arrays import Floats
from bqfl.qnn.data.samples import Samples

_POLL_S = 0.1
_POINTS_MAX = 400  # the history is thinned to about this many, however long the task
_EVALUATIONS_MAX = 40


class Point(NamedTuple):
    height: int
    round: int
    loss: float | None
    accuracy: float | None
    block_seconds: float | None


class Tip(NamedTuple):
    chain: Chain
    parameters: Floats
    block: dict[str, Any] | None


class ChainFollower:
    """`run` is its own thread. The others only read `tip` and `points`."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.points: list[Point] = []
        self.stopping = threading.Event()
        self._compiled_size = 0
        with StoredChain(home) as stored:
            self.classifier, self.reference = stored.classifier, stored.reference
            self.tip = self._read_tip(stored)
        test = Samples.load(home.test_path) if home.test_path.exists() else self.reference
        self.test_name = "test set" if home.test_path.exists() else "reference set"
        self._test = self.classifier.encode_samples(test)
        self._scanned = 0

    def run(self) -> None:
        with StoredChain(self.home) as stored:
            while not self.stopping.wait(_POLL_S):
                if stored.store.get_state().height > self.tip.chain.state.height:
                    self.tip = self._read_tip(stored)
                self._extend_history(stored)

    def _read_tip(self, stored: StoredChain) -> Tip:
        chain = stored.get_tip()
        parameters, height = unpack_vector(chain.state.parameters), chain.state.height
        # Compiles now, and for `inf` again as the model grows, so that no request has to wait.
        if len(parameters) != self._compiled_size:
            self._compiled_size = len(parameters)
            self.classifier.predict(parameters, self.classifier.reference.inputs[:1])
        return Tip(chain, parameters, summarise_block(stored, height) if height else None)

    def _extend_history(self, stored: StoredChain) -> None:
        """A few points at a time, so that catching up does not hold the tip back."""
        rounds, head = stored.genesis.task.rounds, self.tip.chain.state.height
        stride = -(-rounds // _POINTS_MAX)
        evaluate_every = stride * -(-rounds // stride // _EVALUATIONS_MAX)
        for height in range(self._scanned + 1, min(head, self._scanned + 20 * stride) + 1):
            self._scanned, round = height, stored.get_header(height).rounds_trained
            is_last = round == rounds
            if (round % stride and not is_last) or round == (
                self.points[-1].round if self.points else 0
            ):
                continue
            block, accuracy = stored.store.get_commit(height).block, None
            if is_last or round % evaluate_every == 0 or not self.points:
                samples = self._test if is_last else self._test.subsample()
                accuracy = self.classifier.accuracy(unpack_vector(block.parameters), samples)
            loss = float(np.median([read(update, Update).loss for update in block.updates]))
            self.points.append(
                Point(height, round, loss, accuracy, _get_block_seconds(stored, height))
            )


def _get_block_seconds(stored: StoredChain, height: int) -> float | None:
    """Blocks reach an observer in batches, so a batch's time is shared among its blocks."""
    at = stored.store.get_timing(height).committed_at
    head = stored.store.get_state().height
    near = range(max(1, height - BATCH_BLOCKS_MAX), min(head, height + BATCH_BLOCKS_MAX) + 1)
    first, last = height, height
    while first - 1 in near and stored.store.get_timing(first - 1).committed_at == at:
        first -= 1
    while last + 1 in near and stored.store.get_timing(last + 1).committed_at == at:
        last += 1
    if first - 1 not in near:
        return None
    return (at - stored.store.get_timing(first - 1).committed_at) / (last - first + 1)
