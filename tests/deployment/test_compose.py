"""The committed docker-compose.yml on a real engine. BASE_IMAGE picks the image to build on."""

import json
import os
import socket

import httpx
import pytest

import bqfl as api
from bqfl.launcher.setup.hosts import on_loopback
from bqfl.node.status.report import read_report
from bqfl.node.storage.home import Home
from tests.support.clusters import ROOT, bqfl_here, wait_until
from tests.support.deployment import NAMES, TASK, TASK_OPTIONS, needs_docker, shell

pytestmark = [needs_docker, pytest.mark.timeout(1800), pytest.mark.xdist_group("docker")]

HOME = "/cluster/node"


class Project:
    def __init__(self):
        self.name = f"bqfl-test-{os.getpid()}"
        self.task = TASK
        self.files = ["docker-compose.yml"]

    def __call__(self, *arguments):
        variables = {f"BQFL_{name.upper()}": str(value) for name, value in self.task.items()}
        environment = os.environ | variables | {"BQFL_IMAGE": "bqfl-test"}
        environment["COMPOSE_FILE"] = ":".join(map(str, self.files))
        return shell("docker", "compose", "-p", self.name, *arguments, cwd=ROOT, env=environment)

    def get_container(self, name):
        return f"{self.name}-{name}-1"

    def inspect(self, name):
        return json.loads(shell("docker", "inspect", self.get_container(name)))[0]

    def inside(self, name, *command):
        return shell("docker", "exec", self.get_container(name), *command)

    def get_status(self, name):
        return json.loads(self.inside(name, "bqfl", "status", "--json", HOME))["nodes"][0]

    def wait_for_blocks(self, *names):
        goal = self.get_status("worker-1")["height"] + 5
        for name in names:
            wait_until(lambda name=name: self.get_status(name)["height"] >= goal, limit_s=300)

    def get_block(self, name, height):
        return json.loads(self.inside(name, "bqfl", "chain", "--json", HOME, height))


def get_observed():
    try:
        return httpx.get("http://127.0.0.1:8400/api/chain", trust_env=False).json()
    except httpx.TransportError:
        return {}


@pytest.fixture
def compose():
    project = Project()
    yield project
    project("down", "--volumes", "--timeout", "1")


def test_up_trains_to_the_same_model_as_a_local_run_and_carries_on(compose, local_model_hash):
    compose("up", "--detach")
    last_line = f"finished 20 rounds: model {local_model_hash[:16]}"
    wait_until(lambda: compose("logs").count(last_line) == 9, limit_s=400)
    for name in ("worker-0", "miner-0"):
        assert compose.inside(name, "id", "-u").strip() != "0"
        found = compose.inside(
            name, "sh", "-c", "find /cluster /source /home -name '*.key' -o -name shard.npz"
        )
        assert sorted(found.split()) == [f"{HOME}/secret.key"] + [f"{HOME}/shard.npz"] * (
            name == "worker-0"
        )
        wait_until(
            lambda name=name: compose.inspect(name)["State"]["Health"]["Status"] == "healthy"
        )
        ports = compose.inspect(name)["HostConfig"]["PortBindings"]["7400/tcp"]
        assert [port["HostIp"] for port in ports] == ["127.0.0.1"]
    wait_until(lambda: get_observed().get("finished"))
    assert get_observed()["model_hash"] == local_model_hash

    def wait_for_rounds(count):
        wait_until(lambda: compose("logs").count(f"finished {count} rounds") >= 9, limit_s=400)

    first = compose.get_block("worker-1", 3)["hash"]
    compose.task = TASK | {"rounds": 23}
    compose("up", "--detach")
    wait_for_rounds(23)
    compose.task = {"task": 2, "rounds": 4, "layers": 1}
    compose("up", "--detach")
    wait_for_rounds(4)
    height = compose.get_status("worker-1")["height"]
    for again in (compose.task, TASK):
        compose.task = again
        compose("up", "--detach")
        assert compose("logs", "setup").count("task 3") == 0
        assert "task 2 has 4 rounds" in compose("logs", "setup")
    status = compose.get_status("worker-1")
    assert (status["task"], status["height"]) == (2, height)
    assert compose.get_block("miner-1", 3)["hash"] == first
    assert "blocks hold" in compose.inside("worker-4", "bqfl", "verify", HOME)

    compose("stop")
    assert {compose.inspect(name)["State"]["ExitCode"] for name in NAMES} == {0}


def test_own_methods_give_the_same_model_as_a_local_run(compose, tmp_path):
    def name_methods(folder):
        file = f"{folder}/own_methods.py"
        return {
            "strategy": f"{file}:Lion(beta=0.95)",
            "defence": f"{file}:GeometricMedian",
            "attack": f"{file}:Drift:worker-2",
        }

    mount = f"{ROOT}/examples/own_methods.py:/examples/own_methods.py:ro"
    (tmp_path / "more.yml").write_text(json.dumps({"services": {"setup": {"volumes": [mount]}}}))
    compose.files.append(tmp_path / "more.yml")
    compose.task = TASK | name_methods("/examples")
    compose("up", "--detach")
    local = api.run(tmp_path / "run", **TASK, **name_methods(ROOT / "examples"))
    last_line = f"finished 20 rounds: model {local.model_hash[:16]}"
    wait_until(lambda: compose("logs").count(last_line) == 9, limit_s=400)


def test_faults(compose):
    compose.task = TASK | {"rounds": 100_000}
    compose("up", "--detach")
    compose.wait_for_blocks("worker-1")
    first = compose.get_block("worker-1", 3)["hash"]

    compose("kill", "miner-0", "miner-1")
    compose("stop", "worker-0")
    compose.wait_for_blocks("worker-1")
    assert not compose.inspect("miner-0")["State"]["Running"]
    compose("pause", "worker-2")
    wait_until(lambda: "worker-2" in compose.get_status("worker-1")["waiting_for"])
    compose("unpause", "worker-2")
    compose.wait_for_blocks("worker-2")
    compose("start", "miner-0", "miner-1", "worker-0")
    compose("restart", "worker-3")
    compose.wait_for_blocks("miner-0", "worker-0", "worker-3")

    network = f"{compose.name}_default"

    def get_ip(name):
        return compose.inspect(name)["NetworkSettings"]["Networks"][network]["IPAddress"]

    movers = sorted(["worker-4", "worker-5"], key=lambda name: -int(get_ip(name).split(".")[-1]))
    old = [get_ip(name) for name in movers]
    for name in movers:
        shell("docker", "network", "disconnect", network, compose.get_container(name))
    compose.wait_for_blocks("worker-1")
    for name in movers:  # the first to return gets the lowest free address, so they swap
        shell("docker", "network", "connect", "--alias", name, network, compose.get_container(name))
    assert get_ip(movers[0]) != old[0]
    compose.wait_for_blocks(*movers)

    height = compose.get_status("worker-1")["height"]
    compose("down")
    compose("up", "--detach")
    assert "keeping the keys" in compose("logs", "setup")
    assert compose.get_status("worker-1")["height"] >= height
    compose.wait_for_blocks("worker-1", "miner-1")
    assert compose.get_block("miner-1", 3)["hash"] == first
    assert "blocks hold" in compose.inside("worker-4", "bqfl", "verify", HOME)


def test_one_node_runs_on_its_own_home_as_its_owner(tmp_path, monkeypatch):
    monkeypatch.setenv("BQFL_IMAGE", "bqfl-test")
    shell("docker", "build", "--build-arg", "BASE_IMAGE", "-t", "bqfl-test", ROOT)
    port = on_loopback(["ada"], None)["ada"].port
    alone = "--workers=1", "--miners=0", "--classes-per-worker=8", f"--hosts=worker-0=ada:{port}"
    bqfl_here("init", tmp_path / "made", *alone, *TASK_OPTIONS)
    home = Home((tmp_path / "made/worker-0").rename(tmp_path / "ada's $HOME: 100%"))
    owner = os.getuid() or 4321  # whom the image does not know
    for path in (home.path, *home.path.iterdir()):
        os.chown(path, owner, -1)
    (tmp_path / "ada.yml").write_text(bqfl_here("service", home.path, "--compose")[1])

    def compose(*arguments):
        return shell("docker", "compose", "-f", tmp_path / "ada.yml", *arguments)

    def count_starts():
        return home.log_path.read_text().count("listening on")

    try:
        compose("up", "--detach", "--wait")  # until it is healthy
        wait_until(lambda: "finished 20 rounds" in compose("logs"))
        assert read_report(home).responsive and read_report(home).height == 20
        assert {path.stat().st_uid for path in home.path.iterdir()} == {owner}
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            assert connection.recv(1) == b"\xff"  # how ZeroMQ's greeting begins
        compose("exec", "node", "sh", "-c", "kill 1")
        wait_until(lambda: count_starts() == 2)
    finally:
        compose("down", "--timeout", "1")
