"""Recording the kernel calls of a function, with no data.

While a trace runs it takes every call, also those on tensors from outside. Such a cell is *captured*: reading it adds
an input to the graph, and what is written to it is kept aside and becomes an output. The cell itself never changes.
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
_LARGE_BYTES, _RECENT_NODES = 2**16, 12  # bytes, and nodes
_VALUE_PRESERVING = {names.BroadcastTo, names.Cast, names.Fill, names.Reshape}


class Staged(Traced):
    """A Value that will exist when the graph runs."""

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
    __slots__ = ("cell", "var", "written")

    def __init__(self, cell: Tensor, var: Var) -> None:
        self.cell, self.var = cell, var
        self.written: Value | None = None


class ClosedGraph(NamedTuple):
    """A traced function. Its graph takes the arguments and then `captured`, and gives the results and then the new
    values of the captured cells at the positions `written`."""

    graph: Graph
    captured: list[Tensor]
    written: list[int]


class Trace(StagingInterpreter):
    is_thrifty = True
    """Whether to repeat work, rather than keep a large result for long."""
    has_repeats = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.scope = SCOPE.get()
        self.nodes: list[Node] = []
        self.constants: dict[Var, NDArray[Any]] = {}
        self.known: set[Var] = set()
        """What follows from constants alone."""
        self.makers: dict[Var, int] = {}
        """Positions among the nodes."""
        self.captures: dict[int, Capture] = {}
        self.views: dict[int, Tensor] = {}
        """Those from outside, which are read through their captured bases."""
        self.whole: Container[int] = ()
        """The ids of the views to capture as they are, until their bases are, so that another can take their place."""
        self._known_cells: list[weakref.ref[Tensor]] = []
        self._seen: dict[Hashable, Any] = {}

    def run(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """Record `function`, and end."""
        try:
            return call_with(TRACE, self, function, *args)
        finally:
            self.ended = True
            for held in (self.nodes, self.known, self.makers, self.captures, self.views, self.sources, self._seen):
                held.clear()  # a tensor that escapes must not keep the rest alive

    # Cells

    def stand_in(self, like: Var | Value) -> Tensor:
        return Tensor(Staged(self, Var(like.shape, like.dtype, like.backend)))

    def owns(self, value: Value) -> bool:
        return isinstance(value, Traced) and value.interpreter.level >= self.level

    def has_captured(self, cell: Tensor) -> bool:
        return id(cell) in self.captures or (self.parent is not None and self.parent.has_captured(cell))

    def read(self, cell: Tensor) -> Value:
        if self.owns(cell._value):
            return cell._value
        views.unlink_if_alone(cell)
        if cell._base is not None and (id(cell) not in self.whole or id(cell._base) in self.captures):
            if type(cell._value) is not Outdated or cell._value.level < self.level:
                self.views[id(cell)] = cell
            return views.cut_again(cell)
        capture = self._capture(cell)
        return capture.written or Staged(self, capture.var)

    def write(self, cell: Tensor, value: Value) -> None:
        if self.owns(cell._value):
            cell._value = value
        else:
            self._capture(cell).written = value

    def _capture(self, cell: Tensor) -> Capture:
        if id(cell) not in self.captures:
            like = cell._value
            self.captures[id(cell)] = Capture(cell, Var(like.shape, like.dtype, like.backend))
        return self.captures[id(cell)]

    def var_of(self, x: Tensor) -> Var:
        value = x._current()
        if type(value) is Staged and value.interpreter is self:
            return value.var
        innermost_interpreter([value])  # which raises for one that has ended
        raise invalid(RuntimeError, f"a tensor that {self.name} traces was used in another thread. Keep to one.")

    def close(self, arguments: Sequence[Var], results: Sequence[Tensor]) -> ClosedGraph:
        outputs = [self.var_of(result) for result in results]
        captures = list(self.captures.values())
        written = [i for i, capture in enumerate(captures) if capture.written]
        outputs += [self.var_of(Tensor(capture.written)) for capture in captures if capture.written]
        graph = Graph([*arguments, *(capture.var for capture in captures)], self.nodes, outputs, self.constants)
        return ClosedGraph(pruned(graph), [capture.cell for capture in captures], written)

    def maker(self, var: Var) -> Node | None:
        return self.nodes[self.makers[var]] if var in self.makers else None

    def ancestors(self, var: Var) -> Iterator[int]:
        """The positions of the nodes that it depends on."""
        found, pending = set(), [var]
        while pending:
            if (position := self.makers.get(pending.pop())) is not None and position not in found:
                found.add(position)
                pending += self.nodes[position].operands
                yield position

    def compute(self, var: Var, backend: Backend | None = None) -> Tensor:
        """Something that is `known`."""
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
        return self._cell(self._seen[key])

    def _cell(self, var: Var) -> Tensor:
        cell = Tensor(Staged(self, var))
        if var in self.known:
            self._known_cells.append(weakref.ref(cell))
        return cell

    def settle_constants(self, results: Sequence[Tensor]) -> None:
        """Give their elements to the constants that the function has kept, say in a cache."""
        returned = set(map(id, results))
        for cell in [cell for reference in self._known_cells if (cell := reference()) is not None]:
            if id(cell) not in returned and type(value := cell._value) is Staged and value.readable:
                views.settle(cell, self.compute(value.var)._value)

    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        return self.stage(name, inputs, attrs, False, next(each_tensor(inputs))._value.backend)

    def stage(self, name: str, inputs: Inputs, attrs: Attrs, donate: bool, backend: Backend) -> Any:
        """Add a node, unless there is one for the same call."""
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
        if node is not None and self.is_thrifty and self._costs_memory(node):
            node, self.has_repeats = None, True
        if node is None:
            specs = self._specs(name, inputs, operands, attrs)
            several, place = type(specs) is tuple, attrs["target"] if name == names.Transfer else backend
            results = tuple(Var(spec.shape, spec.dtype, place) for spec in (specs if several else [specs]))
            node = self._seen[key] = self.add(Node(name, given, dict(attrs), operands, results, several, "", donate))
        made = tuple(map(self._cell, node.results))
        return made if node.several else made[0]

    def _costs_memory(self, node: Node) -> bool:
        """Whether using a result again would keep much memory for long, where eager code may have let it go."""
        large = any(math.prod(var.shape) * var.dtype.itemsize > _LARGE_BYTES for var in node.results)
        return (
            large and node.kernel not in names.VIEWS and len(self.nodes) - self.makers[node.results[0]] > _RECENT_NODES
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
        self.makers.update(dict.fromkeys(node.results, len(self.nodes) - 1))
        if not node.routine and self.known.issuperset(node.operands):
            self.known.update(node.results)
        return node

    # Windows

    def linear_form(self, var: Var, depth: int) -> LinearForm:
        """An integer as a sum of multiples of what cannot be taken apart."""
        form: LinearForm | None = None
        node = self.maker(var)
        if var in self.constants:
            form = None if var.shape else ({}, int(self.constants[var]))
        elif node is None:
            form = next((self._outside(each.cell) for each in self.captures.values() if each.var is var), None)
        elif depth and all(x.dtype.kind in "iu" and x.dtype.itemsize <= var.dtype.itemsize for x in node.operands):
            if node.kernel in _VALUE_PRESERVING:
                form = self.linear_form(node.operands[0], depth - 1)
            else:
                form = combine_forms(node.kernel, lambda: [self.linear_form(x, depth - 1) for x in node.operands])
        return form or ({var: 1}, 0)

    def _outside(self, cell: Tensor) -> LinearForm | None:
        outer = self.parent
        while isinstance(outer, Trace):
            if (capture := outer.captures.get(id(cell))) and capture.written:
                return capture.written.linear_form()
            outer = outer.parent
        return cell._value.linear_form()


def trace_to_graph(
    function: Callable[[list[Tensor]], Sequence[Tensor]], likes: Sequence[Tensor | Var | Value], name: str
) -> ClosedGraph:
    """Record `function`, given stand-ins with the shapes, dtypes and backends of `likes`. `name` is for errors."""
    return trace_with(Trace(name), function, likes)


def trace_with(
    tracer: Trace, function: Callable[[list[Tensor]], Sequence[Tensor]], likes: Sequence[Tensor | Var | Value]
) -> ClosedGraph:
    def body() -> ClosedGraph:
        xs = [tracer.stand_in(like._value if isinstance(like, Tensor) else like) for like in likes]
        arguments = [tracer.var_of(x) for x in xs]
        return tracer.close(arguments, function(xs))

    return tracer.run(body)
