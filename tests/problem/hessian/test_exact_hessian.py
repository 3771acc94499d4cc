"""The exact Hessian, its Cholesky factor, the Newton step and the bound that it proves, against NumPy."""

import judge
import newton
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special

from fastsoftmax.data.labels import encode_targets
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.problem.hessian.dense import Cholesky
from fastsoftmax.problem.hessian.exact import Listed, exact_hessian, whole_columns
from fastsoftmax.problem.objective import objective_of
from fastsoftmax.problem.scaled_objective import survey
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.active_set import QuadraticModel, minimise
from fastsoftmax.solvers.exact.newton import all_parameters, newton_iteration, unbounded_block
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.solvers.exact.trace import Trace


def twice_stored(X):
    half = sparse.csr_array(X / 2)
    return sparse.csr_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), X.shape)


def dense_hessian(X, point, shares):
    design = np.column_stack([X, np.ones(len(X))])
    p = special.softmax(design @ point, axis=1)
    by_row = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None]) * (shares / shares.sum())[:, None, None]
    return np.einsum("ij,ick,il->jclk", design, by_row, design, optimize=True)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, twice_stored, lambda X: [X[:500], X[500:]]])
@pytest.mark.parametrize(
    ("features", "classes", "share"), [(1, 2, 1), (17, 7, 1), (70, 4, 1), (70, 4, 0.2), (9, 5, 0)]
)
@pytest.mark.parametrize("call_work", [costs.CALL_WORK, 3e6])
def test_the_hessian_of_listed_parameters(store, features, classes, share, call_work, monkeypatch):
    monkeypatch.setattr(costs, "CALL_WORK", call_work)
    X = ref.normal((1300, features))
    shares = ref.sample_weights(1300)
    point = ref.normal((features + 1, classes), seed=1)
    X *= abs(X) > 0.7
    chosen = np.random.default_rng(0).random(point.shape) < share
    chosen[-1] = True
    listed = Listed(*(each.copy() for each in np.nonzero(chosen.T)[::-1]))
    objective = objective_of(
        open_rows(store(X)), encode_targets(np.arange(1300) % classes, 1300, None, shares)[1], classes, True
    )
    found = []
    for threads in (1, 3):
        with using_threads(threads):
            found.append(
                exact_hessian(objective.data, objective.parameters_of(point[:-1], point[-1]), listed)
            )
    assert_allclose(found[0], dense_hessian(X, point, shares)[listed][(slice(None), *listed)], atol=1e-14)
    assert (found[0] == found[1]).all()


@pytest.mark.parametrize("size", [1, 5, 96, 203])
def test_cholesky_solves_at_any_scale(size):
    scales = 10 ** ref.normal(size, scale=5)
    root = ref.normal((2 * size, size))
    vector = ref.normal(size, seed=1)
    matrix = root.T @ root * scales * scales[:, None]
    factor = Cholesky(matrix, np.sqrt(matrix.diagonal()), 1e-14)
    assert not factor.flat.any()
    assert_allclose(
        factor.solve(vector * scales) * scales, np.linalg.solve(root.T @ root, vector), atol=1e-10
    )


def test_cholesky_leaves_a_repeated_variable_at_zero():
    root = ref.normal((30, 6))
    root[:, 3] = root[:, 0] - root[:, 1]
    matrix = root.T @ root
    factor, target = Cholesky(matrix, np.sqrt(matrix.diagonal()), 1e-12), matrix @ np.ones(6)
    assert np.flatnonzero(factor.flat).tolist() == [3]
    assert_allclose(factor.solve(target), [2, 0, 1, 0, 1, 1], atol=1e-10)


@given(
    st.integers(0, 10**6), st.sampled_from([0, 0.003, 0.05]), st.sampled_from([0, 0.01]), st.integers(2, 5)
)
def test_the_active_set_method_meets_the_optimality_conditions(seed, l1, l2, classes):
    random, listed = np.random.default_rng(seed), whole_columns(np.arange(7), classes)
    X = random.standard_normal((25, 6))
    point = random.standard_normal((7, classes)) * (random.random((7, classes)) < 0.5) / 3
    X[:, 5] = X[:, 4]
    hessian = dense_hessian(X, point, np.ones(25))[listed][(slice(None), *listed)]
    gradient = hessian @ random.standard_normal(len(hessian))
    weights = listed.columns < 6
    ones = np.ones(len(hessian))
    model = QuadraticModel(
        listed, hessian, gradient, point[listed], l1 * weights, l2 * weights, ones, 1e-12 * ones
    )
    solution = minimise(model, classes, schedule.ACTIVE_SET)
    reached = model.x + solution.step
    slopes = gradient + hessian @ solution.step + model.l2 * reached
    assert solution.exact
    assert (
        np.where(reached == 0, abs(slopes) - model.l1, abs(slopes + model.l1 * np.sign(reached))).max() < 1e-9
    )


@pytest.mark.parametrize("listing", [all_parameters, unbounded_block])
@pytest.mark.parametrize("distance", [1e-4, 1e-3, 1e-2])
def test_the_bound_is_above_the_true_gap_and_not_far(listing, distance):
    X, y = ref.learnable()
    best = newton.solve(X, y, C=0.1)
    objective = survey(objective_of(X, encode_targets(y, len(y), None)[1], 3, True))
    point = np.vstack([best.weights, best.bias]) + ref.normal((8, 3), scale=distance)
    point -= point.mean(axis=1, keepdims=True)
    starts = objective.parameters_of(point[:-1], point[-1]), objective.zeros()
    here, there = (Point(objective, objective.penalty(0.1, 0.0), start) for start in starts)
    here.measure()
    gap = judge.Objective(X, y, C=0.1)(point) - best.objective
    assert gap <= newton_iteration(here, there, listing(objective), 0.1, Trace()).bound <= 10 * gap
