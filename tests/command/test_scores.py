"""A model's scores, and what a run says when they are poor."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, precision_score, recall_score

import bqfl
from bqfl.launcher.cli import bqfl as command
from bqfl.launcher.local.diagnosis import diagnose, is_poor
from bqfl.ledger.records import Outcome
from bqfl.qnn import testing
from bqfl.qnn.data.samples import Samples
from bqfl.qnn.data.splits import hold_out
from bqfl.qnn.scores import Tally
from bqfl.qnn.spec import Convolutional, Inputs, Privacy, Spec

CENTRES = {"1": (0, 900), "2": (5, 0), "3": (-5, 0)}


def draw(counts, seed):
    labels = np.repeat(list(CENTRES), counts)
    return np.random.default_rng(seed).normal([CENTRES[name] for name in labels]), labels


def write(path, header, *columns):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    path.write_text("\n".join([header, *rows]))
    return path


def evaluate(*arguments):
    result = CliRunner().invoke(
        command, ["evaluate", *map(str, arguments), "--json"], catch_exceptions=False
    )
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Class 3 is rare, and its test samples look just like class 2."""
    folder = tmp_path_factory.mktemp("scores")
    rows, labels = draw([300, 300, 30], 0)
    tested = hold_out(Samples(np.arange(630), labels), 0.2, np.inf, seed=0)[0].inputs[-6:]
    rows[tested] = rows[300:306]
    data = write(folder / "data.csv", "a,b,kind", *rows.T, labels)
    task = {"data": data, "label": "kind", "workers": 1, "miners": 0, "layers": 1, "rounds": 40}
    with pytest.warns(UserWarning, match="class 3: its recall is 0.0%.*it has only 24 of"):
        bqfl.run(folder / "run", **task)
    return folder / "run"


def test_evaluate_agrees_with_the_summary(run):
    summary = json.loads((run / "summary.json").read_text())
    scores = evaluate(run / "worker-0", "--data", run / "test.npz")
    assert summary["recall"] == scores["recall"] == {"1": 1, "2": 1, "3": 0}
    assert summary["balanced_accuracy"] == scores["balanced_accuracy"] == pytest.approx(2 / 3)
    assert (summary["accuracy"], summary["test_size"]) == (scores["accuracy"], scores["size"])
    assert len(summary["warnings"]) == 1
    guessing = {"accuracy": 60 / 126, "balanced_accuracy": 1 / 3}
    assert summary["guessing"] == scores["guessing"] == guessing
    printed = CliRunner().invoke(command, ["evaluate", str(run), "--data", str(run / "test.npz")])
    assert "(guessing 47.62%), balanced accuracy 66.67% (guessing 33.33%)" in printed.stdout


def test_a_subsample_keeps_the_rare_class_and_the_true_accuracy(run):
    rows, names = draw([9000, 990, 10], 2)
    rows[-10:] = rows[9000:9010]  # so they are missed, at a cost of 0.1%, or unweighted 0.5%
    with bqfl.open_chain(run) as chain:
        tester = testing.Tester(chain.stored.classifier, Samples(rows, names.astype(int) - 1))
        whole, estimate = tester.score(chain.parameters), tester.estimate(chain.parameters)
    assert [row["size"] for row in estimate.by_class] == [1000, 990, 10]
    assert estimate.accuracy == pytest.approx(whole.accuracy, abs=0.002)
    assert estimate.guessing == whole.guessing


def test_the_best_model_is_chosen_on_the_samples_given(run, tmp_path):
    rows = np.random.default_rng(0).normal((0, 450), (5, 450), (500, 2))
    with bqfl.open_chain(run, height=1) as first:
        wanted = rows, first.predict(rows).labels
    with bqfl.open_chain(run) as chain, chain.best(wanted) as best:
        assert best.evaluate(wanted).accuracy == 1 > chain.evaluate(wanted).accuracy
        best.export(tmp_path / "best.npz")
    assert np.array_equal(np.load(tmp_path / "best.npz")["parameters"], best.parameters)


def test_the_best_model_owes_nothing_to_the_test_set(run, tmp_path):
    home = shutil.copytree(run / "worker-0", tmp_path / "home")
    with bqfl.open_chain(home) as chain, chain.best() as best:
        history = pd.DataFrame(chain.history(chain.reference_path))
    tied = history[history.balanced_accuracy == history.balanced_accuracy.max()]
    assert len(tied) > 1 and best.height == tied.height[tied.validation_loss.idxmin()]


def test_scaling_and_classes_come_from_the_chain(run, tmp_path):
    rows, labels = draw([0, 20, 0], 1)
    np.savez(tmp_path / "new.npz", x=rows, y=labels.astype(float))
    np.savez(tmp_path / "both.npz", x_train=rows[:3], y_train=[1] * 3, x_test=rows, y_test=labels)
    renamed = write(tmp_path / "renamed.csv", "truth,B,A", labels, *rows.T[::-1])
    numbered = write(tmp_path / "numbered.csv", "id,a,b,kind", range(20), *rows.T, labels)
    with bqfl.open_chain(run) as chain:
        for data in (
            tmp_path / "new.npz",
            tmp_path / "both.npz",
            renamed,
            numbered,
            (rows, labels),
        ):
            assert chain.evaluate(data)[:4] == (20, 1, 1, {"2": 1})
        with pytest.raises(bqfl.ERRORS, match="line 2: 'emu' is not one of the task's classes"):
            chain.evaluate(write(tmp_path / "odd.csv", "a,b,kind", *rows.T, ["emu"] * 20))
        with pytest.raises(bqfl.ERRORS, match="has 28 x 28 values a sample"):
            chain.evaluate("mnist-sample")


def test_scores_match_scikit_learn():
    labels, predictions = np.random.default_rng(0).choice(3, (2, 500), p=[0.7, 0.2, 0.1])
    scores = Tally("abc", labels, predictions).scores
    assert scores.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, predictions))
    assert list(scores.recall.values()) == list(recall_score(labels, predictions, average=None))
    by_class, confusion = pd.DataFrame(scores.by_class), pd.DataFrame(scores.confusion)
    assert list(by_class.precision) == list(precision_score(labels, predictions, average=None))
    assert list(confusion.index) == list(confusion.columns) == list(by_class["class"]) == [*"abc"]
    assert confusion.to_numpy().tolist() == confusion_matrix(labels, predictions).tolist()


def test_guessing_is_known_for_chance_and_a_modest_model_is_not():
    random, labels = np.random.default_rng(0), np.repeat([0, 1], [150, 50])
    guesses = [Tally("ab", labels, random.permutation(labels)) for _ in range(200)]
    assert sum(tally.is_at_chance for tally in guesses) >= 190
    assert not is_poor(Tally("ab", labels, labels ^ (np.arange(200) % 3 == 0)))


def explain(predictions, get_standings, rounds=300, privacy=None):
    spec = Spec(
        "grad",
        tuple("abc"),
        Inputs(4, "mean", True),
        Convolutional(),
        1,
        0.03,
        1,
        0,
        True,
        privacy=privacy,
    )
    holdings = {"ada": [9, 9, 0], "bob": [0, 9, 9], "cy": [9, 0, 9], "dee": [0, 0, 9]}
    headers = (
        SimpleNamespace(
            rounds_trained=round,
            outcomes=[Outcome(name, b"", each, 0) for name, each in get_standings(round).items()],
        )
        for round in range(1, rounds + 1)
    )
    tally = Tally(spec.classes, np.repeat([0, 1, 2], 100), np.array(predictions))
    return diagnose(tally, spec, headers, holdings, {})


def test_a_lost_class_is_traced_to_the_workers_that_held_it():
    (line,) = explain(
        [0] * 100 + [1] * 199 + [2],
        lambda round: {"cy": "refused"} | ({"bob": "accepted"} if round <= 10 else {}),
    )
    assert "all but never finds class c: its recall is 1.0%" in line and "ada" not in line
    assert "bob, which holds it, sent nothing after round 10" in line
    assert "cy, which holds it, had 300 of 300 updates refused" in line
    assert "dee, which holds it, never sent" in line


def test_chance_is_traced_to_the_settings():
    everyone = dict.fromkeys(("ada", "bob", "cy", "dee"), "accepted")
    lines = explain([0] * 300, lambda _: everyone, rounds=2, privacy=Privacy(0.1, 1e-5, 5))
    assert all(each in lines[0] for each in ("than chance", "too few rounds", "--epsilon 0.1"))
    assert "never predicts class b" in lines[1] and "ada" not in "".join(lines)
