"""A lasso on sparse rows, solved by columns, meets the conditions of its optimum in float64 NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

import fastsoftmax as fs
from fastsoftmax.kernels.fitting.column_model import LEAF_VALUES
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.plan import proximal


def clicks(rows, classes, seed):
    """One-hot fields, whose columns add up to the bias's, beside a numeric column far from zero."""
    random = np.random.default_rng(seed)
    fields = [np.eye(levels)[(levels * random.random(rows) ** 2).astype(int)] for levels in (3, 12, 250)]
    X = np.column_stack([*fields, 50 + random.integers(-3, 4, rows)])
    scores = (X - X.mean(axis=0)) @ random.standard_normal((X.shape[1], classes)) / 2
    y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return X, y


def by_columns(X, y, **options):
    """No other kind of step may finish the fit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(proximal, "MOST_SPARSE_MATRIX", 40)
        patch.setattr(plan, "routes", lambda *_: [plan.Route.PROXIMAL])
        return fs.train(X, y, progress=False, **options)


def worst_violation(X, y, model, C, l1_ratio=1.0, sample_weight=1.0, offset=0.0):
    """Of the optimum's conditions on the weights, as a share of the L1 penalty."""
    residuals = special.softmax(X @ model.weights + model.bias + offset, axis=1) - np.eye(y.max() + 1)[y]
    slopes = C * X.T @ (residuals.T * sample_weight).T + (1 - l1_ratio) * model.weights
    excess = np.where(model.weights, abs(slopes + l1_ratio * np.sign(model.weights)), abs(slopes) - l1_ratio)
    return excess.max() / l1_ratio


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sampled_from([2, 3, 7]), st.sampled_from([1.0, 0.7]), st.booleans(), st.integers(0, 999))
def test_it_reaches_the_optimum(classes, l1_ratio, controls, seed):
    X, y = clicks(900, classes, seed)
    random, options = np.random.default_rng(seed), {"C": 2.0, "l1_ratio": l1_ratio}
    if controls:
        weights = np.append(np.ones(classes), random.integers(0, 3, len(y) - classes))
        options |= {"sample_weight": weights, "offset": random.standard_normal((len(y), classes))}
    model = by_columns(sparse.csr_array(X), y, solver=fs.Exact(tol=1e-9), **options)
    assert model.converged
    assert worst_violation(X, y, model, **options) < 1e-2


def test_other_steps_finish_a_fit_whose_columns_would_take_too_much_memory(monkeypatch):
    X, y = clicks(900, 7, 0)
    monkeypatch.setattr(proximal, "MOST_LISTED_VALUES", 0)
    with pytest.warns(fs.ConvergenceWarning):
        by_columns(sparse.csr_array(X), y, C=2.0, l1_ratio=1.0)
    model = fs.train(sparse.csr_array(X), y, C=2.0, l1_ratio=1.0)
    assert model.converged
    assert worst_violation(X, y, model, 2.0) < 0.05


@pytest.mark.parametrize("classes", [2, 70])
@pytest.mark.parametrize("fit_bias", [False, True])
def test_threads_and_the_storage_of_values_change_nothing(classes, fit_bias):
    X, y = clicks(1500, classes, 0)
    X, options = sparse.csr_array(X[:, :-1]), {"C": 1.0, "l1_ratio": 1.0, "fit_bias": fit_bias}
    one, three = (by_columns(X, y, threads=threads, **options) for threads in (1, 3))
    np.testing.assert_array_equal(one.weights, three.weights)
    halves = sparse.csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), X.shape)
    for same in (halves, X.astype(bool), X.astype(np.float32)):
        kept, model = same.data.copy(), by_columns(same, y, **options)
        assert model.history[-1].objective == pytest.approx(one.history[-1].objective, rel=1e-5)
        np.testing.assert_array_equal(same.data, kept)


@pytest.mark.parametrize("classes", [2, 3])
def test_columns_that_threads_share_give_the_optimum_and_the_same_bits(classes):
    X, y = clicks(40_000, classes, 0)
    assert np.count_nonzero(X, axis=0).max() > 4 * LEAF_VALUES
    one, three = (by_columns(sparse.csr_array(X), y, C=1, l1_ratio=1, threads=each) for each in (1, 3))
    assert worst_violation(X, y, one, 1) < 1e-2
    np.testing.assert_array_equal(one.weights, three.weights)
