"""One step of gradient descent or Adam on a vector of parameters."""

from typing import NamedTuple

from fastsoftmax.kernels.runtime.compiler import Floats, Vector, entry, inlined
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.elementary import least_normal, negligible, soft_threshold
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    fma,
    lanes,
    load,
    magnitude,
    minimum,
    rarely,
    splat,
    sqrt,
    store,
    where,
)

TASK_SIZE = 1 << 14
ADAM_MOMENTUM, ADAM_MEMORY, ADAM_EPSILON = 0.9, 0.999, 1e-8
# The decay of a damped step takes at most this share of a weight. Past 1 it would overshoot zero.
MOST_DECAY = 0.5


class Rule(NamedTuple):
    """How gradients become steps. With `squares` it is Adam; with `velocity` alone, momentum."""

    decay: float = 0.0
    momentum: float = 0.0
    velocity: Floats = None
    squares: Floats = None
    l1: float = 0.0  # after its step, a weight moves this many step sizes towards zero
    factors: Floats = None  # on the decay and l1 of each parameter
    damped: bool = False  # shorten the steps of weights whose learning_rate × decay exceeds MOST_DECAY
    memory: float = ADAM_MEMORY  # the share of the squares that is kept
    epsilon: float = ADAM_EPSILON
    decoupled_decay: float = 0.0  # as in AdamW: it shrinks the parameters, and is no part of the gradient


class Step(NamedTuple):
    parameters: Floats
    gradient: Floats
    size: int
    penalised: int  # the first this many parameters decay: all of them, or a whole number of vectors
    learning_rate: float
    number: int  # counted from 1; Adam corrects its early averages by it


@inlined
def _keep(average: Floats, value: Vector, least: Vector, count: int) -> None:
    """Store a running average, which must not fade into the slow subnormal range."""
    store(average, where(magnitude(value) < least, 0.0, value), count)


@inlined
def _damping(decay: Vector, pace: Vector, learning_rate: float) -> Vector:
    """The share of its step that each weight takes. The loss and the penalty keep their balance."""
    return where(decay * learning_rate > MOST_DECAY, minimum(MOST_DECAY / (decay * pace), 1.0), 1.0)


@parallel
def _update_piece(task: int, worker: int, rule: Rule, step: Step) -> None:
    rate, width, spread_scale = step.learning_rate, lanes(step.gradient), 1.0
    if present(rule.squares):
        rate /= 1 - rule.momentum ** float(step.number)
        spread_scale /= sqrt(1 - rule.memory ** float(step.number))
    damped = rule.damped and (present(rule.factors) or step.learning_rate * rule.decay > MOST_DECAY)
    for v in range(ceil_div(minimum(TASK_SIZE, step.size - task * TASK_SIZE), width)):
        j = task * TASK_SIZE + v * width
        left, pace = step.size - j, splat(step.gradient, step.learning_rate)
        parameters, direction = load(step.parameters + j, left), load(step.gradient + j, left)
        factors = load(rule.factors + j, left) if rarely(present(rule.factors)) else splat(pace, 1.0)
        if rule.decay and j < step.penalised:
            direction = fma(parameters, factors * rule.decay, direction)
        if present(rule.squares):
            square = fma(
                load(rule.squares + j, left), rule.memory, direction * (direction * (1 - rule.memory))
            )
            mean = fma(load(rule.velocity + j, left), rule.momentum, direction * (1 - rule.momentum))
            _keep(rule.squares + j, square, least_normal(square), left)
            _keep(rule.velocity + j, mean, least_normal(mean), left)
            spread = fma(sqrt(square), spread_scale, rule.epsilon)
            direction, pace = mean / spread, pace / spread
        elif present(rule.velocity):
            direction = fma(load(rule.velocity + j, left), rule.momentum, direction)
            _keep(rule.velocity + j, direction, negligible(direction), left)
        if rarely(damped) and j < step.penalised:
            share = _damping(factors * rule.decay, pace, step.learning_rate)
            direction, pace = direction * share, pace * share
        if rule.decoupled_decay:
            parameters = fma(parameters, -step.learning_rate * rule.decoupled_decay, parameters)
        parameters = fma(direction, -rate, parameters)
        if rarely(rule.l1 != 0) and j < step.penalised:
            # Momentum lengthens a steady step, and the penalty's pull has to match it.
            pull = rule.l1 if present(rule.squares) else rule.l1 / (1 - rule.momentum)
            parameters = soft_threshold(parameters, pace * pull * factors)
        store(step.parameters + j, parameters, left)


@entry
def run_update(team: int, rule: Rule, step: Step) -> None:
    _update_piece(team, ceil_div(step.size, TASK_SIZE), rule, step)
