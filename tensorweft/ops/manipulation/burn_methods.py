"""The Tensor methods that come from Burn, a Rust library that calls an axis a dim. Their ranges are not clipped."""

import builtins
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op, view_op
from tensorweft.engine.shapes import Axes, ShapeLike, indexed_shape, with_length
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Reshape
from tensorweft.ops import elementwise
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops._shared.host_operands import as_given
from tensorweft.ops.indexing import dynamic_slice
from tensorweft.ops.indexing.parsing import parse
from tensorweft.ops.indexing.subscript import value_for
from tensorweft.ops.manipulation import reshaping
from tensorweft.ops.manipulation.reshaping import broadcast_to, view_along, with_rank


@view_op
def reshape(x: Tensor, shape: ShapeLike, order: str, *, copy: bool | None) -> Tensor:
    """A reshape in which a length of 0 means that the axis keeps its length."""
    lengths = check.whole_numbers(shape, "shape")
    if 0 in lengths[x.ndim :]:
        message = f"a 0 in shape {lengths} keeps a length of x, but x (shape {x.shape}) has no such axis."
        raise invalid(ValueError, f"{message} Spell that length out.")
    return reshaping.reshape(x, [each or x.shape[axis] for axis, each in enumerate(lengths)], order, copy=copy)


@op
def flatten(x: Tensor, start: int, end: int) -> Tensor:
    shape = x.shape or (1,)
    first, last = check.axis(start, len(shape)), check.axis(end, len(shape))
    if first > last:
        raise invalid(ValueError, f"start ({start}) must not come after end ({end}) in shape {shape}. Swap them.")
    merged = (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
    return ENGINE.run_kernel(Reshape, {"x": x}, {"shape": merged})


@view_op
def unsqueeze_to(x: Tensor, rank: int) -> Tensor:
    if check.whole_number(rank, "rank") < x.ndim:
        raise invalid(ValueError, f"rank ({rank}) must not be below that of x (shape {x.shape}). Use squeeze.")
    return with_rank(x, rank)


@view_op
def unsqueeze_dims(x: Tensor, axes: Axes) -> Tensor:
    given, shape = check.whole_numbers(axes, "axes"), list(x.shape)
    for axis in sorted(check.axis(each, x.ndim + len(given)) for each in given):
        shape.insert(axis, 1)
    return x.reshape(shape)


@view_op
def expand(x: Tensor, shape: ShapeLike) -> Tensor:
    asked = check.whole_numbers(shape, "shape")
    extra = len(asked) - x.ndim
    if extra < 0 or any(each < 1 and (each != -1 or axis < extra) for axis, each in enumerate(asked)):
        message = f"shape {asked} must have a positive length for each axis, or -1 for one of x (shape {x.shape})."
        raise invalid(ValueError, f"{message} Spell out the new axes, in front.")
    return broadcast_to(x, [x.shape[axis - extra] if each == -1 else each for axis, each in enumerate(asked)])


@op
def repeat_dim(x: Tensor, dim: int, times: int) -> Tensor:
    axis = check.axis(dim, x.ndim)
    if x.shape[axis] != 1:
        raise invalid(ValueError, f"axis {axis} of x (shape {x.shape}) must have length 1. Use tw.tile or tw.repeat.")
    return broadcast_to(x, with_length(x.shape, axis, check.length(times, "times")))


@view_op
def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    axis, first = check.axis(dim, x.ndim), check.offset(start, "start")
    stop = first + check.length(length, "length")
    return dynamic_slice.block(x, [*map(range, x.shape[:axis]), dynamic_slice.span(first, stop, x.shape, axis)])


@view_op
def chunk(x: Tensor, chunks: int, dim: int) -> list[Tensor]:
    axis = check.axis(dim, x.ndim)
    if check.whole_number(chunks, "chunks") < 1:
        raise invalid(ValueError, f"there must be at least one chunk, but got {chunks}. Pass a positive number.")
    size = max(-(-x.shape[axis] // chunks), 1)
    return [view_along(x, axis, start, start + size) for start in range(0, x.shape[axis], size)]


class Layers(Iterator[Tensor]):
    """Goes through slices of length 1 along an axis, from the front, or with `reversed` from the back."""

    def __init__(self, x: Tensor, axis: int, left: range) -> None:
        self._x, self._axis, self._left = x, axis, left

    def __next__(self) -> Tensor:
        if not self._left:
            raise StopIteration
        position, self._left = self._left[0], self._left[1:]
        return narrow(self._x, self._axis, position, 1)

    def __reversed__(self) -> "Layers":
        return Layers(self._x, self._axis, self._left[::-1])


@op
def iter_dim(x: Tensor, dim: int) -> Layers:
    axis = check.axis(dim, x.ndim)
    return Layers(x, axis, range(x.shape[axis]))


def _block(x: Tensor, ranges: Sequence[Any]) -> tuple[Any, ...]:
    given = [ranges] if isinstance(ranges, builtins.slice | range) else check.sequence(ranges, "ranges")
    if len(given) > x.ndim:
        raise invalid(IndexError, f"{len(given)} ranges are too many for shape {x.shape}. Give at most {x.ndim}.")
    return (*(_range(each, x, axis) for axis, each in enumerate(given)), *map(range, x.shape[len(given) :]))


def _range(given: Any, x: Tensor, axis: int) -> range | builtins.slice:
    if isinstance(given, tuple | list) and len(given) == 2:
        given = builtins.slice(*given)
    if not isinstance(given, builtins.slice | range):
        message = f"a range is a slice, a range or a pair, but got {brief(given)}."
        raise invalid(TypeError, f"{message} Pass one for each axis, as in [(0, 2), (1, 3)].")
    length = x.shape[axis]
    start, stop, step = (
        default if bound is None else check.offset(bound, "each bound")
        for bound, default in zip((given.start, given.stop, given.step), (0, length, 1), strict=True)
    )
    if step < 1:
        raise invalid(ValueError, f"a range must go forwards, but got {given}. Use flip, or square brackets.")
    if isinstance(start, Tensor) or isinstance(stop, Tensor):
        return builtins.slice(start, stop, step)
    within = check.within(start + length * (start < 0), stop + length * (stop < 0), x.shape, axis)
    return check.span(builtins.slice(within.start, within.stop, step), length)


@view_op
def slice(x: Tensor, ranges: Sequence[Any]) -> Tensor:
    return dynamic_slice.block(x, _block(x, ranges))


@op
def slice_assign(x: Tensor, ranges: Sequence[Any], values: TensorLike) -> Tensor:
    key, value = dynamic_slice.as_key(_block(x, ranges)), value_for(x, values)
    if value.shape != (shape := indexed_shape(parse(key, x).basic)):
        message = f"values (shape {value.shape}) must have the shape of the ranges ({shape})."
        raise invalid(ValueError, f"{message} To broadcast them, use x.at[...].set.")
    return x.at[key].set(value)


def _same_shape(x: Tensor, other: TensorLike) -> TensorLike:
    if not np.isscalar(as_given(other)) and (shape := convert_to_tensor(other, "other").shape) != x.shape:
        message = f"other (shape {shape}) must be a number or have the shape of x ({x.shape})."
        raise invalid(ValueError, f"{message} To broadcast, use the operator.")
    return other


@op
def equal(x: Tensor, other: TensorLike) -> Tensor:
    return elementwise.equal(x, _same_shape(x, other))


@op
def not_equal(x: Tensor, other: TensorLike) -> Tensor:
    return elementwise.not_equal(x, _same_shape(x, other))
