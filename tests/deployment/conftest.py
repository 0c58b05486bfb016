import json

import pytest

from tests.support.clusters import bqfl
from tests.support.deployment import TASK_OPTIONS


@pytest.fixture(scope="session")
def local_model_hash(tmp_path_factory):
    """What `bqfl run` reaches for the same task. Every way of deploying must match it."""
    folder = tmp_path_factory.mktemp("local")
    assert bqfl("run", "--out", folder, *TASK_OPTIONS).returncode == 0
    return json.loads((folder / "summary.json").read_text())["model_hash"]
