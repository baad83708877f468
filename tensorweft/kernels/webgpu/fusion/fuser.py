"""Walking a graph with formulas for values, and deciding when each has to be stored."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.backend import Backend
from tensorweft.engine.graph import Graph, Node, Var
from tensorweft.engine.shapes import along
from tensorweft.kernels.webgpu import layout as layouts
from tensorweft.kernels.webgpu.array import Constant, GpuArray, allocate, constant, counter
from tensorweft.kernels.webgpu.fusion import producers
from tensorweft.kernels.webgpu.fusion.code import bindings_needed, fits, words_needed
from tensorweft.kernels.webgpu.fusion.recorder import Recorder, Scratch
from tensorweft.kernels.webgpu.fusion.terms import FUSIBLE, Algebra, Formula, place_of
from tensorweft.kernels.webgpu.fusion.uses import COMBINERS, MANY, Uses

_MOST_COST = 192  # of one shader: compile time grows faster than that
_CHEAP = 24  # to compute again in each of a few shaders, rather than store
_CHEAP_TO_REPEAT = 2
_MOST_WAITING = 64
_FEW = 4  # elements that a reduction is written out for, and lines of a matmul that is a reduction
_VIEWS: dict[str, Callable[..., layouts.Layout | None]] = {
    names.Reshape: layouts.reshaped,
    names.Slice: layouts.sliced,
    names.Transpose: layouts.transposed,
}


class DeclinedError(Exception):
    """A plugin's kernel does not take a call, or gives something else than its shape rule said."""


class Fuser:
    def __init__(self, backend: Backend, recorder: Recorder, graph: Graph, uses: Uses) -> None:
        self.backend, self.device, self.graph, self.uses = backend, recorder, graph, uses
        self.algebra = Algebra()
        self.arrays: dict[Var, GpuArray] = {}
        self.waiting: dict[Var, Formula] = {}
        self.holders: collections.Counter[Any] = collections.Counter()
        """For each storage, the number of `arrays` that lie in it."""
        self.donated: dict[Var, Any] = {}
        self.left = uses.counts.copy()
        self.busy: Sequence[Var] = ()

    def run(self, inputs: Sequence[GpuArray], donated: set[int]) -> list[GpuArray]:
        for i, (var, array) in enumerate(zip(self.graph.inputs, inputs, strict=True)):
            self._keep(var, array)
            self.donated[var] = i in donated and array.storage
        for var, number in self.graph.constants.items():
            self._keep(var, constant(self.device, number, var.dtype))
        for node in self.graph.nodes:
            self.busy = node.operands
            made = self._compute(node)
            self.busy = ()
            self.left.subtract(node.operands)
            for var, value in zip(node.results, made if node.several else [made], strict=True):
                self._keep(var, value)
            for var in {*node.operands, *node.results}:
                if not self.left[var]:
                    self._drop(var)
            if node.results[0] in self.waiting and not self._can_wait(node.results[0]):
                self.array(node.results[0])
            if len(self.waiting) > _MOST_WAITING:
                self.array(next(iter(self.waiting)))
        return [self.array(var) for var in self.graph.outputs]

    # Values

    def _keep(self, var: Var, value: GpuArray | Formula) -> None:
        if isinstance(value, Formula):
            self.waiting[var] = value
        else:
            self.arrays[var] = value
            self.holders[value.storage] += 1

    def _drop(self, var: Var) -> None:
        if self.waiting.pop(var, None) is None:
            self.holders[self.arrays.pop(var).storage] -= 1

    def formula(self, var: Var) -> Formula:
        return self.algebra.of(self.waiting.get(var) or self.arrays[var])

    def array(self, var: Var) -> GpuArray:
        """The value in memory: over an operand that nobody needs any more, if there is one."""
        if var in self.waiting:
            formula = self._alone(self.waiting.pop(var))
            read = [x.storage for x in formula.arrays()]
            self.holders.update(read)  # so that nothing which is stored first goes over them
            self._make_room(formula.arrays())
            out = self._spare(var, formula) or allocate(self.device, var.shape, var.dtype)
            self.holders.subtract(read)
            producers.store(self.algebra, formula, out)
            self._keep(var, out)
        return self.arrays[var]

    def _alone(self, formula: Formula) -> Formula:
        """A producer that another formula waits for has to store its own result."""
        producer = formula.term.producer
        if producer and not producer.result and any(x.term.producer is producer for x in self.waiting.values()):
            producer.finish()
        return self.algebra.of(formula)

    def _can_wait(self, var: Var) -> bool:
        formula, uses = self.waiting[var], self.uses
        shaders, term = len(uses.shaders[var]), formula.term
        if term.producer:
            return shaders == 1 and var not in uses.stored and var not in uses.broadcast
        if _expands(formula) and (shaders < MANY or not term.cost):
            return var not in self.graph.outputs
        if var in uses.stored or (var in uses.broadcast and term.cost > _CHEAP_TO_REPEAT and formula.bytes_read):
            return False
        return shaders == 1 or not term.cost or (shaders <= 3 and _is_cheap(formula))

    # Memory

    def _make_room(self, read: Sequence[GpuArray]) -> None:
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
        """Whether `var` may be written over `x`, which one holds. The caller's memory changes only as eager code would change it."""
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

    def _overwritable(self, node: Node, spared: Var | None = None) -> GpuArray | None:
        """The first operand, if the node may write to it. Formulas that read it are stored first, but for `spared`."""
        first = node.operands[0]
        x = self.array(first)
        if self.left[first] > 1 or not self._claim(node.results[0], x):
            return None
        for reader in self._readers(x.storage):
            if reader is not spared or self.left[reader] > 1:
                self.array(reader)
        return x

    # Nodes

    def _compute(self, node: Node) -> Any:
        kernel, result = node.kernel, node.results[0]
        if is_built_in(self.backend, node):
            if kernel in FUSIBLE:
                return self._elementwise(node)
            if kernel in names.VIEWS and node.operands[0] in self.waiting and (view := self._view(node)):
                return view
            if kernel in COMBINERS:
                return self._reduce(node)
            if kernel == names.Fill:
                return Formula(self._whole(node.operands[0], result).term, result.shape)
            if kernel == names.Arange and result.dtype.kind in "iu" and result.dtype.itemsize == 4:
                steps = layouts.Layout(
                    result.dtype, result.shape, [node.attrs["step"]], node.attrs["start"], "counter", False
                )
                return self.algebra.of(GpuArray(self.device, Constant(), steps))
            if kernel == names.RandomBits:
                key = self.array(node.operands[0])
                words = map(self.algebra.of, (key[(0,)], key[(1,)], counter(self.device, result.shape)))
                return self.algebra.apply(kernel, result.dtype, *words)
            if special := {names.Assign: self._assign, names.Concatenate: self._join, names.MatMul: self._matmul}.get(
                kernel
            ):
                return special(node)
        return self._kernel(node)

    def _kernel(self, node: Node) -> Any:
        arrays, attrs = [self.array(var) for var in node.operands], dict(node.attrs)
        if node.kernel not in names.VIEWS:
            self._make_room(arrays)
        in_place = all(entry.in_place for entry in self.backend._kernels.stack(node.kernel))
        if in_place and node.donates and (out := self._overwritable(node)):
            attrs["out"] = out
        made = self.backend.run_node(node._replace(attrs=attrs if arrays else {**attrs, "device": self.device}), arrays)
        got = [type(x) is GpuArray and (x.shape, x.dtype) for x in (made if type(made) is tuple else [made])]
        if got != [(var.shape, var.dtype) for var in node.results] or (type(made) is tuple) != node.several:
            raise DeclinedError
        return made

    def _whole(self, var: Var, result: Var) -> Formula:
        """An operand's formula. A producer computes each element once, so one that is to be repeated is stored."""
        if self.formula(var).term.producer and math.prod(var.shape) != math.prod(result.shape):
            self.array(var)
        return self.formula(var)

    def _elementwise(self, node: Node) -> Formula:
        result = node.results[0]
        for var in node.operands:
            self._whole(var, result)
        while True:
            operands = [self.formula(var) for var in node.operands]
            formula = self.algebra.apply(node.kernel, result.dtype, *operands)
            producing = {x.term.producer for x in operands} - {None}
            unstored = [var for var in node.operands if var in self.waiting]
            if not unstored or (len(producing) < 2 and self._fits(formula)):
                return formula
            self.array(
                max(
                    unstored,
                    key=lambda var: (
                        len(producing) > 1 and bool(self.formula(var).term.producer),
                        self.formula(var).term.cost,
                    ),
                )
            )

    def _fits(self, formula: Formula) -> bool:
        term = formula.term
        bindings = 1 + bindings_needed(self.device, term.leaves) + bool(term.producer)
        return term.cost <= _MOST_COST and fits(self.device, words_needed(term.leaves, len(formula.shape)), bindings)

    def _view(self, node: Node) -> Formula | None:
        (var,), (result,), (how,) = node.operands, node.results, node.attrs.values()
        if node.kernel == names.BroadcastTo:
            return None if result in self.uses.stored else Formula(self._whole(var, result).term, result.shape)
        formula = self.formula(var)
        if formula.term.producer and node.kernel != names.Reshape:
            return None
        view = self.algebra.viewed(formula, result.shape, lambda layout: _VIEWS[node.kernel](layout, how))
        return view if view and self._fits(view) else None

    def _settled(self, var: Var) -> Formula:
        """An operand's formula, as a reduction can take it."""
        term = self.formula(var).term
        if term.producer or term.loops:
            self.array(var)
        return self.formula(var)

    def _reduce(self, node: Node) -> Formula:
        x, (result,), combiner = self._settled(node.operands[0]), node.results, COMBINERS[node.kernel]
        axes = node.attrs["axes"]
        if len(axes) == 1 and x.shape[axes[0]] <= _FEW and _expands(x) and x.dtype is result.dtype is dtypes.float32:
            written_out = self._written_out(combiner, x, axes[0], result)
            if self._fits(written_out):
                return written_out
        self._make_room(x.arrays())
        return producers.reduction(
            self.device, self.algebra, combiner, self.formula(node.operands[0]), axes, result.dtype
        )

    def _written_out(self, combiner: str, x: Formula, axis: int, result: Var) -> Formula:
        """A short reduction as a formula, so that distances between all pairs of points need no memory."""
        indices = [(*map(range, x.shape[:axis]), i, *map(range, x.shape[axis + 1 :])) for i in range(x.shape[axis])]
        parts: list[Any] = [
            self.algebra.viewed(x, result.shape, functools.partial(layouts.sliced, index=i)) for i in indices
        ]
        if combiner == names.Add:  # a sum starts from +0
            parts.insert(0, self.algebra.of(constant(self.device, 0, x.dtype)))
        total: Formula = functools.reduce(functools.partial(self.algebra.apply, combiner, x.dtype), parts)
        return total

    def _matmul(self, node: Node) -> Formula:
        (result,), depth = node.results, node.operands[0].shape[-1]
        lazy = [var for var in node.operands if var in self.waiting and _expands(self.formula(var))]
        if lazy and min(result.shape[-2:]) <= _FEW and node.operands[0].dtype is result.dtype is dtypes.float32:
            for var in node.operands:
                self._settled(var)
            a, b = map(self.formula, node.operands)
            shapes = (*a.shape, 1), (*b.shape[:-2], 1, depth, b.shape[-1])
            pair: list[Any] = [
                self.algebra.viewed(x, s, functools.partial(layouts.reshaped, shape=s))
                for x, s in zip((a, b), shapes, strict=True)
            ]
            terms = self.algebra.apply(names.Multiply, result.dtype, *pair)
            if self._fits(terms):
                return producers.reduction(
                    self.device, self.algebra, names.Add, terms, (len(terms.shape) - 2,), result.dtype
                )
        left, right = arrays = [self.array(var) for var in node.operands]
        self._make_room(arrays)
        return producers.product(self.algebra, left, right, result.dtype)

    def _store(self, var: Var, out: GpuArray) -> None:
        """Compute an operand straight into part of a result."""
        formula = self.formula(var)
        if formula.term.producer and (self.left[var] > 1 or formula.size != out.size):
            self.array(var)
        held = self.waiting.pop(var, None)
        formula = self._alone(held or self.formula(var))
        producers.store(self.algebra, Formula(formula.term, out.shape), out)
        if held:
            self.waiting[var] = held

    def _assign(self, node: Node) -> GpuArray:
        (target, update), (result,) = node.operands, node.results
        if update in self.arrays and self.left[update] == 1 and update is not target:  # a view must not hold the target
            formula = self.formula(update)
            self._drop(update)
            self._keep(update, formula)
        out = self._overwritable(node, update)
        if out is None:
            self._make_room(self.formula(update).arrays())
            self._store(target, out := allocate(self.device, result.shape, result.dtype))
        part, formula = out[node.attrs["index"]], self.formula(update)
        overlapping = [x for x in formula.arrays() if x.storage is out.storage]
        if (
            any(place_of(x) != place_of(part) or x not in formula.term.leaves for x in overlapping)
            or len(overlapping) > 1
        ):
            self.array(update)
        self._store(update, part)
        return out

    def _join(self, node: Node) -> GpuArray:
        (result,), axis, start = node.results, node.attrs["axis"], 0
        self._make_room([x for var in node.operands for x in self.formula(var).arrays()])
        out = allocate(self.device, result.shape, result.dtype)
        for var in node.operands:
            self._store(var, out[along(out.shape, axis, range(start, start := start + var.shape[axis]))])
        return out


def is_built_in(backend: Backend, node: Node) -> bool:
    """Whether we know what a node does. Empty arrays are left to the kernels too."""
    return not backend._kernels[node.kernel].foreign and all(0 not in x.shape for x in (*node.operands, *node.results))


def _expands(formula: Formula) -> bool:
    """Whether it is far larger than what it is computed from."""
    return not formula.term.producer and formula.size >= 1024 and formula.nbytes >= 4 * formula.bytes_read


def _is_cheap(formula: Formula) -> bool:
    return formula.term.cost <= _CHEAP and 2 * formula.bytes_read <= 5 * formula.nbytes
