"""The values of a graph while it is recorded: which stay formulas, and where the others are stored."""

import collections
from collections.abc import Sequence
from typing import Any

from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.kernel_names import VIEWS
from tensorweft.kernels.webgpu.fusion import epilogues
from tensorweft.kernels.webgpu.fusion.expression import Algebra, Formula
from tensorweft.kernels.webgpu.fusion.liveness import MANY, Uses
from tensorweft.kernels.webgpu.fusion.recorder import Recorder, Scratch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.timestamps import Label

_CHEAP = 24  # to compute again in each of a few shaders, rather than store
_CHEAP_TO_REPEAT = 2


class Values:
    def __init__(self, recorder: Recorder, graph: Graph, uses: Uses) -> None:
        self.context, self.graph, self.uses = recorder, graph, uses
        self.algebra = Algebra()
        self.arrays: dict[Var, GpuArray] = {}
        self.waiting: dict[Var, Formula] = {}
        self.holders: collections.Counter[Any] = collections.Counter()
        """For each storage, the number of `arrays` that lie in it."""
        self.donated: dict[Var, Any] = {}
        """For each input, its storage if the caller gives that up."""
        self.left = uses.counts.copy()
        """The uses that are still to come."""
        self.busy: Sequence[Var] = ()
        """The operands of the node at hand."""
        self.labels: dict[Var, Label] = {}
        """For profiles, the kernels that each formula stands for."""

    def label(self, node: Node) -> Label:
        """A shader is in the scope of its producer, if it has one, and else in that of its last kernel."""
        fused = [var for var in node.operands if var in self.waiting]
        kernels = [kernel for var in fused for kernel in self.labels[var].kernels]
        scopes = (self.labels[var].scope for var in fused if self.waiting[var].term.producer)
        own = [] if kernels and node.kernel in VIEWS else [node.kernel]
        return Label(tuple(dict.fromkeys(kernels + own)), next(scopes, node.scope))

    def keep(self, var: Var, value: GpuArray | Formula) -> None:
        if isinstance(value, Formula):
            self.waiting[var] = value
        else:
            self.arrays[var] = value
            self.holders[value.storage] += 1

    def drop(self, var: Var) -> None:
        if self.waiting.pop(var, None) is None:
            self.holders[self.arrays.pop(var).storage] -= 1

    def formula(self, var: Var) -> Formula:
        return self.algebra.of(self.waiting.get(var) or self.arrays[var])

    def array(self, var: Var) -> GpuArray:
        """The value in memory: over an operand that nobody needs any more, if there is one."""
        if var in self.waiting:
            outer, self.context.label = self.context.label, self.labels[var]
            formula = self.alone(self.waiting.pop(var))
            read = [x.storage for x in formula.arrays()]
            self.holders.update(read)  # so that nothing which is stored first goes over them
            self.make_room(formula.arrays())
            out = self._spare(var, formula) or allocate(self.context, var.shape, var.dtype)
            self.holders.subtract(read)
            epilogues.store(self.algebra, formula, out)
            self.keep(var, out)
            self.context.label = outer
        return self.arrays[var]

    def alone(self, formula: Formula) -> Formula:
        """A producer that another formula waits for has to store its own result."""
        producer = formula.term.producer
        if producer and not producer.result and any(x.term.producer is producer for x in self.waiting.values()):
            producer.finish()
        return self.algebra.of(formula)

    def can_wait(self, var: Var) -> bool:
        formula, uses = self.waiting[var], self.uses
        shaders, term = len(uses.shaders[var]), formula.term
        if term.producer:
            return shaders == 1 and var not in uses.stored and var not in uses.broadcast
        if expands(formula) and (shaders < MANY or not term.cost):
            return var not in uses.outputs
        if var in uses.stored or (var in uses.broadcast and term.cost > _CHEAP_TO_REPEAT and formula.bytes_read):
            return False
        return shaders == 1 or not term.cost or (shaders <= 3 and _is_cheap(formula))

    # Memory

    def make_room(self, read: Sequence[GpuArray]) -> None:
        """Before a launch, store each formula that keeps more memory alive than its result would take."""
        needed = {x.storage for x in read}
        for var in list(self.waiting):
            if var in self.waiting and var not in self.busy:
                held = {x.storage for x in self.formula(var).arrays()} - needed
                idle = sum(each.nbytes for each in held if type(each) is Scratch and not self.holders[each])
                if 2 * idle > 3 * self.waiting[var].nbytes:
                    self.array(var)

    def _readers(self, storage: Any) -> list[Var]:
        return [var for var in self.waiting if any(x.storage is storage for x in self.formula(var).arrays())]

    def _claim(self, var: Var, x: GpuArray) -> bool:
        """Whether `var` may be written over `x`. The caller's memory changes only as eager code would change it."""
        if self.holders[x.storage] > 1 or x.layout.source != "buffer" or not x.layout.contiguous:
            return False
        written = x.storage is self.donated.get(self.uses.origins.get(var, var))
        return written or type(x.storage) is Scratch

    def _spare(self, var: Var, formula: Formula) -> GpuArray | None:
        for x in sorted(formula.term.leaves, key=lambda x: type(x.storage) is Scratch):
            alike = x.dtype is var.dtype and x.size == formula.size and x.layout.whole
            if alike and self._claim(var, x):
                readers = self._readers(x.storage)
                if type(x.storage) is not Scratch or not readers:
                    for reader in readers:
                        self.array(reader)
                    return x.with_shape(var.shape)
        return None

    def overwritable(self, node: Node, spared: Var | None = None) -> GpuArray | None:
        """The first operand, if the node may write to it. Formulas that read it are stored first, but for `spared`."""
        first = node.operands[0]
        x = self.array(first)
        if self.left[first] > 1 or not self._claim(node.results[0], x):
            return None
        for reader in self._readers(x.storage):
            if reader is not spared or self.left[reader] > 1:
                self.array(reader)
        return x


def expands(formula: Formula) -> bool:
    """Whether it is far larger than what it is computed from."""
    return not formula.term.producer and formula.size >= 1024 and formula.nbytes >= 4 * formula.bytes_read


def _is_cheap(formula: Formula) -> bool:
    return formula.term.cost <= _CHEAP and 2 * formula.bytes_read <= 5 * formula.nbytes
