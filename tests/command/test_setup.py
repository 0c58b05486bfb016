"""The ways to set up several machines."""

import pytest
import yaml

from bqfl.launcher.deploy.docker import render_compose
from bqfl.launcher.setup.defaults import resolve
from bqfl.node.storage.home import Home
from tests.support.clusters import ROOT, bqfl

PAIR = ("--workers", 1, "--miners", 1, "--classes-per-worker", 8, "--qubits", 4, "--layers", 1)


def test_the_committed_compose_file_is_what_init_writes():
    assert (ROOT / "docker-compose.yml").read_text() == render_compose(resolve({}), {}, ".")


def test_compose_for_any_number_of_nodes(tmp_path):
    assert (
        bqfl(
            "init", tmp_path, "--compose", "--workers", 12, "--miners", 3, "--seed", 4, cwd=ROOT
        ).returncode
        == 0
    )
    services = yaml.safe_load((tmp_path / "docker-compose.yml").read_text())["services"]
    setup = services.pop("setup")
    assert (tmp_path / setup["build"]["context"] / "Dockerfile").exists()
    assert setup["environment"]["BQFL_SEED"] == "${BQFL_SEED:-4}"
    assert len(services) == 16
    for name, service in services.items():
        assert service["volumes"] == [f"{name}:/cluster/node"]
        assert service["ports"][0].startswith("127.0.0.1:") and service["restart"] == "no"


def test_hosts_separate_what_is_bound_from_what_is_advertised(tmp_path):
    hosts = "worker-0=ada.lab:7400, miner-0=[2001:db8::7]:7401"
    assert bqfl("init", tmp_path, *PAIR, "--hosts", hosts).returncode == 0
    settings = Home(tmp_path / "worker-0").read_settings()
    assert (settings.bind, settings.advertise) == ("*:7400", "ada.lab:7400")
    assert settings.peers == {"miner-0": "[2001:db8::7]:7401"}
    assert "several machines" in bqfl("run", "--out", tmp_path).stderr


@pytest.mark.parametrize(
    ("hosts", "complaint"),
    [
        ("worker-0=ada:1", "leaves out miner-0"),
        ("worker-0=ada:1,miner-9=bob:1", "cannot use 'miner-9=bob:1'"),
        ("worker-0=ada:1,miner-0=ada:1", "both have ada:1"),
        ("worker-0=ada:1,miner-0=localhost:1", "means itself"),
        ("worker-0=ada:1,miner-0=0.0.0.0:1", "only for listening"),
    ],
)
def test_hosts_that_cannot_work(tmp_path, hosts, complaint):
    assert complaint in bqfl("init", tmp_path, *PAIR, "--hosts", hosts).stderr
    assert not any(tmp_path.iterdir())
