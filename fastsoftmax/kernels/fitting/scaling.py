"""The preconditioner's scaling: each class's features, centred and scaled under its own curvature.

Centring uncouples a class's weights from its bias, and removes the largest eigenvalue of its Hessian.
"""

from typing import NamedTuple

from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Floats, Vector, entry, inlined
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
    store,
)

TASK_SIZE = 1 << 14
# The scaling is Tᵀ R · R T, for T that centres and diagonal R. Correlations go between the two halves.
FIRST_HALF, SECOND_HALF, WHOLE = 1, 2, 3


class Scaling(NamedTuple):
    """Both are in the layout of the parameters."""

    means: Floats
    roots: Floats  # inverse square roots of the diagonal; 0 fixes a parameter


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


@parallel
def _scale_piece(
    task: int,
    worker: int,
    layout: Layout,
    scaling: Scaling,
    halves: int,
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


@entry
def run_scale(team: int, layout: Layout, scaling: Scaling, halves: int, vector: Floats, out: Floats) -> None:
    """Apply the scaling, or one half of it, to a vector. The second half alone continues from `out`."""
    tasks, room = ceil_div(layout.features, _features_per_task(layout)), layout.size - layout.bias_start
    couplings = allocate(out, tasks * room)
    _scale_piece(team, tasks, layout, scaling, halves, vector, out, couplings)
    if halves & SECOND_HALF:
        for v in range(room // lanes(out)):
            c = v * lanes(out)
            root = load(scaling.roots + layout.bias_start + c)
            value = load(vector + layout.bias_start + c) * root * root
            for task in range(tasks):
                value -= load(couplings + task * room + c)
            store(out + layout.bias_start + c, value)
    release(couplings)
