"""What a tile's residuals give for each row alone: its gradient's norm, clipping, and the gradient in x."""

import math

from fastsoftmax.kernels.micro.clipping import Clipping, clip_rows, length_of
from fastsoftmax.kernels.micro.dense_products import Ahead, Part, dense_gradient
from fastsoftmax.kernels.micro.packing import (
    copy_block,
)
from fastsoftmax.kernels.micro.sparse_products import (
    entries_of,
    is_usual,
    read_run,
    run_room,
)
from fastsoftmax.kernels.micro.tiles import Tile, Tiling
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import Strided, row_number
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, inlined, outlined
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_indices, pointer_like, present
from fastsoftmax.kernels.simd.scattered_lines import Run
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    ceil_div,
    clear,
    lanes,
    minimum,
    on_stack,
    round_up,
    splat,
    store,
)


@inlined
def _sparse_length(rows: Rows, position: int, constant: float, room: Run) -> float:
    start, end = entries_of(rows, position)
    if is_usual(rows):
        return length_of(pointer_like(room.values, rows.values.data) + start, 1, end - start, constant)
    length = constant
    for first in range(start, end, STACK_LENGTH):
        run = read_run(rows, first, end, 0, 1, room)
        length = math.hypot(length, length_of(run.values, 1, run.length, 0.0))
    return length


@outlined
def clip_tile(rows: Rows, tiling: Tiling, tile: Tile, clipping: Clipping) -> None:
    """Measure and clip the rows' gradients. The rows have no centre, and no column twice."""
    layout, lengths, width = rows.layout, on_stack(tile.stats), lanes(tile.stats)
    room, padded = (
        run_room(on_stack(as_indices(lengths)), on_stack(lengths)),
        round_up(layout.features, width),
    )
    for top in range(0, tile.rows, width):
        count = minimum(width, tile.rows - top)
        store(lengths, splat(lengths, 0.0))
        for r in range(count):
            if layout.sparse:
                lengths[r] = _sparse_length(rows, tile.first + top + r, clipping.constant, room)
            else:
                lengths[r] = length_of(tile.x.data + (top + r) * tile.x.down, 1, padded, clipping.constant)
        residuals = Strided(tile.by_class + top, 1, tiling.class_pitch)
        clip_rows(lengths, residuals, True, count, layout.classes, clipping.limit)
        if present(clipping.norms):
            for r in range(count):
                clipping.norms[row_number(rows.order, tile.first + top + r)] = lengths[r]


@inlined
def with_room_for_grad_x(layout: Layout, tiling: Tiling) -> Tiling:
    extra = tiling.rows * (layout.pitch + tiling.row_pitch)
    return Tiling(
        tiling.rows, tiling.class_pitch, tiling.row_pitch, tiling.kept_size, tiling.work_size + extra
    )


@outlined
def write_grad_x(rows: Rows, tiling: Tiling, tile: Tile, parameters: Floats, grad_x: Floats) -> None:
    """Dense rows' residuals times the weights: the gradient's own product, with the classes as its rows."""
    layout, by_row = rows.layout, tile.spare
    slopes, part = (
        by_row + tiling.rows * tiling.row_pitch,
        Part(0, tile.rows, 0, ceil_div(layout.features, lanes(by_row))),
    )
    copy_block(tile.by_class, 1, tiling.class_pitch, by_row, tiling.row_pitch, 1, tile.rows, layout.classes)
    clear(slopes, tile.rows * layout.pitch)
    weights, nothing = Strided(parameters, layout.pitch, 1), Ahead(as_bytes(by_row), 0)
    dense_gradient(layout, part, weights, layout.classes, by_row, tiling.row_pitch, 0.0, slopes, nothing)
    for r in range(tile.rows):
        row = grad_x + row_number(rows.order, tile.first + r) * layout.features
        copy_block(slopes + r * layout.pitch, 0, 1, row, 0, 1, 1, layout.features)
