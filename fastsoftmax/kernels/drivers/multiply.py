"""Products of matrices where they lie. Each entry has one owner, so threads change no bit."""

from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.micro.packing import FAR_LEAD, copy_block
from fastsoftmax.kernels.operands.matrices import Strided
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import Bytes, Floats, entry, inlined, serial
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.pointers import as_bytes, null, present
from fastsoftmax.kernels.runtime.pool import parallel, team_for, team_size
from fastsoftmax.kernels.simd.dtypes import read_index
from fastsoftmax.kernels.simd.register_tiles import (
    DOT_LINES,
    OUTER_LINES,
    add_dots,
    add_outers,
    dot_partners,
    outer_vectors,
)
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    fma,
    itemsize,
    lanes,
    load,
    maximum,
    minimum,
    on_stack,
    prefetch,
    release,
    round_up,
    splat,
    store,
)
from fastsoftmax.support.arrays import Array

# The most of the result that one task has, which stays in the second-level cache.
PIECE_ROWS, PIECE_COLUMNS = 96, 1024
# Lines of b that are read side by side. Where each is used once, no more than the CPU's prefetcher follows.
DEEP_LINES, FEW_LINES = 64, 16
# Dot products are taken this many vectors at a time. Under the least, summing lanes costs too much.
DOT_VECTORS, LEAST_DOT_VECTORS = 64, 4

# A product whose three sizes are all at least this repays packing both sides (Goto and van de Geijn, 2008).
PACKED_SIZE = 192
# Such a task keeps so many rows of a and columns of b, each of so many bytes, in the second-level cache.
PACKED_ROWS, PACKED_COLUMNS, PACKED_DEPTH_BYTES = 258, 128, 1024

# The lanes run along the result's rows, along its columns, or along the depth.
_OUTERS, _TURNED_OUTERS, _DOTS, _PANELS = 0, 1, 2, 3


class Product(NamedTuple):
    """out = start + a b, for a of (rows, depth) and b of (depth, columns)."""

    a: Strided
    b: Strided
    start: Strided  # one of its steps is 0 and the other 1; null for zero
    out: Floats  # contiguous
    rows: int
    depth: int
    columns: int


@inlined
def _turned(matrix: Strided) -> Strided:
    return Strided(matrix.data, matrix.across, matrix.down)


@inlined
def _copied(matrix: Strided, rows: int, columns: int, room: Floats) -> Strided:
    copy_block(matrix.data, matrix.down, matrix.across, room, columns, 1, rows, columns)
    return Strided(room, columns, 1)


@inlined
def _by_outers(job: Product, top: int, bottom: int, left: int, right: int) -> None:
    """With lanes along the lines of b."""
    a, b, width, wide = job.a, job.b, lanes(job.out), outer_vectors(job.out)
    lines = DEEP_LINES if job.rows > OUTER_LINES else FEW_LINES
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


@inlined
def _panel_pitch(like: Floats) -> int:
    """An odd number of cache lines spreads the rows over the cache's sets."""
    return (PACKED_DEPTH_BYTES + LINE_BYTES) // itemsize(like)


@serial
def _by_panels(job: Product, top: int, bottom: int, left: int, right: int, block: Floats) -> None:
    """As `_by_outers` on whole strips, from copies: a block of a, and a few strips of b at a time."""
    a, b, wide, width, pitch = job.a, job.b, outer_vectors(block), lanes(block), _panel_pitch(block)
    most, strip, panels = PACKED_DEPTH_BYTES // itemsize(block), wide * width, block + (bottom - top) * pitch
    for layer in range(ceil_div(job.depth, most)):
        j, depth = layer * most, minimum(most, job.depth - layer * most)
        corner = a.data + top * a.down + j * a.across
        copy_block(corner, a.down, a.across, block, pitch, 1, bottom - top, depth)
        for run in range(ceil_div(right - left, PACKED_COLUMNS)):
            c = left + run * PACKED_COLUMNS
            strips = minimum(PACKED_COLUMNS, right - c) // strip
            for i in range(depth):
                line = b.data + (j + i) * b.down + c
                for s in range(strips):
                    for v in range(wide):
                        prefetch(line + FAR_LEAD * b.down + s * strip + v * width)
                        store(
                            panels + (s * pitch + i) * strip + v * width, load(line + s * strip + v * width)
                        )
            for s in range(strips):
                for group in range(ceil_div(bottom - top, OUTER_LINES)):
                    r = group * OUTER_LINES
                    out = job.out + (top + r) * job.columns + c + s * strip
                    for i in range(OUTER_LINES):
                        prefetch(out + i * job.columns + (strip - 1))
                    add_outers(
                        block + r * pitch,
                        minimum(OUTER_LINES, bottom - top - r),
                        pitch,
                        1,
                        panels + s * pitch * strip,
                        depth,
                        strip,
                        wide,
                        out,
                        job.columns,
                        as_bytes(block),
                        0,
                    )


@parallel
def _piece(task: int, worker: int, job: Product, dots: bool, height: int, breadth: int, room: Floats) -> None:
    across, width, start = ceil_div(job.columns, breadth), lanes(job.out), job.start
    top, left = task // across * height, task % across * breadth
    bottom, right = minimum(top + height, job.rows), minimum(left + breadth, job.columns)
    for r in range(top, bottom):
        value = splat(job.out, start.data[r] if present(start.data) and start.down else 0.0)
        for v in range(ceil_div(right - left, width)):
            c = left + v * width
            if present(start.data) and start.across:
                value = load(start.data + c, right - c)
            store(job.out + r * job.columns + c, value, right - c)
    if present(room):
        strip = outer_vectors(room) * width
        whole = (right - left) // strip * strip
        _by_panels(
            job,
            top,
            bottom,
            left,
            left + whole,
            room + worker * (height + PACKED_COLUMNS) * _panel_pitch(room),
        )
        left += whole
    if dots:
        _by_dots(job, top, bottom, left, right)
    else:
        _by_outers(job, top, bottom, left, right)


@serial
def _share(team: int, job: Product, form: int) -> None:
    threads, strip, room = team_size(team), outer_vectors(job.out) * lanes(job.out), null(job.out)
    if form == _PANELS:  # these tasks are long, so they are evened out among the threads
        across = ceil_div(job.columns, PIECE_COLUMNS)
        breadth = round_up(ceil_div(job.columns, across), strip)
        down = ceil_div(round_up(across * ceil_div(job.rows, PACKED_ROWS), threads), across)
        height = round_up(ceil_div(job.rows, down), OUTER_LINES)
        room = allocate(room, threads * (height + PACKED_COLUMNS) * _panel_pitch(room))
    else:
        wanted = 2 * threads - 1
        breadth = minimum(round_up(maximum(ceil_div(job.columns, wanted), 2 * strip), strip), PIECE_COLUMNS)
        across = ceil_div(job.columns, breadth)
        height = minimum(round_up(ceil_div(job.rows, ceil_div(wanted, across)), OUTER_LINES), PIECE_ROWS)
    tasks = ceil_div(job.columns, breadth) * ceil_div(job.rows, height)
    _piece(team, tasks, job, form == _DOTS, height, breadth, room)
    if present(room):
        release(room)


@inlined
def _choose_form(job: Product) -> int:
    """The lanes take whichever of the three sizes is long and contiguous, if need be after one copy."""
    a, b, width = job.a, job.b, lanes(job.out)
    if minimum(minimum(job.rows, job.depth), job.columns) >= PACKED_SIZE:
        return _PANELS
    if b.across == 1 and 4 * job.columns > 3 * width:
        return _OUTERS
    tall = a.down == 1 and job.rows >= maximum(width, job.columns)
    if job.depth >= LEAST_DOT_VECTORS * width and (a.across == 1 or (b.down == 1 and not tall)):
        return _DOTS
    return _TURNED_OUTERS if tall else _OUTERS


@inlined
def _is_sound(out: Floats, rows: int, columns: int) -> bool:
    """False if a's entries may not be finite. One that is not would spoil every column of its row.

    So any column would tell. Testing two spares a false alarm when b masks one with an infinity.
    """
    for r in range(rows):
        first = out + r * columns
        if first[0] * 0.0 != 0 and first[columns - 1] * 0.0 != 0:
            return False
    return True


@entry
def run_product(team: int, job: Product, check: bool) -> bool:
    """For at least one row and one column. With `check`, return false if a may hold NaN or infinity."""
    a, b, start, out, rows, depth, columns = job
    form, room = _choose_form(job), null(out)
    if form == _TURNED_OUTERS:
        room = allocate(out, rows * columns)
        job = Product(_turned(b), _turned(a), _turned(start), room, columns, depth, rows)
    elif form == _DOTS and a.across != 1:
        room = allocate(out, rows * depth)
        job = Product(_copied(a, rows, depth, room), b, start, out, rows, depth, columns)
    elif (b.down if form == _DOTS else b.across) != 1:
        room = allocate(out, depth * columns)
        b = (
            _turned(_copied(_turned(b), columns, depth, room))
            if form == _DOTS
            else _copied(b, depth, columns, room)
        )
        job = Product(a, b, start, out, rows, depth, columns)
    _share(team, job, form)
    if form == _TURNED_OUTERS:
        _copied(Strided(room, 1, rows), rows, columns, out)
    if present(room):
        release(room)
    return not check or _is_sound(out, rows, columns)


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
        run_product[a.dtype](team_for((end - first) * work + b.size * costs.MEMORY_WORK), job, False)
    return out


class Compressed(NamedTuple):
    """A CSR matrix."""

    values: Floats
    columns: Bytes
    starts: Bytes
    wide_indices: bool
    rows: int


@inlined
def _add_line(target: Floats, factor: float, line: Floats, step: int, count: int) -> None:
    whole = count // lanes(line) * lanes(line) if step == 1 else 0
    for v in range(whole // lanes(line)):
        c = v * lanes(line)
        store(target + c, fma(load(line + c), factor, load(target + c)))
    for c in range(whole, count):  # masked stores to neighbouring lines would stall each other
        target[c] = fma(line[c * step], factor, target[c])  # rounded as above, so that equal classes tie


@entry
def run_sparse_product(
    a: Compressed, turned: bool, b: Strided, start: Floats, columns: int, out: Floats
) -> bool:
    """Add a b to contiguous out, or aᵀ b if `turned`. Unless `start` is null, it is added to every row.

    Unless `turned`, return false if a may hold NaN or infinity.
    """
    for r in range(a.rows):
        for stored in range(
            read_index(a.starts, a.wide_indices, r), read_index(a.starts, a.wide_indices, r + 1)
        ):
            column = read_index(a.columns, a.wide_indices, stored)
            line, target = (r, column) if turned else (column, r)
            _add_line(out + target * columns, a.values[stored], b.data + line * b.down, b.across, columns)
        if present(start):
            _add_line(out + r * columns, 1.0, start, 1, columns)
    return turned or _is_sound(out, a.rows, columns)
