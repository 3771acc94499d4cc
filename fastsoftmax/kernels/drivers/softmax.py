"""Threaded drivers for the kernels that treat each row of scores alone."""

from typing import NamedTuple

from fastsoftmax.kernels.micro.cross_entropy import ROW_STATS, LossOptions, cross_entropy, stats_in
from fastsoftmax.kernels.micro.masks import Mask, locate_rows, mask_by_class
from fastsoftmax.kernels.micro.packing import copy_block, gather_by_class, gather_targets, pack_rows
from fastsoftmax.kernels.micro.softmax import SoftmaxOptions, softmax_options
from fastsoftmax.kernels.micro.softmax_backward import Operands, backward_strip
from fastsoftmax.kernels.micro.softmax_block import Buffers, Masking, no_masking, normalisers_in, softmax
from fastsoftmax.kernels.micro.strips import Matrix, Strips, across_rows, along_rows
from fastsoftmax.kernels.operands.matrices import Order
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import Floats, entry, inlined, serial
from fastsoftmax.kernels.runtime.pointers import address, as_indices, null, present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    distance,
    itemsize,
    lanes,
    maximum,
    minimum,
    release,
    round_up,
)

# Rows shorter than this many vectors go through a transposed tile, one row in each lane.
WIDE_VECTORS = 3
# A tile that is walked more than once stays in the first-level cache, unless its rows lie across memory and
# need long runs.
TILE_BYTES, STRIDED_TILE_BYTES = 12 << 10, 768 << 10
MOST_TILE_ROWS = 256
TASK_ELEMENTS = 8 * costs.THREAD_WORK // costs.EXP_WORK
# A result this large would not stay in the cache, so rows of some length are written past it.
STREAMED_BYTES, STREAMED_ROW_BYTES = 8 << 20, 256
PREFETCH_BYTES = 2048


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
    streaming: bool
    tile_rows: int
    tiles: int
    task_tiles: int
    stats_pitch: int  # sizes are in elements
    buffer_size: int
    worker_size: int
    scratch: Floats  # for each worker, its numbers for each row, and then the buffers


class ScoreTile(NamedTuple):
    """Some rows of one plane."""

    first: int  # counted through all the planes
    strips: Strips
    buffers: Buffers
    per_row: Floats
    destination: Floats  # of a transposed tile's result


@inlined
def _repays_streaming(job: Job) -> bool:
    out, row_bytes = job.out, job.classes * itemsize(job.out.data)
    apart = present(out.data) and address(out.data) != address(job.scores.data)
    large = row_bytes >= STREAMED_ROW_BYTES and job.planes * job.rows * row_bytes >= STREAMED_BYTES
    return apart and large and out.row_step == job.classes


@serial
def _plan(team: int, job: Job, buffers: int, once: bool, other_step: int) -> Plan:
    """Cut the rows into tiles, and allocate scratch memory. `once` says that a tile is walked only once.

    `other_step` is the class step of a second input, or 1.
    """
    like, width, threads = job.scores.data, lanes(job.scores.data), team_size(team)
    contiguous = job.scores.class_step == other_step == 1 and (
        job.out.class_step == 1 or not present(job.out.data)
    )
    along = contiguous and (job.classes >= WIDE_VECTORS * width or job.rows < 3)
    shares = 4 * threads if threads > 1 else 1
    fitting = (TILE_BYTES if contiguous else STRIDED_TILE_BYTES) // (job.classes * itemsize(like))
    rows = MOST_TILE_ROWS if along and once else minimum(fitting, MOST_TILE_ROWS)
    if along:
        rows = maximum(minimum(rows, ceil_div(job.rows, shares)), 1)
        buffer_rows = along_rows(like, rows, job.classes).band_rows if once else rows
    else:
        rows = minimum(rows // width, ceil_div(job.rows, ceil_div(threads, job.planes) * width)) * width
        if rows >= 64 and rows % 32 == 0:  # or the classes' lines would crowd into a few cache sets
            rows -= 16
        rows = buffer_rows = maximum(rows, width)
    tiles, streaming = job.planes * ceil_div(job.rows, rows), along and once and _repays_streaming(job)
    task_tiles = minimum(ceil_div(TASK_ELEMENTS, rows * job.classes), ceil_div(tiles, shares))
    stats_pitch = round_up(rows, width) + width
    buffer_size = buffer_rows * round_up(job.classes, width) + 2 * width  # as `Buffers.staging` needs
    worker_size = ROW_STATS * stats_pitch + buffers * buffer_size
    scratch = allocate(like, minimum(threads, tiles) * worker_size)
    return Plan(along, streaming, rows, tiles, task_tiles, stats_pitch, buffer_size, worker_size, scratch)


@inlined
def _open_tile(job: Job, plan: Plan, along: bool, number: int, buffer: Floats, masking: Masking) -> ScoreTile:
    per_plane = ceil_div(job.rows, plan.tile_rows)
    plane, first = number // per_plane, number % per_plane * plan.tile_rows
    count, z, out, per_row = minimum(plan.tile_rows, job.rows - first), job.scores, job.out, job.per_row
    scores = z.data + plane * z.plane_step + first * z.row_step
    destination = out.data + plane * out.plane_step + first * out.row_step if present(out.data) else out.data
    first += plane * job.rows
    if present(per_row):
        per_row += first
    mask, starts, _ = masking
    if present(mask.flags):
        locate_rows(mask, first, count, starts)
    if along:
        strips, lead = along_rows(buffer, count, job.classes), PREFETCH_BYTES // itemsize(buffer)
        source = Matrix(scores, z.row_step, strips.band_rows * z.row_step + lead)
        buffers = Buffers(
            source, Matrix(destination, out.row_step, lead), buffer + lanes(buffer), plan.streaming, masking
        )
        return ScoreTile(first, strips, buffers, per_row, null(buffer))
    if count % lanes(buffer):  # stale lanes could hold subnormal numbers, which are slow
        clear(buffer, job.classes * plan.tile_rows)
    copy_block(scores, z.row_step, z.class_step, buffer, 1, plan.tile_rows, count, job.classes)
    if present(mask.flags):
        mask_by_class(mask, starts, count, job.classes, buffer, plan.tile_rows)
    # The strips walk the buffer once. At fixed distances they walk the next tile, and its result.
    ahead = distance(buffer, scores + plan.tile_rows * z.row_step) if z.class_step == 1 else 0
    out_ahead = distance(buffer, destination + plan.tile_rows * out.row_step) if out.class_step == 1 else 0
    result = Matrix(buffer if present(destination) else destination, 1, out_ahead)
    buffers = Buffers(Matrix(buffer, 1, ahead), result, null(buffer), False, no_masking(buffer))
    return ScoreTile(
        first, across_rows(buffer, count, job.classes, plan.tile_rows), buffers, per_row, destination
    )


@inlined
def _close_tile(job: Job, tile: ScoreTile, per_row: Floats) -> None:
    strips, (_, _, down, across) = tile.strips, job.out
    if present(tile.destination):
        result = tile.buffers.out.data
        copy_block(result, 1, strips.step, tile.destination, down, across, strips.rows, strips.classes)
    if present(tile.per_row):
        copy_block(per_row, 0, 1, tile.per_row, 0, 1, 1, strips.rows)


@inlined
def _softmax_tile(
    job: Job, plan: Plan, along: bool, number: int, own: Floats, mask: Mask, options: SoftmaxOptions
) -> None:
    buffer = own + ROW_STATS * plan.stats_pitch
    starts = as_indices(buffer + -2 * plan.stats_pitch)  # the normalisers leave these stats unused
    tile = _open_tile(job, plan, along, number, buffer, Masking(mask, starts, buffer + plan.buffer_size))
    normalisers = normalisers_in(own if present(job.per_row) else null(own), plan.stats_pitch)
    softmax(tile.strips, tile.buffers, options, normalisers, present(job.per_row))
    _close_tile(job, tile, normalisers.totals)


@parallel
def _softmax_tiles(
    task: int, worker: int, job: Job, plan: Plan, mask: Mask, logarithm: bool, temperature: float
) -> None:
    own = plan.scratch + worker * plan.worker_size
    options = softmax_options(own, logarithm, temperature)
    for number in range(task * plan.task_tiles, minimum((task + 1) * plan.task_tiles, plan.tiles)):
        if plan.along:  # with a constant, each direction gets its own code, which is a fifth faster
            _softmax_tile(job, plan, True, number, own, mask, options)
        else:
            _softmax_tile(job, plan, False, number, own, mask, options)


@entry
def run_softmax(team: int, job: Job, mask: Mask, logarithm: bool, temperature: float) -> None:
    """out = softmax(scores / temperature); or its logarithm, with per_row = logsumexp(scores)."""
    plan = _plan(team, job, 2 if present(mask.flags) else 1, True, mask.class_step)
    _softmax_tiles(team, ceil_div(plan.tiles, plan.task_tiles), job, plan, mask, logarithm, temperature)
    release(plan.scratch)


@inlined
def _cross_entropy_tile(
    job: Job, plan: Plan, along: bool, number: int, own: Floats, targets: Targets, options: LossOptions
) -> None:
    stats, buffer = stats_in(own, plan.stats_pitch), own + ROW_STATS * plan.stats_pitch
    tile = _open_tile(job, plan, along, number, buffer, no_masking(own))
    every_row = Order(as_indices(0), job.planes * job.rows, False)
    first, count, gap = tile.first, tile.strips.rows, round_up(job.classes, lanes(own)) if along else 1
    soft = buffer + plan.buffer_size if present(targets.soft.data) else null(own)
    gather_targets(targets, every_row, first, count, stats.labels, stats.weights)
    if present(soft) and along:
        pack_rows(targets.soft, every_row, first, count, null(own), soft, gap)
    elif present(soft):
        gather_by_class(targets.soft, every_row, first, count, soft + plan.buffer_size, soft, plan.tile_rows)
    _, smoothing, class_weights, scale, flush = options
    cross_entropy(
        tile.strips,
        tile.buffers,
        LossOptions(Matrix(soft, gap, 0), smoothing, class_weights, scale, flush),
        stats,
    )
    _close_tile(job, tile, stats.losses)


@parallel
def _cross_entropy_tiles(
    task: int, worker: int, job: Job, plan: Plan, targets: Targets, options: LossOptions
) -> None:
    own = plan.scratch + worker * plan.worker_size
    for number in range(task * plan.task_tiles, minimum((task + 1) * plan.task_tiles, plan.tiles)):
        if plan.along:
            _cross_entropy_tile(job, plan, True, number, own, targets, options)
        else:
            _cross_entropy_tile(job, plan, False, number, own, targets, options)


@entry
def run_cross_entropy(
    team: int, job: Job, targets: Targets, class_weights: Floats, scale: float, flush: bool
) -> None:
    """per_row = each row's weighted loss; out = scale times its gradient.

    `class_weights` is null for plain labels. With `flush`, negligible probabilities count as 0 in `out`.
    """
    soft = present(targets.soft.data)
    plan = _plan(team, job, 3 if soft else 1, not (soft or targets.smoothing), 1)
    options = LossOptions(Matrix(null(class_weights), 0, 0), targets.smoothing, class_weights, scale, flush)
    _cross_entropy_tiles(team, ceil_div(plan.tiles, plan.task_tiles), job, plan, targets, options)
    release(plan.scratch)


@inlined
def _from_row(matrix: Matrix, r: int) -> Matrix:
    return Matrix(matrix.data + r * matrix.gap, matrix.gap, matrix.ahead)


@inlined
def _backward_tile(job: Job, gradient: Stack, plan: Plan, along: bool, number: int, buffer: Floats) -> None:
    other = Job(gradient, job.out, job.per_row, job.planes, job.rows, job.classes)
    tile = _open_tile(job, plan, along, number, buffer, no_masking(buffer))
    slopes = _open_tile(
        other, plan, along, number, buffer + plan.buffer_size, no_masking(buffer)
    ).buffers.scores
    strips, p, out = tile.strips, tile.buffers.scores, tile.buffers.out
    for r in range(0, strips.rows, strips.strip_rows):
        backward_strip(strips, Operands(_from_row(p, r), _from_row(slopes, r), _from_row(out, r)))
    _close_tile(job, tile, buffer)


@parallel
def _backward_tiles(task: int, worker: int, job: Job, gradient: Stack, plan: Plan) -> None:
    buffer = plan.scratch + worker * plan.worker_size
    for number in range(task * plan.task_tiles, minimum((task + 1) * plan.task_tiles, plan.tiles)):
        if plan.along:
            _backward_tile(job, gradient, plan, True, number, buffer)
        else:
            _backward_tile(job, gradient, plan, False, number, buffer)


@entry
def run_softmax_backward(team: int, job: Job, gradient: Stack) -> None:
    """out = the gradient in the scores, from that in their softmax, which is job.scores."""
    plan = _plan(team, job, 2, True, gradient.class_step)
    _backward_tiles(team, ceil_div(plan.tiles, plan.task_tiles), job, gradient, plan)
    release(plan.scratch)
