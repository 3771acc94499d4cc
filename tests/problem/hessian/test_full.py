"""The Hessian's product, its diagonal and its inverse among the rows, against a matrix from NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastsoftmax.data.labels import encode_targets
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.problem.hessian.among_rows import RowsInverse, rank_terms
from fastsoftmax.problem.hessian.exact import whole_columns
from fastsoftmax.problem.hessian.full import hessian_diagonal
from fastsoftmax.problem.objective import objective_of
from fastsoftmax.problem.scaled_objective import survey

STORES = {"dense": np.asarray, "sparse": sparse.csr_array, "shards": lambda X: [X[:20], X[20:]]}


def example(store, classes, cushion, rows=37, features=11):
    """An objective, parameters, each parameter's place, and the Hessian in that order."""
    random = np.random.default_rng(classes)
    X = random.standard_normal((rows, features)) * (random.random((rows, features)) < 0.6)
    weights, offsets = random.random(rows) * (np.arange(rows) != 3), random.standard_normal((rows, classes))
    _, targets = encode_targets(np.arange(rows) % classes, rows, None, weights).offset_by(offsets)
    objective = survey(objective_of(open_rows(store(X)), targets, classes, True))
    places = whole_columns(np.arange(features + 1), classes).places(objective.layout)
    parameters = objective.zeros()
    parameters[places] = random.standard_normal(len(places))
    design = np.column_stack([X - (0 if objective.center is None else objective.center), np.ones(rows)])
    scores = design @ parameters[places].reshape(classes, -1).T + offsets
    lags = scores.max(axis=1, keepdims=True) - scores
    p = np.exp(-lags) + cushion / (1 + lags) ** 2
    p /= p.sum(axis=1, keepdims=True)
    hessian = sum(
        share * np.kron(np.diag(each) - np.outer(each, each), np.outer(x, x))
        for share, each, x in zip(weights / weights.sum(), p, design, strict=True)
    )
    return objective, parameters, places, hessian


@pytest.mark.parametrize("cushion", [0.0, 0.1])
@pytest.mark.parametrize("classes", [2, 5, 19])
@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_the_product_and_the_diagonal_are_the_matrixs(store, classes, cushion):
    objective, parameters, places, hessian = example(store, classes, cushion)
    step, out = objective.zeros(), objective.zeros()
    step[places] = np.random.default_rng(0).standard_normal(len(places))
    objective.hessian_product(parameters, step, out, cushion)
    assert_allclose(out[places], hessian @ step[places], atol=1e-13)
    assert_allclose(
        hessian_diagonal(objective.data, parameters, cushion)[places], hessian.diagonal(), atol=1e-13
    )
    listed = whole_columns(np.arange(objective.layout.features + 1), classes)
    assert_allclose(objective.exact_hessian(parameters, listed, cushion), hessian, atol=1e-13)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_the_inverse_among_rows_inverts_the_matrix(store, width):
    objective, parameters, places, hessian = example(store, 4, 0.1, rows=12, features=30)
    diagonal = 1e-4 * (1 + np.random.default_rng(1).random((31, width)))
    terms = rank_terms(objective.data, parameters, 0.1, diagonal)
    vector, out = objective.zeros(), objective.zeros()
    vector[places] = np.random.default_rng(2).standard_normal(len(places))
    RowsInverse(objective.layout, terms, len(terms.rows), diagonal).apply(vector, out)
    matrix = hessian + np.diag(np.broadcast_to(diagonal, (31, 4)).T.ravel())
    assert_allclose(matrix @ out[places], vector[places], atol=1e-8)
