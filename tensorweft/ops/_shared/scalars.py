"""A tensor with no axes is a scalar or a 0-d array, as in NumPy.

``x += 1`` gives the name a new scalar, but writes to an array. A scalar is what an op gives unless it says otherwise.
What tells an array from it is that an array has a geometry.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tensorweft.engine.geometry import Geometry, dense
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.ops._shared import views

P = ParamSpec("P")
T = TypeVar("T", bound=Any)

# Each equals the geometry of any other 0-d array, but jit can tell by its identity what a trace has made a parameter.
_OF_PARAMETERS = {size: Geometry((), (), 0, size, True) for size in (1, 2, 4, 8, 16)}


def _has_no_axes(x: Any) -> bool:
    """Stand-ins for numbers, and windows, have rules of their own."""
    return type(x) is Tensor and not x._value.shape


def is_array(x: Any) -> bool:
    """Whether it is a 0-d array. If it is an argument of a jitted function, the trace now depends on the answer."""
    if not isinstance(x, Tensor) or x._value.shape:
        return False
    if TRACE.get():
        views.locked(x)  # which gives it a family, and jit minds the geometry of each argument that has one
    return x._geometry is not None


def as_array(x: T) -> T:
    """Make an array of a new tensor, if it is a scalar."""
    if _has_no_axes(x) and x._geometry is None:
        x._geometry = dense((), x._value.dtype.itemsize)
    return x


def as_scalar(x: T) -> T:
    """Make a scalar of a new tensor, if it is a 0-d array and no view."""
    if _has_no_axes(x) and x._base is None:
        x._geometry = None
    return x


def same_kind(x: T, like: Any) -> T:
    """Make a 0-d array of a new tensor if `like` is one, and else a scalar."""
    if not _has_no_axes(x):
        return x
    return as_array(x) if is_array(like) else as_scalar(x)


def as_parameter(x: T) -> T:
    """From now on it is updated in place, however it was computed."""
    if _has_no_axes(x) and x._base is None and (x._geometry is None or x._geometry.writeable):
        x._geometry = _OF_PARAMETERS[x._value.dtype.itemsize]
    return x


def is_parameter(x: Tensor) -> bool:
    return x._geometry is _OF_PARAMETERS[x._value.dtype.itemsize]


def draws_arrays(function: Callable[P, T]) -> Callable[P, T]:
    """For a random op. As in NumPy, it gives an array for the shape ``()``, and a scalar if it is given no shape."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        drawn = function(*args, **kwargs)
        if _has_no_axes(drawn) and any(map(_is_empty_shape, (*args, *kwargs.values()))):
            as_array(drawn)
        return drawn

    return wrapper


def _is_empty_shape(thing: Any) -> bool:
    return isinstance(thing, tuple | list) and not thing
