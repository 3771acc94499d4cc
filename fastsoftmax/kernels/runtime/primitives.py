"""Primitives: small Python functions that emit LLVM instructions in place when a kernel calls them.

A primitive receives `Value`s, whose operators emit code, so that it reads like its formula. Python's own
loops and conditions run while compiling. A kernel has the same operators on vectors and pointers.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from fastsoftmax.kernels.runtime.numba_internals import AbstractTemplate, cgutils, cpu_target, infer_global

Function = TypeVar("Function", bound=Callable[..., Any])
INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


class PointerType(types.CPointer):
    """A pointer that can be indexed, and moved by adding a number of elements."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"pointer({dtype})"


def llvm_type(numba_type: Any) -> Any:
    return cpu_target.target_context.get_value_type(numba_type)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(llvm_type(vector.dtype), vector.lanes))


register_model(PointerType)(models.PointerModel)


def _arithmetic(on_floats: str, on_integers: str, *, swap: bool = False) -> Callable[[Any, Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        if isinstance(self.type, PointerType):
            offset = self.constant(other, types.intp)
            return self.like(self.builder.gep(self.ir, [offset.ir]))
        a, b = align(other, self) if swap else align(self, other)
        return a.like(getattr(a.builder, on_floats if a.floating else on_integers)(a.ir, b.ir))

    return method


def _comparison(symbol: str) -> Callable[[Any, Any], Any]:
    def method(self: "Value", other: Any) -> "Value":
        a, b = align(self, other)
        compare = a.builder.fcmp_ordered if a.floating else a.builder.icmp_signed
        return a.like(compare(symbol, a.ir, b.ir), a.type_with(types.boolean))

    return method


class Value:
    """A scalar, vector or pointer in the code being emitted."""

    def __init__(self, builder: Any, value: Any, numba_type: Any) -> None:
        self.builder, self.ir, self.type = builder, value, numba_type
        self.dtype = getattr(numba_type, "dtype", numba_type)
        self.lanes: int = getattr(numba_type, "lanes", 0)
        self.floating = isinstance(self.dtype, types.Float)

    def like(self, value: Any, numba_type: Any = None) -> "Value":
        return Value(self.builder, value, numba_type or self.type)

    def type_with(self, dtype: Any) -> Any:
        return VectorType(dtype, self.lanes) if self.lanes else dtype

    def constant(self, number: Any, numba_type: Any = None) -> "Value":
        """A Python number or a Value as the given type, by default this one's. Scalars fill all lanes."""
        numba_type = numba_type or self.type
        dtype, lanes = getattr(numba_type, "dtype", numba_type), getattr(numba_type, "lanes", 0)
        if not isinstance(number, Value):
            return self.like(llvm_type(numba_type)([number] * lanes if lanes else number), numba_type)
        value = number.astype(dtype)
        if value.lanes == lanes:
            return value
        first = self.builder.insert_element(llvm_type(numba_type)(None), value.ir, INT32(0))
        return self.like(first, numba_type).shuffle([0] * lanes)

    def astype(self, dtype: Any) -> "Value":
        if dtype == self.dtype:
            return self
        signed = getattr(self.dtype, "signed", False)
        wider = dtype.bitwidth > getattr(self.dtype, "bitwidth", 1)
        if isinstance(dtype, types.Float):
            name = ("fpext" if wider else "fptrunc") if self.floating else "sitofp" if signed else "uitofp"
        else:
            name = "fptosi" if self.floating else ("sext" if signed else "zext") if wider else "trunc"
        target = self.type_with(dtype)
        return self.like(getattr(self.builder, name)(self.ir, llvm_type(target)), target)

    def view(self, dtype: Any) -> "Value":
        """The same bits, read as another element type."""
        target = PointerType(dtype) if isinstance(self.type, PointerType) else self.type_with(dtype)
        return self.like(self.builder.bitcast(self.ir, llvm_type(target)), target)

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector followed by the other."""
        picks = ir.VectorType(INT32, len(lanes))(list(lanes))
        picked = self.builder.shuffle_vector(self.ir, (other or self).ir, picks)
        return self.like(picked, VectorType(self.dtype, len(lanes)))

    @property
    def suffix(self) -> str:
        """How LLVM spells this type in the name of an intrinsic."""
        return f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.floating else 'i'}{self.dtype.bitwidth}"

    def call(self, name: str, result: Any, *arguments: "Value") -> "Value":
        """Call an LLVM intrinsic or a C function that returns the given type, or None."""
        returned = llvm_type(result) if result else ir.VoidType()
        signature = ir.FunctionType(returned, [argument.ir.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.like(self.builder.call(function, [argument.ir for argument in arguments]), result)

    def __neg__(self) -> "Value":
        return self.like(self.builder.fneg(self.ir) if self.floating else self.builder.neg(self.ir))

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv"), _arithmetic("fdiv", "sdiv", swap=True)
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__, __eq__ = map(_comparison, ["<", "<=", ">", ">=", "=="])
    __hash__ = None  # type: ignore[assignment]


def align(*operands: Any) -> list[Value]:
    """The operands in one type: the first vector's, or else the first float's, or else the first's."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    model = max(values, key=lambda value: (value.lanes > 0, value.floating))
    return [model.constant(operand) for operand in operands]


def fail(builder: Any, error: type[Exception], message: str) -> None:
    """Leave the kernel with an exception."""
    if builder.function.name == "scrap":
        builder.unreachable()
    else:
        cpu_target.target_context.call_conv.return_user_exc(builder, error, (message,))


def _result_type(function: Callable[..., Any], argument_types: Sequence[Any]) -> Any:
    """Find what a primitive returns by emitting it into a module that is thrown away."""
    signature = ir.FunctionType(ir.VoidType(), [llvm_type(each) for each in argument_types])
    scrap = ir.Function(ir.Module(), signature, "scrap")
    builder = ir.IRBuilder(scrap.append_basic_block())
    result = function(*(Value(builder, *pair) for pair in zip(scrap.args, argument_types, strict=True)))
    return types.none if result is None else result.type


def builtin(
    key: Callable[..., Any],
    result_type: Callable[[tuple[Any, ...]], Any],
    emit: Callable[..., Any],
    patterns: Sequence[tuple[Any, ...]] = ((types.VarArg(types.Any),),),
) -> None:
    """Teach Numba the type and the code of a call to `key` with positional arguments."""

    def generic(self: Any, arguments: Sequence[Any], keywords: Any) -> Any:
        plain = tuple(map(types.unliteral, arguments))  # or each literal would be compiled for anew
        result = None if keywords else result_type(plain)
        return None if result is None else result(*plain)

    template = type(key.__name__, (AbstractTemplate,), {"key": staticmethod(key), "generic": generic})
    infer_global(key, types.Function(template))
    for pattern in patterns:
        lower_builtin(key, *pattern)(emit)


def _emitter(function: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        result = function(*(Value(builder, *pair) for pair in zip(arguments, signature.args, strict=True)))
        return context.get_dummy_value() if result is None else result.ir

    return emit


def primitive(function: Function) -> Function:
    """Let kernels call a function of Values. Other primitives call it as plain Python."""
    result_type = functools.cache(functools.partial(_result_type, function))
    builtin(function, result_type, _emitter(function))
    return function


def _define_operator(key: Any, function: Any, patterns: Sequence[tuple[type, ...]]) -> None:
    def result_type(arguments: tuple[Any, ...]) -> Any:
        fits = any(len(each) == len(arguments) and all(map(isinstance, arguments, each)) for each in patterns)
        return _result_type(function, arguments) if fits else None

    builtin(key, functools.cache(result_type), _emitter(function), patterns)


_MIXED = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
for _name in ["add", "sub", "mul", "truediv", "and_", "or_", "lt", "le", "gt", "ge", "eq"]:
    _function = getattr(operator, _name)
    _patterns = [*_MIXED, (PointerType, types.Integer)] if _name == "add" else _MIXED
    _define_operator(_function, _function, _patterns)
    if _name in ("add", "sub", "mul"):
        _define_operator(getattr(operator, f"i{_name}"), _function, _patterns)
_define_operator(operator.neg, operator.neg, [(VectorType,)])
