"""From a formula to WGSL, and to the operands that a launch passes for it."""

import collections
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.storage import Operand, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import FilledTemplate, Template
from tensorweft.kernels.webgpu.device.driver import UNIFORM_BLOCK
from tensorweft.kernels.webgpu.fusion.expression import (
    HIDING,
    Formula,
    Function,
    Term,
    addresses,
    buffers_of,
    is_within,
)
from tensorweft.kernels.webgpu.runtime.array import Constant, GpuArray
from tensorweft.kernels.webgpu.runtime.context import KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Layout

_TEMPLATE = Template("fusion/fused.wgsl")
_MOST_BINDINGS = 16  # beyond that a shader gains little, and holds many buffers at once
_SPARE_WORDS = 32  # of the uniforms, for the kernel around the formula


class Code(NamedTuple):
    """A formula as a function of its producer's value, if it has one, and then of an element of each input."""

    kernels: tuple[Function, ...]
    definition: tuple[str, str, str, tuple[tuple[str, str], ...], str]
    inputs: tuple[str, ...]
    tables: tuple[str, ...]
    """Whole buffers, for which some of the inputs are addresses. So views of one buffer can share a binding."""
    cost: int
    inlined: int


class Bound(NamedTuple):
    code: Code
    inputs: list[GpuArray]
    tables: list[GpuArray]


def definitions(*codes: Code) -> FilledTemplate:
    """The WGSL functions of these formulas, and of the kernels that they call."""
    kernels = dict.fromkeys(function for code in codes for function in code.kernels)
    return _TEMPLATE.fill(kernels=tuple(kernels), formulas=tuple(code.definition for code in codes))


def table_operands(code: Code, layouts: Sequence[Layout]) -> list[Operand]:
    return [Operand(name, layout.dtype) for name, layout in zip(code.tables, layouts, strict=True)]


def most_bindings(context: KernelContext) -> int:
    return min(context.limits.bindings, _MOST_BINDINGS)


def bindings_needed(context: KernelContext, leaves: Sequence[GpuArray]) -> int:
    return len({_table_of(context, x) or x for x in buffers_of(leaves)})


def _table_of(context: KernelContext, x: GpuArray) -> Hashable:
    return (x.storage, x.dtype.name) if is_within(x, context.limits.binding_size) else None


def words_needed(leaves: Sequence[GpuArray], rank: int) -> int:
    """Of the uniforms, at most."""
    return sum(2 if x.layout.source == "constant" else 3 + rank for x in leaves) + 3 * rank + _SPARE_WORDS


def fits(context: KernelContext, words: int, bindings: int) -> bool:
    return 4 * words <= UNIFORM_BLOCK and bindings <= most_bindings(context)


def bind(context: KernelContext, formula: Formula, name: str, room: int, first: GpuArray | None = None) -> Bound:
    """`room` is the number of bindings that it may take. `first` is the array that is to be the first input."""
    terms = [*formula.term.below, formula.term]
    leaves = sorted((term for term in terms if term.array), key=lambda term: term.array is not first)
    buffers = buffers_of(formula.term.leaves)
    counts = collections.Counter(_table_of(context, x) for x in buffers if len(buffers) > room)
    variables: dict[Term, str] = {term: "produced" for term in terms if not term.array and not term.operation}
    parameters = [f"produced: {wgsl_type(term.dtype)}" for term in variables]
    inputs: dict[str, GpuArray] = {}
    tables: dict[Hashable, tuple[str, GpuArray]] = {}
    steps: list[tuple[str, str]] = []
    for term in leaves:
        x = term.array
        assert x
        variables[term] = given = f"{name}_{len(inputs)}"
        if x.layout.source == "buffer" and (key := _table_of(context, x)) and counts[key] > 1:
            length = max(each.layout.address_range()[1] for each in buffers if _table_of(context, each) == key)
            whole = x.view(Layout(x.dtype, (length,), (1,), 0, "buffer", False))
            table, _ = tables.setdefault(key, (f"{name}_table_{len(tables)}", whole))
            variables[term], x = f"v{len(steps)}", GpuArray(context, Constant(), addresses(x))
            steps.append((variables[term], f"{table}_load({given})"))
        inputs[given] = x
        parameters.append(f"{given}: {wgsl_type(x.dtype)}")
    for term in terms:
        if term.operation:
            variables[term] = f"v{len(steps)}"
            steps.append((variables[term], f"{term.operation.function.name}({_arguments(term, variables)})"))
    kernels = dict.fromkeys(term.operation.function for term in terms if term.operation)
    definition = name, ", ".join(parameters), wgsl_type(formula.dtype), tuple(steps), variables[formula.term]
    names = tuple(table for table, _ in tables.values())
    code = Code(tuple(kernels), definition, tuple(inputs), names, formula.term.cost, formula.term.inlined)
    return Bound(code, list(inputs.values()), [whole for _, whole in tables.values()])


def _arguments(term: Term, variables: dict[Term, str]) -> str:
    """An operand that comes again is hidden, or compilers would make ``x - x`` zero even for NaN."""
    return ", ".join(
        HIDING.get(wgsl_type(x.dtype), "{0}").format(variables[x]) if x in term.operands[:i] else variables[x]
        for i, x in enumerate(term.operands)
    )
