"""Projected Newton directions, for L1 is smooth only while no weight changes sign (Bertsekas, 1982)."""

import numpy as np

from fastsoftmax.kernels.fitting.algebra import combine, dot
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array


def newton_step(curvature: Curvature, here: Point, damping: float, direction: Array) -> None:
    """Find a Newton step that takes no weight past zero."""
    curvature.settle_at(here)
    downhill = here.objective.zeros()
    combine(downhill, -1.0, here.pseudo_gradient)
    curvature.solve(damping, downhill, direction)
    keep_signs(curvature, here, damping, direction)


def _first_crossing(here: Point, step: Array, direction: Array, crossing: Array) -> float:
    """How far the direction goes on from a step before one of these weights, or its group, reaches zero."""
    if not here.penalty.grouped:
        return float(np.min(-(here.parameters[crossing] + step[crossing]) / direction[crossing], initial=1.0))
    dots, units = here.objective.feature_dots, here.sides.units
    lengths, rates = here.sides.lengths + dots(step, units), dots(direction, units)
    return float(np.min(-lengths[rates < 0] / rates[rates < 0], initial=1.0))


def keep_signs(curvature: Curvature, here: Point, damping: float, direction: Array) -> None:
    """Turn a Newton direction into a step that takes no weight past zero.

    Merely stopping weights at zero spoils a step wherever features are correlated. So each round moves as
    far as the quadratic model allows, pins the weights that have reached zero, and solves for the rest again.
    """
    x, cheap = here.parameters, curvature.budget.is_cheap
    step, trial, reached, product, slopes = (here.objective.zeros() for _ in range(5))
    lowest = 0.0
    for rounds_left in reversed(range(schedule.MOST_CHEAP_ROUNDS if cheap else schedule.MOST_ROUNDS)):
        combine(trial, 1.0, step, 1.0, direction)
        here.advance(1.0, trial, reached)
        crossing = np.flatnonzero((reached == 0) & (direction != 0))
        # Up to the first crossing the model is sure to fall.
        safe = _first_crossing(here, step, direction, crossing)
        lengths = [length for length in schedule.ORTHANT_LENGTHS if length > safe]
        for length in [*lengths, max(safe, 0.0) * schedule.PAST_ZERO]:
            combine(trial, 1.0, step, min(length, 1.0), direction)
            here.advance(1.0, trial, reached)
            combine(trial, 1.0, reached, -1.0, x)
            curvature.multiply(damping, trial, product)
            change = dot(trial, here.pseudo_gradient) + dot(trial, product) / 2
            if change < lowest:
                break
        step, trial, lowest = trial, step, min(change, lowest)
        if not len(crossing) or not rounds_left:
            break
        # A weight at zero that the direction takes downhill is still free.
        combine(trial, 1.0, direction)
        trial[crossing] = 0
        curvature.restrict(reached, trial)
        combine(slopes, -1.0, product, -1.0, here.pseudo_gradient)
        curvature.solve(damping, slopes, direction)
    direction[:] = step
