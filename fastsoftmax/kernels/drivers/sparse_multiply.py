"""Products of a CSR matrix with a dense one, where they lie. The stored values stand in a product's `a`."""

from typing import NamedTuple

from fastsoftmax.kernels.drivers.multiply import Product
from fastsoftmax.kernels.runtime.compiler import Bytes, Floats, inlined, outlined, serial
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.dtypes import read_index
from fastsoftmax.kernels.simd.scattered_lines import Run, add_to_lines, index_size
from fastsoftmax.kernels.simd.vectors import fma, lanes, load, minimum, splat, store


class Pattern(NamedTuple):
    """A CSR matrix's indices and indptr. Both are null for a dense one."""

    columns: Bytes
    starts: Bytes
    wide_indices: bool


DENSE = Pattern(None, None, False)


@inlined
def stored_range(pattern: Pattern, row: int) -> tuple[int, int]:
    _, starts, wide = pattern
    return read_index(starts, wide, row), read_index(starts, wide, row + 1)


@inlined
def _line(job: Product, pattern: Pattern, stored: int) -> Floats:
    return job.b.data + read_index(pattern.columns, pattern.wide_indices, stored) * job.b.down


@inlined
def _multiply_row(job: Product, pattern: Pattern, start: int, end: int, out: Floats) -> None:
    """Each sum stays in a register. The odd values have one of their own, so that two chains overlap."""
    values, bias = job.a.data, job.start.data
    for c in range(0, job.columns, lanes(out)):
        left, odd = job.columns - c, splat(out, 0.0)
        even = load(bias + c, left) if present(bias) else odd
        for i in range(start, end - 1, 2):
            even = fma(load(_line(job, pattern, i) + c, left), values[i], even)
            odd = fma(load(_line(job, pattern, i + 1) + c, left), values[i + 1], odd)
        if (end - start) & 1:
            even = fma(load(_line(job, pattern, end - 1) + c, left), values[end - 1], even)
        store(out + c, even + odd, left)


@inlined
def _add_line(target: Floats, factor: float, line: Floats, step: int, count: int) -> None:
    whole = count // lanes(line) * lanes(line) if step == 1 else 0
    for c in range(0, whole, lanes(line)):
        store(target + c, fma(load(line + c), factor, load(target + c)))
    for c in range(whole, count):  # masked stores to neighbouring lines would stall each other
        target[c] = fma(line[c * step], factor, target[c])  # rounded as above, so that equal classes tie


@parallel
def _multiply_rows(task: int, worker: int, tasks: int, job: Product, pattern: Pattern) -> None:
    for r in range(job.rows * task // tasks, job.rows * (task + 1) // tasks):
        (start, end), out = stored_range(pattern, r), job.out + r * job.columns
        if job.b.across == 1 and job.columns <= 4 * lanes(out):
            _multiply_row(job, pattern, start, end, out)
            continue
        for c in range(job.columns):
            out[c] = job.start.data[c] if present(job.start.data) else 0.0
        for i in range(start, end):
            _add_line(out, job.a.data[i], _line(job, pattern, i), job.b.across, job.columns)


@serial
def multiply_sparse(team: int, job: Product, pattern: Pattern) -> None:
    """The start must be one row, or null."""
    tasks = minimum(4 * team_size(team), job.rows)
    _multiply_rows(team, tasks, tasks, job, pattern)


@outlined
def add_turned_product(job: Product, pattern: Pattern) -> None:
    """out += aᵀ b, where the CSR matrix a has `depth` rows, and those of b are contiguous."""
    for r in range(job.depth):
        (start, end), wide = stored_range(pattern, r), pattern.wide_indices
        run = Run(
            end - start, pattern.columns + start * index_size(wide), wide, job.a.data + start, null(job.out)
        )
        add_to_lines(run, job.out, job.columns, job.columns, job.b.data + r * job.b.down)
