"""The public kernel that takes a step of gradient descent."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.update import Rule, Step, run_update
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array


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
    run_update[dtype](team_for(size * costs.MEMORY_WORK), Rule(decay, momentum, flat[2]), step)
    for original, updated in ((parameters, flat[0]), (velocity, flat[2])):
        if original is not None and updated is not original:
            original[...] = updated
