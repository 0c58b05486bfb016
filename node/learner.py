"""Joins the core's jobs to `qnn`. Importing this module loads JAX."""

import numpy as np

from ledger.codec import Name, decode, pack_vector, sha256, unpack_vector
from ledger.genesis import SCORE_MAX, Genesis
from ledger.records import Mark
from node.core.jobs import Score, Train, Trained
from qnn.arrays import Mask
from qnn.classifier import Classifier
from qnn.data.samples import Samples
from qnn.spec import Spec


class QnnLearner:
    def __init__(
        self, genesis: Genesis, name: Name, shard: Samples | None, reference: Samples
    ) -> None:
        self._entropy = genesis.task.seed, int.from_bytes(sha256(name.encode()))
        self._class_count = genesis.task.class_count
        self._reference = reference
        self._classifier = Classifier(decode(genesis.task.learning, Spec), reference)
        self._strategy = self._classifier.make_strategy(shard or reference.take(slice(0)))
        self._warm_up(genesis.parameters)

    def train(self, job: Train) -> Trained:
        random = np.random.default_rng([*self._entropy, *job.attempt])
        held = self._get_mask(job.held_classes)
        result = self._strategy.train(unpack_vector(job.parameters), held, job.memory, random)
        counts = tuple(map(int, result.label_counts))
        return Trained(job.attempt, pack_vector(result.values), counts, result.loss, result.memory)

    def score(self, job: Score) -> Mark:
        quality, expected_norm = self._strategy.assess(
            unpack_vector(job.parameters),
            self._get_mask(job.held_classes),
            unpack_vector(job.update.values),
            np.array(job.update.label_counts),
        )
        return Mark(job.digest, round(SCORE_MAX * quality), expected_norm)

    def appraise(self, parameters: bytes) -> str:
        accuracy = self._classifier.accuracy(unpack_vector(parameters), self._reference)
        return f"{accuracy:.1%} right on the {len(self._reference.labels)} reference samples"

    def _warm_up(self, parameters: bytes) -> None:
        """Compiles before the node calls itself ready, so that peers do not take it for slow."""
        vector, first_class = unpack_vector(parameters), self._get_mask((0,))
        self._strategy.assess(vector, first_class, vector, first_class.astype(int))

    def _get_mask(self, classes: tuple[int, ...]) -> Mask:
        return np.isin(np.arange(self._class_count), classes)
