"""A poisoning worker or a lying validator: an honest learner, with an `Attack` around it."""

import functools
from collections.abc import Callable
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from bqfl.ledger import records
from bqfl.ledger.codec import pack_vector, unpack_vector
from bqfl.ledger.genesis import SCORE_MAX
from bqfl.node.core.jobs import LoadedLearner, ScoreJob, Trained, TrainJob
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError
from bqfl.qnn.methods.base import Attack, Score, Shared, Update
from bqfl.qnn.methods.catalogue import Loaded
from bqfl.qnn.methods.roles import Attacker
from bqfl.qnn.methods.runner import Runner, check_update, guard


class HonestLearner(LoadedLearner, Protocol):
    @property
    def runner(self) -> Runner: ...

    def get_shared(self, job: TrainJob) -> Shared: ...

    def get_random(self, job: TrainJob) -> np.random.Generator: ...


class HostileLearner:
    """Honest until the attack's first round."""

    def __init__(
        self,
        attack: Loaded[Attack],
        first_round: int,
        make_honest: Callable[[Samples | None], HonestLearner],
        shard: Samples | None,
        reference: Samples,
    ) -> None:
        self.overheard: records.Update | None = None  # another worker's latest
        self._attack, self._first_round = attack.method, first_round
        self._guard = functools.partial(guard, "the attack fails", attack)
        self._honest = self._corrupted = make_honest(shard)
        if shard and attack.method.overrides(Attack, "corrupt"):
            self._corrupted = make_honest(self._corrupt(shard, reference))
        self.appraise, self.get_epsilon = self._honest.appraise, self._honest.get_epsilon
        self.warm_up, self.releases_max = self._honest.warm_up, self._honest.releases_max

    def score(self, job: ScoreJob) -> records.UpdateScore:
        mark = self._honest.score(job)
        if job.progress.round < self._first_round:
            return mark
        with self._guard():
            quality = np.clip(self._attack.misjudge(mark.score / SCORE_MAX), -1, 1)
            return replace(mark, score=round(SCORE_MAX * quality))

    def train(self, job: TrainJob) -> Trained:
        if job.attempt.round < self._first_round:
            return self._honest.train(job)
        trainings = [self._corrupted.train(job)]  # the worker goes on from the last
        if not self._attack.overrides(Attack, "tamper"):
            return trainings[0]
        origin = self._honest.runner.get_origin(shared := self._honest.get_shared(job))

        def get_work(sent: Trained | records.Update) -> Update:
            return Update(unpack_vector(sent.values) - origin, np.array(sent.label_counts))

        def train_honestly() -> Update:
            trainings.append(self._honest.train(job))
            return get_work(trainings[-1])

        def pack(work: Update) -> records.Update:
            values = check_update(origin + check_update(work.values, len(origin)), len(origin))
            counts = tuple(map(int, work.label_counts))
            if (
                len(counts) != len(trainings[0].label_counts)
                or min(counts) < 0
                or not 0 < max(counts) < 2**48
            ):
                raise LearningError("`label_counts` must count some samples, for each class")
            return records.Update(0, b"", counts, 0.0, pack_vector(values))

        def score(work: Update) -> Score:
            asked = ScoreJob(b"", pack(work), job.parameters, job.held_classes)
            mark = self._honest.score(asked._replace(progress=job.progress))
            return Score(mark.score / SCORE_MAX, mark.expected_norm)

        random = self._honest.get_random(job).spawn(1)[0]
        overheard = get_work(self.overheard) if self.overheard else None
        attacker, work = Attacker(random, overheard, train_honestly, score), get_work(trainings[0])
        with self._guard():
            result = self._attack.tamper(attacker, shared, work.values)
            sent = pack(result if isinstance(result, Update) else work._replace(values=result))
        return trainings[-1]._replace(values=sent.values, label_counts=sent.label_counts)

    def _corrupt(self, shard: Samples, reference: Samples) -> Samples:
        with self._guard():
            copies = (Samples(*map(np.copy, each)) for each in (shard, reference))
            inputs, labels = map(np.asarray, self._attack.corrupt(*copies))
            is_alike = inputs.shape == (len(labels), *shard.inputs.shape[1:])
            if not (is_alike and len(labels) and np.isin(labels, reference.labels).all()):
                raise LearningError("`corrupt` must return samples of the task's shape and classes")
        return Samples(inputs, labels.astype(int))
