"""Hypothesis settings and the folders of reference data."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")

# A kernel's first call compiles it, so no example may have a time limit.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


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
