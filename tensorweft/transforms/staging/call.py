"""A graph as one step, for when a transform follows its inputs. What a transform makes of it is a graph again."""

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
from tensorweft.transforms.autodiff.tape import Flat, Recording, presence, present, spread
from tensorweft.transforms.staging.executable import execute
from tensorweft.transforms.staging.graphs import barrier, evaluate, pruned
from tensorweft.transforms.staging.tracing import ClosedGraph, Trace, trace_to_graph
from tensorweft.transforms.vmap.api import flat_vmap

T = TypeVar("T")

_MAX_DERIVED = 64


def function_of(graph: Graph) -> Callable[[list[Tensor]], list[Tensor]]:
    return functools.partial(evaluate, graph)


def call_closed_graph(closure: ClosedGraph, xs: Sequence[Tensor], function: Flat | None = None) -> list[Tensor]:
    """Evaluate the graph, or else `function` in its place, on `xs` and the captured cells, and write to those."""
    ys = list((function or function_of(closure.graph))([*xs, *closure.captured]))
    count = len(ys) - len(closure.written)
    for position, y in zip(closure.written, ys[count:], strict=True):
        views.replace(closure.captured[position], y)
    return ys[:count]


def recompute_vjp(graph: Graph, xs: Sequence[Tensor], wanted: Sequence[bool], dys: OptionalTensors) -> list[Any]:
    """Cotangents, from running again as much of the graph as they need, without its effects."""
    needed = Graph(graph.inputs, graph.nodes, list(itertools.compress(graph.outputs, presence(dys))), graph.constants)
    return Recording("grad", function_of(pruned(needed, effects=False)), xs, wanted).pull_back_rows(present(dys))


class Call(HigherOrderPrimitive):
    name = "Call"
    body: Graph
    takes_sparse_rows = True

    def __init__(self, graph: Graph) -> None:
        self.body, self.graphs = graph, [graph]

    def without_effects(self) -> Call:
        return type(self)(pruned(self.body, effects=False)) if self.has_effects else self

    def results(self, xs: list[Tensor]) -> Sequence[Var]:
        return self.body.outputs

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return execute(self.body, xs)

    def _once(self, key: Hashable, derive: Callable[[], T]) -> T:
        if (cache := self.body._derived.get(Call)) is None:
            cache = self.body._derived[Call] = BoundedCache(_MAX_DERIVED)
        found: T | None = cache.get(key := (key, Table.changes))
        return cache.keep(key, derive()) if found is None else found

    def _transformed(
        self, key: Hashable, function: Callable[[list[Tensor]], tuple[list[Tensor], T]], xs: list[Tensor]
    ) -> tuple[list[Tensor], T]:
        """Call `function` as a routine of this kind. Beside tensors it gives a note, which is the same every time."""

        def derive() -> tuple[ClosedGraph, T]:
            notes = []

            def tensors(xs: list[Tensor]) -> list[Tensor]:
                ys, note = function(xs)
                notes.append(note)
                return ys

            return trace_to_graph(tensors, xs, "jit"), notes[0]

        closure, note = self._once(key, derive)
        return call_closed_graph(closure, xs, type(self)(closure.graph)), note

    def depends_on(self, followed: list[bool]) -> list[bool]:
        return self._once(("depends_on", *followed), lambda: dependent_outputs(self.body, followed))

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        mapped = functools.partial(flat_vmap, function_of(self.body), batched=batched, size=size)
        return self._transformed(("batch", size, *batched), mapped, xs)

    def jvp(self, xs: list[Tensor], tangents: OptionalTensors) -> tuple[list[Tensor], OptionalTensors]:
        places, inputs, outputs = presence(tangents), len(xs), len(self.body.outputs)

        def both(given: list[Tensor]) -> tuple[list[Tensor], tuple[bool, ...]]:
            ys, dys = flat_jvp("jvp", function_of(self.body), given[:inputs], spread(given[inputs:], places))
            return ys + present(dys), presence(dys)

        made, found = self._transformed(("forward", *places), both, xs + present(tangents))
        return made[:outputs], spread(made[outputs:], found)

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        halves = self._once(("record", *wanted), lambda: _SplitVjp(self.body, wanted))
        if halves.forward is None:
            return self.record_inputs(xs, wanted)
        made, count = Call(halves.forward)(xs), len(self.body.outputs)
        return made[:count], functools.partial(halves.pull_back, made[count:])

    def record_inputs(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        """`record`, keeping nothing else. The barrier stops jit from keeping the rest after all."""
        return self(xs), lambda dys: recompute_vjp(self.body, [barrier([x])[0] for x in xs], wanted, dys)


class _SplitVjp:
    """A graph and its way back as two graphs, the first of which also gives what the second needs of it.

    There is a second half for each set of results that gets cotangents. The first is traced along with each, always
    alike, so what it keeps is known by its position among the first half's Vars.
    """

    def __init__(self, graph: Graph, wanted: list[bool]) -> None:
        # Not the graph itself, which holds this object.
        self._graph, self._wanted = Graph(graph.inputs, graph.nodes, graph.outputs, graph.constants), wanted
        self._backward: dict[Hashable, tuple[Graph, Packing]] = {}
        self._kept: list[int] = []
        self.forward: Graph | None = None
        """None if there is no whole way back. That is an error only once a cotangent takes the missing part."""
        try:
            given = tuple(dependent_outputs(graph, wanted))
            self._trace(given, given, list(itertools.compress(graph.outputs, given)))
        except Exception:
            self.forward = None

    def _trace(self, key: Hashable, given: Packing, likes: Sequence[Any]) -> None:
        tracer = Trace("jit")
        self._backward[key] = tracer.run(self._record, tracer, given, likes)

    def _record(self, tracer: Trace, given: Packing, likes: Sequence[Any]) -> tuple[Graph, Packing]:
        graph = self._graph
        xs = list(map(tracer.stand_in, graph.inputs))
        recording = Recording("grad", function_of(graph), xs, self._wanted)
        inputs, outputs = (list(map(tracer.var_of, each)) for each in (xs, recording.results))
        early = tracer.nodes.copy()
        dys = list(map(tracer.stand_in, likes))
        dxs, found = pack_cotangents(recording.pull_back_rows(unpack_cotangents(dys, given)))
        if tracer.captures:
            raise NotImplementedError("a gradient rule uses a tensor that is no input of the graph")
        # What follows from constants is made again, not kept.
        late = [node for node in early if node.results and node.results[0] in tracer.known]
        late += tracer.nodes[len(early) :]
        backward = pruned(Graph([], late, list(map(tracer.var_of, dxs)), tracer.constants))
        made = [*inputs, *(var for node in early for var in node.results if var not in tracer.known)]
        if self.forward is None:
            used = {*backward.outputs, *(var for node in backward.nodes for var in node.operands)}
            self._kept = [i for i, var in enumerate(made) if var in used]
            self.forward = pruned(Graph(inputs, early, outputs + [made[i] for i in self._kept], tracer.constants))
        backward.inputs = [*(made[i] for i in self._kept), *map(tracer.var_of, dys)]
        return backward, found

    def pull_back(self, kept: list[Tensor], dys: OptionalTensors) -> OptionalTensors:
        tensors, given = pack_cotangents(dys)
        has_rows = len(tensors) != given.count(True)  # whose number the graph does not settle
        key = (given, *((x.shape, x.dtype) for x in tensors)) if has_rows else given
        if key not in self._backward:
            self._trace(key, given, [x._value for x in tensors])
        graph, found = self._backward[key]
        return unpack_cotangents(Call(graph)(kept + tensors), found)
