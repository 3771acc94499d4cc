"""Gram matrices of rows that are weighted by a curvature: of every row, or of a sample.

A row joins the sum with a chance in proportion to its curvature, and is scaled up by that chance (Horvitz and
Thompson, 1952). The result is positive semi-definite, and exact once every chance reaches 1.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.fitting.cholesky import BAND, Factors, add_products, matrix_at
from fastsoftmax.kernels.fitting.roots import Roots
from fastsoftmax.kernels.micro.packing import pack_rows
from fastsoftmax.kernels.micro.sparse_products import column_at, entries_of, value_at
from fastsoftmax.kernels.operands.matrices import Order, row_number
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, Labels, Vector, entry, inlined, outlined
from fastsoftmax.kernels.runtime.pointers import as_indices, as_labels, present
from fastsoftmax.kernels.runtime.pool import outer_and_inner, parallel, team_size
from fastsoftmax.kernels.simd.dtypes import read_element
from fastsoftmax.kernels.simd.elementary import negligible
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    any_lane,
    ceil_div,
    clear,
    fma,
    lane_sum,
    lanes,
    load,
    minimum,
    on_stack,
    release,
    round_up,
    splat,
    sqrt,
    store,
    where,
)

GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_RATE = 1e30  # that float32 holds


class Draw(NamedTuple):
    """A row's curvature is `first` times `second`. Its chance is that, times its importance and the rate."""

    first: Floats
    second: Floats
    importance: Floats  # null if it is even
    rate: float  # infinite for every row
    seed: int


class Gram(NamedTuple):
    """A matrix over some columns, in rising order. The bias is the column after the last feature."""

    columns: Indices
    size: int
    pitch: int
    matrix: Floats  # only its upper triangle counts


@outlined
def _add_dense(team: int, rows: Rows, drawn: Order, weights: Floats, lines: Floats, gram: Gram) -> None:
    source, features, width = rows.values, rows.layout.features, lanes(lines)
    listed = gram.size - (gram.columns[gram.size - 1] == features)
    if listed == features:
        pack_rows(source, drawn, 0, drawn.length, rows.center, lines, gram.pitch)
    for r in range(drawn.length):
        line, row, root = (
            lines + r * gram.pitch,
            source.data + drawn.rows[r] * source.row_step,
            sqrt(weights[r]),
        )
        if listed < features:
            for a in range(listed):
                value = read_element(line, source.kind, row + gram.columns[a] * source.column_step)
                line[a] = value - rows.center[gram.columns[a]] if present(rows.center) else value
        for v in range(ceil_div(listed, width)):
            store(line + v * width, load(line + v * width, listed - v * width) * root)
        if listed < gram.size:
            line[listed] = root
    add_products(team, lines, drawn.length, gram.size, gram.pitch, 0, gram.size, gram.matrix)


@inlined
def _insert(places: Indices, values: Floats, count: int, place: int, value: float) -> int:
    """Into a list that is in order, and has no place twice. Return its new length."""
    i = count
    while i and places[i - 1] > place:
        i -= 1
    if i and places[i - 1] == place:
        values[i - 1] += value
        return count
    for back in range(count - i):
        places[count - back], values[count - back] = places[count - back - 1], values[count - back - 1]
    places[i], values[i] = place, value
    return count + 1


@outlined
def _add_sparse(
    rows: Rows, drawn: Order, weights: Floats, numbers: Labels, values: Floats, gram: Gram
) -> None:
    """`numbers` has 1 + each column's place in the matrix, or 0."""
    places = as_indices(values + gram.pitch)
    chosen = Rows(rows.values, rows.columns, rows.starts, rows.wide_indices, drawn, rows.center, rows.layout)
    for r in range(drawn.length):
        (start, end), count = entries_of(chosen, r), 0
        for stored in range(start, end):
            column = column_at(rows, stored)
            if numbers[column]:
                count = _insert(places, values, count, numbers[column] - 1, value_at(rows, stored, column))
        if numbers[rows.layout.features]:
            count = _insert(places, values, count, gram.size - 1, 1.0)
        for i in range(count):
            line, value = gram.matrix + places[i] * gram.pitch, values[i] * weights[r]
            for j in range(i, count):
                line[places[j]] = fma(value, values[j], line[places[j]])


@inlined
def importance_at(importance: Floats, i: int) -> Vector:
    return load(importance + i) if present(importance) else splat(importance, 1.0)


@inlined
def _curvature_and_chance(draw: Draw, i: int) -> tuple[Vector, Vector]:
    """The chance may be above 1, and is NaN without any curvature."""
    curvature = load(draw.first + i) * load(draw.second + i)
    return curvature, curvature * importance_at(draw.importance, i) * draw.rate


@inlined
def gram_room(rows: Rows, pitch: int) -> int:
    """The scratch elements that `add_gram` needs, in whole vectors as the pitch is."""
    numbers = round_up(rows.layout.features + 1, lanes(rows.center))
    return 3 * pitch + numbers if rows.layout.sparse else BAND * pitch


@outlined
def add_gram(team: int, rows: Rows, draw: Draw, first: int, end: int, gram: Gram, room: Floats) -> None:
    """Add the rows that are drawn from a range of vectors of them."""
    width, sparse, count = lanes(gram.matrix), rows.layout.sparse, 0
    clear(room, gram_room(rows, gram.pitch))
    numbers = as_labels(room + 3 * gram.pitch)
    if sparse:
        for a in range(gram.size):
            numbers[gram.columns[a]] = a + 1
    drawn, weights, found = on_stack(gram.columns), on_stack(room), on_stack(room)
    for lane in range(width):  # evenly spread numbers between 0 and 1
        found[lane] = ((first * width + lane + 1) * GOLDEN + draw.seed * math.pi) % 1.0
    bar = where(load(found) >= 1.0, 0.0, load(found))  # float32 may round up to 1
    advance = width * GOLDEN % 1.0
    for v in range(first, end):
        curvature, chance = _curvature_and_chance(draw, v * width)
        if any_lane(chance > bar):
            is_drawn = (chance > bar) & (curvature > negligible(curvature))
            store(found, where(is_drawn, curvature / minimum(chance, 1.0), 0.0))
            for lane in range(minimum(width, rows.order.length - v * width)):
                drawn[count], weights[count] = row_number(rows.order, v * width + lane), found[lane]
                count += found[lane] > 0
        bar += advance
        bar = where(bar >= 1.0, bar - 1.0, bar)
        if count > BAND - width or (count and v == end - 1):
            if sparse:
                _add_sparse(rows, Order(drawn, count, True), weights, numbers, room, gram)
            else:
                _add_dense(team, rows, Order(drawn, count, True), weights, room, gram)
            count = 0


@inlined
def _at_rate_for(draw: Draw, vectors: int, terms: float) -> Draw:
    """About so many rows are drawn. Chances stop at 1, so the rate is found by trial."""
    if vectors * lanes(draw.first) <= terms:
        return Draw(draw.first, draw.second, draw.importance, math.inf, draw.seed)
    for _ in range(3):
        total = splat(draw.first, 0.0)
        for v in range(vectors):
            total += minimum(_curvature_and_chance(draw, v * lanes(total))[1], 1.0)
        rate = minimum(draw.rate * terms / lane_sum(total), _MOST_RATE)
        draw = Draw(draw.first, draw.second, draw.importance, rate, draw.seed)
    return draw


@parallel
def _add_class(
    c: int,
    worker: int,
    team: int,
    rows: Rows,
    roots: Roots,
    others: Floats,
    importance: Floats,
    terms: float,
    columns: Indices,
    out: Factors,
    scratch: Floats,
) -> None:
    vectors, room = roots.pitch // lanes(others), scratch + worker * gram_room(rows, out.pitch)
    draw = Draw(roots.lines + c * roots.pitch, others + c * roots.pitch, importance, 1.0, c)
    gram = Gram(columns, out.size, out.pitch, matrix_at(out, c))
    add_gram(team, rows, _at_rate_for(draw, vectors, terms), 0, vectors, gram, room)


@entry
def run_class_grams(
    team: int,
    rows: Rows,
    roots: Roots,
    others: Floats,
    importance: Floats,
    terms: float,
    columns: Indices,
    out: Factors,
) -> None:
    """Add about so many terms to each class's matrix. A row's curvature there is its root times `others`."""
    outer, inner = outer_and_inner(team, out.matrices)
    scratch = allocate(others, team_size(outer) * gram_room(rows, out.pitch))
    _add_class(outer, out.matrices, inner, rows, roots, others, importance, terms, columns, out, scratch)
    release(scratch)
