"""The L1 penalty's kink at zero, on whole vectors of parameters. Only the weights have it, not the bias.

`factors` is null, or has each parameter's factor on the penalty.
"""

from fastsoftmax.kernels.fitting.algebra import TASK_SIZE, sum_in_order
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, Vector, entry, inlined
from fastsoftmax.kernels.runtime.pointers import as_doubles, present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    fma,
    lane_sum,
    lanes,
    load,
    magnitude,
    maximum,
    minimum,
    splat,
    store,
    where,
    widen,
)


@inlined
def _vectors(task: int, size: int, like: Floats) -> int:
    return minimum(TASK_SIZE, size - task * TASK_SIZE) // lanes(like)


@inlined
def _factors_at(factors: Floats, j: int) -> Vector:
    return load(factors + j) if present(factors) else splat(factors, 1.0)


@parallel
def _pseudo_gradient_piece(
    task: int,
    worker: int,
    layout: Layout,
    l1: float,
    factors: Floats,
    point: Floats,
    gradient: Floats,
    out: Floats,
) -> None:
    for v in range(_vectors(task, layout.size, out)):
        j = task * TASK_SIZE + v * lanes(out)
        x = load(point + j)
        slope = load(gradient + j)
        kink = _factors_at(factors, j) * (l1 if j < layout.bias_start else 0.0)
        store(
            out + j, where(x > 0.0, slope + kink, where(x < 0.0, slope - kink, soft_threshold(slope, kink)))
        )


@entry
def run_pseudo_gradient(
    team: int, layout: Layout, l1: float, factors: Floats, point: Floats, gradient: Floats, out: Floats
) -> None:
    """out = the shortest subgradient (Andrew and Gao, 2007), from the smooth part's gradient."""
    _pseudo_gradient_piece(team, ceil_div(layout.size, TASK_SIZE), layout, l1, factors, point, gradient, out)


@parallel
def _advance_piece(
    task: int,
    worker: int,
    layout: Layout,
    factors: Floats,
    point: Floats,
    pseudo_gradient: Floats,
    length: float,
    direction: Floats,
    out: Floats,
) -> None:
    for v in range(_vectors(task, layout.size, out)):
        j = task * TASK_SIZE + v * lanes(out)
        x = load(point + j)
        moved, side = fma(load(direction + j), length, x), where(x == 0.0, -load(pseudo_gradient + j), x)
        if j < layout.bias_start:
            stopped = where(side > 0.0, maximum(moved, 0.0), where(side < 0.0, minimum(moved, 0.0), 0.0))
            moved = where(_factors_at(factors, j) > 0.0, stopped, moved)
        store(out + j, moved)


@entry
def run_advance(
    team: int,
    layout: Layout,
    factors: Floats,
    point: Floats,
    pseudo_gradient: Floats,
    length: float,
    direction: Floats,
    out: Floats,
) -> None:
    """out = point + length * direction, but a weight stops at zero, and leaves zero only downhill."""
    _advance_piece(
        team,
        ceil_div(layout.size, TASK_SIZE),
        layout,
        factors,
        point,
        pseudo_gradient,
        length,
        direction,
        out,
    )


@parallel
def _mask_piece(
    task: int, worker: int, layout: Layout, a: Floats, b: Floats, values: Floats, out: Floats
) -> None:
    for v in range(_vectors(task, layout.size, out)):
        j = task * TASK_SIZE + v * lanes(out)
        fixed = (load(a + j) == 0.0) & (load(b + j) == 0.0)
        store(out + j, where(fixed, 0.0, load(values + j)) if j < layout.bias_start else load(values + j))


@entry
def run_mask(team: int, layout: Layout, a: Floats, b: Floats, values: Floats, out: Floats) -> None:
    """out = values, but zero at the weights where both a and b are."""
    _mask_piece(team, ceil_div(layout.size, TASK_SIZE), layout, a, b, values, out)


@parallel
def _norm_piece(task: int, worker: int, size: int, factors: Floats, vector: Floats, sums: Doubles) -> None:
    total = widen(splat(vector, 0.0))
    for v in range(_vectors(task, size, vector)):
        j = task * TASK_SIZE + v * lanes(vector)
        total += widen(magnitude(load(vector + j)) * _factors_at(factors, j))
    sums[task] = lane_sum(total)


@entry
def run_l1_norm(team: int, size: int, factors: Floats, vector: Floats) -> float:
    sums = allocate(as_doubles(vector), ceil_div(size, TASK_SIZE))
    _norm_piece(team, ceil_div(size, TASK_SIZE), size, factors, vector, sums)
    return sum_in_order(sums, ceil_div(size, TASK_SIZE))
