"""Colour is learned, and a task's range of pixels holds wherever images come in."""

import numpy as np
import pytest

from bqfl.launcher.api import open_chain
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.dry_chain import DryChain
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import unpack_vector
from bqfl.node.observer.inputs import read_samples
from bqfl.node.observer.model import Model
from bqfl.node.process.assembly import Assembly
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.errors import LearningError
from bqfl.qnn.methods.attacks import add_trigger
from tests.learning.test_images import COLOUR, GREY, LABELS, assert_close, save
from tests.support.clusters import bqfl_here

SMALL = "--network", "small", "--qubits", 4
FEW = "--workers", 1, "--miners", 1
DEEP = COLOUR * np.uint16(16)


@pytest.mark.parametrize(("network", "rounds"), [("circuit", 30), ("small", 80), ("cnn", 30)])
def test_classes_that_differ_only_in_colour(tmp_path, network, rounds):
    """The first two have the same mean, and the others the same hue."""
    colours = np.array([(200, 0, 0), (0, 0, 200), (250, 140, 0), (100, 56, 0)])
    labels, random = np.arange(200) % 4, np.random.default_rng(0)
    images = random.uniform(0.7, 1, (200, 4, 4, 1)) * colours[labels, None, None]
    np.savez(path := tmp_path / "own.npz", x=images.astype(np.uint8), y=labels)
    settings = {"data": str(path), "network": network, "workers": 1, "rounds": 100}
    size = {} if network == "cnn" else {"qubits": 4, "layers": 2}
    setup = TaskSetup(resolve(settings | size))
    classifier, shard = setup.classifier, setup.train
    learner = Assembly("", None).make_learner(setup.plan, classifier, shard, setup.reference)
    dry = DryChain(setup.plan, {"worker-0": learner})
    for _ in range(rounds):
        dry.train()
    parameters = unpack_vector(dry.chain.state.parameters)
    assert classifier.accuracy(parameters, classifier.encode_samples(setup.dataset.test)) > 0.9


def test_the_trigger_is_a_white_square_in_colour_too():
    marked = add_trigger(COLOUR)
    assert (marked[:, 1:6, 1:6] == 255).all() and np.array_equal(marked[:, 6:], COLOUR[:, 6:])


@pytest.fixture
def deep(tmp_path, monkeypatch):
    """Data in 12-bit colour, and the same at a quarter of the brightness."""
    monkeypatch.chdir(tmp_path)
    np.savez("deep.npz", x=DEEP, y=LABELS)
    np.savez("dim.npz", x=DEEP // 4, y=LABELS)


def test_one_dim_image_stays_dim_at_prediction(deep, tmp_path):
    _, said = bqfl_here("init", "run", *FEW, *SMALL, "--data", "deep.npz", "--encoding", "mean")
    assert "28 x 28 in colour, with black at 0 and white at 4095" in said
    dim, expected = DEEP[0] // 4, COLOUR[:1] // 4
    with open_chain("run") as chain:
        for given in (dim, dim[None], dim.transpose(2, 0, 1)[None], expected):
            assert_close(chain.read(given).inputs, expected)
        model = Model(chain.stored)
        chances = chain.predict("dim.npz").probabilities
        with pytest.raises(LearningError, match="in other units"):
            chain.evaluate((COLOUR / 255, LABELS))
    assert_close(read_samples([dim.tolist()], model, is_drawing=False), expected)
    assert read_samples([[[0, 255], [0, 255]]], model, is_drawing=True).max() == 255

    bqfl_here("export", "run", "--out", "model.npz")
    bqfl_here("init", "next", *FEW, "--data", "dim.npz", "--start-from", "model.npz")
    assert Samples.load(tmp_path / "next/test.npz").inputs.max() <= 64
    with open_chain("next") as chain:
        assert np.array_equal(chain.predict("dim.npz").probabilities, chances)


def test_a_partys_images_are_scaled_as_the_tasks_were(deep, tmp_path):
    bqfl_here("card", "ada", "--address", "127.0.0.1:7401")
    bqfl_here("card", "cy", "--address", "127.0.0.1:7402", "--role", "miner")
    bqfl_here(
        "genesis", "ada/ada.card", "cy/cy.card", "--out", "sent", "--data", "deep.npz", *SMALL
    )
    bqfl_here("join", "ada", "sent", "--data", "dim.npz")
    assert_close(Samples.load(tmp_path / "ada/shard.npz").inputs, COLOUR // 4)
    np.savez("shares.npz", x=COLOUR / 255, y=LABELS)
    with pytest.raises(LearningError, match="only 1 of the task's 256 levels"):
        bqfl_here("data", "ada", "--data", "shares.npz")


@pytest.mark.parametrize("images", [COLOUR, GREY * np.uint16(16)], ids=["colour", "12 bits"])
def test_a_model_of_grey_8_bit_images_goes_on_with_others(tmp_path, images):
    old, new = tmp_path / "old", tmp_path / "new"
    bqfl_here("init", old, *FEW, *SMALL, "--data", save(tmp_path / "grey"))
    bqfl_here("init", new, *FEW, "--data", save(tmp_path / "more", images), "--start-from", old)
    test = Samples.load(new / "test.npz").inputs
    assert test.shape[1:] == (28, 28) and np.ptp(test) > 100
