"""Operations, and the nodes that stand for their results.

A node refers to its operation, and that to its input nodes, never the other way. So there is no reference cycle.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, cast

from tensorweft.engine import dtypes, errors
from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.backends.protocol import Backend, Device
from tensorweft.engine.errors import SCOPE, brief, invalid
from tensorweft.engine.methods.named import BurnMethods, NumPyMethods
from tensorweft.engine.methods.operators import Operators, op_for_ufunc
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.chains import ChainLink
from tensorweft.ops.manipulation import shapes
from tensorweft.transforms.pytree.tree import leaves

PROBES = (5040, 6720, 1)
"""The lengths tried for an unknown axis: two with many divisors, and 1, which is shorter than most slices."""

VALUE_OF: ContextVar[Callable[[Node], Any] | None] = ContextVar("tensorweft_node_values", default=None)
"""While a recorded call runs, the function from a node to its value. So a branch function can close over nodes."""

_sequence = itertools.count()


class ProbeSpec(NamedTuple):
    """What one probe found out about a tensor."""

    shape: Shape
    dtype: dtypes.DType
    backend: Backend
    form: Any = None
    """The linear form of a 0-d integer, from which the length of ``x[i : i + 2]`` follows."""


class GraphOp(ChainLink):
    """An operation: `run` maps the values of `inputs` to a list of values. For a placeholder, `run` is None."""

    name: str
    scope: str
    order: int
    pure: bool
    """Whether it can run twice: it has no effects, and no state such as a random stream."""

    def __init__(
        self,
        name: str,
        run: Callable[..., list[Any]] | None,
        inputs: Sequence[Node] = (),
        *,
        pure: bool = True,
        forward: GraphOp | None = None,
    ) -> None:
        self.name, self.pure = name, pure
        self.scope, self.order = SCOPE.get(), next(_sequence)
        self._references = self._holding([run, inputs, forward])

    def __deepcopy__(self, memo: object) -> GraphOp:
        return self  # it never changes, and its finalizer cannot be copied

    @property
    def run(self) -> Callable[..., list[Any]] | None:
        return cast("Callable[..., list[Any]] | None", self._references[0])

    @property
    def inputs(self) -> Sequence[Node]:
        return cast("Sequence[Node]", self._references[1])

    @property
    def forward(self) -> GraphOp | None:
        """The operation that this one differentiates. `run` then first takes a function that recomputes it."""
        return cast("GraphOp | None", self._references[2])


class Node(Operators, NumPyMethods, BurnMethods):
    """A tensor that a `Session` will compute. Ops, operators, methods and indexing on it give further nodes.

    Its `shape` has None for each length that depends on the feeds. A node with no value has the `dtype` None.

    >>> tw.graph.placeholder("float32", (None, 3)).sum(1, keepdims=True)
    <Node 'sum': float32 (None, 1)>
    """

    name: str
    shape: tuple[int | None, ...]
    dtype: Any

    __hash__ = object.__hash__

    def __init__(self, operation: GraphOp, position: int, likes: Sequence[Any]) -> None:
        self._operation, self._key = operation, (operation.order, position)
        self._specs = specs = likes
        """For each probe a `ProbeSpec`, or the value itself if that is a Python number or None."""
        self.name = operation.scope + operation.name + f":{position}" * bool(position)
        self.shape = ()
        self.dtype = dtypes.PYTHON_DEFAULTS.get(type(specs[0]))
        if self._is_tensor:
            axes = zip(*(spec.shape for spec in specs), strict=True)
            self.shape, self.dtype = tuple(each[0] if len(set(each)) == 1 else None for each in axes), specs[0].dtype

    @property
    def _is_tensor(self) -> bool:
        return isinstance(self._specs[0], ProbeSpec)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Any:
        """The number of elements. It is a node if it depends on the feeds."""
        return shapes.size(self)  # type: ignore[arg-type]

    @property
    def device(self) -> Device:
        """Where it is computed."""
        return find_backend(self._specs[0].backend if self._is_tensor else None).device

    T, mT, at = Tensor.T, Tensor.mT, Tensor.at
    __getitem__: Callable[..., Any] = Tensor.__getitem__
    to_device: Callable[..., Any] = Tensor.to_device

    def iter_dim(self, dim: int) -> Any:
        """A list of the slices of length 1 along an axis."""
        from tensorweft.graph._building import apply  # that module imports this one

        return apply(lambda x: list(x.iter_dim(dim)), self)

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise invalid(TypeError, f"{self} has no first axis of a known length. Use tw.graph.shape.", "len")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}{f': {self.dtype} {self.shape}' if self.dtype else ''}>"

    def __setitem__(self, key: Any, update: Any) -> NoReturn:
        raise invalid(TypeError, f"{self} cannot be written to. Use x.at[key].set, or a Variable's assign.", "setitem")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return (op_for_ufunc(ufunc, method, options) or self.item)(*inputs)

    def _only(self, *_: Any, **__: Any) -> NoReturn:
        if value_of := VALUE_OF.get():
            value_of(self)  # a loop that was tried eagerly starts again, and is recorded
        remedy = "Fetch it with Session.run, branch with tw.cond, or pass it to a function with tw.graph.apply."
        raise invalid(TypeError, f"{self} has no value while the graph is built. {remedy}", "graph")

    __array__ = __bool__ = __float__ = __int__ = item = numpy = tolist = _only


@contextlib.contextmanager
def graph_errors(name: str, *, only_outside: bool = False) -> Iterator[None]:
    """Prefix errors with `name`, as an op does. With `only_outside`, refuse to run within a recorded call."""
    with errors.prefixing_errors(name):
        if only_outside and VALUE_OF.get():
            message = f"{name} cannot be called in a branch, a loop or an applied function. Call it outside."
            raise invalid(RuntimeError, message)
        yield


def nodes_in(tree: Any, name: str) -> list[Node]:
    found = leaves(tree)
    for each in found:
        if not isinstance(each, Node):
            raise invalid(TypeError, f"{name} must be nodes, but got {brief(each)}. Use tw.graph.constant.")
    return found


def ancestors(nodes: Iterable[Node], given: Container[Node] = ()) -> list[GraphOp]:
    """The operations that lead to `nodes` from those that are `given`, in the order in which they were built."""
    found: set[GraphOp] = set()
    waiting = [node._operation for node in nodes if node not in given]
    while waiting:
        if (operation := waiting.pop()) not in found:
            found.add(operation)
            waiting += [node._operation for node in operation.inputs if node not in given]
            waiting += [operation.forward] if operation.forward else []
    return sorted(found, key=lambda operation: operation.order)


def describe(fetches: Any) -> str:
    """The graph that leads to these nodes, a line for each.

    >>> x = tw.graph.placeholder("float32", (None, 3), "x")
    >>> with tw.name_scope("encoder"):
    ...     y = tw.exp(x)
    >>> print(tw.graph.describe(y))
    %0 = x(): float32 (None, 3)
    %1 = encoder/exp(%0): float32 (None, 3)
    """
    with graph_errors("describe"):
        nodes = nodes_in(fetches, "fetches")
    used = {*nodes, *(node for operation in ancestors(nodes) for node in operation.inputs)}
    labels = {node: f"%{number}" for number, node in enumerate(sorted(used, key=lambda node: node._key))}
    return "\n".join(
        f"{label} = {node.name}({', '.join(labels[each] for each in node._operation.inputs)})"
        + (f": {node.dtype} {node.shape}" if node.dtype else "")
        for node, label in labels.items()
    )
