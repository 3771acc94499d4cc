"""Products of matrices where they lie. Each entry has one owner, so threads change no bit."""

from typing import NamedTuple

from fastsoftmax.kernels.machine.compiler import Bytes, Floats, entry, inlined, serial
from fastsoftmax.kernels.machine.pool import parallel, team_size
from fastsoftmax.kernels.machine.products import (
    GRADIENT_CLASSES,
    SCORE_ROWS,
    add_gradient,
    add_scores,
    gradient_vectors,
    score_classes,
)
from fastsoftmax.kernels.machine.storage import read_index
from fastsoftmax.kernels.machine.vectors import (
    allocate,
    as_bytes,
    ceil_div,
    fma,
    itemsize,
    lanes,
    load,
    maximum,
    minimum,
    null,
    on_stack,
    present,
    release,
    round_up,
    splat,
    store,
)
from fastsoftmax.kernels.packing import Strided, copy_block

# The most of the result that one task has, which stays in the second-level cache.
PIECE_ROWS, PIECE_COLUMNS = 96, 1024
# Lines of b that are read side by side. Where each is used once, no more than the CPU's prefetcher follows.
DEEP_LINES, FEW_LINES = 64, 16
# Dot products are taken this many vectors at a time. Under the least, summing lanes costs too much.
DOT_VECTORS, LEAST_DOT_VECTORS = 64, 4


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
def _add_outer(job: Product, top: int, bottom: int, left: int, right: int) -> None:
    """With lanes along the lines of b."""
    a, b, width, wide = job.a, job.b, lanes(job.out), gradient_vectors(job.out)
    lines = DEEP_LINES if job.rows > GRADIENT_CLASSES else FEW_LINES
    for block in range(ceil_div(job.depth, lines)):
        j, c = block * lines, left
        while c < right:
            vectors = ceil_div(right - c, width)
            taken, corner = wide if vectors >= wide else minimum(vectors, 2), b.data + j * b.down + c
            for group in range(ceil_div(bottom - top, GRADIENT_CLASSES)):
                r = top + group * GRADIENT_CLASSES
                add_gradient(
                    a.data + r * a.down + j * a.across, minimum(GRADIENT_CLASSES, bottom - r), a.down,
                    a.across, corner, minimum(lines, job.depth - j), b.down, taken,
                    job.out + r * job.columns + c, job.columns,
                    as_bytes(corner + (wide + 2 * group) * width), b.down * itemsize(corner), right - c,
                )  # fmt: skip
            c += taken * width


@inlined
def _ends(lines: Floats, pitch: int, count: int, length: int, room: Floats) -> Floats:
    """The ragged ends of some lines, padded with zeros to a vector each."""
    for i in range(count):
        store(room + i * lanes(room), load(lines + i * pitch, length))
    return room


@inlined
def _add_dots(job: Product, top: int, bottom: int, left: int, right: int) -> None:
    """With lanes along the depth, in which both sides are contiguous."""
    a, b, width, most = job.a, job.b, lanes(job.out), score_classes(job.out)
    a_room, b_room, j = on_stack(job.out), on_stack(job.out), 0
    while j < job.depth:
        vectors, c = minimum(DOT_VECTORS, (job.depth - j) // width), left
        while c < right:
            taken = SCORE_ROWS if c + SCORE_ROWS <= right else 2 if c + 2 <= right else 1
            columns, b_pitch = b.data + c * b.across + j, b.across
            if not vectors:
                columns, b_pitch = _ends(columns, b_pitch, taken, job.depth - j, b_room), width
            for group in range(ceil_div(bottom - top, most)):
                r = top + group * most
                rows, a_pitch, count = a.data + r * a.down + j, a.down, minimum(most, bottom - r)
                if not vectors:
                    rows, a_pitch = _ends(rows, a_pitch, count, job.depth - j, a_room), width
                add_scores(
                    columns, taken, b_pitch, rows, count, a_pitch, maximum(vectors, 1),
                    job.out + r * job.columns + c, job.columns, 1.0, as_bytes(a_room), 0,
                )  # fmt: skip
            c += taken
        j += maximum(vectors, 1) * width


@parallel
def _piece(task: int, worker: int, job: Product, dots: bool, height: int, breadth: int) -> None:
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
    if dots:
        _add_dots(job, top, bottom, left, right)
    else:
        _add_outer(job, top, bottom, left, right)


@serial
def _share(team: int, job: Product, dots: bool) -> None:
    wanted, strip = 2 * team_size(team) - 1, gradient_vectors(job.out) * lanes(job.out)
    breadth = minimum(round_up(maximum(ceil_div(job.columns, wanted), 2 * strip), strip), PIECE_COLUMNS)
    across = ceil_div(job.columns, breadth)
    height = minimum(round_up(ceil_div(job.rows, ceil_div(wanted, across)), GRADIENT_CLASSES), PIECE_ROWS)
    _piece(team, across * ceil_div(job.rows, height), job, dots, height, breadth)


@entry
def run_product(team: int, job: Product) -> bool:
    """For at least one row and one column. Return false if it has a start and its first column is not finite.

    The lanes run along whichever of the three sizes is long and contiguous, if need be after one copy.
    """
    a, b, start, out, rows, depth, columns = job
    width, room, flaws = lanes(out), null(out), 0.0
    wide = b.across == 1 and 4 * columns > 3 * width
    tall = not wide and a.down == 1 and rows >= maximum(width, columns)
    dots = not wide and depth >= LEAST_DOT_VECTORS * width and (a.across == 1 or (b.down == 1 and not tall))
    if dots and a.across != 1:
        room = allocate(out, rows * depth)
        job = Product(_copied(a, rows, depth, room), b, start, out, rows, depth, columns)
    elif dots and b.down != 1:
        room = allocate(out, depth * columns)
        job = Product(a, _turned(_copied(_turned(b), columns, depth, room)), start, out, rows, depth, columns)
    elif tall and not dots:
        room = allocate(out, rows * columns)
        job = Product(_turned(b), _turned(a), _turned(start), room, columns, depth, rows)
    elif not dots and b.across != 1:
        room = allocate(out, depth * columns)
        job = Product(a, _copied(b, depth, columns, room), start, out, rows, depth, columns)
    _share(team, job, dots)
    if tall and not dots:
        _copied(Strided(room, 1, rows), rows, columns, out)
    if present(room):
        release(room)
    for r in range(rows if present(start.data) else 0):
        flaws += out[r * columns] * 0.0
    return flaws == 0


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
        target[c] += factor * line[c * step]


@entry
def run_sparse_product(
    a: Compressed, turned: bool, b: Strided, start: Floats, columns: int, out: Floats
) -> bool:
    """Add a b to contiguous out, or aᵀ b if `turned`. Unless `start` is null, it is added to every row.

    Return whether the first column is finite in those rows.
    """
    flaws = 0.0
    for r in range(a.rows):
        for stored in range(
            read_index(a.starts, a.wide_indices, r), read_index(a.starts, a.wide_indices, r + 1)
        ):
            column = read_index(a.columns, a.wide_indices, stored)
            line, target = (r, column) if turned else (column, r)
            _add_line(out + target * columns, a.values[stored], b.data + line * b.down, b.across, columns)
        if present(start):
            _add_line(out + r * columns, 1.0, start, 1, columns)
            flaws += out[r * columns] * 0.0
    return flaws == 0
