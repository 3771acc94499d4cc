"""L1 and the elastic net, against proximal methods in plain float64."""

import functools
import warnings

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import learnable
from scipy import sparse, special

import fastsoftmax as fs

FORMS = [np.asarray, sparse.csr_array]
C = 0.2


def shrink(weights, amount):
    return np.sign(weights) * np.maximum(abs(weights) - amount, 0)


def slopes(X, y, weights, bias, l2):
    """Return the gradient of all but the L1 term, for the weights and the bias."""
    residual = (special.softmax(X @ weights + bias, axis=1) - np.eye(len(bias))[y]) / len(y)
    return X.T @ residual + l2 * weights, residual.sum(axis=0)


@functools.cache
def data(kind):
    if kind == "wide":
        X, y, *_ = problems.generate(40, 90, 3)
    elif kind == "text":
        X, y, *_ = problems.generate_text(150, 200, 5)
        X = 5 * X.toarray()
    else:
        X, y, *_ = problems.generate(200, 12, 3)
    if kind == "unscaled":
        X = (X + np.float32(5)) * np.logspace(-2, 4, 12, dtype=np.float32)
    return X.astype(float), y


@functools.cache
def optimum(kind, l1_ratio):
    """Return the least objective and its weights, by restarted FISTA on standardised features."""
    X, y = data(kind)
    l1, l2 = l1_ratio / (C * len(y)), (1 - l1_ratio) / (C * len(y))
    scale = np.sqrt(X.var(axis=0) + l2 + 1e-9)[:, None]
    Z = (X - X.mean(axis=0)) / scale.T
    rate = 1 / (max(np.linalg.norm(Z, 2) ** 2 / len(y), 1) / 2 + (l2 / scale**2).max())
    here = ahead = np.zeros((X.shape[1] + 1, y.max() + 1))
    thresholds, run = rate * np.vstack([l1 / scale, 0]), 0
    for _ in range(100_000):
        there = shrink(
            ahead - rate * np.vstack(slopes(Z, y, ahead[:-1], ahead[-1], l2 / scale**2)), thresholds
        )
        if abs(there - ahead).max() < 1e-9 * rate:
            weights = there[:-1] / scale
            bias = there[-1] - X.mean(axis=0) @ weights
            return problems.objective(X, y, weights, bias, C=C, l1_ratio=l1_ratio), weights
        run = 0 if np.vdot(ahead - there, there - here) > 0 else run + 1
        here, ahead = there, there + run / (run + 3) * (there - here)
    raise AssertionError("The FISTA reference did not converge.")


def gap(kind, l1_ratio, model):
    reached = problems.objective(*data(kind), model.weights, model.bias, C=C, l1_ratio=l1_ratio)
    return reached / optimum(kind, l1_ratio)[0] - 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("kind", ["plain", "wide", "text", "unscaled"])
class TestExact:
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_the_default_reaches_the_optimum(self, kind, l1_ratio, form, dtype):
        X, y = data(kind)
        model = fs.train(form(X.astype(dtype)), y, C=C, l1_ratio=l1_ratio)
        assert model.converged
        assert gap(kind, l1_ratio, model) <= 1e-5

    @pytest.mark.parametrize(
        "solver", [fs.Exact(tol=1e-2), fs.Exact(tol=1e-4), fs.Exact(max_iter=3)], ids=str
    )
    def test_converged_is_honest(self, kind, l1_ratio, form, solver):
        X, y = data(kind)
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = fs.train(form(X), y, C=C, l1_ratio=l1_ratio, solver=solver)
        assert [each.category for each in caught] == ([] if model.converged else [fs.ConvergenceWarning])
        assert not model.converged or gap(kind, l1_ratio, model) <= 10 * solver.tol

    def test_the_optimality_conditions_hold_with_exact_zeros(self, kind, l1_ratio, form):
        X, y = data(kind)
        model = fs.train(form(X), y, C=C, l1_ratio=l1_ratio, solver=fs.Exact(tol=1e-13))
        l1, zero = l1_ratio / (C * len(y)), model.weights == 0
        gradient, bias_gradient = slopes(X, y, model.weights, model.bias, (1 - l1_ratio) / (C * len(y)))
        excess = np.where(zero, shrink(gradient, l1), gradient + l1 * np.sign(model.weights))
        assert (abs(excess) <= 1e-5 * np.sqrt(1 + (X**2).mean(axis=0))[:, None]).all()
        assert abs(bias_gradient).max() < 1e-5
        assert zero.any()
        assert_array_equal(zero, optimum(kind, l1_ratio)[1] == 0)


@pytest.mark.parametrize("form", FORMS)
def test_a_strong_penalty_leaves_only_the_class_shares(form):
    X, y = learnable()
    model = fs.train(form(X), y, C=1e-4, l1_ratio=1)
    assert model.converged
    assert not model.weights.any()
    assert_allclose(special.softmax(model.bias), np.bincount(y) / len(y), atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("momentum", [0.0, 0.8, "adam"])
def test_a_mini_batch_step_ends_with_a_soft_threshold(momentum, l1_ratio, form):
    (X, y), rate, C = learnable(100), 0.05, 0.1
    l1, l2 = l1_ratio / (C * len(y)), (1 - l1_ratio) / (C * len(y))
    point, velocity, squares = np.zeros((3, 8, 3))
    for step, rows in enumerate(np.split(np.arange(100), 5) * 3, 1):
        gradient = np.vstack(slopes(X[rows], y[rows], point[:-1], point[-1], l2))
        if momentum == "adam":
            velocity, squares = 0.9 * velocity + 0.1 * gradient, 0.999 * squares + 0.001 * gradient**2
            pace = rate / (np.sqrt(squares / (1 - 0.999**step)) + 1e-8)
            point -= pace * velocity / (1 - 0.9**step)
            point[:-1] = shrink(point[:-1], pace[:-1] * l1)
        else:
            velocity = momentum * velocity + gradient
            point -= rate * velocity
            point[:-1] = shrink(point[:-1], rate * l1 / (1 - momentum))
    kind = fs.Adam if momentum == "adam" else functools.partial(fs.SGD, momentum=momentum)
    model = fs.train(
        form(X), y, C=C, l1_ratio=l1_ratio, solver=kind(rate, batch_size=20, epochs=3, shuffle=False)
    )
    assert_allclose(np.vstack([model.weights, model.bias]), point, atol=1e-9)
    assert (point == 0).any()
    assert_array_equal(model.weights == 0, point[:-1] == 0)
