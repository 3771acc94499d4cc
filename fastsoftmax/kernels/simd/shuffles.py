"""Primitives that move numbers between lanes: transpositions, and reductions of many vectors at once."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types

from fastsoftmax.kernels.runtime import cpu
from fastsoftmax.kernels.runtime.primitives import INT32, Value, VectorType, llvm_type, primitive
from fastsoftmax.kernels.simd.vectors import (
    each_case,
    lane_numbers,
    load,
    load_as,
    maximum,
    store,
    vector_type,
)


def interleave(a: Value, b: Value, run: int) -> tuple[Value, Value]:
    """Swap a's odd runs of `run` lanes with b's even runs: one step of a transposition."""
    count = a.lanes
    even = [count + (lane ^ run) if lane & run else lane for lane in range(count)]
    odd = [count + lane if lane & run else lane ^ run for lane in range(count)]
    return a.shuffle(even, b), a.shuffle(odd, b)


def merged(vectors: Sequence[Value], combine: Callable[[Any, Any], Any]) -> Value:
    """One vector in which lane i has a share of vectors[i % len(vectors)], combined in one order for all."""
    run = 1
    while len(vectors) > 1:
        vectors = [combine(*interleave(a, b, run)) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        run *= 2
    return vectors[0]


def _square_at(pointer: Value) -> list[Value]:
    count = vector_type(pointer).lanes
    return [load(pointer + i * count) for i in range(count)]


@primitive
def lane_sums(square: Any) -> Any:
    """Of as many vectors as there are lanes: lane i gets the sum of the i-th."""
    return merged(_square_at(square), Value.__add__)


@primitive
def lane_maxima(square: Any) -> Any:
    return merged(_square_at(square), maximum)


def _transposed(vectors: Sequence[Value]) -> list[Value]:
    """Transpose each of the squares that lie side by side in these vectors."""
    result, run = list(vectors), 1
    while run < len(result):
        for i in range(len(result)):
            if not i & run:
                result[i], result[i | run] = interleave(result[i], result[i | run], run)
        run *= 2
    return result


def joined(pieces: Sequence[Value]) -> Value:
    if len(pieces) == 1:
        return pieces[0]
    left, right = joined(pieces[: len(pieces) // 2]), joined(pieces[len(pieces) // 2 :])
    return left.shuffle(range(2 * left.lanes), right)


@primitive
def gather_columns(source: Any, source_pitch: Any, target: Any, target_pitch: Any, columns: Any) -> None:
    """Turn 2, 4 or a vector's worth of columns, of a vector's worth of rows, into lines of the target.

    Loads do the coarse half of the shuffling for free, and none needs a mask.
    """
    count = vector_type(source).lanes

    def emit(width: int) -> None:
        pieces = [load_as(source + source_pitch * r, VectorType(source.dtype, width)) for r in range(count)]
        for c, vector in enumerate(_transposed([joined(pieces[i::width]) for i in range(width)])):
            store(target + target_pitch * c, vector)

    each_case(columns, {2, 4, count}, emit)


@primitive
def scatter_columns(source: Any, source_pitch: Any, target: Any, target_pitch: Any, columns: Any) -> None:
    """The reverse of `gather_columns`, for 2 or 4 columns."""

    def emit(width: int) -> None:
        vectors = _transposed([load(source + source_pitch * c) for c in range(width)])
        for r in range(vectors[0].lanes):
            start = r // width * width
            store(target + target_pitch * r, vectors[r % width].shuffle(range(start, start + width)))

    each_case(columns, (2, 4), emit)


@primitive
def gather_words(like: Any, source: Any, starts: Any) -> Any:
    """For each lane of like's vectors, the four bytes from source + starts[lane] on, as an int32."""
    words = lane_numbers(like)
    for i in range(words.lanes):
        word = load_as(source + load_as(starts + i, types.int64), types.int32)
        words = words.like(like.builder.insert_element(words.ir, word.ir, INT32(i)))
    return words


@primitive
def byte_is_set(words: Any, number: Any) -> Any:
    return ((words >> number * 8) & 0xFF) > 0


def _permuted(vector: Value, picks: Value) -> Value:
    """Each lane from the lane that its pick names. LLVM does not reliably find x86's instructions for it."""
    if "avx2" not in cpu.FEATURES:
        builder, picked = vector.builder, vector.ir
        for lane in map(INT32, range(vector.lanes)):
            pick = builder.extract_element(picks.ir, lane)
            picked = builder.insert_element(picked, builder.extract_element(vector.ir, pick), lane)
        return vector.like(picked)
    words = VectorType(types.float32, cpu.VECTOR_BYTES // 4)
    if vector.type != words:  # a float64 moves as its two halves
        picks = picks.shuffle([lane // 2 for lane in range(words.lanes)]) * 2
        picks += lane_numbers(picks.constant(0, words)) & 1
    name = "llvm.x86.avx512.permvar.sf.512" if cpu.VECTOR_BYTES == 64 else "llvm.x86.avx2.permps"
    moved = vector.call(
        name, words, vector.like(vector.builder.bitcast(vector.ir, llvm_type(words)), words), picks
    )
    return vector.like(vector.builder.bitcast(moved.ir, vector.ir.type))


@primitive
def load_repeated(source: Any, first: Any, repeats: Any) -> Any:
    """A vector from `first` on, of the sequence that has each of the source's numbers so many times.

    `repeats` is under a million. It reads a whole vector of the source, from the first number it needs.
    """
    whole = first / repeats
    steps = (lane_numbers(source) + (first - whole * repeats)).astype(types.float32) + 0.5
    picks = (steps * (1.0 / repeats.astype(types.float32))).astype(types.int32)
    return _permuted(load(source + whole), picks)
