"""Fused expressions: elementwise work on arrays that has not run yet, as a graph of nodes.

A view of an expression is the same expression over views of its arrays.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.shapes import Shape, broadcast_shapes
from tensorweft.kernels.webgpu.codegen.costs import inlined_size
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS, NEXT_AFTER, conversion
from tensorweft.kernels.webgpu.codegen.linking import link
from tensorweft.kernels.webgpu.codegen.storage import TYPES, wgsl_type
from tensorweft.kernels.webgpu.families.random.kernels import THREEFRY
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout, broadcast

FUSIBLE = frozenset({*EXPRESSIONS, names.NextAfter})
HIDING = {"f32": "hidden({0})", "complex64": "complex64(hidden({0}.x), hidden({0}.y))"}
"""By type, WGSL that hides a value from the compiler's optimiser."""

_CHARACTERS_PER_COST = 384


class WgslFunction(NamedTuple):
    """An elementwise kernel for particular dtypes. It is a row of the parameter `kernels` of `fused.wgsl`."""

    name: str
    parameters: str
    type: str
    body: str
    rounded: str


class ScalarOp(NamedTuple):
    function: WgslFunction
    cost: int
    """About 1 for an addition. It grows with the length of the code, as do the times to compile and to run it."""
    loops: bool
    """Whether its WGSL has a loop."""
    inlined: int
    """The number of its operations once every call is inlined."""


def _linked_code(wgsl: str) -> str:
    """`wgsl` and the library functions that it calls, less comments and indentation, which must not affect fusion."""
    return " ".join(re.sub("//.*", "", link(wgsl)).split())


@functools.cache
def operation(kernel: str, operands: tuple[DType, ...], dtype: DType) -> ScalarOp:
    types, codec = list(map(wgsl_type, operands)), TYPES[dtype]
    parameters = names.SIGNATURES[kernel][0]
    if kernel == names.Cast:
        wgsl = conversion(types[0], codec.type)
    elif kernel == names.NextAfter:
        wgsl = NEXT_AFTER[dtype.name]
    elif kernel == names.RandomBits:
        parameters, wgsl = THREEFRY.inputs, THREEFRY.expressions["u32"]
    else:
        wgsl = EXPRESSIONS[kernel][types[-1]]
    rounded = "value" if dtype is codec.computed_as else re.sub(r"\bbits\b", f"({codec.encode})", codec.decode)
    name = "_".join([kernel, operands[-1].name, *[dtype.name] * (kernel == names.Cast)])
    declared = ", ".join(f"{each}: {kind}" for each, kind in zip(parameters, types, strict=True))
    code = _linked_code(f"{wgsl} {rounded}")
    cost = 1 + (len(code) - len(_linked_code(""))) // _CHARACTERS_PER_COST
    function = WgslFunction(name, declared, codec.type, wgsl, HIDING.get(codec.type, "{0}").format(rounded))
    loops = re.search(r"\b(for|while) \(", code) is not None
    return ScalarOp(function, cost, loops, inlined_size(f"{wgsl} {function.rounded}"))


class ExpressionNode:
    """An array, an operation on other nodes, a reduction of one, or else the value that a matmul gives its epilogue.

    The last two occur only once a group's statements have been joined (see `statements.py`).
    """

    __slots__ = ("accumulator", "array", "cost", "descendants", "dtype", "leaves", "operands", "operation")

    def __init__(
        self,
        dtype: DType,
        array: GpuArray | None = None,
        operation: ScalarOp | None = None,
        operands: tuple[ExpressionNode, ...] = (),
        accumulator: Accumulator | None = None,
    ) -> None:
        self.dtype, self.array, self.operation, self.operands = dtype, array, operation, operands
        self.accumulator = accumulator
        self.descendants = nodes_of(operands)
        """All the nodes that this one is computed from, each after its operands."""
        self.cost: int = sum(each.operation.cost for each in (*self.descendants, self) if each.operation)
        self.leaves: list[GpuArray] = [each.array for each in (*self.descendants, self) if each.array]

    @property
    def loops(self) -> int:
        return sum(each.operation.loops for each in (*self.descendants, self) if each.operation)

    @property
    def inlined(self) -> int:
        return sum(each.operation.inlined for each in (*self.descendants, self) if each.operation)


def nodes_of(roots: Iterable[ExpressionNode]) -> dict[ExpressionNode, None]:
    """`roots` and all the nodes that they are computed from, each after its operands."""
    nodes: dict[ExpressionNode, None] = {}
    for root in roots:
        nodes |= root.descendants
        nodes[root] = None
    return nodes


class FusedExpression(NamedTuple):
    """The value of `root`, with all its arrays broadcast to `shape`."""

    root: ExpressionNode
    shape: Shape

    @property
    def dtype(self) -> DType:
        return self.root.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def bytes_read(self) -> int:
        return sum(x.size * x.dtype.itemsize for x in self.root.leaves if x.layout.source == "buffer")


class ExpressionBuilder:
    """Builds fused expressions. Equal nodes are one object, so a shader computes or loads each only once."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, ExpressionNode] = {}

    def _interned(self, key: Hashable, make: Callable[[], ExpressionNode]) -> ExpressionNode:
        if key not in self._nodes:
            self._nodes[key] = make()
        return self._nodes[key]

    def of(self, x: GpuArray) -> FusedExpression:
        leaf = x.view(_unbroadcast(x))
        return FusedExpression(self._interned(memory_key(leaf), lambda: ExpressionNode(x.dtype, leaf)), x.shape)

    def apply(self, kernel: str, dtype: DType, *operands: FusedExpression) -> FusedExpression:
        nodes = tuple(each.root for each in operands)
        if kernel == names.Cast and nodes[0].dtype is dtype:
            return operands[0]
        op = operation(kernel, tuple(node.dtype for node in nodes), dtype)
        return FusedExpression(
            self._operation_node(op, dtype, nodes), broadcast_shapes(*(each.shape for each in operands))
        )

    def _operation_node(self, op: ScalarOp, dtype: DType, nodes: tuple[ExpressionNode, ...]) -> ExpressionNode:
        return self._interned((op.function.name, nodes), lambda: ExpressionNode(dtype, operation=op, operands=nodes))

    def viewed(
        self, x: FusedExpression, shape: Shape, view: Callable[[Layout], Layout | None]
    ) -> FusedExpression | None:
        """`x` with `view` applied to each of its arrays, or None if some array has no such view."""
        leaves = {}
        for node in (*x.root.descendants, x.root):
            if node.array:
                if not (layout := view(broadcast(node.array.layout, x.shape))):
                    return None
                leaves[node] = self.of(node.array.view(layout)).root
        return FusedExpression(self.substituted(x.root, leaves), shape)

    def substituted(self, root: ExpressionNode, leaves: Mapping[ExpressionNode, ExpressionNode]) -> ExpressionNode:
        """`root` with other nodes in place of some of its arrays."""
        new: dict[ExpressionNode, ExpressionNode] = {}
        for node in (*root.descendants, root):
            if node.operation:
                new[node] = self._operation_node(node.operation, node.dtype, tuple(new[each] for each in node.operands))
            else:
                new[node] = leaves.get(node, node)
        return new[root]

    def cast(self, node: ExpressionNode, dtype: DType) -> ExpressionNode:
        return self.apply(names.Cast, dtype, FusedExpression(node, ())).root


def memory_key(x: GpuArray) -> tuple[Hashable, ...]:
    """A key that is equal for arrays that, once broadcast, are the same elements of the same memory.

    Its first item is that memory.
    """
    layout = _unbroadcast(x)
    memory = x.storage if layout.source == "buffer" or hasattr(x.storage, "position") else x.storage.bits
    return memory, layout.source, layout.dtype.name, layout.shape, layout.strides, layout.offset


def _unbroadcast(x: GpuArray) -> Layout:
    """The layout with no axis that only repeats, and no leading axis of length 1."""
    layout = x.layout
    first = next((axis for axis, stride in enumerate(layout.strides) if stride), len(layout.shape))
    shape = tuple(length if stride else 1 for length, stride in zip(layout.shape, layout.strides, strict=True))[first:]
    if shape == layout.shape:
        return layout
    fills = math.prod(shape) * layout.dtype.itemsize == getattr(x.storage, "nbytes", None)
    return Layout(layout.dtype, shape, layout.strides[first:], layout.offset, layout.source, layout.whole or fills)


def addresses(x: GpuArray) -> Layout:
    """An iota layout whose elements are the addresses of those of `x`."""
    layout = x.layout
    return Layout(dtypes.uint32, layout.shape, layout.strides, layout.offset, "iota", False)


def fits_one_binding(x: GpuArray) -> bool:
    end = x.layout.address_range()[1] * x.dtype.itemsize
    return x.layout.source != "buffer" or end <= x.context.limits.binding_size


def buffers_of(arrays: Iterable[GpuArray]) -> list[GpuArray]:
    return [x for x in arrays if x.layout.source == "buffer"]
