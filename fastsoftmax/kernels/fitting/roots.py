"""The curvature of rows, by pairs of classes.

A row's Hessian in its scores is the sum over pairs of p[c] p[k] (e[c] - e[k])(e[c] - e[k])ᵀ. Nothing cancels
in that form, and most pairs are negligible.
"""

from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels.micro.curvature import cushioned_odds
from fastsoftmax.kernels.micro.dense_products import look_ahead
from fastsoftmax.kernels.micro.packing import gather_targets
from fastsoftmax.kernels.micro.tiles import Tiling, plan_tiles, score_tile, tile_at
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.compiler import Floats, Vector, inlined, shared_entry
from fastsoftmax.kernels.runtime.cpu import lanes_of
from fastsoftmax.kernels.runtime.pointers import as_doubles, as_labels
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    lanes,
    load,
    maximum,
    minimum,
    on_stack,
    release,
    splat,
    sqrt,
    store,
)

TASKS_PER_THREAD = 8


class Roots(NamedTuple):
    """p √(weight / total weight) of each row, with a line for each class. A sigmoid has two lines too."""

    lines: Floats
    classes: int
    pitch: int  # the rows, rounded up to whole vectors


def empty_roots(layout: Layout, rows: int, dtype: np.dtype[Any]) -> Roots:
    classes, width = max(layout.classes, 2), lanes_of(dtype.itemsize)
    pitch = -(-rows // width) * width
    return Roots(np.empty((classes, pitch), dtype), classes, pitch)


@inlined
def _store_roots(scores: Floats, lines: int, pitch: int, cushion: float, gain: Vector, out: Roots) -> None:
    """For one vector of rows. A sigmoid's first class has the score 0."""
    zero, first = splat(scores, 0.0), out.classes - lines
    peak, total = zero if first else load(scores), zero
    for c in range(lines):
        peak = maximum(load(scores + c * pitch), peak)
    for c in range(out.classes):
        odds = cushioned_odds((zero if c < first else load(scores + (c - first) * pitch)) - peak, cushion)
        store(out.lines + c * out.pitch, odds)
        total += odds
    gain = gain / total
    for c in range(out.classes):
        store(out.lines + c * out.pitch, load(out.lines + c * out.pitch) * gain)


@parallel
def _root_tiles(
    task: int,
    worker: int,
    rows: Rows,
    targets: Targets,
    parameters: Floats,
    scale: float,
    cushion: float,
    tiling: Tiling,
    task_rows: int,
    scratch: Floats,
    roots: Roots,
) -> None:
    kept, width = scratch + worker * (tiling.kept_size + tiling.work_size), lanes(scratch)
    first, tally = task * task_rows, on_stack(as_doubles(scratch))
    end = minimum(first + task_rows, rows.order.length)
    while first < end:
        tile = tile_at(rows, tiling, first, end, kept, kept + tiling.kept_size)
        first += tile.rows
        ahead = look_ahead(rows, first, tile.rows, kept, False)
        score_tile(rows, targets.offsets, tiling, tile, parameters, 1.0, tally, ahead)
        gather_targets(
            targets, rows.order, tile.first, tile.rows, as_labels(tile.stats + tiling.rows), tile.stats
        )
        for v in range(ceil_div(tile.rows, width)):
            gain = sqrt(load(tile.stats + v * width) * (scale * targets.weight_unit))
            out = Roots(roots.lines + tile.first + v * width, roots.classes, roots.pitch)
            _store_roots(
                tile.by_class + v * width, rows.layout.classes, tiling.class_pitch, cushion, gain, out
            )


@shared_entry
def run_roots(
    team: int, rows: Rows, targets: Targets, parameters: Floats, scale: float, cushion: float, roots: Roots
) -> None:
    """`scale` is 1 over the total weight."""
    count = rows.order.length
    tiling = plan_tiles(rows.layout, count, False, parameters)
    task_rows = ceil_div(ceil_div(count, tiling.rows), TASKS_PER_THREAD * team_size(team)) * tiling.rows
    scratch = allocate(parameters, team_size(team) * (tiling.kept_size + tiling.work_size))
    tasks = ceil_div(count, task_rows)
    _root_tiles(team, tasks, rows, targets, parameters, scale, cushion, tiling, task_rows, scratch, roots)
    release(scratch)
