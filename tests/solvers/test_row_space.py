"""A wide fit that starts among its rows is then at the optimum, which SciPy's L-BFGS cannot improve."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import fastsoftmax as fs
from fastsoftmax.solvers.exact import loop, plan

ROWS, FEATURES = 40, 700


@pytest.fixture(autouse=True, scope="module")
def spaces():
    """Those that fits have made. Problems this small would otherwise make none."""
    made, make = [], loop.RowSpace
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "SMALL_PASS_WORK", 0)
        patch.setattr(loop, "RowSpace", lambda objective: made.append(1) or make(objective))
        yield made


def wide(classes, seed):
    """Some rows are repeated, so that their products have no inverse."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((ROWS, FEATURES)) + 3 * random.standard_normal((ROWS, 1)) + 2
    X[-3:] = X[:3]
    return X.astype(np.float16).astype(float), np.arange(ROWS) % classes


def gap(X, y, model, C, sample_weight=1.0, offset=0.0, fit_bias=True):
    targets, centre = np.eye(y.max() + 1)[y], X.mean(axis=0) * fit_bias
    shares = np.broadcast_to(sample_weight, len(y))[:, None]

    def measure(vector):
        weights, bias = np.split(vector.reshape(FEATURES + 1, -1), [FEATURES])
        logs = special.log_softmax((X - centre) @ weights + bias + offset, axis=1)
        residuals = shares * (np.exp(logs) - targets)
        slopes = np.vstack([(X - centre).T @ residuals + weights / C, residuals.sum(axis=0) * fit_bias])
        return np.square(weights).sum() / (2 * C) - (shares * targets * logs).sum(), slopes.ravel()

    start = np.vstack([model.weights, model.bias + centre @ model.weights]).ravel().astype(float)
    best = optimize.minimize(measure, start, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 1e-9})
    return measure(start)[0] / best.fun - 1


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([2, 5]), st.sampled_from(["f2", "f4", "f8"]), st.booleans(), st.booleans())
def test_its_first_iteration_is_at_the_optimum(spaces, classes, dtype, fit_bias, controls):
    (X, y), before = wide(classes, 0), len(spaces)
    random, options = np.random.default_rng(1), {"C": 1.0, "fit_bias": fit_bias}
    if controls:
        weights = np.append(np.ones(classes), random.integers(0, 3, ROWS - classes))
        options |= {"sample_weight": weights, "offset": random.standard_normal((ROWS, classes))}
    model = fs.train(X.astype(dtype), y, **options)
    assert len(spaces) == before + 1
    assert model.converged
    assert gap(X, y, model, **options) < 1e-5
    assert model.history[0].objective == pytest.approx(model.history[-1].objective, rel=1e-4)


def test_a_path_multiplies_its_rows_once_and_threads_change_no_bit(spaces):
    (X, y), before, Cs = wide(3, 2), len(spaces), [0.1, 1.0, 10.0]
    one, three = (fs.train_path(X, y, Cs=Cs, threads=threads) for threads in (1, 3))
    assert len(spaces) == before + 2
    for C, model, other in zip(Cs, one, three, strict=True):
        np.testing.assert_array_equal(model.weights, other.weights)
        assert gap(X, y, model, C) < 1e-5
