"""Sums of scattered lines of a matrix, and additions to them: the two products of a sparse row.

A line has a number for each class. It is covered by vectors that are no wider than it needs, for a wider one
would touch more of the cache, and a masked store stalls the next load beside it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types

from fastsoftmax.kernels.runtime.compiler import Bytes, Floats
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.numba_internals import cgutils
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.primitives import Value, VectorType, primitive
from fastsoftmax.kernels.simd.elementary import soft_threshold
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    choose,
    each_case,
    fma,
    load,
    load_as,
    minimum,
    prefetch,
    round_up,
    store,
    vector_type,
    where,
)

# One turn through a row's values covers this many vectors of each line. Their sums take twice as many
# registers.
MOST_VECTORS = 4


class Run(NamedTuple):
    """Some of a row's stored values, in the working precision, and their columns."""

    length: int
    columns: Bytes
    wide_indices: bool
    values: Floats
    center: Floats  # still to be taken from the values, or null


@primitive
def index_size(wide: Any) -> Any:
    """In bytes."""
    return where(wide, wide.constant(8, types.intp), 4)


def _narrow_widths(like: Value) -> list[int]:
    """1, 2, 4 and so on, below a whole vector."""
    return [1 << power for power in range(vector_type(like).lanes.bit_length() - 1)]


@primitive
def covering_width(like: Any, classes: Any) -> Any:
    """The least power of two that holds a line; or if that is over a vector, whole vectors."""
    width = round_up(classes, vector_type(like).lanes)
    for narrow in reversed(_narrow_widths(like)):
        width = where(classes <= narrow, classes.constant(narrow), width)
    return width


def _item(pointer: Value, index: Any) -> Value:
    return load_as(pointer + index, pointer.dtype)


def _each_entry(run: Value, body: Callable[[Value, Value], None]) -> None:
    """Emit body(column, value) in a loop over a `Run`: one for each form, for tests within it are slow."""
    builder = run.builder
    length, columns, wide, values, center = (
        run.like(builder.extract_value(run.ir, place), field) for place, field in enumerate(run.type)
    )

    def loop(index_type: Any, centred: bool | None) -> None:
        with cgutils.for_range(builder, length.ir) as turn:
            place = length.like(turn.index)
            column, value = _item(columns.view(index_type), place).astype(types.intp), _item(values, place)
            if centred is None:
                body(column, choose(present(center), lambda: value - _item(center, column), lambda: value))
            else:
                body(column, value - _item(center, column) if centred else value)

    with builder.if_else(wide.ir, likely=False) as (if_wide, if_narrow):
        with if_wide:
            loop(types.int64, None)
        with if_narrow, builder.if_else(present(center).ir, likely=False) as (if_centred, if_plain):
            with if_centred:
                loop(types.int32, True)
            with if_plain:
                loop(types.int32, False)


class _Sum:
    """In two chains that take turns, so that each addition need not wait for the last."""

    def __init__(self, zero: Value) -> None:
        self._zero = zero
        self._chains = [cgutils.alloca_once_value(zero.builder, zero.ir) for _ in range(2)]

    def _read(self) -> list[Value]:
        return [self._zero.like(self._zero.builder.load(chain)) for chain in self._chains]

    def add_product(self, a: Value, b: Value) -> None:
        older, newer = self._read()
        for value, chain in zip((newer, fma(a, b, older)), self._chains, strict=True):
            value.builder.store(value.ir, chain)

    def total(self) -> Value:
        older, newer = self._read()
        return older + newer


def _over_whole_vectors(like: Value, vectors: Value, emit: Callable[[Value, int, int], None]) -> None:
    """emit(first class, width, count) for every few vectors."""
    width = vector_type(like).lanes
    with cgutils.for_range(like.builder, ceil_div(vectors, MOST_VECTORS).ir) as loop:
        first = vectors.like(loop.index) * MOST_VECTORS
        counts = range(1, MOST_VECTORS + 1)
        each_case(
            minimum(vectors - first, MOST_VECTORS), counts, lambda count: emit(first * width, width, count)
        )


def _prefetch_next(line: Value, count: int, left: Value) -> None:
    """What the next turn takes of a line that has so many numbers left."""
    if count == MOST_VECTORS:
        taken = count * vector_type(line).lanes
        lead = where(left > taken, left.constant(taken), 0)
        for j in range(0, taken, LINE_BYTES * 8 // line.dtype.bitwidth):
            prefetch(line + (lead + j))


@primitive
def sum_lines(
    run: Any, lines: Any, pitch: Any, covered: Any, scale: Any, start: Any, out: Any, rates: Any = None
) -> Any:
    """out = start + scale * Σ value * the column's line, over a `covering_width`. `start` may be `out`.

    With a rate for each column, return Σ rate * value².
    """
    builder, zero = run.builder, out.constant(0, out.dtype)
    length = cgutils.alloca_once_value(builder, zero.ir)

    def emit(first: Any, width: int, count: int) -> None:
        piece = VectorType(out.dtype, width)
        sums, squares = [_Sum(zero.constant(0, piece)) for _ in range(count)], _Sum(zero)

        def add(column: Value, value: Value) -> None:
            line = lines + (column * pitch + first)
            _prefetch_next(line, count, covered - first)
            for v, total in enumerate(sums):
                total.add_product(load_as(line + v * width, piece), value)
            if rates is not None:
                squares.add_product(value * value, _item(rates, column))

        _each_entry(run, add)
        builder.store(squares.total().ir, length)
        for v, total in enumerate(sums):
            c = first + v * width
            store(out + c, fma(total.total(), scale, load_as(start + c, piece)))

    width = vector_type(out).lanes
    choose(
        covered >= width,
        lambda: _over_whole_vectors(out, covered / width, emit),
        lambda: each_case(covered, _narrow_widths(out), lambda narrow: emit(0, narrow, 1)),
    )
    return zero.like(builder.load(length))


@primitive
def add_to_lines(
    run: Any,
    lines: Any,
    pitch: Any,
    classes: Any,
    factors: Any,
    rates: Any = None,
    thresholds: Any = None,
    shrunk: Any = None,
) -> None:
    """Add value * factors to so many numbers of each column's line. Only its padding is written beyond them.

    With rates, each value is first multiplied by its column's. If there are thresholds too, the lines of
    `shrunk` get the new numbers, less their column's threshold.
    """
    builder, whole = run.builder, vector_type(lines).lanes
    written = where((pitch & (whole - 1)) > 0, classes, round_up(classes, whole))

    def emit(first: Any, width: int, count: int) -> None:
        piece = VectorType(lines.dtype, width)
        starts = [first + v * width for v in range(count)]
        held = [
            load(factors + c, classes - c) if width == whole else load_as(factors + c, piece) for c in starts
        ]

        def add(column: Value, value: Value) -> None:
            weighed = value if rates is None else value * _item(rates, column)
            _prefetch_next(lines + (column * pitch + first), count, written - first)
            places = [column * pitch + c for c in starts]
            sums = [
                fma(each, weighed, load_as(lines + j, piece)) for each, j in zip(held, places, strict=True)
            ]
            for total, j in zip(sums, places, strict=True):
                store(lines + j, total)
            if thresholds is not None:
                with builder.if_then(present(thresholds).ir):
                    threshold = _item(thresholds, column)
                    for total, j in zip(sums, places, strict=True):
                        store(shrunk + j, soft_threshold(total, threshold))

        _each_entry(run, add)

    _over_whole_vectors(lines, written / whole, emit)
    for narrow in _narrow_widths(lines):
        with builder.if_then(((written & narrow) > 0).ir):
            emit(written & -2 * narrow, narrow, 1)
