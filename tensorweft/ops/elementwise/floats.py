"""The anatomy of floats: special values, signs, exponents and neighbours."""

import math

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, cast, common_operands, convert_to_tensor
from tensorweft.ops.elementwise.complex_numbers import from_parts, imag, real
from tensorweft.ops.elementwise.operands import binary, deliver, in_steps, real_float, unary
from tensorweft.ops.elementwise.selection import where

_LARGEST = {
    dtypes.float16: 65504.0,
    dtypes.bfloat16: (2 - 2.0**-7) * 2.0**127,
    dtypes.float32: (2 - 2.0**-23) * 2.0**127,
    dtypes.float64: (2 - 2.0**-52) * 2.0**1023,
}


@op
def isnan(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Where `x` is NaN.

    >>> tw.isnan([1.0, float("nan")]).tolist()
    [False, True]
    """
    x = convert_to_tensor(x, "x")
    return binary(names.NotEqual, x, x, out)


@op
def isfinite(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Where `x` is neither infinite nor NaN.

    >>> tw.isfinite([1.0, float("inf"), float("nan")]).tolist()
    [True, False, False]
    """
    x = convert_to_tensor(x, "x")
    return unary(names.IsFinite, x, out) if x.dtype.kind in "fc" else binary(names.Equal, x, x, out)


@op
def isinf(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Where `x`, or either of its parts, is infinite.

    >>> tw.isinf([1.0, float("-inf"), float("nan")]).tolist()
    [False, True, False]
    """
    x = convert_to_tensor(x, "x")
    return unary(names.IsInf, x, out) if x.dtype.kind in "fc" else binary(names.NotEqual, x, x, out)


@op
def isposinf(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Where `x` is positive infinity.

    >>> tw.isposinf([float("inf"), float("-inf")]).tolist()
    [True, False]
    """
    return _is_infinity(x, math.inf, out)


@op
def isneginf(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Where `x` is negative infinity.

    >>> tw.isneginf([float("inf"), float("-inf")]).tolist()
    [False, True]
    """
    return _is_infinity(x, -math.inf, out)


def _is_infinity(x: TensorLike, infinity: float, out: Tensor | None) -> Tensor:
    x = convert_to_tensor(x, "x")
    check.kind(x.dtype, "biuf", "real", "x")
    return binary(names.Equal, x, infinity, out) if x.dtype.kind == "f" else isinf(x, out)


@op
def nan_to_num(
    x: TensorLike,
    /,
    copy: bool = True,
    nan: TensorLike = 0.0,
    posinf: TensorLike | None = None,
    neginf: TensorLike | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with numbers in place of NaN and the infinities, which by default become the dtype's extremes.

    With ``copy=False`` a tensor or a NumPy array `x` is overwritten.

    >>> tw.nan_to_num([float("nan"), float("inf"), 2.0], posinf=9).tolist()
    [0.0, 9.0, 2.0]
    """
    if out is None and not copy and isinstance(x, np.ndarray):
        result = nan_to_num(x, True, nan, posinf, neginf)
        np.copyto(x, result.numpy(), where=~np.isfinite(x))
        return result
    if out is None and not copy and isinstance(x, Tensor):
        out = x
    x = convert_to_tensor(x, "x", backend=backend_of([nan, posinf, neginf, out]))
    if x.dtype.kind == "c":
        parts = [nan_to_num(part, True, nan, posinf, neginf) for part in (real(x), imag(x))]
        return deliver(from_parts(*parts), out)
    if x.dtype.kind != "f":
        return deliver(x.copy(), out)
    result, largest = x, _LARGEST[x.dtype]
    for name, test, given in (
        ("nan", isnan, nan),
        ("posinf", isposinf, largest if posinf is None else posinf),
        ("neginf", isneginf, -largest if neginf is None else neginf),
    ):
        value = common_operands({name: given}, lambda _: x.dtype, x._value.backend)[name]
        check.broadcasts_to(value.shape, x.shape, name)
        result = where(test(x), value, result)
    return deliver(result, out)


@op
def signbit(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Where the sign bit is set, as it is in -0.0.

    >>> tw.signbit([-1.0, -0.0, 0.0]).tolist()
    [True, True, False]
    """
    x = convert_to_tensor(x, "x")
    check.kind(x.dtype, "biuf", "real", "x")
    return unary(names.SignBit, x, out) if x.dtype.kind == "f" else binary(names.Less, x, False, out)


@op
def copysign(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The magnitude of `a` with the sign of `b`.

    >>> tw.copysign([1, -2], [-0.0, 5]).tolist()
    [-1.0, 2.0]
    """
    return binary(names.CopySign, a, b, out, real_float)


@op
def ldexp(x: TensorLike, exponent: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``x * 2 ** exponent`` for an integer exponent, exactly.

    >>> tw.ldexp(3, [2, -1]).tolist()
    [12.0, 1.5]
    """
    backend = backend_of([x, exponent, out])
    x, exponent = convert_to_tensor(x, "x", backend=backend), convert_to_tensor(exponent, "exponent", backend=backend)
    check.kind(exponent.dtype, "biu", "of an integer dtype", "exponent")
    check.broadcastable({"x": x, "exponent": exponent})
    return in_steps(lambda x: binary(names.Ldexp, x, cast(exponent, x.dtype), None), x, out, real_float)


@op
def nextafter(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The next value of the dtype after `a`, in the direction of `b`.

    >>> tw.nextafter(tw.array(2048, "float16"), [0, 5000]).tolist()
    [2047.0, 2050.0]
    """
    inputs = common_operands({"a": a, "b": b}, real_float)
    check.broadcastable(inputs)
    return deliver(ENGINE.run_kernel(names.NextAfter, inputs, {"among": inputs["a"].dtype}), out)
