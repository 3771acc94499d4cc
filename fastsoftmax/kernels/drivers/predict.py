"""The threaded pass that turns rows into scores, probabilities or classes."""

from typing import NamedTuple

from fastsoftmax.kernels.micro.cross_entropy import best_class
from fastsoftmax.kernels.micro.dense_products import look_ahead
from fastsoftmax.kernels.micro.packing import copy_block
from fastsoftmax.kernels.micro.softmax import SoftmaxOptions
from fastsoftmax.kernels.micro.softmax_block import in_place, normalisers_in, softmax
from fastsoftmax.kernels.micro.strips import across_rows
from fastsoftmax.kernels.micro.tiles import FLAWS, Tiling, plan_tiles, score_tile, tile_at
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, Labels, entry
from fastsoftmax.kernels.runtime.pointers import as_doubles, null, present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.vectors import allocate, ceil_div, clear, lanes, minimum, release, store

SCORES, PROBABILITIES, LOG_PROBABILITIES = 0, 1, 2
# Room for a worker's tally, in elements of either dtype.
_TALLY_ROOM = 16


class Prediction(NamedTuple):
    """Outputs have a row for each position from `first` to `end`. One of them is null."""

    first: int
    end: int
    parameters: Floats
    form: int
    out: Floats
    best: Labels
    offsets: Doubles


@parallel
def _predict_tiles(
    task: int, worker: int, rows: Rows, job: Prediction, tiling: Tiling, task_rows: int, scratch: Floats
) -> None:
    classes, pitch, width = rows.layout.classes, tiling.class_pitch, lanes(scratch)
    own = scratch + worker * (_TALLY_ROOM + tiling.kept_size + tiling.work_size)
    kept = own + _TALLY_ROOM
    first = job.first + task * task_rows
    end = minimum(first + task_rows, job.end)
    while first < end:
        tile = tile_at(rows, tiling, first, end, kept, kept + tiling.kept_size)
        done, first = first - job.first, first + tile.rows
        ahead = look_ahead(rows, first, tile.rows, kept, False)
        score_tile(rows, job.offsets, tiling, tile, job.parameters, 1.0, as_doubles(own), ahead)
        strips, nothing = across_rows(kept, tile.rows, classes, pitch), null(kept)
        if present(job.best):
            for v in range(ceil_div(tile.rows, width)):
                r = v * width
                store(job.best + done + r, best_class(strips, tile.by_class + r), tile.rows - r)
        elif job.form != SCORES:
            options = SoftmaxOptions(job.form == LOG_PROBABILITIES, 1.0, 0.0, nothing, False)
            softmax(strips, in_place(tile.by_class, True), options, normalisers_in(nothing, 0), False)
        if present(job.out):
            copy_block(tile.by_class, 1, pitch, job.out + done * classes, classes, 1, tile.rows, classes)


@entry
def run_prediction(team: int, rows: Rows, job: Prediction) -> float:
    """Fill the prediction's output, for at least one row. Return NaN if some scores are not finite."""
    count = job.end - job.first
    tiling = plan_tiles(rows.layout, count, False, job.parameters)
    task_rows = ceil_div(ceil_div(count, tiling.rows), 16 * team_size(team)) * tiling.rows
    size = _TALLY_ROOM + tiling.kept_size + tiling.work_size
    scratch, flaws = allocate(job.parameters, team_size(team) * size), 0.0
    for worker in range(team_size(team)):
        clear(scratch + worker * size, _TALLY_ROOM)
    _predict_tiles(team, ceil_div(count, task_rows), rows, job, tiling, task_rows, scratch)
    for worker in range(team_size(team)):
        flaws += as_doubles(scratch + worker * size)[FLAWS]
    release(scratch)
    return flaws
