"""Recording a call that has nodes among its arguments, and making nodes for its results.

Whole calls are recorded, not their kernels, whose attrs would fix the batch size. Shapes are inferred by *probing*: the
call is traced with a few lengths for the unknown axes, and a result's length is unknown if it varies with those.
"""

import contextlib
import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorweft.engine.backends.value import LinearForm, Value
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.op import OVERRIDES, is_function
from tensorweft.engine.tensor import Tensor
from tensorweft.graph._nodes import PROBES, VALUE_OF, GraphOp, Node, ProbeSpec, graph_errors
from tensorweft.ops import elementwise
from tensorweft.ops._shared.convert import shape_of
from tensorweft.ops.creation.basic import asarray
from tensorweft.transforms.pytree.tree import flatten, leaves, tree_map, unflatten
from tensorweft.transforms.staging.tracing import trace_to_graph

_ON_LENGTHS: dict[Any, Callable[..., Any]] = {
    elementwise.add: operator.add,
    elementwise.subtract: operator.sub,
    elementwise.multiply: operator.mul,
    elementwise.floor_divide: operator.floordiv,
    elementwise.mod: operator.mod,
}


def enable_dispatch(kind: type[Node]) -> None:
    """Make the ops check for nodes. That slows each call a little, so it waits for the first node."""
    OVERRIDES.update(dict.fromkeys((Node, kind, Callable), _override))


def _override(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, given = op.__wrapped__, _all_leaves((args, kwargs))
    if VALUE_OF.get() in (None, _interrupt) and not any(isinstance(each, Node) for each in given):
        if VALUE_OF.get():  # within the attempt below. `build` would pass on copies of modules.
            return function(*args, **kwargs)
        with contextlib.suppress(_NodeUsed):  # try it eagerly: a loop's body, say, may close over nodes
            return call_with(VALUE_OF, _interrupt, lambda: function(*args, **kwargs))
    if op in _ON_LENGTHS and all(type(each._specs[0] if isinstance(each, Node) else each) is int for each in args):
        function = _ON_LENGTHS[op]  # Python ints, so that the result can still be a length
    return build(op.__name__, function, args, kwargs, may_write=False)


class _NodeUsed(BaseException):
    """Raised when a call that has no node among its arguments uses one anyway, so that it is recorded after all."""


def _interrupt(node: Node) -> None:
    raise _NodeUsed


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map`, which also looks into slices."""
    return tree_map(
        lambda x: slice(*_map(function, (x.start, x.stop, x.step))) if type(x) is slice else function(x), tree
    )


def _all_leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    _map(found.append, tree)
    return found


def _resolved(obj: Any) -> Any:
    """A node's value. A function is wrapped so that it returns values in place of nodes."""
    if is_function(obj):
        return functools.wraps(obj, updated=())(lambda *args, **kwargs: _map(_resolved, obj(*args, **kwargs)))
    return value_of(obj) if isinstance(obj, Node) and (value_of := VALUE_OF.get()) else obj


def _result(obj: Any) -> Any:
    return asarray(obj) if isinstance(obj, np.ndarray | np.generic) else _resolved(obj)


def _contents(x: Tensor) -> Any:
    return getattr(value := x._current(), "var", value)


class _ProbeValue(Value):
    """The Value of the tensor that represents a node while a call that uses it is probed."""

    __slots__ = ("form",)

    def __init__(self, node: Node, spec: Any) -> None:
        super().__init__(spec)
        self.form: LinearForm = (dict(spec.form[0]), spec.form[1]) if spec.form else ({node._key: 1}, 0)

    def linear_form(self) -> LinearForm:
        return self.form


def _spec_of_tensor(x: Tensor) -> ProbeSpec:
    form = x._current().linear_form() if x.dtype.kind in "iu" and not x.shape else None
    return ProbeSpec(x.shape, x.dtype, x._value.backend, form and (frozenset(form[0].items()), form[1]))


class _RecordedCall:
    """A function and its arguments, which may hold nodes."""

    def __init__(self, name: str, function: Callable[..., Any], arguments: Any, may_write: bool) -> None:
        self.name, self.function, self.arguments, self.may_write = name, function, arguments, may_write
        self.inputs: dict[Node, None] = {}
        """The nodes that it has used so far, in order."""
        self.pure = True

    def __call__(self) -> Any:
        args, kwargs = _map(_resolved, self.arguments)
        watched = [] if self.may_write else [(x, _contents(x)) for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
        result = _map(_result, self.function(*args, **kwargs))
        if any(_contents(x) is not before for x, before in watched):
            message = "an op on nodes cannot write to a tensor or a node. Use its result, or a Variable's assign."
            raise invalid(TypeError, message)
        return result

    def run(self, values: Sequence[Any]) -> list[Any]:
        known = dict(zip(self.inputs, values, strict=True))
        result = call_with(VALUE_OF, lambda node: x._snapshot() if isinstance(x := known[node], Tensor) else x, self)
        return flatten(result)[0] or [None]

    def probe(self, spec_of: Callable[[Node], Any]) -> tuple[list[Any], Any]:
        """Trace the call once. Returns the result's leaves, with a `ProbeSpec` for each tensor, and its treedef."""
        found: list[Any] = []
        tensors: dict[Node, Tensor] = {}

        def substitute(node: Node) -> Any:
            self.inputs[node] = None
            if not node._is_tensor:
                return spec_of(node)
            return tensors.setdefault(node, Tensor(_ProbeValue(node, spec_of(node))))._snapshot()

        def record(_: list[Tensor]) -> list[Tensor]:
            results, treedef = flatten(call_with(VALUE_OF, substitute, self))
            found.extend(([_spec_of_tensor(x) if isinstance(x, Tensor) else x for x in results], treedef))
            return []

        closure = trace_to_graph(record, [], "a graph")
        self.pure = len(closure.captured) == len(tensors) and not closure.graph.nodes  # only effects are left there
        return found[0], found[1]

    def probes(self, spec_of: Callable[[Node, int], Any]) -> tuple[list[list[Any]], Any]:
        """Probe once for each of the lengths in `PROBES`."""
        first, treedef = self.probe(lambda node: spec_of(node, 0))
        if all(len(set(node._specs)) == 1 for node in self.inputs):
            return [first] * len(PROBES), treedef
        second = self.probe(lambda node: spec_of(node, 1))[0]
        if _ranks(first) != _ranks(second):
            raise invalid(TypeError, "the number of results or axes follows an unknown length. Use a known one.")
        try:
            short = self.probe(lambda node: spec_of(node, 2))[0]
        except (ValueError, IndexError):
            short = first
        return [first, second, short if _ranks(short) == _ranks(first) else first], treedef

    def infer(self) -> tuple[list[list[Any]], Any]:
        """Probe the call. If it rejects the usual lengths, guess others, and raise only if none of those fits."""
        try:
            return self.probes(lambda node, probe: node._specs[probe])
        except (ValueError, IndexError, TypeError) as error:
            unknown = [(node, axis) for node in self.inputs for axis, each in enumerate(node.shape) if each is None]
            if not unknown or "_unprefixed" not in vars(error):
                raise
            probed = "|".join(str(spec.shape[axis]) for node, axis in unknown for spec in node._specs[:2])
            kind, message = type(error), re.sub(rf"\b({probed})\b", "None", vars(error)["_unprefixed"])
        if issubclass(kind, TypeError):
            raise invalid(kind, message)
        groups = [[(node._key, axis)] for node, axis in unknown]
        groups.append([index for (index,) in groups])
        for lengths, indices in [(PROBES, []), *itertools.product(self._guesses(), groups)]:
            with contextlib.suppress(ValueError, IndexError):
                return self.probes(functools.partial(_guessed, dict.fromkeys(indices, lengths)))
        raise invalid(kind, message)

    def _guesses(self) -> list[tuple[int, ...]]:
        """Multiples of each length that the call mentions, and then those lengths themselves."""
        args, kwargs = self.arguments
        rows: list[Any] = [
            x.shape for x in (*self.inputs, *_all_leaves(self.arguments)) if isinstance(x, Node | Tensor | np.ndarray)
        ]
        for each in (*args, *kwargs.values()):
            rows += [(len(each),), each[:8]] if isinstance(each, list | tuple) else [(each,)]
        rows = [[abs(each) for each in row if type(each) is int] for row in rows]
        lengths = sorted({1, *itertools.chain(*rows), *map(math.prod, rows)} - {0}, reverse=True)
        return [(2 * each, 3 * each, each) for each in lengths] + [(each,) * len(PROBES) for each in lengths]


def _ranks(specs: list[Any]) -> list[int | None]:
    return [len(spec.shape) if isinstance(spec, ProbeSpec) else None for spec in specs]


def _guessed(guesses: dict[Any, tuple[int, ...]], node: Node, probe: int) -> Any:
    if None not in node.shape:
        return node._specs[probe]
    lengths = (guesses.get((node._key, axis), PROBES)[probe] if n is None else n for axis, n in enumerate(node.shape))
    return node._specs[probe]._replace(shape=tuple(lengths))


def build(name: str, function: Callable[..., Any], args: Any, kwargs: Any, *, may_write: bool = True) -> Any:
    """Record a call. Its result has a node in place of each tensor, and of each number that depends on the feeds."""
    if VALUE_OF.get():
        return _RecordedCall(name, function, (args, kwargs), True)()
    with graph_errors(name):
        call = _RecordedCall(
            name, function, _map(lambda x: x.copy() if type(x) is np.ndarray else x, (args, kwargs)), may_write
        )
        probes, treedef = call.infer()
    enable_dispatch(Node)
    operation = GraphOp(name, call.run, list(call.inputs), pure=call.pure)
    if not probes[0]:
        return Node(operation, 0, [None] * len(PROBES))
    results = [
        Node(operation, position, specs)
        if isinstance(specs[0], ProbeSpec) or (isinstance(specs[0], int | float) and len(set(specs)) > 1)
        else specs[0]
        for position, specs in enumerate(zip(*probes, strict=True))
    ]
    return unflatten(treedef, results)


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The nodes for ``function(*args, **kwargs)``, which is traced as by `tw.jit`, with tensors in place of nodes.

    Use it for a function that is not an op, such as a `tw.vmap`, or a call without nodes, such as a random draw.

    >>> noise, session = tw.graph.apply(tw.random.normal, 3), tw.graph.Session()
    >>> session.run(noise).tolist() == session.run(noise).tolist()
    False
    """
    if not callable(function):
        message = f"function must be callable, but got {brief(function)}. Write apply(f, x), not apply(f(x))."
        raise invalid(TypeError, message, "apply")
    name = getattr(function, "__name__", "")
    return build(name if name.isidentifier() else "apply", function, args, kwargs)


def shape(x: Node) -> tuple[Any, ...]:
    """``x.shape``, with a node in place of each None. Such a node works wherever an int does, as in another shape.

    >>> x = tw.graph.placeholder("float32", (None, 2, 3))
    >>> x.reshape(tw.graph.shape(x)[0], -1).shape
    (None, 6)
    """
    return tuple(build("shape", shape_of, (x,), {}))
