"""The softmax and its relatives."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from fastsoftmax.kernels.api.njit.arrays import (
    Implementation,
    check_writable,
    compiled_form,
    constant,
    contiguous,
    copy_back,
    inlined_helper,
    is_none,
    merged_helper,
    output,
    refuse_partial_overlap,
    working_type,
)
from fastsoftmax.kernels.api.softmax import log_softmax, logsumexp, softmax, softmax_backward
from fastsoftmax.kernels.drivers.softmax import Job, Stack, run_softmax, run_softmax_backward
from fastsoftmax.kernels.micro.masks import Mask, no_mask
from fastsoftmax.kernels.runtime.numba_internals import TypingError, to_fixed_tuple
from fastsoftmax.kernels.runtime.pointers import null
from fastsoftmax.kernels.runtime.pool import ALONE
from fastsoftmax.kernels.simd.numba_arrays import keep_alive, pointer

_run_softmax, _run_backward = run_softmax.function, run_softmax_backward.function


def _check_types(z: Any, axis: Any, where: Any) -> Any:
    """Return the working type."""
    dtype = working_type("z", z)
    if not isinstance(axis, int | types.Integer | types.Omitted):
        raise TypingError(f"In compiled code axis must be one integer, but is {axis}.")
    is_mask = isinstance(where, types.Array) and where.dtype == types.boolean and 0 < where.ndim <= z.ndim
    if not (is_none(where) or is_mask):
        raise TypingError(f"where must be an array of booleans with no more axes than z, but is {where}.")
    return dtype


@inlined_helper
def _checked_axis(axis: int, count: int) -> int:
    if not -count <= axis < count:
        raise ValueError("axis is out of bounds.")
    return axis + count if axis < 0 else axis


@register_jitable
def job_for(z: Any, axis: int, out: Any, per_row: Any) -> Job:
    """For C-contiguous z, and pointers."""
    axis, before, after = _checked_axis(axis, z.ndim), 1, 1
    for i in range(z.ndim):
        before, after = before * (z.shape[i] if i < axis else 1), after * (z.shape[i] if i > axis else 1)
    classes = z.shape[axis]
    if after == 1:
        return Job(Stack(pointer(z), 0, classes, 1), Stack(out, 0, classes, 1), per_row, 1, before, classes)
    plane = classes * after
    return Job(
        Stack(pointer(z), plane, 1, after), Stack(out, plane, 1, after), per_row, before, after, classes
    )


@register_jitable
def _mask(where: Any, shape: tuple[int, ...], axis: int, axes: Any) -> Mask:
    """`axes` has room for two numbers for each axis, and two more."""
    if where is None:
        return no_mask()
    axis, count, reach, class_step = _checked_axis(axis, len(shape)), 0, 1, 0
    for i in range(len(shape) - 1, -1, -1):
        own, step = i - (len(shape) - where.ndim), 0
        if own >= 0 and where.shape[own] != 1:
            if where.shape[own] != shape[i]:
                raise ValueError("where does not broadcast to z's shape.")
            step = where.strides[own]
        reach += (shape[i] - 1) * max(step, 0)
        if i == axis:
            class_step = step
        else:
            axes[2 * count], axes[2 * count + 1], count = shape[i], step, count + 1
    for i in (count, count + 1):
        axes[2 * i], axes[2 * i + 1] = 1, 0
    return Mask(pointer(where), class_step, reach, pointer(axes), count + 2)


@merged_helper
def _run(
    given: Any, axis: int, where: Any, out: Any, per_row: Any, logarithm: bool, temperature: float
) -> None:
    job, axes = job_for(given, axis, out, per_row), np.empty(2 * given.ndim + 2, np.int64)
    mask = _mask(where, given.shape, axis, axes)
    if given.size:
        _run_softmax(ALONE, job, mask, logarithm, temperature)
    keep_alive((given, axes))


def _softmax(logarithm: bool) -> Implementation:
    def typed(z: Any, axis: Any = -1, where: Any = None, temperature: Any = 1.0, out: Any = None) -> Any:
        dtype = _check_types(z, axis, where)
        least = float(np.finfo(dtype).tiny)
        if not is_none(out):
            check_writable("out", out, z.ndim, dtype)

        def implementation(
            z: Any, axis: Any = -1, where: Any = None, temperature: Any = 1.0, out: Any = None
        ) -> Any:
            given, result = contiguous(z, dtype), output(out, z.shape, dtype)
            written, nothing = np.ascontiguousarray(result), null(pointer(given))
            refuse_partial_overlap(written, given)
            _run(
                given,
                axis,
                where,
                pointer(written),
                nothing,
                logarithm,
                _checked_temperature(temperature, least),
            )
            copy_back(result, written)
            return result

        return implementation

    return typed


@inlined_helper
def _checked_temperature(temperature: float, least: float) -> float:
    if not least <= temperature < 1 / least:
        raise ValueError("temperature must be above 0, and within the range of z's dtype.")
    return np.float64(temperature)


compiled_form(softmax)(_softmax(False))
compiled_form(log_softmax)(_softmax(True))


@compiled_form(logsumexp)
def _logsumexp(z: Any, axis: Any = -1, where: Any = None, keepdims: Any = False) -> Any:
    dtype, kept = _check_types(z, axis, where), bool(constant("keepdims", keepdims))
    rank = z.ndim - (not kept)
    finish = register_jitable((lambda result: result) if rank else (lambda result: result.item()))

    def implementation(z: Any, axis: Any = -1, where: Any = None, keepdims: Any = False) -> Any:
        given, sizes, summed = contiguous(z, dtype), np.ones(z.ndim, np.int64), _checked_axis(axis, z.ndim)
        for i in range(z.ndim):
            if i != summed:
                sizes[i if kept or i < summed else i - 1] = z.shape[i]
        result = np.full(to_fixed_tuple(sizes, rank), -np.inf, dtype)
        _run(given, axis, where, null(pointer(result)), pointer(result), True, 1.0)
        return finish(result)

    return implementation


@compiled_form(softmax_backward)
def _softmax_backward(p: Any, grad: Any, axis: Any = -1, out: Any = None) -> Any:
    dtype = np.promote_types(working_type("p", p), working_type("grad", grad, p.ndim)).type
    if not is_none(out):
        check_writable("out", out, p.ndim, dtype)

    def implementation(p: Any, grad: Any, axis: Any = -1, out: Any = None) -> Any:
        given, slopes, result = contiguous(p, dtype), contiguous(grad, dtype), output(out, p.shape, dtype)
        written, nothing = np.ascontiguousarray(result), null(pointer(given))
        _check_backward(given, slopes, written)
        job = job_for(given, axis, pointer(written), nothing)
        if p.size:
            _run_backward(ALONE, job, job_for(slopes, axis, nothing, nothing).scores)
        keep_alive((given, slopes))
        copy_back(result, written)
        return result

    return implementation


@inlined_helper
def _check_backward(p: Any, grad: Any, out: Any) -> None:
    if grad.shape != p.shape:
        raise ValueError("grad must have the shape of p.")
    refuse_partial_overlap(out, p)
    refuse_partial_overlap(out, grad)
