"""Reductions of sparse tensors. The zeros that are not stored take part."""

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
from tensorweft.sparse._coo.coordinates import Merger, merger
from tensorweft.sparse._coo.manipulation import with_shape
from tensorweft.sparse._coo.tensor import ENTRIES, Entries, IndexedSlices, SparseTensor
from tensorweft.sparse._dispatch import is_compact, looks, no_rule, rule, shape_after

Function = Callable[..., Any]


def _count(x: Entries, axis: Any) -> int:
    return math.prod(x.shape[each] for each in check.axes(axis, x.ndim))


def _reduced(x: SparseTensor, axis: Any, keepdims: bool, combine: Callable[[Merger], Tensor]) -> Any:
    """`combine` gives the values of the result."""
    axes = check.axes(axis, x.ndim)
    shape = tuple(1 if i in axes else length for i, length in enumerate(x.shape))
    kept = without_axes(tuple(range(x.ndim)), axes)
    coords = [x._coords[i] for i in kept] or [cast(~x._stored(), dtypes.int32)]
    lengths = without_axes(x.shape, axes) or (1,)
    way = merger(coords, lengths, x._padded, is_sorted=kept == tuple(range(len(kept))))
    result = SparseTensor._of(way.coords, combine(way), lengths, way.padded)
    return with_shape(result, shape if keepdims else without_axes(shape, axes))


@rule(SparseTensor, basic.sum)
def _sum(function: Function, x: SparseTensor, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    if len(check.axes(axis, x.ndim)) == x.ndim and not keepdims:
        return function(x.values, dtype=dtype)
    terms = function(x.values, (), dtype)
    if not overflow.is_watched(terms.dtype, terms.dtype, dtype):
        return _reduced(x, axis, keepdims, lambda way: way(terms))

    def checked(way: Merger) -> Tensor:
        return overflow.checked_sum(lambda wide: way(cast(terms, wide)), x.values, len(terms), terms.dtype)

    return _reduced(x, axis, keepdims, checked)


@rule(IndexedSlices, basic.sum)
def _sum_slices(
    function: Function, x: IndexedSlices, /, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Any:
    """Slices remain only where there are rows, and those have an axis."""
    axes = check.axes(axis, x.ndim)
    totals = function(x.values, axes, dtype, keepdims=keepdims)
    if 0 in axes:
        return totals
    return x._like(totals).to_dense() if axes and totals.ndim == 1 else x._like(totals)


@rule(ENTRIES, basic.mean)
def _mean(function: Function, x: Any, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    wanted, count = shape_after(function, looks(x), axis, dtype).dtype, _count(x, axis)
    if wanted.kind not in "fc":
        raise no_rule(f"a mean in {wanted} of a {type(x).__name__}")
    total = x.sum(axis, working_dtype(wanted), keepdims=keepdims)
    return ((total.to_dense() if is_compact(total) and not count else total) / float(count)).astype(wanted)


@rule(SparseTensor, basic.max, basic.min)
def _extreme(function: Function, x: SparseTensor, /, axis: Any = None, keepdims: bool = False) -> Any:
    shape_after(function, looks(x), axis)
    if x.dtype.kind == "c":
        raise no_rule("the order of complex numbers in a SparseTensor")
    combiner, pick = (names.Maximum, maximum) if function is basic.max else (names.Minimum, minimum)

    def combine(way: Merger) -> Tensor:
        best, stored = way(x.values, combiner), way(ones(len(x.values), dtypes.int32, device=x.device))
        return where(stored < _count(x, axis), pick(best, False), best)

    return _reduced(x, axis, keepdims, combine)


@rule(ENTRIES, basic.all, basic.any, basic.count_nonzero)
def _counted(function: Function, x: Any, /, axis: Any = None, keepdims: bool = False) -> Any:
    counts = (x != 0).sum(axis, keepdims=keepdims)
    if function is basic.count_nonzero:
        return counts
    return counts > 0 if function is basic.any else counts == _count(x, axis)
