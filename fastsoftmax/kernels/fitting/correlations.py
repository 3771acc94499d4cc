"""Correlation matrices of the features under the Hessian's weights: one for each class, or one for all."""

import math
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.fitting.cholesky import (
    BAND,
    LEAST_DIAGONAL,
    add_products,
    factorise,
    scale_to_unit,
    solve,
)
from fastsoftmax.kernels.fitting.scaling import Ridge, Scaling
from fastsoftmax.kernels.micro.packing import pack_rows
from fastsoftmax.kernels.micro.sparse_products import column_at, entries_of, value_at
from fastsoftmax.kernels.operands.layout import Layout, aligned_zeros, lay_out
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, Indices, Labels, entry, inlined
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import ALONE, parallel, team_for, team_size
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    lanes,
    load,
    minimum,
    release,
    sqrt,
    store,
)
from fastsoftmax.support.arrays import Array

# Terms are added to a block this many at a time, and packed in tasks of fewer.
GRAM_ROWS, PACKED_ROWS = 2 * BAND, 24
# A solve waits on the cache, and costs this much for each entry of a matrix.
SOLVE_WORK = 8


class Factors(NamedTuple):
    """Cholesky factors, each of features + 1 lines."""

    matrices: Floats = None
    blocks: int = 0  # 0, 1 or the classes
    pitch: int = 0


class Terms(NamedTuple):
    """Block b is Σ root² (x - mean)(x - mean)ᵀ + ridge, over positions starts[b] up to starts[b + 1]."""

    starts: Indices
    classes: Labels  # whose mean each position takes
    roots: Doubles
    scaling: Scaling  # the means; and a feature whose root is 0 is left out
    ridge: Ridge
    jitter: float  # a share of the diagonal that is added to it, to outweigh rounding


class Span(NamedTuple):
    """One call's share. A block's steps add its terms, GRAM_ROWS each, and then factorise a band each."""

    first_block: int
    end_block: int
    first_step: int
    end_step: int


@inlined
def _weights_of(layout: Layout, c: int) -> tuple[int, int]:
    """Where a class's weights start, and the step from one to the next."""
    return (c, layout.pitch) if layout.sparse else (c * layout.pitch, 1)


@parallel
def _pack_terms(
    task: int, worker: int, rows: Rows, terms: Terms, first: int, end: int, tile: Floats, pitch: int
) -> None:
    first, tile = first + task * PACKED_ROWS, tile + task * PACKED_ROWS * pitch
    count = minimum(PACKED_ROWS, end - first)
    layout, width = rows.layout, lanes(tile)
    if not layout.sparse:
        pack_rows(rows.values, rows.order, first, count, rows.center, tile, pitch)
    for r in range(count):
        line, root = tile + r * pitch, terms.roots[first + r]
        start, step = _weights_of(layout, terms.classes[first + r])
        if layout.sparse:
            clear(line, pitch)
            for j in range(layout.features):
                line[j] = -terms.scaling.means[start + j * step]
            first_value, end_value = entries_of(rows, first + r)
            for stored in range(first_value, end_value):
                column = column_at(rows, stored)
                line[column] += value_at(rows, stored, column)
        for v in range(ceil_div(layout.features, width)):
            x = load(line + v * width)
            store(
                line + v * width,
                (x if layout.sparse else x - load(terms.scaling.means + start + v * width)) * root,
            )


@inlined
def _add_ridge_and_scale(
    layout: Layout, terms: Terms, factors: Factors, block: int, matrix: Floats, scales: Floats
) -> None:
    """Add the ridge, and turn the matrix into minus its correlations."""
    size, pitch, ridge = layout.features, factors.pitch, terms.ridge
    start, step = _weights_of(layout, block)
    clear(scales, pitch)
    for i in range(size):
        penalty = ridge.penalty * (ridge.factors[i] if present(ridge.factors) else 1.0)
        if present(ridge.own):
            penalty += ridge.own[start + i * step]
        diagonal = matrix[i * pitch + i] * (1 + terms.jitter) + (penalty + ridge.damping * ridge.spreads[i])
        if diagonal > LEAST_DIAGONAL and (factors.blocks == 1 or terms.scaling.roots[start + i * step]):
            scales[i] = 1 / sqrt(diagonal)
    scale_to_unit(matrix, size, pitch, scales)


@parallel
def _build_block(
    task: int, worker: int, team: int, rows: Rows, terms: Terms, factors: Factors, span: Span, scratch: Floats
) -> None:
    size, pitch, block = rows.layout.features, factors.pitch, span.first_block + task
    matrix, tile = factors.matrices + block * (size + 1) * pitch, scratch + worker * GRAM_ROWS * pitch
    sums = ceil_div(terms.starts[block + 1] - terms.starts[block], GRAM_ROWS)
    if not span.first_step:  # a fresh page that is read before it is written faults twice
        clear(matrix, (size + 1) * pitch)
    for step in range(span.first_step, minimum(span.end_step, sums + ceil_div(size, BAND))):
        if step < sums:
            first = terms.starts[block] + step * GRAM_ROWS
            end = minimum(first + GRAM_ROWS, terms.starts[block + 1])
            _pack_terms(team, ceil_div(end - first, PACKED_ROWS), rows, terms, first, end, tile, pitch)
            add_products(team, tile, end - first, size, pitch, 0, size, matrix)
            continue
        if step == sums:
            _add_ridge_and_scale(rows.layout, terms, factors, block, matrix, tile)
        factorise(team, matrix, size, pitch, step - sums, terms.jitter / 4, 1.0)


@entry
def _run_factorise(team: int, rows: Rows, terms: Terms, factors: Factors, span: Span) -> None:
    blocks = span.end_block - span.first_block
    # Threads take whole blocks if that keeps them all busy, and otherwise share each.
    outer, inner = (team, ALONE) if blocks >= 4 * team_size(team) else (ALONE, team)
    scratch = allocate(factors.matrices, team_size(outer) * GRAM_ROWS * factors.pitch)
    _build_block(outer, blocks, inner, rows, terms, factors, span, scratch)
    release(scratch)


def factorise_blocks(rows: Rows, terms: Terms) -> Factors:
    """Factorise each block, scaled to a unit diagonal, in calls short enough for Ctrl-C."""
    size, blocks, dtype = rows.layout.features, len(terms.starts) - 1, terms.scaling.means.dtype
    pitch = lay_out(size, 1, False, dtype.itemsize).pitch
    factors = Factors(aligned_zeros(blocks * (size + 1) * pitch, dtype), blocks, pitch)
    longest = int(np.diff(terms.starts).max())
    steps = math.ceil(longest / GRAM_ROWS) + math.ceil(size / BAND)
    work = size**2 * (longest / 2 + size / 6) + 1
    for first, end in costs.spans(blocks, work):
        for first_step, end_step in costs.spans(steps, size**2 * GRAM_ROWS / 2):
            span = Span(first, end, first_step, end_step)
            _run_factorise[dtype](team_for(work * (end - first)), rows, terms, factors, span)
    return factors


@parallel
def _solve_class(
    task: int, worker: int, first: int, layout: Layout, factors: Factors, vector: Floats, scratch: Floats
) -> None:
    c = first + task
    size, pitch, (start, step) = layout.features, factors.pitch, _weights_of(layout, c)
    given, result = scratch + worker * 2 * pitch, scratch + (worker * 2 + 1) * pitch
    clear(given, pitch)
    for j in range(size):
        given[j] = vector[start + j * step]
    solve(factors.matrices + c % factors.blocks * (size + 1) * pitch, size, pitch, given, result)
    for j in range(size):
        vector[start + j * step] = result[j]


@entry
def _run_decorrelate(
    team: int, layout: Layout, factors: Factors, first: int, end: int, vector: Floats
) -> None:
    scratch = allocate(vector, team_size(team) * 2 * factors.pitch)
    _solve_class(team, end - first, first, layout, factors, vector, scratch)
    release(scratch)


def decorrelate(layout: Layout, factors: Factors, vector: Array) -> None:
    """Multiply each class's weights by the inverse of its correlation matrix, in place."""
    work = SOLVE_WORK * layout.features**2 + 1
    for first, end in costs.spans(layout.classes, work):
        _run_decorrelate[vector.dtype](team_for(work * (end - first)), layout, factors, first, end, vector)
