"""Turning a fused expression into a WGSL function, and the operands that a launch passes for it."""

import collections
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.costs import is_too_long_to_unroll
from tensorweft.kernels.webgpu.codegen.storage import Operand, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import FilledTemplate, Template
from tensorweft.kernels.webgpu.device.driver import UNIFORM_BLOCK
from tensorweft.kernels.webgpu.fusion.expression import (
    HIDING,
    ExpressionNode,
    WgslFunction,
    addresses,
    buffers_of,
    fits_one_binding,
    nodes_of,
)
from tensorweft.kernels.webgpu.runtime.array import Constant, GpuArray
from tensorweft.kernels.webgpu.runtime.context import KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

MOST_COST = 192
"""The most that the expressions of one shader may cost. Compile time grows faster than linearly with that."""

_TEMPLATE = Template("fusion/fused.wgsl")
_MOST_BINDINGS = 16  # beyond that a shader gains little, and holds many buffers at once
_UNROLLED_COST, _UNROLLED_OPERATIONS, _UNROLLED_SIZE = 32, 400, 2**14
_SPARE_WORDS = 32  # of the uniforms, left for the kernel that calls the expression


class ExpressionCode(NamedTuple):
    """A WGSL function that computes an expression from an element of each input."""

    kernels: tuple[WgslFunction, ...]
    definition: tuple[Hashable, ...]
    """A row of the parameter `expressions` of `fused.wgsl`."""
    inputs: tuple[str, ...]
    tables: tuple[str, ...]
    cost: int
    inlined: int

    @property
    def name(self) -> str:
        return str(self.definition[0])


class Emitted(NamedTuple):
    code: ExpressionCode
    inputs: list[GpuArray]
    """The inputs that are not targets."""
    tables: list[GpuArray]


def definitions(*codes: ExpressionCode, kernels: Iterable[WgslFunction] = ()) -> FilledTemplate:
    """The WGSL functions of these expressions, of the kernels that they call, and of further `kernels`."""
    called = dict.fromkeys([*kernels, *(function for code in codes for function in code.kernels)])
    return _TEMPLATE.fill(kernels=tuple(called), expressions=tuple(code.definition for code in codes))


def table_operands(names: Sequence[str], layouts: Sequence[Layout]) -> list[Operand]:
    return [Operand(name, layout.dtype) for name, layout in zip(names, layouts, strict=True)]


def most_bindings(context: KernelContext) -> int:
    return min(context.limits.bindings, _MOST_BINDINGS)


def bindings_needed(leaves: Iterable[GpuArray]) -> int:
    return len({_table_of(x) or x for x in buffers_of(leaves)})


def _table_of(x: GpuArray) -> Hashable:
    return (x.storage, x.dtype.name) if fits_one_binding(x) else None


def words_needed(leaves: Sequence[GpuArray], rank: int) -> int:
    """An upper bound on the words of uniforms that a shader on these arrays needs."""
    return sum(2 if x.layout.source == "constant" else 3 + rank for x in leaves) + 3 * rank + _SPARE_WORDS


def fits(context: KernelContext, words: int, bindings: int) -> bool:
    return 4 * words <= UNIFORM_BLOCK and bindings <= most_bindings(context)


def can_bind(targets: Sequence[GpuArray], leaves: Sequence[GpuArray], rank: int, others: int = 0) -> bool:
    """Whether one shader can store `targets` and load `leaves`, which have `rank` axes, beside `others` buffers."""
    context, written = targets[0].context, {x.storage for x in targets}
    leaves = [x for x in leaves if x.storage not in written]
    words = words_needed([*targets, *leaves], rank) + others * (rank + 3)
    return fits(context, words, len(written) + bindings_needed(leaves) + others)


class Operands:
    """The operands through which a shader stores `targets` and loads the arrays among `nodes`."""

    def __init__(
        self,
        context: KernelContext,
        prefix: str,
        nodes: Iterable[ExpressionNode],
        targets: Mapping[str, GpuArray],
        free_bindings: int,
    ) -> None:
        """An array in a target's buffer is that target. The others share `free_bindings` bindings."""
        self.context = context
        self.inputs: dict[str, GpuArray] = {}
        self.names: dict[ExpressionNode, str] = {}
        self._tables: dict[Hashable, tuple[str, GpuArray]] = {}
        self._table_names: dict[ExpressionNode, str] = {}
        written = {x.storage: name for name, x in targets.items()}
        leaves = {node: node.array for node in nodes if node.array}
        buffers = [x for x in buffers_of(leaves.values()) if x.storage not in written]
        counts = collections.Counter(_table_of(x) for x in buffers if len(buffers) > free_bindings)
        for node, x in leaves.items():
            self.names[node] = name = written.get(x.storage, f"{prefix}_{len(self.inputs)}")
            if x.layout.source == "buffer" and (key := _table_of(x)) and counts[key] > 1:
                length = max(each.layout.address_range()[1] for each in buffers if _table_of(each) == key)
                whole = x.view(Layout(x.dtype, (length,), (1,), 0, "buffer", False))
                self._table_names[node] = self._tables.setdefault(key, (f"{prefix}_table_{len(self._tables)}", whole))[
                    0
                ]
                x = GpuArray(context, Constant(), addresses(x))
            if name not in targets:
                self.inputs[name] = x

    @property
    def tables(self) -> dict[str, GpuArray]:
        """Whole buffers, which some of the inputs are addresses into. That lets views of one buffer share a binding."""
        return dict(self._tables.values())

    def value(self, node: ExpressionNode, variables: Mapping[ExpressionNode, str], element: str) -> str:
        """The WGSL for a node. `element` is a format that makes the current element of an operand from its name."""
        if node.operation:
            return f"{node.operation.function.name}({_arguments(node, variables)})"
        loaded = element.format(self.names[node])
        return f"{self._table_names[node]}_load({loaded})" if node in self._table_names else loaded


def emit(
    context: KernelContext,
    name: str,
    results: ExpressionNode | Mapping[str, ExpressionNode],
    free_bindings: int,
    targets: Mapping[str, GpuArray] = MappingProxyType({}),
    products: Sequence[ExpressionNode] = (),
) -> Emitted:
    """Generate the function `name`, which returns one value, or a struct of several.

    It takes `products`, then the elements of the `targets` that it reads, and then those of its other inputs.
    """
    fields = {"": results} if isinstance(results, ExpressionNode) else results
    nodes = nodes_of(fields.values())
    operands = Operands(context, name, nodes, targets, free_bindings)
    inputs = {**{each: x for each, x in targets.items() if each in operands.names.values()}, **operands.inputs}
    variables = {node: f"product_{i}" for i, node in enumerate(products)}
    parameters = [f"{variable}: {wgsl_type(node.dtype)}" for node, variable in variables.items()]
    parameters += [f"{each}: {wgsl_type(x.dtype)}" for each, x in inputs.items()]
    steps: list[tuple[str, str]] = []
    for node in nodes:
        if node not in variables:
            variables[node] = f"v{len(steps)}"
            steps.append((variables[node], operands.value(node, variables, "{}")))
    returned = ", ".join(variables[node] for node in fields.values())
    if isinstance(results, ExpressionNode):
        struct, result_type = tuple[tuple[str, str], ...](), wgsl_type(results.dtype)
    else:
        struct, result_type = tuple((field, wgsl_type(node.dtype)) for field, node in fields.items()), "Outputs"
        returned = f"Outputs({returned})"
    definition = name, ", ".join(parameters), result_type, struct, tuple(steps), returned
    operations = [node.operation for node in nodes if node.operation]
    cost, inlined = sum(each.cost for each in operations), sum(each.inlined for each in operations)
    code = ExpressionCode(kernels_of(nodes), definition, tuple(inputs), tuple(operands.tables), cost, inlined)
    return Emitted(code, list(operands.inputs.values()), list(operands.tables.values()))


def is_rolled(tuning: Tuning, cost: int, inlined: int, size: int) -> bool:
    """Whether a shader for `size` elements loops over the lanes of a vec4.

    That runs slower, but compiles sooner, and lets more shaders share a dispatch.
    """
    is_long = cost > _UNROLLED_COST or (tuning.merges_dispatches and inlined > _UNROLLED_OPERATIONS)
    return (is_long and size < _UNROLLED_SIZE) or is_too_long_to_unroll(inlined)


def kernels_of(nodes: Iterable[ExpressionNode]) -> tuple[WgslFunction, ...]:
    return tuple(dict.fromkeys(node.operation.function for node in nodes if node.operation))


def _arguments(node: ExpressionNode, variables: Mapping[ExpressionNode, str]) -> str:
    """The arguments of a node's call. A repeated one is hidden, or compilers would make ``x - x`` zero even for NaN."""
    return ", ".join(
        HIDING.get(wgsl_type(x.dtype), "{0}").format(variables[x]) if x in node.operands[:i] else variables[x]
        for i, x in enumerate(node.operands)
    )
