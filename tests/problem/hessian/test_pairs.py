"""The compiled descent's Hessian and the survey's kernels, against NumPy."""

import numpy as np
import pytest
from scipy import sparse, special

import fastsoftmax as fs
from fastsoftmax.data.labels import encode_targets
from fastsoftmax.data.outliers import typical_values
from fastsoftmax.problem.objective import objective_of
from fastsoftmax.solvers.exact.compiled_descent import SmoothStepper


def prepared(X, y, weights=None):
    return fs.Exact()._prepare(
        objective_of(X, encode_targets(y, len(y), None, weights)[1], y.max() + 1, True)
    )


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(("entries", "error"), [(1e9, 1e-7), (2000.0, 0.3)])
def test_the_factor_is_that_of_the_hessian(store, classes, entries, error):
    random = np.random.default_rng(0)
    X = random.standard_normal((5000, 9)) * (random.random((5000, 9)) < 0.6)
    shares = (weights := random.integers(0, 3, 5000)) / weights.sum()
    objective = prepared(store(X), np.arange(5000) % classes, weights)
    start = objective.parameters_of(random.standard_normal((9, classes)) / 3, np.zeros(classes))
    stepper = SmoothStepper(objective, penalty := objective.penalty(0.01, 0.0))
    here, _ = stepper.begin(penalty, 1e-6, start)
    stepper._pacing.entries = entries
    stepper._factorise(here)
    size = stepper._factored.support.length
    lines = stepper._factored.factor.reshape(-1, stepper._factored.support.pitch)
    factor = (np.triu(lines[:size, :size], 1) + np.diag(1 / lines[size, :size])) / lines[size + 1, :size]

    W, bias = objective.model_of(here.parameters)
    p = special.softmax(X @ W + bias, axis=1)
    rows = np.column_stack([X - (0 if objective.center is None else objective.center), np.ones(5000)])
    by_row = (p[:, :, None] * (np.eye(classes) - p[:, None]))[:, -(size // 10) :, -(size // 10) :]
    hessian = np.einsum("i,ick,ij,il->cjkl", shares, by_row, rows, rows, optimize=True).reshape(size, size)
    hessian += np.diag(np.resize([1] * 9 + [0], size) * penalty.l2 / (2 if classes == 2 else 1))
    assert np.linalg.norm(factor.T @ factor - hessian) < error * np.linalg.norm(hessian)


@pytest.mark.parametrize("rows", [2, 3, 17, 31, 200])
def test_typical_values_are_medians_of_distinct_distances(rows):
    X = np.random.default_rng(0).integers(-4, 9, (rows, 19)) * np.arange(19.0)
    centers, deviations = typical_values(prepared(X, np.arange(rows) % 2).data.first_block(), rows, True)
    for column, center, deviation in zip(X.T, centers, deviations, strict=True):
        distances = np.unique(abs(column - center))
        distances = distances[distances > 0]
        assert center == np.sort(column)[(rows - 1) // 2]
        assert deviation == (distances[(len(distances) - 1) // 2] if len(distances) else 0)
