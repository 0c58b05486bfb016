"""A setting has an effect, or is refused."""

import tomllib

import pytest

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.defaults import override, resolve
from bqfl.launcher.setup.settings import TaskSettings, check_settings, get_flag, to_settings
from bqfl.launcher.setup.task_setup import TaskSetup

TABLE = "x,y,kind\n" + "".join(f"{i},{i % 7},{'ab'[i % 2]}\n" for i in range(60))
TASK_0_2 = """
data = "mnist-sample"
classes = 8
strategy = "classical"
rounds = 10
workers = 7
miners = 2
observe = false
split = "cycle"
classes_per_worker = 2
alpha = 0.5
network = "cnn"
circuit = "paper"
qubits = 8
layers = 3
freeze_circuit = false
encoding = "vanilla"
antialias = true
readout = "trained"
density = "low-rank"
batch_size = 128
learning_rate = 0.01
local_epochs = 1
local_steps = 2
defence = "scores"
attack = []
blur = 2.0
delta = 1e-06
seed = 0
"""
# Each value but the last is a default, so even naming it must be refused.
IDLE = [
    ({}, "delta", 1e-5, "--epsilon"),
    ({}, "alpha", 0.5, "--split dirichlet"),
    ({}, "density", "low-rank", "--strategy inf"),
    ({}, "local_epochs", 5, "trains locally"),
    ({"epsilon": 3}, "blur", 2.0, "without --epsilon"),
    ({"strategy": "avg"}, "delta", 1e-5, "--epsilon"),
    ({"strategy": "avg", "local_steps": 2}, "local_epochs", 5, "--local-steps 0"),
    ({"split": "iid"}, "classes_per_worker", 2, "--split cycle"),
    ({"network": "small"}, "circuit", "paper", "--network circuit"),
    ({"network": "small"}, "readout", "trained", "--network circuit"),
    ({"network": "cnn"}, "layers", 16, "circuit or small"),
    ({"network": "cnn"}, "qubits", 8, "circuit or small"),
    ({"strategy": "classical"}, "encoding", "vanilla", "circuit or small"),
    ({"strategy": "classical"}, "antialias", True, "circuit or small"),
    ({"byzantine": 0}, "defence", "multi-krum", "--byzantine 1"),
]


@pytest.mark.parametrize(("others", "field", "value", "need"), IDLE)
def test_a_setting_with_no_effect_is_refused(others, field, value, need):
    stored = to_settings(resolve(others))
    with pytest.raises(UserError, match=f"^{get_flag(field)} has no effect.*{need}"):
        resolve(others | {field: value})
    with pytest.raises(UserError, match=f"^{get_flag(field)} has no effect.*{need}"):
        override(stored, {field: value})
    assert getattr(resolve(stored | {field: value}), field) == value


def test_an_attack_must_begin_before_the_end():
    resolve({"rounds": 5, "attack": ("noise:worker-0@4",)})
    with pytest.raises(UserError, match="has no effect"):
        resolve({"rounds": 5, "attack": ("noise:worker-0@5",)})


def test_a_table_takes_a_cycle_but_no_settings_of_images(tmp_path):
    (path := tmp_path / "own.csv").write_text(TABLE)
    assert TaskSetup(resolve({"data": str(path), "classes_per_worker": 2})).task.split == "cycle"
    resolve({"data": str(path), "preset": "wide"})
    for setting in ({"encoding": "half"}, {"antialias": False}):
        with pytest.raises(UserError, match="images as --data"):
            resolve({"data": str(path)} | setting)


def test_a_refusal_names_the_preset_that_brought_the_setting():
    with pytest.raises(UserError, match="--local-steps, which --preset qfedavg sets"):
        resolve({"preset": "qfedavg", "strategy": "grad"})


def test_a_budget_added_to_a_stored_task_is_not_ignored():
    with pytest.raises(UserError, match="--strategy grad"):
        resolve(to_settings(resolve({"strategy": "avg"})) | {"epsilon": 1.0})


def test_the_task_file_of_release_0_2_still_serves():
    """That release accepted the delta, layers and local epochs, which do nothing here."""
    stored = check_settings(tomllib.loads(TASK_0_2))
    assert resolve(override(stored, {"seed": 1})) == TaskSettings(**stored | {"seed": 1})
