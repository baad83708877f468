"""Circular and hyperbolic functions, and their inverses. Angles are in radians."""

import math

from tensorweft import kernel_names as names
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops.elementwise.operands import binary, deliver, in_steps, real_float, unary
from tensorweft.ops.elementwise.selection import where


@op
def sin(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The sine.

    >>> print(tw.round(tw.sin([0, 1]), 3))
    [0.    0.841]
    """
    return unary(names.Sin, x, out, inexact)


@op
def cos(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The cosine.

    >>> print(tw.round(tw.cos([0, 1]), 3))
    [1.   0.54]
    """
    return unary(names.Cos, x, out, inexact)


@op
def tan(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The tangent.

    >>> print(tw.round(tw.tan([0, 1]), 3))
    [0.    1.557]
    """
    return unary(names.Tan, x, out, inexact)


@op
def sec(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The secant, ``1 / cos(x)``.

    >>> print(tw.round(tw.sec([0, 1]), 3))
    [1.    1.851]
    """
    return in_steps(lambda x: 1 / cos(x), x, out, inexact)


@op
def sinc(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``sin(pi * x) / (pi * x)``: 1 at 0, and 0 at every other integer.

    >>> print(tw.round(tw.sinc([0, 0.5, 1]), 3))
    [1.    0.637 0.   ]
    """
    x = convert_to_tensor(x, "x")
    if x.dtype.kind != "c":
        return unary(names.Sinc, x, out, inexact)
    turned, at_zero = math.pi * x, x == 0
    divisor = where(at_zero, 1, turned)
    near_zero = where(at_zero, turned, 0)  # a Taylor series, so that derivatives at 0 are right
    return deliver(where(at_zero, 1 - near_zero * near_zero / 6, sin(divisor) / divisor), out)


@op
def arcsin(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The inverse sine, from -pi/2 to pi/2.

    >>> print(tw.round(tw.arcsin([0, 1]), 3))
    [0.    1.571]
    """
    return unary(names.Asin, x, out, inexact)


@op
def arccos(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The inverse cosine, from 0 to pi.

    >>> print(tw.round(tw.arccos([1, -1]), 3))
    [0.    3.142]
    """
    return unary(names.Acos, x, out, inexact)


@op
def arctan(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The inverse tangent, from -pi/2 to pi/2.

    >>> print(tw.round(tw.arctan([0, 1]), 3))
    [0.    0.785]
    """
    return unary(names.Atan, x, out, inexact)


@op
def arctan2(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The angle of the point with ordinate `a` and abscissa `b`, from -pi to pi.

    >>> print(tw.round(tw.arctan2([1, 0], [1, -1]), 3))
    [0.785 3.142]
    """
    return binary(names.Atan2, a, b, out, real_float)


@op
def sinh(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The hyperbolic sine.

    >>> print(tw.round(tw.sinh([0, 1]), 3))
    [0.    1.175]
    """
    return unary(names.Sinh, x, out, inexact)


@op
def cosh(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The hyperbolic cosine.

    >>> print(tw.round(tw.cosh([0, 1]), 3))
    [1.    1.543]
    """
    return unary(names.Cosh, x, out, inexact)


@op
def tanh(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent.

    >>> tw.tanh([-100, 0, 100]).tolist()
    [-1.0, 0.0, 1.0]
    """
    return unary(names.Tanh, x, out, inexact)


@op
def arcsinh(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic sine.

    >>> print(tw.round(tw.arcsinh([0, 1]), 3))
    [0.    0.881]
    """
    return unary(names.Asinh, x, out, inexact)


@op
def arccosh(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic cosine.

    >>> print(tw.round(tw.arccosh([1, 2]), 3))
    [0.    1.317]
    """
    return unary(names.Acosh, x, out, inexact)


@op
def arctanh(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent.

    >>> print(tw.round(tw.arctanh([0, 0.5]), 3))
    [0.    0.549]
    """
    return unary(names.Atanh, x, out, inexact)


@op
def deg2rad(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Degrees as radians.

    >>> print(tw.round(tw.deg2rad([0, 180]), 3))
    [0.    3.142]
    """
    return in_steps(lambda x: x * (math.pi / 180), x, out, real_float)


@op
def rad2deg(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Radians as degrees.

    >>> print(tw.round(tw.rad2deg([0, 1]), 3))
    [ 0.    57.296]
    """
    return in_steps(lambda x: x * (180 / math.pi), x, out, real_float)


acos = arccos
acosh = arccosh
asin = arcsin
asinh = arcsinh
atan = arctan
atan2 = arctan2
atanh = arctanh
