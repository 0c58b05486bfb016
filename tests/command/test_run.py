"""`bqfl run` as users run it: real circuits, real MNIST, real processes."""

import json
import os
import pty
import signal
import socket
import stat
import subprocess
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest

from bqfl.node.status.report import read_report
from bqfl.node.storage.home import Home, find_homes
from bqfl.qnn.data.samples import Samples
from tests.support.clusters import BQFL, bqfl, is_gone, wait_until

SMALL = ("--workers", 3, "--miners", 1, "--classes-per-worker", 6, "--qubits", 4, "--layers", 2)


@contextmanager
def launch(folder, *arguments, stdout=subprocess.PIPE, **options):
    command = [*BQFL, "run", "--out", folder, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=stdout, stderr=subprocess.STDOUT, text=True, **options
    ) as run:
        try:
            yield run
        finally:
            run.kill()


def wait_for_round(folder, round):
    wait_until((folder / "task.toml").exists)
    wait_until(lambda: read_report(Home(folder / "worker-1")).round >= round, limit_s=400)


def get_summary(folder):
    return json.loads((folder / "summary.json").read_text())


def get_contents(folder):
    """Without SQLite's index and an empty log, which reading a store leaves behind."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".sqlite-shm")
    return {p: p.read_bytes() for p in files if p.suffix != ".sqlite-wal" or p.stat().st_size}


def test_the_default_task_from_start_to_finish(tmp_path):
    """With a fifth of its rounds. All of them would take minutes on a slow machine."""
    result = bqfl("run", "--rounds", 60, cwd=tmp_path)
    folder = tmp_path / "runs/1"
    summary = get_summary(folder)
    assert result.returncode == 0 and "\x1b" not in result.stdout
    assert (summary["test_size"], summary["rounds"]) == (2000, 60)
    # It gets about 94%, and another kind of CPU draws the noise anew, as a seed does.
    assert summary["accuracy"] >= 0.925
    assert list(summary["recall"]) == list("01234567") and summary["balanced_accuracy"] >= 0.925
    assert summary["warnings"] == summary["unconfirmed"] == [] and "warning" not in result.stderr
    assert 0 < summary["first_block_seconds"] < summary["seconds"]
    assert "all 9 chains are valid and agree" in bqfl("verify", folder).stdout

    nodes = json.loads(bqfl("status", folder, "--json").stdout)["nodes"]
    assert {(n["running"], n["pid"], n["height"]) for n in nodes} == {
        (False, None, summary["height"])
    }
    blocks = json.loads(bqfl("chain", folder, "--json").stdout)["blocks"]
    assert blocks[-1]["model_hash"] == summary["model_hash"]
    assert {block["miner"] for block in blocks} >= {"miner-0", "miner-1"}
    assert "worker-6" in bqfl("chain", folder, 5).stdout
    assert "fingerprint" in bqfl("chain", folder / "miner-0", 0).stdout
    assert bqfl("chain", folder, 999).returncode == 2

    assert set(Samples.load(folder / "worker-2/shard.npz").labels) == {2, 3}
    assert not (folder / "miner-0/shard.npz").exists()
    for home in find_homes(folder):
        assert stat.S_IMODE((home.path / "secret.key").stat().st_mode) == 0o600
        assert "listening on 127.0.0.1" in home.log_path.read_text()


def test_the_summary_counts_every_sample_of_a_large_test_set(tmp_path):
    labels = np.arange(4000) // 2 % 2
    inputs = np.random.default_rng(0).normal(labels[:, None] * [9, -9, 9], 1)
    every_second_wrong = labels ^ np.arange(4000) % 2
    data = tmp_path / "data.npz"
    np.savez(data, x_train=inputs, y_train=labels, x_test=inputs, y_test=every_second_wrong)
    task = "--data", data, "--workers", 3, "--miners", 1, "--layers", 1, "--rounds", 20
    bqfl("run", "--out", tmp_path / "run", *task, check=True)
    assert get_summary(tmp_path / "run")["accuracy"] == pytest.approx(0.5, abs=0.01)


def test_the_run_finishes_without_a_miner_and_two_workers(tmp_path):
    with launch(tmp_path, "--rounds", 120, "--qubits", 6, "--layers", 2) as run:
        wait_for_round(tmp_path, 10)
        for name in ("miner-0", "worker-0", "worker-4"):
            os.kill(Home(tmp_path / name).get_pid(), signal.SIGKILL)
        output = run.communicate()[0]
    assert run.returncode == 0 and "worker-4 was killed by SIGKILL" in output
    assert get_summary(tmp_path)["accuracy"] > 0.8
    assert bqfl("verify", tmp_path).returncode == 0


@pytest.mark.parametrize(
    "strategy", [("grad",), ("avg", "--readout", "sample", "--local-steps", 3)]
)
def test_the_same_seed_gives_the_same_model_even_when_interrupted(tmp_path, strategy):
    task = (*SMALL, "--rounds", 80, "--seed", 5, "--strategy", *strategy)
    assert bqfl("run", "--out", tmp_path / "whole", *task).returncode == 0
    with launch(tmp_path / "broken", *task) as run:
        wait_for_round(tmp_path / "broken", 1)
        nodes = psutil.Process(run.pid).children()
        for process in nodes:
            process.suspend()
        for process in nodes:
            process.kill()
        run.wait()
    assert bqfl("run", "--out", tmp_path / "broken").returncode == 0
    whole, broken = get_summary(tmp_path / "whole"), get_summary(tmp_path / "broken")
    assert whole["model_hash"] == broken["model_hash"]
    assert whole["accuracy"] > 0.2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_node_outlives_the_launcher(tmp_path, number):
    with launch(tmp_path, *SMALL, "--rounds", 100_000) as run:
        wait_for_round(tmp_path, 1)
        nodes = psutil.Process(run.pid).children()
        assert len(nodes) == 4
        if number == signal.SIGINT:
            second = bqfl("run", "--out", tmp_path)
            assert second.returncode == 2 and "in use by another `bqfl run`" in second.stderr
        assert str(tmp_path / "worker-2") in " ".join(w for node in nodes for w in node.cmdline())
        nodes[0].suspend()
        wait_until(lambda: nodes[0].status() == psutil.STATUS_STOPPED)
        run.send_signal(number)
        run.wait()
    wait_until(lambda: all(map(is_gone, nodes)))


def test_a_terminal_gets_the_live_view(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    screen = b""
    with launch(tmp_path, *SMALL, "--rounds", 5, stdout=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                screen += chunk
    for word in (b"round 5/5", b"accuracy", b"stake", b"validator", b"worker-2", b"done:"):
        assert word in screen


def test_chaos_follows_a_written_schedule(tmp_path):
    (tmp_path / "faults.toml").write_text(
        '[[fault]]\nround = 5\naction = "partition"\nnodes = ["worker-0", "miner-0"]\nseconds = 2\n'
        '[[fault]]\nround = 60\naction = "kill"\nnodes = ["miner-0"]\nseconds = 0.5\n'
    )
    result = bqfl("run", *SMALL, "--rounds", 400, "--chaos", "faults.toml", cwd=tmp_path)
    assert result.returncode == 0 and "all 4 chains are valid and agree" in result.stdout
    events = get_summary(tmp_path / "runs/1")["chaos"]
    assert [event["action"] for event in events] == ["partition", "heal", "kill", "restart"]
    assert events[0]["longest_pause_seconds"] > 1  # two of four are no quorum
    assert events[3]["caught_up_seconds"] > 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("--round", 5), "Did you mean"),
        (("--rounds", 0), "--rounds"),
        (("--strategy", "best"), "use one of grad"),
        (("--data", "nmist"), "mnist-sample"),
        (("--byzantine", 3), "at least 10 members"),
        (("--local-epochs", 2), "trains locally"),
        (("--attack", "noise:miner-0"), "cannot use 'miner-0'"),
        (("--strategy", "avg", "--epsilon", 1), "--strategy grad"),
        (("--learning-rate", "nan"), "learning_rate"),
        (("--qubits", 4, "--readout", "z"), "needs 8 qubits"),
        (("--workers", 2), "--classes-per-worker 7"),
        (("--chaos", "missing.toml"), "cannot read missing.toml"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(tmp_path, arguments, complaint):
    result = bqfl("run", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert complaint in result.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("command", [("run",), ("node", "home")])
def test_asking_for_a_gpu_that_is_not_there(tmp_path, command):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = bqfl(*command, "--device", "gpu", cwd=tmp_path, env=hidden)
    assert result.returncode == 2 and "JAX finds no GPU" in result.stderr


def test_a_misspelt_setting_in_a_file(tmp_path):
    (tmp_path / "task.toml").write_text("Rounds = 5\nlayer = 3\n")
    assert "did you mean layers?" in bqfl("run", "--config", "task.toml", cwd=tmp_path).stderr


def test_a_folder_is_never_overwritten(tmp_path):
    assert bqfl("init", tmp_path, *SMALL).returncode == 0
    before, home = get_contents(tmp_path), Home(tmp_path / "worker-1")
    assert (
        "holds another task (--seed 0, not 1)" in bqfl("run", "--out", tmp_path, "--seed", 1).stderr
    )
    assert "is not empty" in bqfl("init", tmp_path).stderr
    assert "is not empty" in bqfl("run", "--out", home.path).stderr
    port = int(home.read_settings().bind.rpartition(":")[2])
    with socket.create_server(("127.0.0.1", port)):
        assert (
            f"port {port}, which worker-1 needs, is in use" in bqfl("run", "--out", tmp_path).stderr
        )
        assert get_contents(tmp_path) == before
        assert f"port {port} is in use" in bqfl("node", home.path).stderr

    home.shard_path.write_bytes(home.shard_path.read_bytes()[:1000])
    assert "shard.npz is damaged" in bqfl("node", home.path).stderr
    (tmp_path / "miner-0/secret.key").chmod(0o644)
    assert "chmod 600" in bqfl("node", tmp_path / "miner-0").stderr
