import os

import pytest
from hypothesis import settings

import bqfl  # noqa: F401  (limits NumPy and JAX to one thread)
from tests.support.clusters import make_toy_cluster

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("BQFL_")]:
    if not variable.startswith("BQFL_TEST_"):
        del os.environ[variable]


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
