"""A pure computation as plain data: what a trace records, and what a backend may compile."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tensorweft import kernel_names as names
from tensorweft.engine.arguments import map_tensors
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief
from tensorweft.engine.shapes import Shape

_NO_DERIVATIVE = {names.Ceil, names.Floor, names.FloorDivide, names.Rint, names.StopGradient, names.Trunc}


class BackendLike(Protocol):
    """What this module knows of a `Backend`, which depends on it."""

    name: str
    dtypes: frozenset[DType]


class Var:
    """One array of a graph. It equals only itself."""

    __slots__ = ("backend", "dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType, backend: BackendLike) -> None:
        self.shape, self.dtype, self.backend = shape, dtype, backend

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Node(NamedTuple):
    """One kernel call. An input is a Var, a list of them or None."""

    kernel: str
    inputs: Mapping[str, Any]
    attrs: Mapping[str, Any]
    operands: tuple[Var, ...]
    """The Vars among the inputs, in order."""
    results: tuple[Var, ...]
    several: bool = False
    """Whether the kernel returns a tuple."""
    scope: str = ""
    """The name scopes that were opened inside the traced function."""
    donates: bool = False
    """Whether the result takes the place of the first operand, as in ``x += 1``."""
    routine: HigherOrderBase | None = None
    """The higher-order primitive that this node runs, if it is no kernel call. A backend never sees such a node."""

    @property
    def has_effects(self) -> bool:
        """Whether it must run on every call, even if nobody needs its results."""
        return self.routine.has_effects if self.routine else self.kernel == names.Assert


class Graph:
    """Nodes in the order in which they run. A Var is an input, a constant or the result of one node."""

    def __init__(
        self,
        inputs: Sequence[Var],
        nodes: Sequence[Node],
        outputs: Sequence[Var],
        constants: Mapping[Var, NDArray[Any]],
    ) -> None:
        self.inputs, self.nodes, self.outputs, self.constants = inputs, nodes, outputs, constants
        self._derived: dict[Any, Any] = {}  # a cache of what transforms have derived from it

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        labels: dict[Any, str] = {var: f"%{i}" for i, var in enumerate(self.inputs)}
        labels |= {var: str(array) for var, array in self.constants.items() if not var.shape}

        def declared(variables: Iterable[Var]) -> str:
            return ", ".join(f"{labels.setdefault(var, f'%{len(labels)}')}: {var}" for var in variables)

        yield f"graph({declared(self.inputs)}):"
        for var, array in self.constants.items():
            if var.shape:
                yield f"  {declared([var])} = {brief(array.ravel()[:20].tolist())}"
        for node in self.nodes:
            given = {**map_tensors(labels.__getitem__, node.inputs), **node.attrs}
            arguments = ", ".join(f"{key}={str(each).replace(chr(39), '')}" for key, each in given.items())
            yield f"  {declared(node.results) or '_'} = {node.scope}{node.kernel}({arguments})"
            for graph in node.routine.graphs if node.routine else ():
                yield from (f"    {line}" for line in graph._lines())
        yield f"  return {', '.join(labels[var] for var in self.outputs)}"


class HigherOrderBase:
    """What a graph knows of a `HigherOrderPrimitive`: all that can be told without tensors."""

    name: str
    graphs: Sequence[Graph] = ()
    """The graphs that it holds, such as the branches of a `cond`."""
    body: Graph | None = None
    """A graph that the compiler may inline in its place."""

    @property
    def has_effects(self) -> bool:
        """Whether it must run on every call, even if nobody needs its results."""
        return any(node.has_effects for graph in self.graphs for node in graph.nodes)

    def without_effects(self) -> HigherOrderBase | None:
        """The same computation without its side effects, for running it a second time. None if nothing is left."""
        return self

    def depends_on(self, followed: list[bool]) -> Iterable[bool]:
        """For each result, whether it may have a derivative with respect to the inputs marked in `followed`."""
        return itertools.repeat(any(followed))


def dependent_outputs(graph: Graph, followed: Sequence[bool]) -> list[bool]:
    """For each output, whether it may have a derivative with respect to the inputs marked in `followed`."""
    dependent = set(itertools.compress(graph.inputs, followed))
    for node in graph.nodes:
        if node.kernel not in _NO_DERIVATIVE and not dependent.isdisjoint(node.operands):
            operands = [x in dependent for x in node.operands]
            flags = node.routine.depends_on(operands) if node.routine else itertools.repeat(True)
            dependent.update(y for y in itertools.compress(node.results, flags) if y.dtype.kind in "fc")
    return [y in dependent for y in graph.outputs]
