"""What sets SCAFFOLD, FedProx and FedAdam apart from plain averaging."""

import functools
from collections import defaultdict

import numpy as np
import pytest

from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.dry_chain import DryChain
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import unpack_vector
from bqfl.node.process.assembly import Assembly
from bqfl.qnn.arrays import norm
from bqfl.qnn.methods.base import Shared, Update, Updates
from bqfl.qnn.methods.fedadam import FedAdam
from bqfl.qnn.methods.scaffold import Scaffold

SMALL = {"qubits": 6, "layers": 1, "rounds": 12, "local_steps": 12}
HELD = np.ones(8, bool)


@functools.cache
def set_up(strategy, **settings):
    return TaskSetup(resolve(SMALL | {"strategy": strategy} | settings))


def make_runner(task_setup, sample_count=None):
    classifier, shard = task_setup.classifier, task_setup.deal_shards()["worker-0"]
    first = unpack_vector(task_setup.plan.parameters)
    runner = classifier.make_runner(
        classifier.encode_samples(shard.take(slice(sample_count))), first
    )
    return runner, runner.share(first)


def train(runner, shared, seed=0):
    return runner.train(shared, HELD, b"", np.random.default_rng(seed))


def take_step(strategy, values):
    """The first, from a model of zeros."""
    zeros = np.zeros(values.shape[1])
    shared = Shared(zeros, zeros, defaultdict(float), 0, 10, 0.1, 4, 0)
    given = {"combined": values.mean(axis=0), "values": values, "count": len(values)}
    return strategy.step(shared, Updates(*map(given.get, Updates._fields))), shared.state


def test_scaffold_learns_from_two_classes_a_worker():
    task_setup = set_up("scaffold")
    plan, classifier = task_setup.plan, task_setup.classifier
    learners = {
        name: Assembly(name, None).make_learner(plan, classifier, shard, task_setup.reference)
        for name, shard in task_setup.deal_shards().items()
    }
    dry = DryChain(plan, learners)
    assert all(dry.train() for _ in range(plan.task.rounds))
    test = classifier.encode_samples(task_setup.dataset.test)
    assert classifier.accuracy(unpack_vector(dry.chain.state.parameters), test) > 0.8


def test_scaffolds_workers_follow_the_chain_and_not_their_own_classes():
    """Where the chain is at rest, a worker that knows its control variate stays put."""
    runner, shared = make_runner(set_up("scaffold", blur=0), 32)
    first = train(runner, shared)
    shared.state["rates"] = 0.1
    second = runner.train(shared, HELD, first.memory, np.random.default_rng(0))
    assert norm(second.values - first.values) < 1e-3 * norm(first.values)
    assert norm(train(runner, shared).values - first.values) > 0.03 * norm(first.values)


@pytest.mark.parametrize(("sample_count", "share"), [(1, 1), (64, 1 / 64), (500, 1 / 384)])
def test_scaffold_blurs_one_sample_as_much_as_grad_does(sample_count, share):
    """A sample is that `share` of the update, and the noise is --blur times it."""
    sent = [
        train(*make_runner(set_up("scaffold", blur=blur), sample_count)).values for blur in (0, 2)
    ]
    assert np.std(sent[1] - sent[0]) == pytest.approx(2 * share, rel=0.1)


def test_scaffold_refuses_a_reversal_that_is_shorter_than_the_blur_of_one_batch():
    runner, shared = make_runner(set_up("scaffold", blur=8))
    sent = train(runner, shared)
    honest, reversal = (
        runner.score(shared, HELD, Update(sign * sent.values, sent.label_counts)).quality
        for sign in (1, -1)
    )
    assert honest > 0.7 and reversal < -0.7


def test_one_long_update_cannot_stall_scaffold():
    values = np.random.default_rng(0).normal(size=(7, 50))
    rates = [
        take_step(Scaffold(), values * np.c_[[size, *[1] * 6]])[1]["rates"] for size in (1, 99)
    ]
    assert (rates[1] > rates[0] / 2).all()


def test_fedprox_keeps_a_worker_near_the_shared_model():
    distances = []
    for mu in (0, 10):
        runner, shared = make_runner(set_up(f"fedprox(mu={mu})", learning_rate=0.05))
        distances.append(norm(train(runner, shared).values - shared.parameters))
    assert distances[1] < distances[0] / 2


def test_fedadam_moves_each_parameter_alike_in_the_workers_direction():
    model, _ = take_step(FedAdam(rate=0.5), np.array([[100.0, -1.0]]))
    assert model == pytest.approx([0.5, -0.5], rel=0.01)
