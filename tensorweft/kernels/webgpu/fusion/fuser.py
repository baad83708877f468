"""Turning each node of a graph into part of a fused expression, a statement, a product, or a call of its kernel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import DType
from tensorweft.engine.shapes import along, with_unit_axes, without_axes
from tensorweft.kernels.webgpu.codegen.costs import MOST_INLINED
from tensorweft.kernels.webgpu.families.assertions import kernels as assertions
from tensorweft.kernels.webgpu.families.convolution import conv
from tensorweft.kernels.webgpu.families.indexing.kernels import GatherScatter, last_updates
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.families.weights import kernels as weights
from tensorweft.kernels.webgpu.fusion.emit import (
    MOST_COST,
    bindings_needed,
    can_bind,
    emit,
    fits,
    most_bindings,
    words_needed,
)
from tensorweft.kernels.webgpu.fusion.expression import FUSIBLE, FusedExpression, memory_key
from tensorweft.kernels.webgpu.fusion.liveness import COMBINERS, UseAnalysis
from tensorweft.kernels.webgpu.fusion.materialize import Materializer, expands
from tensorweft.kernels.webgpu.fusion.products import Product
from tensorweft.kernels.webgpu.fusion.programs import FusedAssertion, FusedScatter, call_at_offsets
from tensorweft.kernels.webgpu.fusion.recorder import Recorder
from tensorweft.kernels.webgpu.fusion.statements import Statement
from tensorweft.kernels.webgpu.launch.launcher import compact, launch
from tensorweft.kernels.webgpu.runtime import layout as layouts
from tensorweft.kernels.webgpu.runtime.array import Constant, GpuArray, allocate, constant, iota
from tensorweft.kernels.webgpu.runtime.timestamps import Label

_MOST_LAZY = 64
_SMALL_SIZE = 2**18  # elements, which take less time than a dispatch
_FEW = 4  # the longest reduction that is unrolled, and the largest M or N of a matmul that runs as a reduction
_VIEWS: dict[str, Callable[..., layouts.Layout | None]] = {
    names.Reshape: layouts.reshaped,
    names.Slice: layouts.sliced,
    names.Transpose: layouts.transposed,
}
_CONTRACTIONS: dict[str, Callable[..., Contraction]] = {
    names.Conv: conv.as_contraction,
    names.Linear: weights.as_contraction,
    names.MatMul: lambda a, b, dtype: Contraction.of(a, b),
}


class DeclinedError(Exception):
    """A plugin's kernel declined a call, or its result is not what its shape rule said."""


class Fuser(Materializer):
    def __init__(self, backend: Backend, recorder: Recorder, graph: Graph, uses: UseAnalysis) -> None:
        super().__init__(recorder, graph, uses)
        self.backend = backend
        self._last_updates: dict[tuple[Var, int], GpuArray] = {}
        """The indices of scatters, with no repeats. The layers of a model write their caches at the same ones."""

    def run(self, inputs: Sequence[GpuArray], donated: set[int]) -> list[GpuArray]:
        for i, (var, array) in enumerate(zip(self.graph.inputs, inputs, strict=True)):
            self.define(var, array)
            self.donated[var] = i in donated and array.storage
        for var, number in self.graph.constants.items():
            self.define(var, constant(self.context, number, var.dtype))
        for node in self.graph.nodes:
            self.current_operands, self.context.label = node.operands, self.label(node)
            made = self._compute(node)
            self.labels[node.results[0]] = self.label(node)
            self.current_operands = ()
            self.uses_left.subtract(node.operands)
            for var, value in zip(node.results, made if node.several else [made], strict=True):
                self.define(var, value)
            for var in {*node.operands, *node.results}:
                if not self.uses_left[var]:
                    self.drop(var)
            if node.results[0] in self.lazy and not self.can_stay_lazy(node.results[0]):
                self.array(node.results[0])
            if len(self.lazy) > _MOST_LAZY:
                self.array(next(iter(self.lazy)))
        outputs = [self.array(var) for var in self.graph.outputs]
        self.steps += self.context.take_dispatches()
        return outputs

    def _compute(self, node: Node) -> Any:
        rule = _RULES.get(node.kernel) if is_built_in(self.backend, node) else None
        return (rule and rule(self, node)) or self._kernel(node)

    def _kernel(self, node: Node) -> Any:
        arrays, attrs = [self.array(var) for var in node.operands], dict(node.attrs)
        self.context.label = self.label(node)
        if node.kernel not in names.VIEWS:
            self.release_large_inputs(arrays)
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

    def _broadcastable(self, var: Var, result: Var) -> FusedExpression:
        """An operand's expression. An epilogue computes each element once, so it is stored if `result` repeats it."""
        if self.is_epilogue(self.expression(var)) and math.prod(var.shape) != math.prod(result.shape):
            self.array(var)
        return self.expression(var)

    def _fill(self, node: Node) -> FusedExpression:
        return FusedExpression(self._broadcastable(node.operands[0], node.results[0]).root, node.results[0].shape)

    def _arange(self, node: Node) -> FusedExpression | None:
        (result,) = node.results
        if result.dtype.kind not in "iu" or result.dtype.itemsize != 4:
            return None
        steps = layouts.Layout(result.dtype, result.shape, [node.attrs["step"]], node.attrs["start"], "iota", False)
        return self.builder.of(GpuArray(self.context, Constant(), steps))

    def _random_bits(self, node: Node) -> FusedExpression:
        key, (result,) = self.array(node.operands[0]), node.results
        words = key.sliced((0,)), key.sliced((1,)), iota(self.context, result.shape)
        return self.builder.apply(node.kernel, result.dtype, *map(self.builder.of, words))

    def _elementwise(self, node: Node) -> FusedExpression:
        result = node.results[0]
        for var in node.operands:
            self._broadcastable(var, result)
        while True:
            operands = [self.expression(var) for var in node.operands]
            expression = self.builder.apply(node.kernel, result.dtype, *operands)
            unstored = {var: x.root for var, x in zip(node.operands, operands, strict=True) if var in self.lazy}
            if unstored and not self._fits(expression):
                self.array(max(unstored, key=lambda var: len(unstored[var].descendants)))
            else:
                return expression

    def _fits(self, expression: FusedExpression) -> bool:
        root = expression.root
        bindings = 1 + bindings_needed(root.leaves)
        # Storing an expression that expands would cost more than waiting for the compiler.
        is_short = root.cost <= MOST_COST and (root.inlined <= MOST_INLINED or expands(expression))
        return is_short and fits(self.context, words_needed(root.leaves, len(expression.shape)), bindings)

    def _view(self, node: Node) -> FusedExpression | None:
        (var,), (result,), (how,) = node.operands, node.results, node.attrs.values()
        if var not in self.lazy:
            return None
        if node.kernel == names.BroadcastTo:
            return (
                None
                if result in self.uses.stored
                else FusedExpression(self._broadcastable(var, result).root, result.shape)
            )
        expression = self.expression(var)
        view = self.builder.viewed(expression, result.shape, lambda layout: _VIEWS[node.kernel](layout, how))
        is_fit = view and self._fits(view) and self.is_epilogue(view) >= self.is_epilogue(expression)
        return view if is_fit else None

    def _reducible(self, var: Var) -> FusedExpression:
        """An operand's expression, which is stored first if it has a loop."""
        if self.expression(var).root.loops:
            self.array(var)
        return self.expression(var)

    def _reduce(self, node: Node) -> FusedExpression | GpuArray | None:
        x, (result,), combiner = self._reducible(node.operands[0]), node.results, COMBINERS[node.kernel]
        axes = node.attrs["axes"]
        if x.size == math.prod(result.shape):
            alone = self.builder.viewed(x, result.shape, functools.partial(layouts.reshaped, shape=result.shape))
            assert alone
            total = self._total(combiner, [self.builder.apply(names.Cast, result.dtype, alone)])
            return total if self._fits(total) else None
        if len(axes) == 1 and x.shape[axes[0]] <= _FEW and expands(x) and x.dtype is result.dtype is dtypes.float32:
            unrolled = self._unrolled(combiner, x, axes[0], result)
            if self._fits(unrolled):
                return unrolled
        self.release_large_inputs(x.root.leaves)
        self.context.label = self.label(node)
        return self._produced(result, self._reduced(combiner, x, axes, result.dtype))

    def _reduced(self, combiner: str, x: FusedExpression, axes: tuple[int, ...], dtype: DType) -> GpuArray:
        out = allocate(self.context, without_axes(x.shape, axes), dtype)
        target = out.with_shape(with_unit_axes(x.shape, axes)).broadcast_to(x.shape)
        self.append(Statement(target, x.root, Accumulator(combiner, dtype)))
        return out

    def _produced(self, result: Var, out: GpuArray) -> GpuArray:
        if self.has_one_consumer(result):
            self.produced.add(out.storage)
        return out.with_shape(result.shape)

    def _unrolled(self, combiner: str, x: FusedExpression, axis: int, result: Var) -> FusedExpression:
        """A short reduction as an elementwise expression, so that all pairwise distances, say, need no memory."""
        indices = [(*map(range, x.shape[:axis]), i, *map(range, x.shape[axis + 1 :])) for i in range(x.shape[axis])]
        parts: list[Any] = [
            self.builder.viewed(x, result.shape, functools.partial(layouts.sliced, index=i)) for i in indices
        ]
        return self._total(combiner, parts)

    def _total(self, combiner: str, parts: list[FusedExpression]) -> FusedExpression:
        dtype = parts[0].dtype
        if combiner == names.Add and dtype.kind in "fc":  # a sum starts from +0
            parts = [self.builder.of(constant(self.context, 0, dtype)), *parts]
        return functools.reduce(functools.partial(self.builder.apply, combiner, dtype), parts)

    def _matmul(self, node: Node) -> GpuArray:
        (result,), size_k = node.results, node.operands[0].shape[-1]
        expanding = [var for var in node.operands if var in self.lazy and expands(self.expression(var))]
        if expanding and min(result.shape[-2:]) <= _FEW and size_k > 1 and result.dtype is dtypes.float32:
            for var in node.operands:
                self._reducible(var)
            a, b = (self.builder.apply(names.Cast, result.dtype, self.expression(var)) for var in node.operands)
            shapes = (*a.shape, 1), (*b.shape[:-2], 1, size_k, b.shape[-1])
            pair: list[Any] = [
                self.builder.viewed(x, s, functools.partial(layouts.reshaped, shape=s))
                for x, s in zip((a, b), shapes, strict=True)
            ]
            products = self.builder.apply(names.Multiply, result.dtype, *pair)
            if self._fits(products):
                return self._produced(
                    result, self._reduced(names.Add, products, (len(products.shape) - 2,), result.dtype)
                )
        return self._contraction(node)

    def _contraction(self, node: Node) -> GpuArray:
        arrays, (result,) = [self.array(var) for var in node.operands], node.results
        self.release_large_inputs(arrays)
        self.context.label = self.label(node)
        self.append(
            product := Product.of(self.builder, _CONTRACTIONS[node.kernel](*arrays, **node.attrs), result.dtype)
        )
        (out,) = product.results
        if product.is_split:
            out = self._reduced(names.Add, self.builder.of(out), (out.ndim - 3,), result.dtype)
        return self._produced(result, out)

    def _store(self, var: Var, out: GpuArray) -> None:
        """Compute an operand directly into `out`, which is part of a result."""
        if self.is_epilogue(self.expression(var)) and (self.uses_left[var] > 1 or math.prod(var.shape) != out.size):
            self.array(var)
        self.append(Statement(out, self.expression(var).root))

    def _assign(self, node: Node) -> GpuArray:
        (target, update), (result,) = node.operands, node.results
        # An update that is a view of the target would stop that from being overwritten, so make it an expression.
        if update in self.arrays and self.uses_left[update] == 1 and update is not target:
            expression = self.expression(update)
            self.drop(update)
            self.define(update, expression)
            self.labels[update] = Label((names.Assign,), node.scope)
        out = self.overwritable(node, update)
        if out is None:
            self.release_large_inputs(self.expression(update).root.leaves)
            self._store(target, out := allocate(self.context, result.shape, result.dtype))
        part, expression = out.sliced(node.attrs["index"]), self.expression(update)
        if any(memory_key(x) != memory_key(part) for x in expression.root.leaves if x.storage is out.storage):
            self.array(update)
        self._store(update, part)
        return out

    def _scatter(self, node: Node) -> GpuArray | None:
        """A scatter that computes its updates, as when a rotary embedding is written to a cache."""
        (target, updates, indices), shape, axis = node.operands, node.attrs["shape"], node.attrs["axis"]
        self.context.label = Label((node.kernel,), node.scope)
        if (key := (indices, shape[axis])) not in self._last_updates:
            self._last_updates[key] = last_updates(self.array(indices), shape[axis])
        places = self._last_updates[key] if self.uses_left[indices] > 1 else self._last_updates.pop(key)
        out = (node.donates and self.overwritable(node)) or compact(self.array(target))
        scatter, root = GatherScatter("set", axis, shape[axis]), self._reducible(updates).root
        arrays = [out.with_shape(shape), places, iota(self.context, (shape[axis],))]
        if root.array or not can_bind([out], root.leaves, len(shape), others=3):
            launch(scatter, arrays[0], self.array(updates), *arrays[1:])
            return out
        self.context.label = self.label(node)
        entries = emit(self.context, "entry", root, most_bindings(self.context) - 2)
        arrays.insert(1, constant(self.context, 0, updates.dtype).broadcast_to(updates.shape))
        inputs = [x.broadcast_to(updates.shape) for x in entries.inputs]
        launch(FusedScatter(scatter, entries.code), *arrays, *inputs, *entries.tables)
        return out

    def _assert(self, node: Node) -> GpuArray | None:
        roots = [self._reducible(var).root for var in node.operands]
        rank = max(len(var.shape) for var in node.operands)
        words, bindings = words_needed([x for root in roots for x in root.leaves], rank), 1
        bindings += sum(bindings_needed(root.leaves) for root in roots)
        if not fits(self.context, words, bindings) or sum(root.inlined for root in roots) > MOST_INLINED:
            return None
        self.context.label = self.label(node)
        parts = [
            emit(self.context, name, root, bindings_needed(root.leaves))
            for root, name in zip(roots, ("element", "mask"), strict=False)
        ]
        codes, dtype = tuple(part.code for part in parts), roots[0].dtype
        number, status = assertions.status_for(self.context, node.attrs["failure"], dtype)
        inputs = sum((code.inputs for code in codes), ())
        plain = assertions.Assertion(number, node.attrs["bounds"], dtype, inputs, *map(call_at_offsets, codes))
        arrays = [x for part in parts for x in part.inputs] + [x for part in parts for x in part.tables]
        launch(FusedAssertion(plain, codes), status, *arrays)
        return assertions.unused_result(self.context)

    def _concatenate(self, node: Node) -> GpuArray:
        (result,), axis, start = node.results, node.attrs["axis"], 0
        self.release_large_inputs([x for var in node.operands for x in self.expression(var).root.leaves])
        out = allocate(self.context, result.shape, result.dtype)
        if chosen := self._choice_among(node.operands, axis):
            self.context.label = self.label(node)
            self.append(Statement(out.with_shape(chosen.shape), chosen.root))
            return out
        for var in node.operands:
            self._store(var, out.sliced(along(out.shape, axis, range(start, start := start + var.shape[axis]))))
        return out

    def _choice_among(self, parts: Sequence[Var], axis: int) -> FusedExpression | None:
        """A few small parts of one shape, stacked before `axis`, as one expression. Each element computes every part,
        but one statement takes fewer dispatches, and can merge with its neighbours."""
        shape, count = parts[0].shape, len(parts)
        is_small = count <= _FEW and count * math.prod(shape) <= _SMALL_SIZE and self.context.tuning.merges_dispatches
        if not is_small or any(var.shape != shape or self.expression(var).root.loops for var in parts):
            return None
        apart, builder = (*shape[:axis], 1, *shape[axis:]), self.builder
        numbers = builder.of(iota(self.context, (count, *[1] * (len(shape) - axis))))
        views = [builder.viewed(self.expression(x), apart, lambda y: layouts.reshaped(y, apart)) for x in parts]
        chosen, *others = filter(None, views)
        for i, other in enumerate(others, 1):
            is_it = builder.apply(
                names.Equal, dtypes.bool_, numbers, builder.of(constant(self.context, i, numbers.dtype))
            )
            chosen = builder.apply(names.Where, chosen.dtype, is_it, other, chosen)
        return chosen if self._fits(chosen) else None


_RULES: dict[str, Callable[[Fuser, Node], FusedExpression | GpuArray | None]] = {
    **dict.fromkeys(FUSIBLE, Fuser._elementwise),
    **dict.fromkeys(names.VIEWS, Fuser._view),
    **dict.fromkeys(COMBINERS, Fuser._reduce),
    **dict.fromkeys(_CONTRACTIONS, Fuser._contraction),
    names.Arange: Fuser._arange,
    names.Assert: Fuser._assert,
    names.Assign: Fuser._assign,
    names.Concatenate: Fuser._concatenate,
    names.Fill: Fuser._fill,
    names.MatMul: Fuser._matmul,
    names.RandomBits: Fuser._random_bits,
    names.Scatter: Fuser._scatter,
}
"""How each kernel is fused. If a rule returns None, the node's ordinary kernel runs."""


def is_built_in(backend: Backend, node: Node) -> bool:
    """Whether a node can be fused: its kernel is not a plugin's, and none of its arrays is empty."""
    return not backend._kernels[node.kernel].from_plugin and all(
        0 not in x.shape for x in (*node.operands, *node.results)
    )
