"""The two register-tiled products of a dense pass. In both, the lanes run along the features.

So no lane is wasted on few classes or few rows. Each product also prefetches from `ahead` onwards,
`stride` bytes a step, which hides the reading of the next tile of X behind this tile's arithmetic.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from fastsoftmax.kernels.machine import policy
from fastsoftmax.kernels.machine.shuffles import merged
from fastsoftmax.kernels.machine.values import Value, VectorType, primitive
from fastsoftmax.kernels.machine.vectors import (
    LINE_BYTES,
    each_case,
    fma,
    fold,
    lanes,
    load,
    load_as,
    minimum,
    prefetch,
    splat,
    store,
    vector_type,
)

SCORE_ROWS = 4
GRADIENT_CLASSES = 6


def _spare_vectors(like: Value) -> int:
    """Accumulators that fit in three quarters of the registers; operands get the rest."""
    registers_each = vector_type(like).lanes * like.dtype.bitwidth // (8 * policy.VECTOR_BYTES)
    return policy.REGISTERS * 3 // 4 // int(registers_each)


@primitive
def score_classes(like: Any) -> Any:
    """The most classes that `add_scores` takes."""
    return like.constant(_spare_vectors(like) // SCORE_ROWS, types.intp)


@primitive
def gradient_vectors(like: Any) -> Any:
    """The vectors of features that `add_gradient` takes in its wide form."""
    return like.constant(_spare_vectors(like) // GRADIENT_CLASSES, types.intp)


def _outer_sums(
    steps: Value,
    left: list[Callable[[Value], Value]],
    right: list[Callable[[Value], Value]],
    zero: Value,
    ahead: Value,
    stride: Value,
) -> list[list[Value]]:
    """sums[i][j] = Σ left[i](step) * right[j](step), all held in registers."""
    builder = steps.builder
    if len(left) < len(right):  # the shorter side stays in registers while the longer streams past
        return [
            list(sums) for sums in zip(*_outer_sums(steps, right, left, zero, ahead, stride), strict=True)
        ]
    slots = [[cgutils.alloca_once_value(builder, zero.ir) for _ in right] for _ in left]
    with cgutils.for_range(builder, steps.ir) as loop:
        step = steps.like(loop.index)
        prefetch(ahead + stride * step)
        prefetch(ahead + stride * step + minimum(stride >> 1, LINE_BYTES))
        held = [get(step) for get in right]
        for get, row in zip(left, slots, strict=True):
            factor = get(step)
            for other, slot in zip(held, row, strict=True):
                builder.store(fma(factor, other, zero.like(builder.load(slot))).ir, slot)
    return [[zero.like(builder.load(slot)) for slot in row] for row in slots]


def _walk(start: Value, pitch: Any, step: Value, count: Any = None) -> Value:
    return load(start + step * pitch, count)


def _walk_scalars(start: Value, pitch: Any, step: Value) -> Value:
    return splat(start, load_as(start + step * pitch, start.dtype))


@primitive
def add_scores(
    x: Any, rows: Any, x_pitch: Any, weights: Any, classes: Any, weight_pitch: Any, vectors: Any,
    scores: Any, score_pitch: Any, scale: Any, ahead: Any, stride: Any,
) -> None:  # fmt: skip
    """scores[c, r] += scale * weights[c] · x[r], for 1, 2 or SCORE_ROWS rows, over `vectors` vectors."""

    def emit(class_count: int, row_count: int) -> None:
        by_class = [
            functools.partial(_walk, weights + weight_pitch * c, lanes(x)) for c in range(class_count)
        ]
        by_row = [functools.partial(_walk, x + x_pitch * r, lanes(x)) for r in range(row_count)]
        for c, sums in enumerate(_outer_sums(vectors, by_class, by_row, splat(x, 0), ahead, stride)):  # type: ignore[arg-type]
            total = merged((sums * SCORE_ROWS)[:SCORE_ROWS], Value.__add__)
            total = fold(total, Value.__add__, SCORE_ROWS).shuffle(range(row_count))
            target = scores + score_pitch * c
            store(target, fma(total, scale, load_as(target, VectorType(x.dtype, row_count))))

    most = _spare_vectors(x) // SCORE_ROWS
    each_case(
        rows, {1, 2, SCORE_ROWS}, lambda r: each_case(classes, range(1, most + 1), lambda c: emit(c, r))
    )


@primitive
def add_gradient(
    residuals: Any, classes: Any, class_step: Any, row_step: Any, x: Any, rows: Any, x_pitch: Any,
    vectors: Any, gradient: Any, gradient_pitch: Any, ahead: Any, stride: Any, length: Any = None,
) -> None:  # fmt: skip
    """gradient[c] += Σ residuals[c, r] * x[r], over gradient_vectors() vectors of features or one.

    With a `length` it takes two vectors as well, and the last one stops at that many features.
    """

    def emit(class_count: int, vector_count: int) -> None:
        by_class = [
            functools.partial(_walk_scalars, residuals + class_step * c, row_step) for c in range(class_count)
        ]
        counts = [None] * (vector_count - 1) + [length and length - lanes(x) * (vector_count - 1)]
        by_vector = [
            functools.partial(_walk, x + lanes(x) * v, x_pitch, count=count) for v, count in enumerate(counts)
        ]
        for c, sums in enumerate(_outer_sums(rows, by_class, by_vector, splat(x, 0), ahead, stride)):  # type: ignore[arg-type]
            for v, total in enumerate(sums):
                target = gradient + gradient_pitch * c + lanes(x) * v
                store(target, load(target, counts[v]) + total, counts[v])

    widths = {1, 1 if length is None else 2, _spare_vectors(x) // GRADIENT_CLASSES}
    sizes = range(1, GRADIENT_CLASSES + 1)
    each_case(vectors, widths, lambda v: each_case(classes, sizes, lambda c: emit(c, v)))
