"""The bridge from Numba's arrays, in a user's compiled function, to the pointers that kernels take."""

from typing import Any

from numba import types

from fastsoftmax.kernels.runtime.numba_internals import as_dtype, cpu_target
from fastsoftmax.kernels.runtime.primitives import PointerType, llvm_type, primitive
from fastsoftmax.kernels.simd.dtypes import KINDS


@primitive
def pointer(array: Any) -> Any:
    """The address of an array's first element. It does not keep the array alive."""
    field = cpu_target.target_context.data_model_manager[array.type].get(array.builder, array.ir, "data")
    target = PointerType(types.uint8 if array.dtype == types.boolean else array.dtype)
    return array.like(array.builder.bitcast(field, llvm_type(target)), target)


@primitive
def stored_kind(array: Any) -> Any:
    return array.constant(KINDS[as_dtype(array.dtype)], types.intp)


@primitive
def keep_alive(arrays: Any) -> None:
    """Numba frees an array after its last use, and this is one."""
