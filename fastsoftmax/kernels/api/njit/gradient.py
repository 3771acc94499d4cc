"""The linear model's gradient, by the tiled pass."""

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
    merged_helper,
    overlap,
    pointer_or_null,
    spans_overlap,
    working_type,
)
from fastsoftmax.kernels.api.njit.targets import Checked, as_targets, checker_for, mean_scale, reduction_of
from fastsoftmax.kernels.drivers.gradient import Round, run_pass
from fastsoftmax.kernels.micro.clipping import Clipping, no_clipping
from fastsoftmax.kernels.micro.packing import copy_block
from fastsoftmax.kernels.micro.tiles import FLAWS, LOSS, TALLY_SIZE, Scales, no_residuals
from fastsoftmax.kernels.operands.layout import lay_out
from fastsoftmax.kernels.operands.matrices import Order, StoredMatrix
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.pointers import as_bytes, null, present
from fastsoftmax.kernels.runtime.pool import ALONE
from fastsoftmax.kernels.simd.numba_arrays import keep_alive, pointer, stored_kind

_run_pass = run_pass.function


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
def _used_rows(weights: Any) -> Any:
    used, count = np.empty(len(weights), np.int64), 0
    for row in range(len(weights)):
        used[count], count = row, count + (weights[row] > 0)
    return used[:count]


@register_jitable
def _refuse_non_finite(X: Any, used: Any) -> None:
    for row in used:
        for j in range(X.shape[1]):
            if not math.isfinite(X[row, j]):
                raise ValueError("X has NaN or infinity.")


@merged_helper
def _sum_rows(
    X: Any, weights: Any, bias: Any, checked: Checked, scale: float, clipping: Clipping, grad_X: Any
) -> tuple[float, Any, Any]:
    """The summed loss and the gradients. The weights are contiguous; the bias and grad_X flat, or empty."""
    (features, classes), dtype, size = weights.shape, weights.dtype, X.itemsize
    if X.shape[1] != features:
        raise ValueError("weights must have shape (X's features, classes).")
    layout = lay_out(features, classes, False, weights.itemsize)
    room = np.zeros(2 * layout.size, dtype)
    parameters, gradient, nothing = pointer(room), pointer(room) + layout.size, null(pointer(room))
    copy_block(pointer(weights), classes, 1, parameters, 1, layout.pitch, features, classes)
    copy_block(pointer(bias), 0, 1, parameters + layout.bias_start, 0, 1, 1, len(bias))

    used = _used_rows(checked.weights)
    order = Order(pointer(used) if len(used) < len(X) else null(pointer(used)), len(used), False)
    column_step = X.strides[1] if features > 1 else size
    values = StoredMatrix(
        as_bytes(pointer(X)), stored_kind(X), size, len(X), features, X.strides[0], column_step
    )
    rows = Rows(values, as_bytes(0), as_bytes(0), False, order, nothing, layout)

    targets, tally = as_targets(checked), np.zeros(TALLY_SIZE)
    job = Round(
        first=0,
        end=len(used),
        parameters=parameters,
        scales=Scales(1.0, scale * targets.weight_unit, 1.0, False, 0.0),
        gradient=nothing if present(clipping.norms) else gradient,
        step=nothing,
        residuals=no_residuals(),
        clipping=clipping,
        grad_x=pointer_or_null(grad_X),
    )
    if len(used):
        _run_pass(ALONE, rows, targets, job, pointer(tally))
    if tally[FLAWS] != 0:
        _refuse_non_finite(X, used)
    sums = np.empty((features, classes), dtype)
    copy_block(gradient, 1, layout.pitch, pointer(sums), classes, 1, features, classes)
    keep_alive((X, weights, bias, checked, used, grad_X))
    return tally[LOSS] * targets.weight_unit, sums, room[layout.size + layout.bias_start :][:classes].copy()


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
def _cleared(grad_X: Any, X: Any, weights: Any, bias: Any, soft: Any) -> Any:
    """Flat room for the gradient in X."""
    if grad_X is None:
        return np.empty(0, weights.dtype)
    if grad_X.shape != X.shape:
        raise ValueError("grad_X must have the shape of X.")
    room = np.ascontiguousarray(grad_X).reshape(-1)
    if spans_overlap(room, X) or overlap(room, weights) or overlap(room, bias) or overlap(room, soft):
        raise ValueError("grad_X overlaps an input in memory. Pass a separate array.")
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
        rows, room = as_matrix(X, len(checked.weights)), _cleared(grad_X, X, given, added, checked.soft)
        loss, sums, bias_sums = _sum_rows(
            rows, given, added, checked, scale, no_clipping(pointer(given)), room
        )
        copy_back(grad_X, room)
        return loss * scale, sums, _unless_none(bias, bias_sums)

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
    for c in range(len(sums)):
        grad_bias[c] += sums[c]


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
            rows, given, added, checked, 1.0, Clipping(_limit(clip), constant, null(pointer(given))), nothing
        )
        _add_bias(grad_bias, bias_sums)
        for j in range(features):
            for c in range(classes):
                grad_weights[j, c] += sums[j, c]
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
        _sum_rows(
            as_matrix(X, len(norms)),
            given,
            added,
            checked,
            1.0,
            Clipping(math.inf, constant, pointer(norms)),
            norms[:0],
        )
        return finish(norms, X.shape[:-1])

    return implementation
