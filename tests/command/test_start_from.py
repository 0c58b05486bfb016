"""A task begins with an earlier model exactly, or is refused with the cause."""

import shutil

import numpy as np
import pytest

from bqfl.launcher.api import open_chain
from bqfl.launcher.errors import ERRORS
from bqfl.launcher.setup.folder import RunFolder
from tests.support.clusters import ROOT, bqfl_here
from tests.support.stored import unpack, write_table

FEW = "--workers", 1, "--miners", 1, "--split", "iid"


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """A run on table.csv, in the working directory."""
    monkeypatch.chdir(tmp_path)
    return unpack("1-run", tmp_path)


def get_chances(path, samples):
    with open_chain(path) as chain:
        return chain.predict(samples).probabilities


@pytest.mark.parametrize(
    ("source", "strategy"), [("run", "grad"), ("run/miner-0", "inf"), ("model.npz", "avg")]
)
def test_round_0_predicts_as_the_source_although_the_data_differs(trained, source, strategy):
    bqfl_here("export", "run", "--out", "model.npz")
    write_table("more.csv", shift=1.5, seed=1)
    task = "--data", "more.csv", "--strategy", strategy, "--seed", 7
    bqfl_here("init", "new", *FEW, *task, "--start-from", source)
    expected = get_chances("run", "table.csv")
    assert np.ptp(expected) > 0.3
    assert get_chances("new", "table.csv") == pytest.approx(expected, abs=1e-5)
    if strategy != "inf":  # the scaling is handed on again
        bqfl_here("init", "newer", *FEW, *task, "--start-from", "new")
        assert get_chances("newer", "table.csv") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        ("--qubits", 4, "--circuit", "qcnn", "--layers", 2, "--readout", "sample"),
        ("--qubits", 4, "--network", "small", "--layers", 40, "--no-antialias"),
    ],
)
def test_unnamed_settings_and_the_mean_image_follow_the_source(tmp_path, model):
    old, new, exported = tmp_path / "old", tmp_path / "new", tmp_path / "old.npz"
    bqfl_here("init", old, *FEW, *model, "--encoding", "mean", "--classes", 3)
    bqfl_here("export", old, "--out", exported)
    bqfl_here("init", new, *FEW, "--start-from", exported, "--seed", 1)
    images = np.load(old / "test.npz")["inputs"][:8]
    assert np.array_equal(get_chances(new, images), get_chances(old, images))


def test_no_test_sample_is_one_that_the_source_trained_on(trained):
    def get_rows(path):
        return set(map(tuple, np.load(path)["inputs"]))

    task = *FEW, "--data", "table.csv", "--seed", 1
    bqfl_here("init", "afresh", *task, "--layers", 1)
    bqfl_here("init", "new", *task, "--start-from", "run")
    assert get_rows("afresh/test.npz") & get_rows("run/worker-0/shard.npz")
    assert get_rows("new/test.npz") == get_rows("run/test.npz")


def test_an_own_circuit_comes_from_the_home_or_must_be_named(trained):
    own = "--circuit", f"{shutil.copy(ROOT / 'examples/own_circuit.py', '.')}:ising"
    task = *FEW, "--data", "table.csv"
    bqfl_here("init", "old", *task, *own, "--layers", 2)
    bqfl_here("export", "old", "--out", "old.npz")
    with pytest.raises(ERRORS, match="give the one that it was trained with as --circuit"):
        bqfl_here("init", "refused", *task, "--start-from", "old.npz")
    bqfl_here("init", "named", *task, *own, "--start-from", "old.npz", "--seed", 1)
    bqfl_here("init", "followed", *task, "--start-from", "old", "--seed", 2)
    for name in ("old", "named", "followed"):
        with open_chain(name) as chain:
            assert np.array_equal(chain.parameters, np.load("old.npz")["parameters"])
    assert RunFolder(trained.path.parent / "followed").read_setup().task.layers == 2


@pytest.mark.parametrize(
    ("table", "options", "complaint"),
    [
        ({}, ("--layers", 3), "it has --layers 1, not 3"),
        ({}, ("--qubits", 5), "it has --qubits 3, not 5"),
        ({}, ("--network", "small"), "it has --network circuit, not small"),
        ({}, ("--readout", "z"), "it has --readout trained, not z"),
        ({}, ("--data", "mnist-sample"), r"shape \(2\), and the data has \(28, 28\)"),
        ({"header": "z,x,kind"}, (), "lacks the task's column 'y'"),
        ({}, ("--ignore", "X"), "it takes column 'X'"),
        ({"classes": "ac"}, (), r"classes \(a, b\), and the data has \(a, c\)"),
        ({"shift": 1000}, (), "it scales column . .* use the same units"),
        ({}, ("--start-from", "nowhere"), "does not exist"),
        ({}, ("--start-from", "table.csv"), "write it again with `bqfl export`"),
        ({}, ("--start-from", "run/test.npz"), "does not say what model it holds"),
        ({}, ("--start-from", "inf/worker-0"), "a circuit for each worker"),
        ({}, ("--start-from", "cut.npz"), "too few parameters"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(trained, tmp_path, table, options, complaint):
    write_table("other.csv", **table)
    unpack("1-inf", tmp_path / "inf")
    bqfl_here("export", "run", "--out", "model.npz")
    np.savez("cut.npz", **{**np.load("model.npz"), "parameters": np.zeros(3)})
    with pytest.raises(ERRORS, match=complaint):
        bqfl_here("init", "new", *FEW, "--data", "other.csv", "--start-from", "run", *options)
    assert not (tmp_path / "new").exists()
