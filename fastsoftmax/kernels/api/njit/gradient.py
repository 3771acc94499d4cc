"""The linear model's gradient, by whole products: compiled loops mostly take a few rows at a time."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from fastsoftmax.kernels.api.gradient import accumulate_gradient, gradient_norms, loss_and_gradient
from fastsoftmax.kernels.api.njit.arrays import (
    check_writable,
    compiled_form,
    contiguous,
    copy_back,
    flat,
    has_shape,
    is_none,
    overlap,
    pointer_or_null,
    spans_overlap,
    working_type,
)
from fastsoftmax.kernels.api.njit.targets import Checked, as_targets, checker_for, mean_scale, reduction_of
from fastsoftmax.kernels.drivers.batches import batch_rows, batches_per_total
from fastsoftmax.kernels.drivers.by_products import Batch, Gradients, run_batch_gradient
from fastsoftmax.kernels.drivers.sparse_multiply import dense
from fastsoftmax.kernels.micro.clipping import Clipping
from fastsoftmax.kernels.operands.matrices import Strided
from fastsoftmax.kernels.runtime.pointers import null
from fastsoftmax.kernels.runtime.pool import ALONE
from fastsoftmax.kernels.simd.numba_arrays import keep_alive, pointer

_run_batch_gradient = run_batch_gradient.function
# The elements of a batch's rows, which then stay in the second-level cache from one product to the next.
_CACHED_ELEMENTS, _LEAST_ROWS = 1 << 15, 64


def _types(X: Any, y: Any, weights: Any, bias: Any, ignore_index: Any) -> tuple[Any, Any, Any]:
    """The working type, the function that checks y, and the one that makes X a matrix."""
    dtype = np.promote_types(working_type("X", X), working_type("weights", weights, 2)).type
    if not is_none(bias):
        working_type("bias", bias, 1)
    return dtype, checker_for(y, X.ndim, ignore_index), _itself if X.ndim == 2 else _as_matrix


@register_jitable
def _itself(X: Any, rows: int) -> Any:
    return X


@register_jitable
def _as_matrix(X: Any, rows: int) -> Any:
    return np.ascontiguousarray(X).reshape(rows, X.shape[-1])


@register_jitable
def _taken(values: Any, rows: Any, each: int) -> Any:
    """Some rows of a flat array with so many elements in each, or of an empty one."""
    taken = np.empty(len(rows) * each if len(values) else 0, values.dtype)
    for i in range(len(taken) // each):
        for j in range(each):
            taken[i * each + j] = values[rows[i] * each + j]
    return taken


@register_jitable
def _add(total: Any, part: Any) -> None:
    """total += part, for vectors."""
    for i in range(len(total)):
        total[i] += part[i]


@register_jitable
def _sum_rows(
    X: Any,
    weights: Any,
    bias: Any,
    checked: Checked,
    scale: float,
    limit: float,
    constant: float,
    grad_X: Any,
    norms: Any,
) -> tuple[float, Any, Any]:
    """The summed loss and flat gradients. The other arrays are contiguous, and the last three may be empty."""
    (features, classes), dtype = weights.shape, weights.dtype
    if X.shape[1] != features:
        raise ValueError("weights must have shape (X's features, classes).")
    used, count = np.empty(len(X), np.int64), 0
    for row in range(len(X)):
        used[count], count = row, count + (checked.weights[row] > 0)
    size = min(
        batch_rows(count, features, classes),
        max(_CACHED_ELEMENTS // (features + 1), _LEAST_ROWS, 4 * classes),
    )
    period, loss = batches_per_total(size, weights.size), 0.0
    x, scores = np.empty((size, features), dtype), np.empty(size * classes, dtype)
    slopes, lengths = (
        np.empty((size if len(grad_X) else 0, features), dtype),
        np.empty(size if len(norms) else 0, dtype),
    )
    part, bias_part = np.zeros(0 if len(norms) else weights.size, dtype), np.zeros(classes, dtype)
    total, bias_total = np.zeros(len(part) if count > period * size else 0), np.zeros(classes)
    for number in range(-(-count // size)):
        rows = used[number * size : min((number + 1) * size, count)]
        for i in range(len(rows)):
            given, copy = X[rows[i]], x[i]
            for j in range(features):
                copy[j] = given[j]
        labels, soft = _taken(checked.labels, rows, 1), _taken(checked.soft, rows, classes)
        own = Checked(labels, soft, _taken(checked.weights, rows, 1), classes, checked.smoothing)
        if number and number % period == 0:
            _add(total, part)
        operands = Strided(pointer(x), features, 1), dense(), Strided(pointer(weights), classes, 1)
        batch = Batch(*operands, pointer_or_null(bias), pointer(scores), len(rows), features, classes)
        clipping = Clipping(limit, constant, pointer_or_null(lengths))
        sums = (
            pointer_or_null(part),
            number % period > 0,
            null(pointer(part)) if len(norms) else pointer(bias_part),
        )
        found, plausible = _run_batch_gradient(
            ALONE, batch, as_targets(own), Gradients(*sums, pointer_or_null(slopes), scale, clipping)
        )
        keep_alive(own)
        loss += found
        _add(bias_total, bias_part)
        for i in range(len(rows)):
            for j in range(0 if plausible else features):
                if not math.isfinite(x[i, j]):
                    raise ValueError("X has NaN or infinity.")
            for j in range(features if len(grad_X) else 0):
                grad_X[rows[i] * features + j] = slopes[i, j]
            if len(norms):
                norms[rows[i]] = lengths[i]
    keep_alive((weights, bias, scores))
    for i in range(len(total)):
        part[i] += total[i]
    for c in range(classes):
        bias_part[c] = bias_total[c]
    return loss, part, bias_part


@register_jitable
def _flat_bias(bias: Any, classes: int, dtype: Any) -> Any:
    if not has_shape(bias, (classes,)):
        raise ValueError("bias must have one entry for each class.")
    return flat(bias, dtype)


@register_jitable
def _unless_none(bias: Any, value: Any) -> Any:
    if bias is None:
        return None
    return value


@register_jitable
def _cleared(grad_X: Any, X: Any, weights: Any) -> Any:
    """Flat room for the gradient in X."""
    if grad_X is None:
        return np.empty(0, weights.dtype)
    if grad_X.shape != X.shape:
        raise ValueError("grad_X must have the shape of X.")
    room = np.ascontiguousarray(grad_X).reshape(-1)
    if overlap(room, weights) or spans_overlap(grad_X, X):
        raise ValueError("grad_X overlaps X or weights in memory. Pass a separate array.")
    for i in range(len(room)):
        room[i] = 0.0
    return room


@compiled_form(loss_and_gradient)
def _loss_and_gradient(
    X: Any,
    y: Any,
    weights: Any,
    bias: Any = None,
    sample_weight: Any = None,
    ignore_index: Any = None,
    label_smoothing: Any = 0.0,
    reduction: Any = "mean",
    grad_X: Any = None,
) -> Any:
    dtype, check, as_matrix = _types(X, y, weights, bias, ignore_index)
    mean, dropping = reduction_of(reduction, ("mean", "sum")) == "mean", not is_none(ignore_index)
    if not is_none(grad_X):
        check_writable("grad_X", grad_X, X.ndim, dtype)

    def implementation(
        X: Any,
        y: Any,
        weights: Any,
        bias: Any = None,
        sample_weight: Any = None,
        ignore_index: Any = None,
        label_smoothing: Any = 0.0,
        reduction: Any = "mean",
        grad_X: Any = None,
    ) -> Any:
        classes, given = weights.shape[1], contiguous(weights, dtype)
        checked = check(y, X.shape[:-1], classes, dtype, sample_weight, ignore_index, label_smoothing)
        scale, added = (
            mean_scale(checked.weights, dropping) if mean else 1.0,
            _flat_bias(bias, classes, dtype),
        )
        rows, room = as_matrix(X, len(checked.weights)), _cleared(grad_X, X, given)
        loss, sums, bias_sums = _sum_rows(rows, given, added, checked, scale, math.inf, 0.0, room, room[:0])
        copy_back(grad_X, room)
        return loss * scale, sums.reshape(weights.shape), _unless_none(bias, bias_sums)

    return implementation


@register_jitable
def _limit(clip: Any) -> float:
    if clip is None:
        return math.inf
    if not clip > 0:
        raise ValueError("clip must be above 0.")
    return np.float64(clip)


@register_jitable
def _add_bias(grad_bias: Any, sums: Any) -> None:
    if grad_bias is None:
        return
    _add(grad_bias, sums)


@compiled_form(accumulate_gradient)
def _accumulate_gradient(
    X: Any,
    y: Any,
    weights: Any,
    bias: Any,
    grad_weights: Any,
    grad_bias: Any,
    sample_weight: Any = None,
    ignore_index: Any = None,
    label_smoothing: Any = 0.0,
    clip: Any = None,
) -> Any:
    dtype, check, as_matrix = _types(X, y, weights, bias, ignore_index)
    constant = float(not (is_none(bias) and is_none(grad_bias)))
    check_writable("grad_weights", grad_weights, 2)
    if not is_none(grad_bias):
        check_writable("grad_bias", grad_bias, 1)

    def implementation(
        X: Any,
        y: Any,
        weights: Any,
        bias: Any,
        grad_weights: Any,
        grad_bias: Any,
        sample_weight: Any = None,
        ignore_index: Any = None,
        label_smoothing: Any = 0.0,
        clip: Any = None,
    ) -> Any:
        (features, classes), given, nothing = weights.shape, contiguous(weights, dtype), np.empty(0, dtype)
        if grad_weights.shape != weights.shape or not has_shape(grad_bias, (classes,)):
            raise ValueError("grad_weights and grad_bias must have the shapes of weights and bias.")
        checked = check(y, X.shape[:-1], classes, dtype, sample_weight, ignore_index, label_smoothing)
        rows, added = as_matrix(X, len(checked.weights)), _flat_bias(bias, classes, dtype)
        loss, sums, bias_sums = _sum_rows(
            rows, given, added, checked, 1.0, _limit(clip), constant, nothing, nothing
        )
        _add_bias(grad_bias, bias_sums)
        for j in range(features):
            for c in range(classes):
                grad_weights[j, c] += sums[j * classes + c]
        return loss

    return implementation


@compiled_form(gradient_norms)
def _gradient_norms(
    X: Any,
    y: Any,
    weights: Any,
    bias: Any = None,
    sample_weight: Any = None,
    ignore_index: Any = None,
    label_smoothing: Any = 0.0,
) -> Any:
    (dtype, check, as_matrix), constant = _types(X, y, weights, bias, ignore_index), float(not is_none(bias))
    finish = register_jitable(
        (lambda norms, shape: norms.reshape(shape)) if X.ndim > 1 else (lambda norms, shape: norms[0])
    )

    def implementation(
        X: Any,
        y: Any,
        weights: Any,
        bias: Any = None,
        sample_weight: Any = None,
        ignore_index: Any = None,
        label_smoothing: Any = 0.0,
    ) -> Any:
        classes, given = weights.shape[1], contiguous(weights, dtype)
        checked = check(y, X.shape[:-1], classes, dtype, sample_weight, ignore_index, label_smoothing)
        norms, added = np.zeros(len(checked.weights), dtype), _flat_bias(bias, classes, dtype)
        _sum_rows(as_matrix(X, len(norms)), given, added, checked, 1.0, math.inf, constant, norms[:0], norms)
        return finish(norms, X.shape[:-1])

    return implementation
