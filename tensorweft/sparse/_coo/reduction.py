"""Reductions of sparse tensors. The implicit zeros take part."""

import math
from collections.abc import Callable
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.shapes import without_axes
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check, overflow
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import ones
from tensorweft.ops.elementwise import maximum, minimum, where
from tensorweft.ops.reduction import basic
from tensorweft.sparse._coo.coordinates import Coalescer, coalesce
from tensorweft.sparse._coo.manipulation import with_shape
from tensorweft.sparse._coo.tensor import COO_CLASSES, CooTensor, IndexedSlices, SparseTensor
from tensorweft.sparse._dispatch import Op, infer_spec, is_composite, meta_like, no_rule, rule


def _count(x: CooTensor, axis: Any) -> int:
    return math.prod(x.shape[each] for each in check.axes(axis, x.ndim))


def _reduced(x: SparseTensor, axis: Any, keepdims: bool, combine: Callable[[Coalescer], Tensor]) -> Any:
    """Drop the reduced axes from the coordinates and coalesce them. `combine` computes the result's values."""
    axes = check.axes(axis, x.ndim)
    shape = tuple(1 if i in axes else length for i, length in enumerate(x.shape))
    kept = without_axes(tuple(range(x.ndim)), axes)
    coords = [x._coords[i] for i in kept] or [cast(~x._valid_mask(), dtypes.int32)]
    lengths = without_axes(x.shape, axes) or (1,)
    coalescer = coalesce(coords, lengths, x._padded, is_sorted=kept == tuple(range(len(kept))))
    result = SparseTensor._from_parts(coalescer.coords, combine(coalescer), lengths, coalescer.padded)
    return with_shape(result, shape if keepdims else without_axes(shape, axes))


@rule(SparseTensor, basic.sum)
def _sum(function: Op, x: SparseTensor, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    if len(check.axes(axis, x.ndim)) == x.ndim and not keepdims:
        return function(x.values, dtype=dtype)
    terms = function(x.values, (), dtype)
    if not overflow.is_watched(terms.dtype, terms.dtype, dtype):
        return _reduced(x, axis, keepdims, lambda coalescer: coalescer(terms))

    def checked(coalescer: Coalescer) -> Tensor:
        return overflow.checked_sum(lambda wide: coalescer(cast(terms, wide)), x.values, len(terms), terms.dtype)

    return _reduced(x, axis, keepdims, checked)


@rule(IndexedSlices, basic.sum)
def _sum_slices(function: Op, x: IndexedSlices, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The result is IndexedSlices only if the first axis remains, along with at least one other."""
    axes = check.axes(axis, x.ndim)
    totals = function(x.values, axes, dtype, keepdims=keepdims)
    if 0 in axes:
        return totals
    return x._with_values(totals).to_dense() if axes and totals.ndim == 1 else x._with_values(totals)


@rule(COO_CLASSES, basic.mean)
def _mean(function: Op, x: Any, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    wanted, count = infer_spec(function, meta_like(x), axis, dtype).dtype, _count(x, axis)
    if wanted.kind not in "fc":
        raise no_rule(f"a mean in {wanted} of a {type(x).__name__}")
    total = x.sum(axis, working_dtype(wanted), keepdims=keepdims)
    return ((total.to_dense() if is_composite(total) and not count else total) / float(count)).astype(wanted)


@rule(SparseTensor, basic.max, basic.min)
def _extreme(function: Op, x: SparseTensor, /, axis: Any = None, keepdims: bool = False) -> Any:
    infer_spec(function, meta_like(x), axis)
    if x.dtype.kind == "c":
        raise no_rule("the order of complex numbers in a SparseTensor")
    combiner, pick = (names.Maximum, maximum) if function is basic.max else (names.Minimum, minimum)

    def combine(coalescer: Coalescer) -> Tensor:
        best, stored = coalescer(x.values, combiner), coalescer(ones(len(x.values), dtypes.int32, device=x.device))
        return where(stored < _count(x, axis), pick(best, False), best)

    return _reduced(x, axis, keepdims, combine)


@rule(COO_CLASSES, basic.all, basic.any, basic.count_nonzero)
def _counted(function: Op, x: Any, /, axis: Any = None, keepdims: bool = False) -> Any:
    counts = (x != 0).sum(axis, keepdims=keepdims)
    if function is basic.count_nonzero:
        return counts
    return counts > 0 if function is basic.any else counts == _count(x, axis)
