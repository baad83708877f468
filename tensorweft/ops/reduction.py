"""Reductions.

``axis`` is one axis, several, or None for all. ``keepdims`` leaves the reduced axes in the result with length 1.
"""

import builtins
import math
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.core import ENGINE
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import accumulated, inexact, promote
from tensorweft.engine.shapes import with_unit_axes
from tensorweft.engine.tensor import Axes, Tensor, TensorLike
from tensorweft.ops import check
from tensorweft.ops.convert import cast, convert_to_tensor, convert_toward
from tensorweft.ops.manipulation import reshaped
from tensorweft.ops.views import deliver

__all__ = ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum"]


def _finish(result: Tensor, x: Tensor, axes: tuple[int, ...], out: Tensor | None, keepdims: bool) -> Tensor:
    return deliver(reshaped(result, with_unit_axes(x.shape, axes)) if keepdims else result, out)


def _accumulate(name: str, x: Any, axis: Any, dtype: DTypeLike | None, out: Tensor | None, keepdims: bool) -> Tensor:
    x = convert_toward(x, "x", dtype)
    axes = check.axes(axis, x.ndim)
    wanted = accumulated(x.dtype) if dtype is None else as_dtype(dtype)
    # The kernels widen as they read. Any other conversion may change the elements, so it comes first.
    terms = x if promote([x.dtype, wanted]) is wanted else cast(x, wanted)
    return _finish(ENGINE.run_kernel(name, {"x": terms}, {"axes": axes, "dtype": wanted}), x, axes, out, keepdims)


def _extreme(name: str, x: Any, axis: Any, out: Tensor | None, keepdims: bool) -> Tensor:
    x = convert_to_tensor(x, "x")
    axes = _nonempty_axes(x, axis)
    return _finish(ENGINE.run_kernel(name, {"x": x}, {"axes": axes}), x, axes, out, keepdims)


def _position(name: str, x: Any, axis: Any, out: Tensor | None, keepdims: bool) -> Tensor:
    x = convert_to_tensor(x, "x")
    axes = _nonempty_axes(x, None if axis is None else check.whole_number(axis, "axis"))
    searched, along = (x, axes[0]) if len(axes) == 1 else (reshaped(x, (x.size,)), 0)
    return _finish(ENGINE.run_kernel(name, {"x": searched}, {"axis": along}), x, axes, out, keepdims)


def _nonempty_axes(x: Tensor, axis: Any) -> tuple[int, ...]:
    axes = check.axes(axis, x.ndim)
    if builtins.any(x.shape[each] == 0 for each in axes):
        message = f"an empty axis has no largest or smallest element, but x has shape {x.shape} and axes are {axes}."
        raise invalid(ValueError, f"{message} Check x.size first, or reduce another axis.")
    return axes


@op
def sum(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum. Bools and small integers sum to 32 bits; 16-bit floats are added in float32.

    >>> tw.sum([[1, 2], [3, 4]], axis=0).tolist()
    [4, 6]
    """
    return _accumulate(names.Sum, x, axis, dtype, out, keepdims)


@op
def prod(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The product, with the dtypes of `sum`.

    >>> tw.prod([[1, 2], [3, 4]], axis=1).tolist()
    [2, 12]
    """
    return _accumulate(names.Prod, x, axis, dtype, out, keepdims)


@op
def mean(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The average. Integers give floats, and an empty axis gives NaN.

    >>> tw.mean([1, 2]).tolist()
    1.5
    """
    x = convert_toward(x, "x", dtype)
    axes = check.axes(axis, x.ndim)
    wanted = inexact(x.dtype) if dtype is None else as_dtype(dtype)
    count = math.prod(x.shape[each] for each in axes)
    if wanted.kind in "fc":
        average = sum(x, axes, promote([wanted, dtypes.float32]), keepdims=keepdims) / count
    else:  # NumPy truncates, and a float32 quotient would lose digits
        total = cast(sum(x, axes, wanted, keepdims=keepdims), dtypes.uint64 if wanted.kind == "u" else dtypes.int64)
        average = total // count + ((total < 0) & (total % count != 0))
    return deliver(cast(average, wanted), out)


@op
def max(x: TensorLike, /, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if there is one. Equal largest elements share the gradient.

    >>> tw.max([[1, 5], [3, 2]], axis=1).tolist()
    [5, 3]
    """
    return _extreme(names.Max, x, axis, out, keepdims)


@op
def min(x: TensorLike, /, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one. Equal smallest elements share the gradient.

    >>> tw.min([[1, 5], [3, 2]], axis=1).tolist()
    [1, 2]
    """
    return _extreme(names.Min, x, axis, out, keepdims)


@op
def argmax(x: TensorLike, /, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False) -> Tensor:
    """The position, as int32, of the first largest element or the first NaN. With no axis, `x` is flattened.

    >>> tw.argmax([1, 7, 7]).tolist()
    1
    """
    return _position(names.ArgMax, x, axis, out, keepdims)


@op
def argmin(x: TensorLike, /, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False) -> Tensor:
    """The position, as int32, of the first smallest element or the first NaN. With no axis, `x` is flattened.

    >>> tw.argmin([[4, 2], [1, 3]], axis=1).tolist()
    [1, 0]
    """
    return _position(names.ArgMin, x, axis, out, keepdims)


@op
def any(x: TensorLike, /, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero.

    >>> tw.any([[0, 0], [0, 3]], axis=1).tolist()
    [False, True]
    """
    return _accumulate(names.Sum, x, axis, dtypes.bool_, out, keepdims)


@op
def all(x: TensorLike, /, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero.

    >>> tw.all([[1, 2], [0, 3]], axis=1).tolist()
    [True, False]
    """
    return _accumulate(names.Prod, x, axis, dtypes.bool_, out, keepdims)
