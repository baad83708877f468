"""`bincount` with a sparse or ragged operand, or with a sparse result."""

from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, cast, convert_to_tensor
from tensorweft.ops._shared.overflow import checked_sum
from tensorweft.ops.counting.bincount import WEIGHTS_REMEDY, as_bins, as_weights, bincount, bins_needed
from tensorweft.ops.creation.basic import arange, ones_like, zeros_like
from tensorweft.ops.indexing.bounds import position_dtype
from tensorweft.ops.indexing.nonzero import flatnonzero
from tensorweft.ops.manipulation.joining import concatenate, stack
from tensorweft.ops.manipulation.reshaping import ravel
from tensorweft.ops.segments.sorted_segments import added_at
from tensorweft.sparse._checks import coalesce_indices
from tensorweft.sparse._coo.tensor import COO_CLASSES, SparseTensor
from tensorweft.sparse._dispatch import is_composite, rule
from tensorweft.sparse._ragged.elementwise import aligned_values
from tensorweft.sparse._ragged.tensor import RaggedTensor
from tensorweft.transforms.pytree.tree import map_elements


@rule((*COO_CLASSES, RaggedTensor), bincount)
def sparse_bincount(function: Any, x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Any:
    x, weights = (each.trim()._general_form() if is_composite(each) else each for each in (x, weights))
    if not (sparse or is_composite(x) or is_composite(weights)):
        return function(x, weights, minlength)
    backend = backend_of(each.values if is_composite(each) else each for each in (x, weights))
    x = x if is_composite(x) else convert_to_tensor(x, "x", backend=backend)
    check.rank(x=x, at_least=1, at_most=2)
    x, least = map_elements(as_bins, x), check.length(minlength, "minlength")
    if weights is not None:
        weights = weights if is_composite(weights) else convert_to_tensor(weights, "weights", backend=backend)
        weights = as_weights(weights, x)
    is_sparse = isinstance(x, SparseTensor)
    size = max(least, bins_needed(x.values if is_composite(x) else x), int(is_sparse and x.size > 0))
    rows, bins, amounts = _occurrences(x, weights)
    indices = stack([rows, cast(bins, position_dtype(size))][2 - x.ndim :], 1)
    coalescer = coalesce_indices("bincount", indices, shape := (*x.shape[:-1], size), False)

    def counts_in(dtype: dtypes.DType) -> Tensor:
        return coalescer(cast(amounts, dtype))

    if weights is None:
        totals = coalescer(amounts)
    else:
        totals = checked_sum(counts_in, amounts, len(amounts), amounts.dtype, WEIGHTS_REMEDY)
    counts = SparseTensor._from_parts(coalescer.coords, totals, shape, coalescer.padded)
    return counts if sparse or is_sparse else counts.to_dense()


def _occurrences(x: Any, weights: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The row, the bin and the weight of each element that is counted. Implicit zeros count in bin 0."""
    if isinstance(x, RaggedTensor):
        amounts = ones_like(x.values, dtypes.int32) if weights is None else aligned_values(x, weights)
        return x.row_ids(), x.values, amounts
    if isinstance(weights, SparseTensor):
        return _rows(weights), x[weights._coords], weights.values
    if isinstance(x, Tensor) or weights is not None:
        bins = ravel(x.to_dense() if is_composite(x) else x)
        rows = arange(len(bins), device=x.device) // max(x.shape[-1], 1)
        return rows, bins, ones_like(rows) if weights is None else ravel(weights)
    rows, ones = _rows(x), ones_like(x.values, dtypes.int32)
    if x.shape[-1] >= 2**31:
        raise invalid(OverflowError, f"counts are int32, but x has shape {x.shape}. Count x.values.")
    absent = x.shape[-1] - added_at(ones, rows, len(x) if x.ndim == 2 else 1)
    with_zeros = flatnonzero(absent)
    zeros = zeros_like(with_zeros, x.dtype)
    return concatenate([rows, with_zeros]), concatenate([x.values, zeros]), concatenate([ones, absent[with_zeros]])


def _rows(x: SparseTensor) -> Tensor:
    return x._coords[0] if x.ndim == 2 else zeros_like(x._coords[0], dtypes.int32)
