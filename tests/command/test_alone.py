"""What a party learns from its own home: scores beside training alone, and a report."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import bqfl
from bqfl.launcher.alone import Alone
from bqfl.launcher.cli import bqfl as command
from bqfl.launcher.research.simulation import simulate
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.blocks import apply_commit
from bqfl.ledger.codec import unpack_vector
from bqfl.ledger.state import Chain
from bqfl.node.core.events import Writes
from bqfl.node.net.addresses import Address
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store
from bqfl.qnn.data.samples import Samples

pytestmark = [pytest.mark.xdist_group("alone"), pytest.mark.filterwarnings("ignore:.*the model")]

ONE = {"workers": 1, "miners": 0, "defence": "none"}
ADDRESSES = {"worker-0": Address("127.0.0.1", 1)}  # for homes that are never run


def write_table(path, classes):
    """With even classes some gradients would be only rounding error, which Adam magnifies."""
    random = np.random.default_rng(len(classes))
    rows = [
        (*random.normal(2 * np.eye(3)[index]), name)
        for index, name in enumerate(classes)
        for _ in range(30 + 13 * index)
    ]
    path.write_text("\n".join(["a,b,c,label", *(",".join(map(str, row)) for row in rows)]))
    return str(path)


def invoke(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def read_rows(folder, name):
    with (folder / "report" / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def get_rounds(folder, name):
    return [int(row["round"]) for row in read_rows(folder, name)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One worker and no noise, so the chain itself shows what training alone must give.

    Task 1 is lengthened from 6 rounds to 12. Task 2 has 20 rounds, and other classes.
    """
    folder = tmp_path_factory.mktemp("alone")
    first, second = write_table(folder / "1.csv", "xyz"), write_table(folder / "2.csv", "pq")
    bqfl.run(folder / "run", data=first, rounds=6, layers=1, blur=0, batch_size=16, **ONE)
    bqfl.run(folder / "run", rounds=12)
    bqfl.run(folder / "run", next_task=True, data=second, rounds=20)
    return folder / "run"


def copy_home(run, target, keep_blocks=None, snapshot_at=0):
    """As a node would hold the chain if it pruned, or had begun from a snapshot."""
    home = Home(shutil.copytree(run / "worker-0", target, ignore=shutil.ignore_patterns("chain.*")))
    home.report_path.unlink()
    with StoredChain(Home(run / "worker-0")) as whole:
        Store.create(home.store_path, whole.genesis)
        chain, source = Chain.start(whole.genesis), whole.store
        (ended,) = source.get_state().ended_tasks
        blobs = {blob: source.get_blob(blob) for blob in (ended.model, ended.next_plan)}
        with Store(home.store_path, True, keep_blocks) as store:
            store.write(Writes(blobs=blobs, changes=source.get_changes()))
            for height in range(1, source.height + 1):
                chain = apply_commit(chain, commit := source.get_commit(height), source.get_blob)
                if height == snapshot_at:
                    store.write(Writes(snapshot=(commit.seal, chain.state), state=chain.state))
                elif height > snapshot_at:
                    store.write(Writes(commits=[commit], state=chain.state))
    return home.path


@pytest.mark.parametrize("which", [{"task": 1}, {"task": 2}, {"height": 3}])
def test_training_alone_repeats_a_chain_of_one_worker_bit_for_bit(run, which):
    with bqfl.open_chain(run / "worker-0", **which) as chain:
        *_, model = Alone(chain.stored, chain.height).train()
        assert model.tobytes() == chain.parameters.tobytes()


@pytest.mark.parametrize(
    ("settings", "noise"),
    [
        ({"layers": 1}, {"blur": 50}),
        ({"layers": 1}, {"epsilon": 0.1}),
        ({"strategy": "avg", "layers": 1, "local_epochs": 2}, {"blur": 50}),
        ({"strategy": "inf", "layers": 1}, {"blur": 50}),
        ({"strategy": "classical", "network": "small", "local_epochs": 2}, {"blur": 50}),
    ],
    ids=["grad", "private", "avg", "inf", "classical"],
)
def test_training_alone_leaves_out_the_noise(tmp_path, settings, noise):
    """A batch is the whole shard, so the draws that differ between the two tasks do not matter."""
    data = write_table(tmp_path / "data.csv", "xyz")
    settings = ONE | settings | {"data": data, "rounds": 4, "batch_size": 128}
    clean = TaskSetup(resolve(settings | noise))
    clean.spec = replace(clean.spec, blur=0.0, privacy=None)
    expected = unpack_vector(simulate(clean).chain.state.parameters)
    RunFolder(tmp_path / "run").create(resolve(settings | noise), ADDRESSES)
    with StoredChain(Home(tmp_path / "run/worker-0")) as stored:
        alone = Alone(stored, 0)
        alone.rounds = 4
        first, *_, last = alone.train()

    def get_distance(model):
        inputs, get_chances = clean.reference.inputs, clean.classifier.get_chances
        return np.abs(get_chances(model, inputs) - get_chances(expected, inputs)).max()

    assert get_distance(last) < get_distance(first) / 100


@pytest.mark.parametrize("is_fresh", [True, False])
def test_alone_names_a_class_it_lacks_only_if_it_began_from_a_model(tmp_path, is_fresh):
    """The model is untrained, and its fixed readout names classes at random."""
    task = {"data": write_table(tmp_path / "data.csv", "xyz"), "readout": "z", "layers": 1}
    RunFolder(tmp_path / "run").create(resolve(ONE | task), ADDRESSES)
    home = Home(tmp_path / "run/worker-0")
    whole = home.read_shard()
    with StoredChain(home) as stored:
        if not is_fresh:
            moved = unpack_vector(stored.plan.parameters) + np.float32(1e-3)
            stored.plan = replace(stored.plan, parameters=moved.tobytes())
        plain = Alone(stored, 0).score(whole).recall
        favourite = max(plain, key=plain.get)
        whole.take(whole.labels != "xyz".index(favourite)).save(home.shard_path)
        assert Alone(stored, 0).score(whole).recall[favourite] == plain[favourite] * (not is_fresh)


def test_evaluate_shows_both_on_a_workers_home(run):
    home, first_test = run / "worker-0", run / "tasks/1/test.npz"
    shown = invoke("evaluate", home, "--data", run / "test.npz")
    assert "recall alone" in shown.stdout and "after 20 rounds" in shown.stdout
    assert "warning" not in shown.stderr
    assert "alone" not in invoke("evaluate", run, "--data", run / "test.npz").output
    asked = "evaluate", home, "--task", 1, "--data", first_test, "--json"
    plain, both = (json.loads(invoke(*asked, *more).stdout) for more in ((), ("--alone",)))
    alone = both.pop("alone")
    assert both == plain and list(plain["recall"]) == ["x", "y", "z"]
    assert (alone["rounds"], alone["recall"]) == (12, plain["recall"])
    with bqfl.open_chain(run) as chain, pytest.raises(bqfl.ERRORS, match="one worker's home"):
        chain.evaluate_alone(run / "test.npz")


def test_samples_that_were_trained_on_are_pointed_out(run):
    shard = Samples.load(path := next(run.glob("worker-0/tasks/2-*/shard.npz")))
    warning = invoke("evaluate", run / "worker-0", "--data", path, "--json").stderr
    assert f"{len(shard.labels)} of the {len(shard.labels)} samples are also among" in warning
    rows = np.concatenate([shard.inputs[:3], shard.inputs[:5] + 0.001])
    with bqfl.open_chain(run / "worker-0") as chain, pytest.warns(match="3 of the 8 samples"):
        chain.evaluate((rows, ["p"] * 8))


def test_a_home_of_the_first_format_is_compared_too(tmp_path):
    shutil.unpack_archive(
        Path(__file__).parents[1] / "stored/1-grad.tar.gz", tmp_path, filter="data"
    )
    home = tmp_path / "worker-0"
    invoke("report", home, "--data", home / "reference.npz")
    with bqfl.open_chain(home) as chain:
        both = chain.evaluate(home / "reference.npz"), chain.evaluate_alone(home / "reference.npz")
    assert both[0].accuracy != both[1].accuracy
    reported = [float(row["accuracy (%)"]) for row in read_rows(home, "final-accuracy")]
    assert reported == pytest.approx([100 * scores.accuracy for scores in both], abs=0.01)


@pytest.mark.parametrize(("which", "rounds"), [({"task": 1}, 12), ({}, 20), ({"height": 3}, 3)])
def test_history_has_each_round_of_its_own_task(run, which, rounds):
    with bqfl.open_chain(run, **which) as chain:
        history = pd.DataFrame(chain.history(chain.test_path))
        assert list(history["round"]) == list(range(1, rounds + 1)) and chain.round == rounds
        sent = [chain.block(height)["updates"][0]["loss"] for height in history.height]
        assert list(history.loss) == sent and set(history.accepted) == {1}
        assert history.accuracy.iloc[-1] == chain.evaluate().accuracy


def test_history_says_which_rounds_a_pruned_home_lacks(run, tmp_path):
    home = copy_home(run, tmp_path / "home", keep_blocks=8)
    with bqfl.open_chain(home) as chain, pytest.warns(match="13 of the 20 rounds are left out"):
        assert [row["round"] for row in chain.history()] == list(range(14, 21))
        with pytest.raises(bqfl.ERRORS, match="no test set"):
            chain.evaluate()
    warned = pytest.warns(match="12 of the 12 rounds")
    with bqfl.open_chain(home, task=1) as chain, warned, chain.best() as best:
        assert best.model_hash == chain.model_hash


def test_a_report_holds_only_its_own_task(run):
    for task, folder, classes, rounds in ((1, run / "tasks/1", "xyz", 12), (2, run, "pq", 20)):
        assert "keeps" not in invoke("report", run, *(["--task", 1] * (task == 1))).stderr
        summary = json.loads((folder / "summary.json").read_text())
        assert [row["class"] for row in read_rows(run, "recall-by-class")] == list(classes)
        for name in ("training-loss-by-round", "stake-by-round", "block-generation-time"):
            assert get_rounds(run, name) == list(range(1, rounds + 1))
        last = read_rows(run, "test-accuracy-by-round")[-1]
        assert float(last["accuracy (%)"]) == pytest.approx(100 * summary["accuracy"])
        (final,) = read_rows(run, "final-accuracy")
        guessed = [float(final[key]) / 100 for key in ("guessing (%)", "guessing, balanced (%)")]
        assert guessed == pytest.approx(list(summary["guessing"].values()), abs=1e-4)
        last = read_rows(run, "balanced-accuracy-by-round")[-1]
        assert float(last["accuracy (%)"]) == pytest.approx(100 * summary["balanced_accuracy"])
        page = (run / "report/report.html").read_text()
        assert summary["model_hash"][:16] in page and f"{task}.csv" in page


@pytest.mark.parametrize("how", [{"keep_blocks": 8}, {"snapshot_at": 26}], ids=str)
def test_a_report_says_which_blocks_a_home_lacks(run, tmp_path, how):
    home = copy_home(run, tmp_path / "home", **how)
    notes = invoke("report", home).stderr
    assert "blocks 15 to 34" in notes and "only blocks 27 to 34" in notes
    assert "scores are on the reference set" in notes
    assert get_rounds(home, "training-loss-by-round")[-7:] == list(range(14, 21))
    with bqfl.open_chain(run) as chain:
        assert float(read_rows(home, "stake-by-round")[-1]["stake"]) == chain.stakes["worker-0"]

    notes = invoke("report", home, "--task", 1, "--data", run / "tasks/1/test.npz").stderr
    assert "keeps none" in notes and "Training loss by round" in notes
    assert not (home / "report/training-loss-by-round.csv").exists()
    rows = read_rows(home, "recall-by-class")
    assert [row["class"] for row in rows] == list("xyz")
    assert all(row["recall (%)"] == row["recall alone (%)"] for row in rows)
