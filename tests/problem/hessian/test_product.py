"""The Hessian's product, its diagonal and its inverse among the rows, against a matrix from NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastsoftmax.data.labels import encode_targets
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.problem.hessian.among_rows import RowsInverse, rank_terms
from fastsoftmax.problem.hessian.product import hessian_moments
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
    places = objective.whole_columns(np.arange(features)).places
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
    sums, squares = hessian_moments(objective.data, parameters, cushion)
    assert_allclose(squares[places], hessian.diagonal(), atol=1e-13)
    assert_allclose(
        sums[places],
        np.einsum("cjc->cj", hessian.reshape(classes, 12, classes, 12)[..., -1]).ravel(),
        atol=1e-13,
    )
    support = objective.whole_columns(np.arange(objective.layout.features))
    assert_allclose(objective.exact_hessian(parameters, support, cushion), hessian, atol=1e-13)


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


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_sigmoids_product_is_that_of_its_two_classes(store):
    objective, parameters, _, hessian = example(store, 2, 0.0)
    sigmoid = objective.relined(1)
    line, step, out = sigmoid.whole_columns(np.arange(11)).places, sigmoid.zeros(), sigmoid.zeros()
    step[line] = np.random.default_rng(0).standard_normal(12)
    sigmoid.hessian_product(sigmoid.adopt(objective, parameters), step, out)
    assert_allclose(out[line], hessian[12:, 12:] @ step[line], atol=1e-13)
