"""Sweeps: grids, what is run again and what is not, and a real Dask cluster."""

import contextlib
import csv
import json
import os
import shutil
import socket
import ssl
import statistics
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import numpy as np
import pandas
import psutil
import pytest

import bqfl
from bqfl.launcher.errors import UserError
from bqfl.launcher.research import runner
from bqfl.launcher.research.compute.cluster import open_cluster
from bqfl.launcher.research.compute.code import Code
from bqfl.launcher.research.compute.jobs import Session
from bqfl.launcher.research.compute.parcels import NAMED_DATA, Packer, unpack
from bqfl.launcher.research.sweeps.reading import make_grid, read_grid
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.launcher.setup.start_model import read_start
from bqfl.qnn.data import published
from tests.support.clusters import ROOT, bqfl_here, wait_until

# Set-up rehearses a method for two rounds, so only a run gets to the third.
METHOD = """
import os, pathlib, signal
from bqfl.methods import Attack

class Scaled(Attack):
    by: float

    def tamper(self, attacker, shared, work):
        if shared.round >= 2 and "STUCK" in os.environ:
            pathlib.Path(os.environ["STUCK"]).write_text(str(os.getpid()))
            signal.pause()
        if shared.round >= 2 and self.by < 0:
            raise ValueError("it went wrong")
        return self.by * work
"""
SWEEP = """
seeds = [0, 5]
data = "table.csv"
network = "small"
workers = 2
miners = 0
rounds = 3
attack = "mine.py:Scaled:worker-1"
[grid]
"attack.by" = [0.5, -1]
"""
SCRIPT = """
import json, warnings, bqfl
with warnings.catch_warnings(record=True) as caught:
    result = bqfl.sweep("grid.toml", jobs=1)
print(json.dumps([result.runs, result.summary, [str(each.message) for each in caught]]))
"""
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """By a script with no `__main__` guard: its folder, then what the script saw."""
    folder = tmp_path_factory.mktemp("sweep")
    table = pandas.DataFrame(np.random.default_rng(0).normal(size=(150, 3)), columns=[*"abc"])
    table["label"] = np.where(table.a + table.b > 1, "rare", "common")
    table.to_csv(folder / "table.csv", index=False)
    for name, text in (("mine.py", METHOD), ("grid.toml", SWEEP), ("script.py", SCRIPT)):
        (folder / name).write_text(text)
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=folder, env=ENVIRONMENT)
    return folder, *json.loads(printed)


@pytest.fixture
def here(swept, tmp_path, monkeypatch):
    """In a copy of that folder, so the files have moved too."""
    monkeypatch.chdir(shutil.copytree(swept[0], tmp_path / "copy"))


def count_done(**changes):
    """What the sweep would not run again. It is interrupted as soon as it has said so."""

    def interrupt(line):
        raise KeyboardInterrupt(int(line.split()[4]))

    trials = list(read_grid(Path("grid.toml"), changes).get_trials(checkpoints=20))
    with pytest.raises(KeyboardInterrupt) as stopped:
        runner.attempt_trials(trials, Path("sweeps/grid/records"), interrupt)
    return stopped.value.args[0]


@pytest.mark.xdist_group("swept")
def test_a_sweep_gives_tidy_tables_and_outlives_a_failing_run(swept):
    folder, runs, summary, warnings = swept
    good, bad = pandas.DataFrame(runs)[:2], pandas.DataFrame(runs)[2:]
    assert [(row["attack.by"], row["seed"]) for row in runs] == [
        (0.5, 0),
        (0.5, 5),
        (-1, 0),
        (-1, 5),
    ]
    assert good.error.isna().all() and good.model_hash.nunique() == 2
    assert (good.accuracy != good.balanced_accuracy).any()
    assert bad.accuracy.isna().all() and len(warnings) == 2
    assert all(
        cause.startswith("mine.py, line 13") and "it went wrong" in cause for cause in bad.error
    )
    assert [(row["runs"], row["failed"]) for row in summary] == [(2, 0), (0, 2)]
    assert summary[0]["loss_mean"] == statistics.fmean(good.loss)
    assert summary[0]["loss_std"] == pytest.approx(good.loss.std()) != 0
    with (folder / "sweeps/grid/summary.csv").open() as file:
        assert float(next(csv.DictReader(file))["loss_mean"]) == summary[0]["loss_mean"]
    assert (folder / "sweeps/grid/test-accuracy-by-round.png").exists()


@pytest.mark.xdist_group("swept")
@pytest.mark.parametrize("edited", ["table.csv", "mine.py", "source", "library"])
def test_a_result_is_used_again_only_with_the_same_files_and_code(here, edited, monkeypatch):
    assert count_done() == 2 == count_done(seeds=[5, 1, 0], data=shutil.move("table.csv", "../"))
    shutil.move("../table.csv", ".")
    code = Code.read()
    assert {"ledger/blocks.py", "qnn/data/mnist-sample.npz"} < code.sources.keys()
    if edited == "source":
        code.sources["ledger/blocks.py"] = ""
    elif edited == "library":
        code.versions["jax"] = "0.1"
    else:
        with Path(edited).open("a") as file:
            file.write("\n")
    monkeypatch.setattr(Code, "read", lambda: code)
    assert count_done() == 0


@pytest.mark.xdist_group("swept")
def test_the_command_prints_the_summary(here, swept):
    Path("grid.toml").write_text(SWEEP.replace("0.5, -1", "0.5"))
    code, printed = bqfl_here("sweep", "grid.toml")
    assert code == 0 and "2 runs, of which 2 are done already" in printed
    assert f"{100 * swept[2][0]['balanced_accuracy_mean']:.2f} ±" in printed


@pytest.mark.xdist_group("swept")
def test_a_real_cluster_gives_the_same_results_though_a_worker_is_killed(here, swept, tmp_path):
    """Each process has an empty folder of its own, and the task's paths are relative."""
    stuck, found = tmp_path / "stuck", tmp_path / "scheduler.json"
    with contextlib.ExitStack() as stack:
        thread = stack.enter_context(ThreadPoolExecutor(1))

        def start(name, *arguments, **variables):
            (tmp_path / name).mkdir()
            on_loopback = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *on_loopback, "--no-dashboard"],
                cwd=tmp_path / name,
                env=ENVIRONMENT | {"TMPDIR": str(tmp_path / name)} | variables,
            )
            stack.callback(stack.enter_context(process).kill)
            return process

        start("scheduler", "scheduler", "--port", "0", "--scheduler-file", found)
        wait_until(lambda: found.exists() and found.read_text().endswith("}"))
        address = json.loads(found.read_text())["address"]
        worker = "worker", address, "--nthreads", "1", "--no-nanny"
        doomed = start("doomed", *worker, STUCK=str(stuck))
        data = ["table.csv", pandas.read_csv("table.csv")]
        settings = tomllib.loads(SWEEP) | {"attack.by": 0.5, "grid": {"data": data}}
        del settings["data"]
        sweep = thread.submit(bqfl.sweep, out="remote", scheduler=address, **settings)
        wait_until(lambda: sweep.done() or (stuck.exists() and stuck.read_text()))
        child = psutil.Process(int(stuck.read_text()))
        doomed.kill()
        start("heir", *worker)
        remote, local = (pandas.DataFrame(runs) for runs in (sweep.result().runs, swept[1][:2] * 2))
        assert remote.drop(columns="data").equals(local.drop(columns="attack.by"))
        wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)

        (other := tmp_path / "heir/other/jax-0.1.dist-info").mkdir(parents=True)
        (other / "METADATA").write_text("Name: jax\nVersion: 0.1")
        with distributed.Client(address, set_as_default=False) as client:
            client.run(exec, "import sys; sys.path.insert(0, 'other')")
        with pytest.raises(UserError, match=r"worker tcp://\S+ has other code \(jax 0.1, not "):
            bqfl.sweep("grid.toml", out="refused", scheduler=address)
        with distributed.Client(address, set_as_default=False) as client:
            forget = "{name: None for name in sys.modules if name.startswith('bqfl')}"
            client.run(exec, f"import sys; sys.modules.update({forget})", {})
        with pytest.raises(UserError, match=r"worker tcp://\S+ has other code \(.*bqfl"):
            bqfl.sweep("grid.toml", out="refused", scheduler=address)


def test_a_named_data_set_travels(tmp_path, monkeypatch):
    monkeypatch.setenv("BQFL_DATA_DIR", str(tmp_path / "client"))
    monkeypatch.setattr(published, "load_published", lambda *_: None)
    (tmp_path / "client/mnist").mkdir(parents=True)
    for name in published.FILES:
        (tmp_path / "client/mnist" / name).write_text(name)
    packer = Packer()
    unpack(packer.get_parcels(packer.pack(TaskSettings(data="mnist")))["mnist"], tmp_path)
    copies = [(tmp_path / NAMED_DATA / "mnist" / name).read_text() for name in published.FILES]
    assert copies == list(published.FILES)


def test_the_labels_beside_an_idx_file_count_as_its_contents(tmp_path):
    (images := tmp_path / "train-images-idx3-ubyte").write_text("images")
    copies = set()
    for text in ("one", "another"):
        (tmp_path / "train-labels-idx1-ubyte").write_text(text)
        copies |= {
            Packer().pack(TaskSettings(data=str(p))).settings["data"] for p in (images, tmp_path)
        }
    assert len(copies) == 4


def test_a_run_to_start_from_travels_without_its_keys(tmp_path):
    folder = tmp_path / "run"
    bqfl_here("init", folder, "--workers=2", "--miners=0", "--split=iid", "--network=small")
    packer, task = Packer(), TaskSettings(start_from=str(folder))
    packed = packer.pack(task)
    (parcel,) = packer.get_parcels(packed).values()
    unpack(parcel, tmp_path / "worker")
    ours, theirs = (
        read_start(folder),
        read_start(tmp_path / "worker" / packed.settings["start_from"]),
    )
    assert ours.spec == theirs.spec and (ours.parameters == theirs.parameters).all()
    sizes = [sorted(len(rows.inputs) for rows in each.read_seen()) for each in (ours, theirs)]
    assert sizes[0] == sizes[1] and len(sizes[0]) == 3
    assert {path.suffix for path in (tmp_path / "worker").rglob("*") if path.is_file()} == {".npz"}


def test_a_cell_goes_without_the_settings_that_have_no_effect_in_it():
    axes = {"strategy": ["grad", "fedprox"], "strategy.mu": np.array([0.01, 0.1])}
    cells = make_grid(axes, {"local-steps": np.int64(3)}).get_cells()
    assert [(*cell.values.values(), cell.task.strategy) for cell in cells] == [
        ("grad", None, None, "grad"),
        ("fedprox", 0.01, 3, "fedprox(mu=0.01)"),
        ("fedprox", 0.1, 3, "fedprox(mu=0.1)"),
    ]


def test_the_example_is_a_valid_sweep():
    assert len(read_grid(ROOT / "examples/sweep.toml", {}).get_cells()) == 6


@pytest.mark.parametrize(
    ("grid", "settings", "message"),
    [
        ({"layer": [1]}, {}, "^there is no setting layer; did you mean layers"),
        ({"layers": [1, 999]}, {}, "^layers 999: the task is not valid"),
        ({"layers": 4}, {}, "takes a list"),
        ({"layers": []}, {}, "no values"),
        ({"layers": [1]}, {"layers": 2}, "both fixed and in the grid"),
        ({}, {"layers": [1, 2]}, "move a list to the grid"),
        ({"layers": [1, 2]}, {"local_steps": 3}, "--local-steps has no effect"),
        ({"strategy.mew": [1]}, {"strategy": "fedprox"}, "fedprox has .*mu"),
        ({"seed": [1]}, {"seeds": 2}, "given twice"),
        ({}, {"seeds": [1, 1]}, "listed twice"),
        ({"rounds": range(1, 10**9)}, {}, "the most is 10,000"),
        ({"data": ["mnist-sample", "missing.csv"]}, {}, "missing.csv does not exist"),
        ({}, {"jobs": 0}, "`jobs` a whole number"),
    ],
)
def test_a_wrong_grid_is_refused_and_nothing_is_written(tmp_path, grid, settings, message):
    with pytest.raises(UserError, match=message):
        bqfl.sweep(grid, out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_nothing_runs_unless_every_cell_can_be_set_up(tmp_path):
    grid = make_grid({"qubits": [8, 4]}, {"readout": "z", "rounds": 1, "layers": 1})
    with pytest.raises(UserError, match=r"qubits 4, seed 2 cannot run: .* needs 8 qubits"):
        runner.attempt_trials(list(grid.get_trials()), tmp_path, print, runner.Resources(jobs=1))
    assert not list(tmp_path.iterdir())


def test_the_local_cluster_admits_nobody_else():
    def find_listeners():
        return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}

    before = find_listeners()
    with open_cluster(Session("", Code.read(), "cpu"), None, 1, print):
        listeners = find_listeners() - before
        assert [ip for ip, _ in listeners] == ["127.0.0.1"] * 2  # the scheduler and the worker
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        for address in listeners:
            with (
                contextlib.suppress(ssl.SSLError, ConnectionError),
                unverified.wrap_socket(socket.create_connection(address, 60)) as link,
            ):
                assert not link.recv(1)  # Dask would greet us
