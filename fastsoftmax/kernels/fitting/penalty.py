"""The penalty R: its value, its proximal map, and the duality gap that its conjugate gives.

A group is one weight, or all of a feature's weights. R sums, over the groups,

    factor × (l1 ‖w‖ + l2 ‖w‖² / 2)

With z minus the loss's slopes, and c the nearest point to z whose length is at most factor × l1, Fenchel and
Young's residual R(w) + R*(z) - z·w sums, over the groups,

    ‖factor × l2 × w - (z - c)‖² / (2 factor × l2)  +  factor × l1 ‖w‖ - c·w

That form keeps its digits near the optimum, where the residual is zero.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import TASK_SIZE
from fastsoftmax.kernels.fitting.groups import group_at, group_dot, run_group_dots
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import (
    Doubles,
    Floats,
    Vector,
    entry,
    float64_entry,
    inlined,
    serial,
)
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    fma,
    lane_max,
    lane_sum,
    lanes,
    load,
    magnitude,
    maximum,
    minimum,
    release,
    splat,
    sqrt,
    store,
    where,
    widen,
)

_group_dots = run_group_dots.function

# A point's figures.
OBJECTIVE, MEAN_LOSS, MEAN_ERROR, COST = range(4)
# Then sums over its groups: factor ‖w‖; factor ‖w‖²; the loss's slopes times w; and the residual's two terms,
# the first without its 2 × l2. Last come the steepest slope over its factor, and the steepest whose factor
# is 0. The residual leaves those out too.
NORM, SQUARES, PRODUCT, MISMATCH, SLACK, STEEPEST, UNBOUNDED, FIGURES = 4, 5, 6, 7, 8, 9, 10, 16


class Penalty(NamedTuple):
    """`Objective.own_penalty` gives it the factors, and fits it to one form of the parameters."""

    C: float  # that it stands for
    l1: float
    l2: float
    grouped: bool = False
    factors: Floats = None  # laid out as parameters; null if all are 1

    @property
    def strength(self) -> float:
        return self.l1 + self.l2


class Point(NamedTuple):
    """Parameters, and what was last measured there."""

    parameters: Floats
    gradient: Floats  # of all but the L1 part; null if it is not wanted
    figures: Doubles


@inlined
def factor_at(penalty: Penalty, j: int) -> Vector:
    return load(penalty.factors + j) if present(penalty.factors) else splat(penalty.factors, 1.0)


@inlined
def _over(penalty: Penalty, values: Vector, factor: Vector) -> Vector:
    return where(factor > 0.0, values / factor, 0.0) if present(penalty.factors) else values


@serial
def group_sizes(layout: Layout, penalty: Penalty, vector: Floats) -> Floats:
    """For each weight, a number as large as its group is long. Pass them to `release_sizes` when done."""
    if not (penalty.grouped and present(vector)):
        return vector
    sizes = allocate(vector, layout.size)
    _group_dots(layout, vector, vector, sizes)
    for v in range(layout.size // lanes(sizes)):
        store(sizes + v * lanes(sizes), sqrt(load(sizes + v * lanes(sizes))))
    return sizes


@inlined
def release_sizes(penalty: Penalty, sizes: Floats) -> None:
    if penalty.grouped and present(sizes):
        release(sizes)


@inlined
def _unit(penalty: Penalty, values: Vector, size: Vector) -> Vector:
    if not penalty.l1:
        return size * 0.0
    return where(size > 0.0, values / size, 0.0)


@parallel
def _assess_piece(
    task: int,
    worker: int,
    size: int,
    penalty: Penalty,
    point: Point,
    sizes: Floats,
    steepnesses: Floats,
    sums: Doubles,
) -> None:
    steepest = unbounded = splat(sizes, 0.0)
    norm = squares = product = mismatches = slack = widen(steepest)
    for v in range(minimum(TASK_SIZE, size - task * TASK_SIZE) // lanes(sizes)):
        j = task * TASK_SIZE + v * lanes(sizes)
        x, factor = load(point.parameters + j), factor_at(penalty, j)
        unit = _unit(penalty, x, magnitude(load(sizes + j)))
        norm += widen(factor * (unit * x if penalty.grouped else magnitude(x)))
        squares = fma(widen(factor * x), widen(x), squares)
        if present(point.gradient):
            slope, steepness, kink = (
                load(point.gradient + j),
                magnitude(load(steepnesses + j)),
                factor * penalty.l1,
            )
            held = _unit(penalty, slope, steepness) * minimum(steepness, kink)
            gradient = fma(x, factor * penalty.l2, slope)
            store(point.gradient + j, gradient)
            product += widen(x * slope)
            mismatches = fma(
                widen(_over(penalty, gradient - held, factor)), widen(gradient - held), mismatches
            )
            slack += widen(x * fma(unit, kink, held))
            steepest = maximum(_over(penalty, steepness, factor), steepest)
            unbounded = maximum(where(factor > 0.0, 0.0, steepness), unbounded)
    own = sums + task * FIGURES
    own[NORM], own[SQUARES], own[PRODUCT] = lane_sum(norm), lane_sum(squares), lane_sum(product)
    own[MISMATCH], own[SLACK], own[STEEPEST] = lane_sum(mismatches), lane_sum(slack), lane_max(steepest)
    own[UNBOUNDED] = lane_max(unbounded)


@entry
def run_penalise(team: int, layout: Layout, penalty: Penalty, point: Point) -> None:
    """Given the mean loss and its gradient, find the other figures, and add the L2 part to the gradient."""
    figures, tasks = point.figures, ceil_div(layout.bias_start, TASK_SIZE)
    sizes = group_sizes(layout, penalty, point.parameters)
    steepnesses = group_sizes(layout, penalty, point.gradient)
    sums = allocate(figures, tasks * FIGURES)
    _assess_piece(team, tasks, layout.bias_start, penalty, point, sizes, steepnesses, sums)
    clear(figures + NORM, FIGURES - NORM)
    for task in range(tasks):
        for figure in range(NORM, STEEPEST):
            figures[figure] += sums[task * FIGURES + figure]
        for figure in range(STEEPEST, UNBOUNDED + 1):
            figures[figure] = maximum(sums[task * FIGURES + figure], figures[figure])
    release(sums)
    release_sizes(penalty, sizes)
    release_sizes(penalty, steepnesses)
    figures[COST] = penalty.l1 * figures[NORM] + (penalty.l2 / 2 * figures[SQUARES] if penalty.l2 else 0.0)
    figures[OBJECTIVE] = figures[MEAN_LOSS] + figures[COST]


@float64_entry
def run_duality_gap(
    penalty: Penalty, figures: Doubles, divergence: float, blur: float, peak_blur: float
) -> float:
    """A bound on f - f*, from figures whose slopes are those of probabilities q. docs/exact.md derives it.

    The bias and any weights without a penalty must have no slope under q, and `divergence` must bound
    KL(q ‖ p). Each group's slopes may be out by some e. `blur` then bounds Σ e² / factor, and `peak_blur`
    bounds every e / factor.
    """
    cost, product = figures[COST], figures[PRODUCT] + peak_blur * figures[NORM]
    loss, steepest = figures[OBJECTIVE] - cost, figures[STEEPEST] + peak_blur
    if not magnitude(product + loss + divergence) < math.inf:
        return math.inf
    # The residuals are scaled by a share. The first share brings every slope within the L1 part's.
    share = penalty.l1 / steepest if steepest > penalty.l1 else 1.0
    gap = (1 - share) * loss + share * (divergence + product) + cost
    if penalty.l2:
        root = sqrt(figures[MISMATCH] / (2 * penalty.l2) + maximum(figures[SLACK], 0.0))
        residual = (root + sqrt(blur / (2 * penalty.l2))) ** 2
        # Far from the optimum a smaller share is better, for the conjugate shrinks with its square.
        conjugate, gain = residual - cost - product, loss - divergence - product
        if 0 < gain < 2 * conjugate:
            gap = minimum(loss + cost - gain * gain / (4 * conjugate), gap)
        gap = minimum(divergence + residual, gap)
    return maximum(gap, 0.0)


@inlined
def shrink(
    layout: Layout, grouped: bool, thresholds: Floats, feature: int, source: Floats, out: Floats
) -> None:
    """The L1 part's proximal map, on one `Group`. Each feature has its own threshold."""
    group, share = group_at(layout, feature, out), splat(out, 0.0)
    threshold = splat(out, thresholds[feature]) if layout.sparse else load(thresholds + feature)
    if grouped:
        length = sqrt(group_dot(layout, group, source, source))
        share = where(length > threshold, 1.0 - threshold / length, 0.0)
    for i in range(group.vectors):
        j = group.start + i * group.step
        value = load(source + j, group.end - j)
        store(out + j, value * share if grouped else soft_threshold(value, threshold), group.end - j)
