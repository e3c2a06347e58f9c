import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.forked import forking

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The sandboxes' Kubernetes programs have small heaps, which Go would collect all the time.
os.environ.setdefault("GOGC", "400")
# They have little to do at once, and idle threads that look for work would cost a fifth of their time.
os.environ.setdefault("GOMAXPROCS", "1")
# At its default pace, Python's collector would take a seventh of the tests' time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _fork_programs():
    with forking():
        yield


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("KUBEPLACE_TEST_DATA")
    if not folder:
        pytest.skip("KUBEPLACE_TEST_DATA is unset")
    return Path(folder)
