"""Between sweeps of dual ascent: how far the parameters are from their anchor, and its next place."""

from typing import NamedTuple

from fastsoftmax.kernels.fitting.dual_metric import MetricLines
from fastsoftmax.kernels.fitting.dual_shares import Weights, settle
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, Vector, entry, inlined
from fastsoftmax.kernels.runtime.pointers import as_doubles
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.shuffles import load_repeated
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    fma,
    lane_max,
    lane_sum,
    lanes,
    load,
    magnitude,
    maximum,
    minimum,
    release,
    splat,
    store,
)

# Elements that one task covers, if the lines are short enough.
TASK_SIZE = 1 << 15


class Anchors(NamedTuple):
    """What the proximal term pulls towards, and the parameters after the sweep before the last."""

    anchor: Floats
    previous: Floats


class Line(NamedTuple):
    """A run of parameters, of which each feature in turn has `repeats`."""

    start: int
    length: int
    feature: int
    repeats: int


@inlined
def _cut(layout: Layout) -> tuple[int, int]:
    """How many lines the weights have, and each task. Sparse lines have as many features as a task takes."""
    each = ceil_div(TASK_SIZE, layout.pitch)
    return (ceil_div(layout.features, each), 1) if layout.sparse else (layout.classes, each)


@inlined
def _task_lines(layout: Layout, task: int) -> tuple[int, int]:
    """The last line is the bias."""
    lines, each = _cut(layout)
    return task * each, minimum(task * each + each, lines + 1)


@inlined
def _count_tasks(layout: Layout) -> int:
    lines, each = _cut(layout)
    return ceil_div(lines + 1, each)


@inlined
def _line(layout: Layout, number: int) -> Line:
    if number == _cut(layout)[0]:
        return Line(layout.bias_start, layout.classes, layout.features, layout.size - layout.bias_start)
    if not layout.sparse:
        return Line(number * layout.pitch, layout.features, 0, 1)
    each = ceil_div(TASK_SIZE, layout.pitch)
    count = minimum(each, layout.features - number * each)
    return Line(number * each * layout.pitch, count * layout.pitch, number * each, layout.pitch)


@inlined
def _for_line(line: Line, by_feature: Floats, i: int) -> Vector:
    """Each lane's feature's number, for the vector at a place in a line."""
    if line.repeats == 1:
        return load(by_feature + line.feature + i)
    return load_repeated(by_feature + line.feature, i, line.repeats)


@parallel
def _compare_lines(
    task: int, worker: int, weights: Weights, anchors: Anchors, metric: Floats, slack: Floats, sums: Doubles
) -> None:
    width, (first, end) = lanes(metric), _task_lines(weights.layout, task)
    moved = onward = gap = largest = splat(metric, 0.0)
    for number in range(first, end):
        line = _line(weights.layout, number)
        for v in range(ceil_div(line.length, width)):
            i, j, left = v * width, line.start + v * width, line.length - v * width
            now, anchor = load(weights.parameters + j, left), load(anchors.anchor + j, left)
            pull = (now - anchor) * _for_line(line, metric, i)
            moved = fma(pull, now - anchor, moved)
            onward = fma(pull, now - load(anchors.previous + j, left), onward)
            excess = (now - anchor) * _for_line(line, slack, i)
            gap, largest = fma(excess, excess, gap), maximum(magnitude(excess), largest)
    out = sums + 4 * task
    out[0], out[1], out[2], out[3] = lane_sum(moved), lane_sum(onward), lane_sum(gap), lane_max(largest)


@entry
def run_compare(
    team: int, weights: Weights, anchors: Anchors, metric: Floats, slack: Floats
) -> tuple[float, float, float, float]:
    """With d = parameters - anchor: Σ metric d², Σ metric d (parameters - previous), Σ (slack d)²,
    and the largest |slack d|.
    """
    tasks, moved, onward, squares, largest = _count_tasks(weights.layout), 0.0, 0.0, 0.0, 0.0
    sums = allocate(as_doubles(metric), 4 * tasks)
    _compare_lines(team, tasks, weights, anchors, metric, slack, sums)
    for task in range(tasks):
        out = sums + 4 * task
        moved = moved + out[0]
        onward = onward + out[1]
        squares = squares + out[2]
        largest = max(largest, out[3])
    release(sums)
    return moved, onward, squares, largest


@parallel
def _extrapolate_lines(
    task: int, worker: int, weights: Weights, anchors: Anchors, metric: MetricLines
) -> None:
    width, (first, end) = lanes(weights.sums), _task_lines(weights.layout, task)
    for number in range(first, end):
        line = _line(weights.layout, number)
        for v in range(ceil_div(line.length, width)):
            i, j, left = v * width, line.start + v * width, line.length - v * width
            now, old = load(weights.parameters + j, left), load(anchors.anchor + j, left)
            anchor = fma(now - load(anchors.previous + j, left), _for_line(line, metric.momenta, i), now)
            pull = (load(weights.sums + j, left) - old) * _for_line(line, metric.carried, i)
            store(
                weights.sums + j,
                anchor + fma(old - anchor, _for_line(line, metric.ridge_shares, i), pull),
                left,
            )
            store(anchors.anchor + j, anchor, left)
            store(anchors.previous + j, now, left)


@entry
def run_extrapolate(team: int, weights: Weights, anchors: Anchors, metric: MetricLines) -> None:
    """Move the anchor and change the metric. The sums follow, so that the residuals need not change."""
    _extrapolate_lines(team, _count_tasks(weights.layout), weights, anchors, metric)
    settle(team, weights)
