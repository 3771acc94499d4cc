"""Hypothesis settings, the two routes for a product, and the folders of reference data."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fastsoftmax.kernels import few_rows

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")

# A kernel's first call compiles it, so no example may have a time limit.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(scope="module", params=["few rows go direct", "every row is tiled"])
def each_route(request):
    """Small tests would otherwise never reach the tiled pass."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "every row is tiled":
            patch.setattr(few_rows, "MOST_ROWS", 0)
        yield


@pytest.fixture(scope="session")
def data_folder() -> Path:
    folder = os.environ.get("FASTSOFTMAX_DATA")
    if not folder:
        pytest.skip("set FASTSOFTMAX_DATA to the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def fashion_folder() -> Path:
    folder = os.environ.get("FASTSOFTMAX_DATA")
    if folder and (Path(folder) / "fashion").is_dir():
        return Path(folder) / "fashion"
    if not DEBIAN_FASHION.is_dir():
        pytest.skip("put Fashion-MNIST in $FASTSOFTMAX_DATA/fashion, or install dataset-fashion-mnist")
    return DEBIAN_FASHION
