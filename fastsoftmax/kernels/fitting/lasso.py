"""A step under L1: proximal Newton (Lee, Sun and Saunders, 2014) on a working set."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.fitting.column_lasso import solve_on_columns
from fastsoftmax.kernels.fitting.column_model import Transposed, values_listed
from fastsoftmax.kernels.fitting.matrix_lasso import (
    Lasso,
    Matrices,
    kink_change,
    solve_on_matrix,
)
from fastsoftmax.kernels.fitting.pair_hessian import MOST_PAIR_VALUES, run_pair_hessian
from fastsoftmax.kernels.fitting.penalty import OBJECTIVE, Point, run_duality_gap
from fastsoftmax.kernels.fitting.points import Fitting, copy_point, find_roots, move_along
from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.kernels.fitting.working_set import Admission, find_support
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Floats, inlined, outlined
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.simd.vectors import allocate, clear, lanes, maximum, minimum, release, round_up

_pair_hessian, _duality_gap = run_pair_hessian.function, run_duality_gap.function

# A matrix serves at most so many more steps, and only while each cuts the gap to this share.
MOST_CHORDS, CHORD_GAIN = 8, 0.6
# A nearly exact Hessian saves steps. So a matrix's sample has LEAST_TERMS, and as many more as TERMS_WORK
# buys, within a range for each parameter.
LEAST_TERMS, TERMS_WORK, TERMS_EACH = 8000.0, 2e9, (10.0, 100.0)


class LassoPlan(NamedTuple):
    allowed: float  # the gap to reach, as a share of the objective
    stepping: Admission
    screening: Admission
    most_screened: int  # columns; with more, steps are taken on X itself
    most_matrix: int  # parameters. With more, a step goes by columns if it can, and otherwise fails
    importance: Floats  # of each row, for a matrix's sample
    X: Transposed  # or nulls
    most_listed: int  # of the values of a working set's columns


class Step(NamedTuple):
    length: float  # 0 if it has failed
    sweeps: int


@inlined
def rough_gap(fitting: Fitting, point: Point) -> float:
    """As a share of the objective. It takes the bias to be at its optimum, so it proves nothing."""
    return _duality_gap(fitting.penalty, point.figures, 0.0, 0.0, 0.0) / point.figures[OBJECTIVE]


@inlined
def _model_over(fitting: Fitting, support: Support, like: Floats) -> Lasso:
    """With its penalties filled in. Release `values` when done."""
    layout, penalty, size = fitting.rows.layout, fitting.penalty, support.length
    pitch, groups = round_up(size, lanes(like)), size // layout.classes if penalty.grouped else size
    lines = allocate(like, 4 * pitch)
    clear(lines, 4 * pitch)
    lasso = Lasso(size, groups, pitch, lines, lines + pitch, lines + 2 * pitch, lines + 3 * pitch)
    for a in range(size):
        if support.columns[a] < layout.features:
            factor = penalty.factors[support.places[a]] if present(penalty.factors) else 1.0
            lasso.kinks[a], lasso.ridges[a] = factor * penalty.l1, factor * penalty.l2
    return lasso


@inlined
def _terms(layout: Layout, size: int) -> float:
    columns = minimum(2 * size // maximum(layout.classes, 2), layout.features) + 1  # of a pair of classes
    affordable = math.inf if layout.sparse else 2 * TERMS_WORK / (columns * columns)
    return LEAST_TERMS + minimum(maximum(affordable, TERMS_EACH[0] * size), TERMS_EACH[1] * size)


@inlined
def _matrices_at(
    team: int, fitting: Fitting, plan: LassoPlan, support: Support, lasso: Lasso, here: Point
) -> Matrices:
    """Release `hessian` and `free` when done."""
    size, pitch, roots = lasso.length, lasso.pitch, find_roots(team, fitting, here.parameters)
    hessian, free = allocate(here.gradient, (2 * size + 2) * pitch), allocate(support.starts, size + 1)
    clear(hessian, size * pitch)
    terms = _terms(fitting.rows.layout, size)
    _pair_hessian(team, fitting.rows, roots, plan.importance, terms, support, hessian, pitch)
    for a in range(size):
        hessian[a * pitch + a] += lasso.ridges[a]
    free[0] = 0
    return Matrices(hessian, hessian + size * pitch, free)


@inlined
def _fits_a_matrix(fitting: Fitting, plan: LassoPlan, support: Support) -> bool:
    classes, squares = fitting.rows.layout.classes, 0
    for c in range(classes):
        squares += (support.starts[c + 1] - support.starts[c]) ** 2
    return support.length <= plan.most_matrix and (classes - 2) * squares <= MOST_PAIR_VALUES


@inlined
def _fits_by_columns(fitting: Fitting, plan: LassoPlan, support: Support) -> bool:
    if not present(plan.X.starts):
        return False
    count = 0
    for a in range(support.length):
        count += values_listed(plan.X, support.columns[a], fitting.targets.sigmoid)
    return count <= plan.most_listed


@outlined
def _model_step(
    team: int,
    fitting: Fitting,
    plan: LassoPlan,
    support: Support,
    lasso: Lasso,
    matrices: Matrices,
    here: Point,
    there: Point,
) -> Step:
    """Towards the minimum of a quadratic model. Its Hessian is the given one or, if that is null, X's own."""
    size, slope = fitting.rows.layout.size, 0.0
    direction = allocate(here.gradient, size + lasso.pitch)
    moves = direction + size
    clear(direction, size)
    for a in range(lasso.length):
        lasso.values[a], lasso.slopes[a] = (
            here.parameters[support.places[a]],
            here.gradient[support.places[a]],
        )
    if present(matrices.hessian):
        sweeps = solve_on_matrix(team, lasso, matrices)
    else:
        sweeps = solve_on_columns(team, fitting, plan.X, support, lasso, here, plan.allowed)
    for a in range(lasso.length):
        place = support.places[a]
        direction[place] = moves[a] = lasso.values[a] - here.parameters[place]
        slope += moves[a] * here.gradient[place]
        lasso.values[a] = here.parameters[place]
    slope += kink_change(lasso, moves)
    length = move_along(team, fitting, here, direction, slope, there)
    release(direction)
    return Step(length, sweeps)


@inlined
def _matrix_steps(
    team: int, fitting: Fitting, plan: LassoPlan, support: Support, lasso: Lasso, here: Point, there: Point
) -> Step:
    """A step, and more on the same matrix while those serve: the chord method."""
    matrices = _matrices_at(team, fitting, plan, support, lasso, here)
    length, sweeps = _model_step(team, fitting, plan, support, lasso, matrices, here, there)
    for _ in range(MOST_CHORDS if length == 1 else 0):
        if not plan.allowed < rough_gap(fitting, there) < CHORD_GAIN * rough_gap(fitting, here):
            break
        copy_point(fitting.rows.layout, there, here)
        chord = _model_step(team, fitting, plan, support, lasso, matrices, here, there)
        sweeps += chord.sweeps
        if not chord.length:
            copy_point(fitting.rows.layout, here, there)
    release(matrices.hessian)
    release(matrices.free)
    return Step(length, sweeps)


@outlined
def newton_step(team: int, fitting: Fitting, plan: LassoPlan, here: Point, there: Point) -> Step:
    """Move `there`, unless the step fails. `here` may be overwritten with a point on the way."""
    support = find_support(fitting.rows.layout, fitting.penalty, fitting.fit_bias, here, plan.stepping)
    lasso, step = _model_over(fitting, support, here.gradient), Step(0.0, 0)
    if _fits_a_matrix(fitting, plan, support):
        step = _matrix_steps(team, fitting, plan, support, lasso, here, there)
    elif _fits_by_columns(fitting, plan, support):
        no_matrices = Matrices(null(here.gradient), null(here.gradient), null(support.starts))
        step = _model_step(team, fitting, plan, support, lasso, no_matrices, here, there)
    release(lasso.values)
    release(support.starts)
    return step
