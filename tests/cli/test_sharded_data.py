from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastsoftmax


@pytest.fixture(params=["npy", "npz"])
def shards(request, run, table):
    """The table as X.npy and y.npy, and in twelve parts in the folders x and y."""
    X, y = table[[*"abc"]].to_numpy(), table["kind"].to_numpy(str)
    np.save("X.npy", X)
    np.save("y.npy", y)
    Path("x").mkdir()
    Path("y").mkdir()
    for number, rows in enumerate(np.split(np.arange(120), 12)):
        np.save(f"y/{number}.npy", y[rows])
        if request.param == "npy":
            np.save(f"x/{number}.npy", X[rows])
        else:
            sparse.save_npz(f"x/{number}.npz", sparse.csr_array(X[rows]))


@pytest.mark.parametrize(
    ("data", "labels", "flags"),
    [("x", "y", []), ("x/*", "y.npy", ["--holdout", 0.25]), ("x", "y/*.npy", ["-C", "auto"])],
)
def test_shards_train_as_the_whole_array_does(report, shards, data, labels, flags):
    whole = report("train", "X.npy", "--labels", "y.npy", *flags)
    assert report("train", data, "--labels", labels, *flags)["train"] == pytest.approx(whole["train"], 1e-2)


@pytest.mark.parametrize("flags", [[], ["--test", "x/*", "--test-labels", "y"]])
def test_shards_train_by_epochs(report, shards, flags):
    assert report("train", "x", "--labels", "y", "--epochs", 20, *flags)["train"]["accuracy"] > 0.7


def test_shards_are_predicted_and_evaluated_in_order(run, report, shards, model):
    assert run("predict", "model.npz", "x").stdout == run("predict", "model.npz", "table.csv").stdout
    found = report("evaluate", "model.npz", "x/*", "--labels", "y")
    assert found["loss"] == pytest.approx(report("evaluate", "model.npz", "table.csv")["loss"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x", "x has no labels"),
        ("z* --labels y", "No file matches 'z*'"),
        ("x --labels y/?.npy", "has 100 labels, but x has 120 rows"),
        ("x --labels y -o y/0.npy", "is an input"),
        ("x --labels y -o x/model.npz", "would be read as a shard"),
        ("x/* --labels y --checkpoint x/fit", "would be read as a shard"),
        ("x/**/*.np? --labels y -o x/model.npz", "would be read as a shard"),
        ("x --labels y --checkpoint fit -o fit", "two outputs"),
    ],
)
def test_a_mistake_with_shards_is_named(run, shards, arguments, message):
    result = run("train", *arguments.split())
    assert result.exit_code
    assert message in result.stderr


def test_a_checkpoint_resumes_its_own_fit_only(run, table):
    command = ["train", "table.csv", "--epochs", 3, "--checkpoint", "fit"]
    assert [run(*command, "-o", name).exit_code for name in ("a.npz", "b.npz")] == [0, 0]
    assert_array_equal(fastsoftmax.load("a.npz").weights, fastsoftmax.load("b.npz").weights)
    assert run(*command, "-C", 5).exit_code == 1
