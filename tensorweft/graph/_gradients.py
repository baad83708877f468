"""Gradients as further nodes: for each operation on the way, one that takes its `vjp`."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.engine.late import tw
from tensorweft.graph._nodes import Node, Operation, needed, nodes_in, signing
from tensorweft.transforms.autodiff.reverse import vjp
from tensorweft.transforms.pytree.tree import with_leaves


def gradients(ys: Any, xs: Any, stop_gradients: Any = None, *, name: str = "gradients") -> Any:
    """The gradient of the sum of all `ys` for each of `xs`, which may be any nodes: a list, or a tree as `xs` is.

    The nodes in `stop_gradients` count as constants. Where `ys` do not depend on an x, its gradient is zero.

    >>> x = tw.graph.placeholder("float32")
    >>> (slope,) = tw.graph.gradients(x**3, [x])
    >>> [each.item() for each in tw.graph.Session().run([slope, *tw.graph.gradients(slope, x)], {x: 2})]
    [12.0, 12.0]
    """
    with signing("gradients", only_outside=True):
        results, sources = nodes_in(ys, "ys"), nodes_in(xs, "xs")
        stopped = {node._key for node in nodes_in(stop_gradients, "stop_gradients")}
        for node in (*results, *sources):
            if not _is_inexact(node):
                raise invalid(TypeError, f"ys and xs must be float or complex, but got {node}. Convert it with astype.")
    operations, wanted = needed(results), set(sources)
    following: set[Operation] = set()

    def follows(node: Node) -> bool:
        return node in wanted or (node._operation in following and _is_inexact(node))

    for operation in operations:
        if any(map(follows, operation.inputs)):
            following.add(operation)

    cotangents: dict[int, dict[int, Any]] = defaultdict(dict)  # by operation, and then by result

    def add(node: Node, part: Any) -> None:
        totals, position = cotangents[node._operation.order], node._key[1]
        totals[position] = totals[position] + part if position in totals else part

    with tw.name_scope(name):
        for y in results:
            add(y, tw.ones_like(y))  # type: ignore[arg-type]
        for forward in reversed(operations):
            dys = {i: dy for i, dy in cotangents[forward.order].items() if (forward.order, i) not in stopped}
            if dys and forward in following:
                places = [i for i, node in enumerate(forward.inputs) if follows(node)]
                run = functools.partial(_pull_back, places, list(dys))
                backward = Operation(forward.name, run, [*forward.inputs, *dys.values()], forward=forward)
                backward.scope += forward.scope
                for position, x in enumerate(forward.inputs[i] for i in places):
                    add(x, Node(backward, position, x._likes))
        found = [cotangents[x._key[0]].get(x._key[1]) for x in sources]
        found = [tw.zeros_like(x) if g is None else g for x, g in zip(sources, found, strict=True)]  # type: ignore[arg-type]
    return found if isinstance(xs, Node) else with_leaves(xs, found)


def _is_inexact(node: Node) -> bool:
    return node._is_tensor and node.dtype.kind in "fc"


def _pull_back(
    places: list[int], positions: list[int], forward: Callable[[Sequence[Any]], list[Any]], values: Sequence[Any]
) -> list[Any]:
    """The cotangents of the inputs at `places`. `values` are all inputs, and the cotangents at `positions`."""
    xs, dys = values[: -len(positions)], values[-len(positions) :]

    def partial(*chosen: Any) -> list[Any]:
        replaced = dict(zip(places, chosen, strict=True))
        ys = forward([replaced.get(i, x) for i, x in enumerate(xs)])
        return [ys[i] for i in positions]

    return list(vjp(partial, *(xs[i] for i in places))[1](list(dys)))
