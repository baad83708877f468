"""A tensor with no axes is either a scalar or a 0-d array, as in NumPy.

``x += 1`` binds the name to a new scalar, but writes into a 0-d array. Ops return scalars by default. The mark of a 0-d
array is that its `_geometry` is set.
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

# The geometries of 0-d parameters, by item size. They equal those of other 0-d arrays, but jit compares identities to
# find the tensors that became parameters during a trace.
_OF_PARAMETERS = {size: Geometry((), (), 0, size, True) for size in (1, 2, 4, 8, 16)}


def _has_no_axes(x: Any) -> bool:
    """False for subclasses of Tensor, such as `HostTracer` and `DynamicSlice`, which have rules of their own."""
    return type(x) is Tensor and not x._value.shape


def is_array(x: Any) -> bool:
    """Whether `x` is a 0-d array.

    If it is an argument of a jitted function, asking makes the trace depend on the answer.
    """
    if not isinstance(x, Tensor) or x._value.shape:
        return False
    if TRACE.get():
        views.locked(x)  # this creates its view group, which makes jit guard its geometry
    return x._geometry is not None


def as_array(x: T) -> T:
    """Turn the new tensor `x` into a 0-d array, if it is a scalar."""
    if _has_no_axes(x) and x._geometry is None:
        x._geometry = dense((), x._value.dtype.itemsize)
    return x


def as_scalar(x: T) -> T:
    """Turn the new tensor `x` into a scalar, if it is a 0-d array and not a view."""
    if _has_no_axes(x) and x._base is None:
        x._geometry = None
    return x


def same_kind(x: T, like: Any) -> T:
    """Turn the new 0-d tensor `x` into an array if `like` is one, and else into a scalar."""
    if not _has_no_axes(x):
        return x
    return as_array(x) if is_array(like) else as_scalar(x)


def as_parameter(x: T) -> T:
    """Mark a 0-d tensor as a parameter, so that ``+=`` updates it in place even if it began as a scalar."""
    if _has_no_axes(x) and x._base is None and (x._geometry is None or x._geometry.writeable):
        x._geometry = _OF_PARAMETERS[x._value.dtype.itemsize]
    return x


def is_parameter(x: Tensor) -> bool:
    return x._geometry is _OF_PARAMETERS[x._value.dtype.itemsize]


def draws_arrays(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a random op, so that as in NumPy the shape ``()`` gives a 0-d array, and no shape gives a scalar."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        drawn = function(*args, **kwargs)
        if _has_no_axes(drawn) and any(map(_is_empty_shape, (*args, *kwargs.values()))):
            as_array(drawn)
        return drawn

    return wrapper


def _is_empty_shape(thing: Any) -> bool:
    return isinstance(thing, tuple | list) and not thing
