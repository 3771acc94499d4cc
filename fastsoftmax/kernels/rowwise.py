"""Threaded drivers for the kernels that treat each row of scores alone."""

from typing import NamedTuple

from fastsoftmax.kernels.losses import SHEET_COLUMNS, Wanted, cross_entropy, sheet_in
from fastsoftmax.kernels.machine import policy
from fastsoftmax.kernels.machine.compiler import Floats, entry, inlined, serial
from fastsoftmax.kernels.machine.elementary import inverse_error
from fastsoftmax.kernels.machine.pool import parallel, team_size
from fastsoftmax.kernels.machine.vectors import (
    address,
    allocate,
    as_indices,
    ceil_div,
    clear,
    distance,
    itemsize,
    lanes,
    maximum,
    minimum,
    null,
    present,
    release,
    round_up,
)
from fastsoftmax.kernels.packing import Order, copy_block, pack_rows
from fastsoftmax.kernels.strips import (
    Form,
    Matrix,
    Route,
    Strips,
    across_rows,
    along_rows,
    masses_in,
    normalise,
)
from fastsoftmax.kernels.targets import Targets, gather_soft_targets, gather_targets

# Rows shorter than this many vectors go through a transposed tile, one row in each lane.
WIDE_VECTORS = 3
# A tile that is walked more than once stays in the first-level cache, unless its rows lie across memory and
# need long runs.
TILE_BYTES, STRIDED_TILE_BYTES = 12 << 10, 768 << 10
MOST_TILE_ROWS = 256
TASK_ELEMENTS = 8 * policy.THREAD_WORK // policy.EXP_WORK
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
    sheet_pitch: int  # sizes are in elements
    buffer_size: int
    worker_size: int
    scratch: Floats  # for each worker, a sheet and then the buffers


class Tile(NamedTuple):
    """Some rows of one plane."""

    first: int
    strips: Strips
    route: Route
    per_row: Floats
    destination: Floats  # of a transposed tile's result


@inlined
def _repays_streaming(job: Job) -> bool:
    out, row_bytes = job.out, job.classes * itemsize(job.out.data)
    apart = present(out.data) and address(out.data) != address(job.scores.data)
    large = row_bytes >= STREAMED_ROW_BYTES and job.planes * job.rows * row_bytes >= STREAMED_BYTES
    return apart and large and out.row_step == job.classes


@serial
def _plan(team: int, job: Job, buffers: int, once: bool) -> Plan:
    """Cut the rows into tiles, and allocate scratch memory. `once` says that a tile is walked only once."""
    like, width, threads = job.scores.data, lanes(job.scores.data), team_size(team)
    contiguous = job.scores.class_step == 1 and (job.out.class_step == 1 or not present(job.out.data))
    along = contiguous and (job.classes >= WIDE_VECTORS * width or job.rows < 3)
    shares = 4 * threads if threads > 1 else 1
    fitting = (TILE_BYTES if contiguous else STRIDED_TILE_BYTES) // (job.classes * itemsize(like))
    rows = MOST_TILE_ROWS if along and once else minimum(fitting, MOST_TILE_ROWS)
    if along:
        rows = maximum(minimum(rows, ceil_div(job.rows, shares)), 1)
        buffer_rows = along_rows(like, rows, job.classes).band_rows if once else rows
    else:
        rows = minimum(rows // width, ceil_div(job.rows, ceil_div(threads, job.planes) * width)) * width
        rows = buffer_rows = maximum(rows, width)
    tiles, streaming = job.planes * ceil_div(job.rows, rows), along and once and _repays_streaming(job)
    task_tiles = minimum(ceil_div(TASK_ELEMENTS, rows * job.classes), ceil_div(tiles, shares))
    sheet_pitch = round_up(rows, width) + width
    buffer_size = buffer_rows * round_up(job.classes, width) + 2 * width  # as `Route.staging` needs
    worker_size = SHEET_COLUMNS * sheet_pitch + buffers * buffer_size
    scratch = allocate(like, minimum(threads, tiles) * worker_size)
    return Plan(along, streaming, rows, tiles, task_tiles, sheet_pitch, buffer_size, worker_size, scratch)


@inlined
def _open_tile(job: Job, plan: Plan, along: bool, number: int, buffer: Floats) -> Tile:
    per_plane = ceil_div(job.rows, plan.tile_rows)
    plane, first = number // per_plane, number % per_plane * plan.tile_rows
    count, z, out, per_row = minimum(plan.tile_rows, job.rows - first), job.scores, job.out, job.per_row
    scores = z.data + plane * z.plane_step + first * z.row_step
    destination = out.data + plane * out.plane_step + first * out.row_step if present(out.data) else out.data
    if present(per_row):
        per_row += plane * job.rows + first
    if along:
        strips, lead = along_rows(buffer, count, job.classes), PREFETCH_BYTES // itemsize(buffer)
        source = Matrix(scores, z.row_step, strips.band_rows * z.row_step + lead)
        route = Route(source, Matrix(destination, out.row_step, lead), buffer + lanes(buffer), plan.streaming)
        return Tile(first, strips, route, per_row, null(buffer))
    if count % lanes(buffer):  # stale lanes could hold subnormal numbers, which are slow
        clear(buffer, job.classes * plan.tile_rows)
    copy_block(scores, z.row_step, z.class_step, buffer, 1, plan.tile_rows, count, job.classes)
    # The strips walk the buffer once. At fixed distances they walk the next tile, and its result.
    ahead = distance(buffer, scores + plan.tile_rows * z.row_step) if z.class_step == 1 else 0
    out_ahead = distance(buffer, destination + plan.tile_rows * out.row_step) if out.class_step == 1 else 0
    result = Matrix(buffer if present(destination) else destination, 1, out_ahead)
    route = Route(Matrix(buffer, 1, ahead), result, null(buffer), False)
    return Tile(first, across_rows(buffer, count, job.classes, plan.tile_rows), route, per_row, destination)


@inlined
def _close_tile(job: Job, tile: Tile, per_row: Floats) -> None:
    strips, (_, _, down, across) = tile.strips, job.out
    if present(tile.destination):
        result = tile.route.out.data
        copy_block(result, 1, strips.step, tile.destination, down, across, strips.rows, strips.classes)
    if present(tile.per_row):
        copy_block(per_row, 0, 1, tile.per_row, 0, 1, 1, strips.rows)


@inlined
def _softmax_tile(job: Job, plan: Plan, along: bool, number: int, own: Floats, form: Form) -> None:
    tile = _open_tile(job, plan, along, number, own + SHEET_COLUMNS * plan.sheet_pitch)
    masses = masses_in(own if present(job.per_row) else null(own), plan.sheet_pitch)
    normalise(tile.strips, tile.route, form, masses)
    _close_tile(job, tile, masses.totals)


@parallel
def _softmax_tiles(task: int, worker: int, job: Job, plan: Plan, logarithm: bool, temperature: float) -> None:
    own, coldness = plan.scratch + worker * plan.worker_size, 1 / temperature
    form = Form(logarithm, coldness, inverse_error(temperature, coldness), null(own), False)
    for number in range(task * plan.task_tiles, minimum((task + 1) * plan.task_tiles, plan.tiles)):
        if plan.along:  # with a constant, each direction gets its own code, which is a fifth faster
            _softmax_tile(job, plan, True, number, own, form)
        else:
            _softmax_tile(job, plan, False, number, own, form)


@entry
def run_softmax(team: int, job: Job, logarithm: bool, temperature: float) -> None:
    """out = softmax(scores / temperature); or its logarithm, with per_row = logsumexp(scores)."""
    plan = _plan(team, job, 1, True)
    _softmax_tiles(team, ceil_div(plan.tiles, plan.task_tiles), job, plan, logarithm, temperature)
    release(plan.scratch)


@inlined
def _cross_entropy_tile(
    job: Job, plan: Plan, along: bool, number: int, own: Floats, targets: Targets, scale: float, flush: bool
) -> None:
    sheet, buffer = sheet_in(own, plan.sheet_pitch), own + SHEET_COLUMNS * plan.sheet_pitch
    tile, every_row = _open_tile(job, plan, along, number, buffer), Order(as_indices(0), job.rows, False)
    first, count, gap = tile.first, tile.strips.rows, round_up(job.classes, lanes(own)) if along else 1
    soft = buffer + plan.buffer_size if present(targets.soft.data) else null(own)
    gather_targets(targets, every_row, first, count, sheet.labels, sheet.weights)
    if present(soft) and along:
        pack_rows(targets.soft, every_row, first, count, null(own), soft, gap)
    elif present(soft):
        gather_soft_targets(targets, every_row, first, count, soft + plan.buffer_size, soft, plan.tile_rows)
    cross_entropy(
        tile.strips, tile.route, Wanted(Matrix(soft, gap, 0), targets.smoothing, scale, flush), sheet
    )
    _close_tile(job, tile, sheet.losses)


@parallel
def _cross_entropy_tiles(
    task: int, worker: int, job: Job, plan: Plan, targets: Targets, scale: float, flush: bool
) -> None:
    own = plan.scratch + worker * plan.worker_size
    for number in range(task * plan.task_tiles, minimum((task + 1) * plan.task_tiles, plan.tiles)):
        if plan.along:
            _cross_entropy_tile(job, plan, True, number, own, targets, scale, flush)
        else:
            _cross_entropy_tile(job, plan, False, number, own, targets, scale, flush)


@entry
def run_cross_entropy(team: int, job: Job, targets: Targets, scale: float, flush: bool) -> None:
    """per_row = each row's weighted loss; out = scale times its gradient. There is one plane.

    With `flush`, negligible probabilities count as 0 in the gradient.
    """
    soft = present(targets.soft.data)
    plan = _plan(team, job, 3 if soft else 1, not (soft or targets.smoothing))
    _cross_entropy_tiles(team, ceil_div(plan.tiles, plan.task_tiles), job, plan, targets, scale, flush)
    release(plan.scratch)
