"""Turning a fused expression into a WGSL function, and the operands that a launch passes for it."""

import collections
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.storage import Operand, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import FilledTemplate, Template
from tensorweft.kernels.webgpu.device.driver import UNIFORM_BLOCK
from tensorweft.kernels.webgpu.fusion.expression import (
    HIDING,
    ExpressionNode,
    FusedExpression,
    WgslFunction,
    addresses,
    buffers_of,
    fits_one_binding,
)
from tensorweft.kernels.webgpu.runtime.array import Constant, GpuArray
from tensorweft.kernels.webgpu.runtime.context import KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Layout

_TEMPLATE = Template("fusion/fused.wgsl")
_MOST_BINDINGS = 16  # beyond that a shader gains little, and holds many buffers at once
_SPARE_WORDS = 32  # of the uniforms, left for the kernel that calls the expression


class ExpressionCode(NamedTuple):
    """A WGSL function that takes the producer's value, if there is a producer, and then an element of each input."""

    kernels: tuple[WgslFunction, ...]
    definition: tuple[str, str, str, tuple[tuple[str, str], ...], str]
    inputs: tuple[str, ...]
    tables: tuple[str, ...]
    """Whole buffers, which some of the inputs are addresses into. That lets views of one buffer share a binding."""
    cost: int
    inlined: int


class Emitted(NamedTuple):
    code: ExpressionCode
    inputs: list[GpuArray]
    tables: list[GpuArray]


def definitions(*codes: ExpressionCode) -> FilledTemplate:
    """The WGSL functions of these expressions, and of the kernels that they call."""
    kernels = dict.fromkeys(function for code in codes for function in code.kernels)
    return _TEMPLATE.fill(kernels=tuple(kernels), expressions=tuple(code.definition for code in codes))


def table_operands(code: ExpressionCode, layouts: Sequence[Layout]) -> list[Operand]:
    return [Operand(name, layout.dtype) for name, layout in zip(code.tables, layouts, strict=True)]


def most_bindings(context: KernelContext) -> int:
    return min(context.limits.bindings, _MOST_BINDINGS)


def bindings_needed(context: KernelContext, leaves: Sequence[GpuArray]) -> int:
    return len({_table_of(context, x) or x for x in buffers_of(leaves)})


def _table_of(context: KernelContext, x: GpuArray) -> Hashable:
    return (x.storage, x.dtype.name) if fits_one_binding(x, context.limits.binding_size) else None


def words_needed(leaves: Sequence[GpuArray], rank: int) -> int:
    """An upper bound on the words of uniforms that a shader on these arrays needs."""
    return sum(2 if x.layout.source == "constant" else 3 + rank for x in leaves) + 3 * rank + _SPARE_WORDS


def fits(context: KernelContext, words: int, bindings: int) -> bool:
    return 4 * words <= UNIFORM_BLOCK and bindings <= most_bindings(context)


def emit(
    context: KernelContext, expression: FusedExpression, name: str, free_bindings: int, first: GpuArray | None = None
) -> Emitted:
    """Generate the function `name`, within `free_bindings` bindings. `first`, if given, becomes its first input."""
    nodes = [*expression.root.descendants, expression.root]
    leaves = sorted((node for node in nodes if node.array), key=lambda node: node.array is not first)
    buffers = buffers_of(expression.root.leaves)
    counts = collections.Counter(_table_of(context, x) for x in buffers if len(buffers) > free_bindings)
    variables: dict[ExpressionNode, str] = {node: "produced" for node in nodes if not node.array and not node.operation}
    parameters = [f"produced: {wgsl_type(node.dtype)}" for node in variables]
    inputs: dict[str, GpuArray] = {}
    tables: dict[Hashable, tuple[str, GpuArray]] = {}
    steps: list[tuple[str, str]] = []
    for node in leaves:
        x = node.array
        assert x
        variables[node] = given = f"{name}_{len(inputs)}"
        if x.layout.source == "buffer" and (key := _table_of(context, x)) and counts[key] > 1:
            length = max(each.layout.address_range()[1] for each in buffers if _table_of(context, each) == key)
            whole = x.view(Layout(x.dtype, (length,), (1,), 0, "buffer", False))
            table, _ = tables.setdefault(key, (f"{name}_table_{len(tables)}", whole))
            variables[node], x = f"v{len(steps)}", GpuArray(context, Constant(), addresses(x))
            steps.append((variables[node], f"{table}_load({given})"))
        inputs[given] = x
        parameters.append(f"{given}: {wgsl_type(x.dtype)}")
    for node in nodes:
        if node.operation:
            variables[node] = f"v{len(steps)}"
            steps.append((variables[node], f"{node.operation.function.name}({_arguments(node, variables)})"))
    kernels = dict.fromkeys(node.operation.function for node in nodes if node.operation)
    definition = name, ", ".join(parameters), wgsl_type(expression.dtype), tuple(steps), variables[expression.root]
    names = tuple(table for table, _ in tables.values())
    code = ExpressionCode(
        tuple(kernels), definition, tuple(inputs), names, expression.root.cost, expression.root.inlined
    )
    return Emitted(code, list(inputs.values()), [whole for _, whole in tables.values()])


def _arguments(node: ExpressionNode, variables: dict[ExpressionNode, str]) -> str:
    """The arguments of a node's call. A repeated one is hidden, or compilers would make ``x - x`` zero even for NaN."""
    return ", ".join(
        HIDING.get(wgsl_type(x.dtype), "{0}").format(variables[x]) if x in node.operands[:i] else variables[x]
        for i, x in enumerate(node.operands)
    )
