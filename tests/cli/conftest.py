import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from idx_files import write_idx_files

import fastsoftmax
from fastsoftmax.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def report(run):
    """Run a command that must succeed, and return its --json output, which must be standard JSON."""

    def report(*arguments):
        result = run(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout, parse_constant=pytest.fail)

    return report


@pytest.fixture
def fit(run):
    """Return the model of a file, or of a frame that is saved as CSV, and what was said."""

    def fit(source, *flags):
        if isinstance(source, pd.DataFrame):
            source.to_csv(source := "raw.csv", index=False)
        result = run("train", source, "-o", "raw.npz", "--tol", 1e-12, *flags)
        assert result.exit_code == 0, result.stderr
        return fastsoftmax.load("raw.npz"), result.stderr

    return fit


@pytest.fixture
def refusal(run):
    def refusal(source, *flags):
        if isinstance(source, pd.DataFrame):
            source.to_csv(source := "raw.csv", index=False)
        result = run("train", source, *flags)
        assert result.exit_code == 1
        return result.stderr

    return refusal


@pytest.fixture
def folder(tmp_path):
    """Noisy 4 × 4 images in which the label picks the brighter row."""
    labels = np.arange(400, dtype=np.uint8) % 4
    images = np.random.default_rng(0).integers(200, size=(400, 4, 4), dtype=np.uint8)
    images[np.arange(400), labels] += 55
    return write_idx_files(tmp_path, [images[:300], labels[:300], images[300:], labels[300:]])


@pytest.fixture
def table(tmp_path):
    """What table.csv holds: kinds of 60, 40 and 20 rows, each with one of the features a, b and c high."""
    y = np.repeat([0, 1, 2], [60, 40, 20])
    frame = pd.DataFrame(
        np.random.default_rng(0).standard_normal((120, 3)) + 2 * np.eye(3)[y], columns=[*"abc"]
    )
    frame["kind"] = np.array(["007", "7", "N.A."])[y]
    frame.to_csv(tmp_path / "table.csv", index=False)
    return frame


@pytest.fixture
def model(run, table):
    """The model in model.npz, trained on table.csv."""
    assert run("train", "table.csv", "-o", "model.npz").exit_code == 0
    return fastsoftmax.load("model.npz")
