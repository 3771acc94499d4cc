"""Products of matrices where they lie. Each entry has one owner, so threads change no bit."""

from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels.micro.packing import copy_block
from fastsoftmax.kernels.micro.panels import BLOCK_COLUMNS, Piece, add_by_panels, panel_room
from fastsoftmax.kernels.operands.matrices import Strided, moved, turned
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import Floats, entry, inlined, outlined, serial
from fastsoftmax.kernels.runtime.pointers import address, as_bytes, null, present
from fastsoftmax.kernels.runtime.pool import parallel, team_for, team_size
from fastsoftmax.kernels.runtime.primitives import primitive
from fastsoftmax.kernels.simd.register_tiles import (
    COMBINED_LINES,
    DOT_LINES,
    OUTER_LINES,
    add_dots,
    add_lines,
    add_outers,
    dot_partners,
    outer_vectors,
)
from fastsoftmax.kernels.simd.shuffles import load_repeated
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    fma,
    itemsize,
    lanes,
    load,
    maximum,
    minimum,
    on_stack,
    release,
    round_up,
    splat,
    stack_room,
    store,
)
from fastsoftmax.support.arrays import Array

# The most of the result that one task has, which stays in the second-level cache.
PIECE_ROWS, PIECE_COLUMNS = 96, 1024
# Lines of b that are read side by side. Where each is used once, no more than the CPU's prefetcher follows.
DEEP_LINES, FEW_LINES = 64, 16
# Dot products are taken this many vectors at a time. Under the least, summing lanes costs too much.
DOT_VECTORS, LEAST_DOT_VECTORS = 64, 4

# Copying both sides is repaid by so many rows, by so much depth, and by two vectors of columns.
PANEL_ROWS, PANEL_DEPTH = 24, 4
# Then a task may have this many rows, whose copies should stay in the last-level cache.
TALLEST_PIECE = 1026
# Up to so many rows are too few to fill a register tile, and are taken one by one.
LONE_ROWS = 2
# So are those of a result with up to so many entries, if b has short lines and is this many vectors deep.
FLAT_ENTRIES, FLAT_VECTORS = 16, 32

# The lanes run along the result's rows, along its columns, along the depth, or through all of b.
_OUTERS, _PANELS, _LINES, _TURNED_OUTERS, _DOTS, _FLAT = range(6)


class Product(NamedTuple):
    """out = start + a b, for a of (rows, depth) and b of (depth, columns)."""

    a: Strided
    b: Strided
    start: Strided  # one row, with a step down of 0 (once turned, a column); `out` itself; or null for zero
    out: Floats  # contiguous
    rows: int
    depth: int
    columns: int


@inlined
def _copied(matrix: Strided, rows: int, columns: int, room: Floats) -> Strided:
    copy_block(matrix.data, matrix.down, matrix.across, room, columns, 1, rows, columns)
    return Strided(room, columns, 1)


@inlined
def _by_outers(job: Product, top: int, bottom: int, left: int, right: int) -> None:
    """With lanes along the lines of b."""
    a, b, width, wide = job.a, job.b, lanes(job.out), outer_vectors(job.out)
    lines = DEEP_LINES if job.rows > OUTER_LINES or job.columns <= wide * width else FEW_LINES
    for block in range(ceil_div(job.depth, lines)):
        j, c = block * lines, left
        while c < right:
            vectors = ceil_div(right - c, width)
            taken, corner = wide if vectors >= wide else minimum(vectors, 2), b.data + j * b.down + c
            for group in range(ceil_div(bottom - top, OUTER_LINES)):
                r = top + group * OUTER_LINES
                add_outers(
                    a.data + r * a.down + j * a.across,
                    minimum(OUTER_LINES, bottom - r),
                    a.down,
                    a.across,
                    corner,
                    minimum(lines, job.depth - j),
                    b.down,
                    taken,
                    job.out + r * job.columns + c,
                    job.columns,
                    as_bytes(corner + (wide + 2 * group) * width),
                    b.down * itemsize(corner),
                    right - c,
                )
            c += taken * width


@inlined
def _ends(lines: Floats, pitch: int, count: int, length: int, room: Floats) -> Floats:
    """The ragged ends of some lines, padded with zeros to a vector each.

    `on_stack` has room for all the lines of one register tile.
    """
    for i in range(count):
        store(room + i * lanes(room), load(lines + i * pitch, length))
    return room


@inlined
def _by_dots(job: Product, top: int, bottom: int, left: int, right: int) -> None:
    """With lanes along the depth, in which both sides are contiguous."""
    a, b, width, most = job.a, job.b, lanes(job.out), dot_partners(job.out)
    a_room, b_room, j = on_stack(job.out), on_stack(job.out), 0
    while j < job.depth:
        vectors, c = minimum(DOT_VECTORS, (job.depth - j) // width), left
        while c < right:
            taken = DOT_LINES if c + DOT_LINES <= right else 2 if c + 2 <= right else 1
            columns, b_pitch = b.data + c * b.across + j, b.across
            if not vectors:
                columns, b_pitch = _ends(columns, b_pitch, taken, job.depth - j, b_room), width
            for group in range(ceil_div(bottom - top, most)):
                r = top + group * most
                rows, a_pitch, count = a.data + r * a.down + j, a.down, minimum(most, bottom - r)
                if not vectors:
                    rows, a_pitch = _ends(rows, a_pitch, count, job.depth - j, a_room), width
                add_dots(
                    columns,
                    taken,
                    b_pitch,
                    rows,
                    count,
                    a_pitch,
                    maximum(vectors, 1),
                    job.out + r * job.columns + c,
                    job.columns,
                    1.0,
                    as_bytes(a_room),
                    0,
                )
            c += taken
        j += maximum(vectors, 1) * width


@primitive
def _line_on_stack(like: Any) -> Any:
    return stack_room(like, PIECE_COLUMNS)


@outlined
def _by_lines(job: Product, top: int, bottom: int, left: int, right: int) -> None:
    """With lanes along the lines of b, which is read once from start to end, for each row.

    The last vector of a line runs into the next, as long as that is inside b.
    """
    a, b, width, sums = job.a, job.b, lanes(job.out), _line_on_stack(job.out)
    vectors, overrun = ceil_div(right - left, width), round_up(right - left, width) + left - job.columns
    safe = job.depth if overrun <= 0 else job.depth - ceil_div(overrun, b.down) if b.down > 0 else 0
    for r in range(top, bottom):
        row, out, j = a.data + r * a.down, job.out + r * job.columns + left, 0
        clear(sums, vectors * width)
        while j < job.depth:
            count, lines = (
                COMBINED_LINES if j + COMBINED_LINES <= job.depth else 1,
                b.data + j * b.down + left,
            )
            whole = vectors if j + count <= safe else vectors - 1
            add_lines(row + j * a.across, a.across, lines, b.down, count, sums, whole)
            if whole < vectors:
                c = whole * width
                ends = _ends(lines + c, b.down, count, right - left - c, on_stack(sums))
                add_lines(row + j * a.across, a.across, ends, width, count, sums + c, 1)
            j += count
        for c in range(0, right - left, width):
            store(out + c, load(out + c, right - left - c) + load(sums + c), right - left - c)


@outlined
def _by_flat(job: Product, top: int, bottom: int) -> None:
    """With lanes through a contiguous b, so that each vector has several of its short lines."""
    (a, b, _, out, _, depth, columns), width, totals = job, lanes(job.out), on_stack(job.out)
    whole = (depth // width - 1) * width  # spreading a's numbers reads up to a vector further
    for r in range(top, bottom):
        row, own = a.data + r * a.down, out + r * columns
        for i in range(0, columns * width, width):
            total = other = splat(out, 0.0)
            for j in range(0, whole, width):  # two chains overlap
                total, other = (
                    other,
                    fma(load_repeated(row + j, i, columns), load(b.data + j * columns + i), total),
                )
            store(totals + i, total + other)
        for c in range(columns):
            rest = own[c]
            for j in range(whole, depth):
                rest = fma(row[j], b.data[j * columns + c], rest)
            for lane in range(width):
                rest += totals[lane * columns + c]
            own[c] = rest


@inlined
def _begin(job: Product, top: int, bottom: int, left: int, right: int) -> None:
    start = job.start
    if address(start.data) == address(job.out):
        return
    for r in range(top, bottom):
        value = splat(job.out, start.data[r] if present(start.data) and start.down else 0.0)
        for c in range(left, right, lanes(job.out)):
            if present(start.data) and start.across:
                value = load(start.data + c, right - c)
            store(job.out + r * job.columns + c, value, right - c)


@parallel
def _piece(task: int, worker: int, job: Product, form: int, height: int, breadth: int, room: Floats) -> None:
    across, (a, b, start, out, _, depth, pitch) = ceil_div(job.columns, breadth), job
    top, left = task // across * height, task % across * breadth
    bottom, right = minimum(top + height, job.rows), minimum(left + breadth, job.columns)
    if form == _PANELS:
        own = room + PIECE_COLUMNS + worker * panel_room(a, height, breadth)
        start = moved(start, top, left) if present(start.data) else Strided(room, 0, 1)
        a, b, out = moved(a, top, 0), moved(b, 0, left), out + top * pitch + left
        add_by_panels(Piece(a, b, start, out, pitch, bottom - top, depth, right - left), own)
        return
    _begin(job, top, bottom, left, right)
    if form == _DOTS:
        _by_dots(job, top, bottom, left, right)
    elif form == _FLAT:
        _by_flat(job, top, bottom)
    elif form == _LINES:
        _by_lines(job, top, bottom, left, right)
    else:
        _by_outers(job, top, bottom, left, right)


@inlined
def _cut_panels(job: Product, threads: int, strip: int) -> tuple[int, int]:
    """Each piece copies its own operands, so pieces are as large as sharing them evenly allows."""
    down, across = ceil_div(job.rows, TALLEST_PIECE), ceil_div(job.columns, PIECE_COLUMNS)
    while True:
        height, breadth = (
            round_up(ceil_div(job.rows, down), OUTER_LINES),
            round_up(ceil_div(job.columns, across), strip),
        )
        tasks = ceil_div(job.rows, height) * ceil_div(job.columns, breadth)
        is_even = 16 * (round_up(tasks, threads) - tasks) <= tasks
        if is_even or (height <= PANEL_ROWS and breadth <= 2 * strip):
            return height, breadth
        if breadth > 2 * strip and (
            height <= PANEL_ROWS or breadth > (BLOCK_COLUMNS if job.a.across == 1 else height)
        ):
            across += 1
        else:
            down += 1


@serial
def _share(team: int, job: Product, form: int) -> None:
    threads, strip, room = team_size(team), outer_vectors(job.out) * lanes(job.out), null(job.out)
    if form == _PANELS:
        height, breadth = _cut_panels(job, threads, strip)
        room = allocate(room, PIECE_COLUMNS + threads * panel_room(job.a, height, breadth))
        clear(room, PIECE_COLUMNS)  # a start of zero
    else:
        wanted = threads if form == _LINES else 2 * threads - 1
        breadth = minimum(round_up(maximum(ceil_div(job.columns, wanted), 2 * strip), strip), PIECE_COLUMNS)
        across = ceil_div(job.columns, breadth)
        height = minimum(round_up(ceil_div(job.rows, ceil_div(wanted, across)), OUTER_LINES), PIECE_ROWS)
    tasks = ceil_div(job.columns, breadth) * ceil_div(job.rows, height)
    _piece(team, tasks, job, form, height, breadth, room)
    if present(room):
        release(room)


@inlined
def _choose_form(job: Product) -> int:
    """The lanes take whichever of the three sizes is long and contiguous, if need be after one copy."""
    a, b, width = job.a, job.b, lanes(job.out)
    tall = a.down == 1 and job.rows >= maximum(width, job.columns)
    deep = job.depth >= LEAST_DOT_VECTORS * width and (a.across == 1 or (b.down == 1 and not tall))
    # Along few columns lanes would be idle. Enough rows repay the copy that puts them elsewhere.
    is_ragged = 5 * job.columns < 4 * round_up(job.columns, width) and job.rows >= PANEL_ROWS
    if is_ragged and (tall or deep):
        return _DOTS if deep else _TURNED_OUTERS
    if job.rows >= PANEL_ROWS and job.depth >= PANEL_DEPTH and job.columns >= 2 * width:
        return _PANELS
    is_flat = b.across == a.across == 1 and b.down == job.columns and 1 < job.columns <= width // 2
    if is_flat and job.rows * job.columns <= FLAT_ENTRIES and job.depth >= FLAT_VECTORS * width:
        return _FLAT
    if b.across == 1 and job.rows <= LONE_ROWS and (job.columns > 1 or a.across != 1 or b.down != 1):
        return _LINES
    if b.across == 1 and 4 * job.columns > 3 * width:
        return _OUTERS
    return _DOTS if deep else _TURNED_OUTERS if tall else _OUTERS


@serial
def multiply(team: int, job: Product) -> None:
    a, b, start, out, rows, depth, columns = job
    if not rows or not columns:
        return
    form, room = _choose_form(job), null(out)
    if form == _TURNED_OUTERS:
        room, start = allocate(out, rows * columns), turned(start)
        if address(start.data) == address(out):
            start = _copied(start, columns, rows, room)
        job = Product(turned(b), turned(a), start, room, columns, depth, rows)
    elif form == _DOTS and a.across != 1:
        room = allocate(out, rows * depth)
        job = Product(_copied(a, rows, depth, room), b, start, out, rows, depth, columns)
    elif form != _PANELS and (b.down if form == _DOTS else b.across) != 1:
        room = allocate(out, depth * columns)
        b = (
            turned(_copied(turned(b), columns, depth, room))
            if form == _DOTS
            else _copied(b, depth, columns, room)
        )
        job = Product(a, b, start, out, rows, depth, columns)
    _share(team, job, form)
    if form == _TURNED_OUTERS:
        _copied(Strided(room, 1, rows), rows, columns, out)
    if present(room):
        release(room)


@entry
def run_product(team: int, job: Product) -> None:
    multiply(team, job)


def product(a: Array, b: Array, out: Array | None = None) -> Array:
    """a b, for aligned matrices of one working dtype that are not empty. `out` must be contiguous."""
    (rows, depth), columns = a.shape, b.shape[1]
    out = np.empty((rows, columns), a.dtype) if out is None else out
    left, right = ((each.strides[0] // a.itemsize, each.strides[1] // a.itemsize) for each in (a, b))
    work = depth * (columns + costs.MEMORY_WORK)
    for first, end in costs.spans(rows, work):
        job = Product(
            Strided(a[first:], *left),
            Strided(b, *right),
            Strided(None, 0, 1),
            out[first:],
            end - first,
            depth,
            columns,
        )
        run_product[a.dtype](team_for((end - first) * work + b.size * costs.MEMORY_WORK), job)
    return out
