"""The committed docker-compose.yml on a real engine. BASE_IMAGE picks the image to build on."""

import json
import os

import httpx
import pytest

from tests.support.clusters import ROOT, wait_until
from tests.support.deployment import NAMES, TASK, needs_docker, shell

pytestmark = [needs_docker, pytest.mark.timeout(1800), pytest.mark.xdist_group("docker")]

HOME = "/cluster/node"


class Project:
    def __init__(self):
        self.name = f"bqfl-test-{os.getpid()}"
        self.task = TASK

    def __call__(self, *arguments):
        variables = {f"BQFL_{name.upper()}": str(value) for name, value in self.task.items()}
        environment = os.environ | variables | {"BQFL_IMAGE": "bqfl-test"}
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


def test_up_trains_to_the_same_model_as_a_local_run(compose, local_model_hash):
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
    compose("stop")
    assert {compose.inspect(name)["State"]["ExitCode"] for name in NAMES} == {0}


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
