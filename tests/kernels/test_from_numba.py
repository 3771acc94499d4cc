"""Calls from a user's own compiled functions. Each one takes seconds to compile, so tests share them."""

import re

import numpy as np
import pytest
import reference as ref
from numba import njit, prange
from reference import assert_all_close, assert_close, normal

import fastsoftmax as fs
from fastsoftmax import (
    accumulate_gradient,
    cross_entropy,
    cross_entropy_gradient,
    log_softmax,
    logsumexp,
    sgd_update,
    softmax,
)

pytestmark = pytest.mark.xdist_group("compiled callers")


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


# Options


@njit(fastmath=True)
def each_row(z, y, mask, grad, results, totals):
    for i in range(len(z)):
        fs.softmax(z[i], out=results[0, i])
        fs.log_softmax(z[i], where=mask[i], temperature=0.5, out=results[1, i])
        fs.softmax_backward(results[0, i], grad[i], out=results[2, i])
        totals[0, i] = fs.cross_entropy_and_gradient(z[i], y[i], out=results[3, i])[0]
        totals[1, i], totals[2, i] = fs.cross_entropy(z[i], y[i]), fs.logsumexp(z[i], where=mask[i])


def row_arguments(classes, dtype, flags=None):
    (z, grad), y = normal((2, 6, classes), dtype, scale=3), ref.targets("hard", 6, classes)
    mask = normal((6, flags or classes), seed=1) > -0.5
    return [z, y, mask, grad, np.empty((4, 6, classes), dtype), np.empty((3, 6), dtype)]


@pytest.mark.parametrize("dtype", ref.FLOATS)
@pytest.mark.parametrize("flags", [None, 1])
def test_single_rows_of_every_length(dtype, flags):
    for classes in [*range(1, 40), 130, 1001]:
        z, y, mask, grad, results, totals = arguments = row_arguments(classes, dtype, flags)
        z[0] += 1e5
        z[1, 0], z[2, -1] = np.inf, 40
        each_row(*arguments)
        p, hidden = ref.softmax(z), np.where(mask, z, -np.inf)
        expected = p, ref.log_softmax(2 * hidden), ref.softmax_backward(p, grad), p - np.eye(classes)[y]
        assert_all_close(results, expected, dtype, classes)
        losses = -ref.log_softmax(z)[np.arange(6), y]
        assert_all_close(totals, (losses, losses, ref.logsumexp(hidden)), dtype, classes)
        assert ref.ulps(results[0, 2:], p[2:]) <= (5 if dtype == np.float32 else 50)


def test_a_single_row_allocates_nothing_and_uses_no_pool():
    each_row(*row_arguments(3, np.float32))
    code = each_row.inspect_llvm(each_row.signatures[0])
    assert "softmax_block" not in code
    assert not re.search(r"call [^\n]*@(malloc|NRT_MemInfo_alloc|PyThread)", code)


@pytest.mark.parametrize(
    ("place", "value", "argument"),
    [
        (1, np.full(6, 3), "y"),
        (2, np.ones((6, 2), bool), "where"),
        (3, np.ones((6, 2)), "grad"),
        (4, np.ones((4, 6, 2)), "out"),
    ],
)
def test_a_single_row_is_checked(place, value, argument):
    arguments = row_arguments(3, np.float64)
    arguments[place] = value
    with pytest.raises(ValueError, match=rf"^{argument} "):
        each_row(*arguments)


@njit
def attend(z, mask, grad, axis, out):
    p = fs.softmax(z, axis, where=mask, temperature=2.0, out=out)
    return p, fs.softmax_backward(p, grad, axis), fs.logsumexp(z, axis, where=mask, keepdims=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("sides", [(30, 1), (1, 41), (30, 41)])
def test_masks_are_broadcast_in_compiled_code(axis, sides):
    (z, grad), mask = normal((2, 5, 30, 41)), normal(sides, seed=1) > -0.5
    out, hidden = np.empty((5, 30, 82))[..., ::2], np.where(mask, z, -np.inf)
    p = ref.softmax(hidden / 2, axis)
    expected = p, ref.softmax_backward(p, grad, axis), np.expand_dims(ref.logsumexp(hidden, axis), axis)
    assert_all_close(attend(z, mask, grad, axis, out), expected, float)
    assert_close(out, p, float)
    with pytest.raises(ValueError, match="where"):
        attend(z, np.ones((2, 2), bool), grad, axis, out)


@njit
def losses(z, y, sample_weight, class_weight, smoothing, out):
    each = fs.cross_entropy(z, y, sample_weight=sample_weight, ignore_index=-100, reduction="none")
    return each, fs.cross_entropy_and_gradient(
        z, y, class_weight=class_weight, ignore_index=-100, label_smoothing=smoothing, out=out
    )


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("kind", ["hard", "soft"])
def test_the_losss_options_mean_what_they_do_in_python(kind, smoothing):
    z, y = normal((4, 5, 30)), ref.targets(kind, 20, 30)
    y, weights, by_class = (
        y.reshape(4, 5, *y.shape[1:]),
        ref.sample_weights(20).reshape(4, 5),
        np.arange(30.0),
    )
    if kind == "hard":
        y[1] = -100
    each, found = losses(z, y, weights, by_class, smoothing, np.empty_like(z))
    assert_close(
        each, fs.cross_entropy(z, y, sample_weight=weights, ignore_index=-100, reduction="none"), float
    )
    options = {"class_weight": by_class, "ignore_index": -100, "label_smoothing": smoothing}
    assert_all_close(found, fs.cross_entropy_and_gradient(z, y, **options), float)


@njit
def private_step(X, y, weights, bias, sample_weight, grad_X, sums):
    found = fs.loss_and_gradient(X, y, weights, bias, ignore_index=-100, label_smoothing=0.1, grad_X=grad_X)
    fs.accumulate_gradient(X, y, weights, bias, sums[:-1], sums[-1], sample_weight=sample_weight, clip=2.0)
    return found, fs.gradient_norms(X, y, weights, bias, ignore_index=-100)


@pytest.mark.parametrize(("rows", "features", "classes"), [(10, 4, 3), (3000, 40, 10), (200, 70, 150)])
def test_the_gradients_options_work_in_compiled_code(rows, features, classes):
    X, y, weights, bias = problem = ref.problem(rows, features, classes, np.float32)
    kept, grad_X, sums = np.arange(rows) % 3 > 0, np.empty_like(X), np.zeros((features + 1, classes))
    X[~kept], y[~kept], own = np.nan, -100, (X[kept], y[kept], *problem[2:])
    stacked = [each.reshape(2, rows // 2, *each.shape[1:]) for each in (X, y, 1.0 * kept, grad_X)]
    found, norms = private_step(*stacked[:2], weights, bias, *stacked[2:], sums)
    assert_all_close(found, ref.loss_and_gradient(*own, label_smoothing=0.1), np.float32)
    residuals = ref.cross_entropy(own[0] @ weights + bias, own[1], label_smoothing=0.1)[1]
    assert_all_close((grad_X[kept], grad_X[~kept].any()), (residuals @ weights.T, 0), np.float32)
    assert_all_close(
        (norms.ravel()[kept], norms.ravel()[~kept].any()), (ref.gradient_norms(*own), 0), np.float32
    )
    assert_close(sums, np.vstack(ref.clipped_gradient(*own, 2.0)[1:]), np.float32)
    with pytest.raises(ValueError, match="grad_X overlaps"):
        private_step(*stacked[:2], weights, bias, stacked[2], stacked[0], sums)
    with pytest.raises(ValueError, match="grad_X overlaps"):
        private_step(*stacked[:2], weights, grad_X.ravel()[:classes], *stacked[2:], sums)
    stacked[0][0, 1, 0] = np.inf
    with pytest.raises(ValueError, match="X has NaN or infinity"):
        private_step(*stacked[:2], weights, bias, *stacked[2:], sums)


@njit
def both_updates(plain, velocity, params, first, second, grad, step):
    fs.sgd_update(plain, grad, 0.1, weight_decay=0.5, momentum=0.9, velocity=velocity)
    fs.adam_update(params, grad, 0.1, first, second, step, betas=(0.5, 0.9), weight_decay=0.2)


def test_updates_take_their_options_in_compiled_code():
    state, grad = np.abs(normal((21, 5))).T, normal(21, seed=1)
    plain, velocity, params, *moments = state.copy()
    both_updates(*state, grad, 3)
    velocity = 0.9 * velocity + grad + 0.5 * plain
    adam = ref.adam_step(params, grad, 0.1, *moments, 3, betas=(0.5, 0.9), weight_decay=0.2)
    assert_all_close(state, (plain - 0.1 * velocity, velocity, *adam), float)
    with pytest.raises(ValueError, match="step"):
        both_updates(*state, grad, 0)
