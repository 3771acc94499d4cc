"""Gradients and predictions from a model's weights, by the tiled pass or by whole products."""

import math
from typing import Any

import numpy as np

from fastsoftmax.kernels.drivers.batches import Linear, predict_batch, predict_by_products, sum_by_products
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.parameters import pack, unpack
from fastsoftmax.kernels.micro.clipping import Clipping
from fastsoftmax.kernels.operands.layout import Layout, aligned_zeros, lay_out
from fastsoftmax.kernels.operands.rows import is_sparse, refuse_non_finite
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import cpu
from fastsoftmax.support.arrays import Array

# The tiled pass repays packing the weights from this many rows.
FEW_ROWS = 1024
# With many classes and few features it never does, for its own lanes run along the features.
MANY_CLASSES, FEW_FEATURES = 64, 128
# Nor does it if the weights outgrow the second-level cache, and the classes fill three vectors.
CACHED_WEIGHTS, PANEL_CLASSES = 1 << 16, 3 * cpu.lanes_of(4)
# For sparse rows it takes this many stored values, and one and a half more for each feature.
FEW_STORED, FEW_SPARSE_ROWS = 4096, 2048
# So many weights are searched for NaN in about the time that one sparse row takes.
FEW_WEIGHTS = 1 << 13
# Predictions for up to this many rows are not cut into batches.
ONE_BATCH = 32


def suits_products(X: Any, rows: int, classes: int) -> bool:
    """Whether whole products suit `rows` of checked X better than the tiled pass."""
    features = X.shape[1]
    if not rows or not features:
        return False
    if type(X) is not np.ndarray:
        return rows <= FEW_SPARSE_ROWS and len(X.data) <= FEW_STORED + 1.5 * features
    is_wide = classes >= PANEL_CLASSES and features * classes > CACHED_WEIGHTS
    return rows <= FEW_ROWS or is_wide or (classes >= MANY_CLASSES and features <= FEW_FEATURES)


def _has_nan(values: Array) -> bool:
    if values.flags.c_contiguous and values.size:
        return math.isnan(values.item(values.argmax()))  # the quickest test that NumPy has
    return bool(np.isnan(values.min(initial=0)))


def refuse_nan_model(weights: Array, bias: Array) -> None:
    if _has_nan(weights):
        feature, column = np.argwhere(np.isnan(weights))[0]
        raise ValueError(f"The model's weights have NaN for feature {feature} and class number {column}.")
    if _has_nan(bias):
        raise ValueError(f"The model's bias has NaN for class number {np.isnan(bias).argmax()}.")


def packed_for(
    sparse: bool, weights: Array, bias: Array | None, dtype: np.dtype[Any]
) -> tuple[Layout, Array]:
    """The layout and parameters for a tiled pass."""
    layout = lay_out(weights.shape[0], weights.shape[1], sparse, dtype.itemsize)
    return layout, pack(layout, weights, bias, dtype)


def sum_gradients(
    model: Linear,
    targets: Targets,
    scale: float,
    clipping: Clipping = Clipping(),
    grad_X: Array | None = None,
) -> tuple[float, Any, Any]:
    """The summed loss, and its gradients times `scale`; but no gradients if `clipping` asks for norms.

    Only whole products take rows that cannot be viewed as a matrix, or write a grad_X of any layout.
    """
    X, weights, bias, dtype = model
    rows = math.prod(X.shape[:-1]) if targets.weights is None else np.count_nonzero(targets.weights)
    is_plain = grad_X is None or (grad_X.ndim == 2 and grad_X.flags.carray and not is_sparse(X))
    if grad_X is not None and rows < math.prod(X.shape[:-1]):
        grad_X[...] = 0
    if not is_plain or X.ndim > 2 or suits_products(X, int(rows), weights.shape[1]):
        return sum_by_products(model, targets, scale, clipping, grad_X)
    layout, parameters = packed_for(is_sparse(X), weights, bias, dtype)
    gradient = aligned_zeros(layout.size, dtype) if clipping.norms is None else None
    loss = Block(X, layout, targets).sums_by_row(parameters, gradient, scale, clipping, grad_X).loss
    return (loss, None, None) if gradient is None else (loss, *unpack(layout, gradient))


def predict_rows(
    X: Any, weights: Array, bias: Array, dtype: np.dtype[Any], form: int | None, first_row: int | Array
) -> Array:
    """What `Block.predict` gives, for checked input."""
    rows, classes = X.shape[0], len(bias)
    if not suits_products(X, rows, classes):
        refuse_nan_model(weights, bias)
        layout, parameters = packed_for(is_sparse(X), weights, bias, dtype)
        return Block(X, layout, origin=first_row).predict(parameters, form)
    if rows <= ONE_BATCH and form is not None:  # cutting batches would take a third of the time
        result = np.empty((rows, classes), dtype)
        plausible = predict_batch(X, weights, bias, form, result)
    else:
        result, plausible = predict_by_products(Linear(X, weights, bias, dtype), form)
    # A NaN that is read reaches the scores. Sparse rows read few weights, and cannot wait for the rest.
    if not plausible or (type(X) is not np.ndarray and weights.size <= FEW_WEIGHTS):
        refuse_nan_model(weights, bias)
    if not plausible:
        refuse_non_finite(X, None, first_row)
    return result
