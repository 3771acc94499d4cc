"""Scores and gradient for one tile of CSR rows. Scores and residuals have one line for each row."""

from fastsoftmax.kernels.machine.compiler import Floats, inlined, serial
from fastsoftmax.kernels.machine.storage import read_element, read_index
from fastsoftmax.kernels.machine.vectors import (
    ceil_div,
    fma,
    lanes,
    load,
    minimum,
    prefetch,
    present,
    splat,
    store,
)
from fastsoftmax.kernels.packing import row_number
from fastsoftmax.kernels.rows import Rows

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


@serial
def sparse_scores(
    rows: Rows, parameters: Floats, scale: float, first: int, count: int, scores: Floats, pitch: int
) -> None:
    """scores = scale * x weights + bias"""
    layout, width = rows.layout, lanes(scores)
    for r in range(count):
        start, end = entries_of(rows, first + r)
        next_start, next_end = entries_of(rows, minimum(first + r + 1, rows.order.length - 1))
        for v in range(ceil_div(layout.classes, width)):
            c, total = v * width, splat(scores, 0.0)
            for entry in range(next_start, next_end):
                prefetch(parameters + column_at(rows, entry) * layout.pitch + c)
            for entry in range(start, end):
                column = column_at(rows, entry)
                line = parameters + column * layout.pitch + c
                total = fma(load(line, layout.pitch - c), value_at(rows, entry, column), total)
            store(scores + r * pitch + c, fma(total, scale, load(parameters + layout.bias_start + c)))


@serial
def sparse_gradient(
    rows: Rows, owner: int, owners: int, first: int, count: int, residuals: Floats, pitch: int,
    bias_scale: float, gradient: Floats,
) -> None:  # fmt: skip
    """Add one owner's lines of xᵀ residuals to the gradient. `owners` is a power of two.

    Each line gets its rows in order, however many owners there are. Owner 0 has the bias too.
    """
    layout, width = rows.layout, lanes(gradient)
    vectors = ceil_div(layout.classes, width)
    for v in range(vectors if owner == 0 and bias_scale else 0):
        c, total = v * width, splat(gradient, 0.0)
        for r in range(count):
            total += load(residuals + r * pitch + c, layout.classes - c)
        bias = gradient + layout.bias_start + c
        store(bias, fma(total, bias_scale, load(bias)))
    for r in range(count):
        start, end = entries_of(rows, first + r)
        for entry in range(start, end):
            column = column_at(rows, entry)
            if (column >> OWNED_RUN_BITS) & (owners - 1) == owner:
                value, line = value_at(rows, entry, column), gradient + column * layout.pitch
                for v in range(vectors):
                    c = v * width
                    residual = load(residuals + r * pitch + c, layout.classes - c)
                    store(line + c, fma(residual, value, load(line + c, layout.pitch - c)), layout.pitch - c)
