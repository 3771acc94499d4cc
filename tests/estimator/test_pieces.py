"""The estimators on Dask arrays and lists of shards, beside the same rows in memory."""

import dask
import dask.array as da
import numpy as np
import pytest
import stores
from memory import peak_memory
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import ShuffleSplit

import fastsoftmax as fs
from fastsoftmax.data import sources

X, y = stores.problem()
X, WEIGHTS = X.astype(np.float64), np.linspace(0.5, 2, len(y))
NAMES = np.array(["a", "b", "c", "d"])
FORMS = {name: stores.STORES[name] for name in ("dask", "dask sparse", "csr shards", "npz shards")} | {
    "dask sparse, undeclared": lambda X, _: da.from_array(X, chunks=(400, 12)).map_blocks(
        sparse.csc_array, meta=np.empty((0, 0))
    ),
}


@pytest.fixture(params=["joined", "streamed"])
def route(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(sources, "BLOCK_BYTES", 30_000)


def lazy(values):
    """Of a length that Dask does not know, like a column of a Dask frame."""
    return da.from_array(values, chunks=600)[da.ones(len(values), dtype=bool, chunks=600)]


def margin(estimator, X, y, sample_weight=None):
    scores = np.asarray(estimator.decision_function(X))
    return np.average(scores[np.arange(len(y)), y], weights=sample_weight)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(("form", "classes"), [*((form, 4) for form in FORMS), ("dask sparse", 2)])
def test_a_fit_and_its_predictions_are_those_in_memory(form, classes, tmp_path):
    rows, labels = FORMS[form](X, tmp_path), NAMES[y % classes]
    expected = fs.LogisticRegression(tol=1e-9).fit(X, labels, WEIGHTS)
    found = fs.LogisticRegression(tol=1e-9).fit(rows, lazy(labels), lazy(WEIGHTS))
    assert found.n_features_in_ == X.shape[1]
    assert_allclose(found.coef_, expected.coef_, atol=1e-5)
    assert_array_equal(found.predict(rows), expected.predict(X), strict=True)
    for method in "decision_function", "predict_proba", "predict_log_proba":
        result = getattr(found, method)(rows)
        assert type(result) is np.ndarray
        assert_allclose(result, getattr(expected, method)(X), atol=1e-4)
    assert found.sparsify().score(rows, lazy(labels), lazy(WEIGHTS)) == expected.score(X, labels, WEIGHTS)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("scoring", ["auto", "f1_macro", margin])
def test_a_search_is_that_in_memory(scoring):
    folds = ShuffleSplit(1, test_size=0.3, random_state=0)
    search = fs.SoftmaxRegressionCV(Cs=[1e-3, 1], cv=folds, scoring=scoring, tol=1e-9)
    rows = stores.dask_sparse(X)
    found, expected = clone(search).fit(rows, lazy(y), lazy(WEIGHTS)), search.fit(X, y, WEIGHTS)
    assert_allclose(found.scores_, expected.scores_, atol=1e-5)
    assert_allclose(found.coef_, expected.coef_, atol=1e-5)
    assert found.score(rows, lazy(y)) == pytest.approx(expected.score(X, y), abs=1e-5)
    assert found.score(rows, y, offset=0) == pytest.approx(expected.score(X, y), abs=1e-5)


@pytest.mark.usefixtures("route")
def test_partial_fit_takes_the_steps_that_it_does_in_memory():
    found, expected = (fs.SoftmaxRegression(solver=fs.Adam(0.01, shuffle=False)) for _ in range(2))
    for _ in range(2):
        found.partial_fit(stores.dask_sparse(X), lazy(y), classes=da.unique(lazy(y)))
        expected.partial_fit(X, y, classes=np.unique(y))
    assert_allclose(found.coef_, expected.coef_, atol=1e-10)


def test_rows_of_more_than_a_block_are_never_in_memory_together(monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1 << 20)
    monkeypatch.setattr(sources, "BUFFER_BYTES", 1 << 20)
    rows = da.random.default_rng(0).random((20_000, 200), chunks=(500, 200)).map_blocks(sparse.csr_array)
    estimator = fs.SoftmaxRegression(solver=fs.SGD(batch_size=None, epochs=2))
    labels = np.arange(20_000) % 3
    estimator.fit(rows[:2000], labels[:2000]).predict(rows[:2000])
    with dask.config.set(scheduler="synchronous"), peak_memory() as peak:
        estimator.fit(rows, labels).predict(rows)
    assert peak[0] < rows.nbytes / 2


@pytest.mark.usefixtures("route")
def test_faults_are_named():
    rows, fitted = stores.dask_sparse(X), fs.SoftmaxRegression().fit(X, y)
    with pytest.raises(ValueError, match="X has 11 features"):
        fitted.predict(stores.dask_sparse(X[:, 1:]))
    with pytest.raises(ValueError, match="X has 1003 rows"):
        fitted.fit(rows, y[1:])
    with pytest.raises(ValueError, match="X has no rows"):
        fitted.fit(rows[:0], y[:0])
    with pytest.raises(ValueError, match="could not convert string"):
        fitted.fit(["some text", "more text"], [0, 1])
    spoiled = X.copy()
    spoiled[800, 3] = np.nan
    shuffled = stores.dask_dense(X).map_blocks(lambda block: np.random.default_rng().permutation(block))
    for call in fitted.fit, fitted.score:
        with pytest.raises(ValueError, match="NaN in row 800, column 3"):
            call(stores.dask_sparse(spoiled), y)
        with pytest.raises(ValueError, match="lose their labels"):
            call(shuffled, y)
