"""Moments, Cholesky factors and the preconditioner, against dense NumPy."""

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import sparse, special

from fastsoftmax.data.labels import encode_targets
from fastsoftmax.kernels.drivers.parameters import pack, unpack
from fastsoftmax.kernels.fitting.scaling import Ridge
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.problem.hessian.drawing import Quota, sample_hessian
from fastsoftmax.problem.hessian.preconditioner import Preconditioner
from fastsoftmax.problem.hessian.sampled import Picking
from fastsoftmax.problem.objective import objective_of

ROWS, CLASSES, L2 = 400, 5, 0.01


class Case:
    """Vectors are (features + 1, classes), with the bias last."""

    def __init__(self, store, dtype, features, entries=1e9):
        X = ref.normal((ROWS, features), dtype) + ref.normal((ROWS, 1), dtype, seed=1)
        X *= abs(X) > 0.5
        shares = ref.sample_weights(ROWS)
        targets = encode_targets(np.arange(ROWS) % CLASSES, ROWS, None, shares)[1]
        self.objective = objective_of(store(X), targets, CLASSES, True)
        point, self.vector = (ref.normal((features + 1, CLASSES), scale=0.1, seed=seed) for seed in (2, 3))
        quota = Quota(entries, np.ones(CLASSES, dtype), 1.0, np.ones(features), np.inf)
        self.hessian = sample_hessian(self.objective.data, self.packed(point), quota)
        self.design = np.column_stack([X, np.ones(ROWS)])
        p = special.softmax(self.design @ point, axis=1)
        by_row = (p[:, :, None] * (np.eye(CLASSES) - p[:, None])) * (shares / shares.sum())[:, None, None]
        self.dense = np.einsum("ij,ick,il->jclk", self.design, by_row, self.design, optimize=True)
        self.ridge = Ridge(L2, 0.0, np.ones(features + 32, dtype))
        self.atol = 2e-5 if dtype == np.float32 else 1e-12

    def packed(self, matrix):
        return pack(self.objective.layout, matrix[:-1], matrix[-1], self.objective.dtype)

    def result(self, method, *given):
        out = self.objective.zeros()
        method(*given, out)
        return np.vstack(unpack(self.objective.layout, out))

    def preconditioned(self, blocks, fixed=None):
        inverse = Preconditioner(self.objective.layout, self.objective.dtype, True)
        inverse.rescale(self.hessian, self.ridge)
        if fixed is not None:
            inverse.restrict(self.packed(1.0 * ~fixed), self.objective.zeros())
        if blocks:
            inverse.factorise(self.hessian, Picking(blocks, 10**6, 1.0), 1e-14)
        return self.result(lambda out: inverse.apply(self.packed(self.vector), out, False))

    def block(self, c):
        return self.dense[:, c, :, c] + np.diag(np.append(np.full(len(self.dense) - 1, L2), 0))


@pytest.fixture(params=[np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def store(request):
    return request.param


# Around the vector width, and past one band of the Cholesky factor.
@pytest.fixture(params=[(dtype, features) for dtype in ref.FLOATS for features in (1, 9, 32, 131)], ids=str)
def case(request, store):
    return Case(store, *request.param)


@pytest.fixture(params=[costs.CALL_WORK, 50_000], ids=["one call", "many calls"], autouse=True)
def _call_work(request, monkeypatch):
    monkeypatch.setattr(costs, "CALL_WORK", request.param)


def assert_same_but_for_the_bias_level(found, expected, atol):
    expected[-1] -= expected[-1].mean()
    assert_allclose(found, expected, atol=atol * abs(expected).max())


def test_a_part_has_nearly_the_same_diagonal(store):
    case = Case(store, np.float64, 3, entries=ROWS)
    expected = np.einsum("jcjc->jc", case.dense)
    error = case.result(case.hessian.add_moments, True) - expected
    assert 1e-6 < np.linalg.norm(error) / np.linalg.norm(expected) < 0.4


def test_moments_are_the_diagonal_and_the_line_of_the_bias(case):
    assert_allclose(
        case.result(case.hessian.add_moments, True), np.einsum("jcjc->jc", case.dense), atol=case.atol
    )
    assert_allclose(
        case.result(case.hessian.add_moments, False),
        np.einsum("jcc->jc", case.dense[:, :, -1]),
        atol=case.atol,
    )


def test_cholesky_factors_invert_each_class_block(case):
    expected = np.column_stack([np.linalg.solve(case.block(c), case.vector[:, c]) for c in range(CLASSES)])
    assert_same_but_for_the_bias_level(case.preconditioned(CLASSES), expected, 100 * case.atol)


def test_a_restriction_gives_zero_in_the_fixed_weights(case):
    fixed = ref.normal(case.vector.shape, seed=5) > 0.5
    fixed[-1] = False
    found, whole = case.preconditioned(0, fixed), case.preconditioned(0)
    assert_allclose(found[:-1], np.where(fixed, 0, whole)[:-1], atol=case.atol * abs(whole).max())


def test_without_factors_features_are_taken_as_uncorrelated_once_centred(case):
    expected = np.empty_like(case.vector)
    for c in range(CLASSES):
        block = case.block(c)
        model = np.outer(block[-1], block[-1]) / block[-1, -1]
        np.fill_diagonal(model, block.diagonal())
        expected[:, c] = np.linalg.solve(model, case.vector[:, c])
    assert_same_but_for_the_bias_level(case.preconditioned(0), expected, 100 * case.atol)
