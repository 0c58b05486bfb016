"""`bqfl run` on a finished chain whose homes were rebuilt, or hold different blocks."""

import json
import sqlite3
from contextlib import closing

from node.home import find_homes
from node.rebuilding import get_old_stores
from node.report import read_report
from tests.support.clusters import bqfl, bqfl_here

TINY = ("--workers", 3, "--miners", 1, "--classes-per-worker", 6, "--qubits", 4, "--layers", 1)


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
