"""How a Python function becomes a kernel: `serial` inside compiled code, `entry` as a way in from Python."""

import functools
import os
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils, codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import NativeValue, unbox

from fastsoftmax.kernels.runtime import cache, waiting
from fastsoftmax.kernels.runtime.primitives import Function, PointerType, builtin

# In Python each of these is an array or None. Compiled code gets the address of its first element, or null.
Floats: TypeAlias = Annotated[Any, "float"]  # the dtype that the kernel is compiled for
Doubles: TypeAlias = Annotated[Any, "float64"]
Labels: TypeAlias = Annotated[Any, "int32"]
Indices: TypeAlias = Annotated[Any, "int64"]
Bytes: TypeAlias = Annotated[Any, "uint8"]  # an array of any dtype
Vector: TypeAlias = Any

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# No fastmath: it would delete the tests for NaN and infinity, and undo the compensated sums.
# Kernels work on pointers, so they need no reference counts.
FLAGS = {
    "error_model": "numpy",
    "fastmath": False,
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}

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


def _tuning() -> Any:
    """LLVM's settings. Kernels vectorise and unroll themselves, and its own attempts only add code."""
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    return options


class _EntryLibrary(codegen.JITCodeLibrary):
    """An entry point with everything that it calls, optimised once as a whole."""

    def _optimize_functions(self, module: Any) -> None:
        waiting.pause()
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        waiting.pause()
        passes = binding.create_pass_builder(self._codegen._tm, _tuning())
        passes.getModulePassManager().run(self._final_module, passes)
        waiting.pause()


class _LinkOnlyLibrary(_EntryLibrary):
    """Code that waits for its entry point. Numba would optimise and emit it again at every level of calls."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _EntryCompiler(compiler.Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _EntryLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with waiting.compiling():
            return super().compile_extra(function)


@functools.cache
def compile_serial(
    function: Callable[..., Any], arguments: tuple[Any, ...], inline: bool | None = None
) -> Any:
    """Numba's compile result for a function that only compiled code calls."""
    waiting.pause()
    flags = compiler.Flags()
    options = {**FLAGS, "nopython": True, "no_cpython_wrapper": True, "forceinline": bool(inline)}
    cpu_target.options.parse_as_flags(flags, options)
    flags.no_compile = True
    target = cpu_target.target_context
    library = _LinkOnlyLibrary(target.codegen(), function.__qualname__)
    compiled = compiler.compile_extra(
        cpu_target.typing_context, target, function, arguments, None, flags, {}, library=library
    )
    if inline is False:
        library.get_function(compiled.fndesc.mangled_name).add_function_attribute("noinline")
    return compiled


def serial(function: Function, *, inline: bool | None = None) -> Function:
    """Let compiled code call a function, with positional arguments. It is compiled for the caller's types."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        compiled = compile_serial(function, signature.args, inline)
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, compiled.signature, arguments)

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
        self._dispatchers: list[Any] = []  # they own the machine code

    @global_compiler_lock
    def __missing__(self, dtype: np.dtype[Any]) -> Callable[..., Any]:
        if dtype not in self:
            with waiting.holding_interrupts():
                self[dtype] = self._load_or_compile(dtype)
        return self[dtype]

    def _load_or_compile(self, dtype: np.dtype[Any]) -> Callable[..., Any]:
        hints = {name: hint for name, hint in self.function.__annotations__.items() if name != "return"}
        dispatcher = numba.njit(self.function, nogil=True, pipeline_class=_EntryCompiler, **FLAGS)
        target = cpu_target.target_context.codegen().magic_tuple()
        dispatcher._cache = cache.cache_for(self.function, dtype.name, target)
        self._dispatchers.append(dispatcher)
        return dispatcher.compile(tuple(_numba_type(hint, dtype) for hint in hints.values()))


entry = Entry
float64_entry = functools.partial(Entry, dtypes=(FLOAT64,))
