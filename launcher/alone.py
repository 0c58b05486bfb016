"""What a worker would have got with no federation: the baseline that shows what joining gained."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.dry_chain import DryChain
from bqfl.ledger.codec import pack_vector, unpack_vector
from bqfl.ledger.records import Approval, Header
from bqfl.ledger.signing import read
from bqfl.node.process.learner import QnnLearner
from bqfl.node.status.chains import StoredChain
from bqfl.qnn.arrays import Array, Floats
from bqfl.qnn.classifier import Classifier
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.scores import Scores, Tally


class Alone:
    """A chain of one worker, with the task's network, first model and optimiser, and its shard.

    Nothing leaves the site, so it adds no noise, spends no privacy budget and refuses no update.
    """

    def __init__(self, stored: StoredChain, height: int) -> None:
        """It gets as many rounds as the task had trained by `height`."""
        if not stored.is_named:
            raise UserError(
                f"training alone takes one worker's home, and {stored.home.path.parent} is a "
                "folder of homes; name one in it"
            )
        self._stored = stored
        self.worker = stored.home.read_settings().name
        if not stored.files.shard_path.exists():
            raise UserError(
                f"{stored.home.path} has no samples of its own for task {stored.task_number}, so "
                "it cannot train alone; give the home of a worker that took part"
            )
        self._shard = stored.files.read_shard()
        self.shard_size = len(self._shard.labels)
        self.rounds = stored.get_header(height).rounds_trained if height > stored.began_at else 0
        self._lengthenings = _get_lengthenings(stored, height)

    def describe(self) -> str:
        return (
            f"{self.worker} alone, after {self.rounds:,} rounds on its {self.shard_size:,} samples"
        )

    def score(self, samples: Samples, on_round: Callable[[], object] = lambda: None) -> Scores:
        """Trains, and scores the last model."""
        models, classifier = self.train(), self._stored.classifier
        last = next(models)
        for model in models:
            last = model
            on_round()
        return self.score_model(last, classifier.encode_samples(samples))

    def score_model(self, model: Floats, encoded: Samples) -> Scores:
        classifier, known = self._stored.classifier, self._known_classes
        log_chances = classifier.predictor.log_probabilities(model, encoded.inputs)
        predictions = known[log_chances[:, known].argmax(axis=1)]
        return Tally(classifier.spec.classes, encoded.labels, predictions).scores

    def train(self) -> Iterator[Floats]:
        """Yields the first model, and then the model after each round."""
        stored, name, plan = self._stored, self.worker, self._stored.plan
        spec = replace(stored.spec, blur=0.0, privacy=None)
        classifier = Classifier(spec, stored.reference, stored.files.read_code(spec))
        dry = DryChain(plan, {name: QnnLearner(plan, name, classifier, self._shard)})
        yield unpack_vector(plan.parameters)
        for round in range(self.rounds):
            if rounds := self._lengthenings.get(round):
                dry.chain = dry.chain.with_state(replace(dry.chain.state, rounds=rounds))
            if not dry.train():
                raise UserError("the task's step gives no model for one worker; give --no-alone")
            yield unpack_vector(dry.chain.state.parameters)

    @functools.cached_property
    def _known_classes(self) -> Array:
        """Training leaves the output for a class that nobody holds to chance, and a site would not
        let that outvote its own. But a task that starts from an earlier model may know them all."""
        plan, classifier = self._stored.plan, self._stored.classifier
        is_fresh = plan.parameters == pack_vector(classifier.initialise(plan.task.seed))
        return np.unique(self._shard.labels) if is_fresh else np.arange(plan.task.class_count)


def _get_lengthenings(stored: StoredChain, height: int) -> dict[int, int]:
    """The task's new length, by the round at which it got it. The learning rate follows this."""
    headers = (read(seal.header, Header) for seal in stored.store.get_changes())
    return {
        header.rounds_trained: rounds
        for header in headers
        if stored.began_at < header.height <= height
        and (rounds := read(header.approvals[0], Approval).rounds)
    }
