"""Homes written by a release must open, whole, in every later one. Never regenerate these files.

An archive's name begins with its format. It holds one worker's home, or a whole run. The keys were
made for this test, and guard nothing.
"""

import json

import pytest

from bqfl.launcher.api import open_chain
from bqfl.launcher.audit import audit
from bqfl.launcher.local.cluster import Cluster
from bqfl.launcher.setup.changes import approve, make_change
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.report import read_report
from bqfl.node.storage.home import Home, find_homes
from bqfl.node.storage.store import Store
from tests.support.clusters import bqfl, wait_until
from tests.support.stored import STORED, move_to_free_ports, unpack

NAMES = sorted(path.name.partition(".")[0] for path in STORED.glob("*.tar.gz"))
LONE_HOMES = ["1-grad", "1-avg", "1-inf"]


def test_there_is_an_archive_for_each_format_and_way_of_aggregating():
    assert set(NAMES) >= {*LONE_HOMES, "1-run", "2-tasks", "2-pruned"}


@pytest.mark.parametrize("name", NAMES)
def test_an_old_home_opens(tmp_path, name):
    unpack(name, tmp_path)
    (home,) = map(Home, tmp_path.rglob("worker-0"))
    expected = json.loads((tmp_path / "expected.json").read_text())
    (finding,) = audit([home])
    assert (finding.problem, finding.height) == ("", expected["height"])

    genesis = home.read_genesis()
    assert home.read_identity().signing_key in {member.signing_key for member in genesis.members}
    with Store(home.store_path, is_writer=True) as store:
        assert store.load(genesis).state.head.hex() == expected["head"]
    with open_chain(home.path) as chain:
        chances = chain.predict(chain.stored.reference.inputs[:1]).probabilities[0]
    assert chances.tolist() == pytest.approx(expected["chances"], abs=1e-4)
    with open_chain(home.path, task=1) as first:
        assert first.model_hash == expected.get("first_model_hash", chain.model_hash)


@pytest.mark.parametrize("name", LONE_HOMES)
def test_an_old_home_resumes_and_approves_the_new_rules(tmp_path, name):
    """That is as far as it can go without its peers, whose keys were not kept."""
    unpack(name, tmp_path)
    move_to_free_ports(homes := find_homes(tmp_path))
    with StoredChain(homes[0]) as stored:
        approve(homes[0], make_change(chain := stored.get_tip(), rounds=50))
    with Cluster(homes) as cluster:
        cluster.start()
        approvals = wait_until(lambda: read_report(homes[0]).approvals)
    assert approvals == {"move to version 2 of the rules and train until round 50": ("worker-0",)}
    assert read_report(homes[0]).head == chain.state.head.hex()


def test_an_old_run_takes_more_rounds_and_then_another_task(tmp_path):
    folder = unpack("1-run", tmp_path)
    move_to_free_ports(homes := find_homes(folder.path))
    old = json.loads(folder.summary_path.read_text())

    def run(*arguments):
        result = bqfl("run", "--out", "run", *arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return json.loads(folder.summary_path.read_text())

    longer = run("--rounds", 9)
    assert (longer["task_number"], longer["rounds"], longer["task"]["rounds"]) == (1, 9, 9)
    assert longer["model_hash"] != old["model_hash"] and "data" in longer["unconfirmed"]
    with open_chain(folder.path) as chain:
        stakes = chain.stakes

    second = run("--next-task", "--start-from", "run", "--rounds", 2, "--seed", 1)
    assert (second["task_number"], second["rounds"]) == (2, 2) and second["accuracy"] > 0.9
    assert second["task"]["learning_rate"] == old["task"]["learning_rate"] == 0.1
    assert json.loads(folder.for_task(1).summary_path.read_text()) == longer
    with open_chain(folder.path, task=2, height=longer["height"] + 1) as begun:
        assert begun.model_hash == longer["model_hash"]
        assert all(begun.stakes[name] >= stake > 1000 for name, stake in stakes.items())
    with open_chain(folder.path, height=old["height"]) as chain:
        assert (chain.task, chain.model_hash) == (1, old["model_hash"])
    assert [finding.problem for finding in audit(homes)] == ["", ""]
