"""The public cross-entropy of scores, and its gradient. Their options have PyTorch's meanings.

`drivers/softmax.py` shares out the rows, and `micro/cross_entropy.py` has the arithmetic.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.api.reductions import by_row, reduction_scale
from fastsoftmax.kernels.api.stacks import output_for, run_along
from fastsoftmax.kernels.drivers.softmax import run_cross_entropy
from fastsoftmax.kernels.operands.targets import Targets, targets_of, unit_of
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.support.arrays import Array, first_true

_REDUCTIONS = ("mean", "sum", "none")


class _Loss(NamedTuple):
    """Checked input. Targets have an entry for each row of z, in C order."""

    z: Array
    targets: Targets
    class_weights: Array | None  # unless they are in the rows' weights
    scale: float  # NaN for a mean over nothing
    reduced: bool

    def run(self, out: Array | None, losses: Array | None) -> None:
        z, targets, class_weights, scale, _ = self
        scale = 0.0 if math.isnan(scale) else scale
        run_along(run_cross_entropy, z, z.ndim - 1, out, losses, targets, class_weights, scale, False)

    def value(self, out: Array | None) -> Any:
        """The loss. Unless `out` is None, its gradient is written there."""
        z, scale, losses = self.z, self.scale, np.empty(self.z.shape[:-1], self.z.dtype)
        self.run(out, losses)
        if self.reduced:
            return z.dtype.type(np.add.reduce(losses, None, FLOAT64) * scale)
        return (losses if scale == 1 else (losses * np.float64(scale)).astype(z.dtype))[()]

    def output(self, out: Array | None) -> Array:
        return output_for(self.z, out, {"y": self.targets.soft.data, "sample_weight": self.targets.weights})


def _class_weights(class_weight: ArrayLike, classes: int) -> Array:
    weights = checks.numbers("class_weight", class_weight).astype(FLOAT64)
    checks.shaped("class_weight", weights, (classes,), "one weight for each class")
    c = first_true(~((weights >= 0) & (weights < math.inf)))
    if c is not None:
        raise ValueError(f"class_weight has {weights[c]} for class {c}, but must be finite and at least 0.")
    return weights


def _checked(
    z: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    class_weight: ArrayLike | None,
    ignore_index: int | None,
    label_smoothing: float,
    reduction: str,
) -> _Loss:
    z, y = checks.floats("z", z), checks.numbers("y", y)
    if not z.ndim:
        raise ValueError("z must have shape (..., classes), but is a single number.")
    y, sample_weight = by_row("z", z.shape[:-1], z.shape[-1], y, sample_weight, ignore_index)
    rows, classes = len(y), z.shape[-1]
    targets = checks.targets(y, rows, classes, "z", sample_weight, label_smoothing)
    counted, by_class, unit = targets.weights, None, 1.0  # a mean divides by the sum of what is counted
    if class_weight is not None:
        weights, labels = _class_weights(class_weight, classes), targets.labels
        if labels is not None:
            counted = weights[labels] if counted is None else weights[labels] * counted
        if labels is not None and not targets.smoothing:
            targets = targets_of(labels, None, counted, 0.0)
        else:
            unit = unit_of(weights)
            by_class = (weights / unit).astype(z.dtype)
    dropping = ignore_index is not None or class_weight is not None
    scale = reduction_scale(reduction, _REDUCTIONS, rows, counted, dropping, stacklevel=4)
    return _Loss(z, targets, by_class, scale * unit * targets.weight_unit, reduction != "none")


def cross_entropy(
    z: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """The loss logsumexp(z) - t·z of each row of scores z, for its target t.

    Parameters
    ----------
    z : array_like of shape (..., classes)
        Scores, or logits.
    y : array_like of shape (...) or (..., classes)
        Class indices from 0, or targets that sum to 1 in each row.
    sample_weight : array_like of shape (...), optional
        A factor on each row's loss. A row of weight 0 is as if deleted.
    class_weight : array_like of shape (classes,), optional
        A factor on each class's term.
    ignore_index : int, optional
        Rows with this label are left out.
    label_smoothing : float, default 0
        The share of each target that is spread over all classes.
    reduction : {"mean", "sum", "none"}, default "mean"
        "none" keeps every row's loss. "mean" divides by the sum of the sample weights, each times its
        label's class weight if y has labels.

    Returns
    -------
    loss : scalar, or ndarray of shape (...)
        An array if `reduction` is "none".

    Examples
    --------
    >>> fs.cross_entropy([[0.0, 0.0], [0.0, np.log(3)]], [0, 1], reduction="none").round(4)
    array([0.6931, 0.2877])
    """
    return _checked(z, y, sample_weight, class_weight, ignore_index, label_smoothing, reduction).value(None)


def cross_entropy_gradient(
    z: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    out: Array | None = None,
) -> Array:
    """The gradient of `cross_entropy` in the scores.

    Parameters
    ----------
    z : array_like of shape (..., classes)
        Scores, or logits.
    y : array_like of shape (...) or (..., classes)
        Class indices from 0, or targets that sum to 1 in each row.
    sample_weight : array_like of shape (...), optional
        A factor on each row's loss. A row of weight 0 is as if deleted.
    class_weight : array_like of shape (classes,), optional
        A factor on each class's term.
    ignore_index : int, optional
        Rows with this label are left out.
    label_smoothing : float, default 0
        The share of each target that is spread over all classes.
    reduction : {"mean", "sum", "none"}, default "mean"
        "none" keeps every row's loss. "mean" divides by the sum of the sample weights, each times its
        label's class weight if y has labels.
    out : ndarray, optional
        For the gradient. It has z's shape and the result's dtype, and may be z itself.

    Returns
    -------
    gradient : ndarray of shape (..., classes)
        softmax(z) - t, weighted and scaled as the loss is.

    Examples
    --------
    >>> fs.cross_entropy_gradient([[0.0, np.log(3)]], [1])
    array([[ 0.25, -0.25]])
    """
    loss = _checked(z, y, sample_weight, class_weight, ignore_index, label_smoothing, reduction)
    loss.run(out := loss.output(out), None)
    return out


def cross_entropy_and_gradient(
    z: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    out: Array | None = None,
) -> tuple[Any, Array]:
    """`cross_entropy` and `cross_entropy_gradient`, from one pass over the scores.

    Parameters
    ----------
    z : array_like of shape (..., classes)
        Scores, or logits.
    y : array_like of shape (...) or (..., classes)
        Class indices from 0, or targets that sum to 1 in each row.
    sample_weight : array_like of shape (...), optional
        A factor on each row's loss. A row of weight 0 is as if deleted.
    class_weight : array_like of shape (classes,), optional
        A factor on each class's term.
    ignore_index : int, optional
        Rows with this label are left out.
    label_smoothing : float, default 0
        The share of each target that is spread over all classes.
    reduction : {"mean", "sum", "none"}, default "mean"
        "none" keeps every row's loss. "mean" divides by the sum of the sample weights, each times its
        label's class weight if y has labels.
    out : ndarray, optional
        For the gradient. It has z's shape and the result's dtype, and may be z itself.

    Returns
    -------
    loss : scalar, or ndarray of shape (...)
        An array if `reduction` is "none".
    gradient : ndarray of shape (..., classes)
        softmax(z) - t, weighted and scaled as the loss is.

    Examples
    --------
    >>> loss, gradient = fs.cross_entropy_and_gradient([[0.0, 0.0]], [1])
    >>> print(loss.round(4), gradient)
    0.6931 [[ 0.5 -0.5]]
    """
    loss = _checked(z, y, sample_weight, class_weight, ignore_index, label_smoothing, reduction)
    out = loss.output(out)
    return loss.value(out), out
