"""All that the figures need to know of one run, read off its chain."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec import Struct

from bqfl.launcher.research.steps import Step
from bqfl.launcher.setup.attacks import get_attacks
from bqfl.launcher.setup.record import Setup
from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.records import Update
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.storage.task_files import get_spec
from bqfl.qnn.classifier import Classifier
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.attacks import BACKDOOR_TARGET, add_trigger
from bqfl.qnn.methods.base import Strategy
from bqfl.qnn.methods.catalogue import SHIPPED
from bqfl.qnn.methods.densities import LowRankMixture
from bqfl.qnn.methods.fedavg import FedAvg
from bqfl.qnn.scores import Scores, Tally
from bqfl.qnn.spec import Quantum, Spec

PUBLISHED_TEST_SIZE = 1024  # Zhao reports on the first so many images

Curve = dict[int, float]  # by round


class RunRecord(Struct, kw_only=True):
    """One task's figures. Experiments keep it as JSON, so a new field needs a default."""

    task: dict[str, Any]
    unconfirmed: list[str] = []  # of `task`, as in summary.json
    is_simulated: bool = True
    rounds: int = 0
    model_hash: str = ""
    parameter_count: int = 0
    accuracy: float = 0.0
    accuracy_on_first_1024: float = 0.0
    recall: dict[str, float] = {}
    density_accuracy: float | None = None
    backdoor_rate: float | None = None
    accuracies: Curve = {}
    balanced_accuracies: Curve = {}
    losses: Curve = {}
    worker_accuracies: dict[str, float] = {}
    stakes: dict[str, Curve] = {}
    refused_shares: dict[str, float] = {}
    # For each post and member: (share of first draws that it won, its mean share of the stake).
    elections: dict[str, dict[str, tuple[float, float]]] = {}
    election_count: int = 0
    samples_per_round: float = 0.0  # of a worker
    qubits: int = 0  # none for a classical network
    timings: dict[str, Curve] = {}  # in seconds; none for a simulation
    sent_bytes_per_block: float | None = None
    timed_node: str = ""  # if the timings are those of one node only


class Examiner:
    """Tests a task's models on one set of samples."""

    def __init__(self, classifier: Classifier, test: Samples) -> None:
        self.classifier = classifier
        self.test = test
        self.encoded = classifier.encode_samples(test)

    def score(self, parameters: bytes) -> Scores:
        return self.classifier.score(unpack_vector(parameters), self.encoded)


def record_chain(
    settings: dict[str, Any],
    end: Chain,
    steps: Iterable[Step],
    examiner: Examiner | None,
    every: int,
    tests_workers: bool = True,
) -> RunRecord:
    """Reads one task's blocks in one pass, so memory does not grow with them. `end` is the chain as
    that task ended, and the model is tested after `every` so many rounds."""
    record = RunRecord(task=settings, rounds=end.state.round, model_hash=end.model_hash.hex())
    record.parameter_count = len(unpack_vector(end.state.parameters))
    latest: dict[str, Update] = {}
    standings: dict[str, Counter[str]] = defaultdict(Counter)
    draws = _Draws()
    for block, header, is_training, before, after in steps:
        if before:
            draws.add(before)
        accepted, round = {}, header.rounds_trained
        for outcome, signed in zip(header.outcomes, block.updates, strict=True):
            standings[outcome.worker][outcome.standing] += 1
            if outcome.standing == "accepted":
                accepted[outcome.worker] = read(signed, Update)
        if not is_training:
            continue
        latest |= accepted
        record.losses[round] = statistics.fmean(update.loss for update in accepted.values())
        if round % every == 0 or round == record.rounds:
            if examiner:
                scores = examiner.score(block.parameters)
                record.accuracies[round] = scores.accuracy
                record.balanced_accuracies[round] = scores.balanced_accuracy
            for name, member in after.members.items() if after else ():
                record.stakes.setdefault(name, {})[round] = member.stake
    record.refused_shares = {name: c["refused"] / c.total() for name, c in standings.items()}
    record.elections, record.election_count = draws.get_shares(), draws.count
    spec = get_spec(end.task)
    record.samples_per_round = statistics.fmean(
        [count_samples(spec, sum(update.label_counts)) for update in latest.values()] or [0]
    )
    record.qubits = spec.network.circuit.qubits if isinstance(spec.network, Quantum) else 0
    if examiner:
        _describe_model(record, end, examiner)
    if examiner and tests_workers:
        _describe_workers(record, end, examiner, latest)
    return record


class _Draws:
    """Counts who won each election, against their share of the stake at the time."""

    def __init__(self) -> None:
        self.count = 0
        self._won: dict[str, Counter[str]] = defaultdict(Counter)
        self._shares: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, chain: Chain) -> None:
        """Only the first draw for a post has a chance of exactly stake / total stake."""
        self.count += 1
        members, election = list(chain.members.values()), chain.election
        miners = [member for member in members if member.role == "miner"] or members
        for post, winners, pool in (
            ("validator", election.validators, members),
            ("miner", election.proposers, miners),
        ):
            self._won[post][winners[0]] += 1
            for member in pool:
                self._shares[post][member.name] += member.stake / (sum(m.stake for m in pool) or 1)

    def get_shares(self) -> dict[str, dict[str, tuple[float, float]]]:
        return {
            post: {
                name: (self._won[post][name] / self.count, share / self.count)
                for name, share in shares.items()
            }
            for post, shares in self._shares.items()
        }


def _describe_model(record: RunRecord, end: Chain, examiner: Examiner) -> None:
    classifier, test, encoded = examiner.classifier, examiner.test, examiner.encoded
    parameters = unpack_vector(end.state.parameters)
    predictions = classifier.predict(parameters, encoded.inputs)
    scores = Tally(classifier.spec.classes, test.labels, predictions).scores
    is_right = predictions == test.labels
    record.accuracy, record.recall = scores.accuracy, scores.recall
    record.accuracy_on_first_1024 = float(is_right[:PUBLISHED_TEST_SIZE].mean())
    if (ensemble := classifier.ensemble) and isinstance(ensemble.mixture, LowRankMixture):
        labels = np.concatenate(
            [ensemble.mixture.get_labels(d) for d in ensemble.split(parameters)[1]]
        )
        likeliest = (
            ensemble.log_densities(parameters, encoded.inputs).reshape(len(is_right), -1).argmax(1)
        )
        record.density_accuracy = float((labels[likeliest] == test.labels).mean())
    attacks = get_attacks(Setup(record.task, []).task)
    is_other = test.labels != BACKDOOR_TARGET
    if is_other.any() and any(attack.kind == "backdoor" for attack in attacks.values()):
        triggered = classifier.encode(add_trigger(test.inputs[is_other]))
        record.backdoor_rate = float(
            (classifier.predict(parameters, triggered) == BACKDOOR_TARGET).mean()
        )


def _describe_workers(
    record: RunRecord, end: Chain, examiner: Examiner, latest: dict[str, Update]
) -> None:
    """A worker that sends no model of its own gets the shared one's accuracy, on its classes."""
    classifier, test = examiner.classifier, examiner.encoded
    spec = classifier.spec
    sends_models = "strategy" not in spec.own_code and issubclass(
        SHIPPED[Strategy][spec.strategy_name], FedAvg
    )
    for name, update in sorted(latest.items()):
        if sends_models:
            record.worker_accuracies[name] = examiner.score(update.values).accuracy
        elif (is_own := np.array(update.label_counts)[test.labels] > 0).any():
            shared = unpack_vector(end.state.parameters)
            record.worker_accuracies[name] = classifier.accuracy(shared, test.take(is_own))


def count_samples(spec: Spec, reported: int) -> int:
    """That a worker trains on in a round. It reports its batch under `grad`, else its shard."""
    if not spec.trains_locally:
        return reported
    if not spec.local_steps:
        return spec.local_epochs * reported
    epochs, steps = divmod(spec.local_steps, math.ceil(reported / spec.batch_size))
    return epochs * reported + steps * spec.batch_size  # an epoch's last batch may be short
