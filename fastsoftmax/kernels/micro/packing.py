"""Moving blocks between users' arrays, with any strides and dtype, and the kernels' own tiles."""

from fastsoftmax.kernels.operands.matrices import Order, StoredMatrix, row_number
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.compiler import Floats, Labels, inlined, serial
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.pointers import address, as_bytes, null, pointer_like, present
from fastsoftmax.kernels.simd.dtypes import kind_of, read_element, read_vectors
from fastsoftmax.kernels.simd.shuffles import gather_columns, scatter_columns
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    first_lanes,
    itemsize,
    lane_numbers,
    lanes,
    load,
    load_beside,
    maximum,
    minimum,
    prefetch,
    replace_lanes,
    round_up,
    splat,
    store,
    where,
)

# Lines of a matrix that lie further apart than this many elements are beyond the CPU's own prefetching,
# so they are fetched some lines early.
FAR_PITCH, FAR_LEAD = 256, 12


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
            if source_pitch > FAR_PITCH:
                for i in range(width):
                    prefetch(source + (r + 2 * width + i) * source_pitch + c + (taken - 1))
            start, end = source + r * source_pitch + c, target + c * target_pitch + r
            gather_columns(start, source_pitch, end, target_pitch, taken)
            c += taken
    if gathered * width < rows:
        for v in range(ceil_div(columns, width)):
            c, r = minimum(v * width, columns - width), gathered * width
            while r < rows:
                taken = 4 if rows - r > 2 and rows >= 4 else 2
                r = minimum(r, rows - taken)
                start, end = source + r * source_pitch + c, target + c * target_pitch + r
                scatter_columns(start, source_pitch, end, target_pitch, taken)
                r += taken


@serial
def copy_block(
    source: Floats,
    source_down: int,
    source_across: int,
    target: Floats,
    target_down: int,
    target_across: int,
    rows: int,
    columns: int,
) -> None:
    """Copy a matrix between any two layouts. Each side gives its steps to the next row and column."""
    if source_across != 1 and source_down == 1:  # turn both sides, so that reads run along memory
        source_down, source_across, target_down, target_across = source_across, 1, target_across, target_down
        rows, columns = columns, rows
    width, far = lanes(source), maximum(source_down, target_down) > columns + FAR_PITCH
    short, long = minimum(rows, columns), maximum(rows, columns)
    if source_across == 1 and target_across == 1:
        for r in range(rows):
            if far:
                for v in range(ceil_div(columns, width) + 1):
                    prefetch(source + (r + FAR_LEAD) * source_down + v * width)
                    prefetch(target + (r + FAR_LEAD) * target_down + v * width)
            for v in range(ceil_div(columns, width)):
                c = v * width
                store(
                    target + r * target_down + c, load(source + r * source_down + c, columns - c), columns - c
                )
    elif source_across == 1 and target_down == 1 and short > 1 and long >= width:
        _transpose(source, source_down, target, target_across, rows, columns)
    elif target_down == 1:  # a cache line of each column at a time, or the writes would evict each other
        for top in range(0, rows, LINE_BYTES // itemsize(target)):
            for c in range(columns):
                for r in range(top, minimum(top + LINE_BYTES // itemsize(target), rows)):
                    target[r + c * target_across] = source[r * source_down + c * source_across]
    else:
        for r in range(rows):
            for c in range(columns):
                target[r * target_down + c * target_across] = source[r * source_down + c * source_across]


@inlined
def _prefetch_row(source: StoredMatrix, row: int) -> None:
    start = source.data + row * source.row_step
    for line in range(minimum(ceil_div(source.columns * source.itemsize, LINE_BYTES), 64)):
        prefetch(start + line * LINE_BYTES)


@inlined
def lies_packed(source: StoredMatrix, order: Order, center: Floats) -> bool:
    """Whether `pack_rows` would change nothing but the distance between rows.

    `center` has the working dtype even when it is null.
    """
    size = itemsize(center)
    plain = source.kind == kind_of(center) and not (present(order.rows) or present(center))
    whole = source.columns % lanes(center) == 0 and source.row_step % size == 0
    return plain and whole and source.column_step == size


@serial
def pack_rows(
    source: StoredMatrix, order: Order, first: int, count: int, center: Floats, tile: Floats, pitch: int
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
            if not copied:
                for c in range(columns):
                    out[c] = read_element(tile, kind, start + c * source.column_step)
            start, kind = as_bytes(out), kind_of(tile)
        elif order.scattered and first + r + 2 < order.length:
            _prefetch_row(source, order.rows[first + r + 2])
        if present(center) or address(start) != address(out):
            read_vectors(kind, start, vectors, center, out)
        if columns % width:
            last = out + (vectors - 1) * width
            replace_lanes(last, first_lanes(tile, columns % width), 0.0)


@serial
def gather_targets(
    targets: Targets, order: Order, first: int, count: int, labels: Labels, weights: Floats
) -> None:
    """Copy rows' labels and weights. Rows of weight 0 fill up the last vector."""
    width, numbers = lanes(weights), lane_numbers(weights)
    for v in range(ceil_div(count, width)):
        store(labels + v * width, splat(numbers, -1))
        store(weights + v * width, where(first_lanes(weights, count - v * width), splat(weights, 1.0), 0.0))
    whole = 0 if present(order.rows) or not present(targets.labels) else count // width
    for v in range(whole):
        store(labels + v * width, load_beside(weights, targets.labels + first + v * width))
    if present(targets.labels):
        for r in range(whole * width, count):
            labels[r] = targets.labels[row_number(order, first + r)]
    if present(targets.weights):
        for r in range(count):
            weights[r] = targets.weights[row_number(order, first + r)] / targets.weight_unit


@serial
def gather_by_class(
    source: StoredMatrix, order: Order, first: int, count: int, spare: Floats, tile: Floats, pitch: int
) -> None:
    """Copy rows' soft targets or residuals into a tile with one line for each class, by way of `spare`."""
    classes = source.columns
    if classes == 1:
        for r in range(count):
            tile[r] = read_element(
                tile, source.kind, source.data + row_number(order, first + r) * source.row_step
            )
        return
    padded = round_up(classes, lanes(tile))
    pack_rows(source, order, first, count, null(tile), spare, padded)
    copy_block(spare, padded, 1, tile, 1, pitch, count, classes)


@serial
def scatter_by_class(
    target: StoredMatrix, order: Order, first: int, count: int, spare: Floats, tile: Floats, pitch: int
) -> None:
    """The way back, to a contiguous matrix in the working precision."""
    classes, width = target.columns, lanes(tile)
    padded = round_up(classes, width)
    if classes > 1:
        copy_block(tile, 1, pitch, spare, padded, 1, count, classes)
    for r in range(count):
        row = pointer_like(tile, target.data) + row_number(order, first + r) * classes
        copy = spare + r * padded if classes > 1 else tile + r
        for v in range(classes // width):
            store(row + v * width, load(copy + v * width))
        for c in range(classes // width * width, classes):
            row[c] = copy[c]
