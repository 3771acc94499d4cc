"""Moving blocks between users' arrays, with any strides and dtype, and the kernels' own tiles."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from fastsoftmax.kernels.machine.compiler import Bytes, Floats, Indices, inlined, serial
from fastsoftmax.kernels.machine.shuffles import gather_columns, scatter_columns
from fastsoftmax.kernels.machine.storage import KINDS, kind_of, read_element, read_vectors
from fastsoftmax.kernels.machine.vectors import (
    LINE_BYTES,
    address,
    as_bytes,
    ceil_div,
    first_lanes,
    itemsize,
    lanes,
    load,
    maximum,
    minimum,
    pointer_like,
    prefetch,
    present,
    store,
    where,
)

# Lines of a matrix that lie further apart than this many elements are beyond the CPU's own prefetching,
# so they are fetched some lines early.
FAR_PITCH, FAR_LEAD = 256, 12


class Source(NamedTuple):
    """A read-only matrix of any stored dtype. Steps are in bytes."""

    data: Bytes
    kind: int
    itemsize: int
    rows: int
    columns: int
    row_step: int
    column_step: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling can change the strides, so they are read anew."""
        return (Source, tuple(self)) if self.data is None else (source_of, (self.data,))


NO_SOURCE = Source(None, 0, 0, 0, 0, 0, 0)


def source_of(matrix: NDArray[Any]) -> Source:
    rows, columns = matrix.shape
    row_step, column_step = matrix.strides
    size = matrix.itemsize
    return Source(
        matrix, KINDS[matrix.dtype], size, rows, columns, row_step, column_step if columns > 1 else size
    )


class Strided(NamedTuple):
    """A matrix in the working precision. Steps are in elements."""

    data: Floats
    down: int
    across: int


class Order(NamedTuple):
    """The rows that a pass takes."""

    rows: Indices  # null for all of them, in turn
    length: int
    scattered: bool = False  # whether neighbours in the list lie far apart in memory


@inlined
def row_number(order: Order, position: int) -> int:
    return order.rows[position] if present(order.rows) else position


@inlined
def _transpose(
    source: Floats, source_pitch: int, target: Floats, target_pitch: int, rows: int, columns: int
) -> None:
    """For a matrix with one side of at least a vector, and the other at least 2.

    A last piece overlaps the one before, since masked stores are slow on some CPUs.
    """
    width = lanes(source)
    gathered = ceil_div(rows, width) if columns < width else rows // width
    for u in range(gathered):
        r, c = minimum(u * width, rows - width), 0
        while c < columns:
            taken = width if columns - c >= width else 4 if columns - c > 2 and columns >= 4 else 2
            c = minimum(c, columns - taken)
            for i in range(width if source_pitch > FAR_PITCH else 0):
                prefetch(source + (r + 2 * width + i) * source_pitch + c + (taken - 1))
            start, end = source + r * source_pitch + c, target + c * target_pitch + r
            gather_columns(start, source_pitch, end, target_pitch, taken)
            c += taken
    for v in range(ceil_div(columns, width) if gathered * width < rows else 0):
        c, r = minimum(v * width, columns - width), gathered * width
        while r < rows:
            taken = 4 if rows - r > 2 and rows >= 4 else 2
            r = minimum(r, rows - taken)
            start, end = source + r * source_pitch + c, target + c * target_pitch + r
            scatter_columns(start, source_pitch, end, target_pitch, taken)
            r += taken


@serial
def copy_block(
    source: Floats, source_down: int, source_across: int,
    target: Floats, target_down: int, target_across: int,
    rows: int, columns: int,
) -> None:  # fmt: skip
    """Copy a matrix between any two layouts. Each side gives its steps to the next row and column."""
    if source_across != 1 and source_down == 1:  # turn both sides, so that reads run along memory
        source_down, source_across, target_down, target_across = source_across, 1, target_across, target_down
        rows, columns = columns, rows
    width, far = lanes(source), maximum(source_down, target_down) > columns + FAR_PITCH
    short, long = minimum(rows, columns), maximum(rows, columns)
    if source_across == 1 and target_across == 1:
        for r in range(rows):
            for v in range(ceil_div(columns, width) + 1 if far else 0):
                prefetch(source + (r + FAR_LEAD) * source_down + v * width)
                prefetch(target + (r + FAR_LEAD) * target_down + v * width)
            for v in range(ceil_div(columns, width)):
                c = v * width
                store(
                    target + r * target_down + c, load(source + r * source_down + c, columns - c), columns - c
                )
    elif source_across == 1 and target_down == 1 and short > 1 and long >= width:
        _transpose(source, source_down, target, target_across, rows, columns)
    else:
        for r in range(rows):
            for c in range(columns):
                target[r * target_down + c * target_across] = source[r * source_down + c * source_across]


@inlined
def _prefetch_row(source: Source, row: int) -> None:
    start = source.data + row * source.row_step
    for line in range(minimum(ceil_div(source.columns * source.itemsize, LINE_BYTES), 64)):
        prefetch(start + line * LINE_BYTES)


@inlined
def lies_packed(source: Source, order: Order, center: Floats) -> bool:
    """Whether `pack_rows` would change nothing but the distance between rows.

    `center` has the working dtype even when it is null.
    """
    size = itemsize(center)
    plain = source.kind == kind_of(center) and not (present(order.rows) or present(center))
    whole = source.columns % lanes(center) == 0 and source.row_step % size == 0
    return plain and whole and source.column_step == size


@serial
def pack_rows(
    source: Source, order: Order, first: int, count: int, center: Floats, tile: Floats, pitch: int
) -> None:
    """Copy rows into a tile: widened, less `center` unless it is null, and zero up to a whole vector."""
    width, size, columns = lanes(tile), itemsize(tile), source.columns
    vectors, contiguous = ceil_div(columns, width), source.column_step == source.itemsize
    column_major = source.row_step == size and not contiguous and source.column_step % size == 0
    copied = column_major and source.kind == kind_of(tile) and not present(order.rows)
    if copied:
        corner = pointer_like(tile, source.data + first * size)
        copy_block(corner, 1, source.column_step // size, tile, pitch, 1, count, columns)
    # Whole vectors run past a row's end, which is safe while they stay inside the array.
    overrun = (vectors * width - columns) * source.itemsize
    for r in range(count):
        row, out = row_number(order, first + r), tile + r * pitch
        start, kind = source.data + row * source.row_step, source.kind
        room = maximum((source.rows - 1 - row) * source.row_step, -row * source.row_step)
        if not contiguous or overrun > room:
            for c in range(0 if copied else columns):
                out[c] = read_element(tile, kind, start + c * source.column_step)
            start, kind = as_bytes(out), kind_of(tile)
        elif order.scattered and first + r + 2 < order.length:
            _prefetch_row(source, order.rows[first + r + 2])
        if present(center) or address(start) != address(out):
            read_vectors(kind, start, vectors, center, out)
        if columns % width:
            last = out + (vectors - 1) * width
            store(last, where(first_lanes(tile, columns % width), load(last), 0.0))
