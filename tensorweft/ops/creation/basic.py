"""Making tensors. Each function takes ``device=``, which defaults to the current backend or to that of its tensor.

NumPy's ``order=`` decides which reshapes of the result are views. It says nothing of a backend's memory.
"""

import math
import numbers
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike, find_backend
from tensorweft.engine.backends.protocol import Backend, Spec
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op, view_op
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Arange, Fill, Transfer
from tensorweft.ops._shared import check
from tensorweft.ops._shared.argument_values import check_fits_default_int
from tensorweft.ops._shared.convert import (
    HostData,
    backend_of,
    cast,
    classify,
    classify_toward,
    convert_toward,
    host_array,
    needed_dtype,
    realize,
)
from tensorweft.ops._shared.host_operands import as_given, number_dtypes
from tensorweft.ops._shared.memory_order import laid_out, satisfies
from tensorweft.ops._shared.scalars import as_array, is_array, same_kind
from tensorweft.ops._shared.views import own_copy

__all__ = [
    "arange",
    "array",
    "asarray",
    "astype",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "identity",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


@view_op
def array(
    data: TensorLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str = "K",
    ndmin: int = 0,
    device: DeviceLike | None = None,
) -> Tensor:
    """A new tensor with a copy of `data`. NumPy arrays keep their dtype; Python numbers become int32 or float32.

    `copy` is as in `asarray`. Axes of length 1 are added in front until there are `ndmin`.

    >>> tw.array([[1, 2], [3, 4.5]]).dtype
    float32
    """
    x = asarray(data, dtype, order, device=device, copy=copy)
    missing = check.whole_number(ndmin, "ndmin") - x.ndim
    return x[(None,) * missing] if missing > 0 else x


@view_op
def asarray(
    data: TensorLike,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    *,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """Like `array`, but a tensor that needs no conversion is returned as it is, unless it is a scalar.

    With ``copy=False`` a cpu tensor shares a NumPy array's memory and sees writes to it, and so do its slices,
    reshapes and transposes. A write to the tensor never reaches the array, and ends the sharing.

    >>> x = tw.ones(2)
    >>> tw.asarray(x) is x
    True
    """
    check.layout(order)
    source, wanted = classify_toward(data, "data", dtype)
    backend = (device is None and backend_of([source])) or find_backend(device)
    if copy is False:
        return _shared(data, source, wanted, backend, order)
    if dtype is int:
        source = _checked_for_int(source, wanted, backend)
    x = realize(source, "data", wanted, backend)
    if x._value.backend is not backend:
        x = to_device(x, backend.device)
    elif x is data and not copy and satisfies(x, order):
        return x if x.shape or is_array(x) else as_array(x._snapshot())
    elif x is data or (copy and isinstance(data, Tensor) and x.dtype is data.dtype):
        x = own_copy(x)
    return laid_out(x, order, data)


def _checked_for_int(source: Tensor | HostData, wanted: DType, backend: Backend | None) -> Tensor | HostData:
    """With ``dtype=int``, check that floats fit in int32. Python floats are checked later, as they are converted."""
    given = source.data if isinstance(source, HostData) else as_given(source)
    if wanted is dtypes.int32 and source.dtype.kind == "f" and isinstance(given, Tensor | np.ndarray | np.generic):
        source = realize(source, "data", source.dtype, backend)
        check_fits_default_int(source, int, wanted)
    return source


def _shared(data: Any, source: Tensor | HostData, dtype: DType, backend: Backend, order: str) -> Tensor:
    if isinstance(source, Tensor):
        if not satisfies(source, order):
            message = f"copy=False cannot give order {order!r} to a tensor (shape {source.shape}) that has another."
            raise invalid(ValueError, f"{message} Leave out copy=False.")
        if isinstance(data, Tensor) and source.dtype is dtype and source._value.backend is backend:
            return source
    elif isinstance(data, np.ndarray) and data.dtype == dtype and backend.name == "cpu":
        return laid_out(Tensor(host.wrap(backend, source.data.view(), borrowed=True)), order, data)
    message = f"copy=False cannot turn {type(data).__name__} data of {source.dtype} into {dtype} on {backend.name}."
    raise invalid(ValueError, f"{message} Only a NumPy array on cpu can be shared; leave out copy=False.")


@view_op
def copy(x: TensorLike, /, order: str = "K") -> Tensor:
    """An independent tensor with the same elements.

    >>> x = tw.zeros(2)
    >>> y = tw.copy(x)
    >>> y += 1
    >>> x.tolist()
    [0.0, 0.0]
    """
    return array(x, order=order)


@view_op
def astype(x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike | None = None) -> Tensor:
    """Convert to another dtype, as NumPy does: floats are truncated to integers, and integers wrap around.

    Python's `int` and `float` mean the default dtypes, but 64 bits for 64-bit data. With ``copy=False`` a tensor that
    needs no conversion is returned as it is.

    >>> tw.astype([-1.7, 2.9], "int32").tolist()
    [-1, 2]
    """
    if type(x) is Tensor and x._value.shape and device is None and dtype is not int:  # the fast path
        result = cast(x, as_dtype(dtype, x._value.dtype))
        if result is not x:
            return laid_out(result, "K", x)
    given: Any = x
    if dtype is int:
        source, wanted = classify_toward(x, "x", int)
        given = _checked_for_int(source, wanted, None if device is None else find_backend(device))
    result = convert_toward(given, "x", dtype)
    result = cast(result, as_dtype(dtype, result.dtype))
    if result is x and not copy and device is None:
        return result
    if result is not x:
        laid_out(result, "K", x)
    result = asarray(result, device=device, copy=(copy and result is x) or None)
    return same_kind(result, x) if isinstance(x, Tensor) else result


@view_op
def to_device(x: Tensor, device: DeviceLike) -> Tensor:
    target = find_backend(device)
    moved = copy(x) if target is x._value.backend else ENGINE.run_kernel(Transfer, {"x": x}, {"target": target})
    return same_kind(moved._snapshot(), x)


@register_decomposition(Transfer)
def _transfer(x: Tensor, target: Backend) -> Tensor:
    if target.name == "meta":
        return Tensor(host.wrap(target, Spec(x.shape, x.dtype)))
    value = x._current().concrete()
    return Tensor(host.place(host.fetch(value), target, copy=host.on_host(value)))


@view_op
def full(
    shape: ShapeLike,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """A tensor filled with `fill_value`, which is broadcast. The dtype defaults to the value's.

    >>> tw.full(3, 7).tolist()
    [7, 7, 7]
    """
    check.layout(order)
    lengths = check.shape(shape)
    source = classify(fill_value, "fill_value")
    wanted = source.dtype if dtype is None else as_dtype(dtype, needed_dtype(source, "fill_value", dtype))
    backend = (device is None and backend_of([source])) or find_backend(device)
    if isinstance(source, Tensor) and source._value.backend is not backend:
        source = to_device(source, backend.device)
    value = realize(source, "fill_value", wanted, backend, operand=True)
    check.broadcasts_to(value.shape, lengths, "fill_value")
    return laid_out(ENGINE.run_kernel(Fill, {"x": value}, {"shape": lengths}), order)


@view_op
def zeros(
    shape: ShapeLike, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike | None = None
) -> Tensor:
    """A tensor of zeros.

    >>> tw.zeros((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    return full(shape, 0, float if dtype is None else dtype, order, device=device)


@view_op
def ones(
    shape: ShapeLike, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike | None = None
) -> Tensor:
    """A tensor of ones.

    >>> tw.ones(2, "int8").tolist()
    [1, 1]
    """
    return full(shape, 1, float if dtype is None else dtype, order, device=device)


@view_op
def empty(
    shape: ShapeLike, dtype: DTypeLike | None = None, order: str = "C", *, device: DeviceLike | None = None
) -> Tensor:
    """A tensor whose elements are yet to be written.

    >>> tw.empty((2, 3)).shape
    (2, 3)
    """
    return zeros(shape, dtype, order, device=device)


@view_op
def full_like(
    x: TensorLike,
    /,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """`full`, with the shape, dtype and device of `x`.

    >>> tw.full_like([1, 2], 9).tolist()
    [9, 9]
    """
    like = classify(x, "x")
    if shape is None:
        shape = like.shape if isinstance(like, Tensor) else host_array(like, "x", like.dtype).shape
    if device is None and isinstance(like, Tensor):
        device = like.device
    wanted = like.dtype if dtype is None else as_dtype(dtype, like.dtype, *number_dtypes(dtype, fill_value))
    return laid_out(full(shape, fill_value, wanted, order, device=device), order, x)


@view_op
def zeros_like(
    x: TensorLike,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """`zeros`, with the shape, dtype and device of `x`.

    >>> tw.zeros_like([1, 2]).tolist()
    [0, 0]
    """
    return full_like(x, 0, dtype, order, shape=shape, device=device)


@view_op
def ones_like(
    x: TensorLike,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """`ones`, with the shape, dtype and device of `x`.

    >>> tw.ones_like([0.5, 2.5]).tolist()
    [1.0, 1.0]
    """
    return full_like(x, 1, dtype, order, shape=shape, device=device)


@view_op
def empty_like(
    x: TensorLike,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """`empty`, with the shape, dtype and device of `x`.

    >>> tw.empty_like([[1, 2]]).shape
    (1, 2)
    """
    return zeros_like(x, dtype, order, shape=shape, device=device)


@op
def arange(
    start: float | None = None,
    stop: float | None = None,
    step: float | None = None,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """Evenly spaced values from `start` up to, but without, `stop`. With one argument they start at 0.

    The dtype defaults to that of Python's numbers, or has 64 bits if an argument does.

    >>> tw.arange(1, 8, 3).tolist()
    [1, 4, 7]
    """
    if device is None and (backend := backend_of([start, stop, step])):
        device = backend.device
    if stop is None:
        start, stop = None, start
    if check.is_unknown(start) and start.dtype.kind in "iu":
        steps = arange(0, check.distance(start, stop), step, device=device) + start
        return steps if dtype is None else astype(steps, dtype)
    given = number_dtypes(dtype, start, stop, step)
    start, stop, step = (
        0 if start is None else finite_number(start, "start"),
        finite_number(stop, "stop"),
        1 if step is None else finite_number(step, "step"),
    )
    if step == 0:
        raise invalid(ZeroDivisionError, f"step must not be 0, with start {start} and stop {stop}. Use tw.full.")
    whole = all(isinstance(each, int) for each in (start, stop, step))
    size = max(0, -int((start - stop) // step) if whole else math.ceil((stop - start) / step))
    if dtype is None and not whole:  # as in promotion, an integer does not widen a float
        given = [each for each in given if each.kind == "f"]
    wanted = as_dtype((int if whole else float) if dtype is None else dtype, *given)
    check.kind(wanted, "iufc", "a numeric dtype", "dtype")
    if wanted.kind in "iu":
        start, step = int(start), int(start + step) - int(start)  # as NumPy does with fractions
        if size:
            host_array(HostData([start, start + (size - 1) * step], wanted), "the range", wanted)
    return progression(start, step, size, wanted, device)


@view_op
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """An N by M matrix with ones on diagonal `k`, counted upwards from the main one, and zeros elsewhere.

    >>> tw.eye(2, 3, k=1, dtype="int32").tolist()
    [[0, 1, 0], [0, 0, 1]]
    """
    check.layout(order)
    rows = check.length(N, "N")
    columns = rows if M is None else check.length(M, "M")
    wanted, row = as_dtype(float if dtype is None else dtype), diagonal_columns(rows, columns, k, device)
    return laid_out(cast(row[:, None] == progression(0, 1, columns, dtypes.int32, row.device), wanted), order)


def diagonal_columns(rows: int, columns: int, k: Any, device: DeviceLike | None) -> Tensor:
    """The column in which diagonal `k` crosses each row."""
    k = check.offset(k, "k")
    if isinstance(k, Tensor):
        return progression(0, 1, rows, dtypes.int32, device or backend_of([k])) + k
    return progression(max(-rows, min(k, columns)), 1, rows, dtypes.int32, device)


@op
def identity(n: int, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None) -> Tensor:
    """The n by n identity matrix.

    >>> tw.identity(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return eye(check.length(n, "n"), dtype=dtype, device=device)


def progression(start: float, step: float, size: int, dtype: DType, device: Backend | DeviceLike | None) -> Tensor:
    check.shape(size)
    attrs = {"start": start, "step": step, "size": size, "dtype": dtype}
    return ENGINE.run_kernel(Arange, {}, attrs, backend=find_backend(device))


def finite_number(value: Any, name: str) -> float:
    """A finite Python int or float."""
    if isinstance(value, Tensor | np.ndarray) and value.ndim == 0:
        value = np.asarray(value).item()
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, numbers.Real):
        raise invalid(TypeError, f"{name} must be a real number, but got {brief(value)}. Pass an int or a float.")
    if not math.isfinite(value):
        raise invalid(ValueError, f"{name} must be finite, but got {value}. Pass an ordinary number.")
    return float(value)
