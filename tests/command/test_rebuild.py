"""`bqfl run` on a finished chain whose homes were rebuilt, or hold different blocks."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

from msgspec.structs import replace

from bqfl.launcher.local import run as local
from bqfl.launcher.local.chaos import Chaos
from bqfl.launcher.local.progress import RunState
from bqfl.launcher.local.views import SilentView
from bqfl.node.status.rebuilding import get_old_stores
from bqfl.node.status.report import Report, read_report
from bqfl.node.storage.home import find_homes
from tests.support import blocks
from tests.support.clusters import bqfl, bqfl_here

TINY = ("--workers", 3, "--miners", 1, "--classes-per-worker", 6, "--qubits", 4, "--layers", 1)


def test_a_finished_run_waits_for_a_muted_member_that_has_caught_up(toys, monkeypatch):
    monkeypatch.setattr(local, "_LOOK_EVERY_S", 0)
    cluster = toys(workers=3, miners=1, rounds=1)
    chain = blocks.execute(blocks.start(workers=3, miners=1, rounds=1)).chain
    report = Report(name="worker-0", role="worker", running=True, height=1)
    looks = [
        RunState(chain, {"worker-0": replace(report, muted=muted)}, None, "", None, 0.0)
        for muted in (True, True, True, False)
    ]
    follower = SimpleNamespace(look=iter(looks).__next__)
    assert local._follow(cluster, follower, Chaos(cluster, [], print), SilentView()) is looks[-1]


def test_a_run_gives_a_vote_back_and_stops_at_a_dead_end(tmp_path):
    assert bqfl("run", "--out", tmp_path, *TINY, "--rounds", 2).returncode == 0
    homes, summary = find_homes(tmp_path), json.loads((tmp_path / "summary.json").read_text())

    bqfl_here("rebuild", homes[1].path)
    assert "down, muted" in bqfl_here("status", tmp_path)[1]
    assert bqfl("run", "--out", tmp_path).returncode == 0
    assert not read_report(homes[1]).muted
    assert json.loads((tmp_path / "summary.json").read_text())["seconds"] == summary["seconds"]

    for home in homes:
        bqfl_here("rebuild", home.path)
    stuck = bqfl("run", "--out", tmp_path)
    assert stuck.returncode == 1 and f"bqfl rebuild --undo {tmp_path}" in stuck.stderr
    assert all(str(get_old_stores(home)[-1]) in stuck.stderr for home in homes)

    bqfl_here("rebuild", "--undo", tmp_path)
    with closing(sqlite3.connect(homes[0].store_path)) as database, database:
        first = "SELECT header FROM blocks WHERE height = 1"
        database.execute(f"UPDATE blocks SET header = ({first})")
    forked = bqfl("run", "--out", tmp_path)
    assert forked.returncode == 1 and "forked at height 2" in forked.stderr
