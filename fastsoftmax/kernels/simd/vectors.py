"""Vector primitives. A vector is as wide as the CPU's registers."""

import mmap
import sys
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import binding, ir
from numba import types

from fastsoftmax.kernels.runtime import cpu
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES
from fastsoftmax.kernels.runtime.numba_internals import cgutils
from fastsoftmax.kernels.runtime.pointers import address
from fastsoftmax.kernels.runtime.primitives import (
    INT32,
    PointerType,
    Value,
    VectorType,
    align,
    fail,
    llvm_type,
    primitive,
)

STACK_LENGTH = 128
HUGE_BYTES = 4 << 20

# Linux's number, which the mmap module of some Pythons lacks.
MADV_HUGEPAGE = 14
TYPED_POINTERS = binding.llvm_version_info < (17,)


def vector_type(like: Any) -> VectorType:
    """The vector that goes with a pointer or another vector."""
    return VectorType(like.dtype, like.lanes or cpu.lanes_of(like.dtype.bitwidth // 8))


@primitive
def lanes(like: Any) -> Any:
    return like.constant(vector_type(like).lanes, types.intp)


@primitive
def itemsize(like: Any) -> Any:
    return like.constant(like.dtype.bitwidth // 8, types.intp)


@primitive
def splat(like: Any, number: Any) -> Any:
    """A vector with one number in every lane."""
    return like.constant(number, vector_type(like))


@primitive
def pinned(like: Any, number: Any) -> Any:
    """`splat` for a constant in a hot loop. LLVM would otherwise load it anew on every turn."""
    vector = splat(like, number)
    return vector.call(f"llvm.arithmetic.fence.{vector.suffix}", vector.type, vector)


@primitive
def lane_numbers(like: Any) -> Any:
    """0, 1, 2, ... as int32."""
    numbers = VectorType(types.int32, vector_type(like).lanes)
    return like.like(llvm_type(numbers)(list(range(numbers.lanes))), numbers)


@primitive
def first_lanes(like: Any, count: Any) -> Any:
    """A mask of the first `count` lanes."""
    return lane_numbers(like) < minimum(count, lanes(like))


def _merge(builder: Any, sides: list[tuple[Any, Any]]) -> Any:
    if sides[0][0] is None:
        return None
    merged = builder.phi(sides[0][0].ir.type)
    for value, block in sides:
        merged.add_incoming(value.ir, block)
    return sides[0][0].like(merged)


def choose(condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Branch on a condition that is usually true, and return the value of the side taken, if any."""
    builder, sides = condition.builder, []
    with builder.if_else(condition.ir, likely=True) as branches:
        for branch, emit in zip(branches, (then, otherwise), strict=True):
            with branch:
                sides.append((emit(), builder.block))
    return _merge(builder, sides)


@primitive
def rarely(condition: Any) -> Any:
    """The condition, with a hint that keeps LLVM from computing both sides of its branch."""
    return condition.call("llvm.expect.i1", types.boolean, condition, condition.constant(0))


def each_case(number: Value, choices: Iterable[int], emit: Callable[[int], Any]) -> Any:
    """Emit one version of some code for each value that `number` can have, and merge what they return."""
    builder, sides = number.builder, []
    impossible, done = builder.append_basic_block(), builder.append_basic_block()
    switch = builder.switch(number.ir, impossible)
    for choice in choices:
        block = builder.append_basic_block()
        switch.add_case(number.ir.type(choice), block)
        builder.position_at_end(block)
        sides.append((emit(choice), builder.block))
        builder.branch(done)
    builder.position_at_end(impossible)
    builder.unreachable()
    builder.position_at_end(done)
    return _merge(builder, sides)


def load_as(pointer: Value, numba_type: Any) -> Value:
    address = pointer.builder.bitcast(pointer.ir, llvm_type(numba_type).as_pointer())
    return pointer.like(pointer.builder.load(address, align=1), numba_type)


def _pointer_suffix(pointee: str) -> str:
    return f"p0{pointee * TYPED_POINTERS}"


def _masked(pointer: Value, operation: str, count: Value, vector: Value) -> Value:
    mask, alignment = first_lanes(vector, count), pointer.constant(1, types.int32)
    name = f"llvm.masked.{operation}.{vector.suffix}.{_pointer_suffix(vector.suffix)}"
    place = pointer.view(types.uint8)
    if TYPED_POINTERS:
        place = pointer.like(pointer.builder.bitcast(pointer.ir, vector.ir.type.as_pointer()))
    if operation == "load":
        return pointer.call(name, vector.type, place, alignment, mask, vector)
    return pointer.call(name, None, vector, place, alignment, mask)


def masked_load(pointer: Value, count: Value, fill: Value) -> Value:
    return _masked(pointer, "load", count, fill)


@primitive
def load(pointer: Any, count: Any = None, fill: Any = 0) -> Any:
    """Load a vector. Only `count` elements are read if that is fewer; the other lanes get `fill`."""
    if count is None:
        return load_as(pointer, vector_type(pointer))
    return choose(
        count >= lanes(pointer),
        lambda: load(pointer),
        lambda: masked_load(pointer, count, splat(pointer, fill)),
    )


@primitive
def store(pointer: Any, vector: Any, count: Any = None) -> None:
    """Store a vector in the pointer's dtype, or its first `count` lanes if that is fewer."""
    vector = vector.astype(pointer.dtype)
    if count is None:
        pointer.builder.store(vector.ir, pointer.builder.bitcast(pointer.ir, vector.ir.type.as_pointer()), 1)
        return

    def store_some() -> None:
        _masked(pointer, "store", count, vector)

    choose(count >= vector.lanes, lambda: store(pointer, vector), store_some)


@primitive
def replace_lanes(pointer: Any, kept: Any, value: Any) -> None:
    """In a stored vector, put a value in the lanes that are not kept. LLVM would use a slow masked store."""
    store(pointer, where(kept, pinned(pointer, load(pointer)), value))


@primitive
def store_in_pieces(pointer: Any, vector: Any, count: Any) -> None:
    """`store` for up to a vector, by halves: more code, but quicker than a mask without AVX-512."""
    if cpu.VECTOR_BYTES == 64:
        store(pointer, vector, count)
        return

    def store_some() -> None:
        rest, place, half = vector, pointer, vector.lanes // 2
        while half:
            low, high = rest.shuffle(range(half)), rest.shuffle(range(half, 2 * half))
            is_taken = (count & half) > 0
            with pointer.builder.if_then(is_taken.ir):
                store(place, low)
            rest, place, half = where(is_taken, high, low), place + (count & half), half // 2

    choose(count >= vector.lanes, lambda: store(pointer, vector), store_some)


@primitive
def misalignment(pointer: Any) -> Any:
    """Elements since the last address that is a whole number of vectors."""
    return (address(pointer) / itemsize(pointer)) & (vector_type(pointer).lanes - 1)


@primitive
def stream(pointer: Any, vector: Any) -> None:
    """Store past the cache, which saves reading the old contents. The pointer must have no misalignment."""
    builder = pointer.builder
    place = builder.bitcast(pointer.ir, vector.ir.type.as_pointer())
    instruction = builder.store(vector.ir, place, vector.lanes * vector.dtype.bitwidth // 8)
    instruction.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))


@primitive
def end_streaming(like: Any) -> None:
    """Make streamed stores visible to other threads."""
    like.builder.fence("seq_cst")


@primitive
def load_beside(like: Any, pointer: Any) -> Any:
    """Load one element, of any dtype, for each lane of the vectors that go with `like`."""
    return load_as(pointer, VectorType(pointer.dtype, vector_type(like).lanes))


@primitive
def widen(vector: Any) -> Any:
    return vector.astype(types.float64)


@primitive
def narrow(like: Any, vector: Any) -> Any:
    return vector.astype(like.dtype)


@primitive
def where(mask: Any, a: Any, b: Any) -> Any:
    a, b = align(a, b)
    if mask.lanes and not a.lanes:
        a, b = (each.constant(each, mask.type_with(each.dtype)) for each in (a, b))
    return a.like(a.builder.select(mask.ir, a.ir, b.ir))


@primitive
def maximum(a: Any, b: Any) -> Any:
    """The larger, or b if either is NaN."""
    a, b = align(a, b)
    return where(a > b, a, b)


@primitive
def minimum(a: Any, b: Any) -> Any:
    """The smaller, or b if either is NaN."""
    a, b = align(a, b)
    return where(a < b, a, b)


@primitive
def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) / b


@primitive
def round_up(a: Any, b: Any) -> Any:
    return ceil_div(a, b) * b


def _llvm_math(name: str, *operands: Any) -> Any:
    values = align(*operands)
    return values[0].call(f"llvm.{name}.{values[0].suffix}", values[0].type, *values)


@primitive
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the CPU can."""
    return _llvm_math("fmuladd", a, b, c)


@primitive
def sqrt(a: Any) -> Any:
    return _llvm_math("sqrt", a)


@primitive
def magnitude(a: Any) -> Any:
    return _llvm_math("fabs", a)


def fold(vector: Value, combine: Callable[[Any, Any], Any], width: int) -> Value:
    """Combine a vector's halves until `width` lanes are left."""
    while vector.lanes > width:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


@primitive
def fold_like(like: Any, vector: Any) -> Any:
    """Add a vector's halves until it is as wide as `like`."""
    return fold(vector, Value.__add__, like.lanes)


@primitive
def tree_sum(pointer: Any, pitch: Any, count: Any) -> Any:
    """Of 1, 2, 4, 8 or 16 stored vectors: the sum of each half's."""

    def total(first: int, taken: int) -> Any:
        half = taken // 2
        return total(first, half) + total(first + half, half) if half else load(pointer + pitch * first)

    return each_case(count, (1, 2, 4, 8, 16), lambda taken: total(0, taken))


@primitive
def first_lane(vector: Any) -> Any:
    return vector.like(vector.builder.extract_element(vector.ir, INT32(0)), vector.dtype)


@primitive
def lane_sum(vector: Any) -> Any:
    return first_lane(fold(vector, Value.__add__, 1))


@primitive
def lane_max(vector: Any) -> Any:
    return first_lane(fold(vector, maximum, 1))


@primitive
def any_lane(mask: Any) -> Any:
    bits = mask.builder.bitcast(mask.ir, ir.IntType(mask.lanes))
    return mask.like(mask.builder.icmp_unsigned("!=", bits, bits.type(0)), types.boolean)


@primitive
def all_lanes(mask: Any) -> Any:
    builder = mask.builder
    return mask.like(builder.not_(any_lane(mask.like(builder.not_(mask.ir))).ir), types.boolean)


@primitive
def prefetch(pointer: Any) -> None:
    """Start fetching a cache line into the second level. Any address is harmless."""
    hints = [pointer.constant(hint, types.int32) for hint in (0, 2, 1)]
    pointer.call(f"llvm.prefetch.{_pointer_suffix('i8')}", None, pointer.view(types.uint8), *hints)


@primitive
def distance(start: Any, end: Any) -> Any:
    """In elements."""
    return (address(end) - address(start)) / itemsize(start)


@primitive
def allocate(like: Any, count: Any) -> Any:
    """Room for elements of like's dtype, on a cache line. Not for a task, which cannot raise MemoryError."""
    builder, size = like.builder, count * itemsize(like) + LINE_BYTES
    block = like.call("malloc", PointerType(types.uint8), size)
    with builder.if_then(cgutils.is_null(builder, block.ir), likely=False):
        fail(builder, MemoryError, "no room for a kernel's scratch memory")
    if sys.platform == "linux":  # as NumPy does: a large block is mapped anew, and small pages fault slowly
        with builder.if_then((size >= HUGE_BYTES).ir, likely=False):
            advice = like.constant(MADV_HUGEPAGE, types.int32)
            like.call(
                "madvise", types.int32, round_up(address(block), mmap.PAGESIZE), size - mmap.PAGESIZE, advice
            )
    gap = LINE_BYTES - (address(block) & (LINE_BYTES - 1))
    builder.store(gap.astype(types.uint8).ir, (block + (gap - 1)).ir)  # for `release`
    return (block + gap).view(like.dtype)


def stack_room(like: Value, count: int) -> Value:
    with like.builder.goto_entry_block():
        room = like.builder.alloca(llvm_type(like.dtype), count)
    room.align = cpu.VECTOR_BYTES
    return like.like(room)


@primitive
def on_stack(like: Any) -> Any:
    """Room for STACK_LENGTH elements of like's dtype, until the calling function returns."""
    return stack_room(like, STACK_LENGTH)


@primitive
def square_on_stack(like: Any) -> Any:
    """The same, for as many vectors as there are lanes."""
    return stack_room(like, vector_type(like).lanes ** 2)


@primitive
def release(memory: Any) -> None:
    """Free what `allocate` returned."""
    start = memory.view(types.uint8)
    gap = load_as(start + (-1), types.uint8).astype(types.intp)
    memory.call("free", None, start + (-gap))


@primitive
def clear(pointer: Any, count: Any) -> None:
    cgutils.memset(pointer.builder, pointer.ir, (count * itemsize(pointer)).ir, 0)
