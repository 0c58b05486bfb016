"""A stack from `bqfl init --swarm`, deployed on the engine's own swarm."""

import json
import os

import pytest

from tests.support.clusters import ROOT, bqfl, wait_until
from tests.support.deployment import NAMES, TASK_OPTIONS, needs_docker, shell, succeeds

pytestmark = [needs_docker, pytest.mark.timeout(1800), pytest.mark.xdist_group("docker")]

STACK = f"bqfl-test-{os.getpid()}"
VOLUMES = [f"bqfl-{name}" for name in NAMES]


@pytest.fixture
def swarm(monkeypatch):
    info = json.loads(shell("docker", "info", "--format", "{{json .}}"))
    if not info["Swarm"]["ControlAvailable"]:
        pytest.skip("needs a Swarm manager: run `docker swarm init`")
    if set(VOLUMES) & set(shell("docker", "volume", "ls", "-q").split()):
        pytest.skip("this engine already has the volumes of a BQFL stack")
    monkeypatch.setenv("BQFL_IMAGE", "bqfl-test")
    shell("docker", "build", "--build-arg", "BASE_IMAGE", "-t", "bqfl-test", ROOT)
    yield info["Name"]
    succeeds("docker", "stack", "rm", STACK)
    wait_until(lambda: succeeds("docker", "volume", "rm", "--force", *VOLUMES))


def get_container(name):
    label = f"label=com.docker.swarm.service.name={STACK}_{name}"
    return shell("docker", "ps", "-q", "--filter", label).strip()


def has_finished(name, model_hash):
    container = get_container(name)
    logs = container and shell("sh", "-c", f"docker logs {container} 2>&1")
    return f"finished 20 rounds: model {model_hash[:16]}" in logs


def test_a_stack_trains_to_the_same_model_as_a_local_run(swarm, tmp_path, local_model_hash):
    assert bqfl("init", tmp_path, "--swarm", swarm, *TASK_OPTIONS).returncode == 0
    shell("sh", tmp_path / "seed-volumes.sh")
    shell("docker", "stack", "deploy", "--resolve-image=never", "-c", tmp_path / "stack.yml", STACK)
    wait_until(lambda: all(has_finished(name, local_model_hash) for name in NAMES), limit_s=600)

    container = get_container("worker-0")
    assert "secret.key" not in shell("docker", "exec", container, "ls", "/cluster/node")
    shell("docker", "kill", container)
    wait_until(lambda: get_container("worker-0") not in ("", container))
    wait_until(lambda: has_finished("worker-0", local_model_hash))
