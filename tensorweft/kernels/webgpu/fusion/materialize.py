"""Deciding which values of a graph stay fused expressions, and in which buffers the others are stored."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.kernel_names import VIEWS
from tensorweft.kernels.webgpu.fusion.expression import ExpressionBuilder, FusedExpression
from tensorweft.kernels.webgpu.fusion.liveness import MANY, UseAnalysis
from tensorweft.kernels.webgpu.fusion.loops import Loop
from tensorweft.kernels.webgpu.fusion.products import Product
from tensorweft.kernels.webgpu.fusion.recorder import Recorder, Scratch
from tensorweft.kernels.webgpu.fusion.schedule import Step
from tensorweft.kernels.webgpu.fusion.statements import Statement
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.timestamps import Label

_CHEAP = 24  # an expression of this cost is recomputed in each of a few shaders, rather than stored
_CHEAP_TO_REPEAT = 2  # one of this cost is recomputed even for each element that it is broadcast to


class Materializer:
    """The live values of a graph while it is recorded. Each is either in `arrays` or, until it is stored, in `lazy`."""

    def __init__(self, recorder: Recorder, graph: Graph, uses: UseAnalysis) -> None:
        self.context, self.graph, self.uses = recorder, graph, uses
        self.builder = ExpressionBuilder()
        self.steps: list[Step] = []
        """The work so far, in order, but for the dispatches that the recorder still has."""
        self.produced: set[Any] = set()
        """The storages of the matmuls and reductions whose one consumer may become their epilogue."""
        self.arrays: dict[Var, GpuArray] = {}
        self.lazy: dict[Var, FusedExpression] = {}
        self.arrays_in: collections.Counter[Any] = collections.Counter()
        """For each storage, the number of `arrays` that lie in it."""
        self.donated: dict[Var, Any] = {}
        """For each input, its storage if the caller donates that."""
        self.uses_left = uses.counts.copy()
        self.current_operands: Sequence[Var] = ()
        self.labels: dict[Var, Label] = {}
        """For profiles, the kernels that are fused into each expression."""

    def label(self, node: Node) -> Label:
        """What a profile calls the node's shader."""
        kernels = [kernel for var in node.operands if var in self.lazy for kernel in self.labels[var].kernels]
        own = [] if kernels and node.kernel in VIEWS else [node.kernel]
        return Label(tuple(dict.fromkeys(kernels + own)), node.scope)

    def append(self, step: Statement | Product) -> None:
        group = Loop(self.builder, (step,)) if isinstance(step, Statement) else step
        self.steps += [*self.context.take_dispatches(), dataclasses.replace(group, label=self.context.label)]

    def define(self, var: Var, value: GpuArray | FusedExpression) -> None:
        if isinstance(value, FusedExpression):
            self.lazy[var] = value
        else:
            self.arrays[var] = value
            self.arrays_in[value.storage] += 1

    def drop(self, var: Var) -> None:
        if self.lazy.pop(var, None) is None:
            self.arrays_in[self.arrays.pop(var).storage] -= 1

    def expression(self, var: Var) -> FusedExpression:
        return self.lazy.get(var) or self.builder.of(self.arrays[var])

    def array(self, var: Var) -> GpuArray:
        """The value in memory. A lazy one is stored now, over the input that it replaces if there is one."""
        if var in self.lazy:
            outer, self.context.label = self.context.label, self.labels[var]
            expression = self.lazy.pop(var)
            read = [x.storage for x in expression.root.leaves]
            self.arrays_in.update(read)  # so that nothing which is stored first overwrites them
            self.release_large_inputs(expression.root.leaves)
            out = self._replaced_input(var, expression) or allocate(self.context, var.shape, var.dtype)
            self.arrays_in.subtract(read)
            self.append(Statement(out, expression.root))
            self.define(var, out)
            self.context.label = outer
        return self.arrays[var]

    def is_epilogue(self, expression: FusedExpression) -> bool:
        """Whether it could run in the shader of a matmul or reduction. That is free, so it is stored early."""
        leaves = [x for x in expression.root.leaves if x.storage in self.produced]
        views = collections.Counter(x.storage for x in leaves)
        return any(
            x.size == expression.size and x.layout.whole and x.layout.packed and views[x.storage] == 1 for x in leaves
        )

    def has_one_consumer(self, var: Var) -> bool:
        """Whether just one shader would compute `var`, and each element once."""
        return len(self.uses.shaders[var]) == 1 and var not in self.uses.stored and var not in self.uses.broadcast

    def can_stay_lazy(self, var: Var) -> bool:
        expression, uses = self.lazy[var], self.uses
        shaders, root = len(uses.shaders[var]), expression.root
        if self.is_epilogue(expression):
            return self.has_one_consumer(var)
        if expands(expression) and (shaders < MANY or not root.cost):
            return var not in uses.outputs
        if var in uses.stored or (var in uses.broadcast and root.cost > _CHEAP_TO_REPEAT and expression.bytes_read):
            return False
        return shaders == 1 or not root.cost or (shaders <= 3 and _is_cheap(expression))

    # Memory

    def release_large_inputs(self, read: Sequence[GpuArray]) -> None:
        """Before a launch, store each expression that keeps more memory alive than its result would take."""
        needed = {x.storage for x in read}
        for var in list(self.lazy):
            if var in self.lazy and var not in self.current_operands:
                held = {x.storage for x in self.lazy[var].root.leaves} - needed
                idle = sum(each.nbytes for each in held if type(each) is Scratch and not self.arrays_in[each])
                if 2 * idle > 3 * self.lazy[var].nbytes:
                    self.array(var)

    def _readers(self, storage: Any) -> list[Var]:
        return [var for var in self.lazy if any(x.storage is storage for x in self.lazy[var].root.leaves)]

    def _may_overwrite(self, var: Var, x: GpuArray) -> bool:
        """Whether `var` may be written over `x`. The caller's memory changes only as eager code would change it."""
        if self.arrays_in[x.storage] > 1 or x.layout.source != "buffer" or not x.layout.contiguous:
            return False
        written = x.storage is self.donated.get(self.uses.origins.get(var, var))
        return written or type(x.storage) is Scratch

    def _replaced_input(self, var: Var, expression: FusedExpression) -> GpuArray | None:
        """The donated input that `var` takes the place of, if it can be overwritten now. Lazy readers are stored."""
        for x in expression.root.leaves:
            alike = x.dtype is var.dtype and x.size == expression.size and x.layout.whole
            if alike and type(x.storage) is not Scratch and self._may_overwrite(var, x):
                for reader in self._readers(x.storage):
                    self.array(reader)
                return x.with_shape(var.shape)
        return None

    def overwritable(self, node: Node, spared: Var | None = None) -> GpuArray | None:
        """The node's first operand, if it may be written to. Lazy values that read it, except `spared`, are stored."""
        first = node.operands[0]
        x = self.array(first)
        if self.uses_left[first] > 1 or not self._may_overwrite(node.results[0], x):
            return None
        for reader in self._readers(x.storage):
            if reader is not spared or self.uses_left[reader] > 1:
                self.array(reader)
        return x


def expands(expression: FusedExpression) -> bool:
    """Whether an expression is far larger than the arrays that it reads, as an outer product is."""
    return expression.size >= 1024 and expression.nbytes >= 4 * expression.bytes_read


def _is_cheap(expression: FusedExpression) -> bool:
    return expression.root.cost <= _CHEAP and 2 * expression.bytes_read <= 5 * expression.nbytes
