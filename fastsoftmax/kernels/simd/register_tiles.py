"""Two register tiles, from which every dense product is made: dot products, and sums of outer products.

In a pass the first gives scores and the second the gradient, both with lanes along the features, so no lane
is wasted on few classes or few rows. Each also prefetches from `ahead` onwards, `stride` bytes a step.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numba import types

from fastsoftmax.kernels.runtime import cpu
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.numba_internals import cgutils
from fastsoftmax.kernels.runtime.primitives import Value, VectorType, primitive
from fastsoftmax.kernels.simd.shuffles import merged
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    choose,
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

DOT_LINES = 4
OUTER_LINES = 6
COMBINED_LINES = 8


def _spare_vectors(like: Value) -> int:
    """Accumulators that fit in three quarters of the registers; operands get the rest."""
    registers_each = vector_type(like).lanes * like.dtype.bitwidth // (8 * cpu.VECTOR_BYTES)
    return cpu.REGISTERS * 3 // 4 // int(registers_each)


@primitive
def dot_partners(like: Any) -> Any:
    """The most lines of a that `add_dots` takes."""
    return like.constant(_spare_vectors(like) // DOT_LINES, types.intp)


@primitive
def outer_vectors(like: Any) -> Any:
    """The vectors of b that `add_outers` takes in its wide form."""
    return like.constant(_spare_vectors(like) // OUTER_LINES, types.intp)


def _outer_sums(
    steps: Value,
    left: Sequence[Callable[[Value], Value]],
    right: Sequence[Callable[[Value], Value]],
    zero: Value,
    ahead: Value | None = None,
    stride: Any = 0,
) -> list[list[Value]]:
    """sums[i][j] = Σ left[i](step) * right[j](step), all in registers."""
    builder = steps.builder
    if len(left) < len(right):  # the shorter side stays in registers while the longer streams past
        return [
            list(sums) for sums in zip(*_outer_sums(steps, right, left, zero, ahead, stride), strict=True)
        ]
    slots = [[cgutils.alloca_once_value(builder, zero.ir) for _ in right] for _ in left]
    with cgutils.for_range(builder, steps.ir) as loop:
        step = steps.like(loop.index)
        if ahead is not None:
            prefetch(ahead + stride * step)
            prefetch(ahead + stride * step + minimum(stride >> 1, LINE_BYTES))
        loaded = [get(step) for get in right]
        for get, row in zip(left, slots, strict=True):
            factor = get(step)
            for other, slot in zip(loaded, row, strict=True):
                builder.store(fma(factor, other, zero.like(builder.load(slot))).ir, slot)
    return [[zero.like(builder.load(slot)) for slot in row] for row in slots]


def _walk(start: Value, pitch: Any, step: Value, count: Any = None) -> Value:
    return load(start + step * pitch, count)


def _walk_scalars(start: Value, pitch: Any, step: Value) -> Value:
    return splat(start, load_as(start + step * pitch, start.dtype))


@primitive
def add_dots(
    b: Any,
    b_lines: Any,
    b_pitch: Any,
    a: Any,
    a_lines: Any,
    a_pitch: Any,
    vectors: Any,
    out: Any,
    out_pitch: Any,
    scale: Any,
    ahead: Any,
    stride: Any,
) -> None:
    """out[i, j] += scale * a[i] · b[j], over `vectors` vectors, for 1, 2 or DOT_LINES lines of b."""

    def emit(a_count: int, b_count: int) -> None:
        left = [functools.partial(_walk, a + a_pitch * i, lanes(b)) for i in range(a_count)]
        right = [functools.partial(_walk, b + b_pitch * j, lanes(b)) for j in range(b_count)]
        for i, sums in enumerate(_outer_sums(vectors, left, right, splat(b, 0), ahead, stride)):
            total = merged((sums * DOT_LINES)[:DOT_LINES], Value.__add__)
            total, target = fold(total, Value.__add__, DOT_LINES).shuffle(range(b_count)), out + out_pitch * i
            store(target, fma(total, scale, load_as(target, VectorType(b.dtype, b_count))))

    sizes = range(1, _spare_vectors(b) // DOT_LINES + 1)
    each_case(b_lines, {1, 2, DOT_LINES}, lambda j: each_case(a_lines, sizes, lambda i: emit(i, j)))


@primitive
def add_outers(
    a: Any,
    a_lines: Any,
    a_down: Any,
    a_across: Any,
    b: Any,
    depth: Any,
    b_pitch: Any,
    vectors: Any,
    out: Any,
    out_pitch: Any,
    ahead: Any,
    stride: Any,
    length: Any = None,
) -> None:
    """out[i] += Σ a[i, r] * b[r], for up to OUTER_LINES lines of a, over outer_vectors() vectors or one.

    With a `length` it takes two vectors as well, and the last one stops at that many elements.
    """

    def emit(a_count: int, vector_count: int) -> None:
        left = [functools.partial(_walk_scalars, a + a_down * i, a_across) for i in range(a_count)]
        counts = [None] * (vector_count - 1) + [length and length - lanes(b) * (vector_count - 1)]
        right = [functools.partial(_walk, b + lanes(b) * v, b_pitch, count=n) for v, n in enumerate(counts)]
        for i, sums in enumerate(_outer_sums(depth, left, right, splat(b, 0), ahead, stride)):
            for v, total in enumerate(sums):
                target = out + out_pitch * i + lanes(b) * v
                store(target, load(target, counts[v]) + total, counts[v])

    widths = {1, 1 if length is None else 2, _spare_vectors(b) // OUTER_LINES}
    sizes = range(1, OUTER_LINES + 1)
    each_case(vectors, widths, lambda v: each_case(a_lines, sizes, lambda i: emit(i, v)))


@primitive
def add_panel(
    a: Any,
    a_pitch: Any,
    b: Any,
    depth: Any,
    rows: Any,
    columns: Any,
    start: Any,
    start_pitch: Any,
    out: Any,
    out_pitch: Any,
) -> None:
    """out = start + a b, for up to OUTER_LINES rows and outer_vectors() vectors of columns.

    a and b are padded to those sizes, so only the result has edges.
    """
    width, wide = vector_type(b).lanes, _spare_vectors(b) // OUTER_LINES

    def emit(vectors: int) -> None:
        left = [functools.partial(_walk_scalars, a + a_pitch * i, 1) for i in range(OUTER_LINES)]
        right = [functools.partial(_walk, b + width * v, width * wide) for v in range(vectors)]
        tile = _outer_sums(depth, left, right, splat(b, 0))

        def write(lines: Sequence[int], counts: Sequence[Any]) -> None:
            """Every load comes first, for it would wait on a store that is a multiple of 4 KiB away."""
            places = [(i, v) for i in lines for v in range(vectors)]
            totals = [tile[i][v] + load(start + start_pitch * i + v * width, counts[v]) for i, v in places]
            for (i, v), total in zip(places, totals, strict=True):
                store(out + out_pitch * i + v * width, total, counts[v])

        def write_edge() -> None:
            for i in range(OUTER_LINES):
                with b.builder.if_then((rows > i).ir):
                    write([i], [None] * (vectors - 1) + [columns - (vectors - 1) * width])

        is_whole = (rows >= OUTER_LINES) & (columns >= vectors * width)
        choose(is_whole, lambda: write(range(OUTER_LINES), [None] * vectors), write_edge)

    each_case(minimum(ceil_div(columns, width), wide), range(1, wide + 1), emit)


@primitive
def add_lines(factors: Any, step: Any, lines: Any, pitch: Any, count: Any, out: Any, vectors: Any) -> None:
    """out += Σ factors[i] * lines[i], over some whole vectors, for one line or COMBINED_LINES."""

    def emit(taken: int) -> None:
        shares = [_walk_scalars(factors, step, count.constant(i)) for i in range(taken)]
        with cgutils.for_range(out.builder, vectors.ir) as loop:
            j, sums = vectors.like(loop.index) * lanes(out), [splat(out, 0)] * 2
            for i, share in enumerate(shares):
                sums[i % 2] = fma(share, load(lines + pitch * i + j), sums[i % 2])
            store(out + j, load(out + j) + (sums[0] + sums[1]))

    each_case(count, (1, COMBINED_LINES), emit)
