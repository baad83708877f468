"""Reverse-mode differentiation: a tape records kernel calls, and then runs their pullbacks in reverse order.

Values point to the nodes that made them, and nodes to earlier nodes, never the other way. So there is no reference
cycle, and a part of the computation that nothing uses is freed at once.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from tensorweft.engine import discovery
from tensorweft.engine.backends.protocol import Backend, Device
from tensorweft.engine.backends.value import Concrete, Value
from tensorweft.engine.dispatch.execute import decompose
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.promotion import accumulated
from tensorweft.engine.registry import DECOMPOSITIONS, GRADIENTS
from tensorweft.engine.shapes import Shape, stretched_axes
from tensorweft.engine.tensor import RunningTransform, Tensor, Traced
from tensorweft.engine.tracing.chains import ChainLink, resume_freeing
from tensorweft.engine.tracing.interpreter import (
    Attrs,
    HigherOrderPrimitive,
    Inputs,
    Interpreter,
    OptionalTensors,
    innermost_interpreter,
)
from tensorweft.kernel_names import SIGNATURES, Assign, Fill, Scatter, Slice, Sum
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import zeros, zeros_like
from tensorweft.ops.elementwise import real
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.transforms.autodiff.rules import BackwardStep, InputPath, apply_rule, run_forward
from tensorweft.transforms.autodiff.sparse_rows import KEEP_ROWS, SparseRows, add_cotangents, densify

ListFunction: TypeAlias = Callable[[list[Tensor]], Sequence[Tensor]]

_sequence = itertools.count()
_WRITES = frozenset({Assign, Scatter})


class TapeNode(ChainLink):
    """One call of a kernel or a higher-order primitive, or one argument of the differentiated function."""

    __slots__ = ("count", "edges", "kernel", "order", "shared", "specs")

    def __init__(self, count: int = 1, kernel: str = "") -> None:
        self.count = count
        """The number of results."""
        self.kernel = kernel
        """Empty for a higher-order primitive or an argument."""
        self.edges: list[Edge] = self._holding([])
        self.order = next(_sequence)
        self.shared: BackwardStep | None = None
        """Work that the edges share. It gets the results' cotangents, and their pullbacks get what it returns."""
        self.specs: list[tuple[Shape, DType, Device]] | None = None
        """The results of a kernel that returns a tuple, for making the zeros that stand for missing cotangents."""

    def pull(self, totals: list[Any], deliver: Callable[[TapeNode, int, Any], None]) -> None:
        """From the cotangents of the results, compute those of the inputs and pass them to `deliver`."""
        given: Any = totals[0] if self.kernel else totals
        if self.specs:
            pairs = zip(totals, self.specs, strict=True)
            given = tuple(
                zeros(shape, dtype, device=device) if dy is None else dy for dy, (shape, dtype, device) in pairs
            )
        if self.shared:
            given = self.shared(given)
        for pullback, node, position, shape, dtype, _ in self.edges:
            if (cotangent := pullback(given)) is not None:
                cotangent = _fit(cotangent, shape, dtype) if isinstance(cotangent, Tensor) else cotangent
                deliver(node, position, cotangent)
                del cotangent  # before the next one is computed

    def pull_rows(self, totals: list[Any], deliver: Callable[[TapeNode, int, Any], None]) -> None:
        """`pull`, where cotangents may be `SparseRows`. They pass through a copy or a cast, and else become dense."""
        edge = self.edges[0]
        if self.kernel in KEEP_ROWS and type(totals[0]) is SparseRows and totals[0].shape == edge.shape:
            deliver(edge.node, edge.position, totals[0].like(edge))
        else:
            self.pull(list(map(densify, totals)) if self.kernel else totals, deliver)


class Edge(NamedTuple):
    """Leads from a node to one of its inputs, which is result number `position` of `node`."""

    pullback: BackwardStep
    """Gives the input's cotangent, or None for zeros."""
    node: TapeNode
    position: int
    shape: Shape
    dtype: DType
    backend: Backend


_edge = functools.partial(tuple.__new__, Edge)  # faster than Edge's constructor, which is written in Python


class Taped(Traced):
    """A Value on a tape: result number `position` of `node`."""

    __slots__ = ("node", "position")

    def __init__(self, tape: RunningTransform, inner: Value, node: TapeNode, position: int) -> None:
        self.shape, self.dtype, self.backend = inner.shape, inner.dtype, inner.backend
        self.data = self.on_device = None
        self.interpreter, self.inner, self.node, self.position = tape, inner, node, position

    def alias(self) -> Taped:
        return Taped(self.interpreter, self.inner.alias(), self.node, self.position)

    def concrete(self) -> Concrete:
        if isinstance(self.interpreter, Transposing):
            message = "a gradient rule reads its cotangent, so it cannot be transposed to a tangent."
            raise invalid(TypeError, f"{message} Write it in ops, or use vjp or jacrev.", self.interpreter.name)
        return self.inner.concrete()


class Tape(Interpreter):
    """The interpreter of reverse mode."""

    def __init__(self, name: str) -> None:
        GRADIENTS.load_built_ins()
        resume_freeing()
        super().__init__(name)
        self._backward_lock = threading.RLock()  # a backward pass sets `ended`, and the `dy` of thunks, for a while

    def watch(self, x: Tensor) -> Tensor:
        """A new tensor with the elements of `x`, which this tape follows."""
        return Tensor(Taped(self, self.unwrap(x)._value, TapeNode(), 0))

    def taped(self, x: Tensor) -> Taped | None:
        """The Value of `x`, if this tape follows it."""
        value = x._current()
        return value if isinstance(value, Taped) and value.interpreter is self else None

    def unwrap(self, x: Tensor) -> Tensor:
        """`x` as the next interpreter sees it, in a new tensor that nobody writes to."""
        value = x._current()
        if type(value) is Taped and value.interpreter is self:
            value = value.inner
        if type(value) is Concrete:
            if value.storage.borrowed:
                return Tensor(value.alias()).copy()
            value.storage.kept = True
        return Tensor(value.alias())

    def run_donating(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        """A write to part of a tensor runs in place, since its rule keeps nothing of that tensor."""
        return self.run_kernel(name, inputs, attrs, name in _WRITES and not GRADIENTS[name].from_plugin)

    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs, donate: bool = False) -> Any:
        if not has_rule(name) and (decomposed := decompose(name, inputs, attrs)) is not NotImplemented:
            return decomposed
        inner, places, sources = self._unwrap_inputs(inputs)
        rule = GRADIENTS.get(name)
        result: Any
        for_rule: Any
        if rule and (forward := rule.options.forward):
            result, _ = for_rule = run_forward(rule, forward, inner, attrs)
        else:
            if donate := donate and places[:1] == [("x", None)]:
                inner["x"] = Tensor(sources[0].inner)
            result = for_rule = ENGINE.run_kernel(name, inner, attrs, donate=donate)
            if name == Slice and sources[0].node.kernel in _WRITES and 4 * result.size <= inner["x"].size:
                # If a rule kept a view of a tensor that is being filled, the next write would have to copy all of it.
                result = for_rule = ENGINE.run_kernel(Fill, {"x": result}, {"shape": result.shape})
        is_single = type(result) is not tuple
        if not (result._value.dtype.kind in "fc" if is_single else any(each.dtype.kind in "fc" for each in result)):
            return result

        node = TapeNode(1 if is_single else len(result), name)
        if not is_single:
            node.specs = [(each.shape, each.dtype, each.device) for each in result]
        if rule:
            node.shared, pullbacks = apply_rule(rule, for_rule, {**inner, **attrs}, places)
        else:  # which is an error only if the backward pass gets here
            pullbacks = [functools.partial(_refuse, name, self.name)] * len(places)
        for pullback, x in zip(pullbacks, sources, strict=True):
            if pullback:
                node.edges.append(_edge((pullback, x.node, x.position, x.shape, x.dtype, x.backend)))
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
        made, pullback = primitive.vjp(list(map(self.unwrap, xs)), wanted)
        check_not_overtaken(self, made)
        # A Python function in the primitive may close over this tape's tensors. Its results then depend on those too.
        enclosed = {i: source for i, y in enumerate(made) if (source := self.taped(y))}
        positions = list(enclosed)
        ys = list(map(self.unwrap, made))

        takes_sparse_rows = primitive.takes_sparse_rows

        def shared(dys: OptionalTensors) -> OptionalTensors:
            dys = dys if takes_sparse_rows else list(map(densify, dys))
            ended, self.ended = self.ended, False
            try:
                found = [*itertools.compress(pullback(dys), wanted), *(dys[i] for i in positions)]
            finally:
                self.ended = ended
            return list(map(self._unwrap_cotangent, found))

        node = TapeNode(len(ys))
        node.shared = shared
        for i, x in enumerate(filter(None, [*sources, *enclosed.values()])):
            node.edges.append(Edge(operator.itemgetter(i), x.node, x.position, x.shape, x.dtype, x.backend))
        return [
            Tensor(Taped(self, y._value, node, i)) if y.dtype.kind in "fc" and (depends or i in enclosed) else y
            for i, (y, depends) in enumerate(zip(ys, primitive.depends_on(wanted), strict=False))
        ]

    def _unwrap_cotangent(self, cotangent: Any) -> Any:
        if cotangent is None:
            return None
        return cotangent.map(self.unwrap) if type(cotangent) is SparseRows else self.unwrap(cotangent)

    def _unwrap_inputs(self, inputs: Inputs) -> tuple[dict[str, Any], list[InputPath], list[Taped]]:
        """The inputs unwrapped, and the place and the Value of each one that this tape follows."""
        inner: dict[str, Any] = {}
        places: list[InputPath] = []
        sources: list[Taped] = []
        for key, given in inputs.items():
            if isinstance(given, Tensor):
                if type(value := given._current()) is Taped and value.interpreter is self:
                    places.append((key, None))
                    sources.append(value)
                    inner[key] = Tensor(kept := value.inner.alias())
                    if type(kept) is Concrete:
                        kept.storage.kept = True
                else:
                    inner[key] = self.unwrap(given)
            else:
                inner[key] = given if given is None else list(map(self.unwrap, given))
                for i, x in enumerate(given or ()):
                    if taped := self.taped(x):
                        places.append((key, i))
                        sources.append(taped)
        return inner, places, sources

    def backward(self, seeds: list[tuple[Taped, Any]], wanted: list[Taped | None], *, once: bool) -> list[Any]:
        """The cotangents of `wanted`, given those of the Values in `seeds`. With `once`, free the tape on the way.

        A cotangent to which only `SparseRows` contribute is `SparseRows` too.
        """
        totals: dict[int, list[Any]] = {}
        waiting: list[tuple[int, TapeNode]] = []
        pull: Callable[..., None] = TapeNode.pull
        plus = operator.add

        def add(node: TapeNode, position: int, cotangent: Any) -> None:
            nonlocal pull, plus
            if isinstance(cotangent, Tensor):
                cotangent = Tensor(cotangent._current().alias())
            elif type(cotangent) is SparseRows:
                pull, plus = TapeNode.pull_rows, add_cotangents
            if (own := totals.get(node.order)) is None:
                own = totals[node.order] = [None] * node.count
                if node.edges:
                    heapq.heappush(waiting, (-node.order, node))
            before = own[position]
            if type(cotangent) is Tensor or type(cotangent) is SparseRows:
                own[position] = cotangent if before is None else plus(before, cotangent)
            else:  # a `Part`
                own[position] = cotangent.whole() if before is None else cotangent.added_to(densify(before))

        for value, cotangent in seeds:
            add(value.node, value.position, cotangent)
        with self._backward_lock:
            while waiting:
                _, node = heapq.heappop(waiting)
                pull(node, totals.pop(node.order), add)
                if once:
                    node.edges.clear()
                    node.shared, node.__del__ = None, bool  # the finalizer has no work left; `bool` is a no-op in C
        return [totals.get(value.node.order, [None])[0] if value else None for value in wanted]


class Transposing(Tape):
    """A tape on which jvp transposes a backward pass. The cotangents that it follows are dummies, not to be read."""


class Recording:
    """One run of a function on a tape of its own, which follows the inputs that are `wanted`."""

    def __init__(
        self, name: str, function: ListFunction, xs: Sequence[Tensor], wanted: Sequence[bool], kind: type[Tape] = Tape
    ) -> None:
        self._tape = tape = kind(name)
        # New tensors, since the function may write to its arguments.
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
        """The inputs' cotangents. With `compact`, that of a table which had only sparse lookups is `IndexedSlices`."""
        finish = SparseRows.to_slices if compact else SparseRows.to_dense
        return [finish(each) if type(each) is SparseRows else each for each in self.pull_back_rows(dys, once=once)]

    def pull_back_rows(self, dys: OptionalTensors, *, once: bool = True, totals: OptionalTensors = ()) -> list[Any]:
        """`pull_back` that leaves `SparseRows` as they are, for the pullback of a higher-order primitive.

        The cotangents are added to `totals`, if those are given.
        """
        pairs = *zip(self._inputs, totals, strict=False), *zip(self.outputs, dys, strict=True)
        seeds = [(y, dy) for y, dy in pairs if y and dy is not None]
        return self._tape.backward(seeds, self._inputs, once=once)


def check_not_overtaken(interpreter: Interpreter, results: list[Tensor]) -> None:
    """Raise if a transform that started after `interpreter` follows one of a higher-order primitive's `results`."""
    latest = innermost_interpreter([y._current() for y in results])
    if latest and latest.level > interpreter.level:
        message = f"the function closes over a tensor of an inner {latest.name}, while an outer one follows its"
        raise invalid(TypeError, f"{message} arguments. Pass that tensor as an argument too.", "custom_vjp")


def has_rule(name: str) -> bool:
    """Whether a kernel has a gradient rule, once the plugins that may have one are loaded."""
    if name in GRADIENTS:
        return True
    if name not in SIGNATURES:
        discovery.find_once(name, "gradient", lambda: name in GRADIENTS or name in DECOMPOSITIONS)
    return name in GRADIENTS


def present(optional: OptionalTensors) -> list[Tensor]:
    """The tensors, without the Nones."""
    return [each for each in optional if each is not None]


def presence(optional: OptionalTensors) -> tuple[bool, ...]:
    """For each entry, whether it is a tensor."""
    return tuple(each is not None for each in optional)


def spread(tensors: Sequence[Tensor], places: Sequence[bool]) -> list[Tensor | None]:
    """The inverse of `present` and `presence`: `tensors` where `places` is true, and None elsewhere."""
    remaining = iter(tensors)
    return [next(remaining) if flag else None for flag in places]


def filled(optional: OptionalTensors, likes: Sequence[Tensor]) -> list[Tensor]:
    """The tensors, with zeros like the matching one of `likes` for each None."""
    return [zeros_like(like) if each is None else each for each, like in zip(optional, likes, strict=True)]


def _refuse(kernel: str, transform: str, dy: object) -> NoReturn:
    message = f"kernel {kernel} has no gradient. Add one with register_gradient, or use tw.stop_gradient."
    raise invalid(NotImplementedError, message, transform)


def _fit(cotangent: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Sum and cast a cotangent to the shape and dtype of its input, which was broadcast and promoted."""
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
