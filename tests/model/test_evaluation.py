"""`evaluate` and `predict_top`, against scikit-learn and NumPy."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory import peak_memory
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import metrics

import fastsoftmax as fs
from fastsoftmax.model import ranking


def case(seed, classes, rows=150):
    """Whole numbers, so that scores tie."""
    random = np.random.default_rng(seed)
    X, y = random.integers(3, size=(rows, classes)) * 1.0, random.permutation(rows) % classes
    return (
        fs.Model(np.eye(classes), np.zeros(classes), np.arange(classes) * 10),
        X + np.eye(classes)[y],
        y * 10,
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: [X[:70], X[70:]]])
@pytest.mark.parametrize("classes", [2, 8])
def test_the_figures_are_scikit_learns(monkeypatch, classes, form):
    monkeypatch.setattr(ranking, "_BATCH_VALUES", 1)
    model, X, y = case(0, classes)
    weighted = {"sample_weight": np.arange(150) % 4}
    result = pickle.loads(pickle.dumps(model.evaluate(form(X), y, **weighted)))
    predicted, shares = X.argmax(axis=1) * 10, special.softmax(X, axis=1)
    loss, error = result
    assert loss == pytest.approx(metrics.log_loss(y, shares, **weighted))
    assert result.accuracy == 1 - error == pytest.approx(metrics.accuracy_score(y, predicted, **weighted))
    assert_allclose(result.confusion_matrix, metrics.confusion_matrix(y, predicted, **weighted))
    by_class = result.precision, result.recall, result.f1, result.support
    assert_allclose(by_class, metrics.precision_recall_fscore_support(y, predicted, **weighted))
    assert result.macro_f1 == pytest.approx(metrics.f1_score(y, predicted, average="macro", **weighted))
    assert result.auc == (
        pytest.approx(metrics.roc_auc_score(y, X @ [-1, 1], **weighted)) if classes == 2 else None
    )
    assert result.rows == np.count_nonzero(weighted["sample_weight"])


@given(st.integers(0, 10**6), st.integers(2, 12), st.data())
@settings(deadline=None, derandomize=True, max_examples=40)
def test_the_top_classes_are_those_of_a_stable_sort(seed, classes, data):
    (model, X, _), k = case(seed, classes), data.draw(st.integers(1, classes))
    order = np.argsort(-X, axis=1, kind="stable")[:, :k]
    for rows, offset in (X, None), (sparse.csr_array(X), None), ([X[:9], X[9:]], None), (0 * X, X):
        labels, shares = model.predict_top(rows, k, offset=offset)
        assert_array_equal(labels, order * 10)
        assert_allclose(shares, np.take_along_axis(special.softmax(X, axis=1), order, axis=1))


def test_a_bad_k_or_row_is_named(monkeypatch):
    monkeypatch.setattr(ranking, "_BATCH_VALUES", 1)
    model, X, y = case(0, 3)
    for k in 0, 4:
        with pytest.raises(ValueError, match=r"^k "):
            model.predict_top(X, k)
    X[100, 1] = np.nan
    with pytest.raises(ValueError, match="row 100, column 1"):
        model.predict_top(X, 2)
    with pytest.raises(ValueError, match="row 100, column 1"):
        model.evaluate(X, y, sample_weight=np.arange(150) % 3)


def test_the_top_classes_need_no_matrix_of_all_scores():
    random = np.random.default_rng(0)
    model = fs.Model(random.standard_normal((4, 2000)), np.zeros(2000), np.arange(2000))
    model.predict_top(X := random.standard_normal((10_000, 4)), 1)
    with peak_memory() as peak:
        model.predict_top(X, 3)
    assert peak[0] < 10_000 * 2000 * 8 / 4
