"""Running a graph: `tw.jit` of a loop over its operations."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tensorweft.engine.errors import SCOPE, brief, invalid, prefix_error
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.tensor import Tensor
from tensorweft.graph._nodes import GraphOp, Node, ancestors, graph_errors, nodes_in
from tensorweft.ops._shared.convert import HostData, classify, convert_to_tensor, realize, shape_of
from tensorweft.ops.creation.basic import asarray
from tensorweft.transforms.jit.api import jit
from tensorweft.transforms.pytree.tree import with_leaves
from tensorweft.transforms.staging.graphs import evaluate, pruned
from tensorweft.transforms.staging.tracing import trace_to_graph

_MOST_PROGRAMS = 64
_KIND_RANKS = {"b": 0, "i": 0, "u": 0, "f": 1, "c": 2}


class Session:
    """Runs graphs, and keeps a compiled program for each combination of fetches and feed shapes.

    >>> x = tw.graph.placeholder("int32", (None,))
    >>> with tw.graph.Session() as session:
    ...     session.run({"total": x.sum()}, {x: [1, 2, 3]})["total"].item()
    6
    """

    def __init__(self) -> None:
        self._programs: dict[Any, Any] = {}

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """A tensor for each node in `fetches`, which may be nested lists, tuples and dicts.

        `feed_dict` gives values to the placeholders that they need, and may replace those of other nodes.
        """
        jitted, feeds = self._prepare("run", fetches, feed_dict)
        return with_leaves(fetches, jitted(*feeds))

    def lower(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """What `run` would execute, as a jitted function's `lower` shows it."""
        jitted, feeds = self._prepare("lower", fetches, feed_dict)
        return jitted.lower(*feeds)

    def close(self) -> None:
        """Drop the compiled programs."""
        self._programs.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(self, name: str, fetches: Any, feed_dict: Any) -> tuple[Any, list[Tensor]]:
        with graph_errors(name):
            nodes, given = nodes_in(fetches, "fetches"), {} if feed_dict is None else feed_dict
            if not isinstance(given, Mapping) or not all(isinstance(x, Node) and x._is_tensor for x in given):
                message = f"feed_dict must map the nodes of tensors to values, but got {brief(given)}."
                raise invalid(TypeError, f"{message} Write {{x: value}}, where x is a placeholder.")
            feeds = {x: as_value_for(given[x], x, "the feed") for x in sorted(given, key=lambda x: x._key)}
            key = tuple(node._key for node in nodes), tuple((x._key, feed.shape) for x, feed in feeds.items())
            jitted = self._programs.pop(key, None) or _compile(nodes, list(feeds))
        self._programs[key] = jitted
        for oldest in list(self._programs)[:-_MOST_PROGRAMS]:
            self._programs.pop(oldest, None)
        return jitted, list(feeds.values())


def as_value_for(value: Any, node: Node, role: str, *, or_number: bool = False) -> Tensor:
    """Convert `value` to a tensor with the shape, dtype and device of `node`."""
    name = f"{role} for {node.name!r}"
    source = classify(value, name)
    shape = shape_of(source, name)
    fits = len(shape) == node.ndim and all(b in (a, None) for a, b in zip(shape, node.shape, strict=True))
    if not fits and (shape or not or_number):
        raise invalid(ValueError, f"{name} must have shape {node.shape}, but has shape {shape}. Reshape it.")
    if _KIND_RANKS[source.dtype.kind] > _KIND_RANKS[node.dtype.kind] and 0 not in shape:
        raise invalid(TypeError, f"{name} must fit in {node.dtype}, but is {source.dtype}. Convert it with astype.")
    if isinstance(source, HostData) and isinstance(source.data, np.ndarray) and node.dtype.kind in "iu":
        source = HostData(source.data, node.dtype) if source.dtype.kind in "iu" else source  # to raise, and not wrap
    backend = node._specs[0].backend
    return asarray(realize(source, name, node.dtype, backend), device=backend.device)


def _compile(fetches: list[Node], fed: list[Node]) -> Any:
    operations = ancestors(fetches, set(fed))
    if missing := [repr(each.scope + each.name) for each in operations if each.run is None]:
        message = f"the fetches need a value for placeholder {' and '.join(missing)}, but none was fed."
        raise invalid(ValueError, f"{message} Add it to feed_dict.")
    differentiated = {operation.forward for operation in operations}

    def run(*feeds: Tensor) -> list[Any]:
        values = {node._key: feed for node, feed in zip(fed, feeds, strict=True)}
        recomputations: dict[GraphOp, Any] = {}
        for operation in operations:
            xs = [values[node._key] for node in operation.inputs]
            function: Any = operation.run
            if operation.forward:
                function = functools.partial(function, recomputations[operation.forward])
            scoped = functools.partial(call_with, SCOPE, SCOPE.get() + operation.scope)
            try:
                if operation in differentiated:
                    recomputations[operation] = (
                        function if operation.pure else scoped(_recomputation, function, xs, operation.name)
                    )
                for position, y in enumerate(scoped(function, xs)):
                    values.setdefault((operation.order, position), y)
            except Exception as error:
                if fed and "_unprefixed" in vars(error):
                    shapes = " and ".join(f"{x.name!r} has shape {values[x._key].shape}" for x in fed)
                    vars(error)["_unprefixed"] += f" Among the feeds, {shapes}."
                prefix_error(error, operation.name)
                raise
        return [
            None if (y := values[node._key]) is None else convert_to_tensor(y, "a fetch")._snapshot()
            for node in fetches
        ]

    return jit(_Unguarded(run))


class _Unguarded:
    """Hides a graph's operations from jit's guards. They never change, so checking them would only cost time."""

    def __init__(self, run: Callable[..., list[Any]]) -> None:
        self._run = run

    def __call__(self, *feeds: Tensor) -> list[Any]:
        return self._run(*feeds)


def _recomputation(function: Callable[..., list[Any]], xs: Sequence[Any], name: str) -> Callable[..., list[Any]]:
    """A function that computes what `function` is about to, with the same random numbers but with no effects."""
    indices = [i for i, x in enumerate(xs) if isinstance(x, Tensor)]

    def on_tensors(tensors: list[Tensor]) -> list[Tensor]:
        replaced = dict(zip(indices, tensors, strict=True))
        return [asarray(y) for y in function([replaced.get(i, x) for i, x in enumerate(xs)])]

    closure = trace_to_graph(on_tensors, [xs[i] for i in indices], name)
    graph, state = pruned(closure.graph, effects=False), [tensor._snapshot() for tensor in closure.captured]
    return lambda values: evaluate(graph, [*(values[i] for i in indices), *state])
