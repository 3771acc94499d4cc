"""Primitives on addresses."""

from collections.abc import Callable
from typing import Any

from numba import types

from fastsoftmax.kernels.runtime.numba_internals import cgutils
from fastsoftmax.kernels.runtime.primitives import PointerType, llvm_type, primitive


@primitive
def address(pointer: Any) -> Any:
    return pointer.like(pointer.builder.ptrtoint(pointer.ir, cgutils.intp_t), types.intp)


@primitive
def present(pointer: Any) -> Any:
    """False for a null pointer, which is how None arrives."""
    return pointer.like(cgutils.is_not_null(pointer.builder, pointer.ir), types.boolean)


@primitive
def null(like: Any) -> Any:
    return like.like(like.ir.type(None))


@primitive
def pointer_like(like: Any, pointer: Any) -> Any:
    """The same address, as a pointer to like's dtype."""
    return pointer.view(like.dtype)


def _pointer_to(dtype: Any) -> Callable[[Any], Any]:
    def convert(pointer: Any) -> Any:
        if isinstance(pointer.type, PointerType):
            return pointer.view(dtype)
        target = PointerType(dtype)
        return pointer.like(pointer.builder.inttoptr(pointer.ir, llvm_type(target)), target)

    return primitive(convert)


# Each takes a pointer or an address.
as_bytes, as_labels, as_indices, as_doubles = map(
    _pointer_to, (types.uint8, types.int32, types.int64, types.float64)
)
