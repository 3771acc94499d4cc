"""One fit of each kind. This alone runs at the lowest and the newest versions, and under emulation."""

import math

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse, special

import fastsoftmax as fs
from fastsoftmax.cli import main

random = np.random.default_rng(0)
X = random.normal(size=(3000, 37)).astype(np.float16).astype(float)
y = (X[:, :3] + random.gumbel(size=(3000, 3))).argmax(axis=1)


def slopes(model, labels=y):
    """Of the mean loss, in the weights."""
    scores = X @ model.weights + model.bias
    return X.T @ (special.softmax(scores, axis=1) - np.eye(len(model.bias))[labels]) / len(X)


def assert_optimal(model, labels=y):
    assert model.converged
    assert abs(slopes(model, labels) + model.weights / len(X)).max() < 2e-3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_softmax(dtype):
    np.testing.assert_allclose(fs.softmax(X.astype(dtype)), special.softmax(X, axis=1), rtol=1e-5)


@pytest.mark.parametrize(
    "store", [np.float16, np.float32, lambda values: sparse.csr_array(np.float32(values))]
)
@pytest.mark.parametrize("labels", [y, y % 2], ids=["three classes", "two"])
def test_an_l2_fit(store, labels):
    assert_optimal(model := fs.train(store(X), labels), labels)
    assert np.mean(model.predict(store(X)) == (X @ model.weights + model.bias).argmax(axis=1)) > 0.999


@pytest.mark.parametrize("grouped", [False, True])
def test_a_lasso(grouped):
    model = fs.train(X, y, C=0.01, l1_ratio=1, grouped=grouped)
    sizes = np.linalg.norm(slopes(model), axis=1) if grouped else abs(slopes(model)).max(axis=1)
    assert model.weights.any(axis=1).tolist() == [True] * 3 + [False] * 34
    np.testing.assert_allclose(sizes[:3], 1 / 30, rtol=1e-3)


def test_no_penalty_and_its_summary():
    model = fs.train(X, y, C=math.inf)
    assert abs(slopes(model)).max() < 1e-6
    assert (model.summary(X, y).p_values[0] < 1e-9).all()


def test_a_stream_with_a_checkpoint(tmp_path):
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    assert_optimal(fs.train([tmp_path / "X.npy"], y, checkpoint=tmp_path / "fit"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["X.npy", "fit"]


@pytest.mark.parametrize(
    "solver", [fs.SGD(epochs=30, schedule="cosine"), fs.Adam(0.01, epochs=30, schedule="cosine")]
)
def test_mini_batches(solver):
    assert abs(slopes(fs.train(X.astype(np.float32), y, solver=solver))).max() < 0.02


def test_the_estimators():
    plain = pytest.importorskip("sklearn.linear_model").LogisticRegression(tol=1e-8).fit(X, y)
    found = fs.LogisticRegressionCV(Cs=[1.0], cv=2).fit(X.astype(np.float32), y)
    np.testing.assert_allclose(found.predict_proba(X), plain.predict_proba(X), atol=5e-3)


def test_a_cluster():
    distributed, array = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    free_port = {"dashboard_address": "127.0.0.1:0"}  # the default is fixed, and another test may hold it
    with distributed.Client(
        processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None, scheduler_kwargs=free_port
    ):
        rows = array.from_array(X.astype(np.float32), (1000, 37))
        assert_optimal(model := fs.train(rows, y))
        assert np.mean(model.predict(rows).compute() == model.predict(X)) > 0.999


def test_the_command_line(tmp_path, monkeypatch):
    for extra in ("pyarrow", "matplotlib", "onnx"):
        pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    rows = (
        f"{row[0]},{row[1] if row[2] < 2 else ''},{'abc'[label]}{row[3] > 0:d},{label}"
        for row, label in zip(X, y, strict=True)
    )
    (tmp_path / "table.csv").write_text("\n".join(["x,z,kind,label", *rows]))
    for line in (
        "train table.csv -o model.npz",
        "train table.csv --drop kind --missing drop -o plain.npz",
        "export plain.npz -o model.onnx",
        "evaluate model.npz table.csv --plot confusions.png",
    ):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
    assert "100.00%" in result.stdout
