"""Own data and circuits in, and the model out."""

import json
import shutil
import subprocess
import sys

import numpy as np
from PIL import Image

from bqfl.launcher.api import open_chain
from bqfl.launcher.local.cluster import Cluster
from bqfl.node.storage.home import find_homes
from bqfl.qnn.data.samples import Samples
from tests.support.clusters import ROOT, bqfl, get_height, wait_until

SMALL = ("--workers", 3, "--miners", 1, "--classes-per-worker", 6, "--qubits", 6)


def test_the_python_example(tmp_path):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/own_table.py"], cwd=tmp_path, text=True
    )
    assert "['class_0', 'class_2']" in output and float(output.partition("%")[0]) > 90
    header, *rows = (tmp_path / "wine.csv").read_text().splitlines()
    reordered = [";".join(reversed(line.split(",")[:-1])) for line in (header, rows[0], rows[-1])]
    (tmp_path / "new.csv").write_text("\n".join(reordered))
    answer = json.loads(bqfl("predict", "runs/wine", "new.csv", "--json", cwd=tmp_path).stdout)
    assert [(p["input"], p["label"]) for p in answer["predictions"]] == [
        ("line 2", "class_0"),
        ("line 3", "class_2"),
    ]


def test_an_own_circuit_from_training_to_export(tmp_path):
    run, circuit = tmp_path / "run", shutil.copy(ROOT / "examples/own_circuit.py", tmp_path)
    result = bqfl(
        "run", "--out", run, *SMALL, "--circuit", f"{circuit}:ising", "--layers", 2, "--rounds", 60
    )
    assert result.returncode == 0
    for suffix in ("npz", "qasm"):
        for name in ("worker-0", "miner-0"):
            assert (
                bqfl("export", run / name, "--out", tmp_path / f"{name}.{suffix}").returncode == 0
            )
        assert len({path.read_bytes() for path in tmp_path.glob(f"*.{suffix}")}) == 1
    assert np.load(tmp_path / "miner-0.npz")["observable"].shape == (65, 8)
    assert "exists" in bqfl("export", run, "--out", run / "test.npz").stderr

    test = Samples.load(run / "test.npz")
    with open_chain(run) as chain:
        labels = chain.predict(test.inputs).labels
    accuracy = np.mean(np.array(labels, int) == test.labels)
    assert accuracy == json.loads((run / "summary.json").read_text())["accuracy"] > 0.8
    Image.fromarray(255 - test.inputs[0]).resize((112, 112)).save(tmp_path / "on paper.png")
    assert (
        bqfl("predict", run, tmp_path / "on paper.png").stdout.splitlines()[1].split()[2]
        == labels[0]
    )

    lines = bqfl("evaluate", run, "--shots", 5, "--noise", 0.5).stdout.splitlines()
    exact, *imperfect = (float(line.split()[-1].strip("%")) for line in lines[:3])
    assert max(imperfect) < exact - 10 and (run / "evaluation/accuracy-against-noise.png").exists()

    (run / "worker-0/circuit.py").write_text("raise SystemExit('this must never run')")
    assert "not the circuit whose hash is on the chain" in bqfl("node", run / "worker-0").stderr


def test_a_private_run_shows_its_budget_and_stake_can_be_sent(tmp_path):
    task = *SMALL[:-1], 4, "--layers", 1, "--rounds", 20, "--epsilon", 3
    assert bqfl("run", "--out", tmp_path, *task).returncode == 0
    nodes = json.loads(bqfl("status", tmp_path, "--json").stdout)["nodes"]
    assert all(2 < node["epsilon_spent"] <= 3 for node in nodes if node["role"] == "worker")

    assert "cannot send 5000" in bqfl("transfer", tmp_path / "miner-0", "worker-0", 5000).stderr
    assert bqfl("transfer", tmp_path / "miner-0", "worker-0", 500).returncode == 0
    homes, height = find_homes(tmp_path), nodes[0]["height"]
    with Cluster(homes) as cluster:
        cluster.start()
        wait_until(lambda: get_height(homes[0]) > height)
    assert "miner-0 sends 500 to worker-0" in bqfl("chain", tmp_path, height + 1).stdout
