"""Gram matrices and their Cholesky factors. No BLAS, so its threads cannot change a bit.

A matrix has `size` lines of `pitch` elements. Only its upper triangle, from the vector that holds the
diagonal, is used. It is factorised in place, once it is scaled to a diagonal of at most 1. The factor U keeps
zeros on its diagonal. Two more lines hold that diagonal's inverses, and the scales.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.algebra import add_multiple
from fastsoftmax.kernels.runtime.compiler import Floats, entry, inlined, serial
from fastsoftmax.kernels.runtime.pointers import as_bytes
from fastsoftmax.kernels.runtime.pool import ALONE, outer_and_inner, parallel
from fastsoftmax.kernels.simd.register_tiles import (
    OUTER_LINES,
    add_outers,
    outer_vectors,
)
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    itemsize,
    lane_numbers,
    lanes,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)

# A task has this many lines and vectors of a matrix, and takes as many lines of x at a time.
BAND, PIECE_VECTORS = 16 * OUTER_LINES, 16
# Lines of a factor that are finished together.
PANEL = 2 * OUTER_LINES


class Factors(NamedTuple):
    """Matrices of one size, each with its two more lines."""

    lines: Floats
    matrices: int
    size: int
    pitch: int


@inlined
def matrix_at(factors: Factors, number: int) -> Floats:
    return factors.lines + number * (factors.size + 2) * factors.pitch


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
def _factorise_band(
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


@inlined
def _scale_and_negate(matrix: Floats, size: int, pitch: int) -> None:
    width, scales = lanes(matrix), matrix + (size + 1) * pitch
    for i in range(size):
        line = matrix + i * pitch
        for v in range(i // width, ceil_div(size, width)):
            store(line + v * width, load(line + v * width) * load(scales + v * width) * -scales[i])


@parallel
def _factorise_matrix(
    number: int,
    worker: int,
    team: int,
    factors: Factors,
    first: int,
    end: int,
    least_pivot: float,
    loose: float,
) -> None:
    matrix = matrix_at(factors, number)
    if not first:
        _scale_and_negate(matrix, factors.size, factors.pitch)
    for band in range(first, end):
        _factorise_band(team, matrix, factors.size, factors.pitch, band, least_pivot, loose)


@entry
def run_factorise(
    team: int, factors: Factors, first: int, end: int, least_pivot: float, loose: float
) -> None:
    """A range of bands of every matrix, whose scales must be filled in. A scale of 0 omits its variable."""
    outer, inner = outer_and_inner(team, factors.matrices)
    _factorise_matrix(outer, factors.matrices, inner, factors, first, end, least_pivot, loose)
