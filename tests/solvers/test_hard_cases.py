"""Fits at the edges: saturated starts, a change of precision, extreme weights and steps."""

import warnings

import newton
import numpy as np
import problems
import pytest

import fastsoftmax as fs
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.methods.quasi_newton import QuasiNewton


def data(dtype=np.float64):
    random = np.random.default_rng(0)
    X = random.standard_normal((200, 5))
    y = (X[:, :3] + random.gumbel(size=(200, 3))).argmax(axis=1)
    return (X * [1, 100, 1000, 1, 10] + 500).astype(dtype), y


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_saturated_start_still_reaches_the_optimum(l1_ratio):
    X, y = data()
    start = fs.Model(np.random.default_rng(1).standard_normal((5, 3)), np.zeros(3), np.arange(3))
    model = fs.train(X, y, l1_ratio=l1_ratio, start=start)
    # The L2 optimum is no better under L1 than L1's own.
    best = newton.solve(X, y)
    values = [problems.objective(X, y, fit.weights, fit.bias, l1_ratio=l1_ratio) for fit in (model, best)]
    assert model.converged
    assert values[0] <= values[1] * (1 + 1e-5)


@pytest.mark.parametrize("max_iter", [1, 2, 100])
def test_the_model_is_the_last_point_when_a_fit_moves_to_float64(monkeypatch, max_iter):
    monkeypatch.setattr(QuasiNewton, "certify", lambda _: plan.Verdict.GIVES_WAY)
    X, y = data(np.float32)
    with warnings.catch_warnings(action="ignore", category=fs.ConvergenceWarning):
        model = fs.train(X, y, solver=fs.Exact(max_iter=max_iter))
    assert model.weights.dtype == np.float32
    found = problems.objective(X, y, model.weights, model.bias)
    assert found == pytest.approx(model.history[-1].objective, rel=1e-4)
    assert model.converged == (max_iter == 100)


@pytest.mark.parametrize("weight", [1e-50, 1e-42, 1e38])
def test_sample_weights_beyond_float32s_range_give_the_same_mean(weight):
    X, y = data(np.float32)
    weights = np.full((5, 3), 1e-3, np.float32) * np.float32([1, 0, -1])
    plain = fs.loss_and_gradient(X, y, weights)
    scaled = fs.loss_and_gradient(X, y, weights, sample_weight=np.full(len(y), weight))
    assert scaled[0] == pytest.approx(plain[0], rel=1e-6)
    np.testing.assert_allclose(scaled[1], plain[1], rtol=1e-4)


def test_a_divergence_in_the_very_last_step_is_noticed():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        fs.train(*data(), solver=fs.SGD(1e12, epochs=1, batch_size=None), C=np.inf)
