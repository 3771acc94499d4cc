"""How a Python function becomes a kernel: `serial` inside compiled code, `entry` as a way in from Python."""

import functools
import os
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
from numba import types
from numba.extending import NativeValue, unbox

from fastsoftmax.kernels.runtime import cache, waiting
from fastsoftmax.kernels.runtime.numba_internals import (
    address_of,
    call_address,
    call_compiled,
    cgutils,
    compile_serial,
    entry_of,
    global_compiler_lock,
)
from fastsoftmax.kernels.runtime.primitives import Function, PointerType, builtin

# In Python each of these is an array or None. Compiled code gets the address of its first element, or null.
Floats: TypeAlias = Annotated[Any, "float"]  # the dtype that the kernel is compiled for
Doubles: TypeAlias = Annotated[Any, "float64"]
Labels: TypeAlias = Annotated[Any, "int32"]
Indices: TypeAlias = Annotated[Any, "int64"]
Bytes: TypeAlias = Annotated[Any, "uint8"]  # an array of any dtype
Vector: TypeAlias = Any

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# A child forked in the middle of another thread's compile would inherit a lock that nobody releases.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@unbox(PointerType)
def _address_of_array(pointer: PointerType, array: Any, c: Any) -> Any:
    # NumPy's C API fixes the data pointer as the first field after the object header.
    field = c.builder.bitcast(array, cgutils.voidptr_t)
    field = c.builder.gep(field, [cgutils.intp_t(object.__basicsize__)])
    pointer_type = c.context.get_value_type(pointer)
    result = cgutils.alloca_once_value(c.builder, pointer_type(None))
    with c.builder.if_then(c.builder.icmp_unsigned("!=", array, c.pyapi.borrow_none())):
        c.builder.store(c.builder.load(c.builder.bitcast(field, pointer_type.as_pointer())), result)
    return NativeValue(c.builder.load(result))


def serial(function: Function, *, inline: bool | None = None, may_raise: bool = True) -> Function:
    """Let compiled code call a function, with positional arguments. It is compiled for the caller's types."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        compiled = compile_serial(function, signature.args, inline)
        return call_compiled(context, builder, compiled, arguments, may_raise=may_raise)

    builtin(function, lambda given: compile_serial(function, given, inline).signature.return_type, emit)
    return function


def inlined(function: Function) -> Function:
    """A serial function that is always merged into its caller."""
    return serial(function, inline=True)


def outlined(function: Function) -> Function:
    """One that never is. A scalar loop then keeps its registers, which in a large caller it would not."""
    return serial(function, inline=False)


def _numba_type(annotation: Any, dtype: np.dtype[Any]) -> Any:
    if typing.get_origin(annotation) is Annotated:
        name = typing.get_args(annotation)[1]
        return PointerType(getattr(types, dtype.name if name == "float" else name))
    if hasattr(annotation, "_fields"):
        fields = [_numba_type(field, dtype) for field in annotation.__annotations__.values()]
        return types.BaseTuple.from_types(fields, annotation)
    return {int: types.intp, float: types.float64, bool: types.boolean}[annotation]


class Entry(dict[np.dtype[Any], Callable[..., Any]]):
    """A kernel that Python calls as `kernel[dtype](...)`. It compiles on first use and releases the GIL.

    Its signature comes from its annotations, so layout and write flags never cause another compile.
    Nothing checks the arguments: the caller answers for every dtype, stride and length.
    """

    def __init__(
        self, function: Callable[..., Any], dtypes: Sequence[np.dtype[Any]] = (FLOAT32, FLOAT64)
    ) -> None:
        super().__init__()
        self.function, self.dtypes = serial(function), dtypes
        self._compiled: dict[np.dtype[Any], Any] = {}  # they own the machine code

    @global_compiler_lock
    def __missing__(self, dtype: np.dtype[Any]) -> Callable[..., Any]:
        if dtype not in self:
            with waiting.holding_interrupts(), waiting.off_the_clock():
                compiled = entry_of(self.function, lambda: self._signature(dtype), self.file(dtype))
                self[dtype] = self._compiled.setdefault(dtype, compiled).entry_point
        return self[dtype]

    def file(self, dtype: np.dtype[Any]) -> cache.CodeFile:
        return cache.CodeFile(self.function, dtype.name)

    def _signature(self, dtype: np.dtype[Any]) -> tuple[Any, ...]:
        hints = self.function.__annotations__
        return tuple(_numba_type(hint, dtype) for name, hint in hints.items() if name != "return")


class SharedEntry(Entry):
    """One that returns nothing, and that other kernels call as `at(address, ...)`.

    They then do not each compile a copy of it. The address must be that for their own dtype.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function)
        self._addresses: dict[np.dtype[Any], int] = {}

        def at(address: int, *arguments: Any) -> None:
            raise NotImplementedError("only compiled code can call an address")

        def result_type(given: tuple[Any, ...]) -> Any:
            return types.none if given[1:] in map(self._signature, self.dtypes) else None

        def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
            return call_address(context, builder, arguments[0], signature.args[1:], arguments[1:])

        builtin(at, result_type, emit)
        self.at = at

    def address(self, dtype: np.dtype[Any]) -> int:
        if dtype not in self._addresses:
            with global_compiler_lock:
                self[dtype]
                self._addresses[dtype] = address_of(self._compiled[dtype])
        return self._addresses[dtype]


entry, shared_entry = Entry, SharedEntry
float64_entry = functools.partial(Entry, dtypes=(FLOAT64,))
