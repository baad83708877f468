"""Rewriting softmax and layer norm as the reductions and elementwise steps that they consist of.

Those merge into one shader again, and now the work before and after them can join it. A software adapter is quicker
with the kernels themselves, which pass over a row fewer times.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft import kernel_names as names
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import DType, float32
from tensorweft.engine.shapes import Shape, broadcast_shapes, with_unit_axes, without_axes
from tensorweft.kernels.webgpu.fusion.fuser import is_built_in
from tensorweft.kernels.webgpu.runtime.context import GpuContext


class _Writer:
    """Writes the nodes that replace one node. They compute in float32."""

    def __init__(self, node: Node) -> None:
        self.node, self.nodes, self.constants = node, list[Node](), dict[Var, NDArray[Any]]()

    def _write(self, kernel: str, operands: tuple[Var, ...], shape: Shape, dtype: DType, /, **attrs: Any) -> Var:
        result, inputs = (
            Var(shape, dtype, operands[0].backend),
            dict(zip(names.SIGNATURES[kernel][0], operands, strict=True)),
        )
        self.nodes.append(Node(kernel, inputs, attrs, operands, (result,), scope=self.node.scope))
        return result

    def apply(self, kernel: str, *operands: Var) -> Var:
        return self._write(kernel, operands, broadcast_shapes(*(each.shape for each in operands)), float32)

    def cast(self, x: Var, dtype: DType = float32) -> Var:
        return x if x.dtype is dtype else self._write(names.Cast, (x,), x.shape, dtype, dtype=dtype)

    def number(self, value: float) -> Var:
        self.constants[var := Var((), float32, self.node.results[0].backend)] = np.array(value, np.float32)
        return var

    def reduce(self, kernel: str, x: Var, axes: tuple[int, ...]) -> Var:
        """A reduction that keeps its axes."""
        attrs, kept = {"dtype": float32} if kernel == names.Sum else {}, with_unit_axes(x.shape, axes)
        reduced = self._write(kernel, (x,), without_axes(x.shape, axes), float32, axes=axes, **attrs)
        return self._write(names.Reshape, (reduced,), kept, float32, shape=kept)

    def mean(self, x: Var) -> Var:
        return self.apply(names.Divide, self.reduce(names.Sum, x, (len(x.shape) - 1,)), self.number(x.shape[-1]))


def _softmax(write: _Writer, x: Var, axes: tuple[int, ...]) -> Var:
    x = write.cast(x)
    shifted = write.apply(names.Subtract, x, write.reduce(names.Max, x, axes))
    total = write.reduce(names.Sum, weights := write.apply(names.Exp, shifted), axes)
    if write.node.kernel == names.LogSoftmax:
        return write.apply(names.Subtract, shifted, write.apply(names.Log, total))
    return write.apply(names.Multiply, weights, write.apply(names.Divide, write.number(1), total))


def _layer_norm(write: _Writer, x: Var, weight: Var | None, bias: Var | None, eps: float, centered: bool) -> Var:
    y = write.cast(x)
    if centered:
        y = write.apply(names.Subtract, y, write.mean(y))
    variance = write.mean(write.apply(names.Multiply, y, y))
    if centered:  # the mean of the deviations is the rounding error of the first mean
        y = write.apply(names.Subtract, y, rest := write.mean(y))
        variance = write.apply(
            names.Abs, write.apply(names.Subtract, variance, write.apply(names.Multiply, rest, rest))
        )
    spread = write.apply(names.Sqrt, write.apply(names.Add, variance, write.number(eps)))
    y = write.apply(names.Multiply, y, write.apply(names.Divide, write.number(1), spread))
    y = write.apply(names.Multiply, y, write.cast(weight)) if weight else y
    return write.apply(names.Add, y, write.cast(bias)) if bias else y


_EXPANSIONS: dict[str, Callable[..., Var]] = {
    names.LayerNorm: _layer_norm,
    names.LogSoftmax: _softmax,
    names.Softmax: _softmax,
}


def with_expanded_rows(graph: Graph, backend: Backend, gpu: GpuContext) -> Graph:
    """A kernel stays if its input spans several bindings, or if a plugin has replaced one of its steps."""
    if gpu.tuning.reduction_invocations == 1 or not any(node.kernel in _EXPANSIONS for node in graph.nodes):
        return graph
    constants = dict(graph.constants)

    def expanded(node: Node) -> Iterator[Node]:
        if node.kernel in _EXPANSIONS and 4 * math.prod(node.results[0].shape) <= gpu.limits.binding_size:
            write = _Writer(node)
            write.cast(_EXPANSIONS[node.kernel](write, **node.inputs, **node.attrs), node.results[0].dtype)
            if all(is_built_in(backend, each) for each in (node, *write.nodes)):
                constants.update(write.constants)
                yield from write.nodes[:-1]
                node = write.nodes[-1]._replace(results=node.results)
        yield node

    return Graph(graph.inputs, [each for node in graph.nodes for each in expanded(node)], graph.outputs, constants)
