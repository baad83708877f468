"""A kernel from a scalar WGSL expression. It runs on `Map`, as the built-in elementwise kernels do."""

import numbers
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.promotion import promote
from tensorweft.engine.shapes import Shape, broadcast_shapes
from tensorweft.kernels.webgpu.codegen.expressions import conversion
from tensorweft.kernels.webgpu.codegen.linking import Preamble, link
from tensorweft.kernels.webgpu.codegen.storage import TYPES, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.custom.calls import call_key
from tensorweft.kernels.webgpu.custom.source import WgslSource, check_name, explain, kernel_functions
from tensorweft.kernels.webgpu.families.elementwise import cast
from tensorweft.kernels.webgpu.launch.launcher import apply, launch_planned
from tensorweft.kernels.webgpu.launch.map import Map
from tensorweft.kernels.webgpu.runtime.array import GpuArray, constant
from tensorweft.kernels.webgpu.runtime.context import KernelContext

_COMPILE_CHECK = Template("custom/compile_check.wgsl")
_NUMBER_KINDS = {bool: (bool, np.bool_), int: numbers.Integral, float: numbers.Real, complex: numbers.Complex}


class _PreparedCall(NamedTuple):
    """What is cached for the layouts of a call's inputs and the types of its attrs."""

    program: Map
    operands: tuple[tuple[str, DType], ...]
    shape: Shape
    dtype: DType


class ElementwiseKernel:
    def __init__(self, expressions: Mapping[str, WgslSource], functions: WgslSource, dtype: DType | None) -> None:
        for expression in expressions.values():
            if not expression.code.strip() or set(expression.code) & set("@;{"):
                message = f"with no outputs the source must be one expression, but got {brief(expression.source)}."
                raise invalid(ValueError, f"{message} Put statements in functions=, or declare a whole shader.")
        if state := re.search(r"\bvar\s*<(?!\s*function)|\boverride\b", functions.code):
            rule = "functions must keep no state, since an invocation computes several elements"
            raise functions.error(rule, state.start(), "Use const, or declare a whole shader.")
        self._expressions, self._functions, self._dtype = expressions, functions, dtype
        self._programs: dict[Preamble, Map] = {}

    def __call__(self, /, **arguments: Any) -> Any:
        context, known = call_key(self, arguments, type)
        call, shortcut = context.plans.get(known) or (self._prepare(context, arguments), None)
        if call is None:
            return NotImplemented
        operands = []
        for name, dtype in call.operands:
            given = arguments[name]
            if type(given) is not GpuArray:
                given = _number(context, name, given, dtype)
            operands.append(given if given.dtype is dtype else cast(given, dtype))
        if shortcut:
            layout, nbytes, plan = shortcut
            out = GpuArray(context, context.allocate(nbytes), layout)
            launch_planned(plan, context, (out, *operands))
            return out
        out = apply(call.program, call.shape, call.dtype, *operands)
        with context.lock:
            plan = context.plans.get((call.program, out.layout, *[each.layout for each in operands]))
            context.plans.keep(known, (call, plan and (out.layout, out.storage.nbytes, plan)))
        return out

    def _prepare(self, context: KernelContext, arguments: dict[str, Any]) -> _PreparedCall | None:
        arrays = {name: each for name, each in arguments.items() if type(each) is GpuArray}
        if not arrays:
            raise invalid(
                TypeError, "an expression needs an input, which gives its shape, but got none. Pass a tensor."
            )
        named = [name for name in arguments if any(text.mentions(name) for text in self._expressions.values())]
        named = named or list(arrays)[:1]
        kinds = {name: arrays[name].dtype if name in arrays else _number_kind(name, arguments[name]) for name in named}
        common = promote(
            [*kinds.values(), *(each.dtype for each in arrays.values() if not arrays.keys() & kinds.keys())]
        )
        result = self._dtype or common
        if common not in TYPES or result not in TYPES or wgsl_type(common) not in self._expressions:
            return None
        shapes = [each.shape for each in arrays.values()]
        try:
            shape = broadcast_shapes(*shapes)
        except ValueError:
            message = f"the inputs of an expression must broadcast, but {list(arrays)} have shapes {shapes}."
            raise invalid(ValueError, f"{message} Reshape them.") from None

        operands = {name: common if name in arrays else TYPES[common].computed_as for name in named}
        operands |= {name: dtypes.bool_ for name, kind in kinds.items() if kind is bool or kind is dtypes.bool_}
        parameters = {check_name(name): wgsl_type(dtype) for name, dtype in operands.items()}
        program = self._program(context, parameters, wgsl_type(common), wgsl_type(result))
        return _PreparedCall(program, tuple(operands.items()), shape, result)

    def _program(self, context: KernelContext, parameters: dict[str, str], common: str, result: str) -> Map:
        functions, expression = self._functions, self._expressions[common]
        declaration = ", ".join(f"{name}: {each}" for name, each in parameters.items())
        # WGSL's own conversion of a scalar would fill both halves of a 64-bit type.
        value = common if result.endswith("64") else result
        constructor = "" if value.endswith("64") else value
        header = f"fn tensorweft_expression({declaration}) -> {value} {{ return {constructor}("
        code = f"{functions.code}\n{header}\n{expression.code}\n); }}\n"
        support = (
            f"alias T = {common};\nfn as_result(x: {value}) -> {result} {{ return {conversion(value, result)}; }}\n"
        )
        preamble = Preamble(code, support + kernel_functions(code, common))

        module = link(
            _COMPILE_CHECK.fill(zeros=", ".join(f"{each}()" for each in parameters.values())).render(), preamble
        )
        texts = [(0, functions), (functions.code.count("\n") + 2, expression)]
        context.check_compiles(module, (), lambda problem: explain(problem, module, texts, f" for {declaration}"))

        inputs = tuple(f"operand_{i}" for i in range(len(parameters)))
        call = dict.fromkeys(parameters.values(), f"as_result($tensorweft_expression({', '.join(inputs)}))")
        return self._programs.setdefault(preamble, Map(inputs, call, typed=True, preamble=preamble))


def _number(context: KernelContext, name: str, attr: Any, dtype: DType) -> GpuArray:
    if dtype.kind in "iu":
        low = -(2 ** (8 * dtype.itemsize - 1)) if dtype.kind == "i" else 0
        if not low <= attr < low + 2 ** (8 * dtype.itemsize):
            raise invalid(OverflowError, f"{name} must fit in {dtype}, but is {attr}. Choose a wider dtype.")
    return constant(context, attr if dtype.kind != "f" else float(attr), dtype)


def _number_kind(name: str, attr: Any) -> type:
    for kind, types in _NUMBER_KINDS.items():
        if isinstance(attr, types):  # type: ignore[arg-type]
            return kind
    message = f"{name}, which the expression names, must be a tensor or a number, but got {brief(attr)}."
    raise invalid(TypeError, f"{message} Choose among several expressions in Python.")
