"""Bounds on how far a point is above the optimum, and an estimate for when no bound is affordable."""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.hessian.exact import Listed
from fastsoftmax.kernels.operands.layout import Array, aligned_copy
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.solver.algebra import combine, dot
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.l1 import descend_coordinates
from fastsoftmax.solvers.exact.point import Point


class Estimate(NamedTuple):
    gap: float  # an estimate from above if `small`, else from below
    small: bool
    steady: bool  # whether the Newton step is short enough to trust the estimate


def _unlisted(vector: Array, here: Point, listed: Listed) -> Array:
    """A copy without the listed parameters and the bias."""
    layout, rest = here.objective.layout, aligned_copy(vector)
    rest[listed.places(layout)] = rest[layout.bias_start :] = 0
    return rest


def unlisted_bound(there: Point, listed: Listed, error: float) -> float:
    """What the weights outside a list can add to the gap, from the gradient after a Newton step on the list.

    `error` is the step's largest move times the root of its curvature. See docs/exact.md.
    """
    objective, (_, l1, l2, _), layout = there.objective, there.penalty, there.objective.layout
    outside = np.bincount(listed.columns, minlength=layout.features + 1)[:-1] < layout.classes
    if not outside.any():
        return 0.0
    errors = schedule.SECOND_ORDER * error * np.sqrt(objective.spreads * outside)
    if l1 and not _unlisted(there.parameters, there, listed).any():
        rest = _unlisted(there.gradient, there, listed)
        slopes = (
            objective.feature_lengths(rest)
            if there.penalty.grouped
            else abs(layout.weights(rest)).max(axis=1)
        )
        if (slopes + errors <= objective.per_feature(l1)).all():
            return 0.0
    ridges = objective.per_feature(l2)
    if not ridges[outside].all():
        return math.inf
    squares = _over_ridge(there, _unlisted(there.pseudo_gradient, there, listed))
    return (math.sqrt(squares) + math.sqrt((np.square(errors[outside]) / ridges[outside]).sum())) ** 2 / 2


def _over_ridge(here: Point, slopes: Array) -> float:
    """Σ slope² / l2, over the weights that have an L2 part."""
    objective, weights = here.objective, slopes[: here.objective.layout.bias_start]
    if (factors := objective.factors) is None:
        return dot(weights, weights) / here.penalty.l2
    return (
        float((objective.feature_dots(slopes, slopes)[factors > 0] / factors[factors > 0]).sum())
        / here.penalty.l2
    )


def likely_bound(here: Point) -> float:
    """About what `unlisted_bound` would be after a step on the bias, and far or free columns. No proof."""
    if not here.penalty.l2:
        return math.inf
    objective, slopes = here.objective, here.pseudo_gradient
    if len(objective.far):
        slopes = aligned_copy(slopes)
        objective.layout.weights(slopes)[objective.far] = 0
    return _over_ridge(here, slopes) / 2


def _penalty_limit(curvature: Curvature, here: Point, residual: Array) -> float:
    """About the most that a residual can hide under the L2 penalty. The bias has only its own curvature."""
    objective = here.objective
    l2 = here.penalty.l2 * (1 if objective.factors is None else objective.factors.min(initial=1))
    weights, squares = (
        residual[: objective.layout.bias_start],
        np.square(objective.layout.bias(residual), dtype=FLOAT64),
    )
    by_class = objective.total_spread / l2 + 1 / np.maximum(
        curvature.hessian.by_class, schedule.LEAST_CURVATURE
    )
    return (dot(weights, weights) / l2 + float((squares * by_class)[objective.shares > 0].sum())) / 2


def _is_steady(curvature: Curvature, here: Point, step: Array) -> bool:
    """Whether the sample's curvature lasts over a step. With no penalty, every row's must."""
    if not curvature.hessian.largest_move(step) < schedule.STEADY_MOVE:
        return False
    return (
        here.objective.bounds(here.penalty)
        or here.objective.largest_move(here.parameters, step) < schedule.STEADY_MOVE
    )


def _released(curvature: Curvature, here: Point, step: Array) -> float:
    """How far the step would put weights that are fixed at zero out of balance, sized like a residual."""
    slopes, pull, x = here.objective.zeros(), here.objective.zeros(), here.parameters
    curvature.multiply(0.0, step, slopes)
    combine(slopes, 1.0, slopes, 1.0, here.gradient)
    here.shortest_subgradient(slopes, pull)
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
                _is_steady(curvature, here, step),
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
        curvature.settle_at(here)
    target, least = here.objective.zeros(), curvature.budget.least_eigenvalue
    combine(target, -1.0, here.pseudo_gradient)
    gap = hidden = 0.0
    for state in curvature.solving(0.0, target, step):
        gap, hidden = state.energy / 2, state.size / (2 * least)
        if here.objective.bounds(here.penalty) and not here.penalty.l1:
            hidden = min(hidden, _penalty_limit(curvature, here, state.residual))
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
    return Estimate(gap + hidden, True, _is_steady(curvature, here, step))
