"""Dual coordinate ascent on batches of rows.

The rows of a batch are stepped side by side, against the same weights. The shares of `dual_shares.py` score
them, and add their changes to the weights.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.dense_share import add_dense, score_dense
from fastsoftmax.kernels.fitting.dual_shares import (
    TILE_ROWS,
    Shares,
    Weights,
    cut_shares,
    placed,
    room_for,
    share_at,
)
from fastsoftmax.kernels.fitting.sparse_share import Centring, add_sparse, score_sparse
from fastsoftmax.kernels.micro.cross_entropy import stats_in
from fastsoftmax.kernels.micro.dual_steps import sigmoid_step, softmax_step
from fastsoftmax.kernels.micro.packing import copy_block, gather_by_class, gather_targets, scatter_by_class
from fastsoftmax.kernels.micro.tiles import (
    Tile,
    Tiling,
    add_offsets,
    dual_rows,
    plan_tiles,
    tile_at,
)
from fastsoftmax.kernels.operands.matrices import StoredMatrix
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.compiler import Floats, entry, inlined
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import parallel, team_size, team_within
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    lanes,
    load,
    minimum,
    prefetch,
    release,
    round_up,
    store,
    tree_sum,
    where,
)

# A step's work for each row and each of its classes; counted fourfold, for workers are awake between batches.
ROW_WORK, CLASS_WORK = 10_000, 1000


class Sweep(NamedTuple):
    batch: int
    slices: int  # of the features: a power of two, up to MOST_SLICES
    scale: float  # of the rows' weights
    centring: Centring  # of sparse rows
    residuals: StoredMatrix  # contiguous (rows, classes), in the working precision
    activity: Floats  # for each row: its stiffness times its curvature, and its weighted divergence


class Batch(NamedTuple):
    first: int
    end: int
    tiling: Tiling
    scratch: Floats  # for each worker
    scratch_size: int


@parallel
def _advance_share(
    number: int,
    worker: int,
    rows: Rows,
    weights: Weights,
    centring: Centring,
    shares: Shares,
    before: int,
    first: int,
    end: int,
) -> None:
    """Add the changes of the positions from `before` to `first`, and then score those from there to `end`."""
    layout, share = rows.layout, share_at(rows.layout, shares, number)
    if layout.sparse:
        add_sparse(rows, weights, centring, shares, share, before, first)
    else:
        add_dense(weights, shares, share, first - before)
    if present(weights.thresholds) and not share.first_slice:
        for j in range(layout.bias_start + share.first_class, layout.bias_start + share.end_class):
            weights.parameters[j] = weights.sums[j]
    if layout.sparse:
        score_sparse(rows, weights, centring, shares, share, first, end)
    else:
        score_dense(rows, weights, shares, share, first, end)


@inlined
def _collect(shares: Shares, top: int, tile: Tile, classes: int, pitch: int, lengths: Floats) -> None:
    """The tile's scores, and each row's Σ rate x². `top` is its first row's place in the batch."""
    for c in range(classes + 1):
        for r in range(0, tile.rows, lanes(lengths)):
            total = tree_sum(shares.scores + c * shares.pitch + top + r, shares.size, shares.runs)
            store((tile.by_class + c * pitch if c < classes else lengths) + r, total)


@parallel
def _step_tile(
    number: int,
    worker: int,
    rows: Rows,
    targets: Targets,
    rates: Floats,
    sweep: Sweep,
    shares: Shares,
    batch: Batch,
) -> None:
    """Step a tile's rows, from their scores to their changes."""
    tiling, classes, order, top = batch.tiling, rows.layout.classes, rows.order, number * TILE_ROWS
    kept = batch.scratch + worker * batch.scratch_size
    tile = tile_at(rows, tiling, batch.first + top, batch.end, kept, kept + tiling.kept_size)
    stats, pitch, width = stats_in(tile.stats, tiling.rows), tiling.class_pitch, lanes(rates)
    room, residuals = tile.spare + classes * pitch, tile.stats + tiling.work_size
    for position in range(
        tile.first + sweep.batch, minimum(tile.first + sweep.batch + TILE_ROWS, order.length)
    ):
        _prefetch_state(targets, sweep, order.rows[position])
    gather_targets(targets, order, tile.first, tile.rows, stats.labels, stats.weights)
    _collect(shares, top, tile, classes, pitch, stats.gains)
    if present(targets.offsets):
        add_offsets(rows, targets.offsets, tile, pitch)
    if present(targets.soft.data):
        gather_by_class(targets.soft, order, tile.first, tile.rows, room, tile.spare, pitch)
    gather_by_class(sweep.residuals, order, tile.first, tile.rows, room, residuals, pitch)
    for v in range(ceil_div(tile.rows, width)):
        r = v * width
        weight, scores = load(stats.weights + r) * sweep.scale, tile.by_class + r
        stiffness = (load(stats.gains + r) + rates[rows.layout.features]) * weight
        duals = dual_rows(rows, targets, tiling, tile, residuals, r)
        if targets.sigmoid:
            step = sigmoid_step(duals, scores, stiffness)
        else:
            step = softmax_step(duals, scores, stiffness, room)
        for c in range(classes):
            store(scores + c * pitch, where(weight > 0.0, -weight * load(scores + c * pitch), 0.0))
        store(stats.distances + r, stiffness * step.curvature)
        store(stats.losses + r, weight * step.divergence)
    scatter_by_class(sweep.residuals, order, tile.first, tile.rows, room, residuals, pitch)
    for r in range(tile.rows):
        activity = sweep.activity + 2 * order.rows[tile.first + r]
        activity[0], activity[1] = stats.distances[r], stats.losses[r]
    copy_block(
        tile.by_class, pitch, 1, shares.changes + top, shares.pitch, 1, classes, round_up(tile.rows, width)
    )


@inlined
def _prefetch_state(targets: Targets, sweep: Sweep, row: int) -> None:
    """What a step reads of a row, but for X."""
    step = sweep.residuals.row_step
    # A vector may reach the next line.
    for offset in range(0, minimum(step, 8 * LINE_BYTES) + LINE_BYTES, LINE_BYTES):
        prefetch(sweep.residuals.data + row * step + offset)
    prefetch(sweep.activity + 2 * row)
    if present(targets.labels):
        prefetch(targets.labels + row)


@entry
def run_sweep(
    team: int, rows: Rows, targets: Targets, weights: Weights, sweep: Sweep, first: int, end: int
) -> None:
    """Step through some positions of an order that has no row twice."""
    layout, like, threads = rows.layout, weights.sums, team_size(team)
    tiling, shares = (
        plan_tiles(layout, TILE_ROWS, True, like),
        cut_shares(weights, sweep.slices, threads, sweep.batch),
    )
    scratch_size = round_up(tiling.kept_size + tiling.work_size + layout.classes * tiling.class_pitch, 16)
    size = minimum(threads, ceil_div(sweep.batch, TILE_ROWS)) * scratch_size
    memory = allocate(like, size + room_for(shares))
    clear(memory, size + room_for(shares))
    steppers = team_within(team, sweep.batch * (ROW_WORK + layout.classes * CLASS_WORK))
    shares, before = placed(shares, memory + size), first
    while before < end:
        stop = minimum(first + sweep.batch, end)
        _advance_share(
            team, shares.runs * shares.groups, rows, weights, sweep.centring, shares, before, first, stop
        )
        batch = Batch(first, stop, tiling, memory, scratch_size)
        _step_tile(
            steppers, ceil_div(stop - first, TILE_ROWS), rows, targets, weights.rates, sweep, shares, batch
        )
        before, first = first, stop
    release(memory)
