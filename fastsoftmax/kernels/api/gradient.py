"""The public kernels for the gradient of the linear model: Xᵀ(P - T), and Σ (p - t) for the bias.

`drivers/gradient.py` shares out the rows, and `micro/tiles.py` has the arithmetic.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.api.foreign import as_array, is_tensor
from fastsoftmax.kernels.api.reductions import by_row, reduction_scale
from fastsoftmax.kernels.drivers.batches import Linear
from fastsoftmax.kernels.drivers.routes import sum_gradients
from fastsoftmax.kernels.micro.clipping import Clipping
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.support.arrays import Array


class _Problem(NamedTuple):
    """Checked input."""

    model: Linear
    targets: Targets
    shape: tuple[int, ...]  # of X as it was given


def _as_matrix(array: Array) -> Array:
    """(rows, features) if a view can have that shape, or else the array as it is."""
    if array.ndim == 2:
        return array
    axes = [each for each in zip(array.shape[:-1], array.strides[:-1], strict=True) if each[0] > 1]
    has_gaps = any(outer[1] != inner[0] * inner[1] for outer, inner in itertools.pairwise(axes))
    return array if has_gaps and array.size else array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _checked(
    X: Any,
    y: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None,
    sample_weight: Any,
    ignore_index: int | None,
    label_smoothing: float,
) -> _Problem:
    X, weights = (
        checks.features(X) if is_sparse(X) else checks.stored("X", X),
        checks.numbers("weights", weights),
    )
    if X.ndim < 2 and X.shape != weights.shape[:1]:
        checks.features(X)
    shape = X.shape
    if weights.ndim != 2 or len(weights) != shape[-1]:
        raise ValueError(
            f"weights has shape {weights.shape}, but X has {shape[-1]} features: it must be ({shape[-1]}, k)."
        )
    classes = weights.shape[1]
    if bias is not None:
        bias = checks.shaped("bias", checks.numbers("bias", bias), (classes,), "one entry for each class")
    y, sample_weight = by_row("X", shape[:-1], classes, checks.numbers("y", y), sample_weight, ignore_index)
    targets = checks.targets(y, len(y), classes, "weights", sample_weight, label_smoothing)
    return _Problem(
        Linear(_as_matrix(X), weights, bias, checks.common_dtype(X.dtype, weights.dtype)), targets, shape
    )


def _measurable(model: Linear) -> Linear:
    """A sparse row's norm needs each of its columns once."""
    if not is_sparse(model.X):
        return model
    X = type(model.X)(model.X)  # it shares the arrays, but not what SciPy remembers about them
    if not X.has_canonical_format:
        X = X.astype(model.dtype)
        X.sum_duplicates()
    return model._replace(X=checks.features(X))


def _in_memory(**given: object) -> dict[str, Array]:
    """The inputs whose memory a result must not overlap."""
    held = {
        name: getattr(value, "data", None) if is_sparse(value) else value for name, value in given.items()
    }
    return {
        name: as_array(value)
        for name, value in held.items()
        if isinstance(value, np.ndarray) or is_tensor(value)
    }


def loss_and_gradient(
    X: Any,
    y: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    grad_X: Array | None = None,
) -> tuple[float, Array, Array | None]:
    """The cross-entropy of X @ weights + bias, and its gradients. It never holds all the scores.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (..., features)
        The rows, which are read in place.
    y : array_like of shape (...) or (..., classes)
        Class indices from 0, or targets that sum to 1 in each row.
    weights : array_like of shape (features, classes)
        The model's weights.
    bias : array_like of shape (classes,), or None
        The model's bias.
    sample_weight : array_like of shape (...), optional
        A factor on each row's loss. A row of weight 0 is as if deleted.
    ignore_index : int, optional
        Rows with this label are left out.
    label_smoothing : float, default 0
        The share of each target that is spread over all classes.
    reduction : {"mean", "sum"}, default "mean"
        "mean" divides by the sum of the sample weights.
    grad_X : ndarray, optional
        Is overwritten with the gradient in X, (P - T) weightsᵀ, scaled as the loss is. It has X's shape and
        the other gradients' dtype.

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
    model, targets, shape = _checked(X, y, weights, bias, sample_weight, ignore_index, label_smoothing)
    if grad_X is not None:
        inputs = _in_memory(X=X, y=y, weights=weights, bias=bias, sample_weight=sample_weight)
        checks.writable("grad_X", grad_X, shape, model.dtype, inputs)
        grad_X = _as_matrix(grad_X)
    rows, dropping = math.prod(shape[:-1]), ignore_index is not None
    scale = reduction_scale(reduction, ("mean", "sum"), rows, targets.weights, dropping, stacklevel=3)
    loss, grad_weights, grad_bias = sum_gradients(model, targets, scale, grad_X=grad_X)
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
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    clip: float | None = None,
) -> float:
    """Add every row's gradient into the given arrays.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (..., features)
        The rows, which are read in place.
    y : array_like of shape (...) or (..., classes)
        Class indices from 0, or targets that sum to 1 in each row.
    weights : array_like of shape (features, classes)
        The model's weights.
    bias : array_like of shape (classes,), or None
        The model's bias.
    grad_weights : ndarray of shape (features, classes)
        Each row's x (p - t)ᵀ is added to it.
    grad_bias : ndarray of shape (classes,), or None
        Each row's p - t is added to it.
    sample_weight : array_like of shape (...), optional
        A factor on each row's loss. A row of weight 0 is as if deleted.
    ignore_index : int, optional
        Rows with this label are left out.
    label_smoothing : float, default 0
        The share of each target that is spread over all classes.
    clip : float, optional
        A row's gradient whose norm is above this is scaled down to it. The norm counts weights and bias
        together, after the row's sample weight.

    Returns
    -------
    float
        The summed loss, which is not clipped.

    Examples
    --------
    >>> weights, total = np.zeros((1, 2)), np.zeros((1, 2))
    >>> for batch in ([[2.0]], [[4.0]]):
    ...     loss = fs.accumulate_gradient(batch, [1], weights, None, total, None)
    >>> total
    array([[ 3., -3.]])
    """
    model, targets, _ = _checked(X, y, weights, bias, sample_weight, ignore_index, label_smoothing)
    shape, inputs = (
        model.weights.shape,
        _in_memory(X=X, y=y, weights=weights, bias=bias, sample_weight=sample_weight),
    )
    checks.writable("grad_weights", grad_weights, shape, None, inputs)
    if grad_bias is not None:
        checks.writable("grad_bias", grad_bias, shape[1:], None, inputs | {"grad_weights": grad_weights})
    clipping = Clipping()
    if clip is not None:
        limit = checks.in_range("clip", clip, 0, ends="(]")
        model, clipping = (
            _measurable(model),
            Clipping(limit, float(bias is not None or grad_bias is not None)),
        )
    loss, *parts = sum_gradients(model, targets, 1.0, clipping)
    for total, part in zip((grad_weights, grad_bias), parts, strict=True):
        if total is not None:
            total += part
    return loss


def gradient_norms(
    X: Any,
    y: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Any:
    """The norm of each row's own gradient, √(‖x‖² + 1) ‖p - t‖, without forming that gradient.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (..., features)
        The rows, which are read in place.
    y : array_like of shape (...) or (..., classes)
        Class indices from 0, or targets that sum to 1 in each row.
    weights : array_like of shape (features, classes)
        The model's weights.
    bias : array_like of shape (classes,), or None
        The model's bias. With none, the norm has no 1.
    sample_weight : array_like of shape (...), optional
        A factor on each row's loss, and so on its norm.
    ignore_index : int, optional
        Rows with this label get 0.
    label_smoothing : float, default 0
        The share of each target that is spread over all classes.

    Returns
    -------
    ndarray of shape (...)
        The norms, over weights and bias together.

    Examples
    --------
    >>> fs.gradient_norms([[3.0, 4.0]], [1], np.zeros((2, 2))).round(4)
    array([3.5355])
    """
    model, targets, shape = _checked(X, y, weights, bias, sample_weight, ignore_index, label_smoothing)
    norms = np.zeros(math.prod(shape[:-1]), model.dtype)
    sum_gradients(_measurable(model), targets, 1.0, Clipping(math.inf, float(bias is not None), norms))
    return norms.reshape(shape[:-1])[()]
