"""Correlation matrices of the features under the Hessian's weights: one for each class, or one for all."""

from typing import NamedTuple

from fastsoftmax.kernels.curvature.cholesky import add_products, factorise, solve
from fastsoftmax.kernels.curvature.preconditioning import Ridge, Scaling
from fastsoftmax.kernels.layout import Layout
from fastsoftmax.kernels.machine.compiler import Doubles, Floats, Indices, Labels, entry, inlined, serial
from fastsoftmax.kernels.machine.pool import parallel, team_size
from fastsoftmax.kernels.machine.vectors import (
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
from fastsoftmax.kernels.packing import pack_rows
from fastsoftmax.kernels.rows import Rows
from fastsoftmax.kernels.sparse import column_at, entries_of, value_at

GRAM_ROWS = 96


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


@inlined
def _weights_of(layout: Layout, c: int) -> tuple[int, int]:
    """Where a class's weights start, and the step from one to the next."""
    return (c, layout.pitch) if layout.sparse else (c * layout.pitch, 1)


@serial
def _pack_terms(rows: Rows, terms: Terms, first: int, count: int, tile: Floats, pitch: int) -> None:
    layout, width = rows.layout, lanes(tile)
    if not layout.sparse:
        pack_rows(rows.values, rows.order, first, count, rows.center, tile, pitch)
    for r in range(count):
        line, root = tile + r * pitch, terms.roots[first + r]
        start, step = _weights_of(layout, terms.classes[first + r])
        if layout.sparse:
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


@parallel
def _build_block(
    block: int, worker: int, rows: Rows, terms: Terms, factors: Factors, scratch: Floats
) -> None:
    size, pitch, width = rows.layout.features, factors.pitch, lanes(scratch)
    matrix, tile = factors.matrices + block * (size + 1) * pitch, scratch + worker * GRAM_ROWS * pitch
    clear(matrix, (size + 1) * pitch)
    clear(tile, GRAM_ROWS * pitch)
    for i in range(ceil_div(terms.starts[block + 1] - terms.starts[block], GRAM_ROWS)):
        first = terms.starts[block] + i * GRAM_ROWS
        count = minimum(GRAM_ROWS, terms.starts[block + 1] - first)
        _pack_terms(rows, terms, first, count, tile, pitch)
        add_products(tile, count, size, pitch, 0, size, matrix)
    scales, (start, step) = tile, _weights_of(rows.layout, block)
    for i in range(size):
        diagonal = matrix[i * pitch + i] * (1 + terms.jitter) + (
            terms.ridge.penalty + terms.ridge.damping * terms.ridge.spreads[i]
        )
        scales[i] = (
            1 / sqrt(diagonal)
            if diagonal > 1e-36 and (factors.blocks == 1 or terms.scaling.roots[start + i * step])
            else 0.0
        )
    for i in range(size):
        line = matrix + i * pitch
        for v in range(i // width, ceil_div(size, width)):
            store(line + v * width, load(line + v * width) * load(scales + v * width) * -scales[i])
        line[i] = -1.0
    factorise(matrix, size, pitch, terms.jitter / 4)


@entry
def run_factorise(team: int, rows: Rows, terms: Terms, factors: Factors) -> None:
    """Factorise each block, scaled to a unit diagonal."""
    scratch = allocate(factors.matrices, team_size(team) * GRAM_ROWS * factors.pitch)
    _build_block(team, factors.blocks, rows, terms, factors, scratch)
    release(scratch)


@parallel
def _solve_class(
    c: int, worker: int, layout: Layout, factors: Factors, vector: Floats, scratch: Floats
) -> None:
    size, pitch, (start, step) = layout.features, factors.pitch, _weights_of(layout, c)
    given, result = scratch + worker * 2 * pitch, scratch + (worker * 2 + 1) * pitch
    clear(given, pitch)
    for j in range(size):
        given[j] = vector[start + j * step]
    solve(factors.matrices + c % factors.blocks * (size + 1) * pitch, size, pitch, given, result)
    for j in range(size):
        vector[start + j * step] = result[j]


@entry
def run_decorrelate(team: int, layout: Layout, factors: Factors, vector: Floats) -> None:
    """Multiply each class's weights by the inverse of its correlation matrix, in place."""
    scratch = allocate(vector, team_size(team) * 2 * factors.pitch)
    _solve_class(team, layout.classes, layout, factors, vector, scratch)
    release(scratch)
