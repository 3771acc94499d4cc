"""Scores and gradients for so few rows that packing the weights would take longer than using them in place.

This is the textbook's route: all the scores, then their residuals, then one more product.
"""

import copy
from typing import Any

import numpy as np

from fastsoftmax.kernels.drivers.multiply import run_product, run_sparse_product
from fastsoftmax.kernels.drivers.predict import LOG_PROBABILITIES, SCORES
from fastsoftmax.kernels.drivers.softmax import run_cross_entropy, run_softmax
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT32, FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array

# The work of moving an element that is probably in the cache.
_ELEMENT_WORK = costs.MEMORY_WORK // 4
_ONE = {dtype: np.ones(1, dtype) for dtype in (FLOAT32, FLOAT64)}


def _usable(array: Array, dtype: np.dtype[Any], order: Any = "K") -> Array:
    """The array in a dtype, with every element aligned."""
    return computable(array).astype(dtype, order, copy=not array.flags.aligned)


def _multiply(X: Any, turned: bool, matrix: Array, bias: Array | None) -> Array | None:
    """X @ matrix + bias, or None if X may not be finite. If `turned`, Xᵀ @ matrix."""
    dtype, size, (down, across), columns = matrix.dtype, matrix.itemsize, matrix.strides, matrix.shape[1]
    rows, depth = X.shape[::-1] if turned else X.shape
    b = matrix, down // size, across // size
    if type(X) is np.ndarray:
        out, (down, across) = np.empty((rows, columns), dtype), X.strides[::-1] if turned else X.strides
        work = rows * depth * columns + (X.size + matrix.size + out.size) * _ELEMENT_WORK
        job = (X, down // size, across // size), b, (bias, 0, 1), out, rows, depth, columns
        return out if run_product[dtype](team_for(work), job, not turned) else None
    out = np.zeros((rows, columns), dtype)
    a = _usable(X.data, dtype, "C"), X.indices, X.indptr, X.indices.itemsize == 8, X.shape[0]
    return out if run_sparse_product[dtype](a, turned, b, bias, columns, out) else None


def few_scores(X: Any, weights: Array, bias: Array | None, dtype: np.dtype[Any]) -> Array | None:
    """X @ weights + bias, for checked shapes. None if X may not be finite, which the tiled pass explains."""
    bias = None if bias is None else _usable(bias, dtype, "C")
    if type(X) is not np.ndarray and weights.dtype != dtype and X.indptr[-1] < len(weights):
        X, weights = copy.copy(X), weights[X.indices[: X.indptr[-1]]]  # convert only those that are read
        X.indices = np.arange(len(weights), dtype=X.indices.dtype)
    return _multiply(_usable(X, dtype) if type(X) is np.ndarray else X, False, _usable(weights, dtype), bias)


def _in_place(scores: Array, per_row: Array | None) -> tuple[Any, ...]:
    """A job for the row kernels."""
    stack = scores, 0, scores.shape[1], 1
    return stack, stack, per_row, 1, *scores.shape


def few_predictions(scores: Array, form: int | None) -> Array:
    """What `Block.predict` gives for the same form. The scores are used up."""
    if form is None:
        return scores.argmax(axis=1)
    if form != SCORES:
        team = team_for(scores.size * costs.EXP_WORK)
        run_softmax[scores.dtype](team, _in_place(scores, None), form == LOG_PROBABILITIES, 1.0)
    return scores


def few_gradients(X: Any, scores: Array, targets: Targets, scale: float) -> tuple[float, Array, Array]:
    """The summed loss, and the gradients times `scale`. The scores are used up."""
    (rows, classes), dtype = scores.shape, scores.dtype
    losses, unit, team = np.empty(rows, dtype), targets.weight_unit, team_for(scores.size * costs.EXP_WORK)
    run_cross_entropy[dtype](team, _in_place(scores, losses), targets, None, scale * unit, True)
    grad_weights: Any = _multiply(_usable(X, dtype) if type(X) is np.ndarray else X, True, scores, None)
    grad_bias, ones = np.empty(classes, dtype), (_ONE[dtype], 0, 0)
    job = ones, (scores, classes, 1), (None, 0, 0), grad_bias, 1, rows, classes
    run_product[dtype](team_for(scores.size * _ELEMENT_WORK), job, False)
    return sum(losses.tolist()) * unit, grad_weights, grad_bias
