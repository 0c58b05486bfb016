"""What Compose's `setup` service does to volumes that hold a chain. It needs no Docker."""

import pytest

from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.folder import RunFolder
from bqfl.node.storage.home import Home
from tests.support.clusters import bqfl, bqfl_here

SERVICES = "--workers=1", "--miners=0"
FIRST = {"classes_per_worker": 8, "qubits": 4, "layers": 1, "rounds": 5}


@pytest.fixture
def up(tmp_path, monkeypatch):
    def up(*options, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"BQFL_{name.upper()}", str(value))
            return bqfl_here("init", tmp_path, "--in-compose", *SERVICES, *options)[1]

    return up


def get_wanted(path):
    setup = RunFolder(path).read_setup()
    return setup.number, setup.settings["rounds"], Home(path / "worker-0").read_approval()


def test_more_rounds_are_approved_once_and_stay(up, tmp_path):
    up(**FIRST)
    up(**FIRST)
    assert get_wanted(tmp_path) == (1, 5, None)
    up(**FIRST | {"rounds": 8})
    longer = get_wanted(tmp_path)
    assert longer[2].rounds == 8
    assert "rounds = 5 changes nothing" in up(**FIRST)
    assert "task 1 has 8 rounds" in up()
    assert get_wanted(tmp_path) == longer


def test_only_the_next_number_starts_a_task(up, tmp_path):
    first = (f"--{name.replace('_', '-')}={value}" for name, value in FIRST.items())
    bqfl_here("init", tmp_path, "--observe", *SERVICES, *first)  # on loopback, to run here
    second = {"task": 2, "rounds": 2, "seed": 1}
    assert "task 2 has 2 rounds" in up(**second)
    assert "task 2 has 2 rounds" in up(**second)
    assert bqfl("run", "--out", tmp_path).returncode == 0
    finished = get_wanted(tmp_path)
    for again in (second, {}, {"seed": 1}, FIRST, FIRST | {"task": 1}, {"rounds": 4}):
        assert "task 2 has 2 rounds" in up(**again)
        assert get_wanted(tmp_path) == finished
    with pytest.raises(UserError, match="BQFL_TASK=2 to add rounds"):
        up(rounds=9)
    assert "task 2 has 9 rounds" in up(**second | {"rounds": 9})


def test_mistakes_change_nothing(up, tmp_path):
    with pytest.raises(UserError, match="is number 1"):
        up(task=2, **FIRST)
    up(**FIRST)
    for number in (0, 3, "two"):
        with pytest.raises(UserError, match="is number 2"):
            up(task=number)
    with pytest.raises(UserError, match=r"--seed 0, not 1.*BQFL_TASK=2 to start"):
        up(seed=1, rounds=9)
    with pytest.raises(UserError, match="other nodes"):
        up("--workers=2")
    with pytest.raises(UserError, match="set BQFL_TASK"):
        up("--next-task")
    assert get_wanted(tmp_path) == (1, 5, None)
