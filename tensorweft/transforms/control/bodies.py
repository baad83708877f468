"""Tracing the functions of a branch or a loop, so that all that meet give alike.

One tensor gives way to another in three ways. None, a tangent that is zero, becomes zeros. A tensor that is the same
for all examples gains their axis. A number takes the other's dtype.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tensorweft.engine.backends.graph import Graph
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import OptionalTensors
from tensorweft.ops._shared import views
from tensorweft.ops.creation.basic import zeros_like
from tensorweft.ops.manipulation.reshaping import broadcast_to
from tensorweft.transforms.autodiff.tape import presence, present, spread
from tensorweft.transforms.control.values import WeakScalar, convert_like, promotes_to
from tensorweft.transforms.staging.call import call_closed_graph
from tensorweft.transforms.staging.tracing import ClosedGraph, trace_to_graph

StepFunction = Callable[[list[Any], list[Any]], OptionalTensors]
"""From the carries and a row of each sequence, to the next carries and then the step's other results."""


def wider(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    """The one that the other gives way to, and `a` if they are alike."""
    if a is None or b is None:
        return b if a is None else a
    differs = a.dtype is not b.dtype or (a.device != b.device and not isinstance(b, WeakScalar))
    return b if b.ndim > a.ndim or (differs and promotes_to(a, b)) else a


def widen(x: Tensor | None, like: Tensor) -> Tensor:
    if x is None:
        return zeros_like(like)
    return convert_like(x, like) if x.shape == like.shape else broadcast_to(x, like.shape)


def trace_optional(
    function: Callable[[list[Tensor]], OptionalTensors], likes: Sequence[Any], name: str
) -> tuple[ClosedGraph, OptionalTensors]:
    """`trace_to_graph`, for results among which may be None. It also gives those, of which only the looks are left."""
    results: list[Tensor | None] = []

    def flat(xs: list[Tensor]) -> list[Tensor]:
        results.extend(function(xs))
        return present(results)

    return trace_to_graph(flat, likes, name), results


def unique_tensors(cells: Iterable[Tensor]) -> list[Tensor]:
    return list({id(cell): cell for cell in cells}.values())


def written_captures(closure: ClosedGraph) -> list[Tensor]:
    return [closure.captured[i] for i in closure.written]


def with_captures(closure: ClosedGraph, cells: Sequence[Tensor], replacements: Sequence[Tensor]) -> ClosedGraph:
    """The closure over other cells."""
    table = dict(zip(map(id, cells), replacements, strict=True))
    return closure._replace(captured=[table.get(id(cell), cell) for cell in closure.captured])


def trace_branches(
    functions: Sequence[Callable[[], OptionalTensors]], name: str
) -> tuple[list[ClosedGraph], OptionalTensors]:
    """Closures over the same cells, with the same writes and results that are alike; and what those look like."""
    traces = [trace_optional(lambda _, function=function: function(), [], name) for function in functions]  # type: ignore[misc]
    likes = []
    for column in zip(*(results for _, results in traces), strict=True):
        # A number comes last, so that it is chosen only among numbers.
        likes.append(functools.reduce(wider, sorted(column, key=lambda y: isinstance(y, WeakScalar))))
    cells = unique_tensors(cell for closure, _ in traces for cell in closure.captured)
    changed = {id(cell) for closure, _ in traces for cell in written_captures(closure)}
    positions = [i for i, cell in enumerate(cells) if id(cell) in changed]

    def padded(closure: ClosedGraph, results: OptionalTensors, xs: list[Tensor]) -> list[Tensor]:
        ys = spread(call_closed_graph(with_captures(closure, cells, xs), []), presence(results))
        ys = [
            WeakScalar(y, was._exact) if isinstance(was, WeakScalar) and y is not None else y
            for y, was in zip(ys, results, strict=True)
        ]
        return [widen(y, like) for y, like in zip(ys, likes, strict=True) if like is not None] + [
            xs[i] for i in positions
        ]

    graphs = [trace_to_graph(functools.partial(padded, *each), cells, name).graph for each in traces]
    return [ClosedGraph(graph, cells, positions) for graph in graphs], likes


class LoopBody(NamedTuple):
    """A loop's step. Its graph takes `start`, then the rows, then `constants`; it gives the carries, then the rest.

    The last of the carries are the captured cells that the step writes to.
    """

    graph: Graph
    start: list[Tensor]
    constants: list[Tensor]
    changed: list[Tensor]
    places: tuple[bool, ...]
    """Which of the step's results are not None."""

    def finish(self, ys: list[Tensor]) -> list[Tensor | None]:
        """From the results of the loop, make its writes, and give what its step's caller expects."""
        first = len(self.start) - len(self.changed)
        for cell, y in zip(self.changed, ys[first:], strict=False):
            views.replace(cell, y)
        return spread(ys[:first] + ys[len(self.start) :], self.places)


def trace_loop_body(step: StepFunction, init: OptionalTensors, rows: Sequence[Any], name: str) -> LoopBody:
    """Trace a step on stand-ins. If a carry has to give way to what the step makes of it, do that and trace again."""
    init = list(init)
    while True:
        likes = init.copy()
        closure, results = trace_optional(
            functools.partial(_trial_step, step, init, likes), [*present(init), *rows], name
        )
        if all(like is x for like, x in zip(likes, init, strict=True)):
            break
        for i, like in enumerate(likes):
            if like is not None and like is not init[i]:
                x = widen(init[i], like)
                init[i] = WeakScalar(x) if isinstance(like, WeakScalar) else x

    graph, changed, count = closure.graph, written_captures(closure), len(present(init))
    given, made = count + len(rows), len(graph.outputs) - len(changed)
    kept = [i for i in range(len(closure.captured)) if i not in closure.written]
    order = [*range(count), *(given + i for i in closure.written), *range(count, given), *(given + i for i in kept)]
    outputs = [*graph.outputs[:count], *graph.outputs[made:], *graph.outputs[count:made]]
    graph = Graph([graph.inputs[i] for i in order], graph.nodes, outputs, graph.constants)
    return LoopBody(graph, present(init) + changed, [closure.captured[i] for i in kept], changed, presence(results))


def _trial_step(
    step: StepFunction, init: OptionalTensors, likes: list[Tensor | None], xs: list[Tensor]
) -> OptionalTensors:
    """One step, which leaves in `likes` what each carry has to become."""
    count = len(present(init))
    carries = [WeakScalar(x) if isinstance(was, WeakScalar) else x for x, was in zip(xs, present(init), strict=False)]
    results = list(step(spread(carries, presence(init)), xs[count:]))
    for i, before in enumerate(init):
        likes[i] = like = wider(before, results[i])
        if like is before and before is not None:
            results[i] = widen(results[i], before)
    return results
