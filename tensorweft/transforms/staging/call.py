"""A graph as one higher-order primitive, for when its inputs are traced by another transform, as in ``grad(jit(f))``.

Each rule traces the transformed graph to a new graph, which is cached and compiled in its turn.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from tensorweft.engine.backends.graph import Graph, Var, dependent_outputs
from tensorweft.engine.cache import BoundedCache
from tensorweft.engine.registry import Table
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import HigherOrderPrimitive, OptionalTensors, Pullback
from tensorweft.ops._shared import views
from tensorweft.transforms.autodiff.forward import flat_jvp
from tensorweft.transforms.autodiff.sparse_rows import Packing, pack_cotangents, unpack_cotangents
from tensorweft.transforms.autodiff.tape import ListFunction, Recording, presence, present, spread
from tensorweft.transforms.staging.executable import execute
from tensorweft.transforms.staging.graphs import barrier, evaluate, pruned
from tensorweft.transforms.staging.residuals import recomputed
from tensorweft.transforms.staging.tracing import ClosedGraph, Trace, trace_to_graph
from tensorweft.transforms.vmap.interpreter import flat_vmap

T = TypeVar("T")

_MAX_DERIVED = 64


def function_of(graph: Graph) -> Callable[[list[Tensor]], list[Tensor]]:
    return functools.partial(evaluate, graph)


def call_closed_graph(closed: ClosedGraph, xs: Sequence[Tensor], function: ListFunction | None = None) -> list[Tensor]:
    """Evaluate the graph on `xs` and its captured tensors, write to those that it changes, and return its results.

    `function`, if it is given, is called in place of the graph.
    """
    ys = list((function or function_of(closed.graph))([*xs, *closed.captured]))
    count = len(ys) - len(closed.written)
    for position, y in zip(closed.written, ys[count:], strict=True):
        views.replace(closed.captured[position], y)
    return ys[:count]


def recompute_vjp(
    graph: Graph, xs: Sequence[Tensor], wanted: Sequence[bool], dys: OptionalTensors, totals: OptionalTensors = ()
) -> list[Any]:
    """The cotangents of the graph's inputs, from rerunning as much of it as `dys` need, without its side effects.

    They are added to `totals`, if those are given.
    """
    needed = Graph(graph.inputs, graph.nodes, list(itertools.compress(graph.outputs, presence(dys))), graph.constants)
    return Recording("grad", function_of(pruned(needed, effects=False)), xs, wanted).pull_back_rows(
        present(dys), totals=totals
    )


class GraphCall(HigherOrderPrimitive):
    """A call of a compiled graph."""

    name = "Call"
    body: Graph
    takes_sparse_rows = True

    def __init__(self, graph: Graph) -> None:
        self.body, self.graphs = graph, [graph]

    def without_effects(self) -> GraphCall:
        return type(self)(pruned(self.body, effects=False)) if self.has_effects else self

    def results(self, xs: list[Tensor]) -> Sequence[Var]:
        return self.body.outputs

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return execute(self.body, xs)

    def _cached(self, key: Hashable, derive: Callable[[], T]) -> T:
        """The result of `derive`, cached on the graph under `key` until a kernel or rule is registered."""
        if (cache := self.body._derived.get(GraphCall)) is None:
            cache = self.body._derived[GraphCall] = BoundedCache(_MAX_DERIVED)
        found: T | None = cache.get(key := (key, Table.changes))
        return cache.keep(key, derive()) if found is None else found

    def _transformed(
        self, key: Hashable, function: Callable[[list[Tensor]], tuple[list[Tensor], T]], xs: list[Tensor]
    ) -> tuple[list[Tensor], T]:
        """Trace `function`, once for each `key`, and call its graph as a primitive of this class.

        `function` returns tensors and some static data, such as which results are batched. That is cached too.
        """

        def derive() -> tuple[ClosedGraph, T]:
            statics = []

            def tensors(xs: list[Tensor]) -> list[Tensor]:
                ys, static = function(xs)
                statics.append(static)
                return ys

            return trace_to_graph(tensors, xs, "jit"), statics[0]

        closed, static = self._cached(key, derive)
        return call_closed_graph(closed, xs, type(self)(closed.graph)), static

    def depends_on(self, followed: list[bool]) -> list[bool]:
        return self._cached(("depends_on", *followed), lambda: dependent_outputs(self.body, followed))

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        mapped = functools.partial(flat_vmap, function_of(self.body), batched=batched, size=size)
        return self._transformed(("batch", size, *batched), mapped, xs)

    def jvp(self, xs: list[Tensor], tangents: OptionalTensors) -> tuple[list[Tensor], OptionalTensors]:
        has_tangent, inputs, outputs = presence(tangents), len(xs), len(self.body.outputs)

        def both(given: list[Tensor]) -> tuple[list[Tensor], tuple[bool, ...]]:
            ys, dys = flat_jvp("jvp", function_of(self.body), given[:inputs], spread(given[inputs:], has_tangent))
            return ys + present(dys), presence(dys)

        made, found = self._transformed(("jvp", *has_tangent), both, xs + present(tangents))
        return made[:outputs], spread(made[outputs:], found)

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        split = self._cached(("vjp", *wanted), lambda: _SplitVjp(self.body, wanted))
        if split.forward is None:
            return self.recomputing_vjp(xs, wanted)
        made, count = GraphCall(split.forward)(xs), len(self.body.outputs)
        return made[:count], functools.partial(split.pull_back, made[count:])

    def recomputing_vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        """A reverse-mode rule whose only residuals are the inputs.

        The barrier stops jit from merging the recomputation with the forward pass, which would keep the rest after all.
        """
        return self(xs), lambda dys: recompute_vjp(self.body, [barrier([x])[0] for x in xs], wanted, dys)


class _SplitVjp:
    """A graph's vjp as two graphs: a forward one, which also returns the residuals, and a backward one.

    There is a backward graph for each set of results that get cotangents. The forward pass is traced again with each,
    and always comes out the same, so a residual is identified by its position among the forward pass's Vars.
    """

    def __init__(self, graph: Graph, wanted: list[bool]) -> None:
        # A copy, since the graph itself holds this object, and that would be a reference cycle.
        self._graph, self._wanted = Graph(graph.inputs, graph.nodes, graph.outputs, graph.constants), wanted
        self._backward: dict[Hashable, tuple[Graph, Packing]] = {}
        self._residuals: list[int] = []
        self._recomputed: list[int] = []
        self.forward: Graph | None = None
        """None if some part of the graph has no gradient. That is an error only once a cotangent reaches that part."""
        try:
            given = tuple(dependent_outputs(graph, wanted))
            self._trace(given, given, list(itertools.compress(graph.outputs, given)))
        except Exception:
            self.forward = None

    def _trace(self, key: Hashable, given: Packing, likes: Sequence[Any]) -> None:
        trace = Trace("jit")
        self._backward[key] = trace.run(self._record, trace, given, likes)

    def _record(self, trace: Trace, given: Packing, likes: Sequence[Any]) -> tuple[Graph, Packing]:
        graph = self._graph
        xs = list(map(trace.placeholder, graph.inputs))
        recording = Recording("grad", function_of(graph), xs, self._wanted)
        inputs, outputs = (list(map(trace.var_of, each)) for each in (xs, recording.results))
        early = trace.nodes.copy()
        dys = list(map(trace.placeholder, likes))
        dxs, found = pack_cotangents(recording.pull_back_rows(unpack_cotangents(dys, given)))
        if trace.captures:
            raise NotImplementedError("a gradient rule uses a tensor that is no input of the graph")
        made = [*inputs, *(var for node in early for var in node.results if var not in trace.known)]
        late, cotangents = trace.nodes[len(early) :], list(map(trace.var_of, dxs))

        def backward_pass() -> tuple[Graph, set[Var]]:
            """The graph and the Vars that it uses. What depends only on constants is always computed again."""
            again = {made[i] for i in self._recomputed}
            repeated = [x for x in early if x.results and (x.results[0] in trace.known or x.results[0] in again)]
            graph = pruned(Graph([], repeated + late, cotangents, trace.constants))
            return graph, {*cotangents, *(var for node in graph.nodes for var in node.operands)} - again

        if self.forward is None:
            again = recomputed([x for x in early if trace.known.isdisjoint(x.results)], outputs, backward_pass()[1])
            self._recomputed = [i for i, var in enumerate(made) if var in again]
        backward, used = backward_pass()
        if self.forward is None:
            self._residuals = [i for i, var in enumerate(made) if var in used]
            self.forward = pruned(Graph(inputs, early, outputs + [made[i] for i in self._residuals], trace.constants))
        backward.inputs = [*(made[i] for i in self._residuals), *map(trace.var_of, dys)]
        return backward, found

    def pull_back(self, residuals: list[Tensor], dys: OptionalTensors) -> OptionalTensors:
        tensors, given = pack_cotangents(dys)
        has_rows = len(tensors) != given.count(True)  # the number of sparse rows is not fixed by the graph
        key = (given, *((x.shape, x.dtype) for x in tensors)) if has_rows else given
        if key not in self._backward:
            self._trace(key, given, [x._value for x in tensors])
        graph, found = self._backward[key]
        return unpack_cotangents(GraphCall(graph)(residuals + tensors), found)
