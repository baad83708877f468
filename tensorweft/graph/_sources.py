"""Placeholders, constants and variables, which a graph starts from, and the nodes that assign to variables."""

import itertools
from collections.abc import Callable
from typing import Any
from weakref import ref

from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.graph._building import build, enable_dispatch
from tensorweft.graph._nodes import PROBES, VALUE_OF, GraphOp, Node, ProbeSpec, graph_errors, nodes_in
from tensorweft.graph._session import Session, as_value_for
from tensorweft.ops._shared import check, views
from tensorweft.ops.creation.basic import array
from tensorweft.ops.elementwise import add, subtract
from tensorweft.ops.manipulation.reshaping import broadcast_to
from tensorweft.transforms.autodiff.reverse import stop_gradient

_numbers = itertools.count()
_VARIABLES: "dict[ref[Variable], None]" = {}
"""The live variables, oldest first. A WeakValueDictionary's callback is Python code, and could swallow Ctrl-C."""


def _variables() -> "list[Variable]":
    return [variable for each in _VARIABLES.copy() if (variable := each()) is not None]


def _name(given: str | None, kind: str) -> str:
    if given is not None and not isinstance(given, str):
        raise invalid(TypeError, f"name must be some text, but got {brief(given)}. Try 'x'.")
    return given or f"{kind}_{next(_numbers)}"


def placeholder(dtype: DTypeLike, shape: Any = (), name: str | None = None) -> Node:
    """A node whose value is fed to each run. A None in `shape` is a length that may differ from run to run.

    >>> x = tw.graph.placeholder("float32", (None, 2))
    >>> tw.graph.Session().run(x.mean(0), {x: [[1, 2], [3, 4]]}).tolist()
    [2.0, 3.0]
    """
    with graph_errors("placeholder", only_outside=True):
        if shape is None:
            raise invalid(TypeError, "the number of axes must be known, but shape is None. Write (None,) or ().")
        lengths = list(shape) if check.holds_several(shape) else [shape]
        shapes = [check.shape([probe if each is None else each for each in lengths]) for probe in PROBES]
        enable_dispatch(Node)
        specs = [ProbeSpec(each, as_dtype(dtype), find_backend(None)) for each in shapes]
        return Node(GraphOp(_name(name, "placeholder"), None), 0, specs)


def constant(value: Any, dtype: DTypeLike | None = None, shape: Any = None, name: str | None = None) -> Any:
    """A node with a copy of `value`, which is broadcast to `shape` if that is given.

    >>> tw.graph.Session().run(tw.graph.constant([1, 2]) * 2).tolist()
    [2, 4]
    """
    with graph_errors("constant"):
        x = array(value, dtype)
        return build(name or "constant", Tensor._snapshot, (x if shape is None else broadcast_to(x, shape),), {})


class Variable(Node):
    """A node whose value lasts from run to run, in every session. It starts with a copy of `initial_value`.

    A run reads the value from before that run. An assignment happens if a run needs its node, and gives the new value.

    >>> count, session = tw.graph.Variable(0), tw.graph.Session()
    >>> [each.item() for each in session.run([count.assign_add(2), count])], session.run(count).item()
    ([2, 0], 2)
    """

    trainable: bool

    def __init__(
        self, initial_value: Any, dtype: DTypeLike | None = None, name: str | None = None, trainable: bool = True
    ) -> None:
        with graph_errors("Variable", only_outside=True):
            start = array(Session().run(initial_value) if isinstance(initial_value, Node) else initial_value, dtype)
            self._start, self._tensor = start, (tensor := start._snapshot())
            specs = [ProbeSpec(tensor.shape, tensor.dtype, tensor._value.backend)] * len(PROBES)
            super().__init__(GraphOp(_name(name, "variable"), lambda _: [tensor._snapshot()]), 0, specs)
        self.trainable = trainable
        _VARIABLES[ref(self, _VARIABLES.pop)] = None
        enable_dispatch(type(self))

    @property
    def initializer(self) -> Any:
        """A node that assigns the initial value."""
        return self.assign(self._start)

    def assign(self, value: Any) -> Any:
        """A node that assigns `value`, which has the variable's shape or is a single number."""
        return self._update("assign", lambda old, new, out: views.deliver(broadcast_to(new, old.shape), out), value)

    def assign_add(self, value: Any) -> Any:
        """A node that adds `value`. Several such nodes in one run all take effect."""
        return self._update("assign_add", add, value)

    def assign_sub(self, value: Any) -> Any:
        """A node that subtracts `value`."""
        return self._update("assign_sub", subtract, value)

    def _update(self, name: str, combine: Callable[[Tensor, Tensor, Tensor], Tensor], value: Any) -> Any:
        def write(given: Any) -> Any:
            new = stop_gradient(as_value_for(given, self, "the value", or_number=True))
            return combine(self._tensor, new, self._tensor)._snapshot()

        return build(name, write, (value,), {})


def group(*nodes: Any) -> Any:
    """A node that has no value, but makes a run compute all of these.

    >>> a, b, session = tw.graph.Variable(1), tw.graph.Variable(2), tw.graph.Session()
    >>> session.run(tw.graph.group(a.assign(b), b.assign(a)))
    >>> session.run(a).item(), session.run(b).item()
    (2, 1)
    """
    with graph_errors("group"):
        return build("group", lambda *_: None, nodes if VALUE_OF.get() else nodes_in(nodes, "the arguments"), {})


def global_variables_initializer() -> Any:
    """A node that resets each variable that exists now to its initial value. Variables work without it.

    >>> v, session = tw.graph.Variable(1), tw.graph.Session()
    >>> _ = session.run(v.assign(5)), session.run(tw.graph.global_variables_initializer())
    >>> session.run(v).item()
    1
    """
    return group([variable.initializer for variable in _variables()])


def trainable_variables() -> list[Variable]:
    """The variables that exist and are `trainable`, oldest first.

    >>> v, steps = tw.graph.Variable(1.0), tw.graph.Variable(0, trainable=False)
    >>> tw.graph.trainable_variables()[-1] is v
    True
    """
    return [variable for variable in _variables() if variable.trainable]
