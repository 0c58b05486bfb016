"""A user's own strategy, defence and attack, on real processes and among parties."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import bqfl as api
from bqfl.launcher.deploy.proposals import load_proposal
from bqfl.launcher.errors import ERRORS
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.setup.hosts import on_loopback
from bqfl.ledger.aggregation.tracing import trace
from bqfl.ledger.codec import sha256
from bqfl.node.status.report import read_report
from bqfl.node.storage.home import Home
from bqfl.node.storage.task_files import get_spec
from tests.support.clusters import ROOT, bqfl, bqfl_here, wait_until

SMALL = ("--qubits", 4, "--layers", 2, "--classes", 3)
FAILING = """
from bqfl.methods import Grad

class Late(Grad):
    def train(self, worker, shared):
        assert shared.round < 3, "a secret"
        return super().train(worker, shared)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples/own_methods.py", "mine.py")
    Path("late.py").write_text(FAILING)


def test_one_example_of_each_kind_runs_and_only_their_hash_is_on_the_chain():
    own = (
        *("--strategy", "mine.py:Lion(beta=0.95)", "--defence", "mine.py:GeometricMedian"),
        *("--attack", "mine.py:Drift(strength=100):worker-3"),
    )
    members = "--workers", 4, "--miners", 0, "--split", "iid", "--learning-rate", 0.05
    result = bqfl("run", "--out", "run", *members, *SMALL, "--rounds", 40, *own)
    assert result.returncode == 0, result.stderr
    assert json.loads(Path("run/summary.json").read_text())["accuracy"] > 0.8
    home, code = Home(Path("run/worker-0")), Path("mine.py").read_bytes()
    spec = get_spec(home.read_genesis().task)
    assert {*spec.own_code.values(), spec.attacks[0].sha256} == {sha256(code)}
    assert spec.strategy.settings["beta"] == 0.95 and b"numpy" not in home.genesis_path.read_bytes()
    assert [path.parent.name for path in Path("run").glob("*/attack.py")] == ["worker-3"]

    Path("mine.py").write_bytes(code + b"# edited")
    with pytest.raises(ERRORS, match=r"mine\.py has changed since"):
        bqfl_here("run", "--out", "run", *own)
    for path in (*Path("run").glob("*/*.py"), Path("mine.py")):
        path.unlink()
    assert bqfl_here("verify", "run")[0] == 0  # checking the chain and using its model need no code
    with api.open_chain("run") as chain:
        assert chain.evaluate("mnist-sample").accuracy > 0.8


def test_an_exception_in_a_later_round_ends_the_run_with_its_line():
    members = "--workers", 1, "--miners", 0, "--split", "iid"
    result = bqfl("run", "--out", "run", *members, *SMALL, "--strategy", "late.py:Late")
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "strategy.py, line 6: training fails in round 4 (AssertionError" in result.stderr


def write_other_step(honest, altered):
    """The same proposal, with a step that takes the first update for the model."""
    proposal = load_proposal(honest)
    plan, size = proposal.task.plan, len(proposal.task.plan.parameters) // 4
    step = trace(lambda given, _: given["values"][0], size, size, plan.task.class_count)
    plan = replace(plan, task=replace(plan.task, aggregation=step))
    proposal._replace(task=proposal.task._replace(plan=plan)).save(altered)


def test_parties_bring_their_own_copies_and_can_replace_a_method_that_fails():
    def run(*line):
        code, said = bqfl_here(*line)
        assert code == 0
        return said

    for name, address in on_loopback(["ada", "bob"], None).items():
        run("card", name, "--address", address)
    task = *SMALL, "--data", "mnist-sample", "--strategy", "late.py:Late"
    run("genesis", "ada/ada.card", "bob/bob.card", "--out", "invitation", *task)
    assert b"a secret" not in Path("invitation").read_bytes()
    for name in ("ada", "bob"):
        join = "join", name, "invitation", "--data", "mnist-sample", "--classes", "0,1,2"
        with pytest.raises(ERRORS, match="a strategy of its own; read it"):
            run(*join)
        with pytest.raises(ERRORS, match="not the strategy whose hash is on the chain"):
            run(*join, "--strategy", "mine.py")
        assert "altered" not in run(*join, "--strategy", "late.py")

    ada, bob = homes = [Home(Path("ada")), Home(Path("bob"))]
    with Cluster(homes) as cluster:
        cluster.start()
        wait_until(lambda: read_report(ada).failure and read_report(ada).peers_lack, limit_s=120)
        heard = read_report(ada).peers_lack["bob"]
        assert "(strategy.py, line 6 fails)" in heard and "a secret" not in heard
        fixed = "--qubits", 4, "--layers", 2, "--rounds", 5, "--strategy", "mine.py:Lion"
        said = run("task", "propose", "ada", "--out", "next", *fixed)
        assert sha256(Path("mine.py").read_bytes()).hex() in said
        write_other_step(Path("next"), Path("altered"))
        with pytest.raises(ERRORS, match="step is not what its strategy and defence give"):
            run("task", "approve", "bob", "altered", "--strategy", "mine.py")
        for name in ("ada", "bob"):
            run("task", "approve", name, "next", "--strategy", "mine.py")
        wait_until(lambda: (report := read_report(bob)).task == 2 and report.finished, limit_s=120)
