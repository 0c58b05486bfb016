import shutil
import subprocess

import pytest

NAMES = [f"worker-{index}" for index in range(7)] + ["miner-0", "miner-1"]
TASK = {"rounds": 20, "qubits": 4, "layers": 2, "seed": 3}
TASK_OPTIONS = [f"--{name}={value}" for name, value in TASK.items()]


def shell(*command, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=900, **options
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def succeeds(*command):
    return (
        bool(shutil.which(command[0]))
        and subprocess.run(command, capture_output=True).returncode == 0
    )


needs_docker = pytest.mark.skipif(
    not (succeeds("docker", "info") and succeeds("docker", "compose", "version")),
    reason="needs a running Docker engine, with Compose",
)
