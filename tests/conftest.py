import os
import signal

import pytest
from hypothesis import settings

import bqfl  # noqa: F401  (limits NumPy and JAX to one thread)
from bqfl.qnn.engine.backend import writing_compiled
from tests.support.clusters import make_toy_cluster

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("BQFL_")]:
    if not variable.startswith("BQFL_TEST_"):
        del os.environ[variable]


@pytest.fixture(scope="session", autouse=True)
def compile_once(tmp_path_factory):
    """Many tests build the same small network. Each process has its own cache."""
    with writing_compiled(tmp_path_factory.mktemp("compiled")):
        yield


@pytest.fixture(autouse=True)
def own_signals():
    """A command that ran in this process has left its handlers, which never forget a signal."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


@pytest.fixture
def toys(tmp_path):
    """Makes a cluster of real processes with the toy learner, and stops it afterwards."""
    clusters = []

    def make(**shape):
        clusters.append(make_toy_cluster(tmp_path, **shape))
        return clusters[-1]

    yield make
    for cluster in clusters:
        cluster.__exit__()
