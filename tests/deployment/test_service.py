"""`bqfl service`: what systemd and Compose make of the files that it prints."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from bqfl.launcher.errors import ERRORS
from bqfl.node.storage.home import Home
from tests.support.clusters import bqfl_here, change_settings, make_toy_cluster

AWKWARD = 'ada\'s "lab" 100%h ${HOME} back\\slash; #é😀'

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


@pytest.fixture
def home(tmp_path):
    made = make_toy_cluster(tmp_path / "toys").homes["worker-0"]
    return Home(made.path.rename(tmp_path / AWKWARD))


def load_unit(home, *options):
    """The unit's settings as systemd understood them."""
    path = home.path.with_name("bqfl-ada.service")
    path.write_text(bqfl_here("service", home.path, *options)[1])
    command = ["systemd-analyze", "verify", path]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0 and path.name not in checked.stderr, checked.stderr
    verbose = os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    dump = subprocess.run(command, capture_output=True, text=True, env=verbose).stdout
    return dict(line.strip().partition(": ")[::2] for line in dump.splitlines())


def get_command(unit):
    return [word.replace("\\$", "$") for word in shlex.split(unit["Command Line"])]


@needs_systemd
def test_systemd_reads_awkward_paths_as_they_are(home, tmp_path, monkeypatch):
    python = tmp_path / "my 100%h $HOME python"
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    unit = load_unit(home)
    command = get_command(unit)
    assert (command[0], command[-1]) == (str(python), str(home.path))
    assert unit["ReadWritePaths"] == str(home.path)
    assert "\nExecStart=:" in bqfl_here("service", home.path)[1]  # no $ is a variable
    assert (unit["User"], unit["ProtectSystem"]) == (str(os.getuid()), "strict")


@needs_systemd
def test_a_mistake_ends_the_units_command_with_the_status_that_is_not_restarted(home):
    command = get_command(load_unit(home))
    unit = bqfl_here("service", home.path)[1]
    change_settings(home, bind="no port")
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "no port" in ended.stderr
    assert f"\nRestartPreventExitStatus={ended.returncode}\n" in unit


@needs_systemd
def test_the_unit_allows_a_low_port_and_a_gpu_only_when_they_are_used(home):
    plain = load_unit(home)
    assert (plain["CapabilityBoundingSet:"], plain["PrivateDevices"]) == ("", "yes")
    change_settings(home, bind="*:443")
    unit = load_unit(home, "--device", "gpu")
    assert (unit["AmbientCapabilities"], unit["PrivateDevices"]) == ("cap_net_bind_service", "no")


def load_container(home):
    return yaml.safe_load(bqfl_here("service", home.path, "--compose")[1])["services"]["node"]


def test_the_container_listens_where_the_node_would(home):
    change_settings(home, bind="*:7411")
    container = load_container(home)
    assert container["ports"] == ["7411:7411"]
    assert container["volumes"][0]["source"] == str(home.path).replace("$", "$$")
    change_settings(home, role="observer", http="0.0.0.0:8411")
    assert load_container(home)["ports"] == ["7411:7411", "0.0.0.0:8411:8411"]
    change_settings(home, http="127.0.0.1:8411")
    assert load_container(home)["network_mode"] == "host" and "ports" not in load_container(home)


def test_a_service_that_could_not_start_is_refused(home, tmp_path, monkeypatch):
    def refuses(cause, *options):
        with pytest.raises(ERRORS, match=cause):
            bqfl_here("service", home.path, *options)

    refuses("uses no GPU", "--compose", "--device", "gpu")
    (home.path / "secret.key").rename(tmp_path / "secret.key")
    refuses("cannot read .*secret.key")
    change_settings(home, key_file="../secret.key")
    refuses("container sees only", "--compose")
    monkeypatch.setattr(sys, "executable", "/opt/ada's/python")
    refuses("install BQFL in another folder")
    home = Home(home.path.rename(tmp_path / "two\nExecStartPre=lines"))
    refuses("cannot be printed")
    home.genesis_path.unlink()
    refuses("bqfl join")
