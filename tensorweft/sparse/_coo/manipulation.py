"""Reshaping, transposing, broadcasting and joining sparse tensors."""

import itertools
import math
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
    argsort_coords,
    mark_padding,
    padding_position,
    ravel_coords,
    take_coords,
    unravel_coords,
)
from tensorweft.sparse._coo.tensor import CooTensor, SparseTensor
from tensorweft.sparse._dispatch import Op, infer_spec, is_composite, meta_like, rule

E = TypeVar("E", bound=CooTensor)


def zeros_at(x: E, coords: Coords, padded: bool) -> E:
    """A tensor of the class, shape and dtype of `x` that stores zeros at `coords`."""
    values = zeros((len(coords[0]), *x.values.shape[1:]), x.dtype, device=x.device)
    return x._from_parts(coords, values, x.shape, padded)


def sorted_entries(coords: Coords, values: Tensor, shape: Shape, padded: bool, sort_axes: int) -> SparseTensor:
    """A SparseTensor of distinct entries, which a stable sort by the first `sort_axes` axes puts in order."""
    if sort_axes:
        order = argsort_coords(coords[:sort_axes], shape[:sort_axes])
        coords, values = take_coords(coords, shape, order), rows_at(values, order)
    return SparseTensor._from_parts(coords, values, shape, padded)


def with_shape(x: SparseTensor, shape: Shape) -> Any:
    """Reshape `x` to a shape of the same size. A 0-d result is a dense tensor."""
    if not shape:
        return reshaping.reshaped(x.to_dense(), ())
    valid = x._valid_mask() if x._padded else None
    if shape == x.shape:
        return x._with_values(x.values)
    if not x.size:
        coords = [zeros(0, position_dtype(length), device=x.device) for length in shape]
        return x._from_parts(coords, x.values[:0], shape, False)
    kept = [(each, length) for each, length in zip(x._coords, x.shape, strict=True) if length != 1]
    if [length for _, length in kept] == [length for length in shape if length != 1]:
        ones, others = cast(~x._valid_mask(), dtypes.int32), (each for each, _ in kept)
        return x._from_parts([ones if length == 1 else next(others) for length in shape], x.values, shape, x._padded)
    if padding_position(x.shape) >= 2**63:
        raise invalid(ValueError, f"shape {x.shape} has more elements than 64 bits count. Work on the indices.")
    coords = unravel_coords(ravel_coords(x._coords, x.shape), shape)
    return x._from_parts(mark_padding(valid, coords, shape), x.values, shape, x._padded)


@rule(SparseTensor, reshaping.expand_dims, reshaping.ravel, reshaping.reshape, reshaping.squeeze)
def _reshape(function: Op, x: SparseTensor, /, *args: Any, **options: Any) -> Any:
    options.pop("copy", None)
    shape = infer_spec(function, meta_like(x), *args, **options).shape
    if options.get("order") == "F":
        return with_shape(permuted(x, range(x.ndim)[::-1]), shape[::-1]).T
    return with_shape(x, shape)


def permuted(x: SparseTensor, axes: Any) -> SparseTensor:
    """Permute the axes of `x`. Trailing axes that keep their order need no sorting."""
    sort_axes = max((i + 1 for i in range(x.ndim - 1) if axes[i] > axes[i + 1]), default=0)
    shape = tuple(x.shape[axis] for axis in axes)
    return sorted_entries([x._coords[axis] for axis in axes], x.values, shape, x._padded, sort_axes)


_TRANSPOSES = "matrix_transpose", "moveaxis", "permute_dims", "swapaxes", "transpose"


@rule(SparseTensor, *(getattr(reshaping, name) for name in _TRANSPOSES))
def _transpose(function: Op, x: SparseTensor, /, *args: Any, **options: Any) -> SparseTensor:
    infer_spec(function, meta_like(x), *args, **options)
    numbers = meta_like(Spec(tuple(range(x.ndim)), x.dtype))  # transposing it gives the permutation as its shape
    return permuted(x, infer_spec(function, numbers, *args, **options).shape)


def broadcast_entries(x: Any, shape: Shape) -> Any:
    """`x` broadcast to `shape`, by storing each entry many times."""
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
    originals, *copies = unravel_coords(arange(count, device=x.device), [len(x.values), *lengths])
    coords = dict(enumerate(take_coords(x._coords, x.shape, originals))) | dict(zip(axes, copies, strict=True))
    valid = rows_at(x._valid_mask(), originals) if x._padded else None
    fitted = mark_padding(valid, coords.values(), shape)
    return sorted_entries(fitted, rows_at(x.values, originals), shape, x._padded, max(axes) + 1)


@rule(SparseTensor, reshaping.broadcast_to)
def _broadcast_to(function: Op, x: SparseTensor, shape: Any, /) -> Any:
    return broadcast_entries(x._with_values(x.values), infer_spec(function, meta_like(x), shape).shape)


@rule(SparseTensor, joining.concat, joining.concatenate, joining.stack)
def _join(function: Op, arrays: Any, /, axis: int | None = 0, **options: Any) -> Any:
    xs = check.sequence(arrays, "arrays")
    if not all(map(is_composite, xs)):
        return function([x.to_dense() if is_composite(x) else x for x in xs], axis, **options)
    shape, dtype = infer_spec(function, list(map(meta_like, xs)), axis, **options)
    if axis is None:
        xs, axis = [with_shape(x, (x.size,)) for x in xs], 0
    axis = check.axis(axis, len(shape))
    if function is joining.stack:
        xs = [with_shape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in xs]
    parts, padded = [], any(x._padded for x in xs)
    for x, start in zip(xs, itertools.accumulate((x.shape[axis] for x in xs), initial=0), strict=False):
        coords = mark_padding(None, x._coords, shape)
        coords[axis] = coords[axis] + start
        parts.append(mark_padding(x._valid_mask() if x._padded else None, coords, shape))
    coords = [concatenate(each) for each in zip(*parts, strict=True)]
    values = concatenate([cast(x.values, dtype) for x in xs])
    return sorted_entries(coords, values, shape, padded, axis or int(padded))
