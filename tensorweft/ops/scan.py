"""Running sums and products."""

from collections.abc import Callable
from typing import Any

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType, DTypeLike
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import accumulated, numeric, promote
from tensorweft.engine.shapes import with_length
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import CumProd, CumSum
from tensorweft.ops._shared import check, overflow
from tensorweft.ops._shared.convert import cast
from tensorweft.ops._shared.views import deliver
from tensorweft.ops.creation.basic import full
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import flip, part, ravel
from tensorweft.ops.reduction.basic import beside, total_dtype

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


def _after_identity(name: str, totals: Tensor, axis: int) -> Tensor:
    identity = full(with_length(totals.shape, axis, 1), int(name == CumProd), totals.dtype, device=totals.device)
    return concatenate([identity, totals], axis)


def _scan(
    name: str,
    x: Any,
    axis: Any,
    dtype: DTypeLike | None,
    out: Tensor | None,
    exclusive: bool,
    reverse: bool,
    rule: Callable[[DType], DType] = numeric,
) -> Tensor:
    """Run the scan kernel `name`. `rule` maps the dtype of `x` to that of the result."""
    x = beside(x, out, dtype=dtype)
    if axis is None or x.ndim == 0:
        x, axis = ravel(x), axis or 0
    axis = check.axis(axis, x.ndim)
    wanted = total_dtype(default := rule(x.dtype), dtype, out)
    if x.dtype is not wanted and promote([x.dtype, wanted]) is not wanted:
        x = cast(x, wanted)
    if reverse:
        x = flip(x, axis)
    shifted = exclusive and x.shape[axis] > 0
    terms = part(x, axis, slice(-1)) if shifted else x

    def totals_in(dtype: DType) -> Tensor:
        return ENGINE.run_kernel(name, {"x": cast(terms, dtype)}, {"axis": axis})

    if not overflow.is_watched(default, wanted, dtype):
        totals = totals_in(wanted)
    elif name == CumProd:
        totals = overflow.checked_by_estimate(totals_in, wanted)
    else:
        totals = overflow.checked_sum(totals_in, terms, terms.shape[axis], wanted)
    if shifted:
        totals = _after_identity(name, totals, axis)
    return flip(totals, axis) if reverse else totals


def _cumulative(
    name: str, x: Any, axis: Any, dtype: DTypeLike | None, out: Tensor | None, include_initial: bool
) -> Tensor:
    x = beside(x, out, dtype=dtype)
    if axis is None and x.ndim > 1:
        raise invalid(ValueError, f"x (shape {x.shape}) has several axes to run along. Name one with axis=.")
    axis = check.axis(0 if axis is None else axis, max(x.ndim, 1))
    totals = _scan(name, x, axis, dtype, out, False, False, accumulated)
    return _after_identity(name, totals, axis) if include_initial else totals


@op
def cumsum(
    x: TensorLike,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """The running sum along an axis, or of the flattened tensor. The dtype is kept, but bools count as int32.

    An integer result that does not fit is an OverflowError, unless `dtype` names one to wrap around in.
    With `exclusive` each sum leaves out its own element. With `reverse` the sums run from the end.

    >>> tw.cumsum([[1, 2], [3, 4]], axis=0).tolist()
    [[1, 2], [4, 6]]
    >>> tw.cumsum([1, 2, 3], exclusive=True, reverse=True).tolist()
    [5, 3, 0]
    """
    return deliver(_scan(CumSum, x, axis, dtype, out, exclusive, reverse), out)


@op
def cumprod(
    x: TensorLike,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """The running product, with the options and dtypes of `cumsum`.

    >>> tw.cumprod([2, 3, 4], exclusive=True).tolist()
    [1, 2, 6]
    """
    return deliver(_scan(CumProd, x, axis, dtype, out, exclusive, reverse), out)


@op
def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sum, with the dtypes of `sum`. With `include_initial` a zero comes first.

    >>> tw.cumulative_sum([1, 2, 3], include_initial=True).tolist()
    [0, 1, 3, 6]
    """
    return deliver(_cumulative(CumSum, x, axis, dtype, out, include_initial), out)


@op
def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running product, with the dtypes of `prod`. With `include_initial` a one comes first.

    >>> tw.cumulative_prod([2, 3], include_initial=True).tolist()
    [1, 2, 6]
    """
    return deliver(_cumulative(CumProd, x, axis, dtype, out, include_initial), out)
