"""The cotangent of an embedding table that is read with ``sparse=True``: only the rows that were looked up.

The rows are neither sorted nor summed during the backward pass, so their number is known when tracing. `grad` turns
them into `IndexedSlices` at the end. Graphs and loops carry only tensors, so there they travel as two: values and
positions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine.backends.graph import Graph, Var
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops.elementwise import real
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import reshaped

SPARSE_LOOKUP = "SparseLookup"
"""The name of the higher-order primitive whose cotangent is `SparseRows`."""
KEEP_ROWS = frozenset({names.BroadcastTo, names.Cast, names.Fill, names.Reshape, names.Transfer})
"""The kernels that sparse rows pass through: their result is still the table, if it has the table's shape."""


class SparseRows:
    """A table of zeros of `shape`, plus each of the `parts`: a pair of rows and the positions to add them at.

    A position past the last row is padding, and adds nothing. Positions are a tensor, or a NumPy array if they came
    from the host. Under vmap `shape` may be that of a stack of tables, whose rows are numbered consecutively.
    """

    __slots__ = ("parts", "shape")

    slices_class: ClassVar[type]
    """`IndexedSlices`. The sparse lookup, which is the only source of rows, registers it here."""

    def __init__(self, shape: Shape, parts: Iterable[tuple[Tensor, Any]]) -> None:
        self.shape, self.parts = shape, tuple(parts)

    def map(self, function: Callable[[Tensor], Tensor]) -> SparseRows:
        return SparseRows(self.shape, ((function(values), positions) for values, positions in self.parts))

    def like(self, table: Any) -> SparseRows:
        """The same rows in the dtype and on the device of `table`, to pass back through a cast or a transfer."""

        def converted(values: Tensor) -> Tensor:
            values = cast(real(values) if values.dtype.kind == "c" != table.dtype.kind else values, table.dtype)
            return _on_backend(values, table.backend)

        return self.map(converted)

    def pair(self) -> tuple[Tensor, Tensor]:
        """The rows of all parts concatenated, and their positions."""
        values = _concatenated([values for values, _ in self.parts])
        return values, _concatenated([_on_backend(positions, values._value.backend) for _, positions in self.parts])

    def to_dense(self) -> Tensor:
        values, positions = self.pair()
        attrs = {"axis": 0, "size": math.prod(self.shape[:-1])}
        total = ENGINE.run_kernel(names.ScatterAdd, {"updates": values, "indices": positions}, attrs)
        return reshaped(total, self.shape)

    def to_slices(self) -> Any:
        if len(self.shape) != 2:
            message = f"the rows that sparse=True gives lie in one table, but vmap maps a stack of shape {self.shape}."
            raise invalid(TypeError, f"{message} Use sparse=False, or differentiate each table on its own.", "grad")
        values, positions = zip(*self.parts, strict=True)
        on_host = all(type(each) is np.ndarray for each in positions)  # then sorting them need not wait for a GPU
        rows, indices = (_concatenated(values), np.concatenate(positions)) if on_host else self.pair()
        return SparseRows.slices_class(rows, indices, self.shape, check=False)


def _concatenated(xs: Sequence[Tensor]) -> Tensor:
    return xs[0] if len(xs) == 1 else concatenate(xs)


def _on_backend(x: Any, backend: Any) -> Tensor:
    if not isinstance(x, Tensor):
        return convert_to_tensor(x, "indices", dtype=x.dtype, backend=backend)
    return x if x._value.backend is backend else x.to_device(backend.device)


def densify(cotangent: Any) -> Any:
    return cotangent.to_dense() if type(cotangent) is SparseRows else cotangent


def add_cotangents(a: Any, b: Any) -> Any:
    """The sum of two cotangents. It is sparse only if both are."""
    return SparseRows(a.shape, a.parts + b.parts) if type(a) is type(b) is SparseRows else densify(a) + densify(b)


Packing: TypeAlias = tuple[bool | Shape, ...]
"""For each packed cotangent: False if it is None, True if it is a tensor, and its table's shape if it is sparse."""


def pack_cotangents(cotangents: Sequence[Any]) -> tuple[list[Tensor], Packing]:
    """The cotangents as a flat list of tensors, and what `unpack_cotangents` needs to restore them."""
    tensors: list[Tensor] = []
    for each in cotangents:
        tensors += each.pair() if type(each) is SparseRows else [] if each is None else [each]
    return tensors, tuple(each.shape if type(each) is SparseRows else each is not None for each in cotangents)


def unpack_cotangents(tensors: Sequence[Tensor], packing: Packing) -> list[Any]:
    take = iter(tensors).__next__
    return [
        SparseRows(kind, [(take(), take())]) if isinstance(kind, tuple) else take() if kind else None
        for kind in packing
    ]


def has_sparse_lookups(graphs: Iterable[Graph]) -> bool:
    primitives = [node.routine for graph in graphs for node in graph.nodes if node.routine]
    return any(each.name == SPARSE_LOOKUP or has_sparse_lookups(each.graphs) for each in primitives)


def forwarded_inputs(graph: Graph) -> dict[Var, set[int]]:
    """Find the Vars that are just an input of the graph, perhaps copied or cast.

    Each maps to the positions of the inputs that it may be. There can be several, as when a branch chooses one.
    """
    found = {var: {i} for i, var in enumerate(graph.inputs)}
    for node in graph.nodes:
        sources: list[list[Var | None]] = []
        if node.kernel in KEEP_ROWS:
            sources = [[node.operands[0]]]
        elif node.routine and node.routine.graphs:
            sources = [[] for _ in node.results]
            for inner in node.routine.graphs:
                inner_sources, operands = (
                    forwarded_inputs(inner),
                    node.operands[len(node.operands) - len(inner.inputs) :],
                )
                for those, var in zip(sources, inner.outputs, strict=True):
                    those += [operands[i] for i in inner_sources[var]] if var in inner_sources else [None]
        for result, those in zip(node.results, sources, strict=False):
            if all(var in found and var.shape == result.shape for var in those):
                found[result] = set().union(*(found[var] for var in those if var))
    return found
