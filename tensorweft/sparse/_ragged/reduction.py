"""Reductions of ragged tensors. Reducing across rows combines the elements that have the same offset in their rows."""

from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.promotion import identity_of, working_dtype
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check, overflow
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import full, ones_like, zeros
from tensorweft.ops.elementwise import maximum, multiply, where
from tensorweft.ops.reduction import basic
from tensorweft.ops.segments.sorted_segments import fold_segments, order_of, reduce_segments, rows_at, widened
from tensorweft.sparse._capacity import lengths_to_splits, result_size
from tensorweft.sparse._dispatch import Op, no_rule, rule
from tensorweft.sparse._ragged.tensor import RaggedTensor

_COMBINERS: dict[Op, str] = {
    basic.sum: names.Add,
    basic.max: names.Maximum,
    basic.min: names.Minimum,
}


def _reduce_sorted_segments(function: Op, x: Tensor, ids: Tensor, size: int) -> Tensor:
    if function is basic.prod:
        return cast(fold_segments(widened(x), ids, size, multiply, 1), x.dtype)
    combiner = _COMBINERS[function]
    totals = reduce_segments(x, ids, size, combiner)
    if totals.dtype is not x.dtype and x.dtype.kind != "f" and combiner != names.Add:  # the wide identity would wrap
        is_empty = totals == identity_of(combiner, totals.dtype)
        totals = where(is_empty, int(identity_of(combiner, x.dtype)), totals)
    return cast(totals, x.dtype)


def _reduce_by_id(function: Op, x: Any, ids: Tensor, size: int, *, is_sorted: bool) -> Any:
    """Row i of the result combines the rows of `x` whose id is i."""
    if isinstance(x, Tensor):
        if not is_sorted:
            x, ids = rows_at(x, order := order_of(ids, size)), rows_at(ids, order)
        return _reduce_sorted_segments(function, x, ids, size)
    lengths = maximum(_reduce_by_id(basic.max, x.row_lengths(), ids, size, is_sorted=is_sorted), 0)
    splits, row_ids = lengths_to_splits(lengths), x.row_ids()
    count, padded = result_size(splits[-1], len(x.values))
    targets = where(row_ids < len(x), rows_at(splits, rows_at(ids, row_ids)) + x._offsets(row_ids), count)
    return RaggedTensor._from_parts(_reduce_by_id(function, x.values, targets, count, is_sorted=False), splits, padded)


def _along(function: Op, x: Any, axis: int, keepdims: bool) -> Any:
    if isinstance(x, Tensor):
        has_identity = function in (basic.max, basic.min)
        start = {"initial": identity_of(_COMBINERS[function], x.dtype)} if has_identity else {"dtype": x.dtype}
        return function(x, axis, keepdims=keepdims, **start)
    if axis > 1:
        return x._with_values(_along(function, x.values, axis - 1, keepdims))
    if axis == 1:
        result = _reduce_by_id(function, x.values, x.row_ids(), len(x), is_sorted=True)
        return result if not keepdims else result[:, None] if isinstance(result, Tensor) else _wrap_each_row(result)
    result = _reduce_by_id(function, x, zeros(len(x), dtypes.int32, device=x.device), 1, is_sorted=True)[0]
    return result if not keepdims else result[None] if isinstance(result, Tensor) else _wrap_all_rows(result)


def _wrap_each_row(x: RaggedTensor) -> RaggedTensor:
    return RaggedTensor._from_parts(x, lengths_to_splits(full(len(x), 1, device=x.device)), False)


def _wrap_all_rows(x: RaggedTensor) -> RaggedTensor:
    return RaggedTensor._from_parts(x, lengths_to_splits(full(1, len(x), device=x.device)), False)


@rule(RaggedTensor, basic.max, basic.min, basic.prod, basic.sum)
def _reduce(function: Op, x: Any, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    if function in (basic.prod, basic.sum):
        terms = function(x.flat_values, (), dtype)
    elif (terms := x.flat_values).dtype.kind == "c":
        raise no_rule("the order of complex numbers in a RaggedTensor")
    axes, results = check.axes(axis, x.ndim), []

    def total_in(wide: DType) -> Tensor:
        """Reduce in the dtype `wide`, and return the result's flat values."""
        result = x._with_elements(cast(terms, wide))
        for each in reversed(axes):
            result = _along(function, result, each, keepdims)
        results.append(result)
        elements: Tensor = result if isinstance(result, Tensor) else result.flat_values
        return elements

    if function not in (basic.prod, basic.sum) or not overflow.is_watched(terms.dtype, terms.dtype, dtype):
        total = cast(total_in(working_dtype(terms.dtype) if terms.dtype.kind == "f" else terms.dtype), terms.dtype)
    elif function is basic.prod:
        total = overflow.checked_by_estimate(total_in, terms.dtype)
    else:
        total = overflow.checked_sum(total_in, x.flat_values, terms.size, terms.dtype)
    return total if isinstance(results[-1], Tensor) else results[-1]._with_elements(total)


@rule(RaggedTensor, basic.mean)
def _mean(function: Op, x: Any, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    wanted = function(x.flat_values, (), dtype).dtype
    if wanted.kind not in "fc":
        raise no_rule(f"a mean in {wanted} of a RaggedTensor")
    counts = x._with_elements(ones_like(x.flat_values, dtypes.int32)).sum(axis, keepdims=keepdims)
    total = x.sum(axis, working_dtype(wanted), keepdims=keepdims)
    if isinstance(total, Tensor):
        return cast(total / counts, wanted)
    return total._with_elements(cast(total.flat_values / counts.flat_values, wanted))


@rule(RaggedTensor, basic.all, basic.any, basic.count_nonzero)
def _counted(function: Op, x: Any, /, axis: Any = None, keepdims: bool = False) -> Any:
    counts = (x == 0 if function is basic.all else x != 0).sum(axis, keepdims=keepdims)
    return counts == 0 if function is basic.all else counts > 0 if function is basic.any else counts
