"""Bundles: a few vectors that are computed as one, so that their instructions alternate.

exp is a chain of some fifty cycles. Taken a vector at a time, its waiting steps fill the CPU's scheduler, and
its constants do not fit in sixteen registers. Each primitive here also takes a lone vector.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from fastsoftmax.kernels.runtime import cpu
from fastsoftmax.kernels.runtime.pointers import address
from fastsoftmax.kernels.runtime.primitives import Value, VectorType, primitive
from fastsoftmax.kernels.simd.shuffles import joined
from fastsoftmax.kernels.simd.vectors import (
    choose,
    fold,
    load,
    load_as,
    masked_load,
    maximum,
    minimum,
    prefetch,
    store,
    stream,
)

BUNDLE = 4


def _width(like: Value) -> int:
    return cpu.lanes_of(like.dtype.bitwidth // 8)


def _parts(bundle: Value) -> list[Value]:
    width = _width(bundle)
    return [bundle.shuffle(range(first, first + width)) for first in range(0, bundle.lanes, width)]


def _each(like: Value, emit: Callable[[int], Value]) -> Value:
    return joined([emit(i) for i in range(like.lanes // _width(like))])


def is_bundle(value: Value) -> bool:
    return value.lanes > _width(value)


def abreast(bundle: Value) -> Value:
    """The same bundle, once all its vectors have come this far.

    With sixteen registers, LLVM would save some by finishing one vector's chain before it starts the next.
    """
    if not is_bundle(bundle) or cpu.VECTOR_BYTES != 32:
        return bundle
    parts = [part.ir for part in _parts(bundle)]
    kinds = [part.type for part in parts]
    constraints = ",".join(["=x"] * len(parts) + list(map(str, range(len(parts)))))
    results = bundle.builder.asm(
        ir.FunctionType(ir.LiteralStructType(kinds), kinds), "", constraints, parts, False
    )
    kind = VectorType(bundle.dtype, _width(bundle))
    return _each(bundle, lambda i: bundle.like(bundle.builder.extract_value(results, i), kind))


@primitive
def bundled(vector: Any) -> Any:
    """A bundle with this vector in every place."""
    return joined([vector] * BUNDLE)


@primitive
def repeated(like: Any, vector: Any) -> Any:
    """The vector, as often as `like` has vectors."""
    return _each(like, lambda _: vector)


@primitive
def load_each(like: Any, pointer: Any, step: Any, count: Any, fill: Any) -> Any:
    """As many vectors as `like` has, `step` elements apart. Only a lone vector stops at `count` elements."""
    if not is_bundle(like):
        return load(pointer, count, fill)
    return _each(like, lambda i: load(pointer + step * i))


@primitive
def store_each(pointer: Any, step: Any, bundle: Any, count: Any = None) -> None:
    parts = _parts(bundle)
    for i, part in enumerate(parts):
        store(pointer + step * i, part, count if len(parts) == 1 else None)


@primitive
def stream_each(pointer: Any, bundle: Any, room: Any) -> None:
    """`stream` the vectors side by side. The last is left out unless all fit in `room` elements."""
    *others, last = _parts(bundle)
    for i, part in enumerate(others):
        stream(pointer + i * part.lanes, part)
    choose(room >= bundle.lanes, lambda: stream(pointer + len(others) * last.lanes, last), lambda: None)


@primitive
def prefetch_each(like: Any, pointer: Any, step: Any) -> None:
    for i in range(like.lanes // _width(like)):
        prefetch(pointer + step * i)


@primitive
def sum_of(bundle: Any) -> Any:
    """One vector: the sum of the bundle's."""
    return fold(bundle, Value.__add__, _width(bundle))


@primitive
def highest_of(bundle: Any, highest: Any) -> Any:
    """Lane by lane, the highest of a bundle's vectors and one more. NaN in the bundle is passed over."""
    for part in _parts(bundle):
        highest = maximum(part, highest)
    return highest


@primitive
def sum_but_highest(bundle: Any, other: Any) -> Any:
    """Lane by lane, the sum of a bundle's vectors and one more, but for the highest. It keeps NaN."""
    lower = []
    for part in _parts(bundle):
        lower.append(minimum(other, part))
        other = maximum(part, other)
    return sum_of(joined(lower))


@primitive
def load_flags(like: Any, flags: Any, end: Any) -> Any:
    """Whether each of as many bytes as `like` has lanes is set. None is read from `end` on."""
    room, kind = address(end) - address(flags), VectorType(types.uint8, like.lanes)
    if is_bundle(like):
        found = load_as(flags, kind)
    else:
        found = choose(
            room >= like.lanes,
            lambda: load_as(flags, kind),
            lambda: masked_load(flags, room, like.constant(0, kind)),
        )
    return found.astype(types.Integer.from_bitwidth(like.dtype.bitwidth)) > 0
