"""The public kernels for the gradient of the linear model: Xᵀ(P - T), and Σ (p - t) for the bias.

`drivers/gradient.py` shares out the rows, and `micro/tiles.py` has the arithmetic.
"""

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
    """The cross-entropy of X @ weights + bias, and its gradients, in one pass over X.

    X is (rows, features), dense or sparse; weights is (features, classes); bias is (classes,) or None.
    y holds class indices (rows,) or targets (rows, classes). `reduction` is "mean" or "sum".
    Returns (loss, grad_weights, grad_bias); grad_bias is None if bias is.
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
    """Add every row's x (p - t)ᵀ into grad_weights and p - t into grad_bias. Return the summed loss.

    The other arguments are those of `loss_and_gradient`. bias and grad_bias may each be None.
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
