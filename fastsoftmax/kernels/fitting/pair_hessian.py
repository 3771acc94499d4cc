"""The loss's Hessian as a dense matrix, from one Gram matrix for each pair of classes."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.fitting.gram import Draw, Gram, add_gram, gram_room, importance_at
from fastsoftmax.kernels.fitting.roots import Roots
from fastsoftmax.kernels.fitting.supports import Support
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, Indices, entry, inlined, serial
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.runtime.pool import ALONE, parallel, team_size
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    clear,
    fma,
    lane_sum,
    lanes,
    load,
    maximum,
    minimum,
    release,
    round_up,
    splat,
)

# With few pairs, each one's rows are cut into slots, up to this many in all, of at least so many rows for
# each line of the matrix. With fewer slots than the last number, threads share each.
MOST_SLOTS, SLOT_DEPTH, LEAST_SLOTS = 16, 16, 4
# The pairs' matrices have (classes - 2) Σ n² + (Σ n)² values, where a class lists n columns. The first term
# is vast if a few classes list most, so callers take another way once it exceeds this.
MOST_PAIR_VALUES = 1 << 23


class Pairs(NamedTuple):
    """Each pair's matrices, one for each slot, over the columns that either class lists."""

    support: Support
    classes: int
    slots: int
    offsets: Indices  # of each pair's first matrix, as (classes, classes)
    matrices: Floats
    unions: Indices  # scratch for each worker, of twice the support's length
    rooms: Floats  # and of `room_size` elements
    room_size: int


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


@parallel
def _fill_pair(
    task: int, worker: int, team: int, rows: Rows, roots: Roots, importance: Floats, rate: float, pairs: Pairs
) -> None:
    pair, slot, c = task // pairs.slots, task % pairs.slots, 0
    while pair >= pairs.classes - 1 - c:
        pair, c = pair - (pairs.classes - 1 - c), c + 1
    k, union = c + 1 + pair, pairs.unions + worker * 2 * pairs.support.length
    size = _unite(pairs.support, c, k, union, null(union))
    pitch, vectors = round_up(size, lanes(importance)), roots.pitch // lanes(importance)
    matrix = pairs.matrices + pairs.offsets[c * pairs.classes + k] + slot * size * pitch
    clear(matrix, size * pitch)
    if size:
        draw = Draw(
            roots.lines + c * roots.pitch,
            roots.lines + k * roots.pitch,
            importance,
            rate,
            c * pairs.classes + k,
        )
        first, end = vectors * slot // pairs.slots, vectors * (slot + 1) // pairs.slots
        room = pairs.rooms + worker * pairs.room_size
        add_gram(team, rows, draw, first, end, Gram(union, size, pitch, matrix), room)
    for a in range(size):
        for b in range(a):
            matrix[a * pitch + b] = matrix[b * pitch + a]


@parallel
def _assemble_class(c: int, worker: int, pairs: Pairs, hessian: Floats, hessian_pitch: int) -> None:
    support, classes = pairs.support, pairs.classes
    union = pairs.unions + worker * 2 * support.length
    places, first, end = union + support.length, support.starts[c], support.starts[c + 1]
    for k in range(classes):
        size = _unite(support, c, k, union, places) if k != c else 0
        pitch = round_up(size, lanes(hessian))
        for a in range(first, end if size else first):
            line = hessian + a * hessian_pitch
            gram = pairs.matrices + pairs.offsets[minimum(c, k) * classes + maximum(c, k)] + places[a] * pitch
            for slot in range(pairs.slots):
                for b in range(first, end):
                    line[b] += gram[slot * size * pitch + places[b]]
                for b in range(support.starts[k], support.starts[k + 1]):
                    line[b] -= gram[slot * size * pitch + places[b]]


@inlined
def _total_chance(roots: Roots, importance: Floats) -> float:
    """Σ curvature * importance, over rows and pairs."""
    total = splat(importance, 0.0)
    for v in range(roots.pitch // lanes(importance)):
        i, before, pairs = v * lanes(importance), splat(importance, 0.0), splat(importance, 0.0)
        for c in range(roots.classes):
            root = load(roots.lines + c * roots.pitch + i)
            pairs, before = fma(root, before, pairs), before + root
        total = fma(pairs, importance_at(importance, i), total)
    return lane_sum(total)


@entry
def run_pair_hessian(
    team: int,
    rows: Rows,
    roots: Roots,
    importance: Floats,
    terms: float,
    support: Support,
    hessian: Floats,
    pitch: int,
) -> None:
    """Add to both triangles, from at most about so many (row, pair) terms."""
    classes, count, sparse = roots.classes, roots.classes * (roots.classes - 1) // 2, rows.layout.sparse
    depth = int(minimum(terms, float(rows.order.length))) // (SLOT_DEPTH * maximum(support.length, 1))
    slots = maximum(minimum(MOST_SLOTS // count, depth + sparse), 1)
    outer, inner = (team, ALONE) if count * slots >= LEAST_SLOTS or sparse else (ALONE, team)
    offsets = allocate(support.starts, classes * classes + team_size(team) * 2 * support.length)
    unions, total, room_size = offsets + classes * classes, 0, 0
    for c in range(classes):
        for k in range(c + 1, classes):
            size = _unite(support, c, k, unions, null(offsets))
            line = round_up(size, lanes(hessian))
            offsets[c * classes + k], total = total, total + slots * size * line
            room_size = maximum(room_size, gram_room(rows, line))
    rate = math.inf if rows.order.length * count <= terms else terms / _total_chance(roots, importance)
    matrices = allocate(hessian, total + minimum(team_size(outer), count * slots) * room_size)
    pairs = Pairs(support, classes, slots, offsets, matrices, unions, matrices + total, room_size)
    _fill_pair(outer, count * slots, inner, rows, roots, importance, rate, pairs)
    _assemble_class(team, rows.layout.classes, pairs, hessian, pitch)
    release(pairs.matrices)
    release(offsets)
