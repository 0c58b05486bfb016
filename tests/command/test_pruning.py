"""Homes that keep only some blocks: their size, and what `verify`, `chain` and `status` say."""

import json
import logging
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from bqfl.launcher.audit import audit
from bqfl.launcher.setup.disk import estimate_home_bytes, estimate_run_bytes
from bqfl.ledger.codec import BlobId
from bqfl.ledger.state import Chain
from bqfl.node.core.events import Backfilled, Writes
from bqfl.node.errors import NodeError
from bqfl.node.process.main import start_logging
from bqfl.node.sim.toy import get_member, make_plan
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.comparison import describe_fork
from bqfl.node.storage.database import pack
from bqfl.node.storage.store import BlockNotKept, Store
from tests.support.clusters import bqfl_here, change_settings, make_toy_cluster
from tests.support.histories import grow, measure_home, open_store

SMALL = {"workers": 3, "miners": 1}


def make_homes(path, **shape):
    return list(make_toy_cluster(path, **SMALL, **shape).homes.values())


@pytest.fixture
def homes(tmp_path):
    """The first keeps blocks 15 to 30, and the second all. The last is empty. The upgrade is in
    block 2, a new member in 4, and the second task in 6."""
    pruned, whole, _, empty = make_homes(tmp_path, rules=1)
    change_settings(pruned, keep_blocks=16)
    grow([pruned, whole], 2, rules=2)
    grow([pruned, whole], 2, add=get_member("worker-3", "worker"))
    grow([pruned, whole], 2, make_plan(whole.read_genesis()))
    grow([pruned, whole], 24, batch=2)
    return pruned, whole, empty


def take_snapshot(home, source):
    with Store(source.store_path) as theirs, open_store(home) as store:
        state = theirs.get_state()
        writes = Writes(
            snapshot=(theirs.get_seal(state.height), state),
            state=state,
            changes=theirs.get_changes(),
            blobs={state.plan_id: theirs.get_blob(state.plan_id)},
            backfilled=Backfilled([], store.get_state()),
        )
        store.write(writes)


def test_verify_says_what_it_could_check(homes):
    pruned, whole, newcomer = homes
    take_snapshot(newcomer, whole)
    grow([newcomer], 2)
    code, said = bqfl_here("verify", *(home.path for home in homes))
    assert (code, said.splitlines()) == (
        0,
        [
            f"{pruned.path}: 16 of 30 blocks hold, and so does the state at its head",
            "  replayed: 17 to 30",
            "  not replayed, but signed by a quorum and intact: 15 to 16",
            "  not kept, so not checked: 1 to 14",
            f"{whole.path}: 30 blocks hold",
            f"{newcomer.path}: 2 of 32 blocks hold, and so does the state at its head",
            "  replayed: 31 to 32",
            "  not kept, so not checked: 1 to 30",
            "  not yet fetched, so not checked: the last model of task 1",
            "all 3 chains are valid and agree wherever two keep the same height",
        ],
    )


def set_part(column, value, height=15):
    return f"UPDATE blocks SET {column} = ? WHERE height = {height}", pack(value)


def set_fact(name, value):
    return "REPLACE INTO facts VALUES (?, ?)", name, pack(value)


def unsign(records):
    return replace(records[0], signature=bytes(64)), *records[1:]


def get_model_id(store):
    return store.get_state().ended_tasks[0].model


def set_saved_state(store, height, **changes):
    state = replace(store.get_saved_state(height), **changes)
    return "REPLACE INTO states VALUES (?, ?)", height, pack(state)


def unsign_change(store):
    first, *rest = store.get_changes()
    return set_fact("changes", (replace(first, precommits=unsign(first.precommits)), *rest))


def drop_change(store, index):
    changes = store.get_changes()
    return set_fact("changes", changes[:index] + changes[index + 1 :])


TAMPERINGS = [
    (lambda s: set_part("parameters", bytes(32)), "15: the parameters are not"),
    (lambda s: set_part("parameters", bytes(32), 20), "20: the parameters are not"),
    (lambda s: set_part("updates", s.get_commit(15).block.updates[1:]), "15: the updates are not"),
    (lambda s: set_part("updates", unsign(s.get_commit(15).block.updates)), "bad signature"),
    (lambda s: set_part("precommits", s.get_precommits(15)[1:]), "15: a quorum is"),
    (lambda s: set_part("header", s.get_header(16)), "15: the vote of"),
    (lambda s: ("DELETE FROM blocks WHERE height = 15",), "block 15 is missing"),
    (lambda s: set_saved_state(s, 16, idle_blocks=1), "16: its saved state is not the one"),
    (lambda s: set_saved_state(s, 16, head=bytes(32)), "16: its saved state is not the one"),
    (lambda s: set_saved_state(s, 24, idle_blocks=1), "24: its saved state is not what"),
    (lambda s: set_fact("state", replace(s.get_state(), attempt=1)), "30: its stored state"),
    (unsign_change, "2: the vote of"),
    (lambda s: drop_change(s, 1), "6: "),
    (lambda s: drop_change(s, 2), "a change was left out"),
    (lambda s: ("DELETE FROM blobs WHERE digest = ?", get_model_id(s).digest), "1 is missing"),
    (
        lambda s: ("REPLACE INTO blobs VALUES (?, ?)", get_model_id(s).digest, pack(bytes(16))),
        "the last model of task 1 is not",
    ),
    (
        lambda s: ("REPLACE INTO blobs VALUES (?, ?)", s.get_state().plan_id.digest, pack(b"")),
        "plan",
    ),
]


def tamper(home, sql, *arguments):
    with closing(sqlite3.connect(home.store_path)) as database, database:
        database.execute(sql, arguments)


def test_any_tampering_fails_verify(homes):
    """Each value gets a right checksum, as a forger's would."""
    home, sound = homes[0], homes[0].store_path.read_bytes()
    for make_statement, complaint in TAMPERINGS:
        with Store(home.store_path) as store:
            statement = make_statement(store)
        tamper(home, *statement)
        assert complaint in audit([home])[0].problem
        home.store_path.write_bytes(sound)
    assert not audit([home])[0].problem


def test_a_snapshot_with_no_block_is_checked_against_its_seal(homes):
    _, whole, home = homes
    take_snapshot(home, whole)
    assert [(finding.height, finding.problem) for finding in audit([home])] == [(30, "")]
    with Store(home.store_path) as store:
        state = replace(store.get_state(), parameters=bytes(32))
    tamper(home, "DELETE FROM states")
    tamper(home, *set_fact("state", state))
    assert "its stored state is not the one that the quorum signed" in audit([home])[0].problem


def test_a_fork_is_found_after_its_first_block_is_pruned(homes):
    pruned, whole, _ = homes
    assert not describe_fork(homes)
    for value, home in enumerate((pruned, whole), 1):
        grow([home], 2, value=value)
    assert "forked at height 31" in describe_fork(homes)
    for value, home in enumerate((pruned, whole), 1):
        grow([home], 16, value=value, batch=16)
    assert "forked at or before height 33" in describe_fork(homes)
    code, said = bqfl_here("verify", pruned.path, whole.path)
    assert code == 1 and "forked at or before height 33" in said


def test_commands_use_the_home_that_keeps_the_most_of_the_latest_chain(homes, tmp_path):
    pruned, whole, _ = homes
    with StoredChain.longest(tmp_path) as stored:
        assert stored.home == whole
    grow([pruned])
    with StoredChain.longest(tmp_path) as stored:
        assert stored.home == pruned


def test_chain_and_status_show_tasks_changes_and_what_is_kept(homes):
    pruned, whole, _ = homes
    listed = json.loads(bqfl_here("chain", pruned.path, "--json")[1])
    assert [block["height"] for block in listed["blocks"]] == list(range(15, 31))
    assert [change["height"] for change in listed["changes"]] == [2, 4, 6]
    blocks = json.loads(bqfl_here("chain", whole.path, "--json")[1])["blocks"]
    assert [(b["task"], b["round"]) for b in blocks[5:7]] == [(1, 6), (2, 1)]
    plan = BlobId.of(make_plan(whole.read_genesis())).digest.hex()[:16]
    said = bqfl_here("chain", pruned.path)[1]
    assert f"approved in block 6: start the task with plan {plan}" in said
    assert "from 15 on" in said and "from 15 on" in bqfl_here("status", pruned.path)[1]
    assert "worker-3" in bqfl_here("chain", pruned.path, 15)[1]
    with pytest.raises(BlockNotKept, match="only those from 15 on"):
        bqfl_here("chain", pruned.path, 14)


def test_a_home_stays_flat_and_within_its_estimate(tmp_path):
    home, *_ = make_homes(tmp_path, size=20_000)
    start = Chain.start(home.read_genesis())
    unbounded = estimate_run_bytes(tmp_path, start)
    change_settings(home, keep_blocks=4)
    grow([home], 10)
    early = measure_home(home)
    grow([home], 30)
    assert measure_home(home) < min(1.1 * early, estimate_home_bytes(start, 4))
    assert estimate_run_bytes(tmp_path, start) < 0.76 * unbounded


def test_nothing_is_dropped_until_asked_and_then_the_space_comes_back(tmp_path):
    home, *_ = make_homes(tmp_path, size=4000)
    grow([home], 40, batch=40)
    with open_store(home) as store:
        assert len(store.get_heights()) == 40
    whole = measure_home(home)
    change_settings(home, keep_blocks=4)
    with open_store(home):
        assert measure_home(home) < whole / 3
    assert not audit([home])[0].problem


def test_the_log_is_bounded_and_keeps_its_name(tmp_path, monkeypatch):
    home, *_ = make_homes(tmp_path)
    change_settings(home, keep_blocks=4)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "raiseExceptions", True)
    with home.log_path.open("a") as standard_error:
        start_logging(home, to_terminal=False)
        for _ in range(2000):
            logging.warning("x" * 1000)
        logging.root.handlers[0].close()
        standard_error.write("last words")
    assert home.log_path.read_text().endswith("last words")
    assert measure_home(home) < 600_000


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("keep_blocks = 0\n{}", ">= 1"), ("{}keep_blocks = 5", "above the line")],
)
def test_a_bad_setting_is_refused(tmp_path, text, complaint):
    home, *_ = make_homes(tmp_path)
    home.settings_path.write_text(text.format(home.settings_path.read_text()))
    with pytest.raises(NodeError, match=complaint):
        bqfl_here("status", home.path)
