"""Comparison."""

import math
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.op import op
from tensorweft.engine.promotion import numeric, promote, real_dtype, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import HostTracer, backend_of, cast, common_operands, convert_to_tensor
from tensorweft.ops._shared.host_operands import as_given, is_placed, on_host
from tensorweft.ops.elementwise.floats import isfinite, isnan
from tensorweft.ops.elementwise.operands import binary, deliver
from tensorweft.ops.elementwise.selection import maximum, minimum, where

_ROUNDINGS = {
    names.Less: (math.floor, math.ceil),
    names.LessEqual: (math.ceil, math.floor),
    names.Greater: (math.ceil, math.floor),
    names.GreaterEqual: (math.floor, math.ceil),
}
"""For each comparison, how to round a float on its left and on its right so that it compares alike with integers."""


def _as_whole(name: str, side: int, number: Any, other: Any) -> Any:
    """Round a Python float that is compared with an integer tensor, since promotion would round the tensor instead."""
    if not (is_placed(other) and other.dtype.kind in "iu"):
        return number
    if isinstance(number, HostTracer):
        return _widened(name, side, number, other)
    return _rounded(name, side, number)


def _rounded(name: str, side: int, number: Any) -> Any:
    if not isinstance(number, float):
        return number
    if not math.isfinite(number):
        return float(number)
    if name in _ROUNDINGS:
        return _ROUNDINGS[name][side](number)
    return int(number) if number.is_integer() else math.nan


def _widened(name: str, side: int, number: Tensor, other: Tensor) -> Tensor:
    """`_as_whole` under jit.

    The number changes between calls, so it gets a dtype with a wider range than the tensor's.
    """
    kind = type(as_given(number))
    if kind not in (int, float) or other.dtype.itemsize == 8 or (kind is int and other.dtype is dtypes.int32):
        return number
    wide, far = (dtypes.int32, 2**30) if other.dtype.itemsize < 4 else (dtypes.int64, 2**62)
    never = -far if (name in (names.Less, names.LessEqual)) == bool(side) else far

    def whole(given: float) -> int:
        rounded = _rounded(name, side, given)
        return never if rounded != rounded else int(max(-far, min(rounded, far)))

    return convert_to_tensor(on_host(whole, number), "ab"[side], dtype=wide, backend=other._value.backend)


def _compare(name: str, a: Any, b: Any, out: Tensor | None) -> Tensor:
    """Compare exactly, even integers that have no common dtype."""
    if type(a) is Tensor and a._value.dtype.kind == "f" and (type(b) is float or (type(b) is int and b == 0)):
        return binary(name, a, b, out)
    a, b = _as_whole(name, 0, a, b), _as_whole(name, 1, b, a)
    types = [getattr(each, "dtype", None) for each in (a, b)]
    if {getattr(dtype, "kind", None) for dtype in types} == {"i", "u"} and dtypes.uint64 in types:
        backend = backend_of([a, b])
        a, b = (convert_to_tensor(each, key, backend=backend) for key, each in (("a", a), ("b", b)))
        if promote([a.dtype, b.dtype]).kind == "f":
            # Where the signed operand is negative, comparing it with 0 gives the answer.
            by_sign = binary(name, a, 0, None) if a.dtype.kind == "i" else binary(name, 0, b, None)
            by_bits = binary(name, a, b, None, lambda _: dtypes.uint64)
            return deliver(where((a if a.dtype.kind == "i" else b) < 0, by_sign, by_bits), out)
    try:
        return binary(name, a, b, out)
    except OverflowError:
        if (type(a) is int) == (type(b) is int):
            raise
        # A Python integer beyond the other operand's range compares with every element as it does with 0.
        other, number = (b, a) if type(a) is int else (a, b)
        other = convert_to_tensor(other, "a")
        zeros, sign = binary(names.Less, other, other, None), 1 if number > 0 else -1
        return binary(name, sign, zeros, out) if type(a) is int else binary(name, zeros, sign, out)


@op
def equal(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a == b``.

    >>> tw.equal([1, 2, 3], 2).tolist()
    [False, True, False]
    """
    return _compare(names.Equal, a, b, out)


@op
def not_equal(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a != b``.

    >>> tw.not_equal([1, 2, 3], 2).tolist()
    [True, False, True]
    """
    return _compare(names.NotEqual, a, b, out)


@op
def less(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a < b``.

    >>> tw.less([1, 2, 3], 2).tolist()
    [True, False, False]
    """
    return _compare(names.Less, a, b, out)


@op
def less_equal(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a <= b``.

    >>> tw.less_equal([1, 2, 3], 2).tolist()
    [True, True, False]
    """
    return _compare(names.LessEqual, a, b, out)


@op
def greater(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a > b``.

    >>> tw.greater([1, 2, 3], 2).tolist()
    [False, False, True]
    """
    return _compare(names.Greater, a, b, out)


@op
def greater_equal(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a >= b``.

    >>> tw.greater_equal([1, 2, 3], 2).tolist()
    [False, True, True]
    """
    return _compare(names.GreaterEqual, a, b, out)


@op
def isclose(
    a: TensorLike,
    b: TensorLike,
    /,
    rtol: TensorLike = 1e-5,
    atol: TensorLike = 1e-8,
    equal_nan: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Where ``abs(a - b) <= atol + rtol * abs(b)``. An infinity is close only to itself.

    >>> tw.isclose([1.0, 1.0], [1.000001, 1.1]).tolist()
    [True, False]
    """
    backend = backend_of([a, b, rtol, atol, out])
    try:
        operands = common_operands({"a": a, "b": b}, numeric, backend)
    except OverflowError:  # a Python integer beyond the other operand's range
        operands = common_operands({"a": a, "b": b}, working_dtype, backend)
    a, b = operands.values()
    dtype = working_dtype(a.dtype)
    tolerances = common_operands({"rtol": rtol, "atol": atol}, lambda _: real_dtype(dtype), a._value.backend)
    check.broadcastable(operands | tolerances)
    allowed = tolerances["atol"] + tolerances["rtol"] * abs(cast(b, dtype))
    if a.dtype.kind in "iu":  # floats cannot tell large integers apart, but their distance fits the unsigned dtype
        distance = cast(maximum(a, b) - minimum(a, b), dtypes.as_dtype(f"uint{8 * a.dtype.itemsize}"))
        return deliver((cast(distance, dtype) <= allowed) | (a == b), out)
    close = ((abs(cast(a, dtype) - b) <= allowed) & isfinite(b)) | (a == b)
    return deliver(close | (isnan(a) & isnan(b)) if equal_nan else close, out)
