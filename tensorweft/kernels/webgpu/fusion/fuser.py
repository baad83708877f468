"""What each node of a graph becomes: part of a formula, a producer, or a call of its kernel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.shapes import along
from tensorweft.kernels.webgpu.codegen.costs import MOST_INLINED
from tensorweft.kernels.webgpu.families.convolution import conv
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction
from tensorweft.kernels.webgpu.families.weights import kernels as weights
from tensorweft.kernels.webgpu.fusion import epilogues
from tensorweft.kernels.webgpu.fusion.emit import bindings_needed, fits, words_needed
from tensorweft.kernels.webgpu.fusion.expression import FUSIBLE, Formula, place_of
from tensorweft.kernels.webgpu.fusion.liveness import COMBINERS, Uses
from tensorweft.kernels.webgpu.fusion.materialize import Values, expands
from tensorweft.kernels.webgpu.fusion.recorder import Recorder
from tensorweft.kernels.webgpu.runtime import layout as layouts
from tensorweft.kernels.webgpu.runtime.array import Constant, GpuArray, allocate, constant, iota
from tensorweft.kernels.webgpu.runtime.timestamps import Label

_MOST_COST = 192  # of one shader: compile time grows faster than that
_MOST_WAITING = 64
_FEW = 4  # elements that a reduction is written out for, and lines of a matmul that is a reduction
_VIEWS: dict[str, Callable[..., layouts.Layout | None]] = {
    names.Reshape: layouts.reshaped,
    names.Slice: layouts.sliced,
    names.Transpose: layouts.transposed,
}
_CONTRACTIONS: dict[str, Callable[..., Contraction]] = {
    names.Conv: conv.as_contraction,
    names.Linear: weights.as_contraction,
}


class DeclinedError(Exception):
    """A plugin's kernel does not take a call, or gives something else than its shape rule said."""


class Fuser(Values):
    def __init__(self, backend: Backend, recorder: Recorder, graph: Graph, uses: Uses) -> None:
        super().__init__(recorder, graph, uses)
        self.backend = backend

    def run(self, inputs: Sequence[GpuArray], donated: set[int]) -> list[GpuArray]:
        for i, (var, array) in enumerate(zip(self.graph.inputs, inputs, strict=True)):
            self.keep(var, array)
            self.donated[var] = i in donated and array.storage
        for var, number in self.graph.constants.items():
            self.keep(var, constant(self.context, number, var.dtype))
        for node in self.graph.nodes:
            self.busy, self.context.label = node.operands, self.label(node)
            made = self._compute(node)
            self.labels[node.results[0]] = self.label(node)
            self.busy = ()
            self.left.subtract(node.operands)
            for var, value in zip(node.results, made if node.several else [made], strict=True):
                self.keep(var, value)
            for var in {*node.operands, *node.results}:
                if not self.left[var]:
                    self.drop(var)
            if node.results[0] in self.waiting and not self.can_wait(node.results[0]):
                self.array(node.results[0])
            if len(self.waiting) > _MOST_WAITING:
                self.array(next(iter(self.waiting)))
        return [self.array(var) for var in self.graph.outputs]

    def _compute(self, node: Node) -> Any:
        rule = _RULES.get(node.kernel) if is_built_in(self.backend, node) else None
        return (rule and rule(self, node)) or self._kernel(node)

    def _kernel(self, node: Node) -> Any:
        arrays, attrs = [self.array(var) for var in node.operands], dict(node.attrs)
        self.context.label = self.label(node)
        if node.kernel not in names.VIEWS:
            self.make_room(arrays)
        in_place = all(entry.options.in_place for entry in self.backend._kernels.stack(node.kernel))
        if in_place and node.donates and (out := self.overwritable(node)):
            attrs["out"] = out
        made = self.backend.run_node(
            node._replace(attrs=attrs if arrays else {**attrs, "device": self.context}), arrays
        )
        got = [type(x) is GpuArray and (x.shape, x.dtype) for x in (made if type(made) is tuple else [made])]
        if got != [(var.shape, var.dtype) for var in node.results] or (type(made) is tuple) != node.several:
            raise DeclinedError
        return made

    def _whole(self, var: Var, result: Var) -> Formula:
        """An operand's formula. A producer computes each element once, so one that is to be repeated is stored."""
        if self.formula(var).term.producer and math.prod(var.shape) != math.prod(result.shape):
            self.array(var)
        return self.formula(var)

    def _fill(self, node: Node) -> Formula:
        return Formula(self._whole(node.operands[0], node.results[0]).term, node.results[0].shape)

    def _arange(self, node: Node) -> Formula | None:
        (result,) = node.results
        if result.dtype.kind not in "iu" or result.dtype.itemsize != 4:
            return None
        steps = layouts.Layout(result.dtype, result.shape, [node.attrs["step"]], node.attrs["start"], "iota", False)
        return self.algebra.of(GpuArray(self.context, Constant(), steps))

    def _random_bits(self, node: Node) -> Formula:
        key, (result,) = self.array(node.operands[0]), node.results
        words = key.sliced((0,)), key.sliced((1,)), iota(self.context, result.shape)
        return self.algebra.apply(node.kernel, result.dtype, *map(self.algebra.of, words))

    def _elementwise(self, node: Node) -> Formula:
        result = node.results[0]
        for var in node.operands:
            self._whole(var, result)
        while True:
            operands = [self.formula(var) for var in node.operands]
            formula = self.algebra.apply(node.kernel, result.dtype, *operands)
            unstored = {var: x.term for var, x in zip(node.operands, operands, strict=True) if var in self.waiting}
            if len({term.producer for term in unstored.values()} - {None}) > 1:
                self.array(next(var for var, term in unstored.items() if term.producer))
            elif unstored and not self._fits(formula):
                self.array(max(unstored, key=lambda var: len(unstored[var].below)))
            else:
                return formula

    def _fits(self, formula: Formula) -> bool:
        term = formula.term
        bindings = 1 + bindings_needed(self.context, term.leaves) + bool(term.producer)
        # To store a formula that expands would cost more than to wait for the compiler.
        is_short = term.cost <= _MOST_COST and (term.inlined <= MOST_INLINED or expands(formula))
        return is_short and fits(self.context, words_needed(term.leaves, len(formula.shape)), bindings)

    def _view(self, node: Node) -> Formula | None:
        (var,), (result,), (how,) = node.operands, node.results, node.attrs.values()
        if var not in self.waiting:
            return None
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
        if len(axes) == 1 and x.shape[axes[0]] <= _FEW and expands(x) and x.dtype is result.dtype is dtypes.float32:
            written_out = self._written_out(combiner, x, axes[0], result)
            if self._fits(written_out):
                return written_out
        self.make_room(x.arrays())
        return epilogues.reduction(
            self.context, self.algebra, combiner, self.formula(node.operands[0]), axes, result.dtype
        )

    def _written_out(self, combiner: str, x: Formula, axis: int, result: Var) -> Formula:
        """A short reduction as a formula, so that distances between all pairs of points need no memory."""
        indices = [(*map(range, x.shape[:axis]), i, *map(range, x.shape[axis + 1 :])) for i in range(x.shape[axis])]
        parts: list[Any] = [
            self.algebra.viewed(x, result.shape, functools.partial(layouts.sliced, index=i)) for i in indices
        ]
        if combiner == names.Add:  # a sum starts from +0
            parts.insert(0, self.algebra.of(constant(self.context, 0, x.dtype)))
        total: Formula = functools.reduce(functools.partial(self.algebra.apply, combiner, x.dtype), parts)
        return total

    def _matmul(self, node: Node) -> Formula:
        (result,), depth = node.results, node.operands[0].shape[-1]
        lazy = [var for var in node.operands if var in self.waiting and expands(self.formula(var))]
        if lazy and min(result.shape[-2:]) <= _FEW and result.dtype is dtypes.float32:
            for var in node.operands:
                self._settled(var)
            a, b = (self.algebra.apply(names.Cast, result.dtype, self.formula(var)) for var in node.operands)
            shapes = (*a.shape, 1), (*b.shape[:-2], 1, depth, b.shape[-1])
            pair: list[Any] = [
                self.algebra.viewed(x, s, functools.partial(layouts.reshaped, shape=s))
                for x, s in zip((a, b), shapes, strict=True)
            ]
            terms = self.algebra.apply(names.Multiply, result.dtype, *pair)
            if self._fits(terms):
                return epilogues.reduction(
                    self.context, self.algebra, names.Add, terms, (len(terms.shape) - 2,), result.dtype
                )
        left, right = arrays = [self.array(var) for var in node.operands]
        self.make_room(arrays)
        self.context.label = self.label(node)
        return epilogues.product(self.algebra, Contraction.of(left, right), result.shape, result.dtype)

    def _contraction(self, node: Node) -> Formula:
        arrays, (result,) = [self.array(var) for var in node.operands], node.results
        self.make_room(arrays)
        self.context.label = self.label(node)
        return epilogues.product(
            self.algebra, _CONTRACTIONS[node.kernel](*arrays, **node.attrs), result.shape, result.dtype
        )

    def _store(self, var: Var, out: GpuArray) -> None:
        """Compute an operand straight into part of a result."""
        formula = self.formula(var)
        if formula.term.producer and (self.left[var] > 1 or formula.size != out.size):
            self.array(var)
        held = self.waiting.pop(var, None)
        formula = self.alone(held or self.formula(var))
        epilogues.store(self.algebra, Formula(formula.term, out.shape), out)
        if held:
            self.waiting[var] = held

    def _assign(self, node: Node) -> GpuArray:
        (target, update), (result,) = node.operands, node.results
        if update in self.arrays and self.left[update] == 1 and update is not target:  # a view must not hold the target
            formula = self.formula(update)
            self.drop(update)
            self.keep(update, formula)
            self.labels[update] = Label((names.Assign,), node.scope)
        out = self.overwritable(node, update)
        if out is None:
            self.make_room(self.formula(update).arrays())
            self._store(target, out := allocate(self.context, result.shape, result.dtype))
        part, formula = out.sliced(node.attrs["index"]), self.formula(update)
        overlapping = [x for x in formula.arrays() if x.storage is out.storage]
        if (
            any(place_of(x) != place_of(part) or x not in formula.term.leaves for x in overlapping)
            or len(overlapping) > 1
        ):
            self.array(update)
        self._store(update, part)
        return out

    def _assert(self, node: Node) -> GpuArray | None:
        terms = [self._settled(var).term for var in node.operands]
        rank = max(len(var.shape) for var in node.operands)
        words, bindings = words_needed([x for term in terms for x in term.leaves], rank), 1
        bindings += sum(bindings_needed(self.context, term.leaves) for term in terms)
        if not fits(self.context, words, bindings) or sum(term.inlined for term in terms) > MOST_INLINED:
            return None
        self.context.label = self.label(node)
        return epilogues.assertion(self.context, list(map(self.formula, node.operands)), **node.attrs)

    def _join(self, node: Node) -> GpuArray:
        (result,), axis, start = node.results, node.attrs["axis"], 0
        self.make_room([x for var in node.operands for x in self.formula(var).arrays()])
        out = allocate(self.context, result.shape, result.dtype)
        for var in node.operands:
            self._store(var, out.sliced(along(out.shape, axis, range(start, start := start + var.shape[axis]))))
        return out


_RULES: dict[str, Callable[[Fuser, Node], Formula | GpuArray | None]] = {
    **dict.fromkeys(FUSIBLE, Fuser._elementwise),
    **dict.fromkeys(names.VIEWS, Fuser._view),
    **dict.fromkeys(COMBINERS, Fuser._reduce),
    **dict.fromkeys(_CONTRACTIONS, Fuser._contraction),
    names.Arange: Fuser._arange,
    names.Assert: Fuser._assert,
    names.Assign: Fuser._assign,
    names.Concatenate: Fuser._join,
    names.Fill: Fuser._fill,
    names.MatMul: Fuser._matmul,
    names.RandomBits: Fuser._random_bits,
}
"""One that gives None leaves the node to its kernel."""


def is_built_in(backend: Backend, node: Node) -> bool:
    """Whether we know what a node does. Empty arrays are left to the kernels too."""
    return not backend._kernels[node.kernel].from_plugin and all(
        0 not in x.shape for x in (*node.operands, *node.results)
    )
