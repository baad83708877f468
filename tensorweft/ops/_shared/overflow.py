"""Checks for integer overflow. NumPy sums in 64 bits where we use 32, so our totals must raise and not wrap around."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import DType
from tensorweft.engine.tensor import Tensor
from tensorweft.ops import assertions, elementwise
from tensorweft.ops._shared.convert import HostData, cast, realize
from tensorweft.ops._shared.host_operands import is_conditional, is_placed, on_host
from tensorweft.ops.creation.basic import copy
from tensorweft.ops.indexing.bounds import check_within

_REMEDY = 'Pass dtype="int64".'


def is_watched(default: DType, dtype: DType, asked: object) -> bool:
    """Whether a total in `dtype` is checked for overflow. It is not if the caller `asked` for a specific width."""
    return dtype.kind in "iu" and dtype.itemsize < 8 and (asked is int or (asked is None and dtype is default))


@functools.lru_cache(maxsize=256)
def _fits(terms: DType, count: int, dtype: DType) -> bool:
    """Whether `dtype` can hold every sum of `count` numbers of the dtype `terms`."""
    (low, high), (least, greatest) = assertions.RANGES.get(terms, (0, 1)), assertions.RANGES[dtype]
    return least <= count * low and count * high <= greatest


def checked_sum(
    total_in: Callable[[DType], Tensor], terms: Tensor, count: int, dtype: DType, remedy: str = _REMEDY
) -> Tensor:
    """Compute sums of up to `count` of the `terms`, and raise if one overflows `dtype`.

    ``total_in(some_dtype)`` computes the sums in that dtype.
    """
    if dtype.kind not in "iu" or dtype.itemsize == 8 or _fits(terms.dtype, count, dtype):
        return total_in(dtype)
    wide = dtypes.int32 if _fits(terms.dtype, count, dtypes.int32) else dtypes.int64
    if wide not in terms._value.backend.dtypes:
        return checked_by_estimate(total_in, dtype, remedy)
    total, (least, greatest) = total_in(wide), assertions.RANGES[dtype]
    assertions.within(total, least, greatest, OverflowError, f"the sum {{value}} does not fit in {dtype}. {remedy}")
    return cast(total, dtype)


def checked_by_estimate(total_in: Callable[[DType], Tensor], dtype: DType, remedy: str = _REMEDY) -> Tensor:
    """Compute totals that may overflow even the widest integer dtype, and raise if one does.

    They are computed in floats too: a total that has wrapped around is far from that estimate.
    """
    estimate, total = total_in(dtypes.float32), total_in(dtype)
    has_wrapped = elementwise.abs(estimate - total) > 2.0 ** (8 * dtype.itemsize - 1)
    message = f"the result, about {{value}}, does not fit in {dtype}. {remedy}"
    assertions.forbid(has_wrapped, OverflowError, message, estimate)
    return copy(total)  # queued after the assertion, so reading it reports a failure


def check_fits_int32(value: Tensor | HostData, backend: Backend) -> None:
    """Check 64-bit integers before they are written to int32, the dtype of ``zeros(n, int)`` and ``arange(n)``."""
    if isinstance(value, HostData):
        numbers = np.asarray(value.data)
        if np.count_nonzero(numbers.astype(np.int32) != numbers) if numbers.ndim else abs(numbers.item()) >= 2**31:
            _check_fits_int32(numbers)  # the slower check, which has the message
    elif is_placed(value):
        _check_fits_int32(value)
    elif is_conditional(value):
        _check_fits_int32(realize(value, "the value", value.dtype, backend))
    else:
        on_host(_check_fits_int32, value)


def _check_fits_int32(numbers: Any) -> bool:
    numbers = numbers if isinstance(numbers, Tensor) else np.asarray(numbers)
    message = 'the value {value} does not fit in int32. Make the tensor with dtype="int64".'
    check_within(numbers, -(2**31), 2**31 - 1, message, OverflowError)
    return True
