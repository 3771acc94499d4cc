"""Dual coordinate ascent on batches of rows.

The rows of a batch are stepped side by side, against the same weights. `dual_shares.py` scores them, and adds
their changes to the weights.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.dual_shares import (
    TILE_ROWS,
    Shares,
    Weights,
    advance_shares,
    cut_shares,
    fetch_all,
    placed,
    room_for,
)
from fastsoftmax.kernels.micro.cross_entropy import stats_in
from fastsoftmax.kernels.micro.dual_steps import sigmoid_step, softmax_step
from fastsoftmax.kernels.micro.packing import copy_block, gather_by_class, gather_targets, scatter_by_class
from fastsoftmax.kernels.micro.sparse_products import (
    entries_of,
    is_usual,
    stored_at,
)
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
from fastsoftmax.kernels.runtime.compiler import Floats, entry, inlined, outlined
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import parallel, team_size, team_within
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    allocate,
    ceil_div,
    clear,
    first_lane,
    fma,
    lanes,
    load,
    minimum,
    prefetch,
    release,
    round_up,
    splat,
    store,
    tree_sum,
    where,
)

# A step's work for each row and each of its classes; counted fourfold, for workers are awake between batches.
ROW_WORK, CLASS_WORK = 10_000, 1000


class Sweep(NamedTuple):
    batch: int
    scale: float  # of the rows' weights
    residuals: StoredMatrix  # contiguous (rows, classes), in the working precision
    activity: Floats  # for each row: its stiffness times its curvature, and its weighted divergence


class Batch(NamedTuple):
    first: int
    end: int
    tiling: Tiling
    scratch: Floats  # for each worker
    scratch_size: int


@inlined
def _sparse_length(rows: Rows, usual: bool, position: int, rates: Floats) -> float:
    total = first_lane(splat(rates, 0.0))
    start, end = entries_of(rows, position)
    for stored in range(start, end):
        column, value = stored_at(rows, usual, False, stored)
        total = fma(value * value, rates[column], total)
    return total


@outlined
def _measure_sparse(rows: Rows, tile: Tile, rates: Floats, lengths: Floats) -> None:
    for r in range(tile.rows):
        if is_usual(rows) and not present(rows.center):
            lengths[r] = _sparse_length(rows, True, tile.first + r, rates)
        else:
            lengths[r] = _sparse_length(rows, False, tile.first + r, rates)


@inlined
def _collect(
    rows: Rows, shares: Shares, top: int, tile: Tile, pitch: int, rates: Floats, lengths: Floats
) -> None:
    """The tile's scores, and each row's Σ rate x². `top` is its first row's place in the batch."""
    classes, width = rows.layout.classes, lanes(rates)
    if shares.by_row:
        fetch_all(shares.scores + top * shares.pitch, tile.rows, shares.pitch, minimum(classes, STACK_LENGTH))
    if rows.layout.sparse:
        _measure_sparse(rows, tile, rates, lengths)
    if shares.by_row:
        copy_block(
            shares.scores + top * shares.pitch, shares.pitch, 1, tile.by_class, 1, pitch, tile.rows, classes
        )
        return
    for c in range(classes + (not rows.layout.sparse)):
        for r in range(0, tile.rows, width):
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
    _collect(rows, shares, top, tile, pitch, rates, stats.gains)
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
    if shares.by_row:
        copy_block(
            tile.by_class, 1, pitch, shares.changes + top * shares.pitch, shares.pitch, 1, tile.rows, classes
        )
    else:
        copy_block(
            tile.by_class,
            pitch,
            1,
            shares.changes + top,
            shares.pitch,
            1,
            classes,
            round_up(tile.rows, width),
        )


@inlined
def _prefetch_state(targets: Targets, sweep: Sweep, row: int) -> None:
    """What a step reads of a row, but for X."""
    step = sweep.residuals.row_step
    for offset in range(0, minimum(step, 8 * LINE_BYTES), LINE_BYTES):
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
        cut_shares(rows, weights, threads, sweep.batch),
    )
    scratch_size = round_up(tiling.kept_size + tiling.work_size + layout.classes * tiling.class_pitch, 16)
    size = minimum(threads, ceil_div(sweep.batch, TILE_ROWS)) * scratch_size
    memory = allocate(like, size + room_for(shares))
    clear(memory, size + room_for(shares))
    steppers = team_within(team, sweep.batch * (ROW_WORK + layout.classes * CLASS_WORK))
    shares, before = placed(shares, memory + size), first
    while before < end:
        stop = minimum(first + sweep.batch, end)
        advance_shares(team, shares.runs * shares.groups, rows, weights, shares, before, first, stop)
        batch = Batch(first, stop, tiling, memory, scratch_size)
        _step_tile(
            steppers, ceil_div(stop - first, TILE_ROWS), rows, targets, weights.rates, sweep, shares, batch
        )
        before, first = first, stop
    release(memory)
