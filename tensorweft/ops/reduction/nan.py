"""Reductions that skip NaN. None of them warns about a slice that holds nothing else."""

import math
from typing import Any

from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.op import op
from tensorweft.engine.shapes import Axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import elementwise
from tensorweft.ops._shared import check
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops._shared.views import deliver
from tensorweft.ops.assertions import forbid
from tensorweft.ops.reduction import basic
from tensorweft.ops.reduction.basic import beside, mask_for, masked
from tensorweft.ops.scan import cumprod, cumsum
from tensorweft.ops.statistics.moments import spread

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
]


def _numbers(x: Tensor, where: Any = True) -> Tensor | None:
    """The mask of the elements that count, or None if all do."""
    mask = mask_for(x, where)
    if x.dtype.kind not in "fc":
        return mask
    return x == x if mask is None else (x == x) & mask


def _filled(x: Tensor, filler: int) -> Tensor:
    return masked(x, _numbers(x), filler)


def _may_hold_nan(x: Tensor, dtype: DTypeLike | None) -> bool:
    """Whether the dtype of `x` has NaN. If so, check that the `dtype` asked for has it too."""
    if x.dtype.kind in "fc" and dtype is not None:
        check.kind(as_dtype(dtype), "fc", f"a float or complex dtype, as that of x ({x.dtype}) is", "dtype")
    return x.dtype.kind in "fc"


def _extreme(largest: bool, x: Tensor, axis: Any, keepdims: bool, initial: Any = None, where: Any = True) -> Tensor:
    reduce = basic.max if largest else basic.min
    numbers, worst = _numbers(x), -math.inf if largest else math.inf
    filled = masked(x, numbers, complex(worst, worst) if x.dtype.kind == "c" else worst)
    result = reduce(filled, axis, None, keepdims, initial, where)
    if numbers is None or initial is not None:
        return result
    return masked(result, basic.any(numbers, axis, keepdims=keepdims), math.nan)


def _position(largest: bool, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    x = detached(x)
    if x.dtype.kind not in "fc":
        return (basic.argmax if largest else basic.argmin)(x, axis, keepdims=keepdims)
    # Replacing NaN by infinity and taking argmax would be wrong: a real infinity would tie with it.
    best = _extreme(largest, x, axis, True)
    message = f"each slice must hold a number, but one of x (shape {x.shape}) is all NaN."
    forbid(elementwise.isnan(best), ValueError, f"{message} Leave it out, or fill it with nan_to_num.")
    return basic.argmax(x == best, axis, keepdims=keepdims)


@op
def nansum(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """`sum`, with NaN as zero.

    >>> tw.nansum([2.0, float("nan"), 4.0]).tolist()
    6.0
    """
    return basic.sum(_filled(beside(x, out, initial, where), 0), axis, dtype, out, keepdims, initial, where)


@op
def nanprod(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """`prod`, with NaN as one.

    >>> tw.nanprod([2.0, float("nan"), 4.0]).tolist()
    8.0
    """
    return basic.prod(_filled(beside(x, out, initial, where), 1), axis, dtype, out, keepdims, initial, where)


@op
def nancumsum(
    x: TensorLike, /, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None
) -> Tensor:
    """`cumsum`, with NaN as zero.

    >>> tw.nancumsum([2.0, float("nan"), 4.0]).tolist()
    [2.0, 2.0, 6.0]
    """
    return cumsum(_filled(beside(x, out), 0), axis, dtype, out)


@op
def nancumprod(
    x: TensorLike, /, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None
) -> Tensor:
    """`cumprod`, with NaN as one.

    >>> tw.nancumprod([2.0, float("nan"), 4.0]).tolist()
    [2.0, 2.0, 8.0]
    """
    return cumprod(_filled(beside(x, out), 1), axis, dtype, out)


@op
def nanmean(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """The mean of the elements that are not NaN, or NaN if there are none.

    >>> tw.nanmean([2.0, float("nan"), 4.0]).tolist()
    3.0
    """
    x = beside(x, out, where)
    mask = _numbers(x, where) if _may_hold_nan(x, dtype) else where
    return basic.mean(x, axis, dtype, out, keepdims, where=True if mask is None else mask)


@op
def nanvar(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """`var` of the elements that are not NaN, or NaN if there are no more than `ddof`.

    >>> tw.nanvar([2.0, float("nan"), 4.0]).tolist()
    1.0
    """
    x = beside(x, out, where, mean)
    mask, inexact = _numbers(x, where), _may_hold_nan(x, dtype)
    return deliver(spread(x, axis, dtype, ddof, correction, keepdims, mask, mean, root=False, skips_nan=inexact), out)


@op
def nanstd(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """`std` of the elements that are not NaN, or NaN if there are no more than `ddof`.

    >>> tw.nanstd([2.0, float("nan"), 4.0]).tolist()
    1.0
    """
    x = beside(x, out, where, mean)
    mask, inexact = _numbers(x, where), _may_hold_nan(x, dtype)
    return deliver(spread(x, axis, dtype, ddof, correction, keepdims, mask, mean, root=True, skips_nan=inexact), out)


@op
def nanmax(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The largest element that is not NaN, or NaN if there is none.

    >>> tw.nanmax([2.0, float("nan"), 4.0]).tolist()
    4.0
    """
    return deliver(_extreme(True, beside(x, out, initial, where), axis, keepdims, initial, where), out)


@op
def nanargmax(
    x: TensorLike, /, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False
) -> Tensor:
    """The position, as int32, of the first largest element that is not NaN. With none it is a ValueError.

    >>> tw.nanargmax([2.0, float("nan"), 4.0]).tolist()
    2
    """
    return deliver(_position(True, beside(x, out), axis, keepdims), out)


@op
def nanmin(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The smallest element that is not NaN, or NaN if there is none.

    >>> tw.nanmin([2.0, float("nan"), 4.0]).tolist()
    2.0
    """
    return deliver(_extreme(False, beside(x, out, initial, where), axis, keepdims, initial, where), out)


@op
def nanargmin(
    x: TensorLike, /, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False
) -> Tensor:
    """The position, as int32, of the first smallest element that is not NaN. With none it is a ValueError.

    >>> tw.nanargmin([2.0, float("nan"), 4.0]).tolist()
    0
    """
    return deliver(_position(False, beside(x, out), axis, keepdims), out)
