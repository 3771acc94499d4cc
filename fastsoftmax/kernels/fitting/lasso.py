"""An iteration under L1: proximal Newton (Lee, Sun and Saunders, 2014) on a working set.

Where few columns of dense X matter, those are copied and solved for alone. The gap is then checked on all.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.fitting.column_lasso import solve_on_columns
from fastsoftmax.kernels.fitting.column_model import Transposed
from fastsoftmax.kernels.fitting.gap import duality_gap, prove
from fastsoftmax.kernels.fitting.matrix_lasso import (
    Lasso,
    Matrices,
    SolveRules,
    group_length,
    group_size,
    solve_on_matrix,
)
from fastsoftmax.kernels.fitting.pair_hessian import Support, pair_hessian
from fastsoftmax.kernels.fitting.pairs import Candidates
from fastsoftmax.kernels.fitting.sites import (
    BIAS_GAP,
    FIGURES,
    LENGTH,
    OBJECTIVE,
    PROMISED,
    SWEEPS,
    Fitting,
    Site,
    StepRules,
    backtrack,
    copy_site,
    measure,
)
from fastsoftmax.kernels.fitting.working_set import copy_columns, find_support, number_columns
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import StoredMatrix
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, float64_entry, inlined, serial
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_doubles, null, present
from fastsoftmax.kernels.simd.dtypes import kind_of
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    clear,
    itemsize,
    maximum,
    minimum,
    release,
    round_up,
)

# Narrow lines and vectors are a multiple of this many elements, which is a whole vector on any CPU.
PADDING = 8


class Admission(NamedTuple):
    """The arguments of `find_support`. The bar is a share of the L1 penalty."""

    bar: float
    least: int
    growth: float


class LassoRules(NamedTuple):
    stepping: Admission
    screening: Admission
    most_screened: int  # columns; with more, steps are taken on X itself
    most_screened_steps: int
    screened_gap: float  # they end at this share of the allowed gap
    most_matrix: int  # parameters. With more, a fit goes on by columns if it has them, and else gives up
    least_entries: float  # of a sampled Hessian, and for each parameter so many more as this work allows:
    least_each: float
    most_each: float
    entry_work: float
    most_chords: int  # each must cut the gap to the first share, after a fall of under the second:
    chord_gain: float
    chord_fall: float
    solving: SolveRules


@inlined
def _entries(layout: Layout, lassos: LassoRules, size: int) -> float:
    union = minimum(minimum(2 * size // layout.classes, size), layout.features) + 1
    affordable = math.inf if layout.sparse else 2 * lassos.entry_work / (union * union)
    return lassos.least_entries + minimum(
        maximum(affordable, lassos.least_each * size), lassos.most_each * size
    )


@serial
def _model_step(
    team: int,
    fitting: Fitting,
    candidates: Candidates,
    rules: StepRules,
    lassos: LassoRules,
    transposed: Transposed,
    support: Support,
    matrices: Matrices,
    here: Site,
    there: Site,
) -> None:
    """Towards the minimum of a quadratic model. Its Hessian is the given one or, if that is null, X's own."""
    layout, size, pitch = fitting.rows.layout, support.length, support.pitch
    direction, slope, value = allocate(here.gradient, layout.size + 4 * pitch), 0.0, here.figures[OBJECTIVE]
    lines, sweeps = direction + layout.size, 0
    groups = size // layout.classes if fitting.grouped else size
    lasso = Lasso(size, groups, pitch, lines, lines + pitch, lines + 2 * pitch)
    clear(direction, layout.size + 3 * pitch)
    for a in range(size):
        lasso.values[a] = here.parameters[support.places[a]]
        lasso.slopes[a] = here.gradient[support.places[a]]
        lasso.kinks[a] = fitting.l1 if support.columns[a] < layout.features else 0.0
    lengths = lines + 3 * pitch
    for j in range(groups):
        lengths[j] = group_length(lasso.values + j, group_size(lasso), groups)
    if present(matrices.hessian):
        sweeps = solve_on_matrix(team, lasso, matrices, lassos.solving, value)
    elif present(transposed.starts):
        sweeps = solve_on_columns(
            team, fitting, candidates, transposed, support, lasso, lassos.solving, here, rules.allowed
        )
    for a in range(size):
        place = support.places[a]
        direction[place] = lasso.values[a] - here.parameters[place]
        slope += direction[place] * here.gradient[place]
    for j in range(groups):
        slope += lasso.kinks[j] * (group_length(lasso.values + j, group_size(lasso), groups) - lengths[j])
    backtrack(team, fitting, rules, here, direction, slope, null(direction), there)
    there.figures[SWEEPS] = here.figures[SWEEPS] + sweeps
    release(direction)


@serial
def _newton_step(
    team: int,
    fitting: Fitting,
    candidates: Candidates,
    rules: StepRules,
    lassos: LassoRules,
    transposed: Transposed,
    here: Site,
    there: Site,
) -> None:
    """A step, and more on the same matrix while those serve: the chord method. `here` may be overwritten."""
    layout, (bar, least, growth), nothing = fitting.rows.layout, lassos.stepping, null(here.gradient)
    support = find_support(fitting, fitting.fit_bias, here, bar * fitting.l1, least, growth)
    size, free = support.length, allocate(support.starts, support.length + 1)
    matrices = Matrices(nothing, nothing, free)
    if size <= lassos.most_matrix:
        hessian, entries = allocate(nothing, (2 * size + 4) * support.pitch), _entries(layout, lassos, size)
        pair_hessian(team, fitting, candidates, here.parameters, support, entries, hessian)
        matrices, free[0] = Matrices(hessian, hessian + size * support.pitch, free), 0
    _model_step(team, fitting, candidates, rules, lassos, transposed, support, matrices, here, there)
    if present(matrices.hessian) and there.figures[LENGTH] == 1:
        for _ in range(lassos.most_chords):
            gap, value = duality_gap(fitting, there.figures, 0.0), there.figures[OBJECTIVE]
            falling = gap < lassos.chord_gain * duality_gap(fitting, here.figures, 0.0)
            if not (
                falling
                and gap > rules.allowed * value
                and there.figures[PROMISED] < lassos.chord_fall * value
            ):
                break
            copy_site(layout, there, here)
            _model_step(team, fitting, candidates, rules, lassos, transposed, support, matrices, here, there)
            if not there.figures[LENGTH]:
                copy_site(layout, here, there)
                break
    if present(matrices.hessian):
        release(matrices.hessian)
    release(free)
    release(support.starts)


@inlined
def _narrowed(fitting: Fitting, copy: Floats, pitch: int) -> Fitting:
    rows, classes, size = fitting.rows, fitting.rows.layout.classes, itemsize(copy)
    values = StoredMatrix(as_bytes(copy), kind_of(copy), size, rows.values.rows, pitch, pitch * size, size)
    layout = Layout(
        pitch, classes, False, pitch, classes * pitch, classes * pitch + round_up(classes, PADDING)
    )
    narrow = Rows(values, rows.columns, rows.starts, False, rows.order, null(copy), layout)
    return Fitting(
        narrow,
        fitting.targets,
        fitting.scale,
        fitting.fit_bias,
        fitting.l1,
        fitting.l2,
        fitting.total_spread,
        fitting.most_spread,
        fitting.grouped,
        fitting.code,
    )


@inlined
def _exchange(
    whole: Layout, x: Floats, part: Layout, y: Floats, columns: Indices, count: int, back: bool
) -> None:
    """Copy the bias and some columns' weights from x to y, or back."""
    for c in range(whole.classes):
        for a in range(count + 1):
            i = c * whole.pitch + columns[a] if a < count else whole.bias_start + c
            j = c * part.pitch + a if a < count else part.bias_start + c
            x[i] = y[j] = y[j] if back else x[i]


@serial
def _solve_screened(
    team: int,
    fitting: Fitting,
    candidates: Candidates,
    rules: StepRules,
    lassos: LassoRules,
    transposed: Transposed,
    columns: Indices,
    count: int,
    here: Site,
    there: Site,
) -> float:
    """Take `there` to the optimum over some columns, and return its gap over all."""
    layout, pitch = fitting.rows.layout, round_up(count + (count == 0), PADDING)
    copy = allocate(here.gradient, fitting.rows.values.rows * pitch)
    copy_columns(team, fitting.rows, columns, count, pitch, copy)
    narrow = _narrowed(fitting, copy, pitch)
    size = narrow.rows.layout.size
    room = allocate(copy, 4 * size + 2 * FIGURES)
    clear(room, 4 * size + 2 * FIGURES)
    now = Site(room, room + size, as_doubles(room + 4 * size))
    trial = Site(room + 2 * size, room + 3 * size, now.figures + FIGURES)
    _exchange(layout, here.parameters, narrow.rows.layout, now.parameters, columns, count, False)
    measure(team, narrow, now)
    allowed = rules.allowed * lassos.screened_gap
    there.figures[LENGTH], first = 0.0, now.figures[OBJECTIVE]
    for _ in range(lassos.most_screened_steps):
        if prove(team, narrow, candidates, rules, allowed, now) <= allowed:
            break
        _newton_step(team, narrow, candidates, rules, lassos, transposed, now, trial)
        if not trial.figures[LENGTH]:
            break
        now, trial = trial, now
    clear(there.parameters, layout.size)
    _exchange(layout, there.parameters, narrow.rows.layout, now.parameters, columns, count, True)
    bias_gap = now.figures[BIAS_GAP]
    there.figures[LENGTH] = 1.0
    there.figures[PROMISED] = first - now.figures[OBJECTIVE]
    there.figures[SWEEPS] = here.figures[SWEEPS] + now.figures[SWEEPS]
    release(room)
    release(copy)
    measure(team, fitting, there)
    gap = duality_gap(fitting, there.figures, bias_gap) / there.figures[OBJECTIVE]
    return gap if gap <= rules.allowed else prove(team, fitting, candidates, rules, rules.allowed, there)


@float64_entry
def run_lasso_step(
    team: int,
    fitting: Fitting,
    candidates: Candidates,
    rules: StepRules,
    lassos: LassoRules,
    transposed: Transposed,
    measured: bool,
    here: Site,
    there: Site,
) -> float:
    """Step to `there`, in float64. Return what `prove` gives there; or here, if the step's length is 0.

    Unless `here` is measured, its gradient is that of a point nearby, as in the sequential strong rule
    (Tibshirani et al., 2012).
    """
    layout, (bar, least, growth) = fitting.rows.layout, lassos.screening
    if lassos.most_screened:
        support = find_support(fitting, False, here, bar * fitting.l1, least, growth)
        numbers = allocate(support.starts, layout.features + support.length)
        columns = numbers + layout.features
        count, gap = number_columns(support, layout.features, numbers, columns), 0.0
        if count <= lassos.most_screened:
            gap = _solve_screened(
                team, fitting, candidates, rules, lassos, transposed, columns, count, here, there
            )
        release(numbers)
        release(support.starts)
        if count <= lassos.most_screened:
            return gap
    if not measured:
        measure(team, fitting, here)
    _newton_step(team, fitting, candidates, rules, lassos, transposed, here, there)
    return prove(team, fitting, candidates, rules, rules.allowed, there if there.figures[LENGTH] else here)
