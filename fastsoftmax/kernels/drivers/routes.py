"""Gradients and predictions from a model's weights, by the tiled pass or by `small_batch`'s short route."""

import math
from typing import Any

import numpy as np

from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.multiply import PACKED_SIZE
from fastsoftmax.kernels.drivers.parameters import pack, unpack
from fastsoftmax.kernels.drivers.small_batch import few_gradients, few_predictions, few_scores
from fastsoftmax.kernels.operands.layout import Layout, aligned_zeros, lay_out
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs, cpu
from fastsoftmax.support.arrays import Array

# The tiled pass repays its packing from this many rows. Between these counts of classes it does so sooner,
# because it has no last, partial vector. Without AVX-512, the masked stores for that are slow too.
FEW_ROWS, FEW_RAGGED_ROWS = 512, 128
RAGGED_CLASSES = range(13, 64 if cpu.VECTOR_BYTES == 64 else 128)
# With many classes and few features it never does, for its own lanes run along the features.
MANY_CLASSES, FEW_FEATURES = 64, 128
# For sparse rows it takes this many stored values, and one and a half more for each feature.
FEW_STORED = 4096
# So many weights are searched for NaN in about the time that one sparse row takes.
FEW_WEIGHTS = 1 << 16
# Limits on the rows that are summed in the working precision, and on the scores or a converted X.
MOST_ROWS, MOST_ELEMENTS = 2048, 1 << 21


def _are_few(X: Any, rows: int, classes: int) -> bool:
    """Whether the short route suits `rows` of checked X."""
    features = X.shape[1]
    room = max(MOST_ELEMENTS, 3 * features * classes)  # the tiled pass takes three arrays like the weights
    if not (0 < rows <= MOST_ROWS and features and rows * classes <= room):
        return False
    if type(X) is not np.ndarray:
        return len(X.data) <= FEW_STORED + 1.5 * features
    if rows * features > room or rows * features * classes > costs.CALL_WORK:
        return False
    if classes >= MANY_CLASSES and features <= FEW_FEATURES:
        return True
    if min(rows, features, classes) >= PACKED_SIZE:  # a whole product then makes better use of the caches
        return True
    return rows <= (FEW_RAGGED_ROWS if classes in RAGGED_CLASSES else FEW_ROWS)


def _short_route(
    X: Any, used: Array | None, weights: Array, bias: Array | None, dtype: np.dtype[Any]
) -> tuple[Any, Array] | None:
    """The used rows and their scores; or None for the tiled pass, which also explains a NaN in X."""
    if not _are_few(X, X.shape[0] if used is None else len(used), weights.shape[1]):
        return None
    X = X if used is None else X[used]
    scores = few_scores(X, weights, bias, dtype)
    return None if scores is None else (X, scores)


def _has_nan(values: Array) -> bool:
    return bool(values.size) and math.isnan(values.item(values.argmax()))  # the quickest test that NumPy has


def refuse_nan_model(weights: Array, bias: Array) -> None:
    if np.isnan(weights.min(initial=0)):
        feature, column = np.argwhere(np.isnan(weights))[0]
        raise ValueError(f"The model's weights have NaN for feature {feature} and class number {column}.")
    if np.isnan(bias).any():
        raise ValueError(f"The model's bias has NaN for class number {np.isnan(bias).argmax()}.")


def packed_for(
    sparse: bool, weights: Array, bias: Array | None, dtype: np.dtype[Any]
) -> tuple[Layout, Array]:
    """The layout and parameters for a tiled pass."""
    layout = lay_out(weights.shape[0], weights.shape[1], sparse, dtype.itemsize)
    return layout, pack(layout, weights, bias, dtype)


def sum_gradients(
    X: Any, targets: Targets, weights: Array, bias: Array | None, dtype: np.dtype[Any], scale: float
) -> tuple[float, Array, Array]:
    """The summed loss, and its gradients times `scale`, for checked input."""
    used = targets.used_rows()
    if short := _short_route(X, used, weights, bias, dtype):
        return few_gradients(*short, targets if used is None else targets.of_rows(used), scale)
    layout, parameters = packed_for(is_sparse(X), weights, bias, dtype)
    gradient = aligned_zeros(layout.size, dtype)
    loss = Block(X, layout, targets).sums(parameters, gradient, scale).loss
    return loss, *unpack(layout, gradient)


def predict_rows(
    X: Any, weights: Array, bias: Array, dtype: np.dtype[Any], form: int | None, first_row: int | Array
) -> Array:
    """What `Block.predict` gives, for checked input."""
    short = _short_route(X, None, weights, bias, dtype)
    # A NaN that is read reaches the scores. Sparse rows read few weights, and cannot wait for the rest.
    if not short or _has_nan(short[1]) or (type(X) is not np.ndarray and weights.size <= FEW_WEIGHTS):
        refuse_nan_model(weights, bias)
    if short:
        return few_predictions(short[1], form)
    layout, parameters = packed_for(is_sparse(X), weights, bias, dtype)
    return Block(X, layout, origin=first_row).predict(parameters, form)
