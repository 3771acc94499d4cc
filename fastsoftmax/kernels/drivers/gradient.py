"""The threaded pass that sums loss and gradient over rows, reading X once.

A small gradient is cut by rows: each task takes its rows from scores to gradient, tile by tile, into a
slot of its own. A large one is cut by entries: the threads find the residuals of a block of rows, and
then each adds the whole block into the entries that it owns. Either way the cuts that affect rounding
depend on the shape alone, and slots are added in order, in float64.
"""

from typing import NamedTuple

from fastsoftmax.kernels.drivers.dealing import OWNERS_PER_THREAD, Dealt, deal, repays_dealing, run_at
from fastsoftmax.kernels.micro.clipping import Clipping, is_wanted, no_clipping
from fastsoftmax.kernels.micro.dense_products import Ahead, look_ahead
from fastsoftmax.kernels.micro.row_gradients import clip_tile, with_room_for_grad_x, write_grad_x
from fastsoftmax.kernels.micro.sparse_products import add_to_bias, count_owners
from fastsoftmax.kernels.micro.tiles import (
    TALLY_SIZE,
    Residuals,
    Scales,
    Tiling,
    accumulate_tile,
    count_parts,
    is_sparse_line,
    loss_and_residuals,
    no_residuals,
    plan_tiles,
    residual_changes,
    score_tile,
    tile_at,
    turn_residuals,
    use_stored_residuals,
)
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, inlined, serial, shared_entry
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_doubles, null, pointer_like, present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.scattered_lines import add_to_lines
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    itemsize,
    lanes,
    load,
    load_beside,
    maximum,
    minimum,
    release,
    round_up,
    splat,
    store,
    widen,
)

# A gradient up to this size shares the second-level cache with the weights and a tile.
SMALL_GRADIENT_BYTES = 256 << 10
# The most dense rows that are summed in the working precision before the sum moves to float64.
SLOT_ROWS = 2048
# The packed rows and residuals of one block, which should stay in the last-level cache.
BLOCK_BYTES = 16 << 20
SPARSE_BLOCK_ROWS = 1 << 16
# A pass is cut into WANTED_TASKS if it has the rows. It gets more, up to MOST_TASKS, while each has enough
# rows to make light of clearing and adding its slot.
WANTED_TASKS, MOST_TASKS, AMPLE_ROWS = 32, 256, 512
# The tasks that each thread gets between two waits.
TASKS_PER_THREAD = 16
SUM_TASK_SIZE = 1 << 13
# A task on one line of weights has so many stored values for each weight, and so many more.
SLOT_VALUES, LEAST_VALUES = 2, 4096


class Workspace(NamedTuple):
    tiling: Tiling
    by_rows: bool  # which of the two cuts
    task_rows: int
    round_tasks: int  # tasks between two waits
    tallies: Doubles  # one for each task of a round
    totals: Doubles  # the gradient so far
    slots: Floats
    kept: Floats  # for each worker if cut by rows; otherwise for each tile of the block
    work: Floats  # for each worker


class Round(NamedTuple):
    """What the tasks between two waits share."""

    first: int
    end: int
    parameters: Floats
    scales: Scales
    gradient: Floats  # null for the loss alone
    step: Floats = None  # with one, the gradient receives the Hessian times this, and nothing is tallied
    residuals: Residuals = Residuals()  # for the gradient in place of p - t
    clipping: Clipping = Clipping()
    grad_x: Floats = None  # contiguous (rows, features), for dense rows


@inlined
def plain_round(first: int, end: int, parameters: Floats, scales: Scales, gradient: Floats) -> Round:
    """Compiled code cannot use the defaults."""
    return Round(
        first,
        end,
        parameters,
        scales,
        gradient,
        null(gradient),
        no_residuals(),
        no_clipping(gradient),
        null(gradient),
    )


@inlined
def _tiles_per_task(rows: Rows, tiling: Tiling, tiles: int, sums: bool) -> int:
    layout, most = rows.layout, SLOT_ROWS // tiling.rows
    least = ceil_div(2 * costs.THREAD_WORK, tiling.rows * (layout.classes * costs.EXP_WORK + 2 * layout.size))
    if sums and is_sparse_line(rows):  # its slot may be long, and must be worth clearing and adding up
        least = ceil_div(tiles * (SLOT_VALUES * layout.size + LEAST_VALUES), maximum(rows.values.rows, 1))
        most = SPARSE_BLOCK_ROWS // tiling.rows
    wanted = maximum(minimum(tiles // WANTED_TASKS, AMPLE_ROWS // tiling.rows), tiles // MOST_TASKS)
    tasks = ceil_div(tiles, minimum(maximum(wanted, least), most))
    return ceil_div(tiles, round_up(tasks, 16 if tasks > 16 else 2) if tasks > 1 else 1)  # to share evenly


@serial
def open_workspace(team: int, rows: Rows, tiling: Tiling, count: int, by_rows: bool, sums: bool) -> Workspace:
    """Scratch memory for passes over at most `count` rows, with room to sum a gradient if `sums`.

    Release its `tallies` when done.
    """
    layout, like, threads = rows.layout, rows.center, team_size(team)
    tiles = maximum(ceil_div(count, tiling.rows), 1)
    if by_rows:
        task_tiles = _tiles_per_task(rows, tiling, tiles, sums)
        most = TASKS_PER_THREAD if layout.size * itemsize(like) <= SMALL_GRADIENT_BYTES or not sums else 1
        round_tasks = minimum(ceil_div(tiles, task_tiles), most * threads)
        slots, kept = round_tasks if sums else 0, minimum(threads, round_tasks)
    else:
        most = (SPARSE_BLOCK_ROWS if layout.sparse else SLOT_ROWS) // tiling.rows
        most = maximum(minimum(BLOCK_BYTES // (tiling.kept_size * itemsize(like)), most), 8)
        task_tiles, round_tasks = 1, ceil_div(tiles, ceil_div(tiles, most))
        slots, kept = 0, round_tasks
    doubles = round_tasks * TALLY_SIZE + (layout.size if sums and tiles > round_tasks * task_tiles else 0)
    floats = slots * layout.size + kept * tiling.kept_size + minimum(threads, round_tasks) * tiling.work_size
    tallies = allocate(as_doubles(like), doubles + ceil_div(floats * itemsize(like), 8))
    slot_memory = pointer_like(like, tallies + doubles)
    kept_memory = slot_memory + slots * layout.size
    return Workspace(
        tiling,
        by_rows,
        task_tiles * tiling.rows,
        round_tasks,
        tallies,
        tallies + round_tasks * TALLY_SIZE,
        slot_memory,
        kept_memory,
        kept_memory + kept * tiling.kept_size,
    )


@inlined
def has_small_gradient(rows: Rows) -> bool:
    return rows.layout.size * itemsize(rows.center) <= SMALL_GRADIENT_BYTES or is_sparse_line(rows)


@parallel
def _row_task(task: int, worker: int, rows: Rows, targets: Targets, space: Workspace, job: Round) -> None:
    """Take one task's rows to residuals, and on into its slot if the pass is cut by rows."""
    tiling, layout, backward = space.tiling, rows.layout, present(job.gradient)
    kept = space.kept + (worker if space.by_rows else task) * tiling.kept_size
    tally, slot = space.tallies + task * TALLY_SIZE, space.slots + task * layout.size
    first = job.first + task * space.task_rows
    end, accumulates = minimum(first + space.task_rows, job.end), backward and space.by_rows
    clips = is_wanted(job.clipping)
    clear(tally, TALLY_SIZE)
    if accumulates:
        clear(slot, layout.size)
    while first < end:
        tile = tile_at(rows, tiling, first, end, kept, space.work + worker * tiling.work_size)
        first += tile.rows
        ahead = look_ahead(rows, first, tile.rows, kept, accumulates)
        ahead = score_tile(
            rows, targets.offsets, tiling, tile, job.parameters, job.scales.weights, tally, ahead
        )
        if present(job.step):
            residual_changes(rows, targets, tiling, tile, job.step, job.scales, tally)
        else:
            loss_and_residuals(rows, targets, tiling, tile, job.scales, backward or clips, tally)
        if clips:
            clip_tile(rows, tiling, tile, job.clipping)
        if present(job.residuals.matrix.data):
            use_stored_residuals(rows, targets, tiling, tile, job.residuals, job.scales.residuals, tally)
        if present(job.grad_x):
            write_grad_x(rows, tiling, tile, job.parameters, job.grad_x)
        if backward:
            turn_residuals(rows, tiling, tile)
        if accumulates:
            accumulate_tile(rows, tiling, tile, 0, 1, job.scales.bias, slot, ahead)


@parallel
def _entry_task(part: int, worker: int, parts: int, rows: Rows, space: Workspace, job: Round) -> None:
    """Add every tile of the block into one part of the gradient."""
    tiling, nothing = space.tiling, Ahead(as_bytes(space.tallies), 0)
    for i in range(ceil_div(job.end - job.first, tiling.rows)):
        kept = space.kept + i * tiling.kept_size
        tile = tile_at(rows, tiling, job.first + i * tiling.rows, job.end, kept, space.work)
        accumulate_tile(rows, tiling, tile, part, parts, job.scales.bias, job.gradient, nothing)


@parallel
def _dealt_task(
    task: int, worker: int, rows: Rows, space: Workspace, job: Round, dealt: Dealt, bias: float
) -> None:
    """The first adds the whole block into the bias, times a scale. Each other adds one owner's values."""
    tiling, place, end = space.tiling, dealt.starts[maximum(task - 1, 0)], dealt.starts[task]
    if not task:
        for i in range(ceil_div(job.end - job.first, tiling.rows)):
            count = minimum(tiling.rows, job.end - job.first - i * tiling.rows)
            add_to_bias(
                rows.layout, count, space.kept + i * tiling.kept_size, tiling.row_pitch, bias, job.gradient
            )
    while place < end:
        run = run_at(dealt, place, end)
        residuals = space.kept + (dealt.positions[place] - job.first) * tiling.row_pitch
        add_to_lines(run, job.gradient, rows.layout.pitch, rows.layout.classes, residuals)
        place += run.length


@parallel
def _sum_task(
    task: int, worker: int, size: int, slots: Floats, count: int, before: Doubles, after: Doubles, out: Floats
) -> None:
    """Add slots, in order, to the totals before. Store them as the totals after and clear out; or, in out."""
    for v in range(minimum(SUM_TASK_SIZE, size - task * SUM_TASK_SIZE) // lanes(out)):
        j, zero = task * SUM_TASK_SIZE + v * lanes(out), splat(out, 0.0)
        total = load_beside(out, before + j) if present(before) else widen(zero)
        for slot in range(count):
            total += widen(load(slots + slot * size + j))
        if present(after):
            store(after + j, total)
        store(out + j, widen(zero) if present(after) else total)


@serial
def add_round(team: int, rows: Rows, targets: Targets, space: Workspace, job: Round, tally: Doubles) -> int:
    """Do the rows of one round, and return how many tasks that took.

    If the pass is cut by entries, this adds into job.gradient, which may be the parameters themselves.
    """
    tasks = ceil_div(job.end - job.first, space.task_rows)
    _row_task(team, tasks, rows, targets, space, job)
    for i in range(tasks * TALLY_SIZE):
        tally[i % TALLY_SIZE] += space.tallies[i]
    if not present(job.gradient) or space.by_rows:
        return tasks
    if repays_dealing(team, rows, job.end - job.first):
        first, owners = job.first, count_owners(OWNERS_PER_THREAD * team_size(team))
        while first < job.end:
            dealt = deal(team, rows, first, job.end, owners)
            _dealt_task(team, owners + 1, rows, space, job, dealt, job.scales.bias * (first == job.first))
            first = dealt.end
            release(dealt.columns)
    else:
        parts = count_parts(rows.layout, team_size(team), job.gradient)
        _entry_task(team, parts, parts, rows, space, job)
    return tasks


@serial
def sweep(team: int, rows: Rows, targets: Targets, space: Workspace, job: Round, tally: Doubles) -> None:
    """Add the rows' loss and errors to the tally, and overwrite job.gradient with their gradient."""
    size, out, first, nothing = rows.layout.size, job.gradient, job.first, null(space.totals)
    pieces = ceil_div(size, SUM_TASK_SIZE)
    if present(out) and not space.by_rows:
        _sum_task(team, pieces, size, out, 0, nothing, nothing, out)
    while first < job.end:
        end = minimum(first + space.round_tasks * space.task_rows, job.end)
        part = Round(
            first, end, job.parameters, job.scales, out, job.step, job.residuals, job.clipping, job.grad_x
        )
        tasks = add_round(team, rows, targets, space, part, tally)
        before = space.totals if first > job.first else nothing
        after = space.totals if end < job.end else nothing
        if present(out) and (space.by_rows or present(before) or present(after)):
            slots, count = (space.slots, tasks) if space.by_rows else (out, 1)
            _sum_task(team, pieces, size, slots, count, before, after, out)
        first = end


@shared_entry
def run_pass(team: int, rows: Rows, targets: Targets, job: Round, tally: Doubles) -> None:
    """One sweep, over at least one row."""
    by_rows = has_small_gradient(rows) or not present(job.gradient)
    spare = present(targets.soft.data) or present(job.step) or present(job.residuals.matrix.data)
    tiling = plan_tiles(rows.layout, job.end - job.first, spare, job.parameters)
    if present(job.grad_x):
        tiling = with_room_for_grad_x(rows.layout, tiling)
    space = open_workspace(team, rows, tiling, job.end - job.first, by_rows, present(job.gradient))
    sweep(team, rows, targets, space, job, tally)
    release(space.tallies)
