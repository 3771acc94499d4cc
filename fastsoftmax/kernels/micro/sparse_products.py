"""Scores and gradient for one tile of CSR rows. Scores and residuals have one line for each row."""

from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import row_number
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, inlined, outlined
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_indices, as_labels, null, pointer_like, present
from fastsoftmax.kernels.simd.dtypes import kind_of, read_element, read_index
from fastsoftmax.kernels.simd.scattered_lines import Run, add_to_lines, covering_width, index_size, sum_lines
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    first_lane,
    fma,
    itemsize,
    lanes,
    load,
    minimum,
    on_stack,
    splat,
    store,
)

# Threads own the gradient's lines in runs of 2**4 features, dealt round, which spreads the common words.
OWNED_RUN_BITS = 4


@inlined
def count_owners(threads: int) -> int:
    owners = 1
    while owners < threads:
        owners *= 2
    return owners


@inlined
def entries_of(rows: Rows, position: int) -> tuple[int, int]:
    row = row_number(rows.order, position)
    return read_index(rows.starts, rows.wide_indices, row), read_index(
        rows.starts, rows.wide_indices, row + 1
    )


@inlined
def column_at(rows: Rows, entry: int) -> int:
    return read_index(rows.columns, rows.wide_indices, entry)


@inlined
def value_at(rows: Rows, entry: int, column: int) -> float:
    value = read_element(rows.center, rows.values.kind, rows.values.data + entry * rows.values.row_step)
    return value - rows.center[column] if present(rows.center) else value


@inlined
def is_usual(rows: Rows) -> bool:
    """Whether the values can be read where they lie."""
    return rows.values.kind == kind_of(rows.center) and rows.values.row_step == itemsize(rows.center)


@inlined
def stored_run(rows: Rows, start: int, end: int) -> Run:
    """Of usual rows."""
    columns = rows.columns + start * index_size(rows.wide_indices)
    values = pointer_like(rows.center, rows.values.data) + start
    return Run(end - start, columns, rows.wide_indices, values, rows.center)


@inlined
def _keep(rows: Rows, plain: bool, start: int, end: int, owner: int, owners: int, room: Run) -> int:
    """Given a constant for `plain`, the loop is compiled without the tests of how X is stored."""
    kept, values = 0, pointer_like(rows.center, rows.values.data)
    for entry in range(start, end):
        column = int(as_labels(rows.columns)[entry]) if plain else column_at(rows, entry)
        as_indices(room.columns)[kept] = column
        room.values[kept] = values[entry] if plain else value_at(rows, entry, column)
        kept += (column >> OWNED_RUN_BITS) & (owners - 1) == owner
    return kept


@inlined
def run_room(columns: Indices, values: Floats) -> Run:
    """Each has room for STACK_LENGTH."""
    return Run(0, as_bytes(columns), True, values, null(values))


@inlined
def read_run(rows: Rows, start: int, end: int, owner: int, owners: int, room: Run) -> Run:
    """An owner's values among the next STACK_LENGTH. `owners` is a power of two.

    They are kept without a branch, which would be mispredicted half the time.
    """
    end = minimum(end, start + STACK_LENGTH)
    if is_usual(rows) and owners == 1:
        return stored_run(rows, start, end)
    if is_usual(rows) and not (rows.wide_indices or present(rows.center)):
        kept = _keep(rows, True, start, end, owner, owners, room)
    else:
        kept = _keep(rows, False, start, end, owner, owners, room)
    return Run(kept, room.columns, True, room.values, room.center)


@inlined
def _score_rows(
    rows: Rows,
    classes: int,
    parameters: Floats,
    scale: float,
    first: int,
    count: int,
    scores: Floats,
    pitch: int,
) -> None:
    layout, room = rows.layout, run_room(on_stack(as_indices(scores)), on_stack(scores))
    covered, line_pitch = covering_width(scores, classes), 1 if classes == 1 else layout.pitch
    for r in range(count):
        start, end = entries_of(rows, first + r)
        out, so_far = scores + r * pitch, parameters + layout.bias_start
        while True:  # an empty row too has the bias
            run = read_run(rows, start, end, 0, 1, room)
            sum_lines(run, parameters, line_pitch, covered, scale, so_far, out)
            start, so_far = start + STACK_LENGTH, out
            if start >= end:
                break


@outlined
def sparse_scores(
    rows: Rows, parameters: Floats, scale: float, first: int, count: int, scores: Floats, pitch: int
) -> None:
    """scores = scale * x weights + bias. A vector may run into the next line of weights, or the bias."""
    if rows.layout.classes == 1:  # so little is done for a row that the choice of a loop must not be repeated
        _score_rows(rows, 1, parameters, scale, first, count, scores, pitch)
    else:
        _score_rows(rows, rows.layout.classes, parameters, scale, first, count, scores, pitch)


@inlined
def add_rows(classes: int, count: int, lines: Floats, pitch: int, scale: float, out: Floats) -> None:
    """Add scale times the sum of some rows' lines to `out`, which has room for whole vectors."""
    if classes == 1:  # masked loads would take as long as the rows' values do
        total = first_lane(splat(out, 0.0))
        for r in range(count):
            total += lines[r * pitch]
        out[0] = fma(total, scale, out[0])
        return
    for c in range(0, classes, lanes(out)):
        sums = splat(out, 0.0)
        for r in range(count):
            sums += load(lines + r * pitch + c, classes - c)
        store(out + c, fma(sums, scale, load(out + c)))


@inlined
def add_to_bias(
    layout: Layout, count: int, residuals: Floats, pitch: int, scale: float, gradient: Floats
) -> None:
    if scale:
        add_rows(layout.classes, count, residuals, pitch, scale, gradient + layout.bias_start)


@inlined
def _add_products(
    rows: Rows,
    classes: int,
    owner: int,
    owners: int,
    first: int,
    count: int,
    residuals: Floats,
    pitch: int,
    out: Floats,
) -> None:
    room, line_pitch = (
        run_room(on_stack(as_indices(out)), on_stack(out)),
        1 if classes == 1 else rows.layout.pitch,
    )
    for r in range(count):
        start, end = entries_of(rows, first + r)
        while start < end:
            run, start = read_run(rows, start, end, owner, owners, room), start + STACK_LENGTH
            add_to_lines(run, out, line_pitch, classes, residuals + r * pitch)


@outlined
def sparse_gradient(
    rows: Rows,
    owner: int,
    owners: int,
    first: int,
    count: int,
    residuals: Floats,
    pitch: int,
    bias_scale: float,
    gradient: Floats,
) -> None:
    """Add one owner's lines of xᵀ residuals to the gradient.

    Each line gets its rows in order, however many owners there are. Owner 0 has the bias too.
    """
    add_to_bias(rows.layout, count, residuals, pitch, 0.0 if owner else bias_scale, gradient)
    if rows.layout.classes == 1 and owners == 1:
        _add_products(rows, 1, 0, 1, first, count, residuals, pitch, gradient)
    else:
        _add_products(rows, rows.layout.classes, owner, owners, first, count, residuals, pitch, gradient)
