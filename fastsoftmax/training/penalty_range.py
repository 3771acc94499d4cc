"""The values of C over which a path is worth fitting, from the null model's slopes."""

import math

import numpy as np

from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.problem.objective import Objective
from fastsoftmax.problem.scaled_objective import ScaledObjective, refine, survey
from fastsoftmax.solvers.base import Names, Task
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.support.arrays import Array

COUNT = 50
# The first C is this much short of where a weight enters, so that rounding leaves its model empty.
_MARGIN = 1 + 1e-6
# The last L1 strength is this share of the first: with no more rows than features, and with more.
_WIDE_SHARE, _TALL_SHARE = 1e-2, 1e-3
# The first L2 strength is this many times the curvature along the gradient, and the last this share of it.
_FIRST_RIDGE, _LAST_RIDGE = 10, 1e-3
# With more rows than features, it is also this share of what holds back the feature at the lowest quartile.
# That reaches the columns of small scale in a table.
_QUARTILE_SHARE = 0.1
_NO_PENALTY = Penalty(math.inf, 0.0, 0.0)


def _null_point(objective: ScaledObjective, names: Names) -> Array:
    """The optimum over the bias and the features that have no penalty."""
    start, factors = objective.zeros(), objective.per_feature(1.0)
    objective.prepare_start(start, _NO_PENALTY)
    if objective.data.targets.offsets is None and factors.all():
        return start
    # No slope can exceed the root of its feature's spread.
    l1 = 2 * float((np.sqrt(objective.spreads)[factors > 0] / factors[factors > 0]).max(initial=0.0))
    solver = Exact(tol=1e-14)
    *_, last = solver._minimise(
        Task(objective, Penalty(0.0, l1, 0.0), start, {}, solver._begin_path(), names)
    )
    return aligned_copy(objective.adopt(*last[:2]))


def _curvature_along(objective: ScaledObjective, point: Array, gradient: Array, direction: Array) -> float:
    """By a difference of gradients, over a step that moves a typical score by about 1e-4."""
    reach = math.sqrt(float((objective.feature_dots(direction, direction) * objective.spreads).sum()))
    step, moved = direction * (1e-4 / reach), objective.zeros()
    objective.measure(aligned_copy(point + step), _NO_PENALTY, moved)
    return float(
        ((moved - gradient) * step).sum()
        / (objective.feature_dots(step, step) * objective.per_feature(1.0)).sum()
    )


def ends(given: Objective, l1_ratio: float, grouped: bool, names: Names) -> tuple[float, float]:
    """The least and the greatest C."""
    objective = refine(given if isinstance(given, ScaledObjective) else survey(given))
    objective = objective.relined(2) if objective.data.targets.sigmoid else objective
    (features, classes, *_), factors = objective.layout, objective.per_feature(1.0)
    unit, gradient = objective.penalty(1.0, l1_ratio, grouped), objective.zeros()
    if not (factors.any() and unit.strength):
        raise ValueError("No feature has a penalty, so there is no path to find. Use train.")
    objective.measure(point := _null_point(objective, names), _NO_PENALTY, gradient)
    inverses = np.divide(1, factors, out=np.zeros(features), where=factors > 0)
    slopes = (
        objective.feature_lengths(gradient)
        if unit.grouped
        else abs(objective.layout.weights(gradient)).max(axis=1)
    )
    useful = (slopes > 1e-13 * np.sqrt(objective.spreads)) & (objective.spreads > 0) & (factors > 0)
    if not useful.any():
        raise ValueError(
            "No penalised feature says anything of y, so every C gives the same model. Use train."
        )
    if unit.l1:
        holds = (slopes * inverses)[useful]  # the strength that keeps each feature out
        first = _MARGIN * holds.max()
        last = first * (_WIDE_SHARE if objective.rows <= features else _TALL_SHARE)
    else:
        direction = objective.zeros()
        objective.feature_combine(direction, inverses, gradient, 0 * inverses, gradient)
        holds = (objective.first_curvatures.mean() * objective.spreads * inverses)[useful] / classes
        curvature = max(_curvature_along(objective, point, gradient, direction), 1e-6 * holds.max())
        first, last = _FIRST_RIDGE * curvature, _LAST_RIDGE * curvature
    if objective.rows > features:
        last = min(last, _QUARTILE_SHARE * float(np.quantile(holds, 0.25)))
    strength = unit.l1 or unit.l2
    return strength / first, strength / last
