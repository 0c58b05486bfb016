"""More rounds and further tasks on a run's folder, and the models of earlier ones."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest

from bqfl.launcher.api import open_chain
from bqfl.launcher.errors import ERRORS
from bqfl.launcher.setup.continuation import decide, prepare
from bqfl.launcher.setup.defaults import get_choices, resolve
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.settings import read_config
from bqfl.node.storage.home import find_homes
from tests.support.clusters import bqfl_here
from tests.support.stored import unpack, write_table


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def finished(tmp_path):
    """One task of 6 rounds, under the first rules."""
    return unpack("1-run", tmp_path)


@pytest.fixture
def unfinished(tmp_path):
    """`inf` on table.csv up to height 4, then 3 of 1,000 rounds of `grad` on other.csv."""
    return unpack("2-tasks", tmp_path)


def get_contents(folder):
    paths = (p for p in folder.path.rglob("*") if p.is_file() and "chain.sqlite" not in p.name)
    return {path.relative_to(folder.path): path.read_bytes() for path in paths}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("next_task", [False, True], ids=["more rounds", "next task"])
def test_a_change_that_is_killed_at_any_step_is_made_once(
    finished, tmp_path, monkeypatch, next_task
):
    write_table("other.csv", seed=1)
    given = {"rounds": 9} | ({"data": "other.csv"} if next_task else {})
    tests = {6: finished.test_path.read_bytes()}

    def copy(name):
        return RunFolder(shutil.copytree(finished.path, tmp_path / name))

    def change(folder):
        prepare(folder, decide(folder, given, next_task, sums_up=True))

    change(whole := copy("whole"))
    tests[9] = whole.test_path.read_bytes()
    assert (tests[6] != tests[9]) == next_task != whole.summary_path.exists()
    assert {home.read_approval().rules for home in find_homes(whole.path)} == {2}
    for step in itertools.count():
        folder, steps, rename = copy(str(step)), itertools.count(), os.replace

        def die(*paths, step=step, steps=steps, rename=rename):
            if next(steps) == step:
                raise Killed
            rename(*paths)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, "replace", die)
                change(folder)
            break
        except Killed:
            assert folder.test_path.read_bytes() == tests[folder.read_setup().task.rounds]
            change(folder)
            assert get_contents(folder) == get_contents(whole)
    assert step > 5


def test_the_same_command_resumes_an_unfinished_task_and_another_replaces_it(unfinished):
    same, before = {"data": "other.csv", "strategy": "grad"}, get_contents(unfinished)
    for given in (same, {}):
        chain = prepare(unfinished, decide(unfinished, given, next_task=True))
        assert (chain.state.task_number, chain.state.round) == (2, 3)
    assert get_contents(unfinished) == before

    output = bqfl_here("init", "run", "--next-task", "--rounds", 5, "--attack", "noise:worker-1")[1]
    assert "ready for task 3" in output and "--data other.csv --qubits 3 --layers 1" in output
    assert [unfinished.for_task(n).read_setup().task.rounds for n in (1, 2, 3)] == [3, 1000, 5]
    assert [bool(home.read_settings().attack) for home in find_homes(unfinished.path)] == [0, 1]
    for more in (("--rounds", 7), ("--next-task", "--rounds", 7)):
        with pytest.raises(ERRORS, match="has yet to make that change"):
            bqfl_here("init", "run", *more)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("init", "run", "--rounds", 5), "give more than 6 to train on"),
        (("init", "run", "--rounds", 9, "--layers", 2), "add --next-task"),
        (("init", "run", "--next-task", "--workers", 2), "--workers 1, not 2"),
        (("init", "run", "--next-task", "--data", "none.csv"), "is no file"),
        (("init", "run", "--next-task", "--hosts", "a=b:1"), "use the homes as they are"),
        (("init", "run", "--give-up-privacy"), "goes with --next-task"),
        (("init", "new", "--next-task"), "holds none"),
    ],
)
def test_a_change_that_is_refused_writes_nothing(finished, arguments, complaint):
    before = get_contents(finished)
    with pytest.raises(ERRORS, match=complaint):
        bqfl_here(*arguments)
    assert get_contents(finished) == before


def test_a_change_needs_a_quorum_of_homes(finished):
    shutil.rmtree("run/miner-0")
    with pytest.raises(ERRORS, match="takes 2 members' approvals"):
        bqfl_here("init", "run", "--rounds", 9)
    assert finished.read_setup().task.rounds == 6


def test_a_run_that_starts_from_a_model_counts_what_that_model_spent():
    write_table("table.csv")
    task = "--data", "table.csv", "--workers", 1, "--miners", 1, "--layers", 1, "--rounds", 5
    bqfl_here("init", "private", *task, "--epsilon", 3)
    with pytest.raises(ERRORS, match=r"run of private.*spent epsilon 3\.00"):
        bqfl_here("init", "run", *task, "--epsilon", 3, "--start-from", "private")
    bqfl_here("init", "run", *task, "--epsilon", 4, "--start-from", "private")
    with pytest.raises(ERRORS, match=r"spent epsilon 4\.00"):
        bqfl_here("init", "run", "--next-task", "--start-from", "run")
    bqfl_here("init", "plain", *task)
    with pytest.raises(ERRORS, match=r"run of plain.*no privacy budget"):
        bqfl_here("init", "run", "--next-task", "--epsilon", 9, "--start-from", "plain")


def test_a_privacy_budget_is_neither_stretched_nor_dropped_unasked(tmp_path):
    write_table("table.csv")
    task = "--data", "table.csv", "--workers", 1, "--miners", 1, "--layers", 1, "--rounds", 5
    bqfl_here("init", "run", *task, "--epsilon", 3)
    folder = RunFolder(tmp_path / "run")
    with pytest.raises(ERRORS, match=r"pays for .* rounds and not 50"):
        decide(folder, {"rounds": 50})
    assert decide(folder, {}, next_task=True).task.epsilon == 3
    with pytest.raises(ERRORS, match="cannot keep to"):
        decide(folder, {"strategy": "avg"}, next_task=True)
    without = {key: v for key, v in read_config(folder.task_path).items() if key != "epsilon"}
    with pytest.raises(ERRORS, match="would void that"):
        prepare(folder, decide(folder, without, next_task=True))
    bqfl_here("init", "run", "--next-task", "--give-up-privacy")
    assert (folder.read_setup().number, folder.read_setup().task.epsilon) == (2, None)


@pytest.mark.parametrize(
    ("last", "given", "expected"),
    [
        ({"layers": 3}, {"strategy": "avg"}, {"layers": 3, "rounds": 10, "readout": "z"}),
        ({"strategy": "avg", "local_epochs": 2}, {"strategy": "grad"}, {"local_epochs": 5}),
        ({"preset": "deep", "seed": 4}, {}, {"layers": 48, "seed": 4}),
        ({"preset": "deep", "rounds": 9}, {"preset": "quick"}, {"blur": 2, "rounds": 150}),
        ({"classes": 3}, {"data": "own.csv"}, {"classes": None}),
    ],
)
def test_the_next_task_keeps_what_was_named_and_has_an_effect(last, given, expected):
    task = resolve(given, get_choices(resolve(last)))
    assert {key: getattr(task, key) for key in expected} == expected


def test_images_after_a_table_do_not_keep_the_tables_qubits(finished):
    assert finished.read_setup().task.qubits == 3
    assert decide(finished, {"data": "mnist-sample"}, next_task=True).task.qubits is None


def test_each_height_gives_its_own_model_and_task(unfinished):
    for height in range(1, 8):
        with open_chain("run", height=height) as chain:
            assert chain.model_hash == chain.block(height)["model_hash"]
            assert (chain.task, chain.classes[0]) == ((1, "a") if height <= 4 else (2, "c"))
    for choice in (("--task", 1), ("--height", 3)):
        scores = json.loads(
            bqfl_here("evaluate", "run", "--data", "table.csv", *choice, "--json")[1]
        )
        answer = json.loads(bqfl_here("predict", "run", "table.csv", *choice, "--json")[1])
        assert scores["accuracy"] > 0.9 and answer["predictions"][1]["label"] == "b"
        for name in (f"{choice[1]}.qasm", f"{choice[1]}.npz"):
            bqfl_here("export", "run", "--out", name, *choice, "--worker", "worker-1")
    assert len({(unfinished.path.parent / f"{n}.qasm").read_text() for n in (1, 3)}) == 1
    assert list(np.load("1.npz")["classes"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "choice", "complaint"),
    [
        ("2-tasks", {"task": 3}, "there is no task 3"),
        ("2-tasks", {"height": 8}, "from 0 to 7"),
        ("2-tasks", {"task": 1, "height": 5}, "from height 0 to 4"),
        ("2-pruned", {"height": 10}, "does not keep block 10"),
    ],
)
def test_a_model_that_is_not_there(tmp_path, name, choice, complaint):
    unpack(name, tmp_path)
    with pytest.raises(ERRORS, match=complaint):
        open_chain(next(tmp_path.rglob("worker-0")), **choice)
