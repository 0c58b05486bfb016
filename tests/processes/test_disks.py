"""What reaches the disk and when, and reading a home that cannot be written."""

import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import pytest

from bqfl.launcher.audit import audit
from bqfl.ledger.state import Chain
from bqfl.node.core.events import Writes
from bqfl.node.core.machine import Core
from bqfl.node.core.wire import Gossip
from bqfl.node.errors import NodeError
from bqfl.node.net.transport import Transport
from bqfl.node.process.runtime import Runtime
from bqfl.node.sim.toy import ToyLearner
from bqfl.node.status import rebuilding
from bqfl.node.storage.database import DamagedStore
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store
from tests.support import blocks
from tests.support.clusters import ROOT, get_height, make_toy_cluster, wait_until

SMALL = {"workers": 3, "miners": 1}


@pytest.fixture
def home(tmp_path):
    return make_toy_cluster(tmp_path / "homes", **SMALL).homes["worker-0"]


def make_writes(count):
    chain = blocks.start(**SMALL)
    for _ in range(count):
        executed = blocks.execute(chain)
        yield Writes(commits=[blocks.certify(chain, executed.block)], state=executed.chain.state)
        chain = executed.chain


def copy_files(home, folder, *suffixes):
    """By another process, since closing a file drops all of this one's SQLite locks on it."""
    folder.mkdir(exist_ok=True)
    stores = [f"{home.store_path}{suffix}" for suffix in ("", *suffixes)]
    subprocess.run(["cp", *stores, home.genesis_path, home.settings_path, folder], check=True)
    return Home(folder)


def test_the_main_file_alone_holds_every_block(home, tmp_path):
    genesis = home.read_genesis()
    with Store(home.store_path, is_writer=True) as store:
        for index, writes in enumerate(make_writes(2)):
            store.write(writes)
            with Store(copy_files(home, tmp_path / str(index)).store_path) as copy:
                assert copy.load(genesis) == store.load(genesis)


def test_on_a_stalled_chain_the_main_file_has_the_votes_too(toys, tmp_path):
    cluster = toys(workers=2, miners=1)
    home = cluster.homes["worker-0"]
    (cluster.homes["worker-1"].path / "hold").touch()
    cluster.start()

    def is_in_the_main_file():
        with suppress(NodeError), Store(copy_files(home, tmp_path / ".copy").store_path) as copy:
            return copy.load(home.read_genesis()).journal

    wait_until(is_in_the_main_file)


def test_an_older_copy_under_a_newer_log_is_refused(home, tmp_path):
    first, second = make_writes(2)
    record = blocks.update(
        Chain.start(home.read_genesis()).with_state(second.state), "worker-0"
    ).signed
    with Store(home.store_path, is_writer=True) as store:
        store.write(first)
        old = copy_files(home, tmp_path / "old")
        store.write(second)
        store.write(Writes(journal=[record]))
        mixed = copy_files(home, tmp_path / "mixed", "-wal")
    copy_files(old, mixed.path)
    with pytest.raises(DamagedStore), Store(mixed.store_path, is_writer=True) as store:
        store.check(store.load(home.read_genesis()))


def test_a_reader_that_stalls_does_not_stop_the_writer(home, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("bqfl.node.storage.database._READER_WAIT_MS", 1)
    *early, last = make_writes(3)
    with Store(home.store_path, is_writer=True) as store:
        with closing(sqlite3.connect(home.store_path)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM facts").fetchall()
            for writes in early:
                store.write(writes)
        assert caplog.text.count("in the middle of reading") == 1
        store.write(last)
        assert get_height(copy_files(home, tmp_path / "copy")) == 3


def test_a_backup_of_an_open_store_is_a_store_like_any_other(home, tmp_path):
    backup, genesis = tmp_path / "backup", home.read_genesis()
    with Store(home.store_path, is_writer=True) as store:
        store.write(next(make_writes(1)))
        with closing(sqlite3.connect(home.store_path)) as database:
            database.execute("VACUUM INTO ?", (str(backup),))
        with Store(backup, is_writer=True) as copy:
            assert copy.load(genesis) == store.load(genesis)
    with closing(sqlite3.connect(backup)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def copy_with_blocks_in_the_log(home, folder, monkeypatch, *suffixes):
    """As release 0.2.0 leaves a store when it is killed."""
    with monkeypatch.context() as patch:
        patch.setattr(Store, "checkpoint", lambda self: None)
        with Store(home.store_path, is_writer=True) as store:
            for writes in make_writes(3):
                store.write(writes)
            return copy_files(home, folder, *suffixes)


def test_blocks_left_in_the_log_are_read_and_then_moved(home, tmp_path, monkeypatch):
    killed = copy_with_blocks_in_the_log(home, tmp_path / "killed", monkeypatch, "-wal")
    assert get_height(copy_files(killed, tmp_path / "before")) == 0
    assert [(finding.height, finding.problem) for finding in audit([killed])] == [(3, "")]
    with Store(killed.store_path, is_writer=True):
        assert get_height(copy_files(killed, tmp_path / "after")) == 3


AS_A_GUEST = """
import os, sys
from pathlib import Path
from bqfl.launcher.commands.verify import print_audit
from bqfl.node.storage.home import find_homes

os.chdir(sys.argv[1])
find_homes(Path("."))[0].read_genesis()  # which imports the rest
if os.getuid() == 0:  # root ignores modes, and may be the only one who can reach this folder
    os.chroot(".")
    os.setuid(65534)
assert not os.access(".", os.W_OK)
sys.exit(print_audit(find_homes(Path("."))))
"""


def test_read_only_homes_verify_whichever_files_they_have(home, tmp_path, monkeypatch):
    media = tmp_path / "media"
    media.mkdir()
    killed = copy_with_blocks_in_the_log(home, media / "killed", monkeypatch, "-wal", "-shm")
    copy_files(killed, media / "no-index", "-wal")
    copy_files(home, media / "stopped")
    with Store(home.store_path, is_writer=True):
        copy_files(home, media / "empty-log", "-wal", "-shm")
        copy_files(home, media / "empty-log-no-index", "-wal")
    for path in (media, *media.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)
    result = subprocess.run(
        [sys.executable, "-c", AS_A_GUEST, media], capture_output=True, text=True, cwd=ROOT
    )
    assert result.stdout.count(": 3 blocks hold") == 5, result.stdout + result.stderr


@pytest.mark.skipif(sys.platform == "darwin", reason="it syncs by another call")
def test_each_folder_is_synced_after_its_last_new_name(tmp_path, monkeypatch):
    synced, fsync = {}, os.fsync

    def note(descriptor):
        if stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
            synced[status.st_ino] = {entry.name for entry in os.scandir(descriptor)}
        fsync(descriptor)

    def assert_all_is_synced():
        for folder in (tmp_path, *(path for path in tmp_path.rglob("*") if path.is_dir())):
            assert synced.get(folder.stat().st_ino) == {path.name for path in folder.iterdir()}, (
                folder
            )

    monkeypatch.setattr(os, "fsync", note)
    home = make_toy_cluster(tmp_path / "a/b", **SMALL).homes["worker-0"]
    assert_all_is_synced()
    home.approval_path.write_text("")
    home.write_settings(home.read_settings())
    assert_all_is_synced()
    rebuilding.rebuild(home)
    assert_all_is_synced()


def test_nothing_signed_is_sent_before_the_store_has_it(toys, monkeypatch):
    """One of four nodes runs in this process, and each send is checked on a second connection."""
    cluster = toys(**SMALL)
    home, send, checked = cluster.homes["worker-0"], Transport.send, []
    cluster.start(*(name for name in cluster.homes if name != "worker-0"))
    genesis, signed_at = home.read_genesis(), {}

    class Watched(Core):
        def step(self, now, events):
            effects = super().step(now, events)
            for signed in effects.writes.journal:
                signed_at.setdefault(signed.digest(), self.chain.next_height)
            if self.chain.state.height >= 3:
                runtime.stop()
            return effects

    def check_and_send(transport, peers, message):
        if isinstance(message, Gossip) and message.record.digest() in signed_at:
            with Store(home.store_path) as store:
                saved = store.load(genesis)
            is_past = saved.state.height >= signed_at[message.record.digest()]
            assert is_past or message.record in saved.journal
            checked.append(message)
        send(transport, peers, message)

    monkeypatch.setattr(Transport, "send", check_and_send)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    with ExitStack() as resources:
        runtime = Runtime(home, genesis, resources, Watched)
        runtime.run(lambda chain: ToyLearner("worker-0"))
    assert checked
