"""Steps of gradient descent and of Adam."""

import math
from typing import Any

import numpy as np

from fastsoftmax.kernels.api.njit.arrays import (
    check_writable,
    compiled_form,
    copy_back,
    flat,
    has_shape,
    is_none,
    merged_helper,
    overlap,
    pointer_or_null,
    working_type,
)
from fastsoftmax.kernels.api.update import adam_update, sgd_update
from fastsoftmax.kernels.drivers.update import (
    ADAM_EPSILON,
    ADAM_MEMORY,
    ADAM_MOMENTUM,
    Rule,
    Step,
    run_update,
)
from fastsoftmax.kernels.runtime.pointers import null
from fastsoftmax.kernels.runtime.pool import ALONE
from fastsoftmax.kernels.simd.numba_arrays import keep_alive, pointer

_run_update = run_update.function


@merged_helper
def _take_step(
    parameters: Any, gradient: Any, first: Any, second: Any, learning_rate: float, number: int, settings: Any
) -> None:
    """`settings` has the decay, the momentum, and Adam's memory, epsilon and decoupled decay."""
    shape, dtype, (decay, momentum, memory, epsilon, decoupled) = parameters.shape, parameters.dtype, settings
    if not (has_shape(gradient, shape) and has_shape(first, shape) and has_shape(second, shape)):
        raise ValueError("The gradient and any running means must have the shape of the parameters.")
    if not (0 <= learning_rate < math.inf and 0 <= decay < math.inf and 0 <= decoupled < math.inf):
        raise ValueError("learning_rate and weight_decay must be finite and at least 0.")
    updated, direction = flat(parameters, dtype), flat(gradient, dtype)
    means, squares = flat(first, dtype), flat(second, dtype)
    if overlap(means, squares) or overlap(means, updated) or overlap(squares, updated):
        raise ValueError("A running mean overlaps another, or the parameters. Pass separate arrays.")
    is_shared = overlap(direction, updated) or overlap(direction, means) or overlap(direction, squares)
    slopes, size = direction.copy() if is_shared else direction, len(updated)
    state = pointer_or_null(means), pointer_or_null(squares)
    rule = Rule(decay, momentum, *state, 0.0, null(pointer(updated)), False, memory, epsilon, decoupled)
    _run_update(
        ALONE, rule, Step(pointer(updated), pointer(slopes), size, size, np.float64(learning_rate), number)
    )
    keep_alive(slopes)
    copy_back(parameters, updated)
    copy_back(first, means)
    copy_back(second, squares)


@compiled_form(sgd_update)
def _sgd_update(
    parameters: Any,
    gradient: Any,
    learning_rate: Any,
    weight_decay: Any = 0.0,
    momentum: Any = 0.0,
    velocity: Any = None,
) -> Any:
    check_writable("parameters", parameters)
    working_type("gradient", gradient, parameters.ndim)
    if has_velocity := not is_none(velocity):
        check_writable("velocity", velocity, parameters.ndim, working_type("parameters", parameters))

    def implementation(
        parameters: Any,
        gradient: Any,
        learning_rate: Any,
        weight_decay: Any = 0.0,
        momentum: Any = 0.0,
        velocity: Any = None,
    ) -> None:
        if not 0 <= momentum < 1 or (momentum > 0 and not has_velocity):
            raise ValueError("momentum must be at least 0 and below 1, and needs a velocity.")
        settings = np.float64(weight_decay), np.float64(momentum), 0.0, 0.0, 0.0
        _take_step(parameters, gradient, velocity, None, learning_rate, 1, settings)

    return implementation


@compiled_form(adam_update)
def _adam_update(
    params: Any,
    grad: Any,
    learning_rate: Any,
    first: Any,
    second: Any,
    step: Any,
    betas: Any = (ADAM_MOMENTUM, ADAM_MEMORY),
    eps: Any = ADAM_EPSILON,
    weight_decay: Any = 0.0,
) -> Any:
    check_writable("params", params)
    working_type("grad", grad, params.ndim)
    dtype = working_type("params", params)
    least = float(np.finfo(dtype).tiny)
    check_writable("first", first, params.ndim, dtype)
    check_writable("second", second, params.ndim, dtype)

    def implementation(
        params: Any,
        grad: Any,
        learning_rate: Any,
        first: Any,
        second: Any,
        step: Any,
        betas: Any = (ADAM_MOMENTUM, ADAM_MEMORY),
        eps: Any = ADAM_EPSILON,
        weight_decay: Any = 0.0,
    ) -> None:
        momentum, memory = betas
        if not (0 <= momentum < 1 and 0 <= memory < 1):
            raise ValueError("betas must be at least 0 and below 1.")
        if not least <= eps < math.inf:
            raise ValueError("eps must be finite and above 0.")
        if not step >= 1 or step != int(step):
            raise ValueError("step must be a whole number of at least 1.")
        settings = 0.0, np.float64(momentum), np.float64(memory), np.float64(eps), np.float64(weight_decay)
        _take_step(params, grad, first, second, learning_rate, np.int64(step), settings)

    return implementation
