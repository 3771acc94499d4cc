"""Reading arrays whose dtype is known only at run time, so that one compiled kernel serves them all."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

from fastsoftmax.kernels.runtime import cpu
from fastsoftmax.kernels.runtime.numba_internals import cgutils
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.primitives import Value, VectorType, llvm_type, primitive
from fastsoftmax.kernels.simd.vectors import choose, each_case, load, load_as, store, vector_type, where

# NumPy has no bfloat16. This stand-in can be moved and indexed, but refuses arithmetic and casts.
BFLOAT16 = np.dtype([("bfloat16_low", "u1"), ("bfloat16_high", "u1")])
STORED_DTYPES = (*map(np.dtype, ["f4", "f8", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]), BFLOAT16)
KINDS = {dtype: kind for kind, dtype in enumerate(STORED_DTYPES)} | {np.dtype(bool): 3}


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if dtype == BFLOAT16 else str(dtype)


def computable(array: Any) -> Any:
    """The array in a dtype that NumPy can compute with: bfloat16 is widened to float32."""
    if array.dtype.kind != "V" or array.dtype != BFLOAT16:
        return array
    return np.asarray(np.left_shift(array.view(np.uint16), 16, dtype=np.uint32)).view(np.float32)


def _from_half(bits: Value) -> Any:
    """float32 from the bits of a float16."""
    single = bits.type_with(types.float32)
    if cpu.ARM or "f16c" in cpu.FEATURES:
        half = ir.VectorType(ir.HalfType(), bits.lanes) if bits.lanes else ir.HalfType()
        return bits.like(bits.builder.fpext(bits.builder.bitcast(bits.ir, half), llvm_type(single)), single)
    wide = bits.astype(types.int32)
    unsigned = (wide & 0x7FFF) << 13
    finite = (unsigned.view(types.float32) * 2.0**112).view(types.int32)
    unsigned = where(unsigned >= 0x7C00 << 13, unsigned | 0x7F800000, finite)
    return (unsigned | (wide & 0x8000) << 16).view(types.float32)


def _from_bfloat(bits: Value) -> Any:
    """A bfloat16 is the upper half of a float32."""
    return (bits.astype(types.int32) << 16).view(types.float32)


_DECODERS = {np.dtype(np.float16): _from_half, BFLOAT16: _from_bfloat}


def _convert(like: Value, pointer: Value, lanes: int, case: int) -> Any:
    decode = _DECODERS.get(STORED_DTYPES[case])
    stored = types.uint16 if decode else from_dtype(STORED_DTYPES[case])
    value = load_as(pointer, VectorType(stored, lanes) if lanes else stored)
    return (decode(value) if decode else value).astype(like.dtype)


@primitive
def read_element(like: Any, kind: Any, pointer: Any) -> Any:
    """The element of dtype STORED_DTYPES[kind] at a byte pointer, in like's dtype."""
    usual, convert = KINDS[np.dtype(like.dtype.name)], functools.partial(_convert, like, pointer, 0)
    others = [case for case in range(len(STORED_DTYPES)) if case != usual]
    return choose(kind == usual, lambda: convert(usual), lambda: each_case(kind, others, convert))


@primitive
def read_vectors(kind: Any, source: Any, count: Any, center: Any, out: Any) -> None:
    """Copy `count` whole vectors of such elements to out, less `center` unless that is null."""
    width = vector_type(out).lanes

    def copy(case: int) -> None:
        with cgutils.for_range(out.builder, count.ir) as loop:
            j = count.like(loop.index) * width
            values = _convert(out, source + j * STORED_DTYPES[case].itemsize, width, case)
            store(out + j, choose(present(center), lambda: values - load(center + j), lambda: values))

    each_case(kind, range(len(STORED_DTYPES)), copy)


@primitive
def kind_of(like: Any) -> Any:
    return like.constant(KINDS[np.dtype(like.dtype.name)], types.intp)


@primitive
def read_index(indices: Any, wide: Any, position: Any) -> Any:
    """An entry of an int64 array if `wide`, else of an int32 array."""
    return choose(
        wide,
        lambda: load_as(indices + position * 8, types.int64),
        lambda: load_as(indices + position * 4, types.int32).astype(types.int64),
    )
