"""The public kernels that take a step: of gradient descent, or of Adam."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.update import (
    ADAM_EPSILON,
    ADAM_MEMORY,
    ADAM_MOMENTUM,
    Rule,
    Step,
    run_update,
)
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array


def _checked_gradient(parameters: Array, gradient: ArrayLike, name: str, gradient_name: str) -> Array:
    checks.writable(name, parameters, getattr(parameters, "shape", ()), None)
    gradient = checks.numbers(gradient_name, gradient)
    if gradient.shape != parameters.shape:
        checks.shaped(gradient_name, gradient, parameters.shape, f"that of {name}")
    return gradient.copy() if checks.overlap(parameters, gradient) else gradient


def _take_step(parameters: Array, gradient: Array, rule: Rule, learning_rate: float, number: int) -> None:
    """For checked arrays of any layout."""
    dtype, size, changed = parameters.dtype, parameters.size, (parameters, rule.velocity, rule.squares)
    run, team = run_update[dtype], team_for(size * costs.MEMORY_WORK)
    is_plain = gradient.dtype is dtype and gradient.flags.carray
    for each in changed:
        is_plain = is_plain and (each is None or each.flags.carray)
    if is_plain:  # arranging the arrays takes longer than a small step
        run(team, rule, (parameters, gradient, size, size, learning_rate, number))
        return
    needs: Any = "AF" if parameters.flags.fnc else "AC"
    flat = [None if each is None else np.require(each, dtype, needs) for each in changed]
    step = Step(flat[0], np.require(gradient, dtype, needs), size, size, learning_rate, number)
    run(team, rule._replace(velocity=flat[1], squares=flat[2]), step)
    for original, updated in zip(changed, flat, strict=True):
        if updated is not original:
            original[...] = updated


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

    Parameters
    ----------
    parameters : ndarray of float32 or float64
        Of any shape. It is changed.
    gradient : array_like
        Of the same shape.
    learning_rate : float
        The length of the step.
    weight_decay : float, default 0
        The strength of an L2 penalty.
    momentum : float, default 0
        The share of the velocity that is kept.
    velocity : ndarray, optional
        Like `parameters`, and changed too. For momentum, start it at zero and pass it at every step.

    Examples
    --------
    >>> parameters = np.array([1.0, 2.0])
    >>> fs.sgd_update(parameters, [1.0, -1.0], 0.5)
    >>> parameters
    array([0.5, 2.5])
    """
    gradient = _checked_gradient(parameters, gradient, "parameters", "gradient")
    shape, dtype = parameters.shape, parameters.dtype
    rate = checks.in_range("learning_rate", learning_rate, 0)
    decay = checks.in_range("weight_decay", weight_decay, 0)
    momentum = checks.in_range("momentum", momentum, 0, 1)
    if velocity is not None:
        checks.writable("velocity", velocity, shape, dtype, {"parameters": parameters, "gradient": gradient})
    elif momentum:
        raise ValueError("momentum needs a velocity. Pass velocity=np.zeros_like(parameters), and keep it.")
    _take_step(parameters, gradient, Rule(decay, momentum, velocity), rate, 1)


def adam_update(
    params: Array,
    grad: ArrayLike,
    learning_rate: float,
    first: Array,
    second: Array,
    step: int,
    *,
    betas: tuple[float, float] = (ADAM_MOMENTUM, ADAM_MEMORY),
    eps: float = ADAM_EPSILON,
    weight_decay: float = 0.0,
) -> None:
    """Take one step of Adam, in place. With a weight decay it is AdamW.

        first = β1 * first + (1 - β1) * grad
        second = β2 * second + (1 - β2) * grad²
        params -= learning_rate * (weight_decay * params + m / (√v + eps))

    Here m is first / (1 - β1 ** step), and v is second / (1 - β2 ** step).

    Parameters
    ----------
    params : ndarray of float32 or float64
        Of any shape. It is changed.
    grad : array_like
        Of the same shape.
    learning_rate : float
        About how far a step moves each parameter.
    first, second : ndarray
        The running means of the gradient and of its square. They are like `params`, and changed too. Start
        them at zero, and pass them at every step.
    step : int
        Counted from 1.
    betas : pair of float, default (0.9, 0.999)
        The share of each running mean that is kept.
    eps : float, default 1e-8
        Keeps the divisor above zero.
    weight_decay : float, default 0
        Shrinks the parameters directly, and is no part of the running means.

    Examples
    --------
    >>> params, first, second = np.array([1.0, 2.0]), np.zeros(2), np.zeros(2)
    >>> fs.adam_update(params, [3.0, -0.5], 0.1, first, second, 1)
    >>> params.round(6)
    array([0.9, 2.1])
    """
    grad = _checked_gradient(params, grad, "params", "grad")
    others = {"params": params, "grad": grad}
    checks.writable("first", first, params.shape, params.dtype, others)
    checks.writable("second", second, params.shape, params.dtype, others | {"first": first})
    if np.shape(betas) != (2,):
        raise ValueError(f"betas must be a pair of numbers, but is {betas!r}.")
    rule = Rule(
        momentum=checks.in_range("betas[0]", betas[0], 0, 1),
        memory=checks.in_range("betas[1]", betas[1], 0, 1),
        velocity=first,
        squares=second,
        epsilon=checks.in_range("eps", eps, float(np.finfo(params.dtype).tiny)),
        decoupled_decay=checks.in_range("weight_decay", weight_decay, 0),
    )
    rate = checks.in_range("learning_rate", learning_rate, 0)
    _take_step(params, grad, rule, rate, checks.whole_number("step", step, 1))
