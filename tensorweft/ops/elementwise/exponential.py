"""Roots, exponentials, logarithms and their relatives."""

from tensorweft import kernel_names as names
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops.elementwise.operands import binary, in_steps, real_float, unary


@op
def sqrt(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The square root.

    >>> tw.sqrt([4, 9, -1]).tolist()
    [2.0, 3.0, nan]
    """
    return unary(names.Sqrt, x, out, inexact)


@op
def rsqrt(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``1 / sqrt(x)``.

    >>> tw.rsqrt([4, 0]).tolist()
    [0.5, inf]
    """
    return in_steps(lambda x: 1 / sqrt(x), x, out, inexact)


@op
def cbrt(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The real cube root.

    >>> tw.cbrt([27, -8]).tolist()
    [3.0, -2.0]
    """
    return unary(names.Cbrt, x, out, real_float)


@op
def hypot(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``sqrt(a**2 + b**2)``, without overflow or underflow on the way.

    >>> tw.hypot([3, 5], [4, 12]).tolist()
    [5.0, 13.0]
    """
    return binary(names.Hypot, a, b, out, real_float)


@op
def exp(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """e to the power of `x`.

    >>> tw.exp([0.0, float("-inf")]).tolist()
    [1.0, 0.0]
    """
    return unary(names.Exp, x, out, inexact)


@op
def exp2(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """2 to the power of `x`.

    >>> tw.exp2([3, -1]).tolist()
    [8.0, 0.5]
    """
    return unary(names.Exp2, x, out, inexact)


@op
def expm1(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``exp(x) - 1``, accurate near 0 too.

    >>> print(tw.round(tw.expm1([0, 1]), 3))
    [0.    1.718]
    """
    return unary(names.Expm1, x, out, inexact)


@op
def log(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The natural logarithm.

    >>> tw.log([1, 0]).tolist()
    [0.0, -inf]
    """
    return unary(names.Log, x, out, inexact)


@op
def log2(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2.

    >>> tw.log2([8, 0.5]).tolist()
    [3.0, -1.0]
    """
    return unary(names.Log2, x, out, inexact)


@op
def log10(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10.

    >>> tw.log10([1, 1000]).tolist()
    [0.0, 3.0]
    """
    return unary(names.Log10, x, out, inexact)


@op
def log1p(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``log(1 + x)``, accurate near 0 too.

    >>> print(tw.round(tw.log1p([0, 1]), 3))
    [0.    0.693]
    """
    return unary(names.Log1p, x, out, inexact)


@op
def logaddexp(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``log(exp(a) + exp(b))``, without overflow.

    >>> tw.logaddexp([1000, 0], -1000).tolist()
    [1000.0, 0.0]
    """
    return binary(names.LogAddExp, a, b, out, real_float)


@op
def logaddexp2(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``log2(2**a + 2**b)``, without overflow.

    >>> tw.logaddexp2([3, 1000], 3).tolist()
    [4.0, 1000.0]
    """
    return binary(names.LogAddExp2, a, b, out, real_float)


@op
def sigmoid(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``1 / (1 + exp(-x))``, without overflow.

    >>> tw.sigmoid([-200, 0, 200]).tolist()
    [0.0, 0.5, 1.0]
    """
    return unary(names.Sigmoid, x, out, real_float)


@op
def erf(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The error function.

    >>> print(tw.round(tw.erf([0, 1, -10]), 3))
    [ 0.     0.843 -1.   ]
    """
    return unary(names.Erf, x, out, real_float)
