"""The preconditioner's scaling: each class's features, centred and scaled under its own curvature.

Centring uncouples a class's weights from its bias, and removes the largest eigenvalue of its Hessian.
"""

from typing import NamedTuple

from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Floats, Vector, entry, inlined
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    fma,
    lane_sum,
    lanes,
    load,
    maximum,
    minimum,
    release,
    splat,
    sqrt,
    store,
    where,
)

TASK_SIZE = 1 << 14
# A variance is a difference of two sums, which rounding makes unreliable below this share of them.
LEAST_VARIANCE = 1e-5

# The scaling is Tᵀ R · R T, for T that centres and diagonal R. Correlations go between the two halves.
FIRST_HALF, SECOND_HALF, WHOLE = 1, 2, 3


class Scaling(NamedTuple):
    """Both are in the layout of the parameters."""

    means: Floats
    roots: Floats  # inverse square roots of the diagonal; 0 fixes a parameter


class Ridge(NamedTuple):
    """A diagonal beside the loss's Hessian: the penalty, plus `damping` times each feature's spread."""

    penalty: float
    damping: float
    spreads: Floats  # padded to whole vectors
    factors: Floats = None  # likewise; on each feature's penalty
    own: Floats = None  # laid out as parameters: what each weight has besides


@inlined
def _features_per_task(layout: Layout) -> int:
    return (
        ceil_div(TASK_SIZE, 16 * layout.classes) * 16
        if layout.sparse
        else maximum(TASK_SIZE // 16 // layout.classes, 4) * 16
    )


@inlined
def _lines(layout: Layout, task: int) -> tuple[int, int, int]:
    """A task's features, as lines of the layout: the first one's start, their number and their length."""
    first = task * _features_per_task(layout)
    count = minimum(_features_per_task(layout), layout.features - first)
    return (first * layout.pitch, count, layout.classes) if layout.sparse else (first, layout.classes, count)


@inlined
def _by_class(layout: Layout, numbers: Floats, line: int, offset: int) -> Vector:
    """One number for each class, spread over a vector of a line."""
    return load(numbers + offset) if layout.sparse else splat(numbers, numbers[line])


@inlined
def _ridge_at(layout: Layout, ridge: Ridge, task: int, line: int, offset: int) -> Vector:
    spreads = ridge.spreads + task * _features_per_task(layout)
    spread = splat(spreads, spreads[line]) if layout.sparse else load(spreads + offset)
    penalty, factors = splat(spreads, ridge.penalty), ridge.factors + task * _features_per_task(layout)
    if present(ridge.factors):
        penalty *= splat(factors, factors[line]) if layout.sparse else load(factors + offset)
    if present(ridge.own):
        start, _, length = _lines(layout, task)
        penalty += load(ridge.own + start + line * layout.pitch + offset, length - offset)
    return fma(spread, ridge.damping, penalty)


@parallel
def _prepare_piece(
    task: int, worker: int, layout: Layout, ridge: Ridge, centred: bool, inverse: Floats, scaling: Scaling
) -> None:
    (start, lines, length), width = _lines(layout, task), lanes(inverse)
    for line in range(lines):
        for v in range(ceil_div(length, width)):
            j, left = start + line * layout.pitch + v * width, length - v * width
            first, second = load(scaling.means + j, left), load(scaling.roots + j, left)
            mean = first * _by_class(layout, inverse, line, v * width)
            total = second if centred else maximum(second - mean * first, second * LEAST_VARIANCE)
            total += _ridge_at(layout, ridge, task, line, v * width)
            store(scaling.means + j, mean, left)
            store(scaling.roots + j, where(total > 1e-36, 1.0 / sqrt(total), 0.0), left)


@entry
def run_prepare(
    team: int, layout: Layout, ridge: Ridge, centred: bool, inverse: Floats, scaling: Scaling
) -> None:
    """Turn the weights' Σ h x and Σ h x² into a scaling. `inverse` is each class's 1 / Σ h, or 0.

    If `centred`, the squares are already about the mean.
    """
    tasks = ceil_div(layout.features, _features_per_task(layout))
    _prepare_piece(team, tasks, layout, ridge, centred, inverse, scaling)


@inlined
def _level_line(line: Floats, classes: int) -> None:
    total, width = splat(line, 0.0), lanes(line)
    for v in range(ceil_div(classes, width)):
        total += load(line + v * width, classes - v * width)
    mean = lane_sum(total) * (1 / classes)
    for v in range(ceil_div(classes, width)):
        store(line + v * width, load(line + v * width, classes - v * width) - mean, classes - v * width)


@inlined
def _level(layout: Layout, corner: Floats, lines: int, length: int) -> None:
    """Take each feature's mean over the classes from its weights."""
    if layout.sparse:
        for line in range(lines):
            _level_line(corner + line * layout.pitch, length)
    else:
        for v in range(ceil_div(length, lanes(corner))):
            column, total = corner + v * lanes(corner), splat(corner, 0.0)
            for line in range(lines):
                total += load(column + line * layout.pitch)
            for line in range(lines):
                store(
                    column + line * layout.pitch, fma(total, -1 / lines, load(column + line * layout.pitch))
                )


@parallel
def _scale_piece(
    task: int,
    worker: int,
    layout: Layout,
    scaling: Scaling,
    halves: int,
    level: bool,
    vector: Floats,
    out: Floats,
    couplings: Floats,
) -> None:
    (start, lines, length), width = _lines(layout, task), lanes(out)
    sums = couplings + task * (layout.size - layout.bias_start)
    clear(sums, layout.size - layout.bias_start)
    for line in range(lines):
        total = splat(out, 0.0)
        for v in range(ceil_div(length, width)):
            j, left = start + line * layout.pitch + v * width, length - v * width
            mean, root = load(scaling.means + j, left), load(scaling.roots + j, left)
            if halves & FIRST_HALF:
                bias = _by_class(layout, vector + layout.bias_start, line, v * width)
                value = (load(vector + j, left) - mean * bias) * root
            else:
                value = load(out + j, left)
            if halves & SECOND_HALF:
                value *= root
            store(out + j, value, left)
            if layout.sparse:
                store(sums + v * width, fma(mean, value, load(sums + v * width)))
            else:
                total = fma(mean, value, total)
        if not layout.sparse:
            sums[line] = lane_sum(total)
    if level and halves & SECOND_HALF:
        _level(layout, out + start, lines, length)


@entry
def run_scale(
    team: int, layout: Layout, scaling: Scaling, halves: int, level: bool, vector: Floats, out: Floats
) -> None:
    """Apply the scaling, or one half of it, to a vector. The second half alone continues from `out`.

    Adding the same to every class changes no probability. That part is always taken out of the bias, and
    out of the weights if `level`.
    """
    tasks, room = ceil_div(layout.features, _features_per_task(layout)), layout.size - layout.bias_start
    couplings = allocate(out, tasks * room)
    _scale_piece(team, tasks, layout, scaling, halves, level, vector, out, couplings)
    if halves & SECOND_HALF:
        for v in range(room // lanes(out)):
            c = v * lanes(out)
            root = load(scaling.roots + layout.bias_start + c)
            value = load(vector + layout.bias_start + c) * root * root
            for task in range(tasks):
                value -= load(couplings + task * room + c)
            store(out + layout.bias_start + c, value)
    if halves & SECOND_HALF and layout.classes > 1:
        _level_line(out + layout.bias_start, layout.classes)
    release(couplings)
