"""Fused expressions: elementwise work on arrays that has not run yet, as a graph of nodes.

A view of an expression is the same expression over views of its arrays.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.shapes import Shape, broadcast_shapes
from tensorweft.kernels.webgpu.codegen.costs import inlined_size
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS, NEXT_AFTER, conversion
from tensorweft.kernels.webgpu.codegen.linking import link
from tensorweft.kernels.webgpu.codegen.storage import TYPES, wgsl_type
from tensorweft.kernels.webgpu.families.random.kernels import THREEFRY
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
    """An array, the result of a producer that has yet to run (see `epilogues.py`), or an operation on other nodes."""

    __slots__ = ("array", "cost", "descendants", "dtype", "leaves", "operands", "operation", "producer")

    def __init__(
        self,
        dtype: DType,
        array: GpuArray | None = None,
        producer: Any = None,
        operation: ScalarOp | None = None,
        operands: tuple[ExpressionNode, ...] = (),
    ) -> None:
        self.dtype, self.array, self.operation, self.operands = dtype, array, operation, operands
        self.producer: Any = producer or next((each.producer for each in operands if each.producer), None)
        """The producer that this node depends on, if any. It has as many elements as the expression."""
        self.descendants: dict[ExpressionNode, None] = {}
        """All the nodes that this one is computed from, each after its operands."""
        for operand in operands:
            self.descendants |= operand.descendants
            self.descendants[operand] = None
        self.cost: int = sum(each.operation.cost for each in (*self.descendants, self) if each.operation)
        self.leaves: list[GpuArray] = [each.array for each in (*self.descendants, self) if each.array]

    @property
    def loops(self) -> int:
        return sum(each.operation.loops for each in (*self.descendants, self) if each.operation)

    @property
    def inlined(self) -> int:
        return sum(each.operation.inlined for each in (*self.descendants, self) if each.operation)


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

    def arrays(self) -> list[GpuArray]:
        """All the arrays that it reads, including those that its producer reads."""
        return self.root.leaves + (self.root.producer.arrays() if self.root.producer else [])


class ExpressionBuilder:
    """Builds fused expressions. Equal nodes are one object, so a shader computes or loads each only once."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, ExpressionNode] = {}

    def _interned(self, key: Hashable, make: Callable[[], ExpressionNode]) -> ExpressionNode:
        if key not in self._nodes:
            self._nodes[key] = make()
        return self._nodes[key]

    def of(self, x: GpuArray | FusedExpression) -> FusedExpression:
        """An array as an expression, or an expression that reads its producer's result if that has run since."""
        if isinstance(x, FusedExpression):
            if x.root.producer and (result := x.root.producer.result):
                return self.rebuilt(x, x.shape, lambda leaf: leaf, result.with_shape(x.shape)) or x
            return x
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

        def leaf_view(leaf: GpuArray) -> GpuArray | None:
            layout = view(broadcast(leaf.layout, x.shape))
            return leaf.view(layout) if layout else None

        return self.rebuilt(x, shape, leaf_view)

    def rebuilt(
        self,
        x: FusedExpression,
        shape: Shape,
        change: Callable[[GpuArray], GpuArray | None],
        produced: GpuArray | None = None,
    ) -> FusedExpression | None:
        """`x` with `change` applied to each array, and `produced` in place of its producer. None if a change fails."""
        new: dict[ExpressionNode, ExpressionNode] = {}
        for node in (*x.root.descendants, x.root):
            if node.operation:
                new[node] = self._operation_node(node.operation, node.dtype, tuple(new[each] for each in node.operands))
            elif array := (change(node.array) if node.array else produced):
                new[node] = self.of(array).root
            elif node.array:
                return None
            else:
                new[node] = node
        return FusedExpression(new[x.root], shape)


def memory_key(x: GpuArray) -> Hashable:
    """A key that is equal for arrays that, once broadcast, are the same elements of the same memory."""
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


def fits_one_binding(x: GpuArray, binding_size: int) -> bool:
    return x.layout.address_range()[1] * x.dtype.itemsize <= binding_size


def buffers_of(arrays: Sequence[GpuArray]) -> list[GpuArray]:
    return [x for x in arrays if x.layout.source == "buffer"]
