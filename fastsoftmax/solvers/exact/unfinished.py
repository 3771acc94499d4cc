"""A proved bound for a fit that has ended early, wherever it stands."""

import math

import numpy as np

from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.base import Iterate
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.certificate import relative_gap
from fastsoftmax.solvers.exact.methods.newton_step import newton_step
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.solvers.exact.trace import Trace


def gap_at(last: Iterate, penalty: Penalty) -> float | None:
    """A copy takes Newton steps on what the penalty does not bound, until one proves a lower bound on f*."""
    objective = last.objective
    assert isinstance(objective, ScaledObjective)
    # Along unpenalised columns that may run away, a slope at the level of rounding can hide any fall.
    if not objective.bounds(penalty):
        return None
    if len(objective.huge_columns) or len(objective.shares) > plan.MOST_LISTED:
        return None
    objective = objective.relined(2) if objective.data.targets.sigmoid else objective
    model = objective.parameters_of(*last.objective.model_of(last.parameters))
    here, there = Point(objective, penalty, model), Point(objective, penalty, objective.zeros())
    here.measure()
    # A Newton step's model knows no groups, so under them it takes the bias alone.
    far = objective.far[: 0 if penalty.grouped else plan.most_far_columns(objective)]
    value, block = here.value, objective.whole_columns(np.sort(far))
    for _ in range(plan.PROVING_STEPS):
        moved, _, bound, doubt = newton_step(here, there, block, here.value, Trace())
        if bound < math.inf:
            return relative_gap(here.value, bound + doubt, value - here.value)
        if not moved:
            break
        here, there = there, here
    return None
