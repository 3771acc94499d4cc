"""Hypothesis settings, the two routes for a product, and the reference data."""

import functools
from pathlib import Path

import problems
import pytest
from hypothesis import HealthCheck, settings

from fastsoftmax.kernels.drivers import routes
from fastsoftmax.kernels.runtime import threads

# A kernel's first call compiles it, so no example may have a time limit.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

# Tests ask for more threads than there are cores, and must get them.
threads.default_threads()
threads.usable_cores = functools.cache(lambda: threads.MOST_THREADS)


@pytest.fixture(scope="module", params=["few rows go direct", "every row is tiled"])
def each_route(request):
    """Small tests would otherwise never reach the tiled pass."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "every row is tiled":
            patch.setattr(routes, "suits_products", lambda *_: False)
        yield


@pytest.fixture(scope="session")
def reference_data():
    """Find a file or folder of reference data by name, or skip the test."""

    def find(name: str) -> Path:
        try:
            return problems.data_path(name)
        except FileNotFoundError as error:
            pytest.skip(str(error))

    return find
