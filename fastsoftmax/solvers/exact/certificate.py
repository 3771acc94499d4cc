"""The bound on how far a point is above the optimum. docs/exact.md derives it.

It needs probabilities q under which the parameters that have no penalty have no slope. Here they come from
a Newton step on the bias. Newton's methods and dual ascent bring their own, and call `bound_from`.
"""

import math

import numpy as np

from fastsoftmax.kernels.drivers.multiply import product
from fastsoftmax.kernels.fitting import penalty as compiled
from fastsoftmax.kernels.fitting.algebra import combine
from fastsoftmax.kernels.fitting.bias import run_bias_step
from fastsoftmax.kernels.fitting.penalty import FIGURES, OBJECTIVE, UNBOUNDED, Penalty, run_duality_gap
from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.hessian.matrix import pair_curvatures, rows_drawn_from
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array

# A lower bound on f* under this share of the objective is lost in rounding.
_LEAST_SHARE = 1e-12


def bound_from(
    objective: ScaledObjective,
    penalty: Penalty,
    value: float,
    parameters: Array,
    slopes: Array,
    divergence: float,
) -> float:
    """On f - f*, from the loss's slopes under q, which are overwritten. `value` is f.

    `divergence` bounds KL(q ‖ p), plus the terms of any weights that are passed as zeros.
    """
    point = compiled.Point(parameters, slopes, np.empty(FIGURES))
    objective.penalise(point, penalty, 0.0, 0.0)
    if point.figures[UNBOUNDED]:
        return math.inf
    point.figures[OBJECTIVE] = value
    return run_duality_gap[FLOAT64](objective.own_penalty(penalty), point.figures, divergence, 0.0, 0.0)


def rough_bound(here: Point, divergence: float = 0.0) -> float:
    """The bound that holds if some q, within this χ² of p, balances all that has no penalty.

    Such a q has nearly p's slopes, by Cauchy and Schwarz's inequality. With 0 the result is only a guide.
    """
    objective, blur, peak = here.objective, 0.0, 0.0
    if divergence:
        share, factors = divergence / (4 if objective.data.targets.sigmoid else 1), objective.per_feature(1.0)
        blurs = objective.spreads / factors
        blur, peak = share * float(blurs.sum()), math.sqrt(share * float((blurs / factors).max(initial=0.0)))
    return run_duality_gap[FLOAT64](objective.own_penalty(here.penalty), here.figures, divergence, blur, peak)


def bias_step(objective: ScaledObjective, pairs: Array, slopes: Array) -> tuple[Array, float, float]:
    """Newton's step from each pair's curvature; its χ²; and how far it moves one class against another."""
    step, present = np.zeros(len(pairs)), objective.shares > 0  # the others stay out, as at the infimum
    pairs, part = np.ascontiguousarray(pairs[present][:, present]), step[present]
    divergence, move = run_bias_step[FLOAT64](len(part), pairs, slopes[present], part)
    step[present] = part
    return step, divergence, move


def bound_after(here: Point, step: Array, divergence: float, solved: Support | None = None) -> float:
    """For the q that a step gives to first order. The step must be exact on the bias and on `solved`."""
    objective, weights, slopes = here.objective, here.parameters, here.objective.zeros()
    objective.hessian_product(here.parameters, step, slopes)
    combine(slopes, 1.0, slopes, 1.0, here.loss_slopes())
    if solved is not None:
        weights = aligned_copy(weights)
        weights[solved.places] = slopes[solved.places] = 0
    return bound_from(objective, here.penalty, here.value, weights, slopes, divergence)


def certify(here: Point, allowed: float, roots: Array | None = None) -> float:
    """A bound on f - f*, where every weight has a penalty. `roots` are the rows', if they are known."""
    objective, layout, is_sigmoid = here.objective, here.objective.layout, here.objective.data.targets.sigmoid
    if here.figures[UNBOUNDED]:  # a penalty factor has rounded to zero
        return math.inf
    if not objective.fit_bias:
        return rough_bound(here)
    slopes = layout.bias(here.gradient).astype(FLOAT64)
    slopes = np.array([-slopes[0], slopes[0]]) if is_sigmoid else slopes
    # First the cheap way: only some rows change their q, and the effect on the weights' slopes is bounded.
    share = rows_drawn_from(objective.rows, len(slopes) ** 2) / objective.rows if roots is None else 1.0
    pairs = (
        pair_curvatures(objective.data, here.parameters, share) if roots is None else product(roots, roots.T)
    )
    step, divergence, move = bias_step(objective, pairs, slopes)
    if move <= plan.PROVING_MOVE and (bound := rough_bound(here, divergence)) <= allowed:
        return bound
    if share < 1:
        step, divergence, move = bias_step(
            objective, pair_curvatures(objective.data, here.parameters, 1.0), slopes
        )
    if move > plan.PROVING_MOVE:
        return math.inf
    layout.bias(whole_step := objective.zeros())[:] = step[1] - step[0] if is_sigmoid else step
    return bound_after(here, whole_step, divergence)


def score_rounding(here: Point, parameters: Array, curvatures: Array) -> float:
    """About how much the objective is in doubt, where large terms of the scores swamp the rest."""
    return float(np.finfo(FLOAT64).eps * (abs(parameters) * np.sqrt(curvatures * here.value)).sum())


def relative_gap(value: float, bound: float, rounding: float) -> float | None:
    """A bound on (f - f*) / f* for a model whose objective is `rounding` above a point's with this bound."""
    least = value - bound
    return max(bound + rounding, 0.0) / least if least > _LEAST_SHARE * value else None
