"""The threaded pass that turns rows into scores, probabilities or classes."""

from typing import NamedTuple

from fastsoftmax.kernels.dense import look_ahead
from fastsoftmax.kernels.losses import best_class
from fastsoftmax.kernels.machine.compiler import Floats, Labels, entry
from fastsoftmax.kernels.machine.pool import parallel, team_size
from fastsoftmax.kernels.machine.vectors import (
    allocate,
    as_doubles,
    ceil_div,
    clear,
    lanes,
    minimum,
    null,
    present,
    release,
    store,
)
from fastsoftmax.kernels.packing import copy_block
from fastsoftmax.kernels.rows import Rows
from fastsoftmax.kernels.strips import Form, across_rows, in_place, masses_in, normalise
from fastsoftmax.kernels.tiles import FLAWS, Tiling, plan_tiles, score_tile, tile_at

SCORES, PROBABILITIES, LOG_PROBABILITIES = 0, 1, 2
# Room for a worker's tally, in elements of either dtype.
_TALLY_ROOM = 16


class Request(NamedTuple):
    """Outputs have a row for each position from `first` to `end`. One of them is null."""

    first: int
    end: int
    parameters: Floats
    form: int
    out: Floats
    best: Labels


@parallel
def _predict_tiles(
    task: int, worker: int, rows: Rows, job: Request, tiling: Tiling, task_rows: int, scratch: Floats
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
        score_tile(rows, tiling, tile, job.parameters, 1.0, as_doubles(own), ahead)
        strips, nothing = across_rows(kept, tile.rows, classes, pitch), null(kept)
        if present(job.best):
            for v in range(ceil_div(tile.rows, width)):
                r = v * width
                store(job.best + done + r, best_class(strips, tile.by_class + r), tile.rows - r)
        elif job.form != SCORES:
            form = Form(job.form == LOG_PROBABILITIES, 1.0, 0.0, nothing, False)
            normalise(strips, in_place(tile.by_class, True), form, masses_in(nothing, 0))
        if present(job.out):
            copy_block(tile.by_class, 1, pitch, job.out + done * classes, classes, 1, tile.rows, classes)


@entry
def run_prediction(team: int, rows: Rows, job: Request) -> float:
    """Fill the request's output, for at least one row. Return NaN if some scores are not finite."""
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
