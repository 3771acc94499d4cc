"""Deciding, honestly, whether a point is within a given distance of the optimum's value."""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import combine, dot, team_of
from fastsoftmax.kernels.solver.l1 import run_pseudo_gradient
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.l1 import descend_coordinates
from fastsoftmax.solvers.exact.point import Point


class Estimate(NamedTuple):
    gap: float  # an estimate from above if `small`, else from below
    small: bool
    steady: bool  # whether the Newton step is short enough to trust the estimate


def penalty_bound(here: Point, gradient: Array) -> float:
    """The most that the objective can fall from a point with this gradient, given the L2 penalty's curvature.

    The bias has no penalty. Its gradient is charged as if moved onto the weights, and again under the small
    share of its first curvature that it surely keeps.
    """
    if not here.penalty.l2:
        return math.inf
    weights = gradient[: here.objective.layout.bias_start]
    bound = dot(weights, weights) / here.penalty.l2
    if here.objective.fit_bias:
        squares = np.square(here.objective.layout.bias(gradient), dtype=np.float64)
        bound += float(
            (
                squares
                * (
                    here.objective.total_spread / here.penalty.l2
                    + schedule.BIAS_FADING / (here.objective.shares + 1e-12)
                )
            ).sum()
        )
    return bound / 2


def _released(curvature: Curvature, here: Point, step: Array) -> float:
    """How far the step would put weights that are fixed at zero out of balance, sized like a residual."""
    slopes, pull, x = here.objective.zeros(), here.objective.zeros(), here.parameters
    curvature.multiply(0.0, step, slopes)
    combine(slopes, 1.0, slopes, 1.0, here.gradient)
    run_pseudo_gradient[x.dtype](team_of(x), here.objective.layout, here.penalty.l1, x, slopes, pull)
    pull[(x != 0) | (here.pseudo_gradient != 0)] = 0
    pull[here.objective.layout.bias_start :] = 0
    if not pull.any():
        return 0.0
    curvature.restrict(x, pull)
    curvature.precondition(pull, slopes)
    return dot(pull, slopes)


def _estimate_by_coordinates(curvature: Curvature, here: Point, allowed: float, step: Array) -> Estimate:
    """The fall that coordinate descent finds, once many more rounds like the last could not matter."""
    for rounds, (gap, last) in enumerate(descend_coordinates(curvature, here, 0.0, step), 1):
        if gap <= allowed and gap + schedule.MOST_ESTIMATE_STEPS * last <= 2 * allowed and rounds > 2:
            return Estimate(
                gap + schedule.MOST_ESTIMATE_STEPS * last,
                True,
                curvature.hessian.largest_move(step) < schedule.STEADY_MOVE,
            )
        if (
            gap > allowed and rounds * last <= schedule.DIMINISHED * gap
        ) or rounds >= schedule.MOST_ESTIMATE_STEPS:
            break
    return Estimate(gap, False, False)


def estimate_gap(curvature: Curvature, here: Point, allowed: float, step: Array) -> Estimate:
    """Estimate the gap by Newton's decrement on a fresh sample, and leave the Newton step in `step`.

    Conjugate gradients approach the decrement from below. They run until it exceeds what is allowed, or their
    residual is too small to hide as much again.
    """
    curvature.refresh(here, 0.0, sparing=True)
    if curvature.budget.suits_coordinates:
        return _estimate_by_coordinates(curvature, here, allowed, step)
    if here.penalty.l1:
        curvature.restrict(here.parameters, here.pseudo_gradient)
    target, least = here.objective.zeros(), curvature.budget.least_eigenvalue
    combine(target, -1.0, here.pseudo_gradient)
    gap = hidden = 0.0
    for state in curvature.solving(0.0, target, step):
        gap, hidden = state.energy / 2, state.size / (2 * least)
        if not here.penalty.l1:
            hidden = min(hidden, penalty_bound(here, state.residual))
        useful = schedule.is_useful(state)
        if (
            gap + hidden <= 2 * allowed >= 2 * gap
            or (gap > allowed and useful)
            or state.steps >= schedule.MOST_ESTIMATE_STEPS
        ):
            break
    if not (gap <= allowed and gap + hidden <= 2 * allowed):
        return Estimate(gap, False, False)
    if here.penalty.l1 and _released(curvature, here, step) / (2 * least) > allowed:
        return Estimate(gap, False, False)
    return Estimate(gap + hidden, True, curvature.hessian.largest_move(step) < schedule.STEADY_MOVE)
