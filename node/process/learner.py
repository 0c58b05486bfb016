"""Joins the core's jobs to `qnn`. Importing this module loads JAX."""

import math
from types import MappingProxyType

import numpy as np

from bqfl.ledger.aggregation.program import Program
from bqfl.ledger.codec import Name, encode, pack_vector, unpack_vector
from bqfl.ledger.genesis import SCORE_MAX, Plan
from bqfl.ledger.records import UpdateScore
from bqfl.node.core.jobs import Job, ScoreJob, Trained, TrainJob
from bqfl.node.process.budget import ShardUse
from bqfl.qnn.arrays import Floats, Mask, norm
from bqfl.qnn.classifier import Classifier
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.base import Shared, Update
from bqfl.qnn.methods.secret import derive_random

_COPY_DISTANCE_MAX = 0.05  # from another's update, as a share of the work it claims
_LENIENT_ATTEMPTS = 8  # by then a quality of q counts as 2q + 1


class QnnLearner:
    def __init__(
        self,
        plan: Plan,
        name: Name,
        classifier: Classifier,
        shard: Samples | None,
        use: ShardUse | None = None,
    ) -> None:
        self.classifier = classifier
        self._plan = plan
        self._name = name
        self._unrecorded = use
        self._trains = shard is not None
        encoded = classifier.encode_samples(shard) if shard else classifier.reference.take(slice(0))
        self.runner = classifier.make_runner(
            encoded, unpack_vector(plan.parameters), use.accountant if use else None
        )
        privacy = classifier.spec.privacy
        self.releases_max = privacy.releases if privacy else math.inf
        self._secret = encoded.digest()

    def get_random(self, job: TrainJob) -> np.random.Generator:
        """For batches and noise. It leaves out the members and the height, which vary between runs
        of one task, and on which an update does not depend."""
        circumstances = encode((self._plan.task, self._name, job))
        return derive_random(self._secret, circumstances)

    def get_shared(self, job: Job) -> Shared:
        aggregation, (round, rounds, stored) = self._plan.task.aggregation, job.progress
        state = aggregation.read_state(stored) if isinstance(aggregation, Program) else {}
        return self.runner.share(
            unpack_vector(job.parameters), round, rounds, MappingProxyType(state)
        )

    def train(self, job: TrainJob) -> Trained:
        if self._unrecorded:
            self._unrecorded.record()
            self._unrecorded = None
        held, random = self._get_mask(job.held_classes), self.get_random(job)
        result = self.runner.train(self.get_shared(job), held, job.memory, random)
        counts = tuple(map(int, result.label_counts))
        return Trained(job.attempt, pack_vector(result.values), counts, result.loss, result.memory)

    def score(self, job: ScoreJob) -> UpdateScore:
        if not self.classifier.spec.is_scored:
            return UpdateScore(job.digest, SCORE_MAX, None)
        shared, held = self.get_shared(job), self._get_mask(job.held_classes)
        update = Update(unpack_vector(job.update.values), np.array(job.update.label_counts))
        quality, expected_norm = self.runner.score(shared, held, update)
        with np.errstate(all="ignore"):  # a hostile update may overflow
            if self._is_copy(shared, update.values, job):
                quality = -1.0
        return UpdateScore(
            job.digest, round(SCORE_MAX * _relent(quality, job.attempt)), expected_norm
        )

    def appraise(self, parameters: bytes) -> str:
        reference = self.classifier.reference
        accuracy = self.classifier.accuracy(unpack_vector(parameters), reference)
        return f"{accuracy:.1%} right on the {len(reference.labels)} reference samples"

    def get_epsilon(self, releases: int) -> float | None:
        accountant = getattr(self.runner, "accountant", None)
        return accountant.get_epsilon(releases) if accountant else None

    def warm_up(self) -> None:
        """Compiles before the node calls itself ready, so that peers do not take it for slow."""
        self.runner.warm_up(self._trains)

    def _is_copy(self, shared: Shared, values: Floats, job: ScoreJob) -> bool:
        """An update that resembles its own worker's last is the original, whoever was quicker."""
        get_part = self.classifier.get_trained_part
        own = get_part(values)
        near = _COPY_DISTANCE_MAX * norm(own - get_part(self.runner.get_origin(shared)))

        def resembles(other: bytes | None) -> bool:
            return other is not None and norm(own - get_part(unpack_vector(other))) < near

        return any(map(resembles, job.earlier)) and not resembles(job.own_last)

    def _get_mask(self, classes: tuple[int, ...]) -> Mask:
        mask = np.zeros(self._plan.task.class_count, bool)
        mask[list(classes)] = True
        return mask


def _relent(quality: float, attempt: int) -> float:
    """A round is tried again when no more updates passed than there may be liars, so most likely
    honest ones were refused. The least doubtful then pass first, and a quality of -1 never does."""
    return min(1.0, quality + (1 + quality) * min(1.0, attempt / _LENIENT_ATTEMPTS))
