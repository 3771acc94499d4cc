"""Cutting rows into batches for `by_products.py`, so that scores and copies take bounded memory."""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels.drivers.by_products import run_batch_gradient, run_batch_prediction
from fastsoftmax.kernels.drivers.predict import SCORES
from fastsoftmax.kernels.drivers.sparse_multiply import DENSE
from fastsoftmax.kernels.micro.clipping import Clipping
from fastsoftmax.kernels.operands.rows import refuse_non_finite
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array

# A batch has at most so many rows, and if it can, no more elements in its scores or in a copy of it.
MOST_ROWS, MOST_ELEMENTS = 2048, 1 << 21
# With fewer rows than this, much of a wide product's time would go in copying the weights.
_WIDE_ROWS = 512
# A float64 total of large weights' gradient is costly, so this many rows are summed before each addition.
_SUMMED_ROWS = 1 << 14
# The work of moving an element that is probably in the cache, and of a sparse multiply-add.
_ELEMENT_WORK = _SPARSE_WORK = costs.MEMORY_WORK // 4


class Linear(NamedTuple):
    """Checked rows and parameters. Dense X may have any leading axes, whose rows are counted in C order."""

    X: Any
    weights: Array
    bias: Array | None
    dtype: np.dtype[Any]


def _batch_rows(rows: int, features: int, classes: int) -> int:
    """The scores take at most three times the weights' room, and a copy of the rows ten times."""
    for_scores = max(MOST_ELEMENTS // classes, min(_WIDE_ROWS, 3 * features))
    for_copy = max(MOST_ELEMENTS // max(features, 1), min(2 * _WIDE_ROWS, 10 * classes))
    for_call = max(costs.CALL_WORK // max(features * classes, 1), _WIDE_ROWS // 4)
    most = max(min(MOST_ROWS, for_scores, for_copy, for_call), 1)
    return -(-rows // -(-rows // most)) if rows > most else max(rows, 1)


def _usable(array: Array, dtype: np.dtype[Any], order: Any = "K") -> Array:
    """The array in a dtype, with every element aligned."""
    if array.dtype is dtype and array.flags.carray:
        return array
    return computable(array).astype(dtype, order, copy=not array.flags.aligned)


def _index(array: Any, rows: slice | Array) -> Any:
    if array.ndim == 2:
        return rows
    numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    return np.unravel_index(numbers, array.shape[:-1])


def _batch(X: Any, weights: Array, bias: Array | None, scores: Array) -> tuple[tuple[Any, ...], float]:
    """A `Batch`, and the work of its scores. Plain tuples are quicker to make."""
    dtype, size, (rows, classes), features = scores.dtype, scores.itemsize, scores.shape, len(weights)
    if type(X) is np.ndarray:
        X, pattern = _usable(X, dtype), DENSE
        x = X, X.strides[0] // size, X.strides[1] // size
        work = X.size * classes + (X.size + weights.size) * _ELEMENT_WORK
    else:
        x = _usable(X.data, dtype, "C"), 1, 1
        pattern = X.indices, X.indptr, X.indices.itemsize == 8  # type: ignore[assignment]
        work = len(X.data) * (classes * _SPARSE_WORK + 4 * costs.MEMORY_WORK)
    down, across = weights.strides
    batch = x, pattern, (weights, down // size, across // size), bias, scores, rows, features, classes
    return batch, work + scores.size * costs.EXP_WORK


def _batches(X: Any, used: Array | None, count: int, size: int) -> Iterator[tuple[slice | Array, Any]]:
    """Each batch's row numbers, and its rows."""
    if used is None and count <= size and X.ndim == 2:  # slicing a sparse matrix is slow
        yield slice(0, count), X
        return
    for first in range(0, count, size):
        rows = slice(first, min(first + size, count)) if used is None else used[first : first + size]
        yield rows, X[_index(X, rows)]


def predict_batch(X: Any, weights: Array, bias: Array, form: int, out: Array) -> bool:
    """Fill `out` with one of the forms of `predict.py`. Return false if X or the model may be flawed."""
    dtype = out.dtype
    if type(X) is not np.ndarray and weights.dtype != dtype and X.indptr[-1] < len(weights):
        X, weights = copy.copy(X), weights[X.indices[: X.indptr[-1]]]  # convert only those that are read
        X.indices = np.arange(len(weights), dtype=X.indices.dtype)
    batch, work = _batch(X, _usable(weights, dtype), _usable(bias, dtype, "C"), out)
    return run_batch_prediction[dtype](team_for(work), batch, form)


def predict_by_products(model: Linear, form: int | None) -> tuple[Array, bool]:
    """What `Block.predict` gives, for at least one row; and false if X or the model may be flawed."""
    (X, weights, bias, dtype), count, classes = model, model.X.shape[0], model.weights.shape[1]
    assert bias is not None
    size, plausible = _batch_rows(count, *weights.shape), True
    weights = _usable(weights, dtype) if count > size else weights
    scores, best = np.empty((size if form is None else count, classes), dtype), []
    for rows, batch in _batches(X, None, count, size):
        out = scores[: batch.shape[0]] if form is None else scores[rows]
        plausible &= predict_batch(batch, weights, bias, form or SCORES, out)
        if form is None:
            best.append(out.argmax(axis=1))
    return np.concatenate(best) if form is None else scores, plausible


def _sum_batch(
    model: Linear, targets: Targets, rows: slice | Array, scores: Array, gradients: tuple[Any, ...]
) -> float:
    batch, work = _batch(model.X, model.weights, model.bias, scores)
    loss, plausible = run_batch_gradient[model.dtype](team_for(2 * work), batch, targets, gradients)
    if not plausible:
        refuse_non_finite(model.X, None, rows.start if isinstance(rows, slice) else rows)
    return loss


def sum_by_products(
    model: Linear, targets: Targets, scale: float, clipping: Clipping, grad_X: Array | None
) -> tuple[float, Array | None, Array | None]:
    """What `routes.sum_gradients` gives."""
    X, dtype, used, (features, classes) = model.X, model.dtype, targets.used_rows(), model.weights.shape
    weights, bias = (
        _usable(model.weights, dtype),
        None if model.bias is None else _usable(model.bias, dtype, "C"),
    )
    count, wanted = math.prod(X.shape[:-1]) if used is None else len(used), clipping.norms is None
    size = _batch_rows(count, features, classes)
    period = _SUMMED_ROWS // size if weights.size > MOST_ELEMENTS // 8 else 1
    scores = np.empty((size, classes), dtype)
    grad_weights = (np.empty if count else np.zeros)(weights.shape, dtype) if wanted else None
    grad_bias = np.zeros(classes, dtype) if wanted else None
    loss = 0.0
    totals: list[Any] = [np.float64(0)] * 2  # they become arrays if there is more than one batch
    for number, (rows, batch) in enumerate(_batches(X, used, count, size) if count else ()):
        if number and wanted:
            totals[1] += grad_bias
            if number % period == 0:
                totals[0] += grad_weights
        length = batch.shape[0]
        is_direct = grad_X is not None and used is None and grad_X.ndim == 2 and grad_X.flags.carray
        slopes = None if grad_X is None else grad_X[rows] if is_direct else np.empty(batch.shape, dtype)
        norms = None if wanted else np.empty(length, dtype)
        gradients = grad_weights, number % period > 0, grad_bias, slopes, scale, (*clipping[:2], norms)
        own = targets if batch is X else targets.of_rows(rows)
        loss += _sum_batch(Linear(batch, weights, bias, dtype), own, rows, scores[:length], gradients)
        if norms is not None:
            clipping.norms[rows] = norms
        if grad_X is not None and not is_direct:
            grad_X[_index(grad_X, rows)] = slopes
    for gradient, total in zip((grad_weights, grad_bias), totals, strict=True):
        if total.ndim:
            gradient += total
    return loss, grad_weights, grad_bias
