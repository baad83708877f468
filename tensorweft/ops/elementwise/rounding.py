"""Rounding. Its gradient is 0."""

import math

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops.creation.basic import zeros_like
from tensorweft.ops.elementwise.complex_numbers import from_parts, imag, real
from tensorweft.ops.elementwise.floats import isfinite
from tensorweft.ops.elementwise.operands import deliver, in_steps, real_float, unary
from tensorweft.ops.elementwise.selection import where


@op
def floor(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The nearest whole number that is not larger. Integers keep their dtype.

    >>> tw.floor([1.5, -1.5]).tolist()
    [1.0, -2.0]
    """
    return _whole(names.Floor, x, out)


@op
def ceil(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The nearest whole number that is not smaller. Integers keep their dtype.

    >>> tw.ceil([1.5, -1.5]).tolist()
    [2.0, -1.0]
    """
    return _whole(names.Ceil, x, out)


@op
def trunc(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The nearest whole number toward 0. Integers keep their dtype.

    >>> tw.trunc([1.5, -1.5]).tolist()
    [1.0, -1.0]
    """
    return _whole(names.Trunc, x, out)


def _whole(name: str, x: TensorLike, out: Tensor | None) -> Tensor:
    x = convert_to_tensor(x, "x")
    return deliver(x.copy(), out) if x.dtype.kind in "biu" else unary(name, x, out, real_float)


@op
def rint(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The nearest whole number, as a float. A tie goes to the even one.

    >>> tw.rint([0.5, 1.5, 2.6]).tolist()
    [0.0, 2.0, 3.0]
    """
    return unary(names.Rint, x, out, inexact)


@op
def round(x: TensorLike, /, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """The nearest multiple of ``10 ** -decimals``, in the dtype of `x`. A tie goes to the even multiple.

    >>> tw.round([0.5, 1.5, 2.6]).tolist()
    [0.0, 2.0, 3.0]
    >>> tw.round([149, 250], -2).tolist()
    [100, 200]
    """
    x, decimals = convert_to_tensor(x, "x"), check.whole_number(decimals, "decimals")
    if x.dtype.kind in "biu":
        return deliver(x.copy() if decimals >= 0 else _round_integers(x, -decimals), out)
    if decimals == 0:
        return rint(x, out)
    if x.dtype.kind == "c":
        return deliver(from_parts(_round_floats(real(x), decimals), _round_floats(imag(x), decimals)), out)
    return in_steps(lambda x: _round_floats(x, decimals), x, out, inexact)


def _round_floats(x: Tensor, decimals: int) -> Tensor:
    x = ENGINE.run_kernel(names.StopGradient, {"x": x}, {})
    factor = 10.0 ** abs(decimals) if abs(decimals) <= 308 else math.inf
    if decimals > 0:
        whole = rint(x * factor)
        return where(isfinite(whole), whole / factor, x)  # a number so large that it overflows has no decimals to round
    whole = rint(x / factor)
    return where(isfinite(x), where(whole == 0, whole, whole * factor), x)


def _round_integers(x: Tensor, digits: int) -> Tensor:
    wide = dtypes.uint64 if x.dtype is dtypes.uint64 else dtypes.int64
    if digits >= len(str(np.iinfo(wide.name).max)):
        return zeros_like(x)
    unit, values = 10**digits, cast(x, wide)
    below, rest = values // unit, values % unit
    return cast((below + (rest + (below & 1) > unit // 2)) * unit, x.dtype)


around = round
