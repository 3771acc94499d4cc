"""One contiguous row in a compiled loop, with no allocation and no reference counting.

Counting the references of `z[i]` and `out[i]` takes as long as a short row. Numba cancels the counts only
across a few branches, and only if nothing that is called may raise. So the arithmetic is one call that cannot
raise, the checks return a flaw's number, and the error is raised in the caller's own code.
"""

import functools
import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from fastsoftmax.kernels.api.cross_entropy import (
    cross_entropy,
    cross_entropy_and_gradient,
    cross_entropy_gradient,
)
from fastsoftmax.kernels.api.njit.arrays import (
    Implementation,
    inlined_helper,
    is_none,
    is_omitted,
    overlaps_partly,
)
from fastsoftmax.kernels.api.softmax import log_softmax, logsumexp, softmax, softmax_backward
from fastsoftmax.kernels.micro.cross_entropy import cross_entropy_row
from fastsoftmax.kernels.micro.softmax import softmax_options, softmax_row
from fastsoftmax.kernels.micro.softmax_backward import Operands, backward_strip
from fastsoftmax.kernels.micro.strips import Matrix, along_rows
from fastsoftmax.kernels.runtime.compiler import Bytes, Floats, serial
from fastsoftmax.kernels.runtime.pointers import as_bytes, null, present
from fastsoftmax.kernels.runtime.primitives import fail, primitive
from fastsoftmax.kernels.simd.numba_arrays import pointer
from fastsoftmax.kernels.simd.vectors import first_lane

_MESSAGES = (
    "axis is out of bounds.",
    "out must have the shape of the result.",
    "out overlaps an input in memory. Pass that input itself, or a separate array.",
    "where does not broadcast to z's shape.",
    "temperature must be above 0, and within the range of z's dtype.",
    "grad must have the shape of p.",
    "y has a label that is not one of 0 to classes - 1.",
)
_AXIS, _SHAPE, _OVERLAP, _WHERE, _TEMPERATURE, _GRAD, _LABEL, _NO_FLAW = range(len(_MESSAGES) + 1)

_merged_form = functools.partial(overload, inline="always")
_opaque = functools.partial(serial, inline=False, may_raise=False)


def _is_row(array: Any, dtype: Any) -> bool:
    return isinstance(array, types.Array) and (array.ndim, array.layout, array.dtype) == (1, "C", dtype)


def _is_one_row(z: Any, axis: Any = -1, where: Any = None, out: Any = None, grad: Any = None) -> bool:
    """Whether these arguments' types are served here."""
    dtype = getattr(z, "dtype", None)
    return (
        dtype in (types.float32, types.float64)
        and _is_row(z, dtype)
        and isinstance(axis, int | types.Integer | types.Omitted)
        and (is_none(where) or _is_row(where, types.boolean))
        and (is_none(out) or (_is_row(out, dtype) and out.mutable))
        and (is_none(grad) or _is_row(grad, dtype))
    )


def _is_one_loss(z: Any, y: Any, out: Any) -> bool:
    return _is_one_row(z, out=out) and isinstance(y, types.Integer)


@primitive
def _refuse(flaw: Any) -> None:
    with flaw.builder.if_then((flaw < _NO_FLAW).ir, likely=False):
        for number, message in enumerate(_MESSAGES[:-1]):
            with flaw.builder.if_then((flaw == number).ir):
                fail(flaw.builder, ValueError, message)
        fail(flaw.builder, ValueError, _MESSAGES[-1])


@inlined_helper
def _room(out: Any, z: Any) -> Any:
    if out is None:
        return np.empty(len(z), z.dtype)
    return out


@inlined_helper
def _flaw(z: Any, axis: int, out: Any) -> int:
    if not -1 <= axis <= 0:
        return _AXIS
    return _SHAPE if len(out) != len(z) else _OVERLAP if overlaps_partly(out, z) else _NO_FLAW


@inlined_helper
def _flags(where: Any, classes: int) -> tuple[Any, int]:
    """A pointer, and the number of flags."""
    if where is None:
        return as_bytes(0), classes
    return pointer(where), len(where)


@functools.cache
def _softmax_of(logarithm: bool, plain: bool, least: float) -> Implementation:
    """A `plain` call has no mask and no temperature, and is compiled without their tests."""

    @_opaque
    def kernel(
        scores: Floats, flags: Bytes, count: int, out: Floats, classes: int, temperature: float
    ) -> float:
        counts = classes > 0
        if plain:
            flags, temperature = null(flags), 1.0
        elif count < classes:  # one flag stands for all
            counts = flags[0] != 0
            flags = null(flags)
        if not counts:
            for i in range(classes if present(out) else 0):
                out[i] = -math.inf if logarithm else 0.0
            return -math.inf
        options = softmax_options(scores, logarithm, temperature)
        return first_lane(softmax_row(scores, flags, out, classes, options, logarithm).logsumexp)

    def run(z: Any, axis: int, where: Any, temperature: float, out: Any, written: bool) -> tuple[int, float]:
        (flags, count), flaw = _flags(where, len(z)), _flaw(z, axis, out)
        if count != 1 and count != len(z):
            flaw = _WHERE
        if not least <= temperature < 1 / least:
            flaw = _TEMPERATURE
        if flaw != _NO_FLAW:
            return flaw, 0.0
        target = pointer(out) if written else null(pointer(out))
        return flaw, kernel(pointer(z), flags, count, target, len(z), np.float64(temperature))

    return inlined_helper(run)


def _least(z: Any) -> float:
    return float(np.finfo(z.dtype.name).tiny)


def _softmax(logarithm: bool) -> Implementation:
    def typed(z: Any, axis: Any = -1, where: Any = None, temperature: Any = 1.0, out: Any = None) -> Any:
        if not _is_one_row(z, axis, where, out):
            return None
        run = _softmax_of(logarithm, is_none(where) and is_omitted(temperature), _least(z))

        def merged(z: Any, axis: Any = -1, where: Any = None, temperature: Any = 1.0, out: Any = None) -> Any:
            result = _room(out, z)
            _refuse(run(z, axis, where, temperature, result, True)[0])
            return result

        return merged

    return typed


_merged_form(softmax)(_softmax(False))
_merged_form(log_softmax)(_softmax(True))


@_merged_form(logsumexp)
def _logsumexp(z: Any, axis: Any = -1, where: Any = None) -> Any:
    if not _is_one_row(z, axis, where):
        return None
    run, dtype = _softmax_of(True, is_none(where), _least(z)), np.dtype(z.dtype.name).type

    def merged(z: Any, axis: Any = -1, where: Any = None) -> Any:
        flaw, total = run(z, axis, where, 1.0, z, False)
        _refuse(flaw)
        return dtype(total)

    return merged


@_opaque
def _backward_kernel(p: Floats, grad: Floats, out: Floats, classes: int) -> None:
    if classes:
        backward_strip(
            along_rows(p, 1, classes), Operands(Matrix(p, 0, 0), Matrix(grad, 0, 0), Matrix(out, 0, 0))
        )


@inlined_helper
def _run_backward(p: Any, grad: Any, axis: int, out: Any) -> int:
    flaw = _GRAD if len(grad) != len(p) else min(_flaw(p, axis, out), _flaw(grad, axis, out))
    if flaw == _NO_FLAW:
        _backward_kernel(pointer(p), pointer(grad), pointer(out), len(p))
    return flaw


@_merged_form(softmax_backward)
def _softmax_backward(p: Any, grad: Any, axis: Any = -1, out: Any = None) -> Any:
    if is_none(grad) or not _is_one_row(p, axis, out=out, grad=grad):
        return None

    def merged(p: Any, grad: Any, axis: Any = -1, out: Any = None) -> Any:
        result = _room(out, p)
        _refuse(_run_backward(p, grad, axis, result))
        return result

    return merged


@_opaque
def _loss_kernel(scores: Floats, label: int, out: Floats, classes: int) -> float:
    return cross_entropy_row(scores, label, out, classes)


@inlined_helper
def _run_loss(z: Any, y: int, out: Any, written: bool) -> tuple[int, float]:
    flaw = _flaw(z, -1, out) if 0 <= y < len(z) else _LABEL
    if flaw != _NO_FLAW:
        return flaw, z.dtype.type(0)
    return flaw, _loss_kernel(pointer(z), int(y), pointer(out) if written else null(pointer(out)), len(z))


@_merged_form(cross_entropy)
def _cross_entropy(z: Any, y: Any) -> Any:
    def merged(z: Any, y: Any) -> Any:
        flaw, loss = _run_loss(z, y, z, False)
        _refuse(flaw)
        return loss

    return merged if _is_one_loss(z, y, None) else None


def _with_gradient(select: Implementation) -> Implementation:
    """`select` takes the loss and the gradient, and returns the result."""
    select = inlined_helper(select)

    def typed(z: Any, y: Any, out: Any = None) -> Any:
        def merged(z: Any, y: Any, out: Any = None) -> Any:
            result = _room(out, z)
            flaw, loss = _run_loss(z, y, result, True)
            _refuse(flaw)
            return select(loss, result)

        return merged if _is_one_loss(z, y, out) else None

    return typed


_merged_form(cross_entropy_gradient)(_with_gradient(lambda loss, out: out))
_merged_form(cross_entropy_and_gradient)(_with_gradient(lambda loss, out: (loss, out)))
