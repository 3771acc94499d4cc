"""Warm-started paths over C."""

import math

import numpy as np
import problems
import pytest
from reference import learnable
from scipy import sparse

import fastsoftmax as fs

X, y, *_ = problems.generate(300, 15, 5, separation=1.5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_each_model_is_the_optimum_at_its_C_in_the_order_given(l1_ratio, form):
    Cs, options = [1.0, 1e-3, math.inf, 0.05, 1.0, 100.0], {"l1_ratio": l1_ratio, "sample_weight": y + 1.0}
    for C, model in zip(Cs, fs.train_path(form(X), y, Cs, **options), strict=True):
        cold = fs.train(X.astype(float), y, C=C, solver=fs.Exact(tol=1e-9), **options)
        reached, least = (problems.objective(X, y, m.weights, m.bias, C=C, **options) for m in (model, cold))
        assert model.converged
        assert reached <= least * (1 + 1e-5)


def test_a_path_takes_fewer_iterations_than_cold_fits():
    Cs = np.logspace(-2, 2, 10)
    cold = sum(len(fs.train(X, y, C=C).history) for C in Cs)
    assert sum(len(model.history) for model in fs.train_path(X, y, Cs)) < cold


def test_a_mini_batch_path_continues_from_the_last_model():
    (X, y), solver = learnable(), fs.SGD(epochs=2)
    first, second = fs.train_path(X, y, [0.1, 1.0], solver=solver)
    np.testing.assert_array_equal(first.weights, fs.train(X, y, C=0.1, solver=solver).weights)
    np.testing.assert_allclose(second.weights, fs.train(X, y, C=1.0, solver=solver, start=first).weights)


def test_no_values_give_no_models():
    assert fs.train_path(X, y, iter([])) == []


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="C must be"):
        fs.train_path(X, y, [1.0, 0.0])
    with pytest.raises(TypeError, match="unexpected keyword argument 'C'"):
        fs.train_path(X, y, [1.0], C=2.0)
