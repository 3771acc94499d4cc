"""Deciding, honestly, whether a point is within a given distance of the optimum's value."""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import combine, dot, team_of
from fastsoftmax.kernels.solver.l1 import run_pseudo_gradient
from fastsoftmax.objective import Objective
from fastsoftmax.solvers.curvature import Curvature
from fastsoftmax.solvers.orthant import descend_coordinates, suits_coordinates
from fastsoftmax.solvers.search import Point

MOST_STEPS = 400
# Curvature changes by at most e to the power of a score's move, so below this a quadratic model holds.
STEADY_MOVE = 0.7


class Verdict(NamedTuple):
    gap: float  # an estimate from above if `settled`, else from below
    settled: bool
    steady: bool  # whether the Newton step is short enough to trust the estimate


def penalty_bound(objective: Objective, gradient: Array) -> float:
    """The most that the objective can fall from a point with this gradient, given the L2 penalty's curvature.

    The bias has no penalty. Its gradient is charged as if moved onto the weights, and again under the small
    share of its first curvature that it surely keeps.
    """
    if not objective.l2:
        return math.inf
    weights = gradient[: objective.layout.bias_start]
    bound = dot(weights, weights) / objective.l2
    if objective.fit_bias:
        squares = np.square(objective.layout.bias(gradient), dtype=np.float64)
        bound += float(
            (squares * (objective.total_spread / objective.l2 + 1e4 / (objective.shares + 1e-12))).sum()
        )
    return bound / 2


def _least_eigenvalue(objective: Objective, curvature: Curvature) -> float:
    """What the preconditioned Hessian's eigenvalues are taken to exceed. Where steps are cheap, less."""
    if curvature.is_cheap:
        return 1e-10
    if not curvature.factors.blocks:
        return 1e-5 if objective.l1 else 1e-8
    return 1e-3 if curvature.factors.blocks > 1 else 1e-4


def _released(objective: Objective, curvature: Curvature, here: Point, step: Array) -> float:
    """How far the step would put weights that are held at zero out of balance, sized like a residual."""
    slopes, pull, x = objective.zeros(), objective.zeros(), here.parameters
    curvature.multiply(step, 0.0, slopes)
    combine(slopes, 1.0, slopes, 1.0, here.gradient)
    run_pseudo_gradient[x.dtype](team_of(x), objective.layout, objective.l1, x, slopes, pull)
    pull[(x != 0) | (here.steepest != 0)] = 0
    pull[objective.layout.bias_start :] = 0
    if not pull.any():
        return 0.0
    curvature.hold_still(x, pull)
    curvature.precondition(pull, slopes)
    return dot(pull, slopes)


def _examine_coordinates(
    objective: Objective, curvature: Curvature, here: Point, allowed: float, step: Array
) -> Verdict:
    """The fall that coordinate descent finds, once many more rounds like the last could not matter."""
    for rounds, (gap, last) in enumerate(descend_coordinates(objective, curvature, here, 0.0, step), 1):
        if gap <= allowed and gap + MOST_STEPS * last <= 2 * allowed and rounds > 2:
            return Verdict(gap + MOST_STEPS * last, True, curvature.sketch.largest_move(step) < STEADY_MOVE)
        if (gap > allowed and rounds * last <= 0.1 * gap) or rounds >= MOST_STEPS:
            break
    return Verdict(gap, False, False)


def examine(objective: Objective, curvature: Curvature, here: Point, allowed: float, step: Array) -> Verdict:
    """Estimate the gap by Newton's decrement on a fresh sketch, and leave the Newton step in `step`.

    Conjugate gradients approach the decrement from below. They run until it exceeds what is allowed, or their
    residual is too small to hide as much again.
    """
    curvature.refresh(here.parameters, here.figures.objective, 0.0, sparing=True)
    if suits_coordinates(objective, curvature):
        return _examine_coordinates(objective, curvature, here, allowed, step)
    if objective.l1:
        curvature.hold_still(here.parameters, here.steepest)
    target, least = objective.zeros(), _least_eigenvalue(objective, curvature)
    combine(target, -1.0, here.steepest)
    gap = hidden = 0.0
    for state in curvature.conjugate_gradients(target, 0.0, step):
        gap, hidden = state.energy / 2, state.size / (2 * least)
        if not objective.l1:
            hidden = min(hidden, penalty_bound(objective, state.residual))
        useful = state.steps * state.gain < 0.25 * state.energy and state.size < 0.06 * state.first_size
        if gap + hidden <= 2 * allowed >= 2 * gap or (gap > allowed and useful) or state.steps >= MOST_STEPS:
            break
    if not (gap <= allowed and gap + hidden <= 2 * allowed):
        return Verdict(gap, False, False)
    if objective.l1 and _released(objective, curvature, here, step) / (2 * least) > allowed:
        return Verdict(gap, False, False)
    return Verdict(gap + hidden, True, curvature.sketch.largest_move(step) < STEADY_MOVE)
