"""Threaded drivers for the kernels that treat each row of scores alone."""

from typing import NamedTuple

from fastsoftmax.kernels import strips
from fastsoftmax.kernels.machine import policy
from fastsoftmax.kernels.machine.compiler import Floats, entry, inlined, serial
from fastsoftmax.kernels.machine.pool import parallel, team_size
from fastsoftmax.kernels.machine.vectors import (
    allocate,
    as_indices,
    as_labels,
    ceil_div,
    clear,
    distance,
    doubled,
    itemsize,
    lane_numbers,
    lanes,
    load,
    load_beside,
    maximum,
    minimum,
    null,
    present,
    release,
    round_up,
    splat,
    store,
)
from fastsoftmax.kernels.packing import Order, copy_block, pack_rows
from fastsoftmax.kernels.strips import Strip, StripTargets, across_rows, along_row
from fastsoftmax.kernels.targets import Targets, gather_soft_targets, gather_targets

# Rows shorter than this many vectors go through a transposed tile, one row in each lane.
WIDE_VECTORS = 4
# A transposed tile stays in the first-level cache, unless its rows lie across memory and need long runs.
TILE_BYTES, STRIDED_TILE_BYTES = 12 << 10, 256 << 10
MOST_TILE_ROWS = 256
TASK_ELEMENTS = 8 * policy.THREAD_WORK // policy.EXP_WORK


class Stack(NamedTuple):
    """An array of (planes, rows, classes) scores, with its steps in elements."""

    data: Floats
    plane_step: int
    row_step: int
    class_step: int


class Job(NamedTuple):
    scores: Stack
    out: Stack  # null if only `per_row` is wanted
    per_row: Floats  # one contiguous number for each row, or null
    planes: int
    rows: int
    classes: int


class Plan(NamedTuple):
    along: bool
    tile_rows: int
    tiles: int
    task_tiles: int
    tile_size: int  # elements
    worker_size: int
    scratch: Floats


class Tile(NamedTuple):
    """Some rows of one plane, as strips that lie `gap` elements apart."""

    first: int
    rows: int
    strip: Strip
    strip_rows: int
    scores: Floats
    gap: int
    out: Floats
    out_gap: int
    per_row: Floats
    destination: Floats


@serial
def _plan(team: int, job: Job, buffers: int) -> Plan:
    """Cut the rows into tiles and allocate, for each worker, `buffers` tiles and two numbers a row."""
    like, width = job.scores.data, lanes(doubled(job.scores.data))
    contiguous = job.scores.class_step == 1 and (job.out.class_step == 1 or not present(job.out.data))
    along = contiguous and (job.classes >= WIDE_VECTORS * lanes(like) or job.rows < 3)
    fitting = (TILE_BYTES if contiguous else STRIDED_TILE_BYTES) // (job.classes * itemsize(like))
    tile_rows = minimum(minimum(fitting, MOST_TILE_ROWS) // width * width, round_up(job.rows, width))
    tile_rows = maximum(fitting, 1) if along else maximum(tile_rows, width)
    tiles = job.planes * ceil_div(job.rows, tile_rows)
    task_tiles = minimum(
        ceil_div(TASK_ELEMENTS, tile_rows * job.classes), ceil_div(tiles, 4 * team_size(team))
    )
    tile_size = round_up(job.classes, width) * (1 if along else tile_rows)
    if along:
        buffers = minimum(buffers - 1, 1)
    worker_size = buffers * tile_size + 2 * round_up(tile_rows, 32)
    scratch = allocate(like, team_size(team) * worker_size)
    return Plan(along, tile_rows, tiles, task_tiles, tile_size, worker_size, scratch)


@inlined
def _open_tile(job: Job, plan: Plan, number: int, buffer: Floats) -> Tile:
    per_plane = ceil_div(job.rows, plan.tile_rows)
    plane, first = number // per_plane, number % per_plane * plan.tile_rows
    count, width = minimum(plan.tile_rows, job.rows - first), lanes(doubled(buffer))
    z, out, per_row = job.scores, job.out, job.per_row
    scores = z.data + plane * z.plane_step + first * z.row_step
    destination = out.data + plane * out.plane_step + first * out.row_step if present(out.data) else out.data
    if present(per_row):
        per_row += plane * job.rows + first
    if plan.along:
        strip = along_row(doubled(buffer), job.classes, z.row_step * ceil_div(512, job.classes))
        out_gap = out.row_step if present(destination) else 0
        return Tile(first, count, strip, 1, scores, z.row_step, destination, out_gap, per_row, null(buffer))
    if count % width:  # stale lanes could hold subnormal numbers, which are slow
        clear(buffer, job.classes * plan.tile_rows)
    copy_block(scores, z.row_step, z.class_step, buffer, 1, plan.tile_rows, count, job.classes)
    # The strips walk the buffer once. At fixed distances they walk the next tile, and this one's result.
    ahead = distance(buffer, scores + plan.tile_rows * z.row_step) if z.class_step == 1 else 0
    strip = across_rows(
        job.classes, plan.tile_rows, ahead, distance(buffer, destination) if out.class_step == 1 else 0
    )
    if present(destination):
        return Tile(first, count, strip, width, buffer, 1, buffer, 1, per_row, destination)
    return Tile(first, count, strip, width, buffer, 1, destination, 0, per_row, destination)


@inlined
def _close_tile(job: Job, plan: Plan, tile: Tile) -> None:
    if present(tile.destination):
        down, across = job.out.row_step, job.out.class_step
        copy_block(tile.out, 1, plan.tile_rows, tile.destination, down, across, tile.rows, job.classes)


@parallel
def _softmax_tiles(task: int, worker: int, job: Job, plan: Plan, logarithm: bool, coldness: float) -> None:
    for number in range(task * plan.task_tiles, minimum((task + 1) * plan.task_tiles, plan.tiles)):
        tile = _open_tile(job, plan, number, plan.scratch + worker * plan.worker_size)
        strip, scores, out, step = tile.strip, doubled(tile.scores), doubled(tile.out), tile.strip_rows
        peak = factor = splat(scores, 0.0)
        # Three strips are in hand at once, each at another stage, so that none waits for its own last step.
        for i in range(-1, ceil_div(tile.rows, step) + 1):
            r, next_peak = i * step, peak
            if r + step < tile.rows:
                next_peak = strips.find_peak(strip, scores + (r + step) * tile.gap)
            if i > 0 and not logarithm:
                strips.rescale(strip, out + (r - step) * tile.out_gap, factor)
            if 0 <= r < tile.rows:
                source, target = scores + r * tile.gap, out + r * tile.out_gap
                if logarithm:
                    total = strips.log_softmax(strip, source, peak, coldness, target)
                    if present(tile.per_row):
                        store(tile.per_row + r, total, minimum(step, tile.rows - r))
                else:
                    factor = strips.store_terms(strip, source, peak, coldness, target)
            peak = next_peak
        _close_tile(job, plan, tile)


@entry
def run_softmax(team: int, job: Job, logarithm: bool, coldness: float) -> None:
    """out = softmax(scores * coldness); or its logarithm, with per_row = logsumexp(scores)."""
    plan = _plan(team, job, 1)
    _softmax_tiles(team, ceil_div(plan.tiles, plan.task_tiles), job, plan, logarithm, coldness)
    release(plan.scratch)


@parallel
def _cross_entropy_tiles(
    task: int, worker: int, job: Job, plan: Plan, targets: Targets, scale: float
) -> None:
    buffer, every_row = plan.scratch + worker * plan.worker_size, Order(as_indices(0), job.rows, False)
    weights = buffer + (plan.worker_size - 2 * round_up(plan.tile_rows, 32))
    labels = as_labels(weights + round_up(plan.tile_rows, 32))
    for number in range(task * plan.task_tiles, minimum((task + 1) * plan.task_tiles, plan.tiles)):
        tile = _open_tile(job, plan, number, buffer)
        gather_targets(targets, every_row, tile.first, tile.rows, labels, doubled(weights))
        soft_tile = buffer + plan.tile_size
        if present(targets.soft.data) and not plan.along:
            spare = soft_tile + plan.tile_size
            gather_soft_targets(targets, every_row, tile.first, tile.rows, spare, soft_tile, plan.tile_rows)
        for i in range(ceil_div(tile.rows, tile.strip_rows)):
            r, soft = i * tile.strip_rows, null(buffer)
            scores, out = doubled(tile.scores + r * tile.gap), doubled(tile.out + r * tile.out_gap)
            if plan.along:
                label, weight = splat(lane_numbers(scores), labels[r]), splat(scores, weights[r])
                if present(targets.soft.data):
                    pack_rows(targets.soft, every_row, tile.first + r, 1, soft, buffer, 0)
                    soft = buffer
            else:
                label, weight = load_beside(scores, labels + r), load(doubled(weights + r))
                if present(targets.soft.data):
                    soft = soft_tile + r
            wanted = StripTargets(label, doubled(soft), weight, targets.smoothing)
            loss = strips.cross_entropy(tile.strip, scores, wanted, scale, splat(scores, 0.0), out)
            if present(tile.per_row):
                store(tile.per_row + r, loss, minimum(tile.strip_rows, tile.rows - r))
        _close_tile(job, plan, tile)


@entry
def run_cross_entropy(team: int, job: Job, targets: Targets, scale: float) -> None:
    """per_row = each row's weighted loss; out = scale times its gradient. There is one plane."""
    plan = _plan(team, job, 3 if present(targets.soft.data) else 1)
    _cross_entropy_tiles(team, ceil_div(plan.tiles, plan.task_tiles), job, plan, targets, scale)
    release(plan.scratch)
