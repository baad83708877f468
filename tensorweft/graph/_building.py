"""From a call with nodes among its arguments to further nodes.

Whole calls are recorded, not their kernels, since those have the lengths of one batch in them. Static shapes come from
tracing the call with a few lengths for the unknown axes, and seeing which lengths of the results follow.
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
from tensorweft.graph._nodes import PROBES, VALUE_OF, Like, Node, Operation, signing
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


def take_over(kind: type[Node]) -> None:
    """Have the ops look out for nodes. That costs each of them some time, so it waits for the first node."""
    OVERRIDES.update(dict.fromkeys((Node, kind, Callable), _override))


def _override(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, given = op.__wrapped__, _parts((args, kwargs))
    if VALUE_OF.get() in (None, _interrupt) and not any(isinstance(each, Node) for each in given):
        if VALUE_OF.get():  # within the attempt below. `build` would pass on copies of modules.
            return function(*args, **kwargs)
        with contextlib.suppress(_NodeUsed):  # a loop, say, whose body may close over nodes
            return call_with(VALUE_OF, _interrupt, lambda: function(*args, **kwargs))
    if op in _ON_LENGTHS and all(type(each._likes[0] if isinstance(each, Node) else each) is int for each in args):
        function = _ON_LENGTHS[op]  # so that they can still be lengths
    return build(op.__name__, function, args, kwargs, may_write=False)


class _NodeUsed(BaseException):
    """A call that had no nodes among its arguments has come upon one."""


def _interrupt(node: Node) -> None:
    raise _NodeUsed


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map`, which also looks into slices."""
    return tree_map(
        lambda x: slice(*_map(function, (x.start, x.stop, x.step))) if type(x) is slice else function(x), tree
    )


def _parts(tree: Any) -> list[Any]:
    found: list[Any] = []
    _map(found.append, tree)
    return found


def _resolved(thing: Any) -> Any:
    """The value of a node. A function is made to return values too."""
    if is_function(thing):
        return functools.wraps(thing, updated=())(lambda *args, **kwargs: _map(_resolved, thing(*args, **kwargs)))
    return value_of(thing) if isinstance(thing, Node) and (value_of := VALUE_OF.get()) else thing


def _result(thing: Any) -> Any:
    return asarray(thing) if isinstance(thing, np.ndarray | np.generic) else _resolved(thing)


def _contents(x: Tensor) -> Any:
    return getattr(value := x._current(), "var", value)


class _Awaited(Value):
    """In a cell that stands for a node while its users are probed."""

    __slots__ = ("form",)

    def __init__(self, node: Node, like: Any) -> None:
        super().__init__(like)
        self.form: LinearForm = (dict(like.form[0]), like.form[1]) if like.form else ({node._key: 1}, 0)

    def linear_form(self) -> LinearForm:
        return self.form


def _like(x: Tensor) -> Like:
    form = x._current().linear_form() if x.dtype.kind in "iu" and not x.shape else None
    return Like(x.shape, x.dtype, x._value.backend, form and (frozenset(form[0].items()), form[1]))


class _Call:
    """A function and its arguments."""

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

    def probe(self, like_of: Callable[[Node], Any]) -> tuple[list[Any], Any]:
        """The leaves of the result, with a `Like` for each tensor, and its structure."""
        found: list[Any] = []
        cells: dict[Node, Tensor] = {}

        def stand_in(node: Node) -> Any:
            self.inputs[node] = None
            if not node._is_tensor:
                return like_of(node)
            return cells.setdefault(node, Tensor(_Awaited(node, like_of(node))))._snapshot()

        def record(_: list[Tensor]) -> list[Tensor]:
            results, structure = flatten(call_with(VALUE_OF, stand_in, self))
            found.extend(([_like(x) if isinstance(x, Tensor) else x for x in results], structure))
            return []

        closure = trace_to_graph(record, [], "a graph")
        self.pure = len(closure.captured) == len(cells) and not closure.graph.nodes  # only effects are left there
        return found[0], found[1]

    def probes(self, like_of: Callable[[Node, int], Any]) -> tuple[list[list[Any]], Any]:
        """`probe` for each of the lengths."""
        first, structure = self.probe(lambda node: like_of(node, 0))
        if all(len(set(node._likes)) == 1 for node in self.inputs):
            return [first] * len(PROBES), structure
        second = self.probe(lambda node: like_of(node, 1))[0]
        if _ranks(first) != _ranks(second):
            raise invalid(TypeError, "the number of results or axes follows an unknown length. Use a known one.")
        try:
            short = self.probe(lambda node: like_of(node, 2))[0]
        except (ValueError, IndexError):
            short = first
        return [first, second, short if _ranks(short) == _ranks(first) else first], structure

    def infer(self) -> tuple[list[list[Any]], Any]:
        """Unknown lengths need not be those that were probed so far. It is a mistake only if no guess fits either."""
        try:
            return self.probes(lambda node, probe: node._likes[probe])
        except (ValueError, IndexError, TypeError) as error:
            unknown = [(node, axis) for node in self.inputs for axis, each in enumerate(node.shape) if each is None]
            if not unknown or "_unprefixed" not in vars(error):
                raise
            probed = "|".join(str(like.shape[axis]) for node, axis in unknown for like in node._likes[:2])
            kind, message = type(error), re.sub(rf"\b({probed})\b", "None", vars(error)["_unprefixed"])
        if issubclass(kind, TypeError):
            raise invalid(kind, message)
        groups = [[(node._key, axis)] for node, axis in unknown]
        groups.append([place for (place,) in groups])
        for lengths, places in [(PROBES, []), *itertools.product(self._guesses(), groups)]:
            with contextlib.suppress(ValueError, IndexError):
                return self.probes(functools.partial(_guessed, dict.fromkeys(places, lengths)))
        raise invalid(kind, message)

    def _guesses(self) -> list[tuple[int, ...]]:
        """Multiples of each length that the call mentions, and then those lengths themselves."""
        args, kwargs = self.arguments
        rows: list[Any] = [
            x.shape for x in (*self.inputs, *_parts(self.arguments)) if isinstance(x, Node | Tensor | np.ndarray)
        ]
        for each in (*args, *kwargs.values()):
            rows += [(len(each),), each[:8]] if isinstance(each, list | tuple) else [(each,)]
        rows = [[abs(each) for each in row if type(each) is int] for row in rows]
        lengths = sorted({1, *itertools.chain(*rows), *map(math.prod, rows)} - {0}, reverse=True)
        return [(2 * each, 3 * each, each) for each in lengths] + [(each,) * len(PROBES) for each in lengths]


def _ranks(likes: list[Any]) -> list[int | None]:
    return [len(like.shape) if isinstance(like, Like) else None for like in likes]


def _guessed(guesses: dict[Any, tuple[int, ...]], node: Node, probe: int) -> Any:
    if None not in node.shape:
        return node._likes[probe]
    lengths = (guesses.get((node._key, axis), PROBES)[probe] if n is None else n for axis, n in enumerate(node.shape))
    return node._likes[probe]._replace(shape=tuple(lengths))


def build(name: str, function: Callable[..., Any], args: Any, kwargs: Any, *, may_write: bool = True) -> Any:
    """The result of the call, with a node for each tensor and each number that follows the feeds."""
    if VALUE_OF.get():
        return _Call(name, function, (args, kwargs), True)()
    with signing(name):
        call = _Call(
            name, function, _map(lambda x: x.copy() if type(x) is np.ndarray else x, (args, kwargs)), may_write
        )
        probes, structure = call.infer()
    take_over(Node)
    operation = Operation(name, call.run, list(call.inputs), pure=call.pure)
    if not probes[0]:
        return Node(operation, 0, [None] * len(PROBES))
    results = [
        Node(operation, position, likes)
        if isinstance(likes[0], Like) or (isinstance(likes[0], int | float) and len(set(likes)) > 1)
        else likes[0]
        for position, likes in enumerate(zip(*probes, strict=True))
    ]
    return unflatten(structure, results)


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The nodes for ``function(*args, **kwargs)``, which is traced as by `tw.jit`, with tensors in place of nodes.

    It is for what is no op, such as a `tw.vmap`, and for what has no node among its arguments, such as a random draw.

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
    """``x.shape``, with a node in place of each None. Such a node serves wherever an int does, as in another shape.

    >>> x = tw.graph.placeholder("float32", (None, 2, 3))
    >>> x.reshape(tw.graph.shape(x)[0], -1).shape
    (None, 6)
    """
    return tuple(build("shape", shape_of, (x,), {}))
