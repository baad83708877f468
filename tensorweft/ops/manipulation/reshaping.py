"""Reshaping, transposing, flipping and broadcasting.

The public ops return views where NumPy's do. The helpers `reshaped`, `sliced` and `part` return independent tensors.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from tensorweft.engine import geometry
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid, prefix_error
from tensorweft.engine.geometry import Geometry
from tensorweft.engine.op import view_op
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Axes, Index, Shape, ShapeLike, along, without_axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.engine.tracing.interpreter import Attrs
from tensorweft.kernel_names import BroadcastTo, Reshape, Slice, StopGradient, Transpose
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import convert_to_tensor, convert_together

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
    """Reshape with no checks. If the shape is unchanged, `x` itself is returned."""
    return x if x.shape == shape else ENGINE.run_kernel(Reshape, {"x": x}, {"shape": shape})


def sliced(x: Tensor, index: Index) -> Tensor:
    """``x[index]`` as an independent tensor, not a view."""
    return ENGINE.run_kernel(Slice, {"x": x}, {"index": index})


def part(x: Tensor, axis: int, positions: slice) -> Tensor:
    """A slice of one axis, as an independent tensor."""
    return sliced(x, along(x.shape, axis, check.span(positions, x.shape[axis])))


def view_along(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """A view of a slice of one axis."""
    return views.view_by(Slice, x, *_cutting(views.geometry_of(x), axis, start, stop))


@functools.lru_cache(maxsize=4096)
def _cutting(given: Geometry, axis: int, start: int, stop: int) -> tuple[Attrs, Geometry]:
    index = along(given.shape, axis, check.span(slice(start, stop), given.shape[axis]))
    return {"index": index}, geometry.sliced(given, index)


@view_op
def reshape(x: TensorLike, /, shape: ShapeLike, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, in row-major order, or column-major for "F". One length may be -1.

    It is a view where strides can give that shape, and else a copy, or with ``copy=False`` an error.

    >>> tw.reshape(tw.arange(6), (2, -1)).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    x = convert_to_tensor(x, "x")
    lengths = _lengths(x._value.shape, check.whole_numbers(shape, "shape"))
    if order != "C":
        check.one_of(order, ("C", "F"), "order")
        return transpose(reshape(transpose(x), lengths[::-1], copy=copy))
    if not copy and (found := geometry.reshaped(views.geometry_of(x), lengths)):
        return views.view_by(Reshape, x, {"shape": lengths}, found)
    if copy is False:
        message = f"the strides of x (shape {x.shape}) do not give shape {lengths} without a copy."
        raise invalid(ValueError, f"{message} Leave out copy=False.")
    result = ENGINE.run_kernel(Reshape, {"x": x}, {"shape": lengths})
    return views.own_copy(result) if copy else result


@functools.lru_cache(maxsize=4096)
def _lengths(shape: Shape, asked: Shape) -> Shape:
    """`asked` with its -1 filled in."""
    size, lengths = math.prod(shape), asked
    if asked.count(-1) > 1:
        raise invalid(ValueError, f"only one length may be -1, but got shape {asked}. Spell out the others.")
    known = math.prod(check.shape([length for length in asked if length != -1]))
    if -1 in asked and known:
        lengths = tuple(size // known if length == -1 else length for length in asked)
    if -1 in lengths or math.prod(lengths) != size:
        message = f"the {size} elements of x (shape {shape}) do not make shape {asked}."
        raise invalid(ValueError, f"{message} Choose lengths whose product is {size}.")
    return lengths


@view_op
def ravel(x: TensorLike, /, order: str = "C") -> Tensor:
    """The elements as a vector: a view if they are contiguous in that order, and else a copy.

    >>> tw.ravel([[1, 2], [3, 4]]).tolist()
    [1, 2, 3, 4]
    """
    x = convert_to_tensor(x, "x")
    if order != "C":
        check.one_of(order, ("C", "F"), "order")
        x = transpose(x)
    if x._geometry is None or x._geometry.contiguous:
        return reshape(x, x.size)
    return ENGINE.run_kernel(Reshape, {"x": x}, {"shape": (x.size,)})


@view_op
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


@view_op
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


@view_op
def atleast_1d(*arrays: TensorLike) -> Any:
    """Each tensor with at least one axis. Several give a tuple.

    >>> tw.atleast_1d(5).tolist()
    [5]
    """
    return _each_or_only([with_rank(x, 1) for x in convert_together(arrays)])


@view_op
def atleast_2d(*arrays: TensorLike) -> Any:
    """Each tensor with at least two axes: a vector becomes a row. Several give a tuple.

    >>> tw.atleast_2d([1, 2]).shape
    (1, 2)
    """
    return _each_or_only([with_rank(x, 2) for x in convert_together(arrays)])


@view_op
def atleast_3d(*arrays: TensorLike) -> Any:
    """Each tensor with at least three axes: a row or a matrix gets a last axis. Several give a tuple.

    >>> tw.atleast_3d([1, 2]).shape
    (1, 2, 1)
    """
    matrices = [with_rank(x, 2) for x in convert_together(arrays)]
    return _each_or_only([expand_dims(x, -1) if x.ndim == 2 else x for x in matrices])


@view_op
def transpose(x: TensorLike, /, axes: Axes | None = None) -> Tensor:
    """Reorder the axes; by default, reverse them.

    >>> tw.transpose(tw.zeros((2, 3, 4)), (1, 2, 0)).shape
    (3, 4, 2)
    """
    x = x if type(x) is Tensor else convert_to_tensor(x, "x")
    if axes is None:
        return reverse_axes(x)
    order = check.distinct_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise invalid(ValueError, f"axes {order} must name every axis of x (shape {x.shape}). Give all {x.ndim}.")
    return _transposed(x, order)


def reverse_axes(x: Tensor) -> Tensor:
    """``x.T``. It is so common that it skips the `op` wrapper, and takes its geometry from a cache."""
    attrs, found = _reversal(x._geometry or x._value.shape, x._value.dtype.itemsize)
    try:
        return views.view_by(Transpose, x, attrs, found)
    except Exception as error:
        prefix_error(error, "transpose")
        raise


@functools.lru_cache(maxsize=4096)
def _reversal(given: Geometry | Shape, itemsize: int) -> tuple[Attrs, Geometry]:
    before = given if isinstance(given, Geometry) else geometry.dense(given, itemsize)
    axes = tuple(reversed(range(len(before.shape))))
    return {"axes": axes}, geometry.transposed(before, axes)


def _transposed(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return views.view_by(Transpose, x, {"axes": axes}, geometry.transposed(views.geometry_of(x), axes))


@view_op
def matrix_transpose(x: TensorLike, /) -> Tensor:
    """Swap the last two axes.

    >>> tw.matrix_transpose(tw.zeros((2, 3, 4))).shape
    (2, 4, 3)
    """
    x = x if type(x) is Tensor else convert_to_tensor(x, "x")
    if (rank := len(x._value.shape)) < 2:
        check.rank(x=x, at_least=2)
    return _transposed(x, (*range(rank - 2), rank - 1, rank - 2))


@view_op
def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """A read-only view that repeats `x` along new leading axes and along axes of length 1.

    >>> tw.broadcast_to([1, 2], (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    x = convert_to_tensor(x, "x")
    target = check.shape(shape)
    check.broadcasts_to(x.shape, target, "x")
    return views.view_by(BroadcastTo, x, {"shape": target}, geometry.broadcast(views.geometry_of(x), target))


@view_op
def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """Views of the tensors in their common shape, read-only where that is new. Each keeps its dtype.

    >>> [x.shape for x in tw.broadcast_arrays([[1], [2]], [1, 2, 3])]
    [(2, 3), (2, 3)]
    """
    xs = convert_together(arrays)
    shape = check.broadcastable({f"arrays[{i}]": x for i, x in enumerate(xs)})
    return tuple(views.whole_view(x) if x.shape == shape else broadcast_to(x, shape) for x in xs)


@view_op
def permute_dims(x: TensorLike, /, axes: Axes | None = None) -> Tensor:
    """The Array API's name for `transpose`.

    >>> tw.permute_dims(tw.zeros((2, 3)), (1, 0)).shape
    (3, 2)
    """
    return transpose(x, axes)


@view_op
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


@view_op
def swapaxes(x: TensorLike, /, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes.

    >>> tw.swapaxes(tw.zeros((2, 3, 4)), 0, 2).shape
    (4, 3, 2)
    """
    x = convert_to_tensor(x, "x")
    first, second = check.axis(axis1, x.ndim), check.axis(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@view_op
def flip(x: TensorLike, /, axis: Axes | None = None) -> Tensor:
    """Reverse the order of the elements along these axes; by default, along all.

    >>> tw.flip([[1, 2], [3, 4]], 1).tolist()
    [[2, 1], [4, 3]]
    """
    x = convert_to_tensor(x, "x")
    axes = range(x.ndim) if axis is None else check.distinct_axes(axis, x.ndim)
    return views.view_by(Slice, x, *_flipping(views.geometry_of(x), axes))


@functools.lru_cache(maxsize=1024)
def _flipping(given: Geometry, axes: Sequence[int]) -> tuple[Attrs, Geometry]:
    index = tuple(range(n)[:: -1 if i in axes and n > 1 else 1] for i, n in enumerate(given.shape))
    return {"index": index}, geometry.sliced(given, index)


@view_op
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
