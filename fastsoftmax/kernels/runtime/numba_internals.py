"""Every name of Numba's that is not public. tests/kernels/test_numba_internals.py shows that each hook fires.

The imported ones are those that any extension which emits LLVM needs. The rest only make compiling quicker,
or its result last and travel. If one of those has gone, kernels are compiled by stock Numba.
"""

import contextlib
import functools
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numba
from llvmlite import binding
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.np.numpy_support import as_dtype
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastsoftmax.kernels.runtime import cpu, waiting

__all__ = [
    "AbstractTemplate",
    "TypingError",
    "as_dtype",
    "cgutils",
    "cpu_target",
    "global_compiler_lock",
    "infer_global",
    "to_fixed_tuple",
]

# No fastmath: it would delete the tests for NaN and infinity, and undo the compensated sums.
# Kernels work on pointers, so they need no reference counts.
FLAGS = {
    "error_model": "numpy",
    "fastmath": False,
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}
# Kernels have no closures or overloads to inline, and no references for the last of these to release.
_IDLE_PASSES = ("inline_closure_likes", "inline_overloads", "inline_inlinables", "ir_legalization")


class Store(Protocol):
    def load(self) -> bytes | None: ...
    def save(self, code: bytes) -> None: ...


class Hooks(NamedTuple):
    codegen: Any  # which compiles for `cpu.TARGET`
    entry_library: Any
    link_only_library: Any
    typing: Any
    lower: Any
    lean_compiler: Any
    entry_compiler: Any


def _tuning() -> Any:
    """LLVM's settings. Kernels vectorise and unroll themselves, and its own attempts only add code."""
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    return options


def _register_variables(blocks: dict[int, Any]) -> set[str]:
    """Those that need no stack slot: assigned once, in a block that dominates and precedes every use."""
    from numba.core import analysis, ir

    dominators, homes = analysis.compute_cfg_from_blocks(blocks).dominators(), {}
    slotted = set()
    for label, block in blocks.items():
        for assignment in block.find_insts(ir.Assign):
            if (name := assignment.target.name) in homes:
                slotted.add(name)
            homes[name] = label
    for label, names in analysis.compute_use_defs(blocks).usemap.items():
        earlier = {each for each in dominators[label] if each < label}
        slotted.update(name for name in names if homes.get(name) not in earlier)
    return homes.keys() - slotted


@functools.cache
def hooks() -> Hooks:
    from numba.core import codegen, compiler, compiler_machinery, lowering, typed_passes

    class TargetCodegen(codegen.JITCPUCodegen):
        def _get_host_cpu_name(self) -> str:
            return cpu.TARGET.name

        def _get_host_cpu_features(self) -> str:
            return cpu.TARGET.features

    class EntryLibrary(codegen.JITCodeLibrary):
        """An entry point with everything that it calls, optimised once as a whole."""

        def _optimize_functions(self, module: Any) -> None:
            waiting.pause()
            module.data_layout = self._codegen._data_layout

        def _optimize_final_module(self) -> None:
            waiting.pause()
            passes = binding.create_pass_builder(self._codegen._tm, _tuning())
            passes.getModulePassManager().run(self._final_module, passes)
            waiting.pause()

    class LinkOnlyLibrary(EntryLibrary):
        """Code that waits for its entry point. Numba would link and emit it at every level of calls."""

        def __init__(self, name: str, outlined: bool) -> None:
            super().__init__(hooks().codegen, name)
            self._outlined = outlined
            self.callees: dict[Any, None] = {}  # each after a caller, or the linker would drop it

        def add_ir_module(self, module: Any) -> None:
            for function in module.functions:
                if self._outlined and not function.is_declaration:
                    function.attributes.add("noinline")
            super().add_ir_module(module)

        def add_linking_library(self, library: Any) -> None:
            self.callees[library] = None

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_final_module(self) -> None:
            self._finalized = True

    class Typing:
        """Numba's typing context, which would search all its overloads again for each `+` of two integers."""

        def __init__(self) -> None:
            self._resolve = functools.cache(
                functools.partial(cpu_target.typing_context.resolve_function_type, kws={})
            )
            self.resolve_getattr = functools.cache(cpu_target.typing_context.resolve_getattr)

        def __getattr__(self, name: str) -> Any:
            return getattr(cpu_target.typing_context, name)

        def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
            if keywords:
                return cpu_target.typing_context.resolve_function_type(function, arguments, keywords)
            return self._resolve(function, tuple(arguments))

    typing = Typing()

    class Lower(lowering.Lower):
        def lower_binop(self, result_type: Any, expression: Any, operator: Any) -> Any:
            """Numba's types the operator again, and has a form for constant powers that kernels never use."""
            function, given = typing.resolve_value_type(operator), self.fndesc.calltypes[expression]
            emit = self.context.get_function(function, typing.resolve_function_type(function, given.args, {}))
            result = emit(
                self.builder, tuple(map(self._cast_var, (expression.lhs, expression.rhs), given.args))
            )
            return self.context.cast(self.builder, result, given.return_type, result_type)

        def _find_singly_assigned_variable(self) -> None:
            self._singly_assigned_vars = _register_variables(self.blocks)
            self._blk_local_varmap: dict[str, Any] = {}

    @compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
    class Lowering(typed_passes.NativeLowering):
        _name, lowering_class = "fastsoftmax_lowering", Lower

    class LeanCompiler(compiler.Compiler):
        def define_pipelines(self) -> list[Any]:
            self.state.typingctx = typing
            (pipeline,) = super().define_pipelines()
            pipeline.passes[:] = [
                (Lowering if step is typed_passes.NativeLowering else step, description)
                for step, description in pipeline.passes
                if step.name() not in _IDLE_PASSES
            ]
            pipeline.finalize()
            return [pipeline]

    class EntryCompiler(LeanCompiler):
        def compile_extra(self, function: Callable[..., Any]) -> Any:
            self.state.library = EntryLibrary(hooks().codegen, function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Hooks(
        TargetCodegen("fastsoftmax"),
        EntryLibrary,
        LinkOnlyLibrary,
        Typing,
        Lower,
        LeanCompiler,
        EntryCompiler,
    )


class Fallback:
    stock = False


def _hooked_or_stock(hooked: Callable[[], Any], stock: Callable[[], Any]) -> Any:
    if Fallback.stock:
        return stock()
    try:
        return hooked()
    except Exception as error:  # a name that has changed can fail in any way
        Fallback.stock, cause = True, f"{type(error).__name__}: {error}"
    try:
        compile_serial.cache_clear()
        result = stock()
    except Exception:  # the fault is the kernel's own
        Fallback.stock = False
        raise
    warnings.warn(
        f"Numba {numba.__version__} has changed ({cause[:200]}), so fastsoftmax compiles more slowly. "
        "Upgrade fastsoftmax.",
        stacklevel=1,
    )
    return result


def _stock(function: Callable[..., Any], arguments: tuple[Any, ...], **options: Any) -> Any:
    dispatcher = numba.njit(function, error_model="numpy", **options)
    dispatcher.compile(arguments)
    return dispatcher.overloads[arguments]


def _link_only(function: Callable[..., Any], arguments: tuple[Any, ...], inline: bool | None) -> Any:
    from numba.core import compiler

    flags = compiler.Flags()
    options = {**FLAGS, "nopython": True, "no_cpython_wrapper": True, "forceinline": bool(inline)}
    cpu_target.options.parse_as_flags(flags, options)
    flags.no_compile = True
    library = hooks().link_only_library(function.__qualname__, inline is False)
    compiled = compiler.compile_extra(
        cpu_target.typing_context,
        cpu_target.target_context,
        function,
        arguments,
        None,
        flags,
        {},
        library=library,
        pipeline_class=hooks().lean_compiler,
    )
    # Callers need none of the typed IR, which every full garbage collection would walk from now on.
    compiled.fndesc.typemap = compiled.fndesc.calltypes = None
    return compiled._replace(type_annotation=None)


@functools.cache
def compile_serial(
    function: Callable[..., Any], arguments: tuple[Any, ...], inline: bool | None = None
) -> Any:
    """Numba's compile result for a function that only compiled code calls."""
    waiting.pause()
    return _hooked_or_stock(
        lambda: _link_only(function, arguments, inline),
        lambda: _stock(function, arguments, no_cpython_wrapper=True),
    )


def call_compiled(
    context: Any, builder: Any, compiled: Any, arguments: Any, *, may_raise: bool = True
) -> Any:
    """Emit a call to what `compile_serial` gave."""
    context.add_linking_libs([compiled.library, *getattr(compiled.library, "callees", ())])
    if may_raise:
        return context.call_internal(builder, compiled.fndesc, compiled.signature, arguments)
    return context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, arguments)[1]


def address_of(compiled: Any) -> int:
    """Of the machine code of what `entry_of` gave."""
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def call_address(context: Any, builder: Any, address: Any, parameters: Sequence[Any], arguments: Any) -> Any:
    """Emit a call to an `address_of` a function that returns nothing."""
    convention, nothing = context.call_conv, numba.types.none
    function = builder.inttoptr(address, convention.get_function_type(nothing, parameters).as_pointer())
    status, result = convention.call_function(builder, function, nothing, parameters, arguments)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


def _hooked_entry(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    dispatcher = numba.njit(function, nogil=True, pipeline_class=hooks().entry_compiler, **FLAGS)
    dispatcher.compile(arguments)
    return dispatcher.overloads[arguments]


def _in_one_chunk(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function with room for all the Python frames below it.

    CPython keeps frames in chunks of 16 KiB, and may map and unmap one for each call that crosses an edge.
    In a compile's deep recursion, that takes a tenth of the time. A frame of just over 512 KiB gets a chunk
    of twice that size, and leaves the rest to its callees.
    """
    return function(*arguments)


_in_one_chunk.__code__ = _in_one_chunk.__code__.replace(co_stacksize=1 << 16)


def target() -> str | None:
    """What entries are really compiled for, or None if their code must not be kept."""
    if Fallback.stock:
        return None
    with contextlib.suppress(Exception):
        triple, *processor = hooks().codegen.magic_tuple()
        # On macOS the triple ends in the system's release, which every update changes.
        return repr((re.sub(r"(darwin|macosx)[\d.]+", r"\1", triple), *processor))
    return None


def entry_of(function: Callable[..., Any], signature: Callable[[], tuple[Any, ...]], store: Store) -> Any:
    """A compile result, which owns the machine code of its `entry_point`, from the store if that has it."""
    with contextlib.suppress(Exception):
        if (code := store.load()) is not None:
            from numba.core.compiler import CompileResult

            return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(code))
    with waiting.compiling():
        compiled = _in_one_chunk(
            _hooked_or_stock,
            lambda: _hooked_entry(function, signature()),
            lambda: _stock(function, signature(), nogil=True),
        )
    with contextlib.suppress(Exception):
        if not Fallback.stock and compiled.library.codegen is hooks().codegen:
            from numba.core import serialize

            store.save(serialize.dumps(compiled._reduce()))
    return compiled


def thread_limit() -> int | None:
    """What `numba.set_num_threads` has set, if Numba's pool has started.

    `numba.get_num_threads` would start that pool, and take locks that a fork can leave held for ever.
    """
    pool: Any = sys.modules.get("numba.np.ufunc.parallel")
    if not getattr(pool, "_is_initialized", False):
        return None
    return max(1, getattr(pool, "_get_num_threads", numba.get_num_threads)())
