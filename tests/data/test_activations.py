"""X as deep-learning programs keep it: bfloat16, tensors, batches and Arrow columns."""

import subprocess
import sys

import dask.array
import dirty
import numpy as np
import problems
import pyarrow as pa
import pytest
from memory import peak_memory
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from reference import learnable

import fastsoftmax as fs
from fastsoftmax.data import sources

X, y = learnable()
X = X.astype(bfloat16).astype(np.float32)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("order", "CF")
def test_every_bfloat16_is_read_exactly(each_route, order):
    values = np.arange(1 << 16, dtype=np.uint16).view(bfloat16)
    rows = np.asarray(values[values.view(np.uint16) & 0x7F80 != 0x7F80].reshape(-1, 40), order=order)
    model = fs.Model(np.eye(40), np.zeros(40), np.arange(40))
    for part in rows, rows[:100, ::-1]:
        assert_array_equal(model.decision_function(part), part.astype(np.float64))


def test_the_kernels_take_it(each_route):
    narrow, weights = X.astype(bfloat16), X[:7, :3]
    assert_array_equal(fs.softmax(narrow), fs.softmax(X), strict=True)
    assert fs.cross_entropy(narrow, y) == fs.cross_entropy(X, y)
    assert_array_equal(
        fs.loss_and_gradient(narrow, y, weights.astype(bfloat16))[1],
        fs.loss_and_gradient(X, y, weights)[1],
        strict=True,
    )


@pytest.mark.filterwarnings("ignore::fastsoftmax.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(32))
def test_dirty_fits_are_those_of_float32(seed):
    _, rows, labels, options = dirty.generate(seed)
    narrow = rows.astype(bfloat16)
    ours, wide = (fs.train(each, labels, **options) for each in (narrow, narrow.astype(np.float32)))
    assert (ours.converged, ours.weights.dtype) == (wide.converged, np.float32)
    assert ours.history[-1].objective == pytest.approx(wide.history[-1].objective, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("solver", [fs.Exact(), fs.Adam(shuffle=False)], ids=["exact", "adam"])
@pytest.mark.parametrize("form", [lambda X: [X[:50], X[50:]], lambda X: dask.array.from_array(X, (50, 7))])
def test_it_streams(form, solver, tmp_path):
    model = fs.train(form(X.astype(bfloat16)), y, solver=solver, checkpoint=tmp_path / "fit")
    assert_allclose(model.weights, fs.train(X, y, solver=solver).weights, atol=1e-2)


@pytest.mark.parametrize("fit", [fs.train, fs.LogisticRegression().fit], ids=["train", "estimator"])
def test_it_is_not_copied(fit):
    big, labels, *_ = problems.generate(100_000, 200, 3)
    fit(big := big.astype(bfloat16), labels).predict(big)
    with peak_memory() as peak:
        fit(big, labels).predict(big)
    assert peak[0] < big.nbytes / 2


def test_nan_is_found():
    spoilt = X.astype(bfloat16)
    spoilt[4, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in row 4, column 2"):
        fs.train(spoilt, y)


def test_neither_library_is_imported():
    code = (
        "import sys, fastsoftmax as fs; fs.softmax([1.0]); print({'torch', 'ml_dtypes'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def check_fits(given, labels=y):
    for fit in fs.train, fs.LogisticRegression().fit, fs.LogisticRegressionCV(Cs=[1], scoring="f1_macro").fit:
        assert_allclose(fit(given, labels).predict_proba(given), fit(X, y).predict_proba(X), atol=2e-3)


@pytest.mark.parametrize("block", [sources.BLOCK_BYTES, 1000])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_tensors(torch, monkeypatch, dtype, block):
    monkeypatch.setattr(sources, "BLOCK_BYTES", block)
    rows, labels = torch.from_numpy(X).to(getattr(torch, dtype)).requires_grad_(), torch.from_numpy(y)
    check_fits(rows, labels)
    check_fits(list(rows.split(16)), list(labels.split(16)))
    check_fits(list(rows), list(labels))
    with pytest.raises(ValueError, match="Batch 1 of X has 6 features"):
        fs.train([rows[:9], rows[9:, 1:]], y)


@pytest.mark.parametrize("block", [sources.BLOCK_BYTES, 1000])
@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 7)]
)
def test_arrow_columns(monkeypatch, kind, block):
    monkeypatch.setattr(sources, "BLOCK_BYTES", block)
    column = pa.array([[9] * 7, *X.tolist()], kind)[1:]
    check_fits(column)
    check_fits(pa.chunked_array([column[:30], column[:0], column[30:]]), pa.array(y))


@pytest.mark.parametrize(
    ("row", "message"),
    [(None, "row 2 has no list"), ([1.0], "row 2 has 1 feat"), ([1.0, None], "NaN in row 2")],
)
def test_a_faulty_list_is_named(row, message):
    with pytest.raises(ValueError, match=message):
        fs.train(pa.chunked_array([[[0.0, 1.0]], [[1.0, 0.0], row]]), [0, 1, 0])
