"""What a worker sends must not give its samples away."""

import functools
import itertools
import math

import numpy as np
import pytest
from msgspec.structs import replace

from bqfl.launcher.research.small_shards import attack_density, attack_update
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.members import Applicant
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import pack_vector, unpack_vector
from bqfl.node.core.jobs import Attempt, TrainJob
from bqfl.node.process.learner import QnnLearner
from bqfl.node.sim.toy import get_identity
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.densities import make_mixture
from bqfl.qnn.methods.moments import CLASS_SAMPLES_MIN, Estimator
from tests.support.methods import Member

SMALL = {"qubits": 4, "layers": 8, "classes": 4, "workers": 3}
ALL_HELD = np.ones(4, bool)


@functools.cache
def build(**settings):
    return TaskSetup(resolve(SMALL | settings))


SHARD = build().deal_shards()["worker-0"]


@pytest.fixture
def seeded_system(monkeypatch):
    """Stands in for the system's randomness, so that tests of spreads cannot fail by chance."""
    seeds = itertools.count()
    monkeypatch.setattr("bqfl.qnn.methods.private.secrets.randbits", lambda _: next(seeds))


def make_strategy(shard, **settings):
    classifier = build(**settings).classifier
    return Member.of(classifier, shard)


def draw(strategy, parameters, count):
    """Returns (values, label counts, losses) of that many updates."""
    random = np.random.default_rng(0)
    updates = [strategy.train(parameters, ALL_HELD, b"", random)[:3] for _ in range(count)]
    return map(np.array, zip(*updates, strict=True))


def make_genesis(task_setup, names=("a", "b", "c", "d")):
    return task_setup.make_genesis(
        Applicant(name, "worker", get_identity(name).signing_key, get_identity(name).link_key)
        for name in names
    )


def test_blur_covers_the_angles_the_observable_and_the_loss():
    """The batch is the whole shard, so only the noise varies."""
    strategy, parameters = make_strategy(SHARD.take(slice(8))), build().classifier.initialise(0)
    values, _, losses = draw(strategy, parameters, 200)
    np.testing.assert_allclose([*values.std(axis=0), losses.std()], 2 / 8, rtol=0.25)

    parameters[96:-4] = 2.5  # each class's weights have length 10
    spreads = next(draw(strategy, parameters, 200)).std(axis=0)
    assert spreads[:96].mean() == pytest.approx(7.8 * 2 / 8, rel=0.05)
    assert spreads[96:].mean() == pytest.approx(2 / 8, rel=0.05)


def test_blur_leaves_a_frozen_circuit_alone():
    strategy = make_strategy(SHARD.take(slice(8)), freeze_circuit=True)
    (values,), _, _ = draw(strategy, build().classifier.initialise(0), 1)
    assert not values[:96].any() and values[96:].all()


def test_noise_repeats_only_when_the_whole_update_does():
    task_setup, shard = build(), SHARD.take(slice(8))
    genesis = make_genesis(task_setup)
    job = TrainJob(Attempt(0, 0), genesis.parameters, (), b"")

    def get_noise(genesis=genesis, name="a", shard=shard, job=job):
        learner = QnnLearner(genesis.plan, name, task_setup.classifier, shard)
        encoded = task_setup.classifier.encode_samples(shard)
        _, exact = task_setup.classifier.model.loss_and_gradient(
            unpack_vector(job.parameters), *encoded
        )
        return unpack_vector(learner.train(job).values) - exact

    first = get_noise()
    assert np.array_equal(first, get_noise(make_genesis(task_setup, "awxyz")))
    others = [
        get_noise(make_genesis(build(learning_rate=0.02))),
        get_noise(replace(genesis, task=replace(genesis.task, rounds=7))),
        get_noise(name="b"),
        get_noise(shard=SHARD.take(slice(1, 9))),
        get_noise(job=job._replace(attempt=Attempt(1, 0))),
        get_noise(job=job._replace(attempt=Attempt(0, 1))),
        get_noise(job=job._replace(held_classes=(0, 1, 2, 3))),
        get_noise(job=job._replace(parameters=pack_vector(unpack_vector(job.parameters) * 1.01))),
    ]
    assert np.abs(np.corrcoef([first, *others])[0, 1:]).max() < 0.3


@pytest.mark.parametrize(("count", "passes"), [(4, 5), (9, 5), (9, 1)])
def test_the_noise_of_local_training_grows_with_the_passes(count, passes):
    """At so low a rate, a round is the sum of its gradients at the start."""
    settings = {"strategy": "classical", "network": "small", "learning_rate": 1e-4}
    settings |= {"batch_size": 8, "local_epochs": passes}
    classifier, shard = build(**settings).classifier, SHARD.take(slice(count))
    parameters, size = classifier.initialise(0), min(count, 8)
    values, _, _ = draw(make_strategy(shard, **settings), parameters, 60)
    sums = (parameters - values) / 1e-4 * size / passes
    assert sums.std(axis=0).mean() == pytest.approx(2, rel=0.05)

    # Every sample weighs the same, even alone in the last batch.
    _, exact = classifier.model.loss_and_gradient(parameters, *classifier.encode_samples(shard))
    assert (sums.mean(axis=0) - count * exact).std() == pytest.approx(2 / math.sqrt(60), rel=0.2)


@pytest.mark.parametrize(
    "settings", [{"readout": "z", "layers": 6}, {"strategy": "classical", "network": "small"}]
)
def test_a_lone_sample_comes_back_only_without_blur(settings):
    settings = settings | {"qubits": 6, "classes": 4}
    assert attack_update(settings | {"blur": 0}, samples=2)[1] > 0.98
    start, best = attack_update(settings, samples=2)
    assert best < start + 0.03 < 0.95


def test_a_private_update_has_all_the_noise_that_is_accounted_for(seeded_system):
    """The batch is the whole shard, so only the noise varies."""
    settings = {"epsilon": 100.0, "rounds": 20, "batch_size": 512, "layers": 1}
    shard = SHARD.take(np.flatnonzero(SHARD.labels == 0)[:400])
    strategy = make_strategy(shard, **settings)
    # At the start no sample pulls on the angles.
    parameters = build(**settings).classifier.initialise(0)
    values, counts, _ = draw(strategy, parameters, 150)
    spread = strategy.runner.accountant.noise_multiplier * math.hypot(1, 0.2)
    assert 400 * values[:, :12].std() == pytest.approx(spread, rel=0.15)
    assert counts[:, 0].std() == pytest.approx(spread / 0.2, rel=0.4)
    assert counts[:, 1:].astype(bool).mean() < 0.05


def test_a_private_batch_is_a_poisson_sample(seeded_system):
    settings = {"epsilon": 1000.0, "rounds": 20, "batch_size": 100, "layers": 1}
    strategy = make_strategy(SHARD.take(np.flatnonzero(SHARD.labels == 0)[:400]), **settings)
    _, counts, _ = draw(strategy, build(**settings).classifier.initialise(0), 100)
    assert counts[:, 0].mean() == pytest.approx(100, abs=6) and counts[:, 0].std() > 4


def test_a_misread_sample_pulls_no_harder_than_a_doubtful_one():
    classifier = build().classifier
    parameters, sample = classifier.initialise(0), classifier.encode_samples(SHARD.take(slice(1)))
    for lead in (2, -9):
        parameters[-4:] = lead * np.eye(4)[sample.labels[0]]
        _, gradient = classifier.model.loss_and_gradient(parameters, *sample)
        assert np.linalg.norm(gradient[-4:]) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("density", ["low-rank", "gaussian"])
@pytest.mark.parametrize("count", [1, 2, CLASS_SAMPLES_MIN - 1])
def test_a_density_says_nothing_of_a_small_class(density, count):
    classifier, mixture = build().classifier, make_mixture(density, 16, 4)
    large, small = (classifier.encode_samples(SHARD.take(SHARD.labels == c)) for c in (0, 1))
    first, second = (
        mixture.fit(
            Samples(*map(np.concatenate, zip(large, small.take(rows), strict=True))),
            classifier.reference,
        )
        for rows in (slice(count), slice(count, 2 * count))
    )
    assert np.array_equal(first, second)


@pytest.mark.parametrize("density", ["low-rank", "gaussian"])
def test_membership_of_a_larger_class_is_hard_to_test(density):
    assert attack_density(density, 100, seed=0) < 0.65


def test_a_density_is_noised_beyond_what_any_sample_adds():
    """The whole class lies at one point, so far out that it is clipped."""
    random = np.random.default_rng(0)
    known = random.normal(size=(64, 4))
    estimator = Estimator(Samples(known - known.mean(axis=0), np.zeros(64, int)))
    radius = 0.7 * math.sqrt(known.var(axis=0).sum())
    fits = []
    for distance in range(10, 210):  # each gets noise of its own, and the same clipped sums
        inputs = distance * np.repeat(np.eye(4)[:1], 300, axis=0)
        fits += estimator.estimate(Samples(inputs, np.zeros(300, int)), 1)
    _, counts, means, covariances = map(np.array, zip(*fits, strict=True))
    assert means[:, 0].mean() == pytest.approx(radius, rel=0.02)
    assert counts.std() == pytest.approx(3, rel=0.2)
    assert 300 * means[:, 1:].std() == pytest.approx(3 * radius, rel=0.2)
    assert 300 * covariances[:, 1, 2].std() > radius**2 / math.sqrt(2)
