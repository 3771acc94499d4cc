"""The softmax's backward pass: p * (gradient - Σ p gradient). A cell where p is 0 is left out."""

import math
from typing import NamedTuple

from fastsoftmax.kernels.micro.strips import SUM_BLOCK, Matrix, Strips, add_block, bundled_end
from fastsoftmax.kernels.runtime.compiler import Vector, inlined
from fastsoftmax.kernels.simd.bundles import BUNDLE, bundled, load_each, prefetch_each, repeated, store_each
from fastsoftmax.kernels.simd.vectors import (
    all_lanes,
    fma,
    fold_like,
    lane_sum,
    lanes,
    magnitude,
    minimum,
    narrow,
    rarely,
    splat,
    where,
    widen,
)


class Operands(NamedTuple):
    """One strip of each. `out` may be either input."""

    p: Matrix
    gradient: Matrix
    out: Matrix


@inlined
def _read(strips: Strips, at: Operands, like: Vector, j: int, careful: bool) -> tuple[Vector, Vector]:
    """A vector or a bundle of p and of the gradient. If `careful`, the gradient is 0 where p is."""
    left = strips.end - j if strips.along else lanes(like)
    share = load_each(like, at.p.data + j, strips.step, left, 0.0)
    slope = load_each(like, at.gradient.data + j, strips.step, left, 0.0)
    return share, where(share == 0.0, 0.0, slope) if careful else slope


@inlined
def _mean(strips: Strips, at: Operands, end: int, careful: bool) -> Vector:
    """Σ p gradient in float64, for it is about to be taken from numbers that may be close to it."""
    zero, stride, j = splat(at.p.data, 0.0), BUNDLE * strips.step, 0
    total = lost = widen(zero)
    while j < end:
        stop, sums = minimum(j + SUM_BLOCK * stride, end), widen(bundled(zero))
        while j < stop:
            prefetch_each(bundled(zero), at.out.data + j + at.out.ahead, strips.step)
            share, slope = _read(strips, at, bundled(zero), j, careful)
            j, sums = j + stride, fma(widen(share), widen(slope), sums)
        total, lost = add_block(total, lost, fold_like(total, sums))
    while j < strips.end:
        prefetch_each(zero, at.out.data + j + at.out.ahead, strips.step)
        share, slope = _read(strips, at, zero, j, careful)
        j, total = j + strips.step, fma(widen(share), widen(slope), total)
    return splat(total, lane_sum(total)) if strips.along else total


@inlined
def _write(strips: Strips, at: Operands, j: int, mean: Vector, remainder: Vector, careful: bool) -> None:
    prefetch_each(mean, at.p.data + j + at.p.ahead, strips.step)
    prefetch_each(mean, at.gradient.data + j + at.gradient.ahead, strips.step)
    share, slope = _read(strips, at, mean, j, False)
    result = share * ((slope - mean) - repeated(mean, remainder))
    left = strips.end - j if strips.along else lanes(mean)
    store_each(at.out.data + j, strips.step, where(share == 0.0, 0.0, result) if careful else result, left)


@inlined
def _finish(strips: Strips, at: Operands, end: int, mean: Vector, careful: bool) -> None:
    rounded, j = narrow(at.p.data, mean), 0
    remainder = narrow(at.p.data, mean - widen(rounded))
    while j < end:
        _write(strips, at, j, bundled(rounded), remainder, careful)
        j += BUNDLE * strips.step
    while j < strips.end:
        _write(strips, at, j, rounded, remainder, careful)
        j += strips.step


@inlined
def backward_strip(strips: Strips, at: Operands) -> None:
    end = bundled_end(strips, at.p.data)
    mean = _mean(strips, at, end, False)
    if rarely(not all_lanes(magnitude(mean) < math.inf)):
        _finish(strips, at, end, _mean(strips, at, end, True), True)
    else:  # so the gradient is finite, and where p is 0 so is the result
        _finish(strips, at, end, mean, False)
