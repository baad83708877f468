"""Medians and quantiles, which partition or sort, and then pick."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, promote, working_dtype
from tensorweft.engine.shapes import Axes, with_unit_axes, without_axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import assertions
from tensorweft.ops._shared import check
from tensorweft.ops._shared.along_axis import detached, merged_last
from tensorweft.ops._shared.convert import HostData, HostTracer, backend_of, cast, classify, convert_to_tensor, realize
from tensorweft.ops._shared.host_operands import from_host, is_conditional, is_placed
from tensorweft.ops._shared.views import deliver
from tensorweft.ops.elementwise import isnan, minimum, where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.reshaping import moveaxis, part, ravel, reshaped
from tensorweft.ops.reduction.basic import mean
from tensorweft.ops.sorting.basic import FEW_PLACES, partly_sorted, sort

__all__ = ["median", "percentile", "quantile"]


# These use operators alone, so that they serve float64 arrays on the host as well as tensors.
def _ceiling(x: Any) -> Any:
    return -(-x // 1)


def _nearest_even(x: Any) -> Any:
    whole, rest = x // 1, x % 1
    return whole + ((rest > 0.5) | ((rest == 0.5) & (whole % 2 == 1)))


_PICKING: dict[str, Callable[[Any, int], Any]] = {
    "lower": lambda q, n: q * (n - 1) // 1,
    "higher": lambda q, n: _ceiling(q * (n - 1)),
    "nearest": lambda q, n: _nearest_even(q * (n - 1)),
    "inverted_cdf": lambda q, n: _ceiling(q * n) - 1,
    "closest_observation": lambda q, n: _nearest_even(q * n) - 1,
}
_POSITIONS: dict[str, Callable[[Any, int], Any]] = {
    "linear": lambda q, n: q * (n - 1),
    "midpoint": lambda q, n: (q * (n - 1) // 1 + _ceiling(q * (n - 1))) / 2,
    **_PICKING,
    "averaged_inverted_cdf": lambda q, n: (q * n // 1 + _ceiling(q * n) - 1) / 2,
    "interpolated_inverted_cdf": lambda q, n: q * n - 1,
    "hazen": lambda q, n: q * n - 0.5,
    "weibull": lambda q, n: q * (n + 1) - 1,
    "median_unbiased": lambda q, n: q * (n + 1 / 3) - 2 / 3,
    "normal_unbiased": lambda q, n: q * (n + 1 / 4) - 5 / 8,
}
"""For each method, the 0-based position of quantile q among n sorted elements. It is fractional if it interpolates."""


def _selected(rows: Tensor, places: Sequence[int] | None) -> Tensor:
    """`rows`, partitioned so that `places` and the last place hold what a sort would put there. None sorts fully."""
    if places is None or len(places) > FEW_PLACES or rows.size == 0:
        return sort(rows)
    return partly_sorted(rows, (*places, rows.shape[-1] - 1))


def _with_nan_of(ordered: Tensor, result: Tensor) -> Tensor:
    """`result`, with NaN for each row of `ordered` that ends in NaN."""
    if ordered.dtype.kind not in "fc":
        return result
    last = part(ordered, ordered.ndim - 1, slice(-1, None))
    return where(isnan(last), last, result)


class _Places(NamedTuple):
    below: Tensor
    """For each quantile, the position at or below it."""
    fraction: Tensor
    """How far each quantile lies toward the next position, from 0 to 1."""
    needed: list[int] | None
    """All the positions that will be read, if the host knows them."""


def _places(q: Any, scale: int, method: str, rows: Tensor, dtype: DType) -> _Places:
    source, count = classify(q, "q"), rows.shape[-1]
    check.kind(source.dtype, "biuf", "real", "q")

    def locate(given: Any) -> Any:
        if not checks_on_host:
            given = np.nan_to_num(given).clip(0, scale)
        elif not ((given >= 0) & (given <= scale)).all():
            raise invalid(ValueError, f"q must lie from 0 to {scale}, but is {brief(given.tolist())}. Rescale it.")
        return np.stack(np.modf(np.clip(_POSITIONS[method](given / scale, count), 0, count - 1)))

    checks_on_host = not (is_placed(source) or is_conditional(source))
    if not checks_on_host:
        levels = convert_to_tensor(source, "q", backend=rows._value.backend)
        valid = (levels >= 0) & (levels <= scale)
        message = f"q must lie from 0 to {scale}, but holds {{value}}. Rescale it."
        assertions.forbid(~valid, ValueError, message, levels)
    if isinstance(source, HostData | HostTracer):
        (rest, whole), backend, needed = from_host(locate, source, "q", dtypes.float64), rows._value.backend, None
        below = realize(classify(whole, "q"), "q", dtypes.int32, backend)
        if isinstance(source, HostData):
            needed = np.union1d(whole, np.minimum(whole + 1, count - 1)).astype(np.int32).tolist()
        return _Places(below, realize(classify(rest, "q"), "q", dtype, backend), needed)
    levels = cast(source, promote([source.dtype, dtype])) / scale
    position = _POSITIONS[method](where(valid, levels, 0), count)
    position = where(position < 0, 0, where(position > count - 1, count - 1, position))
    floor = detached(position) // 1
    fraction = cast(position - floor, dtype)
    return _Places(minimum(cast(floor, dtypes.int32), count - 1), fraction, None)


def _quantile(x: Any, q: Any, scale: int, axis: Any, method: str, keepdims: bool) -> Tensor:
    x = convert_to_tensor(x, "x", backend=backend_of([q]))
    check.kind(x.dtype, "biuf", "real", "x")
    check.one_of(method, tuple(_POSITIONS), "method")
    axes, dtype = check.axes(axis, x.ndim), working_dtype(x.dtype)
    rows = merged_last(x, axes)
    if rows.shape[-1] == 0:
        message = f"an empty axis has no quantiles, but x has shape {x.shape} and axes are {axes}."
        raise invalid(IndexError, f"{message} Check x.size first, or reduce another axis.")
    if method == "linear" and scale == 1 and classify(q, "q").dtype.kind in "biu":
        method = "lower"  # as in NumPy, a whole q is not interpolated, which would make NaN of an infinity
    below, fraction, needed = _places(q, scale, method, rows, dtype)
    ordered = _selected(rows, needed)
    shape = (*below.shape, *(with_unit_axes if keepdims else without_axes)(x.shape, axes))
    below, fraction = ravel(below), ravel(fraction)
    low = cast(unchecked_take(ordered, below, -1), dtype)
    if method in _PICKING:
        result = low
    else:
        high = cast(unchecked_take(ordered, minimum(below + 1, ordered.shape[-1] - 1), -1), dtype)
        # From the nearer end, so that the result rises with q and meets both ends exactly.
        gap = high - low
        result = where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
    return reshaped(moveaxis(cast(_with_nan_of(ordered, result), inexact(x.dtype)), -1, 0), shape)


@op
def median(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    out: Tensor | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Tensor:
    """The middle element, or the mean of the middle two. It is NaN if any is. `x` is never overwritten.

    >>> tw.median([9, 1, 2, 4]).tolist()
    3.0
    """
    x = convert_to_tensor(x, "x")
    axes = check.axes(axis, x.ndim)
    rows = merged_last(x, axes)
    count = rows.shape[-1]
    ordered = _selected(rows, [(count - 1) // 2, count // 2])
    middle = mean(part(ordered, ordered.ndim - 1, slice((count - 1) // 2, count // 2 + 1)), -1, keepdims=True)
    middle = _with_nan_of(ordered, middle) if count else middle
    return deliver(reshaped(middle, (with_unit_axes if keepdims else without_axes)(x.shape, axes)), out)


@op
def quantile(
    x: TensorLike,
    /,
    q: TensorLike,
    axis: Axes | None = None,
    out: Tensor | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """The value below which a share `q` of the elements lie, by any of NumPy's methods. The axes of `q` come first.

    The result is a float, and NaN if any element is. A `q` from the host is checked, and placed in float64.
    One in a tensor is placed in the working precision, and gives NaN outside 0 to 1. `x` is never overwritten.

    >>> tw.quantile([1, 2, 3, 5], [0.5, 1.0]).tolist()
    [2.5, 5.0]
    """
    return deliver(_quantile(x, q, 1, axis, method, keepdims), out)


@op
def percentile(
    x: TensorLike,
    /,
    q: TensorLike,
    axis: Axes | None = None,
    out: Tensor | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    """`quantile`, with `q` from 0 to 100.

    >>> tw.percentile([1, 2, 3, 5], 50, method="lower").tolist()
    2.0
    """
    return deliver(_quantile(x, q, 100, axis, method, keepdims), out)
