"""NumPy's ``order=``. It moves no data here, but decides which reshapes of a new tensor are views."""

import functools
from typing import Any

import numpy as np

from tensorweft.engine.geometry import Geometry, dense, ordered
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.ops._shared.views import geometry_for_choice


def laid_out(x: Tensor, order: str | None, like: Any = None) -> Tensor:
    """Record the memory order of the new tensor `x`.

    "K" takes the order of the tensor or array `like`. "A" means "F" if `like` is in Fortran order, and else "C".
    """
    shape = x._value.shape
    x._geometry = None if shape else dense((), x._value.dtype.itemsize)  # this makes it a 0-d array, not a scalar
    if order == "C" or len(shape) < 2:
        return x
    if order != "F":
        if isinstance(like, np.ndarray) and not like.flags.c_contiguous:
            given = Geometry((), (), 0, like.itemsize, True).with_axes(like.shape, like.strides)
        elif isinstance(like, Tensor) and (like._geometry or TRACE.get()):
            given = geometry_for_choice(like)
        else:
            return x
        if len(given.shape) != len(shape) or (order == "A" and not _has_order(given, _reversed(len(shape)))):
            return x
        if given.contiguous:
            return x
    axes = _reversed(len(shape)) if order == "F" else _by_stride(given.strides)
    geometry = ordered(shape, x._value.dtype.itemsize, axes)
    x._geometry = None if geometry.contiguous or 0 in shape else geometry
    return x


def _reversed(rank: int) -> tuple[int, ...]:
    return tuple(reversed(range(rank)))


@functools.lru_cache(maxsize=1024)
def _by_stride(strides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def satisfies(x: Tensor, order: str | None) -> bool:
    """Whether ``asarray(x, order=order)`` needs no copy."""
    if order == "F":
        return _has_order(geometry_for_choice(x), _reversed(x.ndim))
    return order != "C" or geometry_for_choice(x).contiguous


def _has_order(geometry: Geometry, axes: tuple[int, ...]) -> bool:
    return geometry.strides == ordered(geometry.shape, geometry.itemsize, axes).strides
