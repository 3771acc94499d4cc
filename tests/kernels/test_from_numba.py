"""Calls from a user's own compiled functions. Each one takes seconds to compile, so the tests share three."""

import numpy as np
import pytest
import reference as ref
from numba import njit, prange
from reference import assert_all_close, assert_close, normal

from fastsoftmax import (
    accumulate_gradient,
    cross_entropy,
    cross_entropy_gradient,
    log_softmax,
    logsumexp,
    sgd_update,
    softmax,
)


@njit
def row_kernels(z, y, axis):
    maps = softmax(z, axis), log_softmax(z, axis), logsumexp(z, axis), softmax(z[0]), logsumexp(z[0])
    return maps, (cross_entropy(z, y), cross_entropy_gradient(z, y))


@njit
def step(X, y, weights, bias, grad_weights, grad_bias, parameters):
    loss = accumulate_gradient(X, y, weights, bias, grad_weights, grad_bias)
    sgd_update(parameters, grad_weights, 0.5)
    return loss


@njit(parallel=True)
def step_each(X, targets, weights, gradients, losses, probabilities):
    for i in prange(len(X)):
        losses[i] = accumulate_gradient(X[i], targets[i], weights[i], None, gradients[i], None)
        sgd_update(weights[i], gradients[i], 0.5)
        probabilities[i] = softmax(X[i])


@pytest.mark.parametrize("shape", [(1, 1), (19, 5), (19, 37), (3001, 100)], ids=str)
@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_row_kernels_work_in_compiled_code(shape, axis):
    z, y = normal(shape, np.float32), ref.targets("hard", *shape)
    maps, losses = row_kernels(z, y, axis)
    expected = [kernel(z, axis) for kernel in (ref.softmax, ref.log_softmax, ref.logsumexp)]
    assert_all_close(maps, [*expected, ref.softmax(z[0]), ref.logsumexp(z[0])], np.float32)
    assert_all_close(losses, ref.cross_entropy(z, y), np.float32)
    assert maps[0].dtype == losses[1].dtype == np.float32


@pytest.mark.parametrize(
    ("labels", "axis", "argument"), [([0, 3], 1, "y"), ([-1, 0], 1, "y"), ([0], 1, "y"), ([0, 1], 2, "axis")]
)
def test_row_kernels_check_their_input_in_compiled_code(labels, axis, argument):
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        row_kernels(np.ones((2, 3), np.float32), np.array(labels), axis)


def step_arguments(*shape):
    X, y, weights, bias = ref.problem(*shape, np.float32)
    sums = {"grad_weights": np.zeros_like(weights), "grad_bias": np.zeros_like(bias)}
    return {"X": X, "y": y, "weights": weights, "bias": bias, **sums, "parameters": weights.copy()}


@pytest.mark.parametrize("shape", [(1, 4, 3), (71, 11, 37), (2111, 11, 10), (71, 1031, 67)], ids=str)
def test_a_gradient_step_works_in_compiled_code(shape):
    X, y, weights, bias, grad_weights, grad_bias, parameters = step_arguments(*shape).values()
    loss = step(X, y, weights, bias, grad_weights, grad_bias, parameters)
    expected = ref.loss_and_gradient(X, y, weights, bias, reduction="sum")
    assert_all_close((loss, grad_weights, grad_bias), expected, np.float32)
    assert_close(parameters, weights - 0.5 * expected[1], np.float32)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("y", np.array([0, 3])),
        ("y", np.array([-1, 0])),
        ("y", np.array([0])),
        ("X", np.ones((2, 5), np.float32)),
        ("bias", np.ones(2, np.float32)),
        ("grad_weights", np.ones((3, 4), np.float32)),
        ("grad_bias", np.ones(2, np.float32)),
        ("parameters", np.ones((3, 4), np.float32)),
    ],
)
def test_a_gradient_step_checks_its_input_in_compiled_code(argument, value):
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        step(*(step_arguments(2, 4, 3) | {argument: value}).values())


@pytest.mark.parametrize("rows", [5, 4001])
def test_kernels_work_inside_prange(rows):
    X, start = normal((6, rows, 33)), normal((6, 33, 10), scale=0.2, seed=1)
    targets = ref.targets("soft", 6 * rows, 10).reshape(6, rows, 10)
    weights, gradients, losses, probabilities = start.copy(), 0 * start, np.empty(6), np.empty_like(X)
    step_each(X, targets, weights, gradients, losses, probabilities)
    assert_close(probabilities, ref.softmax(X), float)
    for i in range(6):
        loss, gradient, _ = ref.loss_and_gradient(X[i], targets[i], start[i], reduction="sum")
        assert_all_close((losses[i], weights[i]), (loss, start[i] - 0.5 * gradient), float)
