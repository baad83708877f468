"""Reductions and products over rows that are sorted by segment id. Sparse and ragged tensors are built on them.

Nothing here checks its arguments. Ids are sorted and not negative, and rows whose id is `size` or more are skipped.
"""

import math
from collections.abc import Callable

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.promotion import accumulated, working_dtype
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Add, ArgSort, ScatterAdd, SegmentReduce, SparseMatMul, Take
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange, full
from tensorweft.ops.elementwise import where
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.ops.sorting.searching import search

_NARROW = 4  # up to this width, adding each product into its row is quicker than sorting them


def rows_at(x: Tensor, positions: Tensor) -> Tensor:
    """The rows of `x` at `positions`. A position past the end gives zeros."""
    return ENGINE.run_kernel(Take, {"x": x, "indices": positions}, {"axis": 0})


def added_at(rows: Tensor, positions: Tensor, size: int) -> Tensor:
    """`size` rows of zeros, with `rows` added at `positions`, in any order. A position past the end adds nothing."""
    return ENGINE.run_kernel(ScatterAdd, {"updates": rows, "indices": positions}, {"axis": 0, "size": size})


def by_row(flags: Tensor, x: Tensor) -> Tensor:
    """A vector, shaped to broadcast along the first axis of `x`."""
    return reshaped(flags, (len(flags), *[1] * (x.ndim - 1)))


def order_of(keys: Tensor, top: int) -> Tensor:
    """A stable argsort of keys from 0 to `top`.

    They are narrowed first, since a radix sort's passes depend on the dtype.
    """
    narrow = (each for each in (dtypes.uint8, dtypes.uint16) if top < 256**each.itemsize)
    dtype = next((each for each in narrow if each in keys._value.backend.dtypes), keys.dtype)
    return ENGINE.run_kernel(ArgSort, {"x": cast(keys, dtype)}, {"descending": False})


def widened(x: Tensor) -> Tensor:
    return cast(x, working_dtype(x.dtype) if x.dtype.kind == "f" else accumulated(x.dtype))


def _matrix(x: Tensor) -> Tensor:
    return widened(reshaped(x, (len(x), math.prod(x.shape[1:]))))


def reduce_segments(x: Tensor, segments: Tensor, size: int, combiner: str = Add) -> Tensor:
    """Reduce each segment to one row, in 32 bits or more. An empty segment gives the combiner's identity."""
    attrs = {"size": size, "combiner": combiner}
    totals = ENGINE.run_kernel(SegmentReduce, {"x": _matrix(x), "segments": segments}, attrs)
    return reshaped(totals, (size, *x.shape[1:]))


def fold_segments(x: Tensor, segments: Tensor, size: int, combine: Callable[..., Tensor], identity: float) -> Tensor:
    """`reduce_segments` for any function `combine`.

    Each round doubles the number of rows that a partial result covers.
    """
    for covered in (2**number for number in range(max(len(x) - 1, 0).bit_length())):
        joins = by_row(segments[covered:] == segments[:-covered], x)
        x = concatenate([where(joins, combine(x[:-covered], x[covered:]), x[:-covered]), x[-covered:]])
    numbers = arange(size, dtype=segments.dtype, device=x.device)
    firsts = search(segments, numbers, "left")
    exists = (firsts < len(x)) & (rows_at(segments, firsts) == numbers)
    return where(by_row(exists, x), rows_at(x, firsts), full((), identity, x.dtype, device=x.device))


def sparse_product(values: Tensor, rows: Tensor, columns: Tensor, b: Tensor, size: int) -> Tensor:
    """The sparse matrix with these entries and `size` rows, times the matrix `b`. `rows` must be sorted."""
    inputs = {"values": widened(values), "rows": rows, "columns": columns, "b": widened(b)}
    return ENGINE.run_kernel(SparseMatMul, inputs, {"size": size})


def unordered_product(values: Tensor, rows: Tensor, columns: Tensor, b: Tensor, size: int) -> Tensor:
    """`sparse_product` for entries in any order, such as those of a transpose."""
    if b.shape[1] <= _NARROW:
        return added_at(widened(values)[:, None] * widened(rows_at(b, columns)), rows, size)
    order = order_of(rows := rows.clip(None, size), size)
    return sparse_product(rows_at(values, order), rows_at(rows, order), rows_at(columns, order), b, size)
