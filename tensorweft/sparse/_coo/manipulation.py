"""Reshaping, transposing, broadcasting and joining sparse tensors."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from tensorweft.engine import dtypes
from tensorweft.engine.backends.protocol import Spec
from tensorweft.engine.errors import invalid
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange, zeros
from tensorweft.ops.indexing.bounds import position_dtype
from tensorweft.ops.manipulation import joining, reshaping
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.segments.sorted_segments import rows_at
from tensorweft.sparse._coo.coordinates import (
    Coords,
    flattened,
    order_by,
    padded_unless,
    padding_position,
    picked,
    unflattened,
)
from tensorweft.sparse._coo.tensor import Entries, SparseTensor
from tensorweft.sparse._dispatch import is_compact, looks, rule, shape_after

E = TypeVar("E", bound=Entries)
Function = Callable[..., Any]


def emptied(x: E, coords: Coords, padded: bool) -> E:
    """One like `x` that stores zeros at other coordinates."""
    return x._of(coords, zeros((len(coords[0]), *x.values.shape[1:]), x.dtype, device=x.device), x.shape, padded)


def sorted_entries(coords: Coords, values: Tensor, shape: Shape, padded: bool, depth: int) -> SparseTensor:
    """Of distinct entries, which are in order once they are sorted by the first `depth` axes."""
    if depth:
        order = order_by(coords[:depth], shape[:depth])
        coords, values = picked(coords, shape, order), rows_at(values, order)
    return SparseTensor._of(coords, values, shape, padded)


def with_shape(x: SparseTensor, shape: Shape) -> Any:
    """For a shape of the same size. With no axes the result is dense."""
    if not shape:
        return reshaping.reshaped(x.to_dense(), ())
    stored = x._stored() if x._padded else None
    if shape == x.shape:
        return x._like(x.values)
    if not x.size:
        coords = [zeros(0, position_dtype(length), device=x.device) for length in shape]
        return x._of(coords, x.values[:0], shape, False)
    kept = [(each, length) for each, length in zip(x._coords, x.shape, strict=True) if length != 1]
    if [length for _, length in kept] == [length for length in shape if length != 1]:
        ones, others = cast(~x._stored(), dtypes.int32), (each for each, _ in kept)
        return x._of([ones if length == 1 else next(others) for length in shape], x.values, shape, x._padded)
    if padding_position(x.shape) >= 2**63:
        raise invalid(ValueError, f"shape {x.shape} has more elements than 64 bits count. Work on the indices.")
    coords = unflattened(flattened(x._coords, x.shape), shape)
    return x._of(padded_unless(stored, coords, shape), x.values, shape, x._padded)


@rule(SparseTensor, reshaping.expand_dims, reshaping.ravel, reshaping.reshape, reshaping.squeeze)
def _reshape(function: Function, x: SparseTensor, /, *args: Any, **options: Any) -> Any:
    options.pop("copy", None)
    shape = shape_after(function, looks(x), *args, **options).shape
    if options.get("order") == "F":
        return with_shape(permuted(x, range(x.ndim)[::-1]), shape[::-1]).T
    return with_shape(x, shape)


def permuted(x: SparseTensor, axes: Any) -> SparseTensor:
    """The last axes need no sorting if they keep their order."""
    depth = max((i + 1 for i in range(x.ndim - 1) if axes[i] > axes[i + 1]), default=0)
    shape = tuple(x.shape[axis] for axis in axes)
    return sorted_entries([x._coords[axis] for axis in axes], x.values, shape, x._padded, depth)


_TRANSPOSES = "matrix_transpose", "moveaxis", "permute_dims", "swapaxes", "transpose"


@rule(SparseTensor, *(getattr(reshaping, name) for name in _TRANSPOSES))
def _transpose(function: Function, x: SparseTensor, /, *args: Any, **options: Any) -> SparseTensor:
    shape_after(function, looks(x), *args, **options)
    numbers = looks(Spec(tuple(range(x.ndim)), x.dtype))  # whose transpose has the order of the axes as its shape
    return permuted(x, shape_after(function, numbers, *args, **options).shape)


def stretched(x: Any, shape: Shape) -> Any:
    """`x` broadcast to `shape`, which stores each entry many times."""
    if x.shape == shape:
        return x
    x = with_shape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    axes = [axis for axis, length in enumerate(shape) if length != x.shape[axis]]
    if not axes:
        return x
    lengths = [shape[axis] for axis in axes]
    if (count := len(x.values) * math.prod(lengths)) >= 2**31:
        message = f"broadcasting shape {x.shape} to {shape} would store {count:,} entries. Work on it in parts."
        raise invalid(MemoryError, message)
    owners, *copies = unflattened(arange(count, device=x.device), [len(x.values), *lengths])
    coords = dict(enumerate(picked(x._coords, x.shape, owners))) | dict(zip(axes, copies, strict=True))
    stored = rows_at(x._stored(), owners) if x._padded else None
    fitted = padded_unless(stored, coords.values(), shape)
    return sorted_entries(fitted, rows_at(x.values, owners), shape, x._padded, max(axes) + 1)


@rule(SparseTensor, reshaping.broadcast_to)
def _broadcast_to(function: Function, x: SparseTensor, shape: Any, /) -> Any:
    return stretched(x._like(x.values), shape_after(function, looks(x), shape).shape)


@rule(SparseTensor, joining.concat, joining.concatenate, joining.stack)
def _join(function: Function, arrays: Any, /, axis: int | None = 0, **options: Any) -> Any:
    xs = check.sequence(arrays, "arrays")
    if not all(map(is_compact, xs)):
        return function([x.to_dense() if is_compact(x) else x for x in xs], axis, **options)
    shape, dtype = shape_after(function, list(map(looks, xs)), axis, **options)
    if axis is None:
        xs, axis = [with_shape(x, (x.size,)) for x in xs], 0
    axis = check.axis(axis, len(shape))
    if function is joining.stack:
        xs = [with_shape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in xs]
    parts, padded = [], any(x._padded for x in xs)
    for x, start in zip(xs, itertools.accumulate((x.shape[axis] for x in xs), initial=0), strict=False):
        coords = padded_unless(None, x._coords, shape)
        coords[axis] = coords[axis] + start
        parts.append(padded_unless(x._stored() if x._padded else None, coords, shape))
    coords = [concatenate(each) for each in zip(*parts, strict=True)]
    values = concatenate([cast(x.values, dtype) for x in xs])
    return sorted_entries(coords, values, shape, padded, axis or int(padded))
