"""The L1 penalty's kink at zero, on whole vectors of parameters. Only the weights have it, not the bias."""

from fastsoftmax.kernels.algebra import TASK_SIZE, sum_in_order
from fastsoftmax.kernels.layout import Layout
from fastsoftmax.kernels.machine.compiler import Doubles, Floats, Vector, entry, inlined
from fastsoftmax.kernels.machine.pool import parallel
from fastsoftmax.kernels.machine.vectors import (
    allocate,
    as_doubles,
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
def shrink(value: Vector, amount: Vector) -> Vector:
    """Move towards zero by an amount, but not past it."""
    return value - maximum(minimum(value, amount), -amount)


@inlined
def _vectors(task: int, size: int, like: Floats) -> int:
    return minimum(TASK_SIZE, size - task * TASK_SIZE) // lanes(like)


@parallel
def _steepest_piece(
    task: int, worker: int, layout: Layout, l1: float, point: Floats, gradient: Floats, out: Floats
) -> None:
    for v in range(_vectors(task, layout.size, out)):
        j = task * TASK_SIZE + v * lanes(out)
        x, slope, kink = load(point + j), load(gradient + j), l1 if j < layout.bias_start else 0.0
        store(out + j, where(x > 0.0, slope + kink, where(x < 0.0, slope - kink, shrink(slope, kink))))


@entry
def run_steepest(team: int, layout: Layout, l1: float, point: Floats, gradient: Floats, out: Floats) -> None:
    """out = the shortest subgradient, from the smooth part's gradient. It is zero at the optimum."""
    _steepest_piece(team, ceil_div(layout.size, TASK_SIZE), layout, l1, point, gradient, out)


@parallel
def _advance_piece(
    task: int,
    worker: int,
    layout: Layout,
    point: Floats,
    steepest: Floats,
    length: float,
    direction: Floats,
    out: Floats,
) -> None:
    for v in range(_vectors(task, layout.size, out)):
        j = task * TASK_SIZE + v * lanes(out)
        x = load(point + j)
        moved, side = fma(load(direction + j), length, x), where(x == 0.0, -load(steepest + j), x)
        if j < layout.bias_start:
            moved = where(side > 0.0, maximum(moved, 0.0), where(side < 0.0, minimum(moved, 0.0), 0.0))
        store(out + j, moved)


@entry
def run_advance(
    team: int, layout: Layout, point: Floats, steepest: Floats, length: float, direction: Floats, out: Floats
) -> None:
    """out = point + length * direction, but a weight stops at zero, and leaves zero only downhill."""
    _advance_piece(team, ceil_div(layout.size, TASK_SIZE), layout, point, steepest, length, direction, out)


@parallel
def _mask_piece(
    task: int, worker: int, layout: Layout, a: Floats, b: Floats, values: Floats, out: Floats
) -> None:
    for v in range(_vectors(task, layout.size, out)):
        j = task * TASK_SIZE + v * lanes(out)
        held = (load(a + j) == 0.0) & (load(b + j) == 0.0)
        store(out + j, where(held, 0.0, load(values + j)) if j < layout.bias_start else load(values + j))


@entry
def run_mask(team: int, layout: Layout, a: Floats, b: Floats, values: Floats, out: Floats) -> None:
    """out = values, but zero at the weights where both a and b are."""
    _mask_piece(team, ceil_div(layout.size, TASK_SIZE), layout, a, b, values, out)


@parallel
def _norm_piece(task: int, worker: int, size: int, vector: Floats, sums: Doubles) -> None:
    total = widen(splat(vector, 0.0))
    for v in range(_vectors(task, size, vector)):
        total += widen(magnitude(load(vector + task * TASK_SIZE + v * lanes(vector))))
    sums[task] = lane_sum(total)


@entry
def run_l1_norm(team: int, size: int, vector: Floats) -> float:
    sums = allocate(as_doubles(vector), ceil_div(size, TASK_SIZE))
    _norm_piece(team, ceil_div(size, TASK_SIZE), size, vector, sums)
    return sum_in_order(sums, ceil_div(size, TASK_SIZE))
