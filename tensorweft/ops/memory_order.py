"""NumPy's ``order=``. It moves no data here, but decides which reshapes of a new tensor are views."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft.engine.geometry import Geometry, dense, ordered
from tensorweft.engine.tensor import Tensor


def laid_out(x: Tensor, order: str | None, like: Any = None) -> Tensor:
    """Give the new tensor `x` this order. "K" keeps that of the tensor or array `like`, and "A" does if it is "F"."""
    x._geometry = None if x._value.shape else dense((), x._value.dtype.itemsize)  # a 0-d array, and no scalar
    if order == "C" or len(shape := x._value.shape) < 2:
        return x
    axes = tuple(reversed(range(len(shape))))
    if order != "F":
        if isinstance(like, np.ndarray) and not like.flags.c_contiguous:
            given = Geometry((), (), 0, like.itemsize, True).with_axes(like.shape, like.strides)
        elif isinstance(like, Tensor) and like._geometry:
            given = like._geometry
        else:
            return x
        if len(given.shape) != len(shape) or (order == "A" and not _has_order(given, axes)):
            return x
        axes = tuple(sorted(range(len(shape)), key=lambda axis: -abs(given.strides[axis])))
    return with_order(x, axes)


def with_order(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The same for axes from the slowest to the fastest."""
    geometry = ordered(x.shape, x.dtype.itemsize, tuple(axes))
    x._geometry = None if geometry.contiguous or 0 in x.shape else geometry
    return x


def satisfies(x: Tensor, order: str | None) -> bool:
    """Whether ``asarray(x, order=order)`` needs no copy."""
    if order == "F":
        return _has_order(x._geometry or ordered(x.shape, x.itemsize, (*range(x.ndim),)), (*range(x.ndim)[::-1],))
    return order != "C" or x._geometry is None or x._geometry.contiguous


def _has_order(geometry: Geometry, axes: tuple[int, ...]) -> bool:
    return geometry.strides == ordered(geometry.shape, geometry.itemsize, axes).strides
