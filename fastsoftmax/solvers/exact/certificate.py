"""Bounds on how far a point is above the optimum. docs/exact.md derives them."""

import math

import numpy as np

from fastsoftmax.kernels.fitting.algebra import combine, dot
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.hessian.exact import Listed
from fastsoftmax.problem.objective import Objective, Penalty
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array

# A lower bound on f* under this share of the objective is lost in rounding.
_LEAST_SHARE = 1e-12


def _sizes(values: Array, grouped: bool) -> Array:
    return np.sqrt(np.einsum("jc,jc->j", values, values))[:, None] if grouped else abs(values)


def duality_gap(
    objective: Objective, penalty: Penalty, value: float, weights: Array, slopes: Array, rest: float
) -> float:
    """A bound on f - f*, from the loss's slopes under some probabilities q. Both are (features, classes).

    `value` is f. `rest` bounds KL(q ‖ p), plus the terms of any parameters that are passed as zeros.
    """
    weights, slopes = weights.astype(FLOAT64, copy=False), slopes.astype(FLOAT64, copy=False)
    l1, l2 = objective.per_feature(penalty.l1), objective.per_feature(penalty.l2)
    cost = float(np.einsum("j,jc,jc->", l2, weights, weights)) / 2
    if penalty.l1:
        cost += float(np.einsum("j,jc->", l1, _sizes(weights, penalty.grouped)))
    tangent, sizes = float(np.einsum("jc,jc->", slopes, weights)), _sizes(slopes, penalty.grouped)
    steep = sizes > l1[:, None]
    sizes = sizes[steep]
    l1, l2 = (np.broadcast_to(each[:, None], steep.shape)[steep] for each in (l1, l2))

    def gap(share: float, conjugate: float) -> float:
        """For the probabilities t + share * (q - t)."""
        return (1 - share) * (value - cost) + share * (rest + tangent) + cost + conjugate

    best = gap(float(np.min(l1 / sizes, initial=1.0)), 0.0)
    if len(sizes) and l2.all():
        conjugate = float((np.square(sizes - l1) / l2).sum()) / 2
        share = min(max((value - cost - rest - tangent) / (2 * conjugate + 1e-300), 0.0), 1.0)
        # The conjugate at share × slopes is at most share² times that at the slopes.
        best = min(best, gap(share, share**2 * conjugate), gap(1.0, conjugate))
    return max(best, 0.0) if math.isfinite(best + tangent) else math.inf


def _unlisted(here: Point, vector: Array, listed: Listed) -> Array:
    """The weights of a copy, with zeros for the listed ones."""
    layout, rest = here.objective.layout, aligned_copy(vector)
    rest[listed.places(layout)] = 0
    return layout.weights(rest)


def bound_beside(here: Point, listed: Listed, step: Array, decrease: float) -> float:
    """A bound on f - f*, from an exact Newton step on some parameters and the decrease it gives."""
    objective, layout = here.objective, here.objective.layout
    if len(listed.columns) == (layout.features + objective.fit_bias) * layout.classes:
        return decrease
    objective.hessian_product(here.parameters, step, slopes := objective.zeros())
    combine(slopes, 1.0, slopes, 1.0, here.loss_slopes())
    weights, slopes = (_unlisted(here, each, listed) for each in (here.parameters, slopes))
    return duality_gap(objective, here.penalty, here.value, weights, slopes, decrease)


def likely_bound(here: Point, listed: Listed) -> float:
    """About what `bound_beside` would be, once the listed parameters have nothing left to give. No proof."""
    if here.penalty.l1 or here.objective.factors is not None:
        weights, slopes = (_unlisted(here, each, listed) for each in (here.parameters, here.loss_slopes()))
        return duality_gap(here.objective, here.penalty, here.value, weights, slopes, 0.0)
    slopes = here.gradient[: here.objective.layout.bias_start]
    return dot(slopes, slopes) / (2 * here.penalty.l2) if here.penalty.l2 else math.inf


def score_rounding(here: Point, parameters: Array, curvatures: Array) -> float:
    """About how much the objective is in doubt, where large terms of the scores swamp the rest."""
    return float(np.finfo(FLOAT64).eps * (abs(parameters) * np.sqrt(curvatures * here.value)).sum())


def relative_gap(value: float, bound: float, rounding: float) -> float | None:
    """A bound on (f - f*) / f* for a model whose objective is `rounding` above a point's with this bound."""
    least = value - bound
    return max(bound + rounding, 0.0) / least if least > _LEAST_SHARE * value else None
