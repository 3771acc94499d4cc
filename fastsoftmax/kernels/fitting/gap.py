"""A duality gap: a proved bound on how far a site is above the optimum. docs/exact.md derives it."""

import math

from fastsoftmax.kernels.fitting.pairs import Candidates, find_roots, total_pairs
from fastsoftmax.kernels.fitting.sites import (
    BIAS_CURVATURE,
    BIAS_GAP,
    MEAN_LOSS,
    NORM,
    OBJECTIVE,
    PRODUCT,
    SLOPE_SQUARES,
    STEEPEST,
    Fitting,
    Site,
    StepRules,
    measure,
)
from fastsoftmax.kernels.runtime.compiler import Doubles, inlined, serial
from fastsoftmax.kernels.simd.vectors import allocate, magnitude, maximum, minimum, release, sqrt


@serial
def duality_gap(fitting: Fitting, figures: Doubles, bias_gap: float) -> float:
    """`bias_gap` is the χ² of a change of the probabilities that balances the bias's gradient."""
    blur = bias_gap / 4 if fitting.targets.sigmoid else bias_gap
    if fitting.l2:
        slopes = sqrt(figures[SLOPE_SQUARES]) + sqrt(blur * fitting.total_spread)
        return bias_gap + slopes * slopes / (2 * fitting.l2)
    error = sqrt(blur * fitting.most_spread)
    kept = minimum(1.0, fitting.l1 / (figures[STEEPEST] + error))
    slack = fitting.l1 * figures[NORM] + kept * (figures[PRODUCT] + error * figures[NORM])
    return bias_gap + (1 - kept) * figures[MEAN_LOSS] + slack


@inlined
def _eliminate(totals: Doubles, classes: int) -> None:
    """Factorise a Laplacian in place without subtraction (Grassmann, Taksar and Heyman, 1985)."""
    for c in range(classes - 1):
        line, pivot = totals + c * classes, 0.0
        for k in range(c + 1, classes):
            pivot += line[k]
        line[c] = pivot
        for k in range(c + 1, classes):
            for m in range(k + 1, classes):
                totals[k * classes + m] += line[k] / pivot * line[m]


@serial
def _bias_step(
    fitting: Fitting, site: Site, totals: Doubles, classes: int, step: Doubles
) -> tuple[float, float]:
    """Newton's step on the bias, with the last class's fixed. Return its χ², and a bound on its range."""
    squares, reach = 0.0, 0.0
    for c in range(classes - 1):
        step[c] = -site.gradient[fitting.rows.layout.bias_start + c]
    step[classes - 1] = 0.0
    for c in range(classes - 1):
        line = totals + c * classes
        squares, reach = squares + step[c] * step[c] / line[c], reach + magnitude(step[c]) / line[c]
        step[c] /= line[c]
        for k in range(c + 1, classes - 1):
            step[k] += line[k] * step[c]
    for back in range(classes - 1):
        c = classes - 2 - back
        for k in range(c + 1, classes):
            step[c] += totals[c * classes + k] / totals[c * classes + c] * step[k]
    return squares, reach


@serial
def prove(
    team: int, fitting: Fitting, candidates: Candidates, rules: StepRules, allowed: float, site: Site
) -> float:
    """The gap over the objective. It is proved if at most what is allowed, and otherwise only a guide.

    If the bias alone stands in the way, it takes a Newton step.
    """
    figures = site.figures
    gap = duality_gap(fitting, figures, 0.0) / figures[OBJECTIVE]
    if not fitting.fit_bias:
        figures[BIAS_GAP] = 0.0
    if not (gap <= allowed and fitting.fit_bias):
        return gap
    classes = maximum(fitting.rows.layout.classes, 2)
    totals = allocate(figures, classes * (classes + 1))
    step, share, totals[1] = totals + classes * classes, 1.0, figures[BIAS_CURVATURE]
    if not fitting.targets.sigmoid:
        roots, share = find_roots(team, fitting, candidates, site.parameters), candidates.share
        total_pairs(team, roots, totals)
        release(roots.lines)
    _eliminate(totals, classes)
    squares, reach = _bias_step(fitting, site, totals, classes, step)
    if reach <= rules.proving_move and duality_gap(fitting, figures, squares) > allowed * figures[OBJECTIVE]:
        for c in range(classes - 1):
            site.parameters[fitting.rows.layout.bias_start + c] += step[c] * share
        measure(team, fitting, site)
        faded = 1 / ((1 - reach) * (1 - reach))  # no pair has lost more of its curvature than this
        squares, reach = _bias_step(fitting, site, totals, classes, step)
        squares, reach = squares * faded, reach * faded
    release(totals)
    if not reach <= rules.proving_move:
        return math.inf
    figures[BIAS_GAP] = squares
    return duality_gap(fitting, figures, squares) / figures[OBJECTIVE]
