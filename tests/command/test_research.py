"""Reports and experiments, and the simulator's agreement with real processes."""

import csv
import json
import re

import pytest

from bqfl.launcher.research.exhibits import Table, publish
from bqfl.launcher.research.experiments import EXPERIMENTS
from bqfl.launcher.research.experiments.sweep import Sweep
from bqfl.launcher.research.figures import draw_learning, draw_stake
from bqfl.launcher.research.measured import record_folder
from bqfl.launcher.research.runner import Resources, Trial, run_simulated, run_trials
from tests.support.clusters import bqfl

SMALL = {"workers": 3, "miners": 1, "classes_per_worker": 6, "qubits": 4, "layers": 2, "rounds": 4}


def as_options(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


@pytest.mark.parametrize(
    "settings",
    [
        {"attack": "noise:worker-1"},
        {"strategy": "inf", "density": "gaussian", "encoding": "mean"},
        {"strategy": "classical", "network": "small", "local_epochs": 1},
    ],
    ids=["grad", "inf", "classical"],
)
def test_the_simulator_reaches_the_same_model_as_real_processes(tmp_path, settings):
    result = bqfl("run", "--out", tmp_path, *as_options(SMALL | settings))
    assert result.returncode == 0 and "of disk" in result.stdout
    attack = {"attack": (settings["attack"],)} if "attack" in settings else {}
    _, simulated = run_simulated(Trial("", "", SMALL | settings | attack))
    assert json.loads((tmp_path / "summary.json").read_text())["model_hash"] == simulated.model_hash
    assert not simulated.timings and simulated.samples_per_round > 0
    if attack:
        assert re.search(
            "worker-1 was refused by .+: the lowest score", bqfl("chain", tmp_path, 2).stdout
        )
        check_report(tmp_path)


def check_report(folder):
    assert bqfl("report", folder, "--download-mbps", 50).returncode == 0
    page = (folder / "report/report.html").read_text()
    assert page.count("data:image/png") == len(list(folder.glob("report/*.png"))) == 8
    assert "http" not in re.sub(r'base64,[^"]*', "", page)
    with (folder / "report/the-delay-model-of-the-paper.csv").open() as file:
        (delay,) = csv.DictReader(file)
    assert delay["encoding, modelled"] == "0.3"  # 192 inputs x 32 gates x 50 ns
    immersion = 50 * 0.99 / (1 + float(delay["total"]) / 1000)
    assert float(delay["E_meta"]) == pytest.approx(immersion, abs=0.01)
    with (folder / "report/test-accuracy-by-round.csv").open() as file:
        rows = list(csv.DictReader(file))
    summary = json.loads((folder / "summary.json").read_text())
    assert float(rows[-1]["accuracy (%)"]) == pytest.approx(100 * summary["accuracy"])
    timings = record_folder(folder, 1).timings
    assert set(timings) == {"training", "validation", "block generation", "commit", "communication"}


def test_an_experiment_resumes(tmp_path):
    trials, lines = [Trial("group", "label", SMALL | {"seed": seed}) for seed in (0, 1)], []
    (first,) = run_trials(trials[:1], tmp_path, lines.append, Resources(jobs=1))
    results = run_trials(trials, tmp_path, lines.append)
    assert "2 runs, of which 1 are done already" in lines and len(lines) == 4
    assert results[0] == first and results[1][1].model_hash != first[1].model_hash
    systems = {"grad": [record for _, record in results]}
    table, curve, *_ = *draw_learning(systems), *draw_stake(systems)
    assert "±" in table.rows[0][1]
    assert curve.panels["grad"][""] == {4: [100 * record.accuracy for _, record in results]}


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.parametrize("is_quick", [True, False])
def test_every_planned_task_is_valid(name, is_quick):
    trials = list(EXPERIMENTS[name].plan(Sweep(range(2), is_quick)))
    assert {trial.task.seed for trial in trials} == {0, 1}


def test_text_stays_text(tmp_path):
    page = publish(
        tmp_path, "<b>", "", [Table("T", "", ["name"], [["=1+1"], ["<script>"], ["-0.5"]])]
    )
    assert "<script>" not in page.read_text() and "<b>" not in page.read_text()
    assert (tmp_path / "t.csv").read_text().split() == ["name", "'=1+1", "<script>", "-0.5"]
