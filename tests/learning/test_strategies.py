import jax
import numpy as np
import optax
import pytest

from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.arrays import norm
from bqfl.qnn.methods.accounting import Accountant
from bqfl.qnn.spec import Privacy
from tests.support.methods import Member

DATA = TaskSetup(resolve({}))
SHARD = DATA.deal_shards()["worker-0"]
NONE_HELD, ALL_HELD = np.zeros(8, bool), np.ones(8, bool)


def build(**settings):
    depth = {} if settings.get("strategy") == "classical" else {"layers": 2}
    classifier = TaskSetup(resolve(depth | settings)).classifier
    return classifier, classifier.initialise(0)


def make_strategy(classifier, shard=SHARD):
    return Member.of(classifier, shard)


def train(strategy, parameters, held=NONE_HELD, memory=b""):
    return strategy.train(parameters, held, memory, np.random.default_rng(0))


@pytest.fixture(scope="module")
def grad():
    classifier, parameters = build(blur=0)
    return classifier, make_strategy(classifier), parameters


@pytest.mark.parametrize("encoding", ["vanilla", "mean", "half"])
@pytest.mark.parametrize("antialias", [True, False])
def test_encoding_is_the_papers_recipe(encoding, antialias):
    classifier, _ = build(encoding=encoding, antialias=antialias)
    centre = {"vanilla": 0, "half": 0.5, "mean": (DATA.reference.inputs / 255).mean(axis=0)}
    pixels = SHARD.inputs[:5] / 255 - centre[encoding]
    expected = jax.image.resize(pixels, (5, 16, 16), "bilinear", antialias).reshape(5, -1)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(classifier.encode(SHARD.inputs[:5]), expected, atol=1e-5)


def test_a_blank_image_is_still_a_state(grad):
    assert np.linalg.norm(grad[0].encode(np.zeros((1, 28, 28), np.uint8))) == pytest.approx(1)


def test_the_z_readout_takes_qubit_0_as_the_highest_bit():
    outcomes = np.eye(256, dtype=np.float32)[[0b1000_0001]]
    logits = build(readout="z")[0].network.measure(np.zeros(0), outcomes)
    assert logits.tolist() == [[-10, 10, 10, 10, 10, 10, 10, -10]]


def test_chunking_and_padding_do_not_change_the_gradient(grad):
    classifier, _, parameters = grad
    parameters = parameters + np.float32(0.01) * np.sin(np.arange(len(parameters), dtype="f4"))
    inputs, labels = classifier.encode(SHARD.inputs[:100]), SHARD.labels[:100]
    whole = classifier.model.loss_and_gradient(parameters, inputs, labels)
    halves = [
        classifier.model.loss_and_gradient(parameters, inputs[s::2], labels[s::2]) for s in (0, 1)
    ]
    for part in (0, 1):
        np.testing.assert_allclose(whole[part], (halves[0][part] + halves[1][part]) / 2, atol=1e-4)


def test_a_class_that_nobody_holds_is_left_alone(grad):
    _, strategy, parameters = grad
    without_7 = np.arange(8) != 7
    assert train(strategy, parameters, without_7).values[-1] == 0  # the bias of class 7
    assert train(strategy, parameters, NONE_HELD).values[-1] > 0


def test_gradients_are_judged_on_the_workers_own_classes(grad):
    _, strategy, parameters = grad
    honest = train(strategy, parameters)

    def quality(values, counts=honest.label_counts):
        return strategy.score(parameters, ALL_HELD, values, counts).quality

    assert quality(honest.values) > 0.9
    assert quality(-honest.values) < -0.9
    assert abs(quality(np.random.default_rng(0).normal(size=len(parameters)))) < 0.1
    assert quality(honest.values, np.roll(honest.label_counts, 4)) < 0.1
    assert quality(honest.values * 0) == quality(honest.values * 100) == -1


def test_avg_keeps_its_optimiser_between_rounds():
    classifier, start = build(strategy="avg", local_steps=1, blur=0)
    shard = SHARD.take(slice(100))
    strategy, optimiser = make_strategy(classifier, shard), optax.adam(0.01)
    parameters, memory, expected, state = start, b"", start, optimiser.init(start)
    for _ in range(3):
        parameters, _, _, memory = train(strategy, parameters, memory=memory)
        _, gradient = classifier.model.loss_and_gradient(
            expected, classifier.encode(shard.inputs), shard.labels
        )
        change, state = optimiser.update(gradient, state)
        expected = np.asarray(expected + change)
    np.testing.assert_allclose(parameters, expected, atol=1e-4)


def test_avg_scores_training_above_noise():
    classifier, parameters = build(strategy="avg", layers=6)
    strategy = make_strategy(classifier)
    trained = train(strategy, parameters)
    noise = np.random.default_rng(1).normal(size=len(parameters)).astype(np.float32)
    scores = [
        strategy.score(parameters, ALL_HELD, v, trained.label_counts)
        for v in (trained.values, noise)
    ]
    assert scores[0].quality > 0 > scores[1].quality


@pytest.mark.parametrize("network", ["circuit", "small"])
def test_a_class_that_nobody_holds_is_not_blurred_away(network):
    classifier, parameters = build(network=network)
    values = train(make_strategy(classifier), parameters, np.arange(8) != 7).values
    readout = classifier.network.get_readout(values)
    assert readout[:, :7].all() and not readout[:, 7].any()


def test_padding_a_batch_changes_nothing(grad):
    classifier, _, parameters = grad
    batch = classifier.encode_samples(SHARD.take(slice(4)))
    loss, gradient = classifier.model.loss_and_gradient(parameters, *batch)
    padded_loss, padded = classifier.model.loss_and_gradient(parameters, *batch, padded_to=128)
    assert padded_loss == pytest.approx(loss) and gradient.any()
    np.testing.assert_allclose(padded, gradient, atol=1e-5)


def test_a_frozen_circuit_gets_no_gradient():
    classifier, parameters = build(freeze_circuit=True, blur=0)
    values = train(
        make_strategy(classifier),
        parameters + np.float32(0.01) * np.sin(np.arange(len(parameters), dtype="f4")),
    ).values
    assert not values[:48].any() and values[48:].any()


def test_the_classical_networks_have_their_sizes():
    assert len(build(strategy="classical")[1]) == 1_663_370
    assert len(build(network="small", layers=16)[1]) == pytest.approx(2440, rel=0.05)


def test_the_cnn_learns():
    classifier, parameters = build(strategy="classical", local_steps=3, batch_size=16)
    strategy = make_strategy(classifier, SHARD.take(slice(200)))
    trained = train(strategy, parameters)
    assert strategy.score(parameters, ALL_HELD, trained.values, trained.label_counts).quality > 0.2


def test_one_sample_moves_a_private_sum_by_at_most_one(grad):
    classifier, _, parameters = grad
    inputs, labels = classifier.encode_samples(SHARD.take(slice(8)))
    sums = [
        classifier.model.sum_clipped_gradients(parameters, inputs[:n], labels[:n], ALL_HELD)
        for n in (7, 8)
    ]
    assert norm(sums[1] - sums[0]) == pytest.approx(1, abs=1e-4)


def test_the_accountant_spends_the_whole_budget_on_the_last_release():
    accountant = Accountant(Privacy(epsilon=3, delta=1e-5, releases=100), sampling_rate=0.05)
    assert accountant.get_epsilon(0) == 0 < accountant.get_epsilon(50) < 2.9
    assert 2.99 < accountant.get_epsilon(100) <= 3 < accountant.get_epsilon(102)


def test_private_updates_ignore_the_public_seed_and_still_pass():
    classifier, parameters = build(epsilon=8, qubits=4, batch_size=256)
    strategy = make_strategy(classifier)
    updates = [train(strategy, parameters) for _ in range(8)]
    assert len({update.values.tobytes() for update in updates}) == 8
    assert len({tuple(update.label_counts) for update in updates}) > 1
    for values, counts, loss, _ in updates:
        assert loss == 0 and strategy.score(parameters, NONE_HELD, values, counts).quality > 0.1
