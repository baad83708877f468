"""Reverse-mode differentiation: recording kernel calls, and running their rules backwards.

Values point to the nodes that made them, and nodes to earlier nodes, never the other way. So a branch that nothing
uses is freed at once, and there is no cycle.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn

from tensorweft.engine import discovery
from tensorweft.engine.core import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.interpreter import Attrs, Inputs, Interpreter, Traced, map_tensors
from tensorweft.engine.registry import DECOMPOSITIONS, GRADIENTS
from tensorweft.engine.serving import decompose
from tensorweft.engine.shapes import Shape, stretched_axes
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.value import Concrete, Value
from tensorweft.engine.verifying import checked_rule
from tensorweft.kernel_names import SIGNATURES
from tensorweft.ops import check
from tensorweft.ops.convert import cast
from tensorweft.ops.creation import zeros_like
from tensorweft.ops.elementwise import real
from tensorweft.ops.manipulation import reshaped

_sequence = itertools.count()


class Node:
    """One kernel call, or one argument of the function."""

    __slots__ = ("cotangents", "edges", "order")
    _unfreed: ClassVar[list[list[Edge]]] = []
    _freeing = threading.Lock()

    def __init__(self, results: tuple[Tensor, ...]) -> None:
        self.edges: list[Edge] = []
        self.order = next(_sequence)
        self.cotangents = tuple(Tensor(_Unknown(result._value)) for result in results)
        """The cells that the thunks know as `dy`. They are filled for as long as the thunks run."""

    def __del__(self) -> None:
        # One node at a time. Left to itself CPython frees a chain by recursion, which overflows a browser's stack.
        if self.edges:
            self._unfreed.append(self.edges)
            self.edges = []
            while self._unfreed and self._freeing.acquire(blocking=False):
                try:
                    self._unfreed.clear()
                finally:
                    self._freeing.release()


class Edge(NamedTuple):
    """The way back to one input."""

    thunk: Callable[[], Tensor]
    node: Node
    position: int
    shape: Shape
    dtype: DType


class Taped(Traced):
    __slots__ = ("node", "position")

    def __init__(self, tape: Tape, inner: Value, node: Node, position: int) -> None:
        super().__init__(tape, inner)
        self.node = node
        self.position = position


class Tape(Interpreter):
    def __init__(self, name: str) -> None:
        GRADIENTS.load_built_ins()
        super().__init__(name)
        self._going_back = threading.RLock()  # the cotangent cells serve one backward pass at a time

    def watch(self, x: Tensor) -> Tensor:
        kept = self.unwrap(x)
        return Tensor(Taped(self, kept._value, Node((kept,)), 0))

    def taped(self, x: Tensor) -> Taped | None:
        value = x._current()
        return value if isinstance(value, Taped) and value.interpreter is self else None

    def unwrap(self, x: Tensor) -> Tensor:
        """`x` as the next interpreter sees it, in a cell that nobody writes to."""
        if taped := self.taped(x):
            return Tensor(taped.inner.alias())
        value = x._current()
        return x.copy() if isinstance(value, Concrete) and value.storage.borrowed else x._snapshot()

    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        if name not in GRADIENTS and name not in SIGNATURES:
            discovery.find_once(name, "gradient", lambda: name in GRADIENTS or name in DECOMPOSITIONS)
        if name not in GRADIENTS and (decomposed := decompose(name, inputs, attrs)) is not NotImplemented:
            return decomposed
        inner = map_tensors(self.unwrap, inputs)
        result: Any = ENGINE.run_kernel(name, inner, attrs)
        results: tuple[Tensor, ...] = result if type(result) is tuple else (result,)
        if not any(each.dtype.kind in "fc" for each in results):
            return result

        node = Node(results)
        dy = node.cotangents if type(result) is tuple else node.cotangents[0]
        thunk_for = self._apply_rule(name, dy, result, {**inner, **attrs})
        for key, item, source in self._sources(inputs):
            if thunk := thunk_for(key, item):
                node.edges.append(Edge(thunk, source.node, source.position, source.shape, source.dtype))
        if not node.edges:
            return result
        wrapped = tuple(
            Tensor(Taped(self, each._value.alias(), node, i)) if each.dtype.kind in "fc" else each._snapshot()
            for i, each in enumerate(results)
        )
        return wrapped if type(result) is tuple else wrapped[0]

    def _sources(self, inputs: Inputs) -> Iterator[tuple[str, int | None, Taped]]:
        """The inputs on this tape: their key, their place in a list, and their Value."""
        for key, given in inputs.items():
            items: Any = enumerate(given) if isinstance(given, list | tuple) else [(None, given)]
            for item, tensor in items:
                if tensor is not None and (taped := self.taped(tensor)):
                    yield key, item, taped

    def _apply_rule(
        self, name: str, dy: Any, y: Any, arguments: dict[str, Any]
    ) -> Callable[[str, int | None], Callable[[], Tensor] | None]:
        """Call the rule now, before `dy` is known, so that all but the needed thunks can be dropped."""
        if name not in GRADIENTS:
            return self._refusal(f"kernel {name} has no gradient. Add one with register_gradient")
        rule = functools.partial(checked_rule(GRADIENTS[name]), dy, y, **arguments)
        try:
            return functools.partial(_thunk, rule())
        except _TooEarly:  # this rule computes outside its thunks, so all of it has to wait
            return lambda key, item: lambda: (_thunk(rule(), key, item) or (lambda: _zero(arguments, key, item)))()

    def _refusal(self, message: str) -> Callable[[str, int | None], Callable[[], Tensor]]:
        """Thunks that raise, since it is no error unless a gradient is asked of them."""
        transform = self.name

        def refuse() -> NoReturn:
            raise invalid(NotImplementedError, f"{message}, or use tw.stop_gradient.", transform)

        return lambda key, item: refuse

    def backward(self, seeds: list[tuple[Taped, Tensor]], wanted: list[Taped], *, once: bool) -> list[Tensor | None]:
        """Carry cotangents from `seeds` back to `wanted`. With `once`, free the tape on the way."""
        totals: dict[int, list[Tensor | None]] = {}
        waiting: list[tuple[int, Node]] = []

        def add(node: Node, position: int, cotangent: Tensor) -> None:
            if node.order not in totals:
                totals[node.order] = [None] * len(node.cotangents)
                if node.edges:
                    heapq.heappush(waiting, (-node.order, node))
            before = totals[node.order][position]
            totals[node.order][position] = cotangent._snapshot() if before is None else before + cotangent

        for value, cotangent in seeds:
            add(value.node, value.position, cotangent)
        with self._going_back:
            while waiting:
                _, node = heapq.heappop(waiting)
                unknown = [cell._value for cell in node.cotangents]
                try:
                    for cell, total in zip(node.cotangents, totals.pop(node.order), strict=True):
                        cell._value = (zeros_like(cell) if total is None else total)._value
                    for edge in node.edges:
                        add(edge.node, edge.position, _fit(edge.thunk(), edge.shape, edge.dtype))
                finally:
                    for cell, placeholder in zip(node.cotangents, unknown, strict=True):
                        cell._value = placeholder
                if once:
                    node.edges = []
        return [totals.get(value.node.order, [None])[0] for value in wanted]


def _thunk(thunks: dict[str, Any], key: str, item: int | None) -> Callable[[], Tensor] | None:
    thunk = thunks.get(key)
    if thunk is None or item is None:
        return thunk
    return (lambda: thunk()[item]) if callable(thunk) else thunk[item]


def _zero(arguments: dict[str, Any], key: str, item: int | None) -> Tensor:
    return zeros_like(arguments[key] if item is None else arguments[key][item])


def _fit(cotangent: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Undo the broadcasting and the promotion of an input."""
    if cotangent.shape != shape:
        check.broadcasts_to(shape, cotangent.shape, "an input of a gradient rule")
        cotangent = reshaped(cotangent.sum(stretched_axes(shape, cotangent.shape)), shape)
    return cast(real(cotangent) if cotangent.dtype.kind == "c" and dtype.kind != "c" else cotangent, dtype)


class _TooEarly(BaseException):
    """A rule used its cotangent before the backward pass."""


class _Waiting(Interpreter):
    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> NoReturn:
        raise _TooEarly


_WAITING = _Waiting("grad")
_WAITING.level = sys.maxsize


class _Unknown(Traced):
    """A cotangent of which only shape, dtype and device are known yet."""

    __slots__ = ()

    def __init__(self, like: Value) -> None:
        Value.__init__(self, like)
        self.interpreter = _WAITING

    def alias(self) -> NoReturn:
        raise _TooEarly

    concrete = alias
