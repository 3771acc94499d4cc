"""Samples of the Hessian, and the preconditioners that are made of them, against dense NumPy."""

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import sparse

from fastsoftmax.data.labels import encode_targets
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.kernels.drivers.parameters import pack, unpack
from fastsoftmax.kernels.fitting.supports import whole_columns
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.problem.hessian import matrix
from fastsoftmax.problem.hessian.curvatures import Place
from fastsoftmax.problem.hessian.matrix import Sample, class_hessians, sampled_hessian
from fastsoftmax.problem.hessian.preconditioner import Scaled, factorised
from fastsoftmax.problem.hessian.product import curvature_sums
from fastsoftmax.problem.objective import objective_of

CLASSES, RIDGE = 5, 0.01
STORES = {"dense": np.asarray, "sparse": sparse.csr_array, "shards": lambda X: [X[:150], X[150:]]}
EVERY_TERM = 1e9


class Case:
    """Vectors are (features + 1, classes), with the bias last."""

    def __init__(self, store, dtype, features, rows=400):
        X = ref.normal((rows, features), dtype) + ref.normal((rows, 1), dtype, seed=1)
        X *= abs(X) > 0.5
        shares = ref.sample_weights(rows)
        targets = encode_targets(np.arange(rows) % CLASSES, rows, None, shares)[1]._replace(smoothing=0.1)
        self.objective = objective_of(open_rows(store(X)), targets, CLASSES, True)
        self.data, self.layout, self.columns = (
            self.objective.data,
            self.objective.layout,
            np.arange(features + 1),
        )
        point, self.vector = (ref.normal((features + 1, CLASSES), scale=0.1, seed=seed) for seed in (2, 3))
        self.place = Place(self.packed(point), 1 / shares.sum(), 0.0)
        self.support, self.dense = whole_columns(self.layout, self.columns), ref.hessian(X, point, shares)
        self.blocks = np.einsum("jclc->cjl", self.dense)
        self.whole = self.dense.transpose(1, 0, 3, 2).reshape(self.support.length, -1)
        self.atol = 2e-5 if dtype == np.float32 else 1e-11

    def packed(self, values):
        return pack(self.layout, values[:-1], values[-1], self.objective.dtype)

    def sample(self, terms):
        return Sample(terms, np.ones(self.layout.features))

    def by_class(self, terms=EVERY_TERM, *, shared=False):
        return class_hessians(self.data, self.place, self.columns, self.sample(terms), shared=shared)

    def assert_inverts(self, inverse, blocks):
        inverse(self.packed(self.vector), out := self.objective.zeros())
        expected = np.linalg.solve(blocks, self.vector.T.reshape(len(blocks), -1, 1)).reshape(CLASSES, -1).T
        assert_allclose(
            np.vstack(unpack(self.layout, out)), expected, atol=100 * self.atol * abs(expected).max()
        )


@pytest.fixture(params=STORES.values(), ids=STORES)
def store(request):
    return request.param


# Around the vector width, and past one band of the Cholesky factor.
@pytest.fixture(params=[(dtype, features) for dtype in ref.FLOATS for features in (1, 8, 31, 131)], ids=str)
def case(request, store):
    return Case(store, *request.param)


@pytest.fixture(params=[costs.CALL_WORK, 2e6], ids=["one call", "many calls"], autouse=True)
def _call_work(request, monkeypatch):
    monkeypatch.setattr(costs, "CALL_WORK", request.param)


@pytest.mark.parametrize("most_rows", [1 << 16, 2500])
def test_a_sample_is_near_the_hessian(store, most_rows, monkeypatch):
    monkeypatch.setattr(matrix, "_MOST_ROWS", most_rows)
    monkeypatch.setattr(matrix, "_ROWS_EACH", 0)
    case = Case(store, np.float64, 3, rows=5000)
    whole = sampled_hessian(case.data, case.place, case.support, case.sample(3000.0))[0, :20, :20]
    for found, expected in ((whole, case.whole), (case.by_class(800.0)[:, :4, :4], np.triu(case.blocks))):
        error = np.triu(found - expected)
        assert 1e-6 < np.linalg.norm(error) / np.linalg.norm(expected) < 0.25


def test_curvature_sums_are_each_class_line_for_its_bias(case):
    found = np.vstack(unpack(case.layout, curvature_sums(case.data, case.place.parameters)))
    assert_allclose(found, case.blocks[:, -1].T, atol=case.atol)


def test_a_whole_factor_inverts_the_hessian(case):
    factor = factorised(sampled_hessian(case.data, case.place, case.support, case.sample(EVERY_TERM)), RIDGE)
    ridged = case.whole + RIDGE * np.eye(len(case.whole))
    case.assert_inverts(
        lambda *vectors: factor.solve_parts(case.support.places[None], *vectors), ridged[None]
    )


def test_factors_invert_each_class_block(case):
    factor, places = factorised(case.by_class(), RIDGE), case.support.places.reshape(CLASSES, -1)
    case.assert_inverts(
        lambda *vectors: factor.solve_parts(places, *vectors), case.blocks + RIDGE * np.eye(len(case.columns))
    )


@pytest.mark.parametrize("shared", [False, True])
def test_centred_features_are_uncorrelated_or_share_their_correlations(case, shared):
    totals, identity = case.blocks[:, -1, -1], np.eye(len(case.columns))
    means = case.blocks[:, -1] / totals[:, None]
    diagonal = np.einsum("cjj->cj", case.blocks) + RIDGE
    scaled, correlations = Scaled(case.layout, case.packed(means.T), case.packed(diagonal.T)), identity.copy()
    inverse = scaled.apply
    if shared:
        mean = case.blocks.mean(axis=0) + RIDGE * identity
        mean /= np.sqrt(np.outer(mean.diagonal(), mean.diagonal()))
        correlations[:-1, :-1] = (mean - np.outer(mean[-1], mean[-1]))[:-1, :-1]
        factor = factorised(case.by_class(shared=True), RIDGE)
        inverse = scaled.decorrelated(factor, case.support.places.reshape(CLASSES, -1))
    uncentring = np.tile(identity, (CLASSES, 1, 1))
    uncentring[:, -1] = means
    halves = np.sqrt(diagonal)[:, :, None] * uncentring
    case.assert_inverts(inverse, halves.transpose(0, 2, 1) @ correlations @ halves)
