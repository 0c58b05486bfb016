"""A run's folder has one owner, survives a set-up that is cut short, and tells the truth."""

import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier

import pytest
from click.testing import CliRunner

from bqfl.launcher.cli import bqfl as command
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.claims import claim
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.facts import get_facts, recognise_circuit
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.hosts import Reservations, on_loopback
from bqfl.launcher.setup.members import Applicant, get_roles
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.keys import Identity
from bqfl.node.storage.home import find_homes
from bqfl.qnn.methods.grad import Grad

TASK = {"workers": 1, "miners": 1, "split": "iid", "qubits": 4, "layers": 2, "rounds": 7}


def create(path, **settings):
    task = resolve(TASK | settings)
    RunFolder(path).create(task, on_loopback(list(get_roles(task)), None))
    return RunFolder(path)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return create(tmp_path_factory.mktemp("original"))


@pytest.fixture
def folder(original, tmp_path):
    return RunFolder(Path(shutil.copytree(original.path, tmp_path / "run")))


def edit(folder, old, new):
    text = folder.task_path.read_text()
    assert old in text
    folder.task_path.write_text(text.replace(old, new))


def test_runs_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    together, mkdir, first_tries = Barrier(4, timeout=60), Path.mkdir, itertools.count()

    def all_choose_before_any_makes(path, *arguments, **options):
        if path.name == "1" and next(first_tries) < 4:
            together.wait()
        mkdir(path, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", all_choose_before_any_makes)
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: stack.enter_context(claim(None)), range(4)))
        assert sorted(map(str, paths)) == ["runs/1", "runs/2", "runs/3", "runs/4"]


@pytest.mark.parametrize("arguments", [["init"], ["init", "--compose"]])
def test_a_folder_has_one_owner_by_any_name(tmp_path, arguments):
    (tmp_path / "alias").symlink_to(tmp_path / "new/run")
    with claim(tmp_path / "new/run"):
        result = CliRunner().invoke(command, [*arguments, str(tmp_path / "alias")])
        assert "in use by another" in str(result.exception)
    assert not (tmp_path / "new").exists()


def test_runs_that_start_together_get_their_own_ports():
    with Reservations() as first, Reservations() as second:
        assert first.choose_http() != second.choose_http()
        taken = first.choose(["ada"], None)["ada"]
        with pytest.raises(UserError, match=f"port {taken.port}, which bob needs, is in use"):
            second.choose(["bob"], taken.port)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("victim", ["worker-0/node.toml", "setup.msgpack", "task.toml"])
def test_a_set_up_that_is_cut_short_twice_is_resumed(tmp_path, monkeypatch, victim):
    def die_before(name, is_fatal):
        real = getattr(os, name)

        def call(*paths, **options):
            if is_fatal(Path(paths[-1])):
                raise Killed
            return real(*paths, **options)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(os, name, call)
            create(tmp_path)

    die_before("replace", lambda target: target == tmp_path / victim)
    die_before("unlink", lambda target: target.name == "secret.key")
    folder = RunFolder(tmp_path)
    assert not folder.is_set_up and folder.get_task({}).rounds == 7
    create(tmp_path)
    keys = {member.signing_key for member in folder.read_genesis().members}
    assert {home.read_identity().signing_key for home in find_homes(tmp_path)} == keys
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize(
    "settings",
    [
        {"qubits": 4, "circuit": "qcnn", "layers": 3, "epsilon": 2, "delta": 1e-4, "byzantine": 0},
        {"qubits": 4, "freeze_circuit": True, "defence": "median", "observe": True, "seed": 3},
        {"strategy": "inf", "qubits": 4, "circuit": "brickwork", "layers": 1, "defence": "none"},
        {"strategy": "classical", "network": "small", "qubits": 4, "local_steps": 2},
    ],
)
def test_genesis_gives_back_the_settings_that_made_it(settings):
    task_setup, identity = TaskSetup(resolve(settings)), Identity.generate
    genesis = task_setup.make_genesis(
        Applicant(name, role, identity().signing_key, identity().link_key)
        for name, role in get_roles(task_setup.task).items()
    )
    facts = get_facts(genesis) | recognise_circuit(task_setup.spec)
    assert facts.keys() >= settings.keys()
    assert facts == {key: getattr(task_setup.task, key) for key in facts}


@pytest.mark.parametrize("has_record", [True, False], ids=["today", "0.2.0"])
@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("rounds = 7", "rounds = 70", "--rounds 7, not 70"),
        ("layers = 2", "Layers = 9", "--layers 2, not 9"),
        ("seed = 0", "seed = 0\nepsilon = 1.0", "--epsilon unset, not 1.0"),
    ],
)
def test_an_edit_is_refused(folder, has_record, old, new, complaint):
    if not has_record:
        folder.record_path.unlink()
    assert folder.get_task({}).rounds == 7
    edit(folder, old, new)
    with pytest.raises(UserError, match=f"was edited.*{complaint}"):
        folder.get_task({})


def test_what_genesis_cannot_confirm_is_recorded_or_named(folder):
    assert folder.read_setup().unconfirmed == []
    edit(folder, "mnist-sample", "fashion-mnist")
    with pytest.raises(UserError, match="--data mnist-sample, not fashion-mnist"):
        folder.read_setup()
    folder.record_path.unlink()
    assert {"data", "split"} <= set(folder.read_setup().unconfirmed) - {"rounds", "layers"}
    assert "layers" not in folder.read_setup().unconfirmed


@pytest.mark.parametrize("has_record", [True, False], ids=["today", "0.2.0"])
def test_new_defaults_and_new_settings_do_not_change_a_run(folder, monkeypatch, has_record):
    if not has_record:
        folder.record_path.unlink()
    before = folder.read_setup().settings
    edit(folder, "batch_size = 192\n", "")
    changed = {"batch_size": 5, "local_epochs": 9, "preset": "deep"}
    monkeypatch.setattr(Grad, "defaults", changed)
    assert folder.read_setup().settings == before and "preset" not in before
    assert folder.get_task({"rounds": 7}).batch_size == 192


def test_a_run_outlives_its_task_file_and_one_genesis(folder):
    before = folder.read_setup()
    folder.task_path.unlink()
    find_homes(folder.path)[0].genesis_path.write_bytes(b"damaged")
    assert folder.is_set_up and folder.read_setup() == before
