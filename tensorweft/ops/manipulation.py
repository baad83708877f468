"""Rearranging elements. Results are independent of their inputs, though most share memory until one is written to."""

import math
from collections.abc import Iterable

from tensorweft.engine.core import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Shape, without_axes
from tensorweft.engine.tensor import Axes, ShapeLike, Tensor, TensorLike
from tensorweft.kernel_names import BroadcastTo, Concatenate, Reshape, StopGradient, Transpose
from tensorweft.ops import check
from tensorweft.ops.convert import common_operands, convert_to_tensor

__all__ = ["broadcast_to", "concatenate", "matrix_transpose", "reshape", "stack", "transpose"]


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """For a shape known to be right. It is `x` itself if nothing changes."""
    return x if x.shape == shape else ENGINE.run_kernel(Reshape, {"x": x}, {"shape": shape})


@op
def reshape(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """The same elements, in row-major order, in another shape. One length may be -1: whatever is left.

    >>> tw.reshape(tw.arange(6), (2, -1)).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    x = convert_to_tensor(x, "x")
    asked = lengths = check.whole_numbers(shape, "shape")
    if asked.count(-1) > 1:
        raise invalid(ValueError, f"only one length may be -1, but got shape {asked}. Spell out the others.")
    known = math.prod(check.shape([length for length in asked if length != -1]))
    if -1 in asked and known:
        lengths = tuple(x.size // known if length == -1 else length for length in asked)
    if -1 in lengths or math.prod(lengths) != x.size:
        message = f"the {x.size} elements of x (shape {x.shape}) do not make shape {asked}."
        raise invalid(ValueError, f"{message} Choose lengths whose product is {x.size}.")
    return ENGINE.run_kernel(Reshape, {"x": x}, {"shape": lengths})


@op
def transpose(x: TensorLike, /, axes: Axes | None = None) -> Tensor:
    """Reorder the axes; by default, reverse them.

    >>> tw.transpose(tw.zeros((2, 3, 4)), (1, 2, 0)).shape
    (3, 4, 2)
    """
    x = convert_to_tensor(x, "x")
    order = tuple(reversed(range(x.ndim))) if axes is None else check.distinct_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise invalid(ValueError, f"axes {order} must name every axis of x (shape {x.shape}). Give all {x.ndim}.")
    return ENGINE.run_kernel(Transpose, {"x": x}, {"axes": order})


@op
def matrix_transpose(x: TensorLike, /) -> Tensor:
    """Swap the last two axes.

    >>> tw.matrix_transpose(tw.zeros((2, 3, 4))).shape
    (2, 4, 3)
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=2)
    return ENGINE.run_kernel(Transpose, {"x": x}, {"axes": (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)})


@op
def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """Repeat `x` along new leading axes and along axes of length 1, without copying.

    >>> tw.broadcast_to([1, 2], (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    x = convert_to_tensor(x, "x")
    target = check.shape(shape)
    check.broadcasts_to(x.shape, target, "x")
    return ENGINE.run_kernel(BroadcastTo, {"x": x}, {"shape": target})


@op
def concatenate(arrays: Iterable[TensorLike], /, axis: int | None = 0) -> Tensor:
    """Join tensors along an existing axis. With ``axis=None`` they are flattened first.

    >>> tw.concatenate([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    xs = _tensors_to_join(arrays)
    if axis is None:
        xs, axis = [reshaped(x, (x.size,)) for x in xs], 0
    first = xs[0]
    if first.ndim == 0:
        raise invalid(ValueError, "tensors must have an axis to join along, but got shape (). Use stack.")
    axis = check.axis(axis, first.ndim)
    for i, x in enumerate(xs):
        if x.ndim != first.ndim or without_axes(x.shape, (axis,)) != without_axes(first.shape, (axis,)):
            message = f"shapes must match except on axis {axis}, but arrays[0] has {first.shape} and arrays[{i}] has"
            raise invalid(ValueError, f"{message} {x.shape}. Reshape one, or choose another axis.")
    return ENGINE.run_kernel(Concatenate, {"xs": xs}, {"axis": axis})


@op
def stack(arrays: Iterable[TensorLike], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis.

    >>> tw.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    xs = _tensors_to_join(arrays)
    shape = xs[0].shape
    for i, x in enumerate(xs):
        if x.shape != shape:
            message = f"shapes must match, but arrays[0] has {shape} and arrays[{i}] has {x.shape}."
            raise invalid(ValueError, f"{message} Broadcast them, or use concatenate.")
    axis = check.axis(axis, len(shape) + 1)
    part = check.shape((*shape[:axis], 1, *shape[axis:]))
    return ENGINE.run_kernel(Concatenate, {"xs": [reshaped(x, part) for x in xs]}, {"axis": axis})


def _tensors_to_join(arrays: Iterable[TensorLike]) -> list[Tensor]:
    if not isinstance(arrays, Iterable):
        raise invalid(TypeError, f"arrays must be a sequence of tensors, but got {brief(arrays)}. Put it in a list.")
    operands = {f"arrays[{i}]": x for i, x in enumerate(arrays)}
    if not operands:
        raise invalid(ValueError, "arrays must hold a tensor to give the shape, but is empty. Pass at least one.")
    return list(common_operands(operands).values())


@register_decomposition(StopGradient)
def _stop_gradient(x: Tensor) -> Tensor:
    return x._snapshot()
