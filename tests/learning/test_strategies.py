import jax
import numpy as np
import optax
import pytest
from qnn.quantum import initial_parameters, read_out

from launcher.blueprint import deal_shards, load_data, make_spec
from launcher.task import resolve
from qnn.classifier import Classifier

DATA = load_data(resolve({}))
SHARD = deal_shards(resolve({}), DATA)[0]
NONE_HELD, ALL_HELD = np.zeros(8, bool), np.ones(8, bool)


def build(**settings):
    spec = make_spec(resolve({"layers": 2} | settings), DATA.classes)
    return Classifier(spec, DATA.reference), initial_parameters(spec, 0)


def train(strategy, parameters, held=NONE_HELD, memory=b""):
    return strategy.train(parameters, held, memory, np.random.default_rng(0))


@pytest.fixture(scope="module")
def grad():
    classifier, parameters = build()
    return classifier, classifier.make_strategy(SHARD), parameters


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
    logits = read_out(build(readout="z")[0].spec, np.zeros(0), outcomes)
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
        np.testing.assert_allclose(whole[part], (halves[0][part] + halves[1][part]) / 2, atol=1e-5)


def test_a_class_that_nobody_holds_is_left_alone(grad):
    _, strategy, parameters = grad
    without_7 = np.arange(8) != 7
    assert train(strategy, parameters, without_7).values[-1] == 0  # the bias of class 7
    assert train(strategy, parameters, NONE_HELD).values[-1] > 0


def test_gradients_are_judged_on_the_workers_own_classes(grad):
    _, strategy, parameters = grad
    honest = train(strategy, parameters)

    def quality(values, counts=honest.label_counts):
        return strategy.assess(parameters, ALL_HELD, values, counts).quality

    assert quality(honest.values) > 0.9
    assert quality(-honest.values) < -0.9
    assert abs(quality(np.random.default_rng(0).normal(size=len(parameters)))) < 0.1
    assert quality(honest.values, np.roll(honest.label_counts, 4)) < 0.1
    assert quality(honest.values * 0) == 0


def test_avg_keeps_its_optimiser_between_rounds():
    classifier, start = build(strategy="avg", local_steps=1)
    shard = SHARD.take(slice(100))
    strategy, optimiser = classifier.make_strategy(shard), optax.adam(0.01)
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
    classifier, parameters = build(strategy="avg", local_epochs=2)
    strategy = classifier.make_strategy(SHARD)
    trained = train(strategy, parameters)
    noise = np.random.default_rng(1).normal(size=len(parameters)).astype(np.float32)
    scores = [
        strategy.assess(parameters, ALL_HELD, v, trained.label_counts)
        for v in (trained.values, noise)
    ]
    assert scores[0].quality > 0.3 and scores[1].quality < 0
