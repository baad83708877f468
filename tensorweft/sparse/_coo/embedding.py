"""An embedding lookup whose gradient holds only the rows that were used."""

import math
from typing import Any

import numpy as np

from tensorweft.batching._shared import repeated
from tensorweft.engine.backends.graph import Graph, Var
from tensorweft.engine.backends.value import Value
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import HigherOrderPrimitive, OptionalTensors, Pullback
from tensorweft.kernel_names import StopGradient
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops.creation.basic import arange, zeros
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.bounds import position_dtype
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.ops.weights import embedding
from tensorweft.sparse._checks import as_integers
from tensorweft.sparse._coo.tensor import IndexedSlices, SparseTensor
from tensorweft.sparse._ragged.tensor import RaggedTensor
from tensorweft.transforms.autodiff.sparse_rows import SPARSE_LOOKUP, SparseRows

SparseRows.slices_class = IndexedSlices


def empty_slices(table: Tensor) -> IndexedSlices:
    """The gradient of a table in which nothing was looked up."""
    rows = zeros((0, table.shape[-1]), table.dtype, device=table.device)
    return IndexedSlices(rows, np.zeros(0, np.int32), table.shape, check=False)


def sparse_embedding(indices: Any, weight: Any, padding_idx: int | None) -> Any:
    """`nn.embedding` with ``sparse=True``. It is the ordinary lookup unless a transform is tracing `weight`."""
    if isinstance(indices, SparseTensor | IndexedSlices):
        indices = indices.to_dense()
    if not isinstance(weight, Tensor):
        return embedding(indices, weight, padding_idx)
    if isinstance(indices, RaggedTensor):
        gradient_rows = indices._flat_indices(len(weight))
        return indices._with_elements(_lookup(indices._flat_indices(0), gradient_rows, weight, padding_idx))
    return _lookup(indices, indices, weight, padding_idx)


def _lookup(indices: Any, gradient_rows: Any, weight: Tensor, padding_idx: int | None) -> Any:
    """`gradient_rows` equals `indices`, except that padding is past the table's end, and so gets no gradient."""
    if not (weight.dtype.kind in "fc" and weight._transform()):
        return embedding(indices, weight, padding_idx)
    rows = embedding(indices, ENGINE.run_kernel(StopGradient, {"x": weight}, {}), padding_idx)
    given, count = as_integers(gradient_rows, "indices").reshape(-1), len(weight)
    positions = given.astype("int32" if given.itemsize <= 4 and given.dtype != "uint32" else "int64")
    if padding_idx is not None:
        positions = positions + (positions == padding_idx % count) * count
    return _attach_to_table(rows, weight, positions)


def _attach_to_table(rows: Tensor, table: Tensor, positions: Any) -> Tensor:
    xs, on_host = ([rows, table, positions], None) if isinstance(positions, Tensor) else ([rows, table], positions)
    return SparseLookup(xs, on_host)(xs)[0]


class SparseLookup(HigherOrderPrimitive):
    """The identity on rows that were looked up with no gradient. Its pullback gives their table `SparseRows`.

    Its inputs are the rows, the table, and a vector of positions unless that is passed as `on_host`.
    """

    name = SPARSE_LOOKUP

    def __init__(self, xs: list[Tensor], on_host: Any) -> None:
        inputs = [Var(x.shape, x.dtype, x._value.backend) for x in xs]
        self.body, self._on_host = Graph(inputs, [], inputs[:1], {}), on_host

    def _positions(self, xs: list[Tensor]) -> Any:
        return xs[2] if self._on_host is None else self._on_host

    def _positions_on_device(self, xs: list[Tensor]) -> Tensor:
        positions = self._positions(xs)
        return convert_to_tensor(positions, "indices", dtype=positions.dtype, backend=xs[0]._value.backend)

    def results(self, xs: list[Tensor]) -> list[Value]:
        return [xs[0]._value]

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return [xs[0]._snapshot()]

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        positions, shape, others = self._positions(xs), xs[1].shape, [None] * len(xs[2:])

        def pullback(dys: Any) -> Any:
            return [None, SparseRows(shape, [(reshaped(dys[0], (len(positions), shape[-1])), positions)]), *others]

        return self(xs), pullback

    def jvp(self, xs: list[Tensor], tangents: OptionalTensors) -> tuple[list[Tensor], OptionalTensors]:
        if (table := tangents[1]) is None:
            return self(xs), [None]
        constant = ENGINE.run_kernel(StopGradient, {"x": table}, {})
        flat = reshaped(constant, (math.prod(table.shape[:-1]), table.shape[-1]))
        rows = reshaped(unchecked_take(flat, self._positions_on_device(xs)), xs[0].shape)
        return self(xs), [_attach_to_table(rows, table, self._positions(xs))]

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        rows, table, positions = xs[0] if batched[0] else repeated(xs[0], size), xs[1], self._positions_on_device(xs)
        if not any(batched[2:]):
            positions = repeated(positions, size)
        if batched[1]:
            count = math.prod(table.shape[1:-1])
            starts = arange(size, dtype=position_dtype(size * count), device=table.device)[:, None] * count
            positions = where(positions < count, positions + starts, size * count)
        return [_attach_to_table(rows, table, reshaped(positions, (positions.size,)))], [True]
