"""The public kernels of a training step: the gradient of the linear model, and the update."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.kernels import checks
from fastsoftmax.kernels.blocks import Block
from fastsoftmax.kernels.few_rows import are_few, few_gradients, few_scores
from fastsoftmax.kernels.layout import Array, aligned_zeros, lay_out
from fastsoftmax.kernels.machine import policy
from fastsoftmax.kernels.machine.pool import team_for
from fastsoftmax.kernels.targets import Targets
from fastsoftmax.kernels.updates import Rule, Step, run_update


class _Problem(NamedTuple):
    """Checked input."""

    X: Any
    targets: Targets
    weights: Array
    bias: Array | None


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
    return _Problem(
        X, checks.targets(y, rows, classes, "weights", sample_weight, label_smoothing), weights, bias
    )


def _sums(problem: _Problem, scale: float) -> tuple[float, Array, Array]:
    """The summed loss, and its gradients times `scale`."""
    X, targets, weights, bias = problem
    dtype, shares = checks.common_dtype(X.dtype, weights.dtype), targets.weights
    count = X.shape[0] if shares is None else int(np.count_nonzero(shares))
    if are_few(X, count, weights.shape[1]):
        few, their_targets = X, targets
        if shares is not None and count < len(shares):
            used = np.flatnonzero(shares)
            few, their_targets = checks.features(X[used]), targets.of_rows(used)
        if (scores := few_scores(few, weights, bias, dtype)) is not None:
            return few_gradients(few, scores, their_targets, scale)
    layout = lay_out(X.shape[1], weights.shape[1], checks.is_sparse(X), dtype.itemsize)
    gradient = aligned_zeros(layout.size, dtype)
    loss = Block(X, layout, targets).sums(layout.pack(weights, bias, dtype), gradient, scale).loss
    grad_weights, grad_bias = layout.unpack(gradient)
    return loss, grad_weights, grad_bias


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
    loss, grad_weights, grad_bias = _sums(problem, scale)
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
    loss, *parts = _sums(problem, 1.0)
    for total, part in zip((grad_weights, grad_bias), parts, strict=True):
        if total is not None:
            total += part
    return loss


def sgd_update(
    parameters: Array,
    gradient: ArrayLike,
    learning_rate: float,
    *,
    weight_decay: float = 0.0,
    momentum: float = 0.0,
    velocity: Array | None = None,
) -> None:
    """Take one step of gradient descent, in place.

        direction = gradient + weight_decay * parameters
        velocity = direction = momentum * velocity + direction      (if there is a velocity)
        parameters -= learning_rate * direction

    The arrays have one shape. For momentum, start `velocity` at zero and pass it at every step.
    """
    checks.writable("parameters", parameters, np.shape(parameters), None)
    shape, dtype = parameters.shape, parameters.dtype
    gradient = checks.shaped("gradient", checks.numbers("gradient", gradient), shape, "that of parameters")
    if np.may_share_memory(parameters, gradient):
        gradient = gradient.copy()
    rate = checks.in_range("learning_rate", learning_rate, 0)
    decay = checks.in_range("weight_decay", weight_decay, 0)
    momentum = checks.in_range("momentum", momentum, 0, 1)
    if velocity is not None:
        checks.writable("velocity", velocity, shape, dtype, {"parameters": parameters, "gradient": gradient})
    elif momentum:
        raise ValueError("momentum needs a velocity. Pass velocity=np.zeros_like(parameters), and keep it.")
    needs: Any = "AF" if parameters.flags.fnc else "AC"
    given = [parameters, gradient, velocity]
    flat = [None if each is None else np.require(each, dtype, needs) for each in given]
    size = parameters.size
    step = Step(flat[0], flat[1], size, size, rate, 1)
    run_update[dtype](team_for(size * policy.MEMORY_WORK), Rule(decay, momentum, flat[2]), step)
    for original, updated in ((parameters, flat[0]), (velocity, flat[2])):
        if original is not None and updated is not original:
            original[...] = updated
