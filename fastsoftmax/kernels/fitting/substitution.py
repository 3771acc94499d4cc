"""Solves with Cholesky factors, a band of lines at a time."""

from fastsoftmax.kernels.fitting.algebra import add_multiple
from fastsoftmax.kernels.fitting.cholesky import BAND, PIECE_VECTORS, Factors, matrix_at
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, entry, inlined
from fastsoftmax.kernels.runtime.pointers import as_bytes
from fastsoftmax.kernels.runtime.pool import outer_and_inner, parallel, team_size
from fastsoftmax.kernels.simd.register_tiles import (
    COMBINED_LINES,
    DOT_LINES,
    add_dots,
    add_lines,
)
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    allocate,
    ceil_div,
    clear,
    fma,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    maximum,
    minimum,
    on_stack,
    release,
    replace_lanes,
    splat,
)

# A band's numbers lie on the stack, and its lines are taken in whole groups.
assert BAND <= STACK_LENGTH
assert BAND % COMBINED_LINES == BAND % DOT_LINES == 0


@inlined
def _count_tasks(team: int, vectors: int) -> int:
    """How many tasks share a band. The split changes no rounding, so it may depend on the thread count."""
    return maximum(minimum(team_size(team), vectors // PIECE_VECTORS), 1)


@parallel
def _add_band(
    task: int, worker: int, tasks: int, shares: Floats, band: Floats, pitch: int, vectors: int, out: Floats
) -> None:
    """out += Σ shares[i] * band[i], over this task's columns."""
    first, end = vectors * task // tasks, vectors * (task + 1) // tasks
    for group in range(BAND // COMBINED_LINES):
        i, j = group * COMBINED_LINES, first * lanes(out)
        add_lines(shares + i, 1, band + i * pitch + j, pitch, COMBINED_LINES, out + j, end - first)


@parallel
def _dot_band(
    task: int, worker: int, tasks: int, known: Floats, band: Floats, pitch: int, vectors: int, out: Floats
) -> None:
    """out[i] += band[i] · known, for this task's lines."""
    groups = BAND // DOT_LINES
    for group in range(groups * task // tasks, groups * (task + 1) // tasks):
        lines, sums = band + group * DOT_LINES * pitch, out + group * DOT_LINES
        add_dots(lines, DOT_LINES, pitch, known, 1, 0, vectors, sums, 0, 1.0, as_bytes(known), 0)


@inlined
def _substitute_forward(team: int, factor: Floats, size: int, pitch: int, vector: Floats) -> None:
    """vector = U⁻ᵀ vector, times U's diagonal. Threads share what lies to the right of a band's triangle."""
    inverses, shares = factor + size * pitch, on_stack(vector)
    for band in range(ceil_div(size, BAND)):
        top, bottom = band * BAND, minimum(band * BAND + BAND, size)
        for i in range(top, bottom):
            shares[i - top] = -vector[i] * inverses[i]
            add_multiple(vector, shares[i - top], factor + i * pitch, i, bottom)
        vectors = ceil_div(size - bottom, lanes(vector))
        if vectors:
            tasks = _count_tasks(team, vectors)
            _add_band(
                team, tasks, tasks, shares, factor + top * pitch + bottom, pitch, vectors, vector + bottom
            )


@inlined
def _substitute_back(
    team: int, factor: Floats, size: int, pitch: int, vector: Floats, result: Floats
) -> None:
    """result = U⁻¹ (vector / U's diagonal). It must start at zero."""
    width, inverses, sums = lanes(vector), factor + size * pitch, on_stack(vector)
    for band in range(ceil_div(size, BAND) - 1, -1, -1):
        top, bottom = band * BAND, minimum(band * BAND + BAND, size)
        clear(sums, BAND)
        vectors = ceil_div(size - bottom, width)
        if vectors:
            tasks = _count_tasks(team, vectors)
            _dot_band(
                team, tasks, tasks, result + bottom, factor + top * pitch + bottom, pitch, vectors, sums
            )
        for i in range(bottom - 1, top - 1, -1):
            total = splat(vector, 0.0)
            # Start at the far end, so as not to wait for the value just stored.
            for v in range(ceil_div(bottom, width) - 1, i // width - 1, -1):
                total = fma(load(factor + i * pitch + v * width), load(result + v * width), total)
            value = (vector[i] * inverses[i] - sums[i - top] - lane_sum(total)) * inverses[i]
            j = i // width * width
            replace_lanes(result + j, (lane_numbers(result) < i - j) | (lane_numbers(result) > i - j), value)


@parallel
def _solve_part(
    part: int,
    worker: int,
    team: int,
    factors: Factors,
    places: Indices,
    vector: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    factor, size, pitch = matrix_at(factors, part % factors.matrices), factors.size, factors.pitch
    scales, own, given = factor + (size + 1) * pitch, places + part * size, scratch + worker * 2 * pitch
    clear(given, 2 * pitch)
    for a in range(size):
        given[a] = vector[own[a]] * scales[a]
    _substitute_forward(team, factor, size, pitch, given)
    _substitute_back(team, factor, size, pitch, given, given + pitch)
    for a in range(size):
        out[own[a]] = given[pitch + a] * scales[a]


@entry
def run_solve(team: int, factors: Factors, parts: int, places: Indices, vector: Floats, out: Floats) -> None:
    """Multiply parts of a vector by the matrices' inverses, in turn. `places` has each part's."""
    outer, inner = outer_and_inner(team, parts)
    scratch = allocate(out, team_size(outer) * 2 * factors.pitch)
    _solve_part(outer, parts, inner, factors, places, vector, out, scratch)
    release(scratch)
