"""Steps that hold functions, such as a loop. Each carries its own rules, where a kernel has them in tables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tensorweft.engine.core import latest_interpreter
from tensorweft.engine.graph import Graph, Var
from tensorweft.engine.interpreter import TRACE
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.value import Value


class Routine(ABC):
    """A step from a flat list of tensors to another."""

    name: str
    graphs: Sequence[Graph] = ()
    body: Graph | None = None
    """A graph that the compiler may put in its place."""

    def __call__(self, xs: Sequence[Tensor]) -> list[Tensor]:
        interpreter = latest_interpreter([x._current() for x in xs]) or TRACE.get()
        return interpreter.run_routine(self, list(xs)) if interpreter else self.run(list(xs))

    @property
    def has_effects(self) -> bool:
        """Whether it must run on every call, even if nobody needs its results."""
        return any(node.routine and node.routine.has_effects for graph in self.graphs for node in graph.nodes)

    def without_effects(self) -> Routine | None:
        """For running it a second time. None if nothing is left."""
        return self

    @abstractmethod
    def results(self, xs: list[Tensor]) -> Sequence[Var | Value]:
        """What has the shape, dtype and backend of each result."""

    @abstractmethod
    def run(self, xs: list[Tensor]) -> list[Tensor]:
        """On plain tensors. Each result is a fresh cell."""

    @abstractmethod
    def pull_back(
        self, xs: list[Tensor], ys: list[Tensor], dys: list[Tensor], wanted: list[bool]
    ) -> Sequence[Tensor | None]:
        """A cotangent for each input that is wanted. None stands for zeros."""

    @abstractmethod
    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        """The results for inputs of which some have an extra first axis, and which of the results have it."""
