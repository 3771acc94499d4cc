"""Numba's arrays, as the overloads check them and hand them to the drivers.

Numba drops the untaken side of `if argument is None`, but only if the test stands alone.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.runtime.numba_internals import TypingError, as_dtype
from fastsoftmax.kernels.runtime.pointers import address, null
from fastsoftmax.kernels.simd.numba_arrays import pointer

# The caller's fastmath would be inherited, and would delete the tests for NaN.
_OPTIONS = {"fastmath": False, "forceinline": True, "error_model": "numpy"}
compiled_form = functools.partial(overload, jit_options=_OPTIONS)
inlined_helper = register_jitable(**_OPTIONS)
# For one that calls a driver. Numba would optimise all the driver's code again for each level of calls.
merged_helper = register_jitable(inline="always")
Implementation = Callable[..., Any]


def is_none(given: Any) -> bool:
    return given is None or isinstance(given, types.NoneType | types.Omitted)


def is_omitted(given: Any) -> bool:
    return not isinstance(given, types.Type) or is_none(given)


def constant(name: str, given: Any) -> Any:
    """The value of an option that decides the result's type."""
    if isinstance(given, types.Literal):
        return given.literal_value
    if isinstance(given, types.Omitted):
        return given.value
    if isinstance(given, types.Type):
        raise TypingError(f"{name} decides the result's type, so in compiled code it must be a constant.")
    return given


def working_type(name: str, array: Any, dimensions: int | None = None) -> Any:
    if not isinstance(array, types.Array) or not array.ndim or not checks.is_real(as_dtype(array.dtype)):
        raise TypingError(f"{name} must be an array of real numbers, but is {array}.")
    if dimensions not in (None, array.ndim):
        raise TypingError(f"{name} must be {dimensions}-D, but is {array.ndim}-D.")
    return checks.working_dtype(as_dtype(array.dtype)).type


def check_writable(name: str, array: Any, dimensions: int | None = None, dtype: Any = None) -> None:
    if not (isinstance(array, types.Array) and array.mutable and isinstance(array.dtype, types.Float)):
        raise TypingError(f"{name} must be a writable array of floats, but is {array}.")
    found = working_type(name, array, dimensions)
    if dtype not in (None, found):
        raise TypingError(f"{name} has dtype {array.dtype}, but must be {dtype.__name__}.")


@register_jitable
def contiguous(array: Any, dtype: Any) -> Any:
    return np.ascontiguousarray(np.asarray(array, dtype))


@inlined_helper
def pointer_or_null(array: Any) -> Any:
    """Null stands for an empty array."""
    return pointer(array) if array.size else null(pointer(array))


@inlined_helper
def output(out: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    if out is None:
        return np.empty(shape, dtype)
    if out.shape != shape:
        raise ValueError("out must have the shape of the result.")
    return out


@inlined_helper
def overlap(a: Any, b: Any) -> bool:
    """For contiguous arrays."""
    first, second = address(pointer(a)), address(pointer(b))
    return max(first, second) < min(first + a.size * a.itemsize, second + b.size * b.itemsize)


@register_jitable
def _span(array: Any) -> tuple[int, int]:
    low = high = address(pointer(array))
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high + array.itemsize if array.size else low


@register_jitable
def spans_overlap(a: Any, b: Any) -> bool:
    """Whether arrays of any layout may share memory."""
    first, second = _span(a), _span(b)
    return max(first[0], second[0]) < min(first[1], second[1])


@inlined_helper
def overlaps_partly(a: Any, b: Any) -> bool:
    return overlap(a, b) & (address(pointer(a)) != address(pointer(b)))


@inlined_helper
def refuse_partial_overlap(out: Any, given: Any) -> None:
    if overlaps_partly(out, given):
        raise ValueError("out overlaps an input in memory. Pass that input itself, or a separate array.")


@register_jitable
def copy_back(original: Any, written: Any) -> None:
    """After writing to `np.ascontiguousarray(original)`, which may have been a copy. None is passed over."""
    if original is None:
        return
    if address(pointer(original)) != address(pointer(written)):
        values = written.reshape(-1)
        for i, index in enumerate(np.ndindex(original.shape)):
            original[index] = values[i]


def flat(values: Any, dtype: Any) -> Any:
    """A contiguous vector: of an array's elements, of one number, or empty for None."""
    raise NotImplementedError("only compiled code can call this")


@overload(flat, strict=False)
def _flat(values: Any, dtype: Any) -> Implementation:
    if is_none(values):
        return lambda values, dtype: np.empty(0, dtype)
    if isinstance(values, types.Array):
        return lambda values, dtype: contiguous(values, dtype).reshape(-1)
    return lambda values, dtype: np.full(1, values, dtype)


def has_shape(values: Any, shape: tuple[int, ...]) -> bool:
    """None has any shape, and a number has ()."""
    raise NotImplementedError("only compiled code can call this")


@overload(has_shape, strict=False)
def _has_shape(values: Any, shape: Any) -> Implementation:
    if getattr(values, "ndim", 0) == len(shape) > 0:
        return lambda values, shape: values.shape == shape
    fits = is_none(values) or getattr(values, "ndim", 0) == len(shape)
    return lambda values, shape: fits
