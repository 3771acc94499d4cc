"""A sampled Hessian as a dense matrix, from one Gram matrix for each pair of classes.

A row joins a pair's sum with a chance in proportion to its curvature there, and is scaled up by that chance
(Horvitz and Thompson, 1952). The result is positive semi-definite, and exact once every chance reaches 1.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.fitting.cholesky import BAND, add_products
from fastsoftmax.kernels.fitting.pairs import Candidates, Roots, candidate_rows, find_roots
from fastsoftmax.kernels.fitting.sites import Fitting
from fastsoftmax.kernels.micro.packing import pack_rows
from fastsoftmax.kernels.micro.sparse_products import column_at, entries_of, value_at
from fastsoftmax.kernels.operands.matrices import Order, row_number
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, Labels, inlined, outlined, serial
from fastsoftmax.kernels.runtime.pointers import as_indices, as_labels, present
from fastsoftmax.kernels.runtime.pool import ALONE, parallel, team_size
from fastsoftmax.kernels.simd.dtypes import read_element
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    any_lane,
    ceil_div,
    clear,
    fma,
    lane_sum,
    lanes,
    load,
    maximum,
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
CERTAIN_RATE = 1e25
# With few pairs, each one's rows are cut into slots, up to this many in all, of at least so many rows for
# each line of the matrix. With fewer slots than the last number, threads share each.
MOST_SLOTS, SLOT_DEPTH, LEAST_SLOTS = 16, 16, 4
# Scratch lines start this many elements apart, or a multiple, so that each is aligned for any dtype.
ALIGNMENT = 16


class Support(NamedTuple):
    """Some parameters, by class and then by column. The bias is the column after the last feature."""

    length: int
    pitch: int  # of a matrix over them
    starts: Indices  # where each class's parameters start, and then the length; a sigmoid's second has none
    columns: Indices
    places: Indices  # in a vector of parameters


class Grams(NamedTuple):
    """Each pair's matrices, one for each slot, over the columns that either class lists."""

    rows: Rows
    roots: Roots
    importance: Floats
    rate: float  # a chance is this times curvature and importance
    share: float
    support: Support
    slots: int
    offsets: Indices  # of each pair's first matrix, as (classes, classes)
    matrices: Floats


class Room(NamedTuple):
    """One worker's scratch memory."""

    size: int  # of the pair's matrix
    pitch: int
    union: Indices  # its columns
    numbers: Labels  # for sparse rows: 1 + each column's place among those, or 0
    lines: Floats


@serial
def _unite(support: Support, c: int, k: int, union: Indices, places: Indices) -> int:
    """Merge two classes' columns, and count them. Unless null, `places` gets each parameter's place."""
    a, b, size = support.starts[c], support.starts[k], 0
    while a < support.starts[c + 1] or b < support.starts[k + 1]:
        left = support.columns[a] if a < support.starts[c + 1] else 1 << 62
        right = support.columns[b] if b < support.starts[k + 1] else 1 << 62
        union[size] = minimum(left, right)
        if left <= right and present(places):
            places[a] = size
        if right <= left and present(places):
            places[b] = size
        a, b, size = a + (left <= right), b + (right <= left), size + 1
    return size


@outlined
def _add_dense(team: int, rows: Rows, room: Room, drawn: Order, weights: Floats, matrix: Floats) -> None:
    source, features, width = rows.values, rows.layout.features, lanes(matrix)
    listed = room.size - (room.union[room.size - 1] == features)
    if listed == features:
        pack_rows(source, drawn, 0, drawn.length, rows.center, room.lines, room.pitch)
    for r in range(drawn.length):
        line = room.lines + r * room.pitch
        row = source.data + drawn.rows[r] * source.row_step
        root = sqrt(weights[r])
        if listed < features:
            for a in range(listed):
                value = read_element(line, source.kind, row + room.union[a] * source.column_step)
                line[a] = value - rows.center[room.union[a]] if present(rows.center) else value
        for v in range(ceil_div(listed, width)):
            store(line + v * width, load(line + v * width, listed - v * width) * root)
        if listed < room.size:
            line[listed] = root
    add_products(team, room.lines, drawn.length, room.size, room.pitch, 0, room.size, matrix)


@outlined
def _add_outer(
    values: Floats, places: Indices, count: int, weight: float, matrix: Floats, pitch: int
) -> None:
    for i in range(count):
        line, value = matrix + places[i] * pitch, values[i] * weight
        line[places[i]] += value * values[i] / 2
        for j in range(i + 1, count):
            line[places[j]] = fma(value, values[j], line[places[j]])


@outlined
def _add_sparse(rows: Rows, room: Room, drawn: Order, weights: Floats, matrix: Floats) -> None:
    """Each product goes on one side of the diagonal or the other, and half of each square on it."""
    values, places = room.lines, as_indices(room.lines + 2 * room.pitch)
    chosen = candidate_rows(rows, Candidates(drawn, 1.0, weights))
    for r in range(drawn.length):
        (start, end), count = entries_of(chosen, r), 0
        for stored in range(start, end):
            column = column_at(rows, stored)
            values[count], places[count] = value_at(rows, stored, column), room.numbers[column] - 1
            count += (room.numbers[column] > 0) & (count < room.size)
        values[count], places[count] = 1.0, room.numbers[rows.layout.features] - 1
        count += places[count] >= 0
        _add_outer(values, places, count, weights[r], matrix, room.pitch)


@inlined
def _add_rows(team: int, grams: Grams, room: Room, c: int, k: int, slot: int, matrix: Floats) -> None:
    roots, width, rows = grams.roots, lanes(matrix), grams.rows
    vectors = roots.pitch // width
    numbers = on_stack(room.union)
    weights = on_stack(matrix)
    found = on_stack(matrix)
    first, end, count = vectors * slot // grams.slots, vectors * (slot + 1) // grams.slots, 0
    for lane in range(width):  # evenly spread numbers between 0 and 1, which differ from pair to pair
        found[lane] = ((first * width + lane + 1) * GOLDEN + (c * roots.classes + k) * math.pi) % 1.0
    bar = load(found)
    for v in range(first, end):
        i = v * width
        curvature = load(roots.lines + c * roots.pitch + i) * load(roots.lines + k * roots.pitch + i)
        chance = curvature * load(grams.importance + i) * grams.rate
        if any_lane(chance > bar):
            store(found, where(chance > bar, curvature / (minimum(chance, 1.0) * grams.share), 0.0))
            for lane in range(minimum(width, rows.order.length - i)):
                numbers[count], weights[count] = row_number(rows.order, i + lane), found[lane]
                count += found[lane] > 0
        bar += width * GOLDEN % 1.0
        bar = where(bar >= 1.0, bar - 1.0, bar)
        if count > BAND - width or (count and v == end - 1):
            if rows.layout.sparse:
                _add_sparse(rows, room, Order(numbers, count, True), weights, matrix)
            else:
                _add_dense(team, rows, room, Order(numbers, count, True), weights, matrix)
            count = 0


@parallel
def _fill_gram(task: int, worker: int, team: int, grams: Grams, scratch: Floats, each: int) -> None:
    support, sparse, classes = grams.support, grams.rows.layout.sparse, grams.roots.classes
    pair, slot, c = task // grams.slots, task % grams.slots, 0
    while pair >= classes - 1 - c:
        pair, c = pair - (classes - 1 - c), c + 1
    k, union = c + 1 + pair, as_indices(scratch + worker * each)
    size = _unite(support, c, k, union, as_indices(0))
    pitch = round_up(size, lanes(scratch))
    lines = scratch + worker * each + 2 * round_up(support.length, ALIGNMENT)
    room = Room(size, pitch, union, as_labels(lines + 8 * support.pitch), lines)
    matrix = grams.matrices + grams.offsets[c * classes + k] + slot * size * pitch
    clear(matrix, size * pitch)
    if sparse:
        for a in range(size):
            room.numbers[union[a]] = a + 1
    elif size:  # where only the bias goes
        for r in range(BAND):
            store(lines + (r + 1) * pitch + (-lanes(lines)), splat(lines, 0.0))
    if size:
        _add_rows(team, grams, room, c, k, slot, matrix)
    for a in range(size):
        if sparse:
            room.numbers[union[a]] = 0
        for b in range(a, size):
            total = matrix[a * pitch + b] + matrix[b * pitch + a] if sparse else matrix[a * pitch + b]
            matrix[a * pitch + b], matrix[b * pitch + a] = total, total


@parallel
def _assemble_class(c: int, worker: int, grams: Grams, scratch: Floats, each: int, hessian: Floats) -> None:
    support, classes, union = grams.support, grams.roots.classes, as_indices(scratch + worker * each)
    places, first, end = union + support.length, support.starts[c], support.starts[c + 1]
    clear(hessian + first * support.pitch, (end - first) * support.pitch)
    for k in range(classes):
        size = _unite(support, c, k, union, places) if k != c else 0
        pitch = round_up(size, lanes(hessian))
        for a in range(first, end if size else first):
            line = hessian + a * support.pitch
            gram = grams.matrices + grams.offsets[minimum(c, k) * classes + maximum(c, k)] + places[a] * pitch
            for slot in range(grams.slots):
                for b in range(first, end):
                    line[b] += gram[slot * size * pitch + places[b]]
                for b in range(support.starts[k], support.starts[k + 1]):
                    line[b] -= gram[slot * size * pitch + places[b]]


@inlined
def _total_chance(roots: Roots, importance: Floats) -> float:
    """Σ curvature * importance, over candidates and pairs."""
    total = splat(importance, 0.0)
    for v in range(roots.pitch // lanes(importance)):
        i, before, pairs = v * lanes(importance), splat(importance, 0.0), splat(importance, 0.0)
        for c in range(roots.classes):
            root = load(roots.lines + c * roots.pitch + i)
            pairs, before = fma(root, before, pairs), before + root
        total = fma(pairs, load(importance + i), total)
    return lane_sum(total)


@serial
def pair_hessian(
    team: int,
    fitting: Fitting,
    candidates: Candidates,
    parameters: Floats,
    support: Support,
    entries: float,
    hessian: Floats,
) -> None:
    """Fill both triangles with the Hessian of all but the L1 penalty, from at most about `entries` terms."""
    roots, layout = find_roots(team, fitting, candidates, parameters), fitting.rows.layout
    classes, pairs = roots.classes, roots.classes * (roots.classes - 1) // 2
    depth = int(minimum(entries, float(candidates.order.length))) // (SLOT_DEPTH * maximum(support.length, 1))
    slots = maximum(minimum(MOST_SLOTS // pairs, depth + layout.sparse), 1)
    outer, inner = (team, ALONE) if pairs * slots >= LEAST_SLOTS or layout.sparse else (ALONE, team)
    each = 4 * round_up(support.length, ALIGNMENT) + ALIGNMENT
    each += round_up(
        8 * support.pitch + layout.features + 1 if layout.sparse else BAND * support.pitch, ALIGNMENT
    )
    scratch = allocate(hessian, team_size(team) * each)
    offsets, total = allocate(support.starts, classes * classes), 0
    for c in range(classes):
        for k in range(c + 1, classes):
            size = _unite(support, c, k, as_indices(scratch), as_indices(0))
            offsets[c * classes + k], total = total, total + slots * size * round_up(size, lanes(hessian))
    if layout.sparse:
        clear(scratch, team_size(team) * each)
    every = candidates.order.length * pairs <= entries
    rate = (
        CERTAIN_RATE
        if every
        else minimum(entries / _total_chance(roots, candidates.importance), CERTAIN_RATE)
    )
    grams = Grams(
        candidate_rows(fitting.rows, candidates),
        roots,
        candidates.importance,
        rate,
        candidates.share,
        support,
        slots,
        offsets,
        allocate(hessian, total),
    )
    _fill_gram(outer, pairs * slots, inner, grams, scratch, each)
    _assemble_class(team, layout.classes, grams, scratch, each, hessian)
    for a in range(support.length):
        hessian[a * support.pitch + a] += fitting.l2 if support.columns[a] < layout.features else 0.0
    release(grams.matrices)
    release(offsets)
    release(scratch)
    release(roots.lines)
