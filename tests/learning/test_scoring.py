"""How validators score, on models whose answers are set by hand where that is clearer."""

import functools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import log_softmax

from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.arrays import norm
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.methods.roles import Site
from bqfl.qnn.methods.runner import Runner
from tests.support.methods import Member

ALL_HELD, MIX = np.ones(4, bool), np.array([300, 100, 0, 0])


@functools.cache
def build(**settings):
    small = {"qubits": 4, "layers": 8, "classes": 4, "workers": 3}
    return TaskSetup(resolve(small | settings))


def make_strategy(task_setup, shard=None):
    classifier, shard = task_setup.classifier, shard or task_setup.deal_shards()["worker-0"]
    return Member.of(classifier, shard)


def make_validator(methods, spec, model, reference):
    site = Site(spec, methods.strategy.method, model, reference, reference)
    return Member(Runner(methods, site, None))


def get_expected(parameters):
    classifier = build().classifier
    first, second = (
        classifier.model.loss_and_gradient(
            parameters, *classifier.reference.take(classifier.reference.labels == label)
        )[1]
        for label in (0, 1)
    )
    return 0.75 * first + 0.25 * second


def assess_gradient(parameters, values, counts=MIX, tolerance=0.0):
    classifier = build().classifier
    spec, reference = replace(classifier.spec, tolerance=tolerance), classifier.reference
    strategy = make_validator(classifier.methods, spec, classifier.model, reference)
    return strategy.score(parameters, ALL_HELD, values, counts)


def test_grad_gives_full_marks_and_room_to_the_expected_gradient():
    parameters = build().classifier.initialise(0)
    for scale in (0, 3):  # with a grown observable, angles are scored in other units
        parameters[96:] = scale * np.sin(np.arange(68))
        expected = get_expected(parameters)
        quality, room = assess_gradient(parameters, expected)
        assert quality > 0.999 and room == pytest.approx(norm(expected), rel=0.01)


def test_grad_gives_less_room_to_what_lies_at_right_angles():
    parameters = build().classifier.initialise(0)
    expected = get_expected(parameters)
    aside = np.eye(len(expected))[0] * norm(expected)  # no sample pulls on an angle yet
    quality, room = assess_gradient(parameters, expected + math.sqrt(3) * aside)
    assert (quality, room / norm(expected)) == pytest.approx((0.5, 0.5), abs=0.01)


def test_grad_doubts_what_is_too_short_to_judge():
    parameters = build().classifier.initialise(0)
    expected = get_expected(parameters)
    assert assess_gradient(parameters, -1e-4 * expected).quality == pytest.approx(0.25, abs=0.01)
    doubtful = assess_gradient(parameters, -expected, tolerance=norm(expected))
    assert doubtful.quality == pytest.approx(0.25 / 2 - math.sqrt(0.5) / 2, abs=0.01)


def test_a_private_update_is_judged_by_its_length_and_direction():
    strategy, parameters = make_strategy(build(epsilon=8)), build().classifier.initialise(0)
    unit = get_expected(parameters) / norm(get_expected(parameters))
    qualities = [strategy.score(parameters, ALL_HELD, k * unit, MIX).quality for k in (1, -1, 2, 0)]
    assert qualities == pytest.approx([1, -0.85, -1, -1], abs=0.01)


class Table:
    """A model whose parameters are the logits that it gives each of four classes."""

    class_count, network = 4, SimpleNamespace(angle_count=0)

    def log_probabilities(self, parameters, inputs):
        return log_softmax(parameters.reshape(4, 4)[inputs], axis=1)


def assess_step(parent, sent):
    reference = Samples(np.arange(4), np.arange(4))
    classifier = build(strategy="avg").classifier
    strategy = make_validator(classifier.methods, classifier.spec, Table(), reference)
    parent, sent = (np.float32(logits).ravel() for logits in (parent, sent))
    return strategy.score(parent, ALL_HELD, sent, MIX).quality


def test_avg_scores_the_loss_in_the_workers_mix_of_classes():
    sent = np.diag([3, 1, 0, 0])
    loss = 0.75 * math.log(1 + 3 * math.exp(-3)) + 0.25 * math.log(1 + 3 * math.exp(-1))
    assert assess_step(np.zeros((4, 4)), sent) == pytest.approx(1 - loss / math.log(4), abs=1e-4)
    assert assess_step(sent, sent) == -1


def test_avg_holds_a_small_step_to_its_parent_and_a_large_one_to_guessing():
    unlearned = np.eye(4) + np.array([0, 0, 6, 6])  # tells the two apart, but expects others
    assert assess_step(unlearned, unlearned + 0.5 * np.eye(4)) > 0
    assert assess_step(unlearned, unlearned + 2.1 * np.eye(4)) < -0.5


def test_avg_refuses_a_low_loss_that_cannot_tell_the_classes_apart():
    always_second = np.tile([5, 5.1, 0, 0], (4, 1))
    assert assess_step(np.zeros((4, 4)), always_second) == pytest.approx(-0.65)


@pytest.fixture(scope="module")
def inf():
    task_setup = build(strategy="inf", layers=2, blur=0)
    return task_setup, make_strategy(task_setup), task_setup.classifier.initialise(0)


def test_inf_needs_both_its_circuit_and_its_density_to_be_good(inf):
    task_setup, strategy, start = inf
    ensemble, random = task_setup.classifier.ensemble, np.random.default_rng(0)
    honest = strategy.train(start, ALL_HELD, b"", random)
    (circuit,), (density,) = ensemble.split(honest.values)
    (first,), (blank,) = ensemble.split(start)
    good, bad_circuit, bad_density = (
        strategy.score(start, ALL_HELD, ensemble.join(*parts), honest.label_counts).quality
        for parts in ((circuit, density), (first, density), (circuit, blank))
    )
    assert good > 0.1 and bad_circuit == bad_density == -1


def test_inf_goes_on_from_its_own_circuit(inf):
    task_setup, strategy, start = inf
    memory, distances = b"", []
    for _ in range(3):
        values, _, _, memory = strategy.train(start, ALL_HELD, memory, np.random.default_rng(0))
        distances.append(norm(task_setup.classifier.get_trained_part(values - start)))
    assert distances[2] > 1.5 * distances[0]


def test_inf_asks_the_worker_whose_shard_a_class_fills(inf):
    task_setup, _, start = inf
    classifier, ensemble = task_setup.classifier, task_setup.classifier.ensemble
    train, slots = classifier.encode_samples(task_setup.train), []
    for counts in ((10, 0), (30, 60)):
        rows = [np.flatnonzero(train.labels == c)[:count] for c, count in enumerate(counts)]
        density = ensemble.mixture.fit(train.take(np.concatenate(rows)), classifier.reference)
        slots.append(ensemble.join(ensemble.split(start)[0][0], density))
        slots[-1][0] = sum(counts)
    shares = ensemble.get_shares(np.concatenate(slots), train.inputs[train.labels == 0][-50:])
    assert shares[:, 0].mean() > 0.9
