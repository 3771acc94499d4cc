"""In a sweep of dual ascent, each thread keeps a share of the weights, which it both reads and changes.

So the weights stay in one core's cache, and only a batch's scores and changes pass between cores. A share is
some classes, and if X is dense a run of slices of the features. The slices depend on the shape alone, and
their partial scores are added in a fixed tree, so threads change no bit.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.groups import features_together
from fastsoftmax.kernels.fitting.penalty import shrink
from fastsoftmax.kernels.micro.dense_products import Ahead, Part, coming_rows, dense_gradient, dense_scores
from fastsoftmax.kernels.micro.packing import pack_rows
from fastsoftmax.kernels.micro.sparse_line import line_scores
from fastsoftmax.kernels.micro.sparse_products import (
    Run,
    add_run,
    add_to_bias,
    column_at,
    entries_of,
    prefetch_entries,
    read_run,
    sparse_scores,
    stored_at,
)
from fastsoftmax.kernels.micro.tiles import is_sparse_line
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import StoredMatrix, Strided
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, entry, inlined, outlined, serial
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_indices, null, present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.register_tiles import OUTER_LINES
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    ceil_div,
    fma,
    itemsize,
    lane_sum,
    lanes,
    load,
    minimum,
    on_stack,
    prefetch,
    round_up,
    splat,
    store,
    tree_sum,
)

# The rows that are scored together, and that one task steps.
TILE_ROWS = 16
# The rows that are added to the weights together.
ADDED_ROWS = 64
# Each slice costs a sum over the lanes for every score, so it has at least this many vectors.
SLICE_VECTORS, MOST_SLICES = 24, 16


class Weights(NamedTuple):
    """Arrays for each feature are padded. Those with one more number have the bias's at `features`."""

    layout: Layout
    sums: Floats  # the parameters before the L1 penalty shrinks them
    parameters: Floats  # the same array, if there is none
    rates: Floats  # for each feature and the bias: the inverse of the metric
    thresholds: Floats  # for each feature, what the L1 penalty takes off; or null
    grouped: bool


class Shares(NamedTuple):
    """How the weights are cut, and what their owners exchange with the steps.

    Scores and changes have a line for each class, or else `by_row` a line for each row. After the scores of
    dense rows comes a line of their Σ rate x².
    """

    slices: int
    runs: int  # of slices; both are powers of two
    groups: int  # of classes
    by_row: bool
    pitch: int
    size: int  # of the changes, and of each run's scores
    packed_pitch: int
    own_size: int
    scores: Floats
    changes: Floats  # what each row adds to the sums, but for the rates
    own: Floats  # for each share of dense rows: a tile's scores from each slice, and its part of the batch


class _Share(NamedTuple):
    first_slice: int
    end_slice: int
    first_class: int
    end_class: int
    partials: Floats
    x: Floats
    scores: Floats


@inlined
def _class_step(layout: Layout, like: Floats) -> int:
    """Groups start at multiples of this."""
    return LINE_BYTES // itemsize(like) if layout.sparse else 1


@inlined
def cut_shares(rows: Rows, weights: Weights, threads: int, batch: int) -> Shares:
    """Its pointers are null until it is `placed`."""
    layout, like, slices = rows.layout, weights.sums, 1
    line, vectors = LINE_BYTES // itemsize(like), ceil_div(layout.features, lanes(like))
    while not layout.sparse and slices < MOST_SLICES and vectors >= 2 * slices * SLICE_VECTORS:
        slices *= 2
    runs = slices
    while runs > threads:
        runs //= 2
    groups = minimum(threads // runs, ceil_div(layout.classes, line if layout.sparse else OUTER_LINES))
    # Sparse owners must share no vector, and a cache line only if they each have several.
    is_crowded = layout.pitch % (lanes(like) if layout.classes >= 4 * line else line) != 0
    if (weights.grouped and present(weights.thresholds)) or (layout.sparse and is_crowded):
        groups = 1
    by_row = layout.sparse and not is_sparse_line(rows)
    pitch = round_up(layout.classes, line) if by_row else round_up(batch, TILE_ROWS) | 16
    size = pitch * (batch if by_row else layout.classes + 1)
    packed_pitch = (ceil_div(layout.features, line * slices) * (slices // runs) | 1) * line
    own_size = 0 if layout.sparse else slices // runs * _partial_size(layout) + batch * packed_pitch
    nowhere = null(like)
    return Shares(
        slices, runs, groups, by_row, pitch, size, packed_pitch, own_size, nowhere, nowhere, nowhere
    )


@inlined
def _partial_size(layout: Layout) -> int:
    return (layout.classes + 1) * TILE_ROWS


@inlined
def room_for(shares: Shares) -> int:
    return (shares.runs + 1) * shares.size + shares.runs * shares.groups * shares.own_size


@inlined
def placed(shares: Shares, room: Floats) -> Shares:
    slices, runs, groups, by_row, pitch, size, packed_pitch, own_size, _, _, _ = shares
    changes = room + runs * size
    return Shares(
        slices, runs, groups, by_row, pitch, size, packed_pitch, own_size, room, changes, changes + size
    )


@inlined
def fetch_all(start: Floats, lines: int, pitch: int, length: int) -> None:
    """Ask for all that another core has written at once. Line by line, each would be a round trip."""
    for i in range(lines):
        for j in range(0, length, LINE_BYTES // itemsize(start)):
            prefetch(start + i * pitch + j)


@inlined
def _slice_start(layout: Layout, shares: Shares, number: int) -> int:
    """A feature at the start of a cache line, or the end of all."""
    line = LINE_BYTES // itemsize(shares.scores)
    return minimum(ceil_div(layout.features, line) * number // shares.slices * line, layout.features)


@inlined
def _narrowed(layout: Layout, features: int, classes: int) -> Layout:
    return Layout(features, classes, layout.sparse, layout.pitch, layout.bias_start, layout.size)


@inlined
def _from_class(weights: Weights, first: int, end: int) -> Weights:
    """The lines of some classes. Only a sparse layout's bias moves with them."""
    layout, shift = weights.layout, first if weights.layout.sparse else first * weights.layout.pitch
    own = _narrowed(layout, layout.features, end - first)
    return Weights(
        own,
        weights.sums + shift,
        weights.parameters + shift,
        weights.rates,
        weights.thresholds,
        weights.grouped,
    )


@serial
def _shrink(weights: Weights, feature: int) -> None:
    shrink(weights.layout, weights.grouped, weights.thresholds, feature, weights.sums, weights.parameters)


@outlined
def _add_to_line(rows: Rows, first: int, end: int, changes: Floats, weights: Weights) -> None:
    """For sparse rows and a single line of weights, which leaves nothing to vectorise."""
    sums, rates, total = weights.sums, weights.rates, 0.0
    for position in range(first, end):
        (start, stop), change = entries_of(rows, position), changes[position - first]
        total += change
        for stored in range(start, stop):
            column, value = stored_at(rows, True, present(rows.center), stored)
            sums[column] = fma(value * rates[column], change, sums[column])
            if present(weights.thresholds):
                weights.parameters[column] = soft_threshold(sums[column], weights.thresholds[column])
    sums[rows.layout.bias_start] += rates[rows.layout.features] * total


@outlined
def _add_sparse(rows: Rows, first: int, end: int, changes: Floats, pitch: int, weights: Weights) -> None:
    layout, room = rows.layout, Run(0, on_stack(as_indices(changes)), on_stack(changes))
    add_to_bias(layout, end - first, changes, pitch, weights.rates[layout.features], weights.sums)
    for position in range(first, end):
        start, stop = entries_of(rows, position)
        for piece in range(start, stop, STACK_LENGTH):
            run = read_run(rows, piece, stop, 0, 1, room)
            for i in range(run.length):
                run.values[i] *= weights.rates[column_at(rows, piece + i)]
            add_run(layout, run, changes + (position - first) * pitch, weights.sums)
            if present(weights.thresholds):
                for i in range(run.length):
                    _shrink(weights, column_at(rows, piece + i))


@outlined
def _weigh_rows(x: Strided, count: int, features: int, rates: Floats, lengths: Floats) -> None:
    """Find each dense row's Σ rate x², and multiply it by the rates for the update."""
    for r in range(count):
        row, total = x.data + r * x.down, splat(rates, 0.0)
        other = total
        for j in range(0, features, lanes(rates)):
            value = load(row + j)
            weighed = value * load(rates + j)
            store(row + j, weighed)
            total, other = other, fma(value, weighed, total)  # two chains overlap
        lengths[r] = lane_sum(total + other)


@inlined
def _score_dense(rows: Rows, weights: Weights, shares: Shares, share: _Share, first: int, end: int) -> None:
    layout, (data, kind, size, count, _, row_step, column_step) = rows.layout, rows.values
    left, right = (
        _slice_start(layout, shares, share.first_slice),
        _slice_start(layout, shares, share.end_slice),
    )
    source = StoredMatrix(data + left * column_step, kind, size, count, right - left, row_step, column_step)
    center = rows.center + left if present(rows.center) else rows.center
    own, slices = (
        _from_class(weights, share.first_class, share.end_class),
        share.end_slice - share.first_slice,
    )
    classes, nothing = own.layout.classes, null(center)
    for r in range(0, end - first, TILE_ROWS):
        height, tile = minimum(TILE_ROWS, end - first - r), share.x + r * shares.packed_pitch
        pack_rows(source, rows.order, first + r, height, center, tile, shares.packed_pitch)
        for number in range(share.first_slice, share.end_slice):
            j, partial = (
                _slice_start(layout, shares, number),
                share.partials + (number - share.first_slice) * _partial_size(layout),
            )
            part = _narrowed(layout, _slice_start(layout, shares, number + 1) - j, classes)
            bias = nothing if number else weights.parameters + layout.bias_start + share.first_class
            x, coming = (
                Strided(tile + (j - left), shares.packed_pitch, 1),
                coming_rows(rows, first + r + height, TILE_ROWS, j),
            )
            dense_scores(
                part,
                own.parameters + j,
                bias,
                1.0,
                x,
                height,
                partial,
                TILE_ROWS,
                Ahead(as_bytes(tile), 0),
                coming,
            )
            _weigh_rows(x, height, part.features, weights.rates + j, partial + classes * TILE_ROWS)
        for c in range(classes + (share.end_class == layout.classes)):  # the last group gives the lengths too
            for i in range(0, height, lanes(tile)):
                total = tree_sum(share.partials + c * TILE_ROWS + i, _partial_size(layout), slices)
                store(share.scores + (share.first_class + c) * shares.pitch + r + i, total)


@inlined
def _add_dense(weights: Weights, shares: Shares, share: _Share, count: int) -> None:
    layout, width, pitch = weights.layout, lanes(share.x), shares.packed_pitch
    left, right = (
        _slice_start(layout, shares, share.first_slice),
        _slice_start(layout, shares, share.end_slice),
    )
    part = Part(share.first_class, share.end_class, left // width, ceil_div(right, width))
    bias_rate, nothing = weights.rates[layout.features], Ahead(as_bytes(share.x), 0)
    for r in range(0, count, ADDED_ROWS):
        x, height = Strided(share.x + (r * pitch - left), pitch, 1), minimum(ADDED_ROWS, count - r)
        fetch_all(
            shares.changes + part.first_class * shares.pitch + r,
            part.end_class - part.first_class,
            shares.pitch,
            height,
        )
        dense_gradient(
            layout, part, x, height, shares.changes + r, shares.pitch, bias_rate, weights.sums, nothing
        )
    if present(weights.thresholds) and count:
        for j in range(left, right, width):
            _shrink(_from_class(weights, share.first_class, share.end_class), j)


@inlined
def _share(layout: Layout, shares: Shares, number: int) -> _Share:
    run, group, step = number // shares.groups, number % shares.groups, _class_step(layout, shares.own)
    slices, steps = shares.slices // shares.runs, ceil_div(layout.classes, step)
    first, end = (
        ceil_div(steps * group, shares.groups) * step,
        ceil_div(steps * (group + 1), shares.groups) * step,
    )
    own, scores = shares.own + number * shares.own_size, shares.scores + run * shares.size
    x = own + slices * _partial_size(layout)
    return _Share(run * slices, (run + 1) * slices, first, minimum(end, layout.classes), own, x, scores)


@parallel
def advance_shares(
    number: int, worker: int, rows: Rows, weights: Weights, shares: Shares, before: int, first: int, end: int
) -> None:
    """Add the changes of the positions from `before` to `first`, and then score those from there to `end`."""
    layout, share = rows.layout, _share(rows.layout, shares, number)
    c, own = share.first_class, _from_class(weights, share.first_class, share.end_class)
    own_rows = Rows(
        rows.values, rows.columns, rows.starts, rows.wide_indices, rows.order, rows.center, own.layout
    )

    if shares.by_row:
        fetch_all(shares.changes + c, first - before, shares.pitch, minimum(own.layout.classes, STACK_LENGTH))
        _add_sparse(own_rows, before, first, shares.changes + c, shares.pitch, own)
    elif layout.sparse:
        _add_to_line(rows, before, first, shares.changes, weights)
    else:
        _add_dense(weights, shares, share, first - before)
    if present(weights.thresholds) and not share.first_slice:
        for j in range(layout.bias_start + c, layout.bias_start + share.end_class):
            weights.parameters[j] = weights.sums[j]

    if not layout.sparse:
        _score_dense(rows, weights, shares, share, first, end)
        return
    for r in range(0, end - first, TILE_ROWS):
        height = minimum(TILE_ROWS, end - first - r)
        for position in range(first + r, first + r + height):
            prefetch_entries(rows, position)
        if shares.by_row:
            sparse_scores(
                own_rows,
                own.parameters,
                1.0,
                first + r,
                height,
                shares.scores + r * shares.pitch + c,
                shares.pitch,
            )
        else:
            line_scores(rows, weights.parameters, 1.0, first + r, height, shares.scores + r)


@parallel
def _shrink_part(part: int, worker: int, parts: int, weights: Weights) -> None:
    step = features_together(weights.layout, weights.sums)
    count = ceil_div(weights.layout.features, step)
    for i in range(count * part // parts, count * (part + 1) // parts):
        _shrink(weights, i * step)


@entry
def run_settle(team: int, weights: Weights, all_features: bool) -> None:
    """Bring the parameters up to date with the sums."""
    if not present(weights.thresholds):
        return
    if all_features:
        _shrink_part(team, team_size(team), team_size(team), weights)
    for j in range(weights.layout.bias_start, weights.layout.size):
        weights.parameters[j] = weights.sums[j]


settle = run_settle.function
