"""What the solver first asks about X: the features' spreads and typical values, and the rows' lengths."""

from fastsoftmax.kernels.micro.packing import pack_rows
from fastsoftmax.kernels.micro.sparse_products import column_at, entries_of, value_at
from fastsoftmax.kernels.operands.matrices import StoredMatrix, row_number
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import (
    Doubles,
    Floats,
    Indices,
    Vector,
    entry,
    float64_entry,
    inlined,
    serial,
)
from fastsoftmax.kernels.runtime.pointers import pointer_like, present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    fma,
    lane_sum,
    lanes,
    load,
    load_beside,
    magnitude,
    maximum,
    minimum,
    on_stack,
    release,
    round_up,
    splat,
    store,
    where,
    widen,
)

# Rows that are packed together, and that one task measures.
GROUP_ROWS, TASK_ROWS = 8, 256


@inlined
def _add_cross_terms(
    rows: Rows, start: int, stop: int, share: float, earlier: Doubles, squares: Doubles
) -> None:
    """Values that a row stores for one column add up before they are squared. `earlier` is left at zero."""
    for place in range(start, stop):
        column = column_at(rows, place)
        value = float(value_at(rows, place, column))
        squares[column] += 2 * value * share * earlier[column]
        earlier[column] += value
    for place in range(start, stop):
        earlier[column_at(rows, place)] = 0


@parallel
def _square_slot(
    slot: int,
    worker: int,
    rows: Rows,
    weights: Doubles,
    scale: float,
    first: int,
    end: int,
    slots: int,
    pitch: int,
    scratch: Floats,
    sums: Doubles,
) -> None:
    squares = sums + 3 * slot * pitch
    stored, earlier = squares + pitch, squares + 2 * pitch
    tile = scratch + worker * GROUP_ROWS * pitch
    first, end, shares = (
        first + (end - first) * slot // slots,
        first + (end - first) * (slot + 1) // slots,
        on_stack(sums),
    )
    while first < end:
        count = minimum(GROUP_ROWS, end - first)
        for r in range(count):
            shares[r] = scale * weights[row_number(rows.order, first + r)] if present(weights) else scale
        if rows.layout.sparse:
            for r in range(count):
                (start, stop), last, is_sorted = entries_of(rows, first + r), -1, True
                for place in range(start, stop):
                    column = column_at(rows, place)
                    value = float(value_at(rows, place, column))
                    squares[column] += value * shares[r] * value
                    stored[column] += 1
                    last, is_sorted = column, is_sorted & (column > last)
                if not is_sorted:
                    _add_cross_terms(rows, start, stop, shares[r], earlier, squares)
        else:
            pack_rows(rows.values, rows.order, first, count, rows.center, tile, pitch)
            for v in range(ceil_div(rows.layout.features, lanes(tile))):
                total = load_beside(tile, squares + v * lanes(tile))
                for r in range(count):
                    x = widen(load(tile + r * pitch + v * lanes(tile)))
                    total = fma(x * shares[r], x, total)
                store(squares + v * lanes(tile), total)
        first += count


@entry
def run_squares(
    team: int,
    rows: Rows,
    weights: Doubles,
    scale: float,
    first: int,
    end: int,
    slots: int,
    pitch: int,
    sums: Doubles,
) -> None:
    """Add scale * Σ weight (x - centre)² to each slot's first line. Of sparse rows, count those that store it
    in the second. The third is scratch, and must be zero.
    """
    scratch = allocate(rows.center, 0 if rows.layout.sparse else team_size(team) * GROUP_ROWS * pitch)
    _square_slot(team, slots, rows, weights, scale, first, end, slots, pitch, scratch, sums)
    release(scratch)


@parallel
def _measure_rows(
    task: int, worker: int, rows: Rows, first: int, end: int, metric: Floats, scratch: Floats, out: Floats
) -> None:
    pitch, first = round_up(rows.layout.features, lanes(out)), first + task * TASK_ROWS
    tile, end = scratch + worker * GROUP_ROWS * pitch, minimum(first + TASK_ROWS, end)
    for i in range(first, end):
        length, total = 1.0, splat(out, 0.0)
        if rows.layout.sparse:
            start, stop = entries_of(rows, i)
            for place in range(start, stop):
                column = column_at(rows, place)
                value = value_at(rows, place, column)
                length += value * metric[column] * value
        else:
            if (i - first) % GROUP_ROWS == 0:
                pack_rows(rows.values, rows.order, i, minimum(GROUP_ROWS, end - i), rows.center, tile, pitch)
            for v in range(pitch // lanes(out)):
                x = load(tile + (i - first) % GROUP_ROWS * pitch + v * lanes(out))
                total = fma(x * load(metric + v * lanes(out)), x, total)
        out[i] = length + lane_sum(total)


@entry
def run_lengths(team: int, rows: Rows, first: int, end: int, metric: Floats, out: Floats) -> None:
    """out = 1 + Σ metric (x - centre)², at a range of positions. The metric is padded to whole vectors."""
    pitch = 0 if rows.layout.sparse else round_up(rows.layout.features, lanes(out))
    scratch = allocate(out, team_size(team) * GROUP_ROWS * pitch)
    _measure_rows(team, ceil_div(end - first, TASK_ROWS), rows, first, end, metric, scratch, out)
    release(scratch)


@float64_entry
def run_streaks(rows: Rows, first: int, end: int, streaks: Indices) -> None:
    """Count, for each sparse column, the rows from the first on that have each stored it exactly once."""
    for i in range(first, end):
        start, stop = entries_of(rows, i)
        for place in range(start, stop):
            column = column_at(rows, place)
            streaks[column] = where(streaks[column] == i, i + 1, -1)


@serial
def _sort(vectors: Doubles, count: int) -> None:
    """Sort each lane, by Batcher's merge exchange."""
    width, top = lanes(vectors), 1
    while 2 * top < count:
        top *= 2
    bit = top
    while bit:
        gap, merged, wanted = bit, top, 0
        while gap:
            for i in range(count - gap):
                if i & bit == wanted:
                    low, high = vectors + i * width, vectors + (i + gap) * width
                    a, b = load(low), load(high)
                    store(low, minimum(a, b))
                    store(high, maximum(a, b))
            gap, merged, wanted = merged - bit, merged >> 1, bit
        bit >>= 1


@serial
def _distinct_median(values: Doubles, count: int, center: Vector, room: Doubles) -> Vector:
    """The lower median of the distinct distances from a centre above zero, so that a code counts once."""
    width, zero = lanes(values), splat(values, 0.0)
    for i in range(count):
        store(room + i * width, magnitude(load(values + i * width) - center))
    _sort(room, count)
    distinct, last = zero, zero
    for i in range(count):
        distinct, last = distinct + where(load(room + i * width) > last, 1.0, zero), load(room + i * width)
    rank, median, last = zero, zero, zero
    for i in range(count):
        median = where(rank * 2.0 < distinct, load(room + i * width), median)
        rank, last = rank + where(load(room + i * width) > last, 1.0, zero), load(room + i * width)
    return median


@inlined
def _load_columns(sample: StoredMatrix, column: int, values: Doubles) -> None:
    for i in range(sample.rows):
        line = pointer_like(values, sample.data + i * sample.row_step) + column
        store(values + i * lanes(values), load(line, sample.columns - column))


@float64_entry
def run_typical(sample: StoredMatrix, fill_ratio: float, centers: Doubles, deviations: Doubles) -> None:
    """Each column's median, and its typical deviation from that, for float64 rows that are contiguous.

    A median of more than `fill_ratio` times the column's typical magnitude is replaced by zero.
    """
    width, count = lanes(centers), sample.rows
    values = allocate(centers, 2 * count * width)
    room, zero = values + count * width, splat(centers, 0.0)
    for v in range(ceil_div(sample.columns, width)):
        _load_columns(sample, v * width, values)
        _sort(values, count)
        middle = load(values + (count - 1) // 2 * width)
        middle = where(
            magnitude(middle) > _distinct_median(values, count, zero, room) * fill_ratio, 0.0, middle
        )
        store(centers + v * width, middle, sample.columns - v * width)
        store(
            deviations + v * width, _distinct_median(values, count, middle, room), sample.columns - v * width
        )
    release(values)
