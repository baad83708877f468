"""Tracing the functions of a branch or a loop so that their types agree.

All branches must return the same types, and a loop's carry must keep its type. Where two differ, the narrower is
*widened*, in one of three ways:

- None, which is a zero tangent or cotangent, becomes a tensor of zeros.
- An unbatched tensor is broadcast along the batch axis.
- A weak scalar takes the dtype of the other tensor.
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
"""Maps the carries and one row of each sequence to the next carries, followed by the step's other results."""


def wider(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    """The one of the two that the other has to be widened to, or `a` if they have the same type."""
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
    """`trace_to_graph` for a function whose results may include None, which the graph leaves out.

    It also returns those results. They are ended tracers, good only for their shapes and dtypes.
    """
    results: list[Tensor | None] = []

    def flat(xs: list[Tensor]) -> list[Tensor]:
        results.extend(function(xs))
        return present(results)

    return trace_to_graph(flat, likes, name), results


def unique_tensors(tensors: Iterable[Tensor]) -> list[Tensor]:
    return list({id(tensor): tensor for tensor in tensors}.values())


def written_captures(closed: ClosedGraph) -> list[Tensor]:
    return [closed.captured[i] for i in closed.written]


def with_captures(closed: ClosedGraph, tensors: Sequence[Tensor], replacements: Sequence[Tensor]) -> ClosedGraph:
    """The same graph, with each of the captured `tensors` replaced by the corresponding one of `replacements`."""
    table = dict(zip(map(id, tensors), replacements, strict=True))
    return closed._replace(captured=[table.get(id(tensor), tensor) for tensor in closed.captured])


def trace_branches(
    functions: Sequence[Callable[[], OptionalTensors]], name: str
) -> tuple[list[ClosedGraph], OptionalTensors]:
    """Trace the branches to graphs with one signature: the same captured tensors, writes and types of results.

    It also returns an example of each result, or None where no branch has one.
    """
    traces = [trace_optional(lambda _, function=function: function(), [], name) for function in functions]  # type: ignore[misc]
    likes = []
    for column in zip(*(results for _, results in traces), strict=True):
        # Weak scalars come last, so that one is chosen only if all are weak.
        likes.append(functools.reduce(wider, sorted(column, key=lambda y: isinstance(y, WeakScalar))))
    tensors = unique_tensors(tensor for closed, _ in traces for tensor in closed.captured)
    changed = {id(tensor) for closed, _ in traces for tensor in written_captures(closed)}
    positions = [i for i, tensor in enumerate(tensors) if id(tensor) in changed]

    def padded(closed: ClosedGraph, results: OptionalTensors, xs: list[Tensor]) -> list[Tensor]:
        ys = spread(call_closed_graph(with_captures(closed, tensors, xs), []), presence(results))
        ys = [
            WeakScalar(y, was._exact) if isinstance(was, WeakScalar) and y is not None else y
            for y, was in zip(ys, results, strict=True)
        ]
        widened = [widen(y, like) for y, like in zip(ys, likes, strict=True) if like is not None]
        return widened + [xs[i] for i in positions]

    graphs = [trace_to_graph(functools.partial(padded, *each), tensors, name).graph for each in traces]
    return [ClosedGraph(graph, tensors, positions) for graph in graphs], likes


class LoopBody(NamedTuple):
    """A loop's traced step.

    The graph takes the carries, which begin as `start`, then one row of each sequence, then `constants`. It returns the
    carries, then the step's other results. The captured tensors that the step writes to, `changed`, are carried too, as
    the last carries.
    """

    graph: Graph
    start: list[Tensor]
    constants: list[Tensor]
    changed: list[Tensor]
    has_result: tuple[bool, ...]
    """For each of the step's results, whether it is a tensor rather than None."""

    def finish(self, ys: list[Tensor]) -> list[Tensor | None]:
        """Write the last carries to the captured tensors, and return the other outputs with None filled in."""
        first = len(self.start) - len(self.changed)
        for tensor, y in zip(self.changed, ys[first:], strict=False):
            views.replace(tensor, y)
        return spread(ys[:first] + ys[len(self.start) :], self.has_result)


def trace_loop_body(step: StepFunction, init: OptionalTensors, rows: Sequence[Any], name: str) -> LoopBody:
    """Trace a step. If it returns a carry of a wider type, widen the initial carry and repeat, until none changes."""
    init = list(init)
    while True:
        likes = init.copy()
        closed, results = trace_optional(
            functools.partial(_trial_step, step, init, likes), [*present(init), *rows], name
        )
        if all(like is x for like, x in zip(likes, init, strict=True)):
            break
        for i, like in enumerate(likes):
            if like is not None and like is not init[i]:
                x = widen(init[i], like)
                init[i] = WeakScalar(x) if isinstance(like, WeakScalar) else x

    # Reorder the inputs and the outputs, so that the captured tensors that are written to become carries.
    graph, changed, count = closed.graph, written_captures(closed), len(present(init))
    given, made = count + len(rows), len(graph.outputs) - len(changed)
    kept = [i for i in range(len(closed.captured)) if i not in closed.written]
    order = [*range(count), *(given + i for i in closed.written), *range(count, given), *(given + i for i in kept)]
    outputs = [*graph.outputs[:count], *graph.outputs[made:], *graph.outputs[count:made]]
    graph = Graph([graph.inputs[i] for i in order], graph.nodes, outputs, graph.constants)
    return LoopBody(graph, present(init) + changed, [closed.captured[i] for i in kept], changed, presence(results))


def _trial_step(
    step: StepFunction, init: OptionalTensors, likes: list[Tensor | None], xs: list[Tensor]
) -> OptionalTensors:
    """Run one step, and store in `likes` the type that each carry has to be widened to."""
    count = len(present(init))
    carries = [WeakScalar(x) if isinstance(was, WeakScalar) else x for x, was in zip(xs, present(init), strict=False)]
    results = list(step(spread(carries, presence(init)), xs[count:]))
    for i, before in enumerate(init):
        likes[i] = like = wider(before, results[i])
        if like is before and before is not None:
            results[i] = widen(results[i], before)
    return results
