"""Norms of vectors and matrices."""

import math
import numbers
from typing import Any

from numpy.linalg import LinAlgError

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, real_dtype, working_dtype
from tensorweft.engine.shapes import Axes, with_unit_axes, without_axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import StopGradient
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops.creation.basic import full
from tensorweft.ops.elementwise import imag, real, sqrt, where
from tensorweft.ops.factorization.basic import check_matrices, inverted, matrices, svdvals
from tensorweft.ops.manipulation.reshaping import moveaxis, reshaped

_RESCALING = {dtypes.float32: (2.0**40, 2.0**88), dtypes.float64: (2.0**400, 2.0**600)}
"""For each dtype, the magnitude beyond which values are rescaled before squaring, and the factor.

Both are powers of two, so rescaling is exact.
"""


@op
def vector_norm(x: TensorLike, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The p-norm of the elements along `axis`, by default all. It overflows only if the result does.

    `ord` is any real number: 0 counts what is not zero, and the infinities give the extreme magnitudes.

    >>> tw.linalg.vector_norm([3, 4]).item()
    5.0
    """
    x = convert_to_tensor(x, "x")
    axes = check.axes(axis, x.ndim)
    return _finish(_of_vectors(cast(x, working_dtype(x.dtype)), axes, ord), x, axes, keepdims)


@op
def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Tensor:
    """The norm of each matrix. `ord` is "fro", "nuc", or 1, 2 or inf with either sign; 2 and "nuc" run on the CPU.

    >>> tw.linalg.matrix_norm([[1, -2], [3, 4]], ord=1).item()
    6.0
    """
    return norm(x, ord, (-2, -1), keepdims)


@op
def norm(x: TensorLike, /, ord: float | str | None = None, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` over one axis, or `matrix_norm` over two. With no `ord` it is the root of the sum of squares.

    >>> tw.linalg.norm([[3, 4], [5, 12]], axis=1).tolist()
    [5.0, 13.0]
    """
    x = convert_to_tensor(x, "x")
    axes = tuple(range(x.ndim)) if axis is None else check.distinct_axes(axis, x.ndim)
    wide = cast(x, working_dtype(x.dtype))
    if len(axes) == 1 or (axis is None and ord is None):
        result = _of_vectors(wide, axes, 2 if ord is None else ord)
    elif len(axes) == 2:
        result = _of_matrices(moveaxis(wide, axes, (-2, -1)), ord)
    else:
        message = f"a norm is over one axis or two, but got axes {axes} of shape {x.shape}."
        raise invalid(ValueError, f"{message} Pass axis=, or use vector_norm.")
    return _finish(result, x, axes, keepdims)


@op
def cond(x: TensorLike, /, p: float | str | None = None) -> Tensor:
    """The condition number of each matrix in the norm `p`, by default 2, which runs on the CPU. It is inf if singular.

    >>> tw.linalg.cond([[1, 0], [0, 4]], 1).item()
    4.0
    """
    x, dtype = matrices(x)
    if 0 in x.shape[-2:]:
        raise invalid(LinAlgError, f"an empty matrix has no condition number, but got shape {x.shape}. Check x.size.")
    if p in (None, 2, -2):
        values = svdvals(x)
        result = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        check_matrices(x, square=True)
        result = _of_matrices(x, p) * _of_matrices(inverted(x)[0], p)
    singular = (result != result) & (x == x).all((-2, -1))
    return cast(where(singular, math.inf, result), real_dtype(dtype))


def squared_magnitude(x: Tensor) -> Tensor:
    return squared_magnitude(real(x)) + squared_magnitude(imag(x)) if x.dtype.kind == "c" else x * x


def scale_for_squares(largest: Tensor) -> Tensor:
    """A factor for magnitudes up to `largest`, after which the sum of their squares neither overflows nor vanishes."""
    limit, factor = _RESCALING[largest.dtype]
    one = full((), 1, largest.dtype, device=largest.device)
    return where(largest > limit, 1 / factor, where(largest < 1 / limit, factor, one))


def _finish(result: Tensor, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    shape = (with_unit_axes if keepdims else without_axes)(x.shape, axes)
    return cast(reshaped(result, shape), real_dtype(inexact(x.dtype)))


def _of_vectors(x: Tensor, axes: tuple[int, ...], order: Any) -> Tensor:
    """A vector norm over `axes`, which are kept with length 1. The gradient of a zero norm is zero."""
    if not isinstance(order, numbers.Real):
        raise invalid(ValueError, f"ord must be a number for vectors, but got {brief(order)}. Use 1, 2 or inf.")
    p, dtype = float(order), real_dtype(x.dtype)
    if p == 0:
        return cast((x != 0).sum(axes, keepdims=True), dtype)
    if p == 1:
        return abs(x).sum(axes, keepdims=True)
    if p != -math.inf and x.size == 0:
        return full(with_unit_axes(x.shape, axes), 0 if p > 0 else math.inf, dtype, device=x.device)
    if math.isinf(p):
        return (abs(x).max if p > 0 else abs(x).min)(axes, keepdims=True)
    extreme = _of_vectors(ENGINE.run_kernel(StopGradient, {"x": x}, {}), axes, math.copysign(math.inf, p))
    vanishes = extreme == 0
    if p == 2:
        scale = scale_for_squares(extreme)
        parts = (real(x), imag(x)) if x.dtype.kind == "c" else (x,)  # apart, since a complex product spreads NaN
        first, *rest = (squared_magnitude(part * scale).sum(axes, keepdims=True) for part in parts)
        return where(vanishes, 0, sqrt(where(vanishes, 1, sum(rest, first))) / scale)
    scale = where(vanishes | (extreme == math.inf), 1, extreme)
    absent = x == 0
    total = where(absent, 0, where(absent, 1, abs(x) / scale) ** p).sum(axes, keepdims=True)
    return where(vanishes, 0, where(vanishes, 1, total) ** (1 / p) * scale)


def _of_matrices(x: Tensor, order: Any) -> Tensor:
    rows, columns = x.ndim - 2, x.ndim - 1
    if order in (None, "fro", "f"):
        return reshaped(_of_vectors(x, (rows, columns), 2), x.shape[:-2])
    if order == "nuc":
        return svdvals(x).sum(-1)
    if order not in (1, -1, 2, -2, math.inf, -math.inf):
        message = f"{brief(order)} is no ord for matrices."
        raise invalid(ValueError, f"{message} Use 'fro', 'nuc', or 1, 2 or inf with either sign.")
    sizes = svdvals(x) if abs(order) == 2 else abs(x).sum(rows if abs(order) == 1 else columns)
    if order < 0:
        return sizes.min(-1)
    return sizes.max(-1) if sizes.shape[-1] else sizes.sum(-1)
