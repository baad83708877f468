"""Gradients as more nodes: each operation between `xs` and `ys` gets one that computes its `vjp`."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.engine.profiling.scopes import name_scope
from tensorweft.graph._nodes import GraphOp, Node, ancestors, graph_errors, nodes_in
from tensorweft.ops.creation.basic import ones_like, zeros_like
from tensorweft.transforms.autodiff.reverse import vjp
from tensorweft.transforms.pytree.tree import with_leaves


def gradients(ys: Any, xs: Any, stop_gradients: Any = None, *, name: str = "gradients") -> Any:
    """The gradient of the sum of all `ys` for each of `xs`, which may be any nodes: a list, or a pytree like `xs`.

    The nodes in `stop_gradients` count as constants. Where `ys` do not depend on an x, its gradient is zero.

    >>> x = tw.graph.placeholder("float32")
    >>> (slope,) = tw.graph.gradients(x**3, [x])
    >>> [each.item() for each in tw.graph.Session().run([slope, *tw.graph.gradients(slope, x)], {x: 2})]
    [12.0, 12.0]
    """
    with graph_errors("gradients", only_outside=True):
        results, sources = nodes_in(ys, "ys"), nodes_in(xs, "xs")
        stopped = {node._key for node in nodes_in(stop_gradients, "stop_gradients")}
        for node in (*results, *sources):
            if not _is_inexact(node):
                raise invalid(TypeError, f"ys and xs must be float or complex, but got {node}. Convert it with astype.")
    operations, wanted = ancestors(results), set(sources)
    on_path: set[GraphOp] = set()

    def depends_on_xs(node: Node) -> bool:
        return node in wanted or (node._operation in on_path and _is_inexact(node))

    for operation in operations:
        if any(map(depends_on_xs, operation.inputs)):
            on_path.add(operation)

    cotangents: dict[int, dict[int, Any]] = defaultdict(dict)  # by operation, and then by result

    def add(node: Node, part: Any) -> None:
        totals, position = cotangents[node._operation.order], node._key[1]
        totals[position] = totals[position] + part if position in totals else part

    with name_scope(name):
        for y in results:
            add(y, ones_like(y))  # type: ignore[arg-type]
        for forward in reversed(operations):
            dys = {i: dy for i, dy in cotangents[forward.order].items() if (forward.order, i) not in stopped}
            if dys and forward in on_path:
                indices = [i for i, node in enumerate(forward.inputs) if depends_on_xs(node)]
                run = functools.partial(_pull_back, indices, list(dys))
                backward = GraphOp(forward.name, run, [*forward.inputs, *dys.values()], forward=forward)
                backward.scope += forward.scope
                for position, x in enumerate(forward.inputs[i] for i in indices):
                    add(x, Node(backward, position, x._specs))
        found = [cotangents[x._key[0]].get(x._key[1]) for x in sources]
        found = [zeros_like(x) if g is None else g for x, g in zip(sources, found, strict=True)]  # type: ignore[arg-type]
    return found if isinstance(xs, Node) else with_leaves(xs, found)


def _is_inexact(node: Node) -> bool:
    return node._is_tensor and node.dtype.kind in "fc"


def _pull_back(
    indices: list[int], positions: list[int], forward: Callable[[Sequence[Any]], list[Any]], values: Sequence[Any]
) -> list[Any]:
    """The cotangents of the inputs at `indices`. `values` has all inputs, then the cotangents at `positions`."""
    xs, dys = values[: -len(positions)], values[-len(positions) :]

    def partial(*chosen: Any) -> list[Any]:
        replaced = dict(zip(indices, chosen, strict=True))
        ys = forward([replaced.get(i, x) for i, x in enumerate(xs)])
        return [ys[i] for i in positions]

    return list(vjp(partial, *(xs[i] for i in indices))[1](list(dys)))
