"""Steps that hold functions, such as a loop. Each carries its own rules, where a kernel has them in tables."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from tensorweft import kernel_names as names
from tensorweft.engine.backends.graph import Graph, Var
from tensorweft.engine.backends.value import Value
from tensorweft.engine.dispatch.run_kernel import innermost_interpreter
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE

OptionalTensors: TypeAlias = Sequence[Tensor | None]
"""Tangents or cotangents. None stands for zeros, and stays zero even where a slope is infinite."""
Pullback: TypeAlias = Callable[[OptionalTensors], OptionalTensors]

_FLAT = {names.Ceil, names.Floor, names.FloorDivide, names.Rint, names.StopGradient, names.Trunc}


class HigherOrderPrimitive(ABC):
    """A step from a flat list of tensors to another."""

    name: str
    graphs: Sequence[Graph] = ()
    body: Graph | None = None
    """A graph that the compiler may put in its place."""
    takes_sparse_rows = False
    """Whether its way back takes the `Rows` of sparse lookups as cotangents. Any may give them."""

    def __call__(self, xs: Sequence[Tensor]) -> list[Tensor]:
        interpreter = innermost_interpreter([x._current() for x in xs]) or TRACE.get()
        return interpreter.run_higher_order(self, list(xs)) if interpreter else self.run(list(xs))

    @property
    def has_effects(self) -> bool:
        """Whether it must run on every call, even if nobody needs its results."""
        return any(node.has_effects for graph in self.graphs for node in graph.nodes)

    def without_effects(self) -> HigherOrderPrimitive | None:
        """For running it a second time. None if nothing is left."""
        return self

    def results(self, xs: list[Tensor]) -> Sequence[Var | Value]:
        """For a trace: what has the shape, dtype and backend of each result."""
        raise NotImplementedError

    @abstractmethod
    def run(self, xs: list[Tensor]) -> list[Tensor]:
        """On plain tensors. Each result is a fresh cell."""

    def depends_on(self, followed: list[bool]) -> Iterable[bool]:
        """For each result, whether it may have a derivative in the inputs that are `followed`."""
        return itertools.repeat(any(followed))

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        """The results, and the way back from their cotangents to those of the inputs that are wanted."""
        ys = self(xs)
        return ys, lambda dys: self.pull_back(xs, ys, dys, wanted)

    def pull_back(
        self, xs: list[Tensor], ys: list[Tensor], dys: OptionalTensors, wanted: list[bool]
    ) -> OptionalTensors:
        """The way back, for a routine that keeps nothing but its inputs and results."""
        raise NotImplementedError

    def jvp(self, xs: list[Tensor], tangents: OptionalTensors) -> tuple[list[Tensor], OptionalTensors] | None:
        """The results and their tangents. None leaves that to the transpose of the way back."""
        return None

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        """The results for inputs of which some have an extra first axis, and which of the results have it."""
        raise NotImplementedError


def dependent_outputs(graph: Graph, followed: Sequence[bool]) -> list[bool]:
    """`HigherOrderPrimitive.depends_on` for a graph."""
    moving = set(itertools.compress(graph.inputs, followed))
    for node in graph.nodes:
        if node.kernel not in _FLAT and not moving.isdisjoint(node.operands):
            flags = (
                node.routine.depends_on([x in moving for x in node.operands])
                if node.routine
                else itertools.repeat(True)
            )
            moving.update(y for y in itertools.compress(node.results, flags) if y.dtype.kind in "fc")
    return [y in moving for y in graph.outputs]
