"""Unusual combinations of options and data, against SciPy's minimiser."""

import numpy as np
import pytest
from memory import peak_memory
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special

import fastsoftmax as fs
from fastsoftmax.data.labels import encode_targets
from fastsoftmax.problem.objective import objective_of
from fastsoftmax.problem.scaled_objective import survey

random = np.random.default_rng(0)
X = random.standard_normal((200, 4))
y = (X[:, :3] + random.gumbel(size=(200, 3))).argmax(axis=1)


def loss(X, y, weights, bias=0.0):
    return -special.log_softmax(X @ weights + bias, axis=1)[np.arange(len(y)), y].mean()


def excess(value, weights):
    """How far the weights are above the best that SciPy finds from there, as a share."""
    start = weights.astype(np.float64).ravel()
    return value(start) / optimize.minimize(value, start, tol=1e-12).fun - 1


def test_a_class_without_rows_keeps_its_curvature_if_there_is_no_bias():
    far = X.copy()
    far[0, 3] = 1e4
    model = fs.train(far, y, classes=range(5), fit_bias=False, C=100)
    assert model.converged
    assert excess(lambda w: loss(far, y, w.reshape(4, 5)) + w @ w / 2 / 100 / 200, model.weights) < 1e-5


def test_a_penalty_factor_that_float32_rounds_to_zero_gives_no_false_claim():
    factors = np.array([1e-50, 1, 1, 1])
    model = fs.train(X.astype(np.float32), y, penalty_factor=factors, fit_bias=False, C=1e-3)
    costs = np.repeat(factors, 3) / 2 / 1e-3 / 200
    assert excess(lambda w: loss(X, y, w.reshape(4, 3)) + costs @ w**2, model.weights) < 1e-5


@pytest.mark.filterwarnings("ignore::fastsoftmax.ConvergenceWarning")
@pytest.mark.parametrize("C", [0.02, 0.025, 0.03])
def test_the_gap_of_an_unfinished_grouped_fit_with_a_far_column_is_a_bound(C):
    random = np.random.default_rng(0)
    x = random.standard_normal((2000, 1)) * 1e-3
    x[:400, 0] = random.choice([-1, 1], 400)
    y = (x * np.repeat([0.4, -0.4], 3) + random.gumbel(size=(2000, 6))).argmax(axis=1)
    first, best = (
        fs.train(x, y, C=C, l1_ratio=1, grouped=True, solver=fs.Exact(max_iter=most)) for most in (1, 1000)
    )
    reached, least = (
        loss(x, y, each.weights, each.bias) + np.linalg.norm(each.weights) / C / 2000
        for each in (first, best)
    )
    assert first.gap is None or first.gap >= reached / least - 1


def test_separation_of_wide_rows_is_named_though_its_direction_has_no_curvature():
    random = np.random.default_rng(45)
    wide = random.standard_normal((12, 100)) * (random.random((12, 100)) < 0.3)
    with pytest.warns(fs.ConvergenceWarning, match="separat"):
        fs.train(wide * 10.0 ** random.integers(-2, 3, 100), np.arange(12) % 2, C=np.inf)


def test_values_that_a_row_stores_twice_add_up_in_the_spreads():
    columns = np.random.default_rng(0).integers(6, size=200 * 3)
    counts = sparse.csr_array((np.ones(600), columns, np.arange(0, 601, 3)), shape=(200, 6))
    spreads = survey(objective_of(counts, encode_targets(y, 200).targets, 3, True, None)).spreads
    assert_allclose(spreads, (counts.toarray() ** 2).mean(axis=0))


@pytest.mark.filterwarnings("ignore::fastsoftmax.ConvergenceWarning")
def test_a_lasso_whose_weights_lie_in_two_of_many_classes_keeps_to_its_memory():
    random = np.random.default_rng(0)
    wide, labels = random.standard_normal((1500, 900)), random.integers(2, size=1500)
    labels[:40] = np.arange(40)
    fs.train(wide[:50, :5], labels[:50], l1_ratio=1)
    with peak_memory() as peak:
        fs.train(wide, labels, l1_ratio=1, C=0.2, solver=fs.Exact(max_iter=8))
    assert peak[0] < 160 << 20
