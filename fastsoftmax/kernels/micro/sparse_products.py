"""Scores and gradient for one tile of CSR rows. Scores and residuals have one line for each row."""

from typing import NamedTuple

from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import row_number
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, inlined, serial
from fastsoftmax.kernels.runtime.pointers import as_indices, as_labels, pointer_like, present
from fastsoftmax.kernels.simd.dtypes import kind_of, read_element, read_index
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    ceil_div,
    fma,
    itemsize,
    lanes,
    load,
    maximum,
    minimum,
    on_stack,
    prefetch,
    splat,
    store,
)

# Threads own the gradient's lines in runs of 2**4 features, dealt round, which spreads the common words.
OWNED_RUN_BITS = 4
# Up to this many classes are added one by one, because masked stores to neighbouring lines stall each other.
FEW_CLASSES = 8
# Rows in a scattered order are fetched this many ahead.
LEAD_ROWS = 16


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
def prefetch_entries(rows: Rows, position: int) -> None:
    """In a scattered order, fetch a later row's entries, and where a still later one's are."""
    if position + 2 * LEAD_ROWS < rows.order.length:
        size, (start, end) = 8 if rows.wide_indices else 4, entries_of(rows, position + LEAD_ROWS)
        prefetch(rows.starts + rows.order.rows[position + 2 * LEAD_ROWS] * size)
        for entry in (start, (start + end) // 2, end - 1):
            prefetch(rows.columns + entry * size)
            prefetch(rows.values.data + entry * rows.values.row_step)


@inlined
def column_at(rows: Rows, entry: int) -> int:
    return read_index(rows.columns, rows.wide_indices, entry)


@inlined
def value_at(rows: Rows, entry: int, column: int) -> float:
    value = read_element(rows.center, rows.values.kind, rows.values.data + entry * rows.values.row_step)
    return value - rows.center[column] if present(rows.center) else value


@inlined
def is_usual(rows: Rows) -> bool:
    """Whether the values are contiguous and in the working precision, and the indices int32."""
    plain = rows.values.kind == kind_of(rows.center) and rows.values.row_step == itemsize(rows.center)
    return plain and not rows.wide_indices


@inlined
def stored_at(rows: Rows, usual: bool, centred: bool, entry: int) -> tuple[int, float]:
    """A column and its value. Given constants for the flags, a loop is compiled without their tests."""
    if usual:
        column = int(as_labels(rows.columns)[entry])
        value = pointer_like(rows.center, rows.values.data)[entry]
        return column, value - rows.center[column] if centred else value
    column = column_at(rows, entry)
    return column, value_at(rows, entry, column)


class Run(NamedTuple):
    """Some of a row's stored values, and where their lines start among the parameters."""

    length: int
    lines: Indices
    values: Floats


@inlined
def _keep(rows: Rows, usual: bool, start: int, end: int, owner: int, owners: int, room: Run) -> int:
    kept = 0
    for entry in range(start, end):
        column, value = stored_at(rows, usual, False, entry)
        room.lines[kept], room.values[kept] = column * rows.layout.pitch, value
        kept += (column >> OWNED_RUN_BITS) & (owners - 1) == owner
    return kept


@inlined
def read_run(rows: Rows, start: int, end: int, owner: int, owners: int, room: Run) -> Run:
    """Decode up to STACK_LENGTH entries, and keep an owner's. `owners` is a power of two.

    Keeping is done without a branch, which would be mispredicted half the time.
    """
    end = minimum(end, start + STACK_LENGTH)
    if is_usual(rows) and not present(rows.center):
        return Run(_keep(rows, True, start, end, owner, owners, room), room.lines, room.values)
    return Run(_keep(rows, False, start, end, owner, owners, room), room.lines, room.values)


@serial
def sparse_scores(
    rows: Rows, parameters: Floats, scale: float, first: int, count: int, scores: Floats, pitch: int
) -> None:
    """scores = scale * x weights + bias"""
    layout, width, room = rows.layout, lanes(scores), Run(0, on_stack(as_indices(scores)), on_stack(scores))
    vectors = ceil_div(layout.classes, width)
    for r in range(count):
        start, end = entries_of(rows, first + r)
        out = scores + r * pitch
        so_far = parameters + layout.bias_start
        for piece in range(maximum(ceil_div(end - start, STACK_LENGTH), 1)):
            run = read_run(rows, start + piece * STACK_LENGTH, end, 0, 1, room)
            for v in range(vectors):
                c, total, lead = v * width, splat(scores, 0.0), 2 * width if v + 2 < vectors else 0
                for i in range(run.length):  # a whole vector may run into the next line, or the bias
                    line = parameters + run.lines[i] + c
                    prefetch(line + lead)
                    total = fma(load(line), run.values[i], total)
                store(out + c, fma(total, scale, load(so_far + c)))
            so_far = out


@inlined
def add_run(layout: Layout, run: Run, residuals: Floats, gradient: Floats) -> None:
    if layout.classes <= FEW_CLASSES:
        for c in range(layout.classes):
            for i in range(run.length):
                place = gradient + run.lines[i] + c  # rounded as below, for threads may cut the classes
                place[0] = fma(run.values[i], residuals[c], place[0])
        return
    for v in range(ceil_div(layout.classes, lanes(gradient))):
        c = v * lanes(gradient)
        residual, left = load(residuals + c, layout.classes - c), layout.pitch - c
        for i in range(run.length):
            line = gradient + run.lines[i] + c
            store(line, fma(residual, run.values[i], load(line, left)), left)


@inlined
def add_to_bias(
    layout: Layout, count: int, residuals: Floats, pitch: int, scale: float, gradient: Floats
) -> None:
    if scale:
        for v in range(ceil_div(layout.classes, lanes(gradient))):
            c, total = v * lanes(gradient), splat(gradient, 0.0)
            for r in range(count):
                total += load(residuals + r * pitch + c, layout.classes - c)
            bias = gradient + layout.bias_start + c
            store(bias, fma(total, scale, load(bias)))


@serial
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
    room = Run(0, on_stack(as_indices(gradient)), on_stack(gradient))
    add_to_bias(rows.layout, count, residuals, pitch, 0.0 if owner else bias_scale, gradient)
    for r in range(count):
        start, end = entries_of(rows, first + r)
        for piece in range(ceil_div(end - start, STACK_LENGTH)):
            run = read_run(rows, start + piece * STACK_LENGTH, end, owner, owners, room)
            add_run(rows.layout, run, residuals + r * pitch, gradient)
