"""Long work is cut into several compiled calls, whose sums must be those of one."""

import newton
import numpy as np
import problems
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy import sparse, special

import fastsoftmax as fs
from fastsoftmax.kernels.runtime import costs

X, y, *_ = problems.generate(2500, 100, 4, decay=1.5)
X, WEIGHTS, BIAS = X.astype(float), ref.normal((100, 4), scale=0.1), ref.normal(4)
pytestmark = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])


@pytest.fixture(autouse=True)
def _short_calls(monkeypatch):
    cuts, spans = [], costs.spans

    def counted(*given):
        cuts.append(list(spans(*given)))
        return cuts[-1]

    monkeypatch.setattr(costs, "CALL_WORK", 100_000)
    monkeypatch.setattr(costs, "spans", counted)
    yield
    assert max(map(len, cuts)) > 2


def test_the_gradient(store):
    options = {"sample_weight": ref.sample_weights(len(y))}
    found = fs.loss_and_gradient(store(X), y, WEIGHTS, BIAS, **options)
    ref.assert_all_close(found, ref.loss_and_gradient(X, y, WEIGHTS, BIAS, **options), np.float64)


def test_predictions(store):
    model, scores = fs.Model(WEIGHTS, BIAS, np.arange(4)), X @ WEIGHTS + BIAS
    assert_allclose(model.predict_proba(store(X)), special.softmax(scores, axis=1), rtol=1e-11)
    assert (model.predict(store(X)) == scores.argmax(axis=1)).all()


def test_mini_batch_steps(store):
    weights, bias = np.zeros((100, 4)), np.zeros(4)
    for rows in np.split(np.arange(len(y)), 50):
        _, grad_weights, grad_bias = ref.loss_and_gradient(X[rows], y[rows], weights, bias)
        weights, bias = weights - 0.01 * (grad_weights + weights / len(y)), bias - 0.01 * grad_bias
    model = fs.train(store(X), y, solver=fs.SGD(0.01, batch_size=50, epochs=1, shuffle=False))
    assert_allclose(model.weights, weights, atol=1e-12)


def test_an_exact_fit(store):
    model = fs.train(store(X), y, C=100)
    assert model.converged
    reached = problems.objective(X, y, model.weights, model.bias, C=100)
    assert reached <= newton.solve(X, y, C=100).objective * (1 + 1e-5)
