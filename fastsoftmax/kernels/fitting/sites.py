"""The function that an iteration lowers, its value at a point, and a search along a line."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.drivers.gradient import Round, run_pass
from fastsoftmax.kernels.fitting.algebra import TASK_SIZE, run_combine
from fastsoftmax.kernels.fitting.groups import feature_dots
from fastsoftmax.kernels.micro.tiles import CURVATURE, ERRORS, LOSS, TALLY_SIZE, Scales
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import no_matrix
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, inlined, serial, shared_entry
from fastsoftmax.kernels.runtime.pointers import null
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
    on_stack,
    release,
    round_up,
    splat,
    sqrt,
    store,
    where,
    widen,
)

_pass, _combine = run_pass.function, run_combine.function

# A site's figures. After the first three come, of the weights: Σ w², Σ |w|, Σ w * slope, the sum of squares
# of their pseudo-gradient, and their steepest slope.
OBJECTIVE, MEAN_LOSS, MEAN_ERROR, SQUARES, NORM, PRODUCT, SLOPE_SQUARES, STEEPEST = range(8)
# What the bias adds to the gap, once that is known, and a sigmoid's curvature in it.
BIAS_GAP, BIAS_CURVATURE = 8, 9
# Of the step that led here: its length, and the fall that its slope promised. Then the fit's sweeps so far.
LENGTH, PROMISED, SWEEPS, FIGURES = 10, 11, 12, 16


class Code(NamedTuple):
    """The addresses of the shared kernels."""

    measure: int
    roots: int


class Fitting(NamedTuple):
    """The mean loss of rows with plain labels, plus l1 ‖weights‖₁ + l2 ‖weights‖² / 2."""

    rows: Rows
    targets: Targets
    scale: float  # 1 over the rows' total weight
    fit_bias: bool
    l1: float
    l2: float
    total_spread: float
    most_spread: float
    grouped: bool  # whether the L1 part takes the length of each feature's weights
    code: Code


class Site(NamedTuple):
    """A point, and what `measure` last found there."""

    parameters: Floats
    gradient: Floats  # of all but the L1 penalty
    figures: Doubles


class StepRules(NamedTuple):
    allowed: float  # the gap to prove, as a share of the objective
    proving_move: float  # the most that the proof may move one bias against another
    noise: float  # a rise below this share of the objective may be rounding
    sufficient_decrease: float  # Armijo's constant
    overshoot: float  # without that decrease, the slope may have turned up by this share of itself
    most_trials: int
    least_cut: float  # the shares of a refused length that the next trial may have
    most_cut: float


@parallel
def _penalise_piece(
    task: int, worker: int, size: int, l1: float, l2: float, site: Site, sums: Doubles
) -> None:
    zero = splat(site.gradient, 0.0)
    squares, norm, product, slope_squares, steepest = widen(zero), widen(zero), widen(zero), widen(zero), zero
    for v in range(minimum(TASK_SIZE, size - task * TASK_SIZE) // lanes(zero)):
        j = task * TASK_SIZE + v * lanes(zero)
        x = load(site.parameters + j)
        slope = fma(x, l2, load(site.gradient + j))
        store(site.gradient + j, slope)
        if l1:
            norm += widen(magnitude(x))
            product += widen(x * slope)
            steepest = maximum(steepest, magnitude(slope))
            slope = where(x > 0.0, slope + l1, where(x < 0.0, slope - l1, soft_threshold(slope, l1)))
        squares = fma(widen(x), widen(x), squares)
        slope_squares = fma(widen(slope), widen(slope), slope_squares)
    own = sums + task * FIGURES
    own[SQUARES], own[NORM], own[PRODUCT] = lane_sum(squares), lane_sum(norm), lane_sum(product)
    own[SLOPE_SQUARES], own[STEEPEST] = lane_sum(slope_squares), lane_max(steepest)


@serial
def feature_lengths(layout: Layout, site: Site) -> Site:
    """The lengths of each feature's weights and slopes, padded to 16. Release `parameters` when done."""
    size = round_up(layout.features, 16)
    lengths = allocate(site.gradient, 2 * size)
    clear(lengths, 2 * size)
    feature_dots(layout, site.parameters, site.parameters, lengths)
    feature_dots(layout, site.gradient, site.gradient, lengths + size)
    for v in range(2 * size // lanes(lengths)):
        store(lengths + v * lanes(lengths), sqrt(load(lengths + v * lanes(lengths))))
    return Site(lengths, lengths + size, site.figures)


@serial
def measure_groups(layout: Layout, l1: float, site: Site) -> None:
    """Put the groups' norm, steepest slope and pseudo-gradient in the place of the weights' own."""
    lengths, figures = feature_lengths(layout, site), site.figures
    down, across = (layout.pitch, 1) if layout.sparse else (1, layout.pitch)
    figures[NORM] = figures[STEEPEST] = figures[SLOPE_SQUARES] = 0.0
    for j in range(layout.features):
        length, slope = lengths.parameters[j], lengths.gradient[j]
        figures[NORM], figures[STEEPEST] = figures[NORM] + length, maximum(figures[STEEPEST], slope)
        if length:
            for c in range(layout.classes):
                place = j * down + c * across
                part = site.gradient[place] + l1 * site.parameters[place] / length
                figures[SLOPE_SQUARES] += part * part
        elif slope > l1:
            figures[SLOPE_SQUARES] += (slope - l1) * (slope - l1)
    release(lengths.parameters)


@shared_entry
def run_measure(team: int, fitting: Fitting, site: Site) -> None:
    rows, figures, tally = fitting.rows, site.figures, on_stack(site.figures)
    scale = fitting.scale * fitting.targets.weight_unit
    scales = Scales(1.0, scale, 1.0 if fitting.fit_bias else 0.0, False, 0.0)
    clear(tally, TALLY_SIZE)
    _pass(
        team,
        rows,
        fitting.targets,
        Round(0, rows.order.length, site.parameters, scales, site.gradient, null(site.gradient), no_matrix()),
        tally,
    )
    tasks = ceil_div(rows.layout.bias_start, TASK_SIZE)
    sums = allocate(figures, tasks * FIGURES)
    _penalise_piece(team, tasks, rows.layout.bias_start, fitting.l1, fitting.l2, site, sums)
    clear(figures, BIAS_GAP)
    for task in range(tasks):
        for figure in range(SQUARES, STEEPEST):
            figures[figure] += sums[task * FIGURES + figure]
        figures[STEEPEST] = maximum(figures[STEEPEST], sums[task * FIGURES + STEEPEST])
    release(sums)
    if fitting.grouped:
        measure_groups(rows.layout, fitting.l1, site)
    figures[MEAN_LOSS] = tally[LOSS] * scale
    figures[MEAN_ERROR] = tally[ERRORS] * scale
    figures[BIAS_GAP] = math.inf
    figures[BIAS_CURVATURE] = tally[CURVATURE] * scale
    figures[OBJECTIVE] = figures[MEAN_LOSS] + fitting.l1 * figures[NORM] + fitting.l2 / 2 * figures[SQUARES]


_measure_at = run_measure.at


@inlined
def measure(team: int, fitting: Fitting, site: Site) -> None:
    _measure_at(fitting.code.measure, team, fitting, site)


@serial
def backtrack(
    team: int,
    fitting: Fitting,
    rules: StepRules,
    here: Site,
    direction: Floats,
    slope: float,
    change: Floats,
    there: Site,
) -> float:
    """Move `there` along a direction, as far as Armijo's rule allows, up to its whole length.

    Return the change of gradient's product with the direction, and write that change unless it is null.
    The length is left at 0 if no step lowers the objective.
    """
    size, value, length = fitting.rows.layout.size, here.figures[OBJECTIVE], 1.0
    there.figures[LENGTH] = 0.0
    if not slope < 0:
        return 0.0
    for _ in range(rules.most_trials):
        _combine(team, size, there.parameters, length, direction, 1.0, here.parameters, null(direction))
        measure(team, fitting, there)
        rise = there.figures[OBJECTIVE] - value
        bend = _combine(team, size, change, 1.0, there.gradient, -1.0, here.gradient, direction)
        level = rise <= rules.noise * value and slope + bend < -rules.overshoot * slope
        if level or rise <= rules.sufficient_decrease * length * slope:
            there.figures[LENGTH], there.figures[PROMISED] = length, -length * slope
            return bend
        vertex = -slope * length / (2 * (rise - slope * length))  # of a parabola
        length *= minimum(maximum(vertex, rules.least_cut), rules.most_cut)
    return 0.0


@serial
def copy_site(layout: Layout, source: Site, target: Site) -> None:
    for v in range(layout.size // lanes(source.gradient)):
        j = v * lanes(source.gradient)
        store(target.parameters + j, load(source.parameters + j))
        store(target.gradient + j, load(source.gradient + j))
    for figure in range(FIGURES):
        target.figures[figure] = source.figures[figure]
