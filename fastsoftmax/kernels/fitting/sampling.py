"""Drawing (row, class) entries from a block of probabilities, each with a chance that follows its curvature.

A row's likeliest class is its anchor. Every other class has the chance
min(1, rate * importance * p * max(its balance, the anchor's)). A row whose chances add up to too little is
itself left out at random, and has them raised if it stays. The draw is systematic: chances are added to the
row's own offset, and a class is drawn at each whole number.
"""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.moments import Entries
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, Indices, Labels, entry, inlined
from fastsoftmax.kernels.runtime.pool import parallel, team_size
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    any_lane,
    ceil_div,
    lane_max,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    maximum,
    minimum,
    release,
    splat,
    store,
    where,
)

TASK_ELEMENTS = 1 << 15
# A probability below this has no curvature worth keeping.
LEAST_PROBABILITY = 1e-20


class Draw(NamedTuple):
    rows: int
    classes: int
    probabilities: Floats  # (rows, classes)
    importance: Doubles  # for each row
    balance: Floats  # for each class
    anchors: Labels  # for each row; `run_chances` fills it where it is negative
    rate: float
    least_drawn: float  # by a row that stays, on average


@inlined
def _find_anchor(line: Floats, classes: int) -> int:
    peak, width, c = splat(line, 0.0), lanes(line), 0
    for v in range(ceil_div(classes, width)):
        peak = maximum(load(line + v * width, classes - v * width), peak)
    highest = lane_max(peak)
    while c + width < classes and not any_lane(load(line + c) == highest):
        c += width
    found = where(load(line + c, classes - c) == highest, width - lane_numbers(line), 0)
    return minimum(c + width - lane_max(found), classes - 1)


@inlined
def _chances(draw: Draw, row: int, c: int) -> Floats:
    """The chances of a vector of classes."""
    anchor, left = draw.anchors[row], draw.classes - c
    p = load(draw.probabilities + row * draw.classes + c, left)
    balance = maximum(load(draw.balance + c, left), draw.balance[anchor])
    chance = minimum(p * balance * minimum(draw.rate * draw.importance[row], 1e30), 1.0)
    return where((lane_numbers(p) == anchor - c) | (p < LEAST_PROBABILITY), 0.0, chance)


@parallel
def _sum_chances(
    task: int, worker: int, task_rows: int, draw: Draw, expected: Doubles, staying: Doubles
) -> None:
    width = lanes(draw.balance)
    for row in range(task * task_rows, minimum((task + 1) * task_rows, draw.rows)):
        line, total = draw.probabilities + row * draw.classes, splat(draw.balance, 0.0)
        if draw.anchors[row] < 0:
            draw.anchors[row] = _find_anchor(line, draw.classes)
        for v in range(ceil_div(draw.classes, width)):
            total += _chances(draw, row, v * width)
        expected[row] = lane_sum(total)
        # Where no class dominates, most of the curvature lies between the others, so several must be drawn.
        enough = maximum(minimum(0.5 / line[draw.anchors[row]], 4.0), draw.least_drawn)
        staying[row] = minimum(expected[row] / enough, 1.0)


@entry
def run_chances(team: int, draw: Draw, expected: Doubles, staying: Doubles) -> None:
    """Find how many classes each row draws on average, besides its anchor, and its chance of staying."""
    task_rows = ceil_div(TASK_ELEMENTS, draw.classes)
    _sum_chances(team, ceil_div(draw.rows, task_rows), task_rows, draw, expected, staying)


class Kept(NamedTuple):
    """The rows that stay."""

    length: int
    rows: Indices
    staying: Doubles
    offsets: Doubles
    weights: Doubles


@parallel
def _draw_rows(
    task: int,
    worker: int,
    task_rows: int,
    draw: Draw,
    kept: Kept,
    entries: Entries,
    curvatures: Doubles,
    scratch: Floats,
) -> None:
    width, chances = lanes(draw.balance), scratch + worker * 32
    for i in range(task * task_rows, minimum((task + 1) * task_rows, kept.length)):
        row, first, end, reached = kept.rows[i], entries.starts[i], entries.starts[i + 1], kept.offsets[i]
        line, anchor, e, others = draw.probabilities + row * draw.classes, draw.anchors[row], first + 1, 0.0
        for v in range(ceil_div(draw.classes, width)):
            vector = minimum(_chances(draw, row, v * width) * (1 / kept.staying[i]), 1.0)
            if reached + lane_sum(vector) < 1:
                reached += lane_sum(vector)
                continue
            store(chances, vector)
            for lane in range(minimum(width, draw.classes - v * width)):
                reached += chances[lane]
                if reached >= 1 and chances[lane] > 0 and e < end:
                    entries.classes[e] = v * width + lane
                    curvatures[e] = line[v * width + lane] / chances[lane]  # for now, its probability
                    e, reached, others = e + 1, reached - 1, others + curvatures[e]
        entries.classes[first], curvatures[first] = anchor, line[anchor]
        for spare in range(e, end):  # a chance that was capped can leave a place empty
            entries.classes[spare], curvatures[spare] = anchor, 0.0
        share = 1 / (others + line[anchor])
        for e in range(first, end):
            p = curvatures[e] * share
            curvatures[e] = kept.weights[i] * p * (others * share if e == first else 1 - p)


@entry
def run_draw(team: int, draw: Draw, kept: Kept, entries: Entries, curvatures: Doubles) -> None:
    """Fill the classes and curvatures of the places that entries.starts gives each row, anchor first.

    A curvature is weight * p (1 - p). Each p is first divided by its chance, and a row's scaled to sum to 1.
    """
    task_rows, scratch = ceil_div(TASK_ELEMENTS, draw.classes), allocate(draw.balance, 32 * team_size(team))
    _draw_rows(team, ceil_div(kept.length, task_rows), task_rows, draw, kept, entries, curvatures, scratch)
    release(scratch)
