"""Each attack against real training, on a small circuit."""

import functools

import numpy as np
import pytest

from bqfl.launcher.research.runner import Trial, run_simulated
from bqfl.launcher.research.simulation import simulate
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.qnn.data.published import load_published
from bqfl.qnn.methods.base import Score
from bqfl.qnn.methods.grad import Grad

SMALL = {"qubits": 6, "layers": 2, "rounds": 60}
ATTACKERS = ("worker-2", "worker-5")


def run(absent=(), **settings):
    return run_simulated(Trial("", "", SMALL | settings, absent=absent))[1]


@functools.cache
def get_accuracy_without_them():
    return run(absent=ATTACKERS).accuracy


def get_stakes(record):
    return {name: curve[record.rounds] for name, curve in record.stakes.items() if "worker" in name}


@pytest.mark.parametrize(
    "kind", ["noise", "sign-flip", "label-flip", "scale", "free-ride", "free-ride-copy"]
)
@pytest.mark.xdist_group("attacks")
def test_poison_is_refused_and_costs_stake(kind):
    record = run(attack=(f"{kind}:{','.join(ATTACKERS)}",))
    stakes = get_stakes(record)
    assert record.accuracy > get_accuracy_without_them() - 0.02
    assert max(stakes.pop(name) for name in ATTACKERS) < min(stakes.values())
    assert not any(record.refused_shares[name] for name in stakes)


def test_without_a_defence_poison_works():
    assert run(attack=("sign-flip:worker-2,worker-5",), defence="none").accuracy < 0.6


def test_workers_that_have_learned_their_few_samples_are_not_refused(tmp_path):
    inputs, labels = load_published("mnist-sample", 8).train.take(slice(None, None, 16))
    np.savez(tmp_path / "few.npz", x=inputs, y=labels)
    record = run(data=str(tmp_path / "few.npz"), qubits=8, rounds=100, learning_rate=0.1)
    assert record.rounds == 100 and not any(record.refused_shares.values())


def test_no_honest_worker_is_refused_on_a_small_table(tmp_path):
    """The classes overlap, so the model comes to fit the shards and not the reference set."""
    random = np.random.default_rng(0)
    labels = np.arange(210) % 6
    inputs = random.normal(size=(6, 9))[labels] + 1.5 * random.normal(size=(210, 9))
    np.savez(tmp_path / "table.npz", x=inputs, y=labels)
    record = run(data=str(tmp_path / "table.npz"), qubits=5, layers=8, learning_rate=0.15)
    assert record.rounds == 60 and max(record.refused_shares.values()) < 0.05


@pytest.mark.parametrize(("quality", "rounds"), [(-0.4, 3), (-0.5, 0)])
def test_validators_relent_when_a_round_stalls_but_not_for_clear_harm(monkeypatch, quality, rounds):
    monkeypatch.setattr(Grad, "score", lambda *_: Score(quality, 1.0))
    world = simulate(TaskSetup(resolve({"qubits": 2, "layers": 1, "rounds": 3})))
    assert world.chain.state.round == rounds


def test_an_attack_can_begin_later():
    assert run(attack=("scale:worker-2@45",)).refused_shares["worker-2"] == pytest.approx(0.25)


def test_lying_validators_change_no_outcome_and_earn_less():
    record = run(attack=("vote-flip:worker-2,worker-5",))
    stakes = get_stakes(record)
    assert not any(record.refused_shares.values())
    assert max(stakes.pop(name) for name in ATTACKERS) < min(stakes.values())


def test_the_backdoor_and_the_adaptive_attack_get_past_validators():
    record = run(attack=("backdoor:worker-2", "adaptive:worker-5"))
    assert record.refused_shares["worker-5"] < 0.1
    assert record.backdoor_rate > 0.1


def test_inf_refuses_swapped_labels_and_copies_but_not_what_was_copied():
    record = run(
        strategy="inf", rounds=4, attack=("label-flip:worker-2", "free-ride-copy:worker-5")
    )
    assert record.refused_shares == {f"worker-{i}": float(i in (2, 5)) for i in range(7)}
    assert record.accuracy > 0.9


@pytest.mark.parametrize("split", [{"classes_per_worker": 3}, {"split": "iid"}])
def test_inf_does_not_take_similar_densities_for_copies(split):
    record = run(strategy="inf", rounds=2, **split)
    assert record.rounds == 2 and not any(record.refused_shares.values())
