"""The exact Hessian and its Cholesky factor, against NumPy."""

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import sparse

from fastsoftmax.data.labels import encode_targets
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.kernels.fitting.supports import support_of
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.problem.hessian.cholesky import Cholesky, matrix_room
from fastsoftmax.problem.hessian.matrix import exact_hessian
from fastsoftmax.problem.objective import objective_of


def twice_stored(X):
    half = sparse.csr_array(X / 2)
    return sparse.csr_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), X.shape)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, twice_stored, lambda X: [X[:500], X[500:]]])
@pytest.mark.parametrize(
    ("features", "classes", "share"),
    [(1, 2, 1), (17, 7, 1), (70, 4, 1), (70, 4, 0.2), (9, 5, 0), (2, 40, 1), (9, 40, 0.1)],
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
    listed = np.nonzero(chosen.T)[::-1]
    objective = objective_of(
        open_rows(store(X)), encode_targets(np.arange(1300) % classes, 1300, None, shares)[1], classes, True
    )
    found = []
    for threads in (1, 3):
        with using_threads(threads):
            found.append(
                exact_hessian(
                    objective.data,
                    objective.parameters_of(point[:-1], point[-1]),
                    support_of(objective.layout, *listed),
                )
            )
    assert_allclose(found[0], ref.hessian(X, point, shares)[listed][(slice(None), *listed)], atol=1e-14)
    assert (found[0] == found[1]).all()


@pytest.mark.parametrize("size", [1, 5, 96, 203])
def test_cholesky_solves_at_any_scale(size):
    scales = 10 ** ref.normal(size, scale=5)
    root = ref.normal((2 * size, size))
    vector = ref.normal(size, seed=1)
    matrix = root.T @ root * scales * scales[:, None]
    factor = Cholesky.of(matrix, np.sqrt(matrix.diagonal()), 1e-14)
    assert not factor.flat.any()
    assert_allclose(
        factor.solve(vector * scales) * scales, np.linalg.solve(root.T @ root, vector), atol=1e-10
    )


@pytest.mark.parametrize("size", [97, 192, 620, 1400])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_share_one_solve_and_change_no_bit(size, dtype, monkeypatch):
    monkeypatch.setattr(costs, "THREAD_WORK", 1000)
    root, vector = ref.normal((40, size)), ref.normal(size, seed=1)
    matrix = root.T @ root / 40 + np.eye(size)
    room = matrix_room(1, size, dtype)
    room[0, :size, :size] = matrix
    factor, found = Cholesky(room, np.sqrt(matrix.diagonal()), 1e-6), []
    for threads in (1, 2, 5):
        with using_threads(threads):
            found.append(factor.solve(vector))
    assert_allclose(found[0], np.linalg.solve(matrix, vector), atol=2000 * np.finfo(dtype).eps)
    assert all((each == found[0]).all() for each in found)


def test_cholesky_leaves_a_repeated_variable_at_zero():
    root = ref.normal((30, 6))
    root[:, 3] = root[:, 0] - root[:, 1]
    matrix = root.T @ root
    factor, target = Cholesky.of(matrix, np.sqrt(matrix.diagonal()), 1e-12), matrix @ np.ones(6)
    assert np.flatnonzero(factor.flat).tolist() == [3]
    assert_allclose(factor.solve(target), [2, 0, 1, 0, 1, 1], atol=1e-10)
