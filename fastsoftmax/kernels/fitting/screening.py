"""An iteration under L1. Where few columns of dense X matter, those are copied and solved for alone."""

from fastsoftmax.kernels.fitting.lasso import LassoPlan, Step, newton_step, rough_gap
from fastsoftmax.kernels.fitting.penalty import FIGURES, Penalty, Point
from fastsoftmax.kernels.fitting.points import Fitting, find_roots, measure
from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.kernels.fitting.working_set import find_support
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import StoredMatrix
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, float64_entry, inlined, serial
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_doubles, null, present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.dtypes import kind_of, read_element
from fastsoftmax.kernels.simd.vectors import allocate, ceil_div, clear, itemsize, minimum, release, round_up

# Narrow lines and vectors are a multiple of this many elements, which is a whole vector on any CPU.
PADDING = 8
COPIED_ROWS = 64
# The most steps on one choice of columns.
MOST_SCREENED_STEPS = 8


@serial
def _number_columns(support: Support, features: int, numbers: Indices, columns: Indices) -> int:
    """List a support's features, and count them. `numbers` gets 1 + each one's place in that list, or 0."""
    count = 0
    clear(numbers, features)
    for a in range(support.length):
        column = support.columns[a]
        if column < features and not numbers[column]:
            columns[count], numbers[column], count = column, count + 1, count + 1
    return count


@parallel
def _copy_rows(
    task: int,
    worker: int,
    source: StoredMatrix,
    center: Floats,
    columns: Indices,
    count: int,
    pitch: int,
    out: Floats,
) -> None:
    for r in range(task * COPIED_ROWS, minimum(task * COPIED_ROWS + COPIED_ROWS, source.rows)):
        row, line = source.data + r * source.row_step, out + r * pitch
        for a in range(count):
            value = read_element(out, source.kind, row + columns[a] * source.column_step)
            line[a] = value - center[columns[a]] if present(center) else value
        clear(line + count, pitch - count)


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


@inlined
def _narrowed(fitting: Fitting, layout: Layout, copy: Floats, factors: Floats) -> Fitting:
    rows, targets, scale, fit_bias, penalty, noise, roots, pass_address, roots_address = fitting
    size, pitch = itemsize(copy), layout.pitch
    values = StoredMatrix(as_bytes(copy), kind_of(copy), size, rows.values.rows, pitch, pitch * size, size)
    narrow = Rows(values, rows.columns, rows.starts, False, rows.order, null(copy), layout)
    penalty = Penalty(penalty.C, penalty.l1, penalty.l2, penalty.grouped, factors)
    return Fitting(narrow, targets, scale, fit_bias, penalty, noise, roots, pass_address, roots_address)


@serial
def _solve_screened(
    team: int, fitting: Fitting, plan: LassoPlan, columns: Indices, count: int, here: Point, there: Point
) -> Step:
    """Take `there` to the optimum over some columns, and measure it on all."""
    rows, whole, pitch = fitting.rows, fitting.rows.layout, round_up(count + (count == 0), PADDING)
    size = whole.classes * pitch + round_up(whole.classes, PADDING)
    layout = Layout(pitch, whole.classes, False, pitch, whole.classes * pitch, size)
    room = allocate(here.gradient, 5 * size + 2 * FIGURES + rows.values.rows * pitch)
    clear(room, 5 * size + 2 * FIGURES)
    now = Point(room, room + size, as_doubles(room + 5 * size))
    trial = Point(room + 2 * size, room + 3 * size, now.figures + FIGURES)
    copy, factors = room + 5 * size + 2 * FIGURES, null(room)
    _copy_rows(
        team, ceil_div(rows.values.rows, COPIED_ROWS), rows.values, rows.center, columns, count, pitch, copy
    )
    if present(fitting.penalty.factors):
        factors = room + 4 * size
        _exchange(whole, fitting.penalty.factors, layout, factors, columns, count, False)
    _exchange(whole, here.parameters, layout, now.parameters, columns, count, False)
    narrow, sweeps = _narrowed(fitting, layout, copy, factors), 0
    measure(team, narrow, now)
    for _ in range(MOST_SCREENED_STEPS):
        step = newton_step(team, narrow, plan, now, trial)
        if step.length:
            now, trial, sweeps = trial, now, sweeps + step.sweeps
        if not (step.length and rough_gap(narrow, now) > plan.allowed):
            break
    find_roots(team, narrow, now.parameters)
    clear(there.parameters, whole.size)
    _exchange(whole, there.parameters, layout, now.parameters, columns, count, True)
    release(room)
    measure(team, fitting, there)
    return Step(1.0, sweeps)


@float64_entry
def run_lasso_step(
    team: int, fitting: Fitting, plan: LassoPlan, measured: bool, here: Point, there: Point
) -> tuple[float, int, bool]:
    """Step to `there`, and return a `Step`'s fields and whether the fitting's roots are those there.

    If the step fails, `here` is measured.
    Unless `here` is measured already, its gradient is that of a point nearby, as in the sequential strong
    rule (Tibshirani et al., 2012).
    """
    layout, step = fitting.rows.layout, Step(0.0, 0)
    if plan.most_screened:
        support = find_support(layout, fitting.penalty, False, here, plan.screening)
        numbers = allocate(support.starts, layout.features + support.length)
        count = _number_columns(support, layout.features, numbers, numbers + layout.features)
        if count <= plan.most_screened:
            step = _solve_screened(team, fitting, plan, numbers + layout.features, count, here, there)
        release(numbers)
        release(support.starts)
    if step.length:
        return step.length, step.sweeps, True
    if not measured:
        measure(team, fitting, here)
    step = newton_step(team, fitting, plan, here, there)
    return step.length, step.sweeps, False
