"""The public kernels for the gradient of the linear model: Xᵀ(P - T), and Σ (p - t) for the bias.

`drivers/gradient.py` shares out the rows, and `micro/tiles.py` has the arithmetic.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.routes import sum_gradients
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.support.arrays import Array


class _Problem(NamedTuple):
    """Checked input."""

    X: Any
    targets: Targets
    weights: Array
    bias: Array | None
    dtype: np.dtype[Any]


def _checked(
    X: Any,
    y: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None,
    sample_weight: Any,
    label_smoothing: float,
) -> _Problem:
    X, weights = checks.features(X), checks.numbers("weights", weights)
    rows, features = X.shape
    if weights.ndim != 2 or len(weights) != features:
        raise ValueError(
            f"weights has shape {weights.shape}, but X has {features} features: it must be ({features}, k)."
        )
    classes = weights.shape[1]
    if bias is not None:
        bias = checks.shaped("bias", checks.numbers("bias", bias), (classes,), "one entry for each class")
    targets = checks.targets(y, rows, classes, "weights", sample_weight, label_smoothing)
    return _Problem(X, targets, weights, bias, checks.common_dtype(X.dtype, weights.dtype))


def loss_and_gradient(
    X: Any,
    y: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> tuple[float, Array, Array | None]:
    """The cross-entropy of X @ weights + bias, and its gradients, from one pass over X.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (rows, features)
        The rows, which are read in place.
    y : array_like of shape (rows,) or (rows, classes)
        Class indices from 0, or targets that sum to 1 in each row.
    weights : array_like of shape (features, classes)
        The model's weights.
    bias : array_like of shape (classes,), or None
        The model's bias.
    sample_weight : array_like of shape (rows,), optional
        A factor on each row's loss. A row of weight 0 is as if deleted.
    label_smoothing : float, default 0
        The share of each target that is spread over all classes.
    reduction : {"mean", "sum"}, default "mean"
        "mean" divides by the sum of the sample weights.

    Returns
    -------
    loss : float
        The mean or the sum.
    grad_weights : ndarray of shape (features, classes)
        Xᵀ(P - T), scaled as the loss is.
    grad_bias : ndarray of shape (classes,), or None
        None if `bias` is.

    Examples
    --------
    >>> loss, grad_weights, grad_bias = fs.loss_and_gradient([[2.0]], [1], np.zeros((1, 2)), np.zeros(2))
    >>> print(round(loss, 4), grad_weights, grad_bias)
    0.6931 [[ 1. -1.]] [ 0.5 -0.5]
    """
    problem = _checked(X, y, weights, bias, sample_weight, label_smoothing)
    scale = checks.reduction_scale(reduction, ("mean", "sum"), problem.X.shape[0], problem.targets.weights)
    loss, grad_weights, grad_bias = sum_gradients(*problem, scale)
    return loss * scale, grad_weights, None if bias is None else grad_bias


def accumulate_gradient(
    X: Any,
    y: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None,
    grad_weights: Array,
    grad_bias: Array | None,
    *,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
) -> float:
    """Add every row's gradient into the given arrays.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (rows, features)
        The rows, which are read in place.
    y : array_like of shape (rows,) or (rows, classes)
        Class indices from 0, or targets that sum to 1 in each row.
    weights : array_like of shape (features, classes)
        The model's weights.
    bias : array_like of shape (classes,), or None
        The model's bias.
    grad_weights : ndarray of shape (features, classes)
        Each row's x (p - t)ᵀ is added to it.
    grad_bias : ndarray of shape (classes,), or None
        Each row's p - t is added to it.
    sample_weight : array_like of shape (rows,), optional
        A factor on each row's loss. A row of weight 0 is as if deleted.
    label_smoothing : float, default 0
        The share of each target that is spread over all classes.

    Returns
    -------
    float
        The summed loss.

    Examples
    --------
    >>> weights, total = np.zeros((1, 2)), np.zeros((1, 2))
    >>> for batch in ([[2.0]], [[4.0]]):
    ...     loss = fs.accumulate_gradient(batch, [1], weights, None, total, None)
    >>> total
    array([[ 3., -3.]])
    """
    problem = _checked(X, y, weights, bias, sample_weight, label_smoothing)
    shape, given = problem.weights.shape, {"X": X, "y": y, "weights": weights, "bias": bias}
    inputs = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
    checks.writable("grad_weights", grad_weights, shape, None, inputs)
    if grad_bias is not None:
        checks.writable("grad_bias", grad_bias, shape[1:], None, inputs | {"grad_weights": grad_weights})
    loss, *parts = sum_gradients(*problem, 1.0)
    for total, part in zip((grad_weights, grad_bias), parts, strict=True):
        if total is not None:
            total += part
    return loss
