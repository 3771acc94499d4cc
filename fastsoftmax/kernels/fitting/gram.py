"""The exact Hessian of the loss, over a list of parameters, as sums of outer products in float64.

Between the weight of feature j for class c and that of feature l for class k, a row adds
weight * x[j] x[l] * p[c] (1 - p[c]) if c is k, and -weight * x[j] x[l] * p[c] p[k] if it is not.
"""

import math
from typing import NamedTuple

from fastsoftmax.kernels.fitting.cholesky import BAND, add_products
from fastsoftmax.kernels.micro.packing import pack_rows
from fastsoftmax.kernels.micro.sparse_products import column_at, entries_of, value_at
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import (
    Doubles,
    Floats,
    Indices,
    entry,
    float64_entry,
    inlined,
    serial,
)
from fastsoftmax.kernels.runtime.pointers import as_indices
from fastsoftmax.kernels.runtime.pool import ALONE, parallel, team_size
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    lanes,
    load,
    maximum,
    minimum,
    release,
    round_up,
    sqrt,
    store,
    where,
)

# A probability below this is taken as 0, which keeps products out of the slow subnormal range.
_LOG_LEAST = -345.0
_LEAST = math.exp(_LOG_LEAST)


class Listing(NamedTuple):
    """Parameters in order of class. The bias is the column after the last feature."""

    length: int
    pitch: int  # of a matrix over them
    columns: Indices
    classes: Indices
    starts: Indices  # where each class's parameters start, and then the length
    firsts: Indices  # for sparse rows: each column's first parameter, or -1
    nexts: Indices  # and each parameter's next one in its column
    has_weights: bool
    whole: bool  # whether every class has the same columns; dense rows then add no pairs within a class


class GramJob(NamedTuple):
    """Each slot has a share of the positions, and two matrices: for pairs within a class, and across."""

    first: int
    end: int
    probabilities: Doubles  # these two start at the first position
    weights: Doubles
    slots: int
    sums: Doubles


@inlined
def _row_terms(job: GramJob, position: int, classes: int, plain: Doubles, own: Doubles) -> bool:
    """plain = p √weight, and own = √(weight p (1 - p)) without cancellation. False if both are 0."""
    p, weight = job.probabilities + (position - job.first) * classes, job.weights[position - job.first]
    peak, others, root = 0.0, 0.0, sqrt(weight)
    for c in range(classes):
        kept = where(p[c] > _LEAST, p[c], 0.0)
        plain[c], peak, others = kept, maximum(kept, peak), others + minimum(kept, peak)
    if others:
        for c in range(classes):
            own[c] = sqrt(weight * plain[c] * (others + (peak - plain[c])))
            plain[c] *= root
    return others > 0


@inlined
def _pack_row(
    listing: Listing, classes: int, x: Doubles, plain: Doubles, own: Doubles, u: Doubles, v: Doubles
) -> None:
    """u = x plain and v = x own, for each parameter. For whole columns, only u."""
    if listing.whole:
        width = listing.starts[1]
        for a in range(width):
            v[a] = x[listing.columns[a]]
        for c in range(classes):
            for i in range(ceil_div(width, lanes(u))):  # running over, into what is written next
                store(u + c * width + i * lanes(u), load(v + i * lanes(u)) * plain[c])
        return
    for c in range(classes):
        for a in range(listing.starts[c], listing.starts[c + 1]):
            u[a], v[a] = x[listing.columns[a]] * plain[c], x[listing.columns[a]] * own[c]


@serial
def _add_dense(
    team: int,
    rows: Rows,
    listing: Listing,
    job: GramJob,
    first: int,
    end: int,
    within: Doubles,
    room: Doubles,
) -> None:
    features, classes = (rows.layout.features, rows.layout.classes)
    size = listing.length
    pitch = listing.pitch
    u, v, plain = room, room + BAND * pitch, room + 2 * BAND * pitch
    own, x = plain + classes, plain + 2 * classes
    while first < end:
        count = 0
        while count < BAND and first < end:
            first += 1
            if not _row_terms(job, first - 1, classes, plain, own):
                continue
            if listing.has_weights:
                pack_rows(rows.values, rows.order, first - 1, 1, rows.center, x, 0)
            x[features] = 1.0
            _pack_row(listing, classes, x, plain, own, u + count * pitch, v + count * pitch)
            count += 1
        last = listing.starts[listing.classes[size - 1]]
        add_products(team, u, count, size, pitch, 0, last, within + size * pitch)
        if not listing.whole:
            for c in range(classes):
                stop = listing.starts[c + 1]
                add_products(team, v, count, stop, pitch, listing.starts[c], stop, within)


@inlined
def _note(listing: Listing, column: int, value: float, x: Doubles, touched: Indices, count: int) -> int:
    """Add a value to each parameter of its column. x is NaN where the row has not touched it."""
    a = listing.firsts[column]
    while a >= 0:
        if x[a] == x[a]:
            x[a] += value
        else:
            x[a], touched[count] = value, a
            count += 1
        a = listing.nexts[a]
    return count


@serial
def _add_sparse(
    rows: Rows, listing: Listing, job: GramJob, first: int, end: int, within: Doubles, room: Doubles
) -> None:
    """Fill `within` alone, and whole."""
    classes, pitch = rows.layout.classes, listing.pitch
    x, u, touched, plain = room, room + pitch, as_indices(room + 2 * pitch), room + 3 * pitch
    own = plain + classes
    for a in range(listing.length):
        x[a] = math.nan
    for position in range(first, end):
        if not _row_terms(job, position, classes, plain, own):
            continue
        count = _note(listing, rows.layout.features, 1.0, x, touched, 0)
        start, stop = entries_of(rows, position)
        for stored in range(start, stop):
            column = column_at(rows, stored)
            count = _note(listing, column, value_at(rows, stored, column), x, touched, count)
        for i in range(count):
            u[i] = x[touched[i]] * plain[listing.classes[touched[i]]]
        for i in range(count):
            line, c = within + touched[i] * pitch, listing.classes[touched[i]]
            across, inside = -u[i], x[touched[i]] * own[c] * own[c]
            for k in range(count):
                b = touched[k]
                line[b] += where(listing.classes[b] == c, inside * x[b], across * u[k])
        for i in range(count):
            x[touched[i]] = math.nan


@parallel
def _add_slot(
    slot: int, worker: int, team: int, rows: Rows, listing: Listing, job: GramJob, scratch: Doubles, room: int
) -> None:
    count, within = job.end - job.first, job.sums + slot * 2 * listing.length * listing.pitch
    first, end = job.first + count * slot // job.slots, job.first + count * (slot + 1) // job.slots
    if rows.layout.sparse and listing.has_weights:
        _add_sparse(rows, listing, job, first, end, within, scratch + worker * room)
    else:
        _add_dense(team, rows, listing, job, first, end, within, scratch + worker * room)


@float64_entry
def run_gram(team: int, rows: Rows, listing: Listing, job: GramJob) -> None:
    """Add to the upper triangles of job.sums, for at least one parameter."""
    outer, inner = (team, ALONE) if job.slots > 1 else (ALONE, team)
    room = round_up(2 * BAND * listing.pitch + 2 * rows.layout.classes + rows.layout.features + 32, 8)
    size = minimum(team_size(outer), job.slots) * room
    scratch = allocate(job.sums, size)
    clear(scratch, size)
    _add_slot(outer, job.slots, inner, rows, listing, job, scratch, room)
    release(scratch)


@entry
def run_largest_move(count: int, classes: int, scores: Floats, moves: Floats) -> float:
    """The widest range of a row's moves, among its classes that have any probability before or after."""
    widest = 0.0
    for r in range(count):
        z, move, anchor, low, high = scores + r * classes, moves + r * classes, 0, 0.0, 0.0
        for c in range(classes):
            anchor = where(z[c] > z[anchor], c, anchor)
        for c in range(classes):
            change = move[c] - move[anchor]
            if not z[c] - z[anchor] + maximum(change, 0.0) < _LOG_LEAST:
                low, high = minimum(change, low), maximum(change, high) if change == change else math.inf
        widest = maximum(high - low, widest)
    return widest
