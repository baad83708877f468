"""Reverse-mode differentiation: recording kernel calls, and running their rules backwards.

Values point to the nodes that made them, and nodes to earlier nodes, never the other way. So a branch that nothing
uses is freed at once, and there is no cycle.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from tensorweft.engine import discovery
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.backends.value import Concrete, Value
from tensorweft.engine.dispatch.execute import decompose
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dispatch.validation import checked_rule
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.promotion import accumulated
from tensorweft.engine.registry import DECOMPOSITIONS, GRADIENTS
from tensorweft.engine.shapes import Shape, stretched_axes
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.engine.tracing.chains import ChainLink, resume_freeing
from tensorweft.engine.tracing.interpreter import (
    Attrs,
    HigherOrderPrimitive,
    Inputs,
    Interpreter,
    OptionalTensors,
    Pullback,
    innermost_interpreter,
)
from tensorweft.kernel_names import SIGNATURES, Sum
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import zeros_like
from tensorweft.ops.elementwise import real
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.transforms.autodiff.sparse_rows import KEEP_ROWS, SparseRows, add_cotangents, densify

Flat: TypeAlias = Callable[[list[Tensor]], Sequence[Tensor]]

_sequence = itertools.count()


class Node(ChainLink):
    """One call of a kernel or a routine, or one argument of the function."""

    __slots__ = ("back", "cotangents", "edges", "kernel", "order")

    def __init__(self, results: Sequence[Tensor], kernel: str = "") -> None:
        self.kernel = kernel
        self.edges: list[Edge] = self._holding([])
        self.back: Pullback | None = None
        """For a routine, in place of thunks: one call that gives the cotangent of each edge."""
        self.order = next(_sequence)
        self.cotangents = tuple([Tensor(_Unknown(result._value)) for result in results])
        """The cells that the thunks know as `dy`. They are filled for as long as the thunks run."""

    def pull(self, totals: list[Tensor | None], deliver: Callable[[Node, int, Any], None]) -> None:
        """From the cotangents of the results, hand on those of the inputs."""
        if self.back:
            found: Sequence[Any] = self.back(totals)
            for edge, cotangent in zip(self.edges, found, strict=True):
                if type(cotangent) is SparseRows:
                    deliver(edge.node, edge.position, cotangent)
                elif cotangent is not None:
                    deliver(edge.node, edge.position, _fit(cotangent, edge.shape, edge.dtype))
            return
        unknown = [cell._value for cell in self.cotangents]
        try:
            for cell, total in zip(self.cotangents, totals, strict=True):
                cell._value = (zeros_like(cell) if total is None else total)._value
            for thunk, node, position, shape, dtype, _ in self.edges:
                deliver(node, position, _fit(thunk(), shape, dtype))
        finally:
            for cell, placeholder in zip(self.cotangents, unknown, strict=True):
                cell._value = placeholder

    def pull_rows(self, totals: list[Any], deliver: Callable[[Node, int, Any], None]) -> None:
        """`pull`, where a cotangent may be rows. They pass through a copy or a cast, and any other kernel takes all."""
        edge = self.edges[0]
        if self.kernel in KEEP_ROWS and type(totals[0]) is SparseRows and totals[0].shape == edge.shape:
            deliver(edge.node, edge.position, totals[0].like(edge))
        else:
            self.pull(totals if self.back else list(map(densify, totals)), deliver)


class Edge(NamedTuple):
    """The way back to one input."""

    thunk: Any
    """Gives the input's cotangent. None where the node has `back`."""
    node: Node
    position: int
    shape: Shape
    dtype: DType
    backend: Backend


_edge = functools.partial(tuple.__new__, Edge)  # whose own constructor is written in Python


class Taped(Traced):
    __slots__ = ("node", "position")

    def __init__(self, tape: Tape, inner: Value, node: Node, position: int) -> None:
        self.shape, self.dtype, self.backend = inner.shape, inner.dtype, inner.backend
        self.data = self.on_device = None
        self.interpreter, self.inner, self.node, self.position = tape, inner, node, position

    def concrete(self) -> Concrete:
        if isinstance(self.interpreter, Transposing):
            message = "a gradient rule reads its cotangent, so it cannot be transposed to a tangent."
            raise invalid(TypeError, f"{message} Write it in ops, or use vjp or jacrev.", self.interpreter.name)
        return self.inner.concrete()


class Tape(Interpreter):
    def __init__(self, name: str) -> None:
        GRADIENTS.load_built_ins()
        resume_freeing()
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
        value = x._current()
        if type(value) is Taped and value.interpreter is self:
            value = value.inner
        if type(value) is Concrete:
            if value.storage.borrowed:
                return Tensor(value.alias()).copy()
            value.storage.kept = True
        return Tensor(value.alias())

    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        if not has_rule(name) and (decomposed := decompose(name, inputs, attrs)) is not NotImplemented:
            return decomposed
        inner, sources = self._opened(inputs)
        result: Any = ENGINE.run_kernel(name, inner, attrs)
        is_single = type(result) is not tuple
        if not (result._value.dtype.kind in "fc" if is_single else any(each.dtype.kind in "fc" for each in result)):
            return result

        node = Node((result,) if is_single else result, name)
        thunk_for = self._apply_rule(
            name, node.cotangents[0] if is_single else node.cotangents, result, {**inner, **attrs}
        )
        for key, item, source in sources:
            if thunk := thunk_for(key, item):
                node.edges.append(
                    _edge((thunk, source.node, source.position, source.shape, source.dtype, source.backend))
                )
        if not node.edges:
            return result
        if is_single:
            return Tensor(Taped(self, result._value.alias(), node, 0))
        return tuple(
            Tensor(Taped(self, each._value.alias(), node, i)) if each.dtype.kind in "fc" else each._snapshot()
            for i, each in enumerate(result)
        )

    def run_higher_order(self, primitive: HigherOrderPrimitive, xs: list[Tensor]) -> list[Tensor]:
        sources = list(map(self.taped, xs))
        wanted = [source is not None for source in sources]
        made, back = primitive.vjp(list(map(self.unwrap, xs)), wanted)
        check_not_overtaken(self, made)
        # A Python function in the routine may close over this tape's tensors. Its results then lead back to those too.
        enclosed = {i: source for i, y in enumerate(made) if (source := self.taped(y))}
        positions = list(enclosed)
        ys = list(map(self.unwrap, made))

        takes_sparse_rows = primitive.takes_sparse_rows

        def shared(dys: OptionalTensors) -> OptionalTensors:
            dys = dys if takes_sparse_rows else list(map(densify, dys))
            ended, self.ended = self.ended, False
            try:
                found = [*itertools.compress(back(dys), wanted), *(dys[i] for i in positions)]
            finally:
                self.ended = ended
            return list(map(self._unwrap_cotangent, found))

        node = Node(ys)
        node.back = shared
        for source in filter(None, [*sources, *enclosed.values()]):
            node.edges.append(Edge(None, source.node, source.position, source.shape, source.dtype, source.backend))
        return [
            Tensor(Taped(self, y._value, node, i)) if y.dtype.kind in "fc" and (reaches or i in enclosed) else y
            for i, (y, reaches) in enumerate(zip(ys, primitive.depends_on(wanted), strict=False))
        ]

    def _unwrap_cotangent(self, cotangent: Any) -> Any:
        if cotangent is None:
            return None
        return cotangent.map(self.unwrap) if type(cotangent) is SparseRows else self.unwrap(cotangent)

    def _opened(self, inputs: Inputs) -> tuple[dict[str, Any], list[tuple[str, int | None, Taped]]]:
        """The inputs unwrapped; and for those on this tape their key, their place in a list, and their Value."""
        inner: dict[str, Any] = {}
        sources: list[tuple[str, int | None, Taped]] = []
        for key, given in inputs.items():
            if isinstance(given, Tensor):
                if type(value := given._current()) is Taped and value.interpreter is self:
                    sources.append((key, None, value))
                    inner[key] = Tensor(kept := value.inner.alias())
                    if type(kept) is Concrete:
                        kept.storage.kept = True
                else:
                    inner[key] = self.unwrap(given)
            else:
                inner[key] = given if given is None else list(map(self.unwrap, given))
                sources += [(key, i, taped) for i, x in enumerate(given or ()) if (taped := self.taped(x))]
        return inner, sources

    def _apply_rule(
        self, name: str, dy: Any, y: Any, arguments: dict[str, Any]
    ) -> Callable[[str, int | None], Callable[[], Tensor] | None]:
        """Call the rule now, before `dy` is known, so that all but the needed thunks can be dropped."""
        if name not in GRADIENTS:
            return self._refusal(f"kernel {name} has no gradient. Add one with register_gradient")
        function = checked_rule(GRADIENTS[name])
        try:
            return functools.partial(_thunk, function(dy, y, **arguments))
        except _TooEarly:  # this rule computes outside its thunks, so all of it has to wait
            rule = functools.partial(function, dy, y, **arguments)
            return lambda key, item: lambda: (_thunk(rule(), key, item) or (lambda: _zero(arguments, key, item)))()

    def _refusal(self, message: str) -> Callable[[str, int | None], Callable[[], Tensor]]:
        """Thunks that raise, since it is no error unless a gradient is asked of them."""
        transform = self.name

        def refuse() -> NoReturn:
            raise invalid(NotImplementedError, f"{message}, or use tw.stop_gradient.", transform)

        return lambda key, item: refuse

    def backward(self, seeds: list[tuple[Taped, Any]], wanted: list[Taped | None], *, once: bool) -> list[Any]:
        """Carry cotangents from `seeds` back to `wanted`. With `once`, free the tape on the way.

        A cotangent whose shares are all `SparseRows` is that too.
        """
        totals: dict[int, list[Any]] = {}
        waiting: list[tuple[int, Node]] = []
        pull: Callable[..., None] = Node.pull
        plus = operator.add

        def add(node: Node, position: int, cotangent: Any) -> None:
            nonlocal pull, plus
            if isinstance(cotangent, Tensor):
                cotangent = Tensor(cotangent._current().alias())
            else:
                pull, plus = Node.pull_rows, add_cotangents
            if (own := totals.get(node.order)) is None:
                own = totals[node.order] = [None] * len(node.cotangents)
                if node.edges:
                    heapq.heappush(waiting, (-node.order, node))
            own[position] = cotangent if (before := own[position]) is None else plus(before, cotangent)

        for value, cotangent in seeds:
            add(value.node, value.position, cotangent)
        with self._going_back:
            while waiting:
                _, node = heapq.heappop(waiting)
                pull(node, totals.pop(node.order), add)
                if once:
                    node.edges.clear()
                    node.back, node.__del__ = None, bool  # the finalizer has nothing left to do
        return [totals.get(value.node.order, [None])[0] if value else None for value in wanted]


class Transposing(Tape):
    """Follows the cotangents of gradient rules. They are made up, so whatever is read from them is wrong."""


class Recording:
    """One run of a function on a tape of its own, which follows the inputs that are `wanted`."""

    def __init__(
        self, name: str, function: Flat, xs: Sequence[Tensor], wanted: Sequence[bool], kind: type[Tape] = Tape
    ) -> None:
        self._tape = tape = kind(name)
        # Fresh cells, since the function may write to its arguments.
        watched = [tape.watch(x) if flag else x._snapshot() for x, flag in zip(xs, wanted, strict=True)]
        self._inputs = list(map(tape.taped, watched))
        try:
            made = function(watched)
            self.outputs = list(map(tape.taped, made))
            """None for each result that does not depend on those inputs."""
            self.results = list(map(tape.unwrap, made))
        finally:
            tape.ended = True

    def pull_back(self, dys: OptionalTensors, *, once: bool = True, compact: bool = False) -> list[Tensor | None]:
        """With `compact`, the cotangent of a table that has only sparse lookups is `IndexedSlices`."""
        finish = SparseRows.to_slices if compact else SparseRows.to_dense
        return [finish(each) if type(each) is SparseRows else each for each in self.pull_back_rows(dys, once=once)]

    def pull_back_rows(self, dys: OptionalTensors, *, once: bool = True) -> list[Any]:
        """For the way back of a routine, which leaves `SparseRows` as they are."""
        seeds = [(y, dy) for y, dy in zip(self.outputs, dys, strict=True) if y and dy is not None]
        return self._tape.backward(seeds, self._inputs, once=once)


def check_not_overtaken(interpreter: Interpreter, results: list[Tensor]) -> None:
    latest = innermost_interpreter([y._current() for y in results])
    if latest and latest.level > interpreter.level:
        message = f"the function closes over a tensor of an inner {latest.name}, while an outer one follows its"
        raise invalid(TypeError, f"{message} arguments. Pass that tensor as an argument too.", "custom_vjp")


def has_rule(name: str) -> bool:
    if name in GRADIENTS:
        return True
    if name not in SIGNATURES:
        discovery.find_once(name, "gradient", lambda: name in GRADIENTS or name in DECOMPOSITIONS)
    return name in GRADIENTS


def present(sparse: OptionalTensors) -> list[Tensor]:
    return [each for each in sparse if each is not None]


def presence(sparse: OptionalTensors) -> tuple[bool, ...]:
    return tuple(each is not None for each in sparse)


def spread(tensors: Sequence[Tensor], places: Sequence[bool]) -> list[Tensor | None]:
    """The sparse list whose `present` and `presence` these are."""
    remaining = iter(tensors)
    return [next(remaining) if flag else None for flag in places]


def filled(sparse: OptionalTensors, likes: Sequence[Tensor]) -> list[Tensor]:
    return [zeros_like(like) if each is None else each for each, like in zip(sparse, likes, strict=True)]


def _thunk(thunks: dict[str, Any], key: str, item: int | None) -> Callable[[], Tensor] | None:
    thunk = thunks.get(key)
    if thunk is None or item is None:
        return thunk
    return (lambda: thunk()[item]) if callable(thunk) else thunk[item]


def _zero(arguments: dict[str, Any], key: str, item: int | None) -> Tensor:
    return zeros_like(arguments[key] if item is None else arguments[key][item])


def _fit(cotangent: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Undo the broadcasting and the promotion of an input."""
    if (value := cotangent._value).shape == shape and value.dtype is dtype:
        return cotangent
    if cotangent.shape != shape:
        attrs = {"axes": _stretched(shape, cotangent.shape), "dtype": accumulated(cotangent.dtype)}
        cotangent = reshaped(ENGINE.run_kernel(Sum, {"x": cotangent}, attrs), shape)
    return cast(real(cotangent) if cotangent.dtype.kind == "c" and dtype.kind != "c" else cotangent, dtype)


@functools.lru_cache(maxsize=1024)
def _stretched(shape: Shape, broadcast: Shape) -> tuple[int, ...]:
    check.broadcasts_to(shape, broadcast, "an input of a gradient rule")
    return tuple(stretched_axes(shape, broadcast))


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
        self.shape, self.dtype, self.backend = like.shape, like.dtype, like.backend
        self.data, self.on_device, self.interpreter = None, None, _WAITING

    def alias(self) -> NoReturn:
        raise _TooEarly

    concrete = alias
