"""In a sweep of dual ascent, each thread keeps a share of the weights, which it both reads and changes.

So the weights stay in one core's cache, and only a batch's scores and changes pass between cores. A share is
some classes and a run of slices of the features. The slices depend on X alone, and their partial
scores are added in a fixed tree, so threads change no bit.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.groups import features_together
from fastsoftmax.kernels.fitting.penalty import shrink
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Floats, entry, inlined, serial
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.register_tiles import OUTER_LINES
from fastsoftmax.kernels.simd.scattered_lines import covering_width
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    itemsize,
    lanes,
    minimum,
    prefetch,
    round_up,
)

# The rows that are scored together, and that one task steps.
TILE_ROWS = 16
# `tree_sum` takes no more.
MOST_SLICES = 16


class Weights(NamedTuple):
    """Arrays for each feature are padded. Those with one more number have the bias's at `features`."""

    layout: Layout
    sums: Floats  # the parameters before the L1 penalty shrinks them
    parameters: Floats  # the same array, if there is none
    rates: Floats  # for each feature and the bias: the inverse of the metric
    thresholds: Floats  # for each feature, what the L1 penalty takes off; or null
    grouped: bool


class Shares(NamedTuple):
    """How the weights are cut, and what their owners exchange with the steps.

    Scores and changes have a line for each class. After the scores comes a line of the rows' Σ rate x².
    """

    slices: int
    runs: int  # of slices; both are powers of two
    groups: int  # of classes
    pitch: int
    size: int  # of the changes, and of each run's scores
    packed_pitch: int
    partial_size: int  # of a tile's scores from one slice
    own_size: int
    scores: Floats
    changes: Floats  # what each row adds to the sums, but for the rates
    own: Floats  # for each share: a tile's scores from each slice, and then its x


class Share(NamedTuple):
    first_slice: int
    end_slice: int
    first_class: int
    end_class: int
    partials: Floats
    x: Floats  # its part of a dense batch; for sparse rows, room for a line from each slice
    scores: Floats


@inlined
def _class_step(layout: Layout, like: Floats) -> int:
    """Groups start at multiples of this."""
    return LINE_BYTES // itemsize(like) if layout.sparse else 1


@inlined
def cut_shares(weights: Weights, slices: int, threads: int, batch: int) -> Shares:
    """Its pointers are null until it is `placed`."""
    layout, like, runs = weights.layout, weights.sums, slices
    line = LINE_BYTES // itemsize(like)
    while runs > threads:
        runs //= 2
    groups = minimum(threads // runs, ceil_div(layout.classes, line if layout.sparse else OUTER_LINES))
    # Sparse owners must share no vector, and a cache line only if they each have several.
    is_crowded = layout.pitch % (lanes(like) if layout.classes >= 4 * line else line) != 0
    if (weights.grouped and present(weights.thresholds)) or (layout.sparse and is_crowded):
        groups = 1
    pitch, covered = round_up(batch, TILE_ROWS) | 16, covering_width(like, layout.classes)
    size, partial_size = pitch * (layout.classes + 1), (covered + 1) * TILE_ROWS
    packed_pitch = (ceil_div(layout.features, line * slices) * (slices // runs) | 1) * line
    own_size = slices // runs * partial_size + (
        round_up(slices // runs * covered, line) if layout.sparse else batch * packed_pitch
    )
    nowhere = null(like)
    return Shares(
        slices, runs, groups, pitch, size, packed_pitch, partial_size, own_size, nowhere, nowhere, nowhere
    )


@inlined
def room_for(shares: Shares) -> int:
    return (shares.runs + 1) * shares.size + shares.runs * shares.groups * shares.own_size


@inlined
def placed(shares: Shares, room: Floats) -> Shares:
    slices, runs, groups, pitch, size, packed_pitch, partial_size, own_size, _, _, _ = shares
    changes = room + runs * size
    return Shares(
        slices, runs, groups, pitch, size, packed_pitch, partial_size, own_size, room, changes, changes + size
    )


@inlined
def fetch_all(start: Floats, lines: int, pitch: int, length: int) -> None:
    """Ask for all that another core has written at once. Line by line, each would be a round trip."""
    for i in range(lines):
        for j in range(0, length, LINE_BYTES // itemsize(start)):
            prefetch(start + i * pitch + j)


@inlined
def narrowed(layout: Layout, features: int, classes: int) -> Layout:
    return Layout(features, classes, layout.sparse, layout.pitch, layout.bias_start, layout.size)


@inlined
def from_class(weights: Weights, first: int, end: int) -> Weights:
    """The lines of some classes. Only a sparse layout's bias moves with them."""
    layout, shift = weights.layout, first if weights.layout.sparse else first * weights.layout.pitch
    own = narrowed(layout, layout.features, end - first)
    return Weights(
        own,
        weights.sums + shift,
        weights.parameters + shift,
        weights.rates,
        weights.thresholds,
        weights.grouped,
    )


@serial
def shrink_feature(weights: Weights, feature: int) -> None:
    shrink(weights.layout, weights.grouped, weights.thresholds, feature, weights.sums, weights.parameters)


@inlined
def share_at(layout: Layout, shares: Shares, number: int) -> Share:
    run, group, step = number // shares.groups, number % shares.groups, _class_step(layout, shares.own)
    slices, steps = shares.slices // shares.runs, ceil_div(layout.classes, step)
    first, end = (
        ceil_div(steps * group, shares.groups) * step,
        ceil_div(steps * (group + 1), shares.groups) * step,
    )
    own, scores = shares.own + number * shares.own_size, shares.scores + run * shares.size
    x = own + slices * shares.partial_size
    return Share(run * slices, (run + 1) * slices, first, minimum(end, layout.classes), own, x, scores)


@parallel
def _shrink_part(part: int, worker: int, parts: int, weights: Weights) -> None:
    step = features_together(weights.layout, weights.sums)
    count = ceil_div(weights.layout.features, step)
    for i in range(count * part // parts, count * (part + 1) // parts):
        shrink_feature(weights, i * step)


@entry
def run_settle(team: int, weights: Weights) -> None:
    """Bring the parameters up to date with the sums."""
    if not present(weights.thresholds):
        return
    _shrink_part(team, team_size(team), team_size(team), weights)
    for j in range(weights.layout.bias_start, weights.layout.size):
        weights.parameters[j] = weights.sums[j]


settle = run_settle.function
