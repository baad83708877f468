"""A pure computation as plain data: what a trace records, and what a backend may compile."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tracing.interpreter import map_tensors
from tensorweft.kernel_names import Assert

if TYPE_CHECKING:
    from tensorweft.engine.backends.protocol import Backend
    from tensorweft.engine.tracing.higher_order import HigherOrderPrimitive


class Var:
    """One array of a graph. It equals only itself."""

    __slots__ = ("backend", "dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType, backend: Backend) -> None:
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
    routine: HigherOrderPrimitive | None = None
    """What runs in place of a kernel. A backend never sees one."""

    @property
    def has_effects(self) -> bool:
        """Whether it must run on every call, even if nobody needs its results."""
        return self.routine.has_effects if self.routine else self.kernel == Assert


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
        self._derived: dict[Any, Any] = {}  # what transforms have made of it

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        names: dict[Any, str] = {var: f"%{i}" for i, var in enumerate(self.inputs)}
        names |= {var: str(array) for var, array in self.constants.items() if not var.shape}

        def declared(variables: Iterable[Var]) -> str:
            return ", ".join(f"{names.setdefault(var, f'%{len(names)}')}: {var}" for var in variables)

        yield f"graph({declared(self.inputs)}):"
        for var, array in self.constants.items():
            if var.shape:
                yield f"  {declared([var])} = {brief(array.ravel()[:20].tolist())}"
        for node in self.nodes:
            given = {**map_tensors(names.__getitem__, node.inputs), **node.attrs}
            arguments = ", ".join(f"{key}={str(each).replace(chr(39), '')}" for key, each in given.items())
            yield f"  {declared(node.results) or '_'} = {node.scope}{node.kernel}({arguments})"
            for graph in node.routine.graphs if node.routine else ():
                yield from (f"    {line}" for line in graph._lines())
        yield f"  return {', '.join(names[var] for var in self.outputs)}"
