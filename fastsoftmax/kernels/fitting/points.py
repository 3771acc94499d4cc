"""For compiled steps: the function that they lower, its value at a point, and a move along a line."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.drivers.gradient import plain_round, run_pass
from fastsoftmax.kernels.fitting.algebra import run_combine
from fastsoftmax.kernels.fitting.line_search import MOST_TRIALS, Probe, begin_search, next_trial
from fastsoftmax.kernels.fitting.penalty import (
    FIGURES,
    MEAN_ERROR,
    MEAN_LOSS,
    OBJECTIVE,
    Penalty,
    Point,
    run_penalise,
)
from fastsoftmax.kernels.fitting.roots import Roots, run_roots
from fastsoftmax.kernels.micro.tiles import ERRORS, LOSS, TALLY_SIZE, Scales
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.compiler import Floats, inlined, outlined, serial
from fastsoftmax.kernels.runtime.pointers import null
from fastsoftmax.kernels.simd.vectors import clear, lanes, load, on_stack, store

_pass_at, _roots_at, _combine, _penalise = (
    run_pass.at,
    run_roots.at,
    run_combine.function,
    run_penalise.function,
)


class Fitting(NamedTuple):
    """The mean loss of rows in memory, plus a penalty."""

    rows: Rows
    targets: Targets
    scale: float  # 1 over the rows' total weight
    fit_bias: bool
    penalty: Penalty
    noise: float  # a rise below this share of the objective may be rounding
    roots: Roots  # room for those of every row
    pass_address: int  # of the shared kernels
    roots_address: int


@outlined
def measure(team: int, fitting: Fitting, point: Point) -> None:
    rows, tally, scale = fitting.rows, on_stack(point.figures), fitting.scale * fitting.targets.weight_unit
    scales = Scales(1.0, scale, 1.0 if fitting.fit_bias else 0.0, False, 0.0)
    job = plain_round(0, rows.order.length, point.parameters, scales, point.gradient)
    clear(tally, TALLY_SIZE)
    _pass_at(fitting.pass_address, team, rows, fitting.targets, job, tally)
    point.figures[MEAN_LOSS], point.figures[MEAN_ERROR] = tally[LOSS] * scale, tally[ERRORS] * scale
    _penalise(team, rows.layout, fitting.penalty, point)


@inlined
def find_roots(team: int, fitting: Fitting, parameters: Floats) -> Roots:
    """Overwrite the fitting's."""
    rows, targets, roots = fitting.rows, fitting.targets, fitting.roots
    _roots_at(fitting.roots_address, team, rows, targets, parameters, fitting.scale, 0.0, roots)
    return roots


@serial
def move_along(
    team: int, fitting: Fitting, here: Point, direction: Floats, slope: float, there: Point
) -> float:
    """Move `there` up to the whole way along a direction. Return the length, or 0 if no step will do."""
    size, value, nothing = fitting.rows.layout.size, here.figures[OBJECTIVE], null(direction)
    search = begin_search(math.inf, fitting.noise * value)
    while slope < 0 and search.trials < MOST_TRIALS:
        length = search.length
        _combine(team, size, there.parameters, length, direction, 1.0, here.parameters, nothing)
        measure(team, fitting, there)
        bend = _combine(team, size, nothing, 1.0, there.gradient, -1.0, here.gradient, direction)
        found = Probe(there.figures[OBJECTIVE] - value, length * slope, length * (slope + bend))
        search = next_trial(search, found)
        if search.accepted:
            return length
    return 0.0


@serial
def copy_point(layout: Layout, source: Point, target: Point) -> None:
    for v in range(layout.size // lanes(source.gradient)):
        j = v * lanes(source.gradient)
        store(target.parameters + j, load(source.parameters + j))
        store(target.gradient + j, load(source.gradient + j))
    for figure in range(FIGURES):
        target.figures[figure] = source.figures[figure]
