"""Matrix products with a sparse or ragged operand. A batch is treated as one block-diagonal matrix."""

import math
from collections.abc import Sequence
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast, common_operands, convert_to_tensor, shape_of
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.elementwise import where
from tensorweft.ops.linalg.products import dot, matmul
from tensorweft.ops.manipulation.reshaping import moveaxis, reshaped, transpose
from tensorweft.ops.segments.sorted_segments import rows_at, sparse_product, unordered_product, widened
from tensorweft.ops.sorting.searching import search
from tensorweft.ops.weights import QuantizedWeight, linear
from tensorweft.sparse._capacity import concat_ranges
from tensorweft.sparse._coo.coordinates import coalesce, mark_padding, ravel_coords, sort_keys
from tensorweft.sparse._coo.manipulation import broadcast_entries, with_shape
from tensorweft.sparse._coo.tensor import SparseTensor
from tensorweft.sparse._dispatch import Op, infer_spec, is_composite, meta_like, no_rule, rule
from tensorweft.sparse._ragged.tensor import RaggedTensor


def _reshaped(x: Any, shape: Shape) -> Any:
    return x if x.shape == shape else with_shape(x, shape) if is_composite(x) else reshaped(x, shape)


@rule(SparseTensor, matmul)
def _matmul(function: Op, a: Any, b: Any, /) -> Any:
    promoted = common_operands({"a": a.values if is_composite(a) else a, "b": b.values if is_composite(b) else b})
    a, b = (x._with_values(new) if is_composite(x) else new for x, new in zip((a, b), promoted.values(), strict=True))
    shape, dtype = infer_spec(function, meta_like(a), meta_like(b))
    rank = max(a.ndim, b.ndim, 2)
    b_shape = b.shape if b.ndim > 1 else (*b.shape, 1)
    a, b = _reshaped(a, (1,) * (rank - a.ndim) + a.shape), _reshaped(b, (1,) * (rank - len(b_shape)) + b_shape)
    if is_composite(a) and is_composite(b):
        product = _sparse_times_sparse(a, b)
        return _reshaped(product._with_values(cast(product.values, dtype)), shape)
    dense = _sparse_times_dense(a, b, False) if is_composite(a) else _sparse_times_dense(b, a.mT, True).mT
    return reshaped(cast(dense, dtype), shape)


def _positions(x: SparseTensor, axes: Sequence[int]) -> Tensor:
    return ravel_coords([x._coords[axis] for axis in axes], [x.shape[axis] for axis in axes])


def _sparse_times_dense(x: SparseTensor, dense: Tensor, transposed: bool) -> Tensor:
    """``x @ dense``, or ``x.mT @ dense``. Batch axes that only `dense` has are folded into its columns."""
    last = x.ndim - 1
    row, inner = (last, last - 1) if transposed else (last - 1, last)
    batch = range(last - 1)
    dense_only = [axis for axis in batch if x.shape[axis] == 1]
    others = [axis for axis in batch if axis not in dense_only]
    shared = [axis for axis in others if dense.shape[axis] != 1]
    order = *others, last - 1, *dense_only, last
    row_shape = [x.shape[axis] for axis in (*others, row)]
    column_shape = [dense.shape[axis] for axis in (*dense_only, last)]
    size, k = math.prod(row_shape), math.prod(x.shape[axis] for axis in (*shared, inner))
    if size >= 2**31:
        raise invalid(
            MemoryError, f"the dense result has fewer than 2**31 rows, but would have {size:,}. Work in parts."
        )
    if not (x.size and dense.size):
        product = zeros((size, math.prod(column_shape)), widened(x.values).dtype, device=x.device)
    else:
        matrix = reshaped(transpose(dense, order), (k, math.prod(column_shape)))
        rows, columns = _positions(x, (*others, row)), _positions(x, (*shared, inner))
        product = (unordered_product if transposed else sparse_product)(x.values, rows, columns, matrix, size)
    return moveaxis(reshaped(product, (*row_shape, *column_shape)), range(x.ndim), order)


def _sparse_times_sparse(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """Multiply each entry (i, k) of `a` by row k of `b`, and coalesce the products."""
    batch = [other if one == 1 else one for one, other in zip(a.shape[:-2], b.shape[:-2], strict=True)]
    a, shape = broadcast_entries(a, (*batch, *a.shape[-2:])), (*batch, a.shape[-2], b.shape[-1])
    sought = [each * (length != 1) for each, length in zip(a._coords, b.shape[:-2], strict=False)]
    rows, keys = sort_keys(b.shape[:-1], b._coords[:-1], [*sought, a._coords[-1]])
    starts = search(rows, keys, "left")
    lengths = where(a._valid_mask(), search(rows, keys, "right") - starts, 0)
    _, left, right, padded = concat_ranges(starts, lengths, len(rows), min(len(rows), b.shape[-1]))
    coords = [*(rows_at(each, left) for each in a._coords[:-1]), rows_at(b._coords[-1], right)]
    coalescer = coalesce(mark_padding(left < len(keys) if padded else None, coords, shape), shape, padded)
    products = rows_at(widened(a.values), left) * rows_at(widened(b.values), right)
    return SparseTensor._from_parts(coalescer.coords, coalescer(products), shape, coalescer.padded)


@rule(RaggedTensor, matmul)
def _ragged_matmul(function: Op, a: Any, b: Any, /) -> Any:
    if is_composite(b) or a.flat_values.ndim < 2 or len(shape_of(b, "b")) > 2:
        raise no_rule("this product, only for a RaggedTensor whose last axis is not ragged times a matrix or a vector")
    return a._with_elements(function(a.flat_values, b))


@rule(SparseTensor, dot)
def _dot(function: Op, a: Any, b: Any, /) -> Any:
    ranks = [x.ndim if is_composite(x) else len(shape_of(x)) for x in (a, b)]
    if ranks[1] > 2 and ranks[0] > 1:
        raise no_rule("a dot product whose second operand is a batch; matmul has one")
    return matmul(a, b) if all(ranks) else a * b


@rule(SparseTensor, linear)
def _linear(function: Op, x: Any, weight: Any, /, bias: Any = None) -> Any:
    if isinstance(weight, QuantizedWeight):
        raise no_rule("a SparseTensor beside a quantized weight")
    device = (x if is_composite(x) else weight).device
    x, weight = (each if is_composite(each) else convert_to_tensor(each, "x", backend=device) for each in (x, weight))
    infer_spec(function, meta_like(x), meta_like(weight))
    product = matmul(x, weight.T) if is_composite(x) else matmul(weight, x[..., None])[..., 0]
    return product if bias is None else product + bias
