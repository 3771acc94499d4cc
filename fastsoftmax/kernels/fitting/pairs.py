"""The curvature of rows, by pairs of classes.

A row's Hessian in its scores is the sum over pairs of p[c] p[k] (e[c] - e[k])(e[c] - e[k])ᵀ. Nothing cancels
in that form, and most pairs are negligible.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.sites import Fitting
from fastsoftmax.kernels.micro.dense_products import look_ahead
from fastsoftmax.kernels.micro.packing import gather_targets
from fastsoftmax.kernels.micro.sigmoid import lesser_odds
from fastsoftmax.kernels.micro.softmax import SoftmaxOptions, in_place, normalisers_in, softmax
from fastsoftmax.kernels.micro.strips import across_rows
from fastsoftmax.kernels.micro.tiles import Tiling, plan_tiles, score_tile, tile_at
from fastsoftmax.kernels.operands.matrices import Order
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, inlined, serial, shared_entry
from fastsoftmax.kernels.runtime.pointers import as_doubles, as_labels, null
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    fma,
    lane_sum,
    lanes,
    load,
    maximum,
    minimum,
    on_stack,
    release,
    round_up,
    splat,
    sqrt,
    store,
    widen,
)

TASKS_PER_THREAD = 8


class Candidates(NamedTuple):
    """The rows that curvature is taken from: all of them, or an even share."""

    order: Order
    share: float
    importance: Floats  # for each, with a mean of 1, and padded to whole vectors; the proof needs none


class Roots(NamedTuple):
    """p √(weight / total weight) of each candidate, with a line for each class. Release `lines` when done."""

    lines: Floats
    classes: int
    pitch: int


@inlined
def candidate_rows(rows: Rows, candidates: Candidates) -> Rows:
    return Rows(
        rows.values, rows.columns, rows.starts, rows.wide_indices, candidates.order, rows.center, rows.layout
    )


@parallel
def _root_tiles(
    task: int,
    worker: int,
    fitting: Fitting,
    rows: Rows,
    parameters: Floats,
    tiling: Tiling,
    task_rows: int,
    scratch: Floats,
    roots: Roots,
) -> None:
    kept, width = scratch + worker * (tiling.kept_size + tiling.work_size), lanes(scratch)
    first, tally, nothing = task * task_rows, on_stack(as_doubles(scratch)), null(scratch)
    end, scale = minimum(first + task_rows, rows.order.length), fitting.scale * fitting.targets.weight_unit
    while first < end:
        tile = tile_at(rows, tiling, first, end, kept, kept + tiling.kept_size)
        out, first = roots.lines + first, first + tile.rows
        score_tile(
            rows,
            fitting.targets.offsets,
            tiling,
            tile,
            parameters,
            1.0,
            tally,
            look_ahead(rows, first, tile.rows, kept, False),
        )
        if not fitting.targets.sigmoid:
            strips = across_rows(kept, tile.rows, roots.classes, tiling.class_pitch)
            options = SoftmaxOptions(False, 1.0, 0.0, nothing, True)
            softmax(strips, in_place(tile.by_class, True), options, normalisers_in(nothing, 0))
        labels, weights = as_labels(tile.stats + tiling.rows), tile.stats
        gather_targets(fitting.targets, rows.order, tile.first, tile.rows, labels, weights)
        for v in range(ceil_div(tile.rows, width)):
            r = v * width
            root = sqrt(load(weights + r) * scale)
            if fitting.targets.sigmoid:  # one pair, so it does not matter which class is which
                odds = lesser_odds(load(tile.by_class + r))
                store(out + r, root / (odds + 1.0))
                store(out + roots.pitch + r, load(out + r) * odds)
            else:
                for c in range(roots.classes):
                    store(out + c * roots.pitch + r, load(tile.by_class + c * tiling.class_pitch + r) * root)


@shared_entry
def run_roots(team: int, fitting: Fitting, candidates: Candidates, parameters: Floats, roots: Roots) -> None:
    rows, count = candidate_rows(fitting.rows, candidates), candidates.order.length
    tiling = plan_tiles(rows.layout, count, False, parameters)
    task_rows = ceil_div(ceil_div(count, tiling.rows), TASKS_PER_THREAD * team_size(team)) * tiling.rows
    scratch = allocate(parameters, team_size(team) * (tiling.kept_size + tiling.work_size))
    _root_tiles(
        team, ceil_div(count, task_rows), fitting, rows, parameters, tiling, task_rows, scratch, roots
    )
    release(scratch)


_roots_at = run_roots.at


@inlined
def find_roots(team: int, fitting: Fitting, candidates: Candidates, parameters: Floats) -> Roots:
    classes = maximum(fitting.rows.layout.classes, 2)
    pitch = round_up(candidates.order.length, lanes(parameters))
    roots = Roots(allocate(parameters, classes * pitch), classes, pitch)
    _roots_at(fitting.code.roots, team, fitting, candidates, parameters, roots)
    return roots


@parallel
def _total_pairs(c: int, worker: int, roots: Roots, totals: Doubles) -> None:
    first = roots.lines + c * roots.pitch
    for k in range(c + 1, roots.classes):
        second, total = roots.lines + k * roots.pitch, widen(splat(first, 0.0))
        for v in range(roots.pitch // lanes(first)):
            total = fma(widen(load(first + v * lanes(first))), widen(load(second + v * lanes(first))), total)
        totals[c * roots.classes + k] = lane_sum(total)


@serial
def total_pairs(team: int, roots: Roots, totals: Doubles) -> None:
    """Fill the upper triangle with each pair's curvature. It is minus the Hessian of the bias."""
    _total_pairs(team, roots.classes - 1, roots, totals)
