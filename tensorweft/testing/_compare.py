"""Comparing a result with a reference that was computed in 64 bits, and describing the differences."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.dtypes import DType
from tensorweft.testing._case import Operands, Tolerance
from tensorweft.testing._data import Array, dtype_of, float_limits, widened
from tensorweft.testing._operands import named_operands

_SHOWN = 4  # wrong elements


def _ulp(size: Any, dtype: DType) -> Any:
    gap, least, greatest = float_limits(dtype)
    return np.ldexp(gap, np.frexp(np.clip(size, least, greatest))[1] - 1)


def _same(got: Array, want: Array, dtype: DType, signed_zeros: bool) -> Any:
    """Which real elements equal `want`, which is rounded to `dtype`. A subnormal may have been flushed to zero."""
    same = (got == want) | (np.isnan(got) & np.isnan(want)) | ((got == 0) & (np.abs(want) < float_limits(dtype)[1]))
    return same & ~_wrong_zero(got, want) if signed_zeros else same


def _wrong_zero(got: Array, want: Array) -> Any:
    return (got == 0) & (want == 0) & (np.signbit(got) != np.signbit(want))


def close_elements(got: Array, want: Array, dtype: DType, tolerance: Tolerance, arguments: Mapping[str, Any]) -> Any:
    """Which elements of `got`, a widened result of `dtype`, are close enough to `want`."""
    if want.dtype.kind not in "fc":
        return got == want
    rounded = widened(host.cast(want, dtype)) if dtype.kind == want.dtype.kind else want
    signed_zeros = tolerance.signed_zeros and not (tolerance.ulps and dtype.kind == "c")
    same = _same(got.real, rounded.real, dtype, signed_zeros) & _same(got.imag, rounded.imag, dtype, signed_zeros)
    if not tolerance.ulps:
        return same
    size = tolerance.scale(want, **arguments) if tolerance.scale else np.abs(want)
    if dtype.itemsize == 2:
        allowed = tolerance.ulps * _ulp(size, dtypes.float32) + 2 * _ulp(np.abs(want), dtype)
    else:
        allowed = tolerance.ulps * _ulp(size, dtype)
    flushed = (got == 0) & (np.abs(want) < float_limits(dtype)[1] + allowed)
    close = (np.abs(got - want) <= allowed) | flushed
    if dtype.kind == "c":  # at a pole, libraries differ in which parts are infinite and which NaN
        return same | close | ~(np.isfinite(got) | np.isfinite(rounded))
    return same | (close & ~_wrong_zero(got, want) if signed_zeros else close)


def same_bits(got: Array, want: Array) -> Any:
    def octets(array: Array) -> Array:
        return np.frombuffer(array.tobytes(), np.uint8).reshape(*array.shape, array.itemsize)

    return (octets(got) == octets(want)).all(-1)


def describe_differences(agree: Any, got: Array, want: Array, operands: Operands | None = None) -> str:
    """Lines that show the first wrong elements, and for an elementwise kernel the `operands` that gave them."""
    wrong = np.argwhere(~np.asarray(agree))
    spread = {key: np.broadcast_to(widened(np.asarray(x)), got.shape) for key, x in (operands or {}).items()}
    lines = [f"{len(wrong)} of {got.size} elements differ"]
    for position in map(tuple, wrong[:_SHOWN].tolist()):
        given = "".join(f"{key}={x[position]}, " for key, x in spread.items())
        lines.append(f"  at {list(position)}: {given}got {widened(got)[position]}, expected {widened(want)[position]}")
    return "\n".join(lines)


def describe_call(inputs: Operands, attrs: Mapping[str, Any]) -> str:
    lines = []
    for key, operand in list(named_operands(inputs).items())[:_SHOWN]:
        x = np.asarray(operand)
        elements = np.array2string(widened(x).ravel(), 1000, 6, threshold=16, edgeitems=4, separator=", ")
        lines.append(f"  {key}: {dtype_of(x)} of shape {x.shape}, {elements}")
    return "\n".join(lines + [f"  {key}: {getattr(value, 'name', value)}" for key, value in attrs.items()])
