"""Rearranging elements. Results are independent of their inputs, though most share memory until one is written to."""

import math
from typing import Any

from tensorweft.engine.core import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.interpreter import TRACE
from tensorweft.engine.op import op
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Index, Shape, along, without_axes
from tensorweft.engine.tensor import Axes, ShapeLike, Tensor, TensorLike
from tensorweft.kernel_names import BroadcastTo, Reshape, Slice, StopGradient, Transpose
from tensorweft.ops import check, views
from tensorweft.ops.convert import convert_to_tensor, convert_together

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_to",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "reshape",
    "rot90",
    "squeeze",
    "swapaxes",
    "transpose",
]


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """For a shape known to be right. It is `x` itself if nothing changes."""
    return x if x.shape == shape else ENGINE.run_kernel(Reshape, {"x": x}, {"shape": shape})


def sliced(x: Tensor, index: Index) -> Tensor:
    """``x[index]`` as an independent tensor, not a view."""
    return ENGINE.run_kernel(Slice, {"x": x}, {"index": index})


def part(x: Tensor, axis: int, positions: slice) -> Tensor:
    """The same for a slice of one axis."""
    return sliced(x, along(x.shape, axis, check.span(positions, x.shape[axis])))


@op
def reshape(x: TensorLike, /, shape: ShapeLike, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, in row-major order, or column-major for "F". One length may be -1.

    With ``copy=False`` it is an error if the elements have to be moved.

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
    if order != "C":
        check.one_of(order, ("C", "F"), "order")
        return transpose(reshape(transpose(x), lengths[::-1], copy=copy))
    result = ENGINE.run_kernel(Reshape, {"x": x}, {"shape": lengths})
    has_strides = copy is False and x.size and not TRACE.get() and x._readable()
    if has_strides and not views.share_storage(x._detached(), result._detached()):
        message = f"the strides of x (shape {x.shape}) do not give shape {lengths} without a copy."
        raise invalid(ValueError, f"{message} Leave out copy=False.")
    return views.own_copy(result) if copy else result


@op
def ravel(x: TensorLike, /, order: str = "C") -> Tensor:
    """The elements as a vector.

    >>> tw.ravel([[1, 2], [3, 4]]).tolist()
    [1, 2, 3, 4]
    """
    x = convert_to_tensor(x, "x")
    return reshape(x, x.size, order)


@op
def expand_dims(x: TensorLike, /, axis: Axes = 0) -> Tensor:
    """Add axes of length 1, at these places in the result.

    >>> tw.expand_dims(tw.zeros(3), (0, -1)).shape
    (1, 3, 1)
    """
    x = convert_to_tensor(x, "x")
    given = check.whole_numbers(axis, "axis")
    rank, lengths = x.ndim + len(given), iter(x.shape)
    added = check.distinct_axes(given, rank)
    return reshape(x, [1 if each in added else next(lengths) for each in range(rank)])


@op
def squeeze(x: TensorLike, /, axis: Axes | None = None) -> Tensor:
    """Remove these axes of length 1; by default, all.

    >>> tw.squeeze(tw.zeros((1, 3, 1)), 0).shape
    (3, 1)
    """
    x = convert_to_tensor(x, "x")
    axes = check.axes([each for each in range(x.ndim) if x.shape[each] == 1] if axis is None else axis, x.ndim)
    if any(x.shape[each] != 1 for each in axes):
        message = f"only an axis of length 1 can be removed, but x has shape {x.shape} and axis is {axis}."
        raise invalid(ValueError, f"{message} Index or reduce the longer ones.")
    return reshape(x, without_axes(x.shape, axes))


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with axes of length 1 in front, if it has fewer than `rank`."""
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _each_or_only(results: list[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@op
def atleast_1d(*arrays: TensorLike) -> Any:
    """Each tensor with at least one axis. Several give a tuple.

    >>> tw.atleast_1d(5).tolist()
    [5]
    """
    return _each_or_only([with_rank(x, 1) for x in convert_together(arrays)])


@op
def atleast_2d(*arrays: TensorLike) -> Any:
    """Each tensor with at least two axes: a vector becomes a row. Several give a tuple.

    >>> tw.atleast_2d([1, 2]).shape
    (1, 2)
    """
    return _each_or_only([with_rank(x, 2) for x in convert_together(arrays)])


@op
def atleast_3d(*arrays: TensorLike) -> Any:
    """Each tensor with at least three axes: a row or a matrix gets a last axis. Several give a tuple.

    >>> tw.atleast_3d([1, 2]).shape
    (1, 2, 1)
    """
    matrices = [with_rank(x, 2) for x in convert_together(arrays)]
    return _each_or_only([expand_dims(x, -1) if x.ndim == 2 else x for x in matrices])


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
    if (rank := x.ndim) < 2:
        check.rank(x=x, at_least=2)
    return ENGINE.run_kernel(Transpose, {"x": x}, {"axes": (*range(rank - 2), rank - 1, rank - 2)})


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
def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """The tensors, broadcast to their common shape. Each keeps its dtype.

    >>> [x.shape for x in tw.broadcast_arrays([[1], [2]], [1, 2, 3])]
    [(2, 3), (2, 3)]
    """
    xs = convert_together(arrays)
    shape = check.broadcastable({f"arrays[{i}]": x for i, x in enumerate(xs)})
    return tuple(broadcast_to(x, shape) for x in xs)


@op
def permute_dims(x: TensorLike, /, axes: Axes | None = None) -> Tensor:
    """The Array API's name for `transpose`.

    >>> tw.permute_dims(tw.zeros((2, 3)), (1, 0)).shape
    (3, 2)
    """
    return transpose(x, axes)


@op
def moveaxis(x: TensorLike, /, source: Axes, destination: Axes) -> Tensor:
    """Move axes to new places. The others keep their order.

    >>> tw.moveaxis(tw.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = convert_to_tensor(x, "x")
    sources, destinations = check.distinct_axes(source, x.ndim), check.distinct_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        message = f"source ({source}) and destination ({destination}) must name equally many axes."
        raise invalid(ValueError, f"{message} Give each axis one place.")
    moved, others = dict(zip(destinations, sources, strict=True)), (a for a in range(x.ndim) if a not in sources)
    return transpose(x, [moved[place] if place in moved else next(others) for place in range(x.ndim)])


@op
def swapaxes(x: TensorLike, /, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes.

    >>> tw.swapaxes(tw.zeros((2, 3, 4)), 0, 2).shape
    (4, 3, 2)
    """
    x = convert_to_tensor(x, "x")
    first, second = check.axis(axis1, x.ndim), check.axis(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@op
def flip(x: TensorLike, /, axis: Axes | None = None) -> Tensor:
    """Reverse the order of the elements along these axes; by default, along all.

    >>> tw.flip([[1, 2], [3, 4]], 1).tolist()
    [[2, 1], [4, 3]]
    """
    x = convert_to_tensor(x, "x")
    axes = range(x.ndim) if axis is None else check.distinct_axes(axis, x.ndim)
    return sliced(x, tuple(range(n)[:: -1 if i in axes and n > 1 else 1] for i, n in enumerate(x.shape)))


@op
def rot90(x: TensorLike, /, k: int = 1, axes: Axes = (0, 1)) -> Tensor:
    """Turn by `k` right angles, from the first of `axes` towards the second.

    >>> tw.rot90([[1, 2], [3, 4]]).tolist()
    [[2, 4], [1, 3]]
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=2)
    plane = check.whole_numbers(axes, "axes")
    if len(plane) != 2 or not all(-x.ndim <= each < x.ndim for each in plane):
        raise invalid(ValueError, f"axes must be two axes of x (shape {x.shape}), but got {plane}. Name a plane.")
    first, second = check.distinct_axes(plane, x.ndim)
    turns = check.whole_number(k, "k") % 4
    flipped = flip(x, [(), (second,), (first, second), (first,)][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@register_decomposition(StopGradient)
def _stop_gradient(x: Tensor) -> Tensor:
    return x._snapshot()
