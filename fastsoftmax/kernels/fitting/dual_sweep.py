"""Dual coordinate ascent on batches of rows.

The rows of a batch are stepped side by side, against the same weights. Each weight then has one owner, which
adds their changes in order, so threads change no bit.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.groups import features_together
from fastsoftmax.kernels.fitting.penalty import shrink
from fastsoftmax.kernels.micro.cross_entropy import stats_in
from fastsoftmax.kernels.micro.dense_products import Ahead
from fastsoftmax.kernels.micro.dual_steps import sigmoid_step, softmax_step
from fastsoftmax.kernels.micro.packing import gather_by_class, gather_targets, scatter_by_class
from fastsoftmax.kernels.micro.sparse_products import (
    Run,
    add_run,
    add_to_bias,
    entries_of,
    is_usual,
    prefetch_entries,
    read_run,
    stored_at,
)
from fastsoftmax.kernels.micro.tiles import (
    TALLY_SIZE,
    Tile,
    Tiling,
    accumulate_tile,
    count_parts,
    dual_rows,
    is_sparse_line,
    plan_tiles,
    score_tile,
    tile_at,
    turn_residuals,
)
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.matrices import StoredMatrix
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, entry, inlined, outlined, serial
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_doubles, as_indices, pointer_like, present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import (
    STACK_LENGTH,
    allocate,
    ceil_div,
    clear,
    first_lane,
    fma,
    itemsize,
    lane_sum,
    lanes,
    load,
    minimum,
    on_stack,
    prefetch,
    release,
    splat,
    store,
    where,
)

# The rows that one task steps.
TILE_ROWS = 16


class Weights(NamedTuple):
    """Arrays for each feature are padded. Those with one more number have the bias's at `features`."""

    layout: Layout
    sums: Floats  # the parameters before the L1 penalty shrinks them
    parameters: Floats  # the same array, if there is none
    rates: Floats  # for each feature and the bias: the inverse of the metric
    thresholds: Floats  # for each feature, what the L1 penalty takes off; or null
    grouped: bool


class Sweep(NamedTuple):
    batch: int
    scale: float  # of the rows' weights
    residuals: StoredMatrix  # contiguous (rows, classes), in the working precision
    activity: Floats  # for each row: its stiffness times its curvature, and its weighted divergence


class BatchRoom(NamedTuple):
    first: int
    end: int
    tiling: Tiling
    tallies: Doubles
    memory: Floats


@inlined
def _tile_size(layout: Layout, tiling: Tiling) -> int:
    return tiling.kept_size + tiling.work_size + layout.classes * tiling.class_pitch


@inlined
def _tile(rows: Rows, batch: BatchRoom, number: int) -> Tile:
    tiling = batch.tiling
    kept = batch.memory + number * _tile_size(rows.layout, tiling)
    return tile_at(rows, tiling, batch.first + number * tiling.rows, batch.end, kept, kept + tiling.kept_size)


@serial
def _shrink(weights: Weights, feature: int) -> None:
    shrink(weights.layout, weights.grouped, weights.thresholds, feature, weights.sums, weights.parameters)


@inlined
def _sparse_length(rows: Rows, usual: bool, position: int, rates: Floats) -> float:
    total = first_lane(splat(rates, 0.0))
    start, end = entries_of(rows, position)
    for stored in range(start, end):
        column, value = stored_at(rows, usual, False, stored)
        total = fma(value * value, rates[column], total)
    return total


@outlined
def _measure_rows(rows: Rows, tile: Tile, rates: Floats, lengths: Floats) -> None:
    """Each row's Σ rate x², with the bias's. Dense rows are multiplied by the rates, for the update."""
    layout, width = rows.layout, lanes(rates)
    for r in range(tile.rows):
        if not layout.sparse:
            x, total = tile.x.data + r * tile.x.down, splat(rates, 0.0)
            for v in range(ceil_div(layout.features, width)):
                value = load(x + v * width)
                store(x + v * width, value * load(rates + v * width))
                total = fma(value, load(x + v * width), total)
            length = lane_sum(total)
        elif is_usual(rows) and not present(rows.center):
            length = _sparse_length(rows, True, tile.first + r, rates)
        else:
            length = _sparse_length(rows, False, tile.first + r, rates)
        lengths[r] = length + rates[layout.features]


@parallel
def _step_tile(
    number: int, worker: int, rows: Rows, targets: Targets, weights: Weights, sweep: Sweep, batch: BatchRoom
) -> None:
    """Step a tile's rows, and leave in it what they add to the sums, but for the rates."""
    tiling, classes, order = batch.tiling, rows.layout.classes, rows.order
    tile, tally = _tile(rows, batch, number), batch.tallies + number * TALLY_SIZE
    stats, pitch, width = stats_in(tile.stats, tiling.rows), tiling.class_pitch, lanes(tile.stats)
    room, residuals = tile.spare + classes * pitch, tile.stats + tiling.work_size
    for position in range(tile.first, tile.first + tile.rows):
        prefetch(sweep.residuals.data + order.rows[position] * sweep.residuals.row_step)
        prefetch(sweep.activity + 2 * order.rows[position])
        if rows.layout.sparse:
            prefetch_entries(rows, position)
    gather_targets(targets, order, tile.first, tile.rows, stats.labels, stats.weights)
    score_tile(rows, targets.offsets, tiling, tile, weights.parameters, 1.0, tally, Ahead(as_bytes(tally), 0))
    _measure_rows(rows, tile, weights.rates, stats.gains)
    if present(targets.soft.data):
        gather_by_class(targets.soft, order, tile.first, tile.rows, room, tile.spare, pitch)
    gather_by_class(sweep.residuals, order, tile.first, tile.rows, room, residuals, pitch)
    for v in range(ceil_div(tile.rows, width)):
        r = v * width
        weight, scores = load(stats.weights + r) * sweep.scale, tile.by_class + r
        stiffness = load(stats.gains + r) * weight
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
    turn_residuals(rows, tiling, tile)


@outlined
def _add_to_line(rows: Rows, tile: Tile, weights: Weights) -> None:
    """For sparse rows and a single line of weights, which leaves nothing to vectorise."""
    sums, rates, total = weights.sums, weights.rates, 0.0
    for r in range(tile.rows):
        (start, end), change = entries_of(rows, tile.first + r), tile.by_class[r]
        total += change
        for stored in range(start, end):
            column, value = stored_at(rows, True, present(rows.center), stored)
            sums[column] = fma(value * rates[column], change, sums[column])
            if present(weights.thresholds):
                weights.parameters[column] = soft_threshold(sums[column], weights.thresholds[column])
    sums[rows.layout.bias_start] += rates[rows.layout.features] * total


@inlined
def _add_sparse_row(
    rows: Rows, position: int, part: int, parts: int, changes: Floats, weights: Weights
) -> None:
    room, pitch = Run(0, on_stack(as_indices(changes)), on_stack(changes)), rows.layout.pitch
    start, end = entries_of(rows, position)
    for piece in range(ceil_div(end - start, STACK_LENGTH)):
        run = read_run(rows, start + piece * STACK_LENGTH, end, part, parts, room)
        for i in range(run.length):
            run.values[i] *= weights.rates[run.lines[i] // pitch]
        add_run(rows.layout, run, changes, weights.sums)
        if present(weights.thresholds):
            for i in range(run.length):
                _shrink(weights, run.lines[i] // pitch)


@parallel
def _add_part(part: int, worker: int, parts: int, rows: Rows, weights: Weights, batch: BatchRoom) -> None:
    """Add every tile of the batch into one part of the sums."""
    layout, tiling, bias_rate = rows.layout, batch.tiling, weights.rates[rows.layout.features]
    for number in range(ceil_div(batch.end - batch.first, tiling.rows)):
        tile = _tile(rows, batch, number)
        if not layout.sparse:
            nothing = Ahead(as_bytes(batch.tallies), 0)
            accumulate_tile(rows, tiling, tile, part, parts, bias_rate, weights.sums, nothing)
        elif is_sparse_line(rows):
            _add_to_line(rows, tile, weights)
        else:
            add_to_bias(
                layout, tile.rows, tile.by_row, tiling.row_pitch, bias_rate * (part == 0), weights.sums
            )
            for r in range(tile.rows):
                _add_sparse_row(
                    rows, tile.first + r, part, parts, tile.by_row + r * tiling.row_pitch, weights
                )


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


@entry
def run_sweep(
    team: int, rows: Rows, targets: Targets, weights: Weights, sweep: Sweep, first: int, end: int
) -> None:
    """Step through some positions of an order that has no row twice."""
    layout, like = rows.layout, weights.sums
    tiling = plan_tiles(layout, TILE_ROWS, True, like)
    tiles = ceil_div(sweep.batch, tiling.rows)
    doubles = tiles * (TALLY_SIZE + ceil_div(_tile_size(layout, tiling) * itemsize(like), 8))
    tallies = allocate(as_doubles(like), doubles)
    clear(tallies, doubles)
    memory = pointer_like(like, tallies + tiles * TALLY_SIZE)
    parts = 1 if is_sparse_line(rows) else count_parts(layout, team_size(team), like)
    for i in range(ceil_div(end - first, sweep.batch)):
        start = first + i * sweep.batch
        batch = BatchRoom(start, minimum(start + sweep.batch, end), tiling, tallies, memory)
        _step_tile(team, ceil_div(batch.end - start, tiling.rows), rows, targets, weights, sweep, batch)
        _add_part(team, parts, parts, rows, weights, batch)
        settle(team, weights, not layout.sparse)
    release(tallies)
