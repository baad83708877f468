"""Lowering: from a traced graph to one that holds only what has to run.

The graph is evaluated under a second trace. That inlines calls, replaces the kernels that the backend lacks with their
decompositions, and drops steps that change nothing. Tracing itself merges repeated work and removes dead code.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Hashable
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dispatch.execute import decompose, dtypes_of
from tensorweft.engine.dispatch.run_kernel import load_plugins_for
from tensorweft.engine.errors import UnknownValueError
from tensorweft.engine.shapes import Shape, broadcast_shapes
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import Attrs, HigherOrderPrimitive, Inputs, Untraced, each_tensor
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import where
from tensorweft.transforms.staging.graphs import barrier, evaluate, last_uses, pruned
from tensorweft.transforms.staging.tracing import Staged, Trace, trace_with

_SMALL_SIZE = 1024  # elements that a folded constant may have, however small its operands
_MAX_INDEX_NODES = 64
_FREE = names.VIEWS | {names.Arange, names.Fill}


def lower(graph: Graph) -> Graph:
    """The lowered graph. All repeated work is merged, unless that would raise the peak memory."""
    limited, function = _Lowering("jit"), functools.partial(evaluate, graph)
    lowered = trace_with(limited, function, graph.inputs).graph
    if not limited.has_repeats:
        return lowered
    unlimited = _Lowering("jit")
    unlimited.limits_reuse = False
    return min(trace_with(unlimited, function, graph.inputs).graph, lowered, key=_peak_bytes)


def _peak_bytes(graph: Graph) -> int:
    """An estimate of the most bytes that are live at once, if the graph runs kernel by kernel."""
    sizes: dict[Var, int] = {}
    held = peak = 0
    for node, finished in zip(graph.nodes, last_uses(graph.nodes, graph.outputs), strict=True):
        for var in node.results:
            sizes[var] = math.prod(var.shape) * var.dtype.itemsize
            if node.kernel in names.VIEWS:
                sizes[var] = sizes.get(node.operands[0], 0)
            held += sizes[var]
        peak, held = max(peak, held), held - sum(sizes.get(var, 0) for var in finished)
    return peak


def compiles(backend: Backend) -> bool:
    """Whether the backend implements `Backend.compile`."""
    return type(backend).compile is not Backend.compile


class _Lowering(Trace):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._asserted: dict[Hashable, Var] = {}

    def stage(self, name: str, inputs: Inputs, attrs: Attrs, donate: bool, backend: Backend) -> Any:
        xs = list(each_tensor(inputs))
        if name == names.StopGradient or (xs and _is_identity(name, xs[0], attrs)):
            return xs[0]._snapshot()
        if name == names.Assert:  # a repeated assertion can never be the first to fail, so drop it
            claim = *map(self.var_of, xs), attrs["bounds"]
            if claim not in self._asserted:
                self._asserted[claim] = self.var_of(super().stage(name, inputs, attrs, donate, backend))
            return Tensor(Staged(self, self._asserted[claim]))
        if name == names.Where and self.var_of(xs[1]) is self.var_of(xs[2]):
            name, inputs, attrs = names.BroadcastTo, {"x": xs[1]}, {"shape": broadcast_shapes(xs[0].shape, xs[1].shape)}
        if name == names.Scatter and compiles(backend) and (masked := self._as_mask(xs, attrs["shape"])) is not None:
            return masked
        if name not in backend._kernels and name != names.Transfer:
            load_plugins_for(name, backend)
            if name not in backend._kernels and backend.dtypes.issuperset(dtypes_of([x._value for x in xs], attrs)):
                with contextlib.suppress(UnknownValueError):  # it needs the data, so decompose at run time
                    if (result := decompose(name, inputs, attrs, backend)) is not NotImplemented:
                        return result
        return super().stage(name, inputs, attrs, donate, backend)

    def _as_mask(self, xs: list[Tensor], shape: Shape) -> Tensor | None:
        """Rewrite a scatter such as ``x[i, i] = 0`` as a `where`, which fuses. Return None if it does not qualify.

        It has to write a single value, at constant positions that are evenly spaced.
        """
        (x, _, indices), (target, value, places) = xs, map(self.var_of, xs)
        while (producer := self.producer(value)) and producer.kernel in (names.BroadcastTo, names.Reshape):
            (value,) = producer.operands
        computed = (producer := self.producer(target)) and producer.kernel in names.ELEMENTWISE | {names.Where}
        if not (computed and len(shape) == 1 < indices.size and _SMALL_SIZE <= x.size < 2**31 and not value.shape):
            return None
        if places not in self.known or next(itertools.islice(self.ancestors(places), _MAX_INDEX_NODES, None), None):
            return None
        with Untraced():
            positions = self.compute(places, find_backend("cpu")).numpy().astype("int64")
        first, step, last = int(positions[0]), int(positions[1] - positions[0]), int(positions[-1])
        if first < 0 or step <= 0 or last >= x.size or (positions[1:] - positions[:-1] != step).any():
            return None
        at = arange(x.size, dtype="int32", device=x.device).reshape(x.shape)
        return where((at % step == first % step) & (at >= first) & (at <= last), Tensor(Staged(self, value)), x)

    def run_higher_order(self, primitive: HigherOrderPrimitive, xs: list[Tensor]) -> list[Tensor]:
        if primitive is barrier:
            return [self._unshared(self.var_of(x)) for x in xs]
        return evaluate(primitive.body, xs) if primitive.body else super().run_higher_order(primitive, xs)

    def _unshared(self, x: Var) -> Tensor:
        """A new Var with the value of `x`, so that calls on it do not look like repeats of calls on `x`."""
        result = Var(x.shape, x.dtype, x.backend)
        self.add(Node(names.Reshape, {"x": x}, {"shape": x.shape}, (x,), (result,)))
        return Tensor(Staged(self, result))


def _is_identity(name: str, x: Tensor, attrs: Attrs) -> bool:
    if name in (names.BroadcastTo, names.Reshape):
        return bool(attrs["shape"] == x.shape)
    if name == names.Transpose:
        return bool(attrs["axes"] == tuple(range(x.ndim)))
    return name == names.Slice and attrs["index"] == tuple(map(range, x.shape))


def fold_constants(graph: Graph) -> tuple[Graph, Graph]:
    """Split the graph in two: a prelude that depends only on constants and runs once, and the main graph.

    The main graph takes the prelude's outputs after its own inputs. A large result is folded only if it came from
    something as large, since a mask, say, is cheaper to compute than to keep.
    """
    known, rest = set(graph.constants), []
    folded: set[Var] = set()
    for node in graph.nodes:
        if not (node.routine or node.has_effects) and known.issuperset(node.operands):
            sizes = [math.prod(var.shape) for var in node.operands if var in graph.constants or var in folded]
            if node.kernel in _FREE:
                known.update(node.results)
                if sizes and node.kernel in names.VIEWS - {names.BroadcastTo} and node.operands[0].shape:
                    folded.update(node.results)
                    continue
            elif all(math.prod(var.shape) <= max([_SMALL_SIZE, *sizes]) for var in node.results):
                known.update(node.results)
                folded.update(node.results)
                continue
        rest.append(node)
    main = pruned(Graph(graph.inputs, rest, graph.outputs, graph.constants))
    used = dict.fromkeys([*(var for node in main.nodes for var in node.operands), *graph.outputs])
    ready = [var for var in used if var in folded or (var in graph.constants and var.shape)]
    scalars = {var: array for var, array in main.constants.items() if not var.shape}
    prelude = pruned(Graph([], graph.nodes, ready, graph.constants), effects=False)
    return prelude, Graph([*graph.inputs, *ready], main.nodes, graph.outputs, scalars)
