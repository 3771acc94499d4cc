"""The cross-entropy of scores."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from fastsoftmax.kernels.api.cross_entropy import (
    cross_entropy,
    cross_entropy_and_gradient,
    cross_entropy_gradient,
)
from fastsoftmax.kernels.api.njit.arrays import (
    Implementation,
    check_writable,
    compiled_form,
    contiguous,
    copy_back,
    flat,
    has_shape,
    inlined_helper,
    is_none,
    merged_helper,
    output,
    overlap,
    pointer_or_null,
    refuse_partial_overlap,
    working_type,
)
from fastsoftmax.kernels.api.njit.softmax import job_for
from fastsoftmax.kernels.api.njit.targets import (
    Checked,
    as_targets,
    checker_for,
    mean_scale,
    reduction_of,
    unit_of,
)
from fastsoftmax.kernels.drivers.softmax import run_cross_entropy
from fastsoftmax.kernels.runtime.numba_internals import TypingError
from fastsoftmax.kernels.runtime.pool import ALONE
from fastsoftmax.kernels.simd.numba_arrays import keep_alive, pointer

_run_cross_entropy = run_cross_entropy.function


@register_jitable
def _weigh_classes(checked: Checked, class_weight: Any, dtype: Any) -> tuple[Any, Any, float]:
    """What a mean counts; and the class weights that are not in the rows' own, in a unit."""
    labels, _, weights, classes, smoothing = checked
    given, counted = flat(class_weight, np.float64), weights.copy()
    if not has_shape(class_weight, (classes,)):
        raise ValueError("class_weight must have one weight for each class.")
    by_class, unit = np.empty(len(given), dtype), unit_of(given)
    for c in range(len(given)):
        if not 0 <= given[c] < math.inf:
            raise ValueError("class_weight must be finite and at least 0.")
        by_class[c] = given[c] / unit
    for row in range(len(labels) if len(given) else 0):
        counted[row] *= given[labels[row]]
        if not smoothing:
            weights[row] = counted[row]
    is_plain = not len(given) or (len(labels) > 0 and not smoothing)
    return (counted, by_class[:0], 1.0) if is_plain else (counted, by_class, unit)


@merged_helper
def _losses(
    z: Any, checked: Checked, class_weight: Any, mean: bool, dropping: bool, out: Any
) -> tuple[Any, float]:
    """Each row's loss, and their factor. `out` is a pointer."""
    counted, by_class, unit = _weigh_classes(checked, class_weight, z.dtype)
    targets, losses = as_targets(checked), np.empty(len(counted), z.dtype)
    scale = (mean_scale(counted, dropping) if mean else 1.0) * unit * targets.weight_unit
    if z.size:
        job, finite = job_for(z, -1, out, pointer(losses)), 0.0 if math.isnan(scale) else scale
        _run_cross_entropy(ALONE, job, targets, pointer_or_null(by_class), finite, False)
    keep_alive((z, checked, by_class))
    return losses, scale


@register_jitable
def _summed(losses: Any, scale: float, shape: Any) -> Any:
    total = 0.0
    for loss in losses:
        total += loss
    return losses.dtype.type(total * scale)


@register_jitable
def _each(losses: Any, scale: float, shape: Any) -> Any:
    for row in range(len(losses)):
        losses[row] *= scale
    return losses.reshape(shape)


def _cross_entropy(gradient: bool, select: Implementation) -> Implementation:
    """`select` takes the loss and the gradient, and returns the result."""
    select = inlined_helper(select)

    def typed(
        z: Any,
        y: Any,
        sample_weight: Any = None,
        class_weight: Any = None,
        ignore_index: Any = None,
        label_smoothing: Any = 0.0,
        reduction: Any = "mean",
        out: Any = None,
    ) -> Any:
        dtype, how = working_type("z", z), reduction_of(reduction, ("mean", "sum", "none"))
        check, mean = checker_for(y, z.ndim, ignore_index), how == "mean"
        dropping = not (is_none(ignore_index) and is_none(class_weight))
        finish = _each if how == "none" and z.ndim > 1 else _summed
        room = output if gradient else inlined_helper(lambda out, shape, dtype: np.empty(0, dtype))
        if not is_none(out):
            if not gradient:
                raise TypingError("cross_entropy has no out.")
            check_writable("out", out, z.ndim, dtype)

        def implementation(
            z: Any,
            y: Any,
            sample_weight: Any = None,
            class_weight: Any = None,
            ignore_index: Any = None,
            label_smoothing: Any = 0.0,
            reduction: Any = "mean",
            out: Any = None,
        ) -> Any:
            given, result = contiguous(z, dtype), room(out, z.shape, dtype)
            checked = check(y, z.shape[:-1], z.shape[-1], dtype, sample_weight, ignore_index, label_smoothing)
            written = np.ascontiguousarray(result)
            refuse_partial_overlap(written, given)
            if overlap(written, checked.soft):
                raise ValueError("out overlaps y in memory. Pass a separate array.")
            losses, scale = _losses(given, checked, class_weight, mean, dropping, pointer_or_null(written))
            copy_back(result, written)
            return select(finish(losses, scale, z.shape[:-1]), result)

        return implementation

    return typed


compiled_form(cross_entropy)(_cross_entropy(False, lambda loss, out: loss))
compiled_form(cross_entropy_gradient)(_cross_entropy(True, lambda loss, out: out))
compiled_form(cross_entropy_and_gradient)(_cross_entropy(True, lambda loss, out: (loss, out)))
