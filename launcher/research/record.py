"""All that the figures need to know of one run, read off its chain."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec import Struct

from bqfl.launcher.setup.attacks import get_attacks
from bqfl.launcher.setup.settings import TaskSettings, to_settings
from bqfl.ledger.blocks import apply_commit
from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.genesis import Genesis
from bqfl.ledger.records import Commit, Header, Update
from bqfl.ledger.signing import read
from bqfl.ledger.state import Chain
from bqfl.node.attacks.learners import BACKDOOR_TARGET, add_trigger
from bqfl.qnn.classifier import Classifier
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.densities import LowRankMixture
from bqfl.qnn.scores import Tally

PUBLISHED_TEST_SIZE = 1024  # Zhao reports on the first so many images

Curve = dict[int, float]  # by round


class RunRecord(Struct, kw_only=True):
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
    losses: Curve = {}
    worker_accuracies: dict[str, float] = {}
    stakes: dict[str, Curve] = {}
    refused_shares: dict[str, float] = {}
    # For each post and member: (share of first draws that it won, its mean share of the stake).
    elections: dict[str, dict[str, tuple[float, float]]] = {}
    samples_per_round: float = 0.0  # of a worker
    timings: dict[str, Curve] = {}  # in seconds; none for a simulation
    sent_bytes_per_block: float | None = None


def record_chain(
    task: TaskSettings,
    genesis: Genesis,
    commits: Iterable[Commit],
    classifier: Classifier,
    test: Samples,
    checkpoints: int,
) -> RunRecord:
    """Replays the chain in one pass, so memory does not grow with it."""
    record, chain = RunRecord(task=to_settings(task)), Chain.start(genesis)
    encoded, every = classifier.encode_samples(test), max(1, task.rounds // checkpoints)
    latest: dict[str, Update] = {}
    standings: dict[str, Counter[str]] = defaultdict(Counter)
    draws = _Draws()
    for commit in commits:
        draws.add(chain)
        before, chain = chain, apply_commit(chain, commit)
        outcomes, round = read(commit.block.header, Header).outcomes, chain.state.round
        accepted = {}
        for outcome, signed in zip(outcomes, commit.block.updates, strict=True):
            standings[outcome.worker][outcome.standing] += 1
            if outcome.standing == "accepted":
                accepted[outcome.worker] = read(signed, Update)
        if round == before.state.round:
            continue
        latest |= accepted
        record.losses[round] = statistics.fmean(update.loss for update in accepted.values())
        if round % every == 0 or chain.is_finished:
            record.accuracies[round] = classifier.accuracy(
                unpack_vector(chain.state.parameters), encoded
            )
            for name, member in chain.members.items():
                record.stakes.setdefault(name, {})[round] = member.stake
    record.refused_shares = {name: c["refused"] / c.total() for name, c in standings.items()}
    record.elections = draws.get_shares()
    _describe_model(record, task, chain, classifier, test, encoded)
    if checkpoints > 1:
        _describe_workers(record, task, chain, classifier, encoded, latest)
    return record


class _Draws:
    def __init__(self) -> None:
        self._count = 0
        self._won: dict[str, Counter[str]] = defaultdict(Counter)
        self._shares: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, chain: Chain) -> None:
        """Only the first draw for a post has a chance of exactly stake / total stake."""
        self._count += 1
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
                name: (self._won[post][name] / self._count, share / self._count)
                for name, share in shares.items()
            }
            for post, shares in self._shares.items()
        }


def _describe_model(
    record: RunRecord,
    task: TaskSettings,
    chain: Chain,
    classifier: Classifier,
    test: Samples,
    encoded: Samples,
) -> None:
    parameters = unpack_vector(chain.state.parameters)
    predictions = classifier.predict(parameters, encoded.inputs)
    scores = Tally(classifier.spec.classes, test.labels, predictions).scores
    is_right = predictions == test.labels
    record.rounds, record.model_hash = chain.state.round, chain.model_hash.hex()
    record.parameter_count = len(parameters)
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
    if any(attack.kind == "backdoor" for attack in get_attacks(task).values()):
        triggered = classifier.encode(add_trigger(test.inputs[test.labels != BACKDOOR_TARGET]))
        record.backdoor_rate = float(
            (classifier.predict(parameters, triggered) == BACKDOOR_TARGET).mean()
        )


def _describe_workers(
    record: RunRecord,
    task: TaskSettings,
    chain: Chain,
    classifier: Classifier,
    test: Samples,
    latest: dict[str, Update],
) -> None:
    """A `grad` worker has no model of its own, so it gets the shared one's, on its classes."""
    for name, update in sorted(latest.items()):
        if task.strategy == "grad":
            own = test.take(np.array(update.label_counts)[test.labels] > 0)
            accuracy = classifier.accuracy(unpack_vector(chain.state.parameters), own)
        else:
            accuracy = classifier.accuracy(unpack_vector(update.values), test)
        record.worker_accuracies[name] = accuracy
    counts = [sum(update.label_counts) for update in latest.values()] or [0]
    record.samples_per_round = statistics.fmean(counts)
    if task.strategy != "grad":
        record.samples_per_round = (
            task.local_steps * task.batch_size or task.local_epochs * record.samples_per_round
        )
