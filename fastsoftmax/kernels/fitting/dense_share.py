"""One share of dual ascent on dense rows: their scores, and their changes to the weights."""

from fastsoftmax.kernels.fitting.dual_shares import (
    TILE_ROWS,
    Share,
    Shares,
    Weights,
    fetch_all,
    from_class,
    narrowed,
    shrink_feature,
)
from fastsoftmax.kernels.micro.dense_products import Ahead, Part, coming_rows, dense_gradient, dense_scores
from fastsoftmax.kernels.micro.packing import pack_rows
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import StoredMatrix, Strided
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Floats, inlined, outlined
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.pointers import as_bytes, null, present
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    fma,
    itemsize,
    lane_sum,
    lanes,
    load,
    minimum,
    splat,
    store,
    tree_sum,
)

# The rows that are added to the weights together.
ADDED_ROWS = 64


@inlined
def _slice_start(layout: Layout, shares: Shares, number: int) -> int:
    """A feature at the start of a cache line, or the end of all."""
    line = LINE_BYTES // itemsize(shares.scores)
    return minimum(ceil_div(layout.features, line) * number // shares.slices * line, layout.features)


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
def score_dense(rows: Rows, weights: Weights, shares: Shares, share: Share, first: int, end: int) -> None:
    layout, (data, kind, size, count, _, row_step, column_step) = rows.layout, rows.values
    left, right = (
        _slice_start(layout, shares, share.first_slice),
        _slice_start(layout, shares, share.end_slice),
    )
    source = StoredMatrix(data + left * column_step, kind, size, count, right - left, row_step, column_step)
    center = rows.center + left if present(rows.center) else rows.center
    own, slices = (
        from_class(weights, share.first_class, share.end_class),
        share.end_slice - share.first_slice,
    )
    classes, nothing = own.layout.classes, null(center)
    for r in range(0, end - first, TILE_ROWS):
        height, tile = minimum(TILE_ROWS, end - first - r), share.x + r * shares.packed_pitch
        pack_rows(source, rows.order, first + r, height, center, tile, shares.packed_pitch)
        for number in range(share.first_slice, share.end_slice):
            j, partial = (
                _slice_start(layout, shares, number),
                share.partials + (number - share.first_slice) * shares.partial_size,
            )
            part = narrowed(layout, _slice_start(layout, shares, number + 1) - j, classes)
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
                total = tree_sum(share.partials + c * TILE_ROWS + i, shares.partial_size, slices)
                store(share.scores + (share.first_class + c) * shares.pitch + r + i, total)


@inlined
def add_dense(weights: Weights, shares: Shares, share: Share, count: int) -> None:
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
            shrink_feature(from_class(weights, share.first_class, share.end_class), j)
