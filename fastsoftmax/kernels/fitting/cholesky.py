"""Gram matrices, their Cholesky factors, and solves with them. No BLAS, so its threads cannot change a bit.

A matrix has `size` lines of `pitch` elements. Only its upper triangle, from the vector that holds the
diagonal, is used. A factor U keeps zeros on the diagonal, and the diagonal's inverses in one more line.
"""

from fastsoftmax.kernels.fitting.algebra import add_multiple
from fastsoftmax.kernels.runtime.compiler import Floats, float64_entry, serial
from fastsoftmax.kernels.runtime.pointers import as_bytes
from fastsoftmax.kernels.runtime.pool import ALONE, parallel
from fastsoftmax.kernels.simd.register_tiles import OUTER_LINES, add_outers, outer_vectors
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    clear,
    fma,
    itemsize,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)

# A task has this many lines and vectors of a matrix, and takes as many lines of x at a time.
BAND, PIECE_VECTORS = 16 * OUTER_LINES, 16
# Lines of a factor that are finished together.
PANEL = 2 * OUTER_LINES
# A variable with less curvature than this is left out, for float32 could not hold its scale.
LEAST_DIAGONAL = 1e-36


@parallel
def _add_piece(
    task: int, worker: int, x: Floats, depth: int, size: int, pitch: int, first: int, end: int, matrix: Floats
) -> None:
    width, wide, vectors = lanes(x), outer_vectors(x), ceil_div(size, lanes(x))
    pieces = ceil_div(vectors - first // width, PIECE_VECTORS)
    top, right = first + task // pieces * BAND, vectors - task % pieces * PIECE_VECTORS
    bottom = minimum(top + BAND, end)
    for block in range(ceil_div(depth, BAND)):
        lines, v = x + block * BAND * pitch, maximum(right - PIECE_VECTORS, top // width)
        while v < right:
            taken, i = wide if (right - v) % wide == 0 else 1, top
            following = lines + (v + taken) * width  # the first two groups of lines prefetch it
            while i < minimum(bottom, (v + taken) * width):
                ahead = as_bytes(following + (2 * width if i == top + OUTER_LINES else 0))
                add_outers(
                    lines + i,
                    minimum(OUTER_LINES, bottom - i),
                    1,
                    pitch,
                    lines + v * width,
                    minimum(BAND, depth - block * BAND),
                    pitch,
                    taken,
                    matrix + i * pitch + v * width,
                    pitch,
                    ahead,
                    pitch * itemsize(x) if i < top + 2 * OUTER_LINES else 0,
                )
                i += OUTER_LINES
            v += taken


@serial
def add_products(
    team: int, x: Floats, depth: int, size: int, pitch: int, first: int, end: int, matrix: Floats
) -> None:
    """matrix[i, j] += Σ x[r, i] x[r, j] over `depth` lines of x, for i from `first` to `end`."""
    pieces = ceil_div(ceil_div(size, lanes(x)) - first // lanes(x), PIECE_VECTORS)
    _add_piece(team, ceil_div(end - first, BAND) * pieces, x, depth, size, pitch, first, end, matrix)


@serial
def factorise(
    team: int, matrix: Floats, size: int, pitch: int, band: int, least_pivot: float, loose: float
) -> None:
    """Take one band of lines from minus A, for a diagonal of at most 1, to U with UᵀU = A. Go in order.

    A line whose pivot rounding has pushed below `least_pivot` is cut loose from the later ones, and gets
    `loose` as its inverse.
    """
    width, inverses, top = lanes(matrix), matrix + size * pitch, band * BAND
    bottom = minimum(top + BAND, size)
    add_products(team, matrix, top, size, pitch, top, bottom, matrix)
    for panel in range(ceil_div(bottom - top, PANEL)):
        first, end = top + panel * PANEL, minimum(top + panel * PANEL + PANEL, bottom)
        add_products(ALONE, matrix + top * pitch, first - top, size, pitch, first, end, matrix)
        for i in range(first, end):
            line = matrix + i * pitch
            for above in range(first, i):
                add_multiple(line, matrix[above * pitch + i], matrix + above * pitch, i, size)
            sound = -line[i] >= least_pivot
            inverses[i] = 1 / sqrt(-line[i]) if sound else loose
            for v in range(i // width, ceil_div(size, width)):
                scaled = load(line + v * width) * (-inverses[i] if sound else 0.0)
                store(line + v * width, where(lane_numbers(line) > i - v * width, scaled, 0.0))


@serial
def scale_to_unit(matrix: Floats, size: int, pitch: int, scales: Floats) -> None:
    """Turn a matrix into minus its correlations. A scale is 1 over a diagonal's root, or 0 to omit it."""
    width = lanes(matrix)
    for i in range(size):
        line = matrix + i * pitch
        for v in range(i // width, ceil_div(size, width)):
            store(line + v * width, load(line + v * width) * load(scales + v * width) * -scales[i])
        line[i] = -1.0


@serial
def factorise_scaled(team: int, matrix: Floats, size: int, pitch: int, jitter: float, scales: Floats) -> None:
    """Factorise a whole matrix's correlations, after adding a share to its diagonal, and fill `scales`."""
    clear(scales, pitch)
    for i in range(size):
        if matrix[i * pitch + i] > LEAST_DIAGONAL:
            scales[i] = 1 / sqrt(matrix[i * pitch + i] * (1 + jitter))
    scale_to_unit(matrix, size, pitch, scales)
    for band in range(ceil_div(size, BAND)):
        factorise(team, matrix, size, pitch, band, jitter / 4, 1.0)


@serial
def solve(factor: Floats, size: int, pitch: int, vector: Floats, result: Floats) -> None:
    """result = (UᵀU)⁻¹ vector. Both are zero from `size` to `pitch`, and the vector is used up."""
    width, inverses = lanes(vector), factor + size * pitch
    for i in range(size):
        add_multiple(vector, -vector[i] * inverses[i], factor + i * pitch, i, size)
    for v in range(ceil_div(size, width)):
        store(result + v * width, splat(vector, 0.0))
    for back in range(size):
        i, total = size - 1 - back, splat(vector, 0.0)
        for step in range(ceil_div(size, width) - i // width):  # from the far end, which is long since known
            j = (ceil_div(size, width) - 1 - step) * width
            total = fma(load(factor + i * pitch + j), load(result + j), total)
        value, j = (vector[i] * inverses[i] - lane_sum(total)) * inverses[i], i // width * width
        store(result + j, where(lane_numbers(result) == i - j, value, load(result + j)))


@float64_entry
def run_factorise(
    team: int, matrix: Floats, size: int, pitch: int, first: int, end: int, least_pivot: float
) -> None:
    """`factorise` for a range of bands. A line that is cut loose gets an inverse of 0."""
    for band in range(first, end):
        factorise(team, matrix, size, pitch, band, least_pivot, 0.0)


@float64_entry
def run_solve(factor: Floats, size: int, pitch: int, vector: Floats, result: Floats) -> None:
    solve(factor, size, pitch, vector, result)
