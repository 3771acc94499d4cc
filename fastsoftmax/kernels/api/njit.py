"""The public kernels as a user's own @njit function calls them: serially, with positional arguments.

Each overload gets its arguments' Numba types and returns the function to compile for them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.api.cross_entropy import (
    cross_entropy,
    cross_entropy_and_gradient,
    cross_entropy_gradient,
)
from fastsoftmax.kernels.api.gradient import accumulate_gradient
from fastsoftmax.kernels.api.softmax import log_softmax, logsumexp, softmax
from fastsoftmax.kernels.api.update import sgd_update
from fastsoftmax.kernels.drivers.gradient import Round, run_pass
from fastsoftmax.kernels.drivers.softmax import Job, Stack, run_cross_entropy, run_softmax
from fastsoftmax.kernels.drivers.update import Rule, Step, run_update
from fastsoftmax.kernels.micro.tiles import FLAWS, LOSS, TALLY_SIZE, Scales
from fastsoftmax.kernels.operands.layout import lay_out
from fastsoftmax.kernels.operands.matrices import Order, StoredMatrix, no_matrix
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.numba_internals import TypingError, as_dtype, to_fixed_tuple
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_doubles, as_indices, as_labels, null
from fastsoftmax.kernels.runtime.pool import ALONE
from fastsoftmax.kernels.simd.numba_arrays import keep_alive, pointer, stored_kind

_run_softmax, _run_cross_entropy = run_softmax.function, run_cross_entropy.function
_run_pass, _run_update = run_pass.function, run_update.function
_TARGET_SUM_TOLERANCE = checks.TARGET_SUM_TOLERANCE
Implementation = Callable[..., Any]


def _working_type(name: str, array: Any, dimensions: tuple[int, ...] = ()) -> Any:
    if not isinstance(array, types.Array) or not array.ndim or isinstance(array.dtype, types.Complex):
        raise TypingError(f"{name} must be an array of real numbers, but is {array}.")
    if dimensions and array.ndim not in dimensions:
        raise TypingError(f"{name} must be {'-D or '.join(map(str, dimensions))}-D, but is {array.ndim}-D.")
    return checks.working_dtype(as_dtype(array.dtype)).type


def _check_writable(name: str, array: Any) -> None:
    if not (isinstance(array, types.Array) and array.mutable and isinstance(array.dtype, types.Float)):
        raise TypingError(f"{name} must be a writable array of floats, but is {array}.")


@register_jitable
def _contiguous(array: Any, dtype: Any) -> Any:
    return np.ascontiguousarray(np.asarray(array, dtype))


@register_jitable
def _job(z: Any, axis: int) -> Job:
    """A job that reads C-contiguous z along an axis, and as yet writes nothing."""
    if not -z.ndim <= axis < z.ndim:
        raise ValueError("axis is out of bounds for z.")
    axis, before, after, data = axis % z.ndim, 1, 1, pointer(z)
    for i in range(z.ndim):
        before, after = before * (z.shape[i] if i < axis else 1), after * (z.shape[i] if i > axis else 1)
    classes = z.shape[axis]
    if after == 1:
        return Job(Stack(data, 0, classes, 1), Stack(null(data), 0, 0, 0), null(data), 1, before, classes)
    stack = Stack(data, classes * after, 1, after)
    return Job(stack, Stack(null(data), 0, 0, 0), null(data), before, after, classes)


@register_jitable
def _writing(job: Job, out: Any) -> Job:
    stack = Stack(pointer(out), job.scores.plane_step, job.scores.row_step, job.scores.class_step)
    return Job(job.scores, stack, job.per_row, job.planes, job.rows, job.classes)


@register_jitable
def _reducing(job: Job, per_row: Any) -> Job:
    return Job(job.scores, job.out, pointer(per_row), job.planes, job.rows, job.classes)


def _softmax(logarithm: bool) -> Implementation:
    def typed(z: Any, axis: Any = -1) -> Any:
        dtype = _working_type("z", z)

        def implementation(z: Any, axis: Any = -1) -> Any:
            given, out = _contiguous(z, dtype), np.empty(z.shape, dtype)
            job = _writing(_job(given, axis), out)
            if z.size:
                _run_softmax(ALONE, job, logarithm, 1.0)
            keep_alive(given)
            return out

        return implementation

    return typed


overload(softmax)(_softmax(False))
overload(log_softmax)(_softmax(True))


@overload(logsumexp)
def _logsumexp(z: Any, axis: Any = -1) -> Any:
    dtype, rank = _working_type("z", z), z.ndim - 1
    finish = register_jitable((lambda result: result) if rank else (lambda result: result.item()))

    def implementation(z: Any, axis: Any = -1) -> Any:
        given, sizes = _contiguous(z, dtype), np.array(z.shape)
        job = _job(given, axis)
        sizes[axis % z.ndim : rank] = sizes[axis % z.ndim + 1 :].copy()
        result = np.full(to_fixed_tuple(sizes, rank), -np.inf, dtype)
        if z.size:
            _run_softmax(ALONE, _reducing(job, result), True, 1.0)
        keep_alive(given)
        return finish(result)

    return implementation


@register_jitable
def _source(matrix: Any) -> StoredMatrix:
    (rows, columns), (row_step, column_step) = matrix.shape, matrix.strides
    data, size = as_bytes(pointer(matrix)), matrix.itemsize
    return StoredMatrix(
        data, stored_kind(matrix), size, rows, columns, row_step, column_step if columns > 1 else size
    )


@register_jitable
def _hard_targets(y: Any, rows: int, classes: int) -> tuple[Targets, Any]:
    """Targets, and the array that must outlive them."""
    if len(y) != rows:
        raise ValueError("y must have one label for each row.")
    labels = np.empty(rows, np.int32)
    for row in range(rows):
        if not 0 <= y[row] < classes or y[row] != int(y[row]):
            raise ValueError("y has a label that is not one of 0 to classes - 1.")
        labels[row] = y[row]
    return Targets(
        pointer(labels),
        StoredMatrix(as_bytes(0), 0, 0, 0, 0, 0, 0),
        as_doubles(0),
        0.0,
        1.0,
        False,
        as_doubles(0),
    ), labels


@register_jitable
def _soft_targets(y: Any, rows: int, classes: int) -> tuple[Targets, Any]:
    if y.shape != (rows, classes):
        raise ValueError("y must have shape (rows,) or (rows, classes).")
    for row in range(rows):
        total = 0.0
        for c in range(classes):
            total += y[row, c] if y[row, c] >= 0 else np.nan
        if not abs(total - 1) <= _TARGET_SUM_TOLERANCE:
            raise ValueError("y has a row of targets that is negative or does not sum to 1.")
    return Targets(as_labels(0), _source(y), as_doubles(0), 0.0, 1.0, False, as_doubles(0)), y


def _targets_from(y: Any) -> Any:
    _working_type("y", y, (1, 2))
    return _hard_targets if y.ndim == 1 else _soft_targets


def _cross_entropy(gradient: bool, select: Implementation) -> Implementation:
    """`select` takes the loss and the gradient, and returns the result."""
    select = register_jitable(select)

    def typed(z: Any, y: Any) -> Any:
        dtype, targets_from = _working_type("z", z, (2,)), _targets_from(y)

        def implementation(z: Any, y: Any) -> Any:
            if not len(z):
                raise ValueError("z must have at least one row to take a mean over.")
            given, losses = _contiguous(z, dtype), np.empty(len(z), dtype)
            job, out = _reducing(_job(given, 1), losses), np.empty(z.shape if gradient else (0, 0), dtype)
            targets, arrays = targets_from(y, len(z), z.shape[1])
            job = _writing(job, out) if gradient else job
            _run_cross_entropy(ALONE, job, targets, null(job.per_row), 1 / len(z), False)
            keep_alive((given, arrays))
            return select(dtype(losses.astype(np.float64).mean()), out)

        return implementation

    return typed


overload(cross_entropy)(_cross_entropy(False, lambda loss, out: loss))
overload(cross_entropy_gradient)(_cross_entropy(True, lambda loss, out: out))
overload(cross_entropy_and_gradient)(_cross_entropy(True, lambda loss, out: (loss, out)))


@register_jitable
def _add(total: Any, part: Any) -> None:
    """total += part, unless either is None."""
    if total is None:
        return
    if part is None:  # Numba prunes a test of None only if it stands alone
        return
    if total.shape != part.shape:
        raise ValueError("bias and grad_bias must have one entry for each class.")
    for c in range(len(total)):
        total[c] += part[c]


@overload(accumulate_gradient)
def _accumulate_gradient(X: Any, y: Any, weights: Any, bias: Any, grad_weights: Any, grad_bias: Any) -> Any:
    wider = np.promote_types(_working_type("X", X, (2,)), _working_type("weights", weights, (2,)))
    targets_from, itemsize, dtype = _targets_from(y), wider.itemsize, wider.type
    _check_writable("grad_weights", grad_weights)

    def implementation(X: Any, y: Any, weights: Any, bias: Any, grad_weights: Any, grad_bias: Any) -> Any:
        count, (features, classes) = len(X), weights.shape
        if X.shape[1] != features or grad_weights.shape != weights.shape or not classes:
            raise ValueError("weights and grad_weights must have shape (X's features, classes).")
        targets, arrays = targets_from(y, count, classes)
        layout, tally = lay_out(features, classes, False, itemsize), np.zeros(TALLY_SIZE)
        parameters, gradient = np.zeros(layout.size, dtype), np.zeros(layout.size, dtype)
        _add(parameters[layout.bias_start :][:classes], bias)
        for c in range(classes):
            for j in range(features):
                parameters[c * layout.pitch + j] = weights[j, c]
        order, nothing = Order(as_indices(0), count, False), as_bytes(0)
        rows = Rows(_source(X), nothing, nothing, False, order, null(pointer(parameters)), layout)
        scales, no_step = Scales(1.0, 1.0, 1.0, False, 0.0), null(pointer(gradient))
        job = Round(0, count, pointer(parameters), scales, pointer(gradient), no_step, no_matrix())
        if count:
            _run_pass(ALONE, rows, targets, job, pointer(tally))
        keep_alive((X, arrays, parameters))
        if tally[FLAWS] != 0 and not np.isfinite(X).all():
            raise ValueError("X has NaN or infinity.")
        _add(grad_bias, gradient[layout.bias_start :][:classes])
        for j in range(features):
            for c in range(classes):
                grad_weights[j, c] += gradient[c * layout.pitch + j]
        return tally[LOSS]

    return implementation


@overload(sgd_update)
def _sgd_update(parameters: Any, gradient: Any, learning_rate: Any) -> Any:
    _check_writable("parameters", parameters)
    dtype, contiguous = _working_type("parameters", parameters), parameters.layout == "C"

    def implementation(parameters: Any, gradient: Any, learning_rate: Any) -> Any:
        if gradient.shape != parameters.shape:
            raise ValueError("gradient must have the shape of parameters.")
        if not 0 <= learning_rate < np.inf:
            raise ValueError("learning_rate must be finite and at least 0.")
        updated, direction = (
            _contiguous(parameters, dtype),
            _contiguous(gradient, dtype).copy(),
        )  # it may overlap
        size, nothing = parameters.size, null(pointer(updated))
        step = Step(pointer(updated), pointer(direction), size, size, np.float64(learning_rate), 1)
        _run_update(ALONE, Rule(0.0, 0.0, nothing, nothing, 0.0, nothing, False), step)
        keep_alive((updated, direction))
        if not contiguous:
            for index in np.ndindex(parameters.shape):
                parameters[index] = updated[index]

    return implementation
