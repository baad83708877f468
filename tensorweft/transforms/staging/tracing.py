"""Tracing: recording a function's kernel calls as a graph, on tracers that have shapes and dtypes but no data.

While a trace runs it receives every kernel call, also those on tensors that are not its arguments. Such a tensor is
*captured*: reading it adds an input to the graph, and a write to it is set aside and becomes an output. The tensor
itself never changes, so a trace that fails has no effect, and other threads see nothing.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

from numpy.typing import NDArray

from tensorweft import kernel_names as names
from tensorweft.engine import discovery
from tensorweft.engine.arguments import fingerprint, replace_tensors
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.protocol import Backend, Spec, var_backend
from tensorweft.engine.backends.value import Concrete, LinearForm, Value
from tensorweft.engine.dispatch.validation import result_specs
from tensorweft.engine.dtypes import BY_STORED
from tensorweft.engine.errors import SCOPE, UnknownValueError, invalid, user_line
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.registry import DECOMPOSITIONS, KERNELS
from tensorweft.engine.tensor import Outdated, Tensor, Traced
from tensorweft.engine.tracing.interpreter import (
    TRACE,
    Attrs,
    HigherOrderPrimitive,
    Inputs,
    StagingInterpreter,
    Untraced,
    each_tensor,
    escaped,
    innermost_interpreter,
)
from tensorweft.ops._shared import views
from tensorweft.transforms.staging.affine_index import combine_forms
from tensorweft.transforms.staging.graphs import evaluate, pruned

_Result = TypeVar("_Result")

_MAX_FORM_DEPTH = 12
_LARGE_BYTES, _RECENT_NODES = 2**16, 12  # see `Trace._costs_memory`
_VALUE_PRESERVING = {names.BroadcastTo, names.Cast, names.Fill, names.Reshape}


class Staged(Traced):
    """The tracer of a `Trace`: a Value that will exist when the graph runs."""

    __slots__ = ("var",)
    interpreter: Trace

    def __init__(self, owner: Trace, var: Var) -> None:
        self.shape, self.dtype, self.backend = var.shape, var.dtype, var_backend(var)
        self.data = self.on_device = None
        self.interpreter, self.var = owner, var

    @property
    def readable(self) -> bool:
        return self.var in self.interpreter.known

    def concrete(self) -> Concrete:
        if self.interpreter.ended:
            raise escaped(self)
        if not self.readable:
            self._refuse()
        return self.interpreter.compute(self.var)._value.concrete()

    def _refuse(self) -> NoReturn:
        raise invalid(
            UnknownValueError,
            f"{user_line()} needs the elements of a tensor (shape {self.shape}, {self.dtype}), to branch in Python, to "
            f"make a number or to find a shape, but {self.interpreter.name} traces without them. Use tw.where, tw.cond "
            "or tw.while_loop, keep shapes fixed, name the argument in static_argnums or static_argnames, or move this "
            "step out of the function.",
        )

    def linear_form(self) -> LinearForm:
        return self.interpreter.linear_form(self.var, _MAX_FORM_DEPTH)


class Capture:
    """A captured tensor, the graph input for it, and the last Value that the function wrote to it, if any."""

    __slots__ = ("tensor", "var", "written")

    def __init__(self, tensor: Tensor, var: Var) -> None:
        self.tensor, self.var = tensor, var
        self.written: Value | None = None


class ClosedGraph(NamedTuple):
    """A traced function, with the tensors that it captured.

    The graph takes the arguments, followed by `captured`. It returns the results, followed by the new values of the
    captured tensors at the positions `written`.
    """

    graph: Graph
    captured: list[Tensor]
    written: list[int]


class Trace(StagingInterpreter):
    """The interpreter that builds a graph. A call that repeats an earlier one reuses its node."""

    limits_reuse = True
    """Whether to compute a large result again, rather than keep it alive for long in order to reuse it."""
    has_repeats = False
    """Whether that has happened."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.scope = SCOPE.get()
        self.nodes: list[Node] = []
        self.constants: dict[Var, NDArray[Any]] = {}
        self.known: set[Var] = set()
        """The Vars that depend only on constants, and so can be computed during the trace."""
        self.producers: dict[Var, int] = {}
        """For each Var, the position of the node that computes it."""
        self.captures: dict[int, Capture] = {}
        self.views: dict[int, Tensor] = {}
        """The views from outside the function that were read, by id. They are read through their captured bases."""
        self.direct_views: Container[int] = ()
        """The ids of the views to capture as they are, rather than through their bases, unless the base is captured.

        The graph then also serves for another tensor in the view's place.
        """
        self._known_tracers: list[weakref.ref[Tensor]] = []
        self._seen: dict[Hashable, Any] = {}

    def run(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """Call `function` with this trace active, and then end the trace."""
        try:
            return call_with(TRACE, self, function, *args)
        finally:
            self.ended = True
            for held in (self.nodes, self.known, self.producers, self.captures, self.views, self.suppliers, self._seen):
                held.clear()  # a tensor that escapes must not keep the rest alive

    # Tracers and captured tensors

    def placeholder(self, like: Var | Value) -> Tensor:
        """A tracer for a new input of the graph, with the shape, dtype and backend of `like`."""
        return Tensor(Staged(self, Var(like.shape, like.dtype, like.backend)))

    def owns(self, value: Value) -> bool:
        """Whether `value` was made inside this trace, by it or by a transform that started later."""
        return isinstance(value, Traced) and value.interpreter.level >= self.level

    def has_captured(self, tensor: Tensor) -> bool:
        return id(tensor) in self.captures or (self.parent is not None and self.parent.has_captured(tensor))

    def read(self, tensor: Tensor) -> Value:
        if self.owns(tensor._value):
            return tensor._value
        views.unlink_if_alone(tensor)
        if tensor._base is not None and (id(tensor) not in self.direct_views or id(tensor._base) in self.captures):
            if type(tensor._value) is not Outdated or tensor._value.level < self.level:
                self.views[id(tensor)] = tensor
            return views.recompute_view(tensor)
        capture = self._capture(tensor)
        return capture.written or Staged(self, capture.var)

    def write(self, tensor: Tensor, value: Value) -> None:
        if self.owns(tensor._value):
            tensor._value = value
        else:
            self._capture(tensor).written = value

    def _capture(self, tensor: Tensor) -> Capture:
        if id(tensor) not in self.captures:
            like = tensor._value
            self.captures[id(tensor)] = Capture(tensor, Var(like.shape, like.dtype, like.backend))
        return self.captures[id(tensor)]

    def var_of(self, x: Tensor) -> Var:
        value = x._current()
        if type(value) is Staged and value.interpreter is self:
            return value.var
        innermost_interpreter([value])  # this raises if it escaped from a transform that has ended
        raise invalid(RuntimeError, f"a tensor that {self.name} traces was used in another thread. Keep to one.")

    def close(self, arguments: Sequence[Var], results: Sequence[Tensor]) -> ClosedGraph:
        """Finish the graph, with these inputs and results and those for the captured tensors."""
        outputs = [self.var_of(result) for result in results]
        captures = list(self.captures.values())
        written = [i for i, capture in enumerate(captures) if capture.written]
        outputs += [self.var_of(Tensor(capture.written)) for capture in captures if capture.written]
        graph = Graph([*arguments, *(capture.var for capture in captures)], self.nodes, outputs, self.constants)
        return ClosedGraph(pruned(graph), [capture.tensor for capture in captures], written)

    def producer(self, var: Var) -> Node | None:
        return self.nodes[self.producers[var]] if var in self.producers else None

    def ancestors(self, var: Var) -> Iterator[int]:
        """The positions of the nodes that `var` depends on."""
        found, pending = set(), [var]
        while pending:
            if (position := self.producers.get(pending.pop())) is not None and position not in found:
                found.add(position)
                pending += self.nodes[position].operands
                yield position

    def compute(self, var: Var, backend: Backend | None = None) -> Tensor:
        """Evaluate a Var that is `known`, outside the trace."""
        nodes = [self.nodes[position] for position in sorted(self.ancestors(var))]
        used = {var, *(each for node in nodes for each in node.operands)}
        constants = {each: self.constants[each] for each in used if each in self.constants}
        with Untraced():
            return evaluate(Graph([], nodes, [var], constants), [], backend)[0]

    # Calls

    def constant(self, array: NDArray[Any], backend: Backend) -> Tensor:
        key = id(array) if array.size > 64 else array.tobytes(), array.shape, array.dtype, backend
        if key not in self._seen:
            self._seen[key] = var = Var(array.shape, BY_STORED[array.dtype], backend)
            self.constants[var] = array
            self.known.add(var)
        return self._tracer(self._seen[key])

    def _tracer(self, var: Var) -> Tensor:
        tensor = Tensor(Staged(self, var))
        if var in self.known:
            self._known_tracers.append(weakref.ref(tensor))
        return tensor

    def materialize_constants(self, results: Sequence[Tensor]) -> None:
        """Give real data to the constants that the function made and kept, in a cache for example.

        They would otherwise be tracers that have escaped.
        """
        returned = set(map(id, results))
        for tensor in [tensor for reference in self._known_tracers if (tensor := reference()) is not None]:
            if id(tensor) not in returned and type(value := tensor._value) is Staged and value.readable:
                views.settle(tensor, self.compute(value.var)._value)

    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        return self.stage(name, inputs, attrs, False, next(each_tensor(inputs))._value.backend)

    def stage(self, name: str, inputs: Inputs, attrs: Attrs, donate: bool, backend: Backend) -> Any:
        """Add a node for a kernel call, or reuse an identical one, and return tracers for its results."""
        if name in names.SIGNATURES and tuple(inputs) != (declared := names.SIGNATURES[name][0]):
            # Compilers take a built-in kernel's operands by position.
            inputs, donate = {**{key: inputs[key] for key in declared if key in inputs}, **inputs}, False
        operands = tuple(map(self.var_of, each_tensor(inputs)))
        given = replace_tensors(inputs, list(operands))
        try:
            form = [(key, len(each) if type(each) is list else each is None) for key, each in given.items()]
            key: Hashable = (name, backend, operands, *form, *attrs, *map(fingerprint, attrs.values()))
        except TypeError:
            for attr in attrs.values():
                if isinstance(attr, Tensor):
                    attr._current().concrete()  # which raises for an argument that ought to be static
            key = object()
        node = self._seen.get(key)
        if node is not None and self.limits_reuse and self._costs_memory(node):
            node, self.has_repeats = None, True
        if node is None:
            specs = self._specs(name, inputs, operands, attrs)
            several, place = type(specs) is tuple, attrs["target"] if name == names.Transfer else backend
            results = tuple(Var(spec.shape, spec.dtype, place) for spec in (specs if several else [specs]))
            node = self._seen[key] = self.add(Node(name, given, dict(attrs), operands, results, several, "", donate))
        made = tuple(map(self._tracer, node.results))
        return made if node.several else made[0]

    def _costs_memory(self, node: Node) -> bool:
        """Whether reusing the node's result would keep much memory alive for long, where eager code may free it."""
        large = any(math.prod(var.shape) * var.dtype.itemsize > _LARGE_BYTES for var in node.results)
        return (
            large
            and node.kernel not in names.VIEWS
            and len(self.nodes) - self.producers[node.results[0]] > _RECENT_NODES
        )

    def _specs(self, name: str, inputs: Inputs, operands: Sequence[Var], attrs: Attrs) -> Any:
        if name in (names.StopGradient, names.Transfer):
            return Spec(operands[0].shape, operands[0].dtype)

        def found() -> bool:
            return name in KERNELS["meta"] or name in DECOMPOSITIONS

        if not found():
            KERNELS["meta"].load_built_ins()
        if not found():
            DECOMPOSITIONS.load_built_ins() if name in names.SIGNATURES else discovery.find(name, found)
        if (specs := result_specs(name, inputs, operands, attrs)) is None:
            message = f"{self.name} needs the shape of the result of kernel {name!r}, and no rule gives it."
            raise invalid(NotImplementedError, f"{message}{discovery.explain_absence()} Add one with register_shape.")
        return specs

    def run_higher_order(self, primitive: HigherOrderPrimitive, xs: list[Tensor]) -> list[Tensor]:
        operands = tuple(map(self.var_of, xs))
        results = tuple(Var(like.shape, like.dtype, like.backend) for like in primitive.results(xs))
        self.add(Node(primitive.name, {"xs": list(operands)}, {}, operands, results, True, routine=primitive))
        return [Tensor(Staged(self, var)) for var in results]

    def add(self, node: Node) -> Node:
        if scope := SCOPE.get().removeprefix(self.scope):
            node = node._replace(scope=scope)
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.results, len(self.nodes) - 1))
        if not node.routine and self.known.issuperset(node.operands):
            self.known.update(node.results)
        return node

    # Affine indices, for dynamic slices

    def linear_form(self, var: Var, depth: int) -> LinearForm:
        """An integer as an affine expression, found by looking through up to `depth` of the nodes that compute it."""
        form: LinearForm | None = None
        node = self.producer(var)
        if var in self.constants:
            form = None if var.shape else ({}, int(self.constants[var]))
        elif node is None:
            form = next((self._captured_form(each.tensor) for each in self.captures.values() if each.var is var), None)
        elif depth and all(x.dtype.kind in "iu" and x.dtype.itemsize <= var.dtype.itemsize for x in node.operands):
            if node.kernel in _VALUE_PRESERVING:
                form = self.linear_form(node.operands[0], depth - 1)
            else:
                form = combine_forms(node.kernel, lambda: [self.linear_form(x, depth - 1) for x in node.operands])
        return form or ({var: 1}, 0)

    def _captured_form(self, tensor: Tensor) -> LinearForm | None:
        """The affine form of a captured tensor, as the enclosing traces know it."""
        outer = self.parent
        while isinstance(outer, Trace):
            if (capture := outer.captures.get(id(tensor))) and capture.written:
                return capture.written.linear_form()
            outer = outer.parent
        return tensor._value.linear_form()


def trace_to_graph(
    function: Callable[[list[Tensor]], Sequence[Tensor]], likes: Sequence[Tensor | Var | Value], name: str
) -> ClosedGraph:
    """Trace `function` on tracers with the shapes, dtypes and backends of `likes`. `name` is for errors."""
    return trace_with(Trace(name), function, likes)


def trace_with(
    trace: Trace, function: Callable[[list[Tensor]], Sequence[Tensor]], likes: Sequence[Tensor | Var | Value]
) -> ClosedGraph:
    """`trace_to_graph`, with a `Trace` that the caller has made."""

    def body() -> ClosedGraph:
        xs = [trace.placeholder(like._value if isinstance(like, Tensor) else like) for like in likes]
        arguments = [trace.var_of(x) for x in xs]
        return trace.close(arguments, function(xs))

    return trace.run(body)
