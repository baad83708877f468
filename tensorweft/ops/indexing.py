"""Picking elements: basic indexing, assignment and `take`."""

import operator
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.core import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.shapes import Index, Shape, indexed_shape
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Take
from tensorweft.ops import check, views
from tensorweft.ops.convert import HostData, backend_of, classify, convert_to_tensor, host_array, realize
from tensorweft.ops.manipulation import reshaped

__all__ = ["take"]


@op
def getitem(x: Tensor, key: Any) -> Tensor:
    """``x[key]``: a view, or an independent 0-d tensor where NumPy gives a scalar."""
    parts = key if isinstance(key, tuple) else (key,)
    index = _normalize(parts, x.shape)
    is_element = all(type(part) is int for part in index) and all(part is not Ellipsis for part in parts)
    return views.element(x, index) if is_element else views.cut(x, index)


@op
def setitem(x: Tensor, key: Any, update: TensorLike) -> None:
    """``x[key] = update``."""
    index = _normalize(key if isinstance(key, tuple) else (key,), x.shape)
    shape = indexed_shape(index)
    value = realize(classify(update, "the value", x.dtype), "the value", x.dtype, x._value.backend, operand=True)
    extra = value.ndim - len(shape)
    if extra > 0 and all(length == 1 for length in value.shape[:extra]):
        value = reshaped(value, value.shape[extra:])
    check.broadcasts_to(value.shape, shape, "the value")
    views.assign(x, index, value)


def _normalize(parts: tuple[Any, ...], shape: Shape) -> Index:
    ellipses = sum(part is Ellipsis for part in parts)
    named = sum(part is not None for part in parts) - ellipses
    if ellipses > 1:
        raise invalid(IndexError, f"an index has at most one '...', but got {ellipses}. Use ':' for the others.")
    if named > len(shape):
        raise invalid(IndexError, f"{named} indices are too many for shape {shape}. Give at most {len(shape)}.")
    index: list[int | range | None] = []
    axis = 0
    for part in parts if ellipses else (*parts, Ellipsis):
        if part is None:
            index.append(None)
        elif part is Ellipsis:
            skipped = shape[axis : axis + len(shape) - named]
            index.extend(map(range, skipped))
            axis += len(skipped)
        else:
            index.append(_span(part, shape[axis]) if isinstance(part, slice) else _position(part, shape[axis], axis))
            axis += 1
    if len(index) > check.MAX_RANK:
        check.shape(indexed_shape(tuple(index)))
    return tuple(index)


def _span(part: slice, length: int) -> range:
    try:
        span = range(length)[part]
    except (TypeError, ValueError) as error:
        message = f"a slice takes integers or None, and a step other than 0, but got {brief(part)}. Correct it."
        raise invalid(type(error), message) from None
    if len(span) > 1:
        return span
    return range(span.start, span.start + 1) if span else range(0)


def _position(part: Any, length: int, axis: int) -> int:
    try:
        position = None if isinstance(part, bool) else operator.index(part)
    except TypeError:
        position = None
    if position is None:
        message = f"an index is made of integers, slices, '...' and None, but got {brief(part)}."
        raise invalid(IndexError, f"{message} For an array of positions use tw.take; for a mask, tw.where.")
    if not -length <= position < length:
        raise _out_of_range(position, length, axis)
    return position % length


def _out_of_range(position: int, length: int, axis: int) -> Exception:
    remedy = f"Use an index from {-length} to {length - 1}." if length else "An empty axis has no elements to pick."
    return invalid(IndexError, f"index {position} is out of range for axis {axis} of length {length}. {remedy}")


@op
def take(x: TensorLike, /, indices: TensorLike, axis: int | None = None, out: Tensor | None = None) -> Tensor:
    """Pick positions along an axis, or from the flattened tensor. Negative ones count from the end.

    Indices in a list or NumPy array are checked. Those in a tensor are not, since that would wait for the GPU:
    on every backend one that is out of range gives zero, and gets no gradient.

    >>> tw.take([[1, 2], [3, 4], [5, 6]], [2, 0], axis=0).tolist()
    [[5, 6], [1, 2]]
    """
    x = convert_to_tensor(x, "x", backend=backend_of([indices]))
    if axis is None or x.ndim == 0:
        x, axis = reshaped(x, (x.size,)), axis or 0
    axis = check.axis(axis, x.ndim)
    length = x.shape[axis]
    source = classify(indices, "indices")
    if isinstance(source, HostData):
        source = _checked_positions(source, length, axis)
    positions = realize(source, "indices", source.dtype, x._value.backend)
    check.integer(indices=positions)
    if length == 0 and positions.size:
        raise _out_of_range(0, length, axis)
    picked = ENGINE.run_kernel(Take, {"x": x, "indices": reshaped(positions, (positions.size,))}, {"axis": axis})
    return views.deliver(reshaped(picked, (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])), out)


def _checked_positions(source: HostData, length: int, axis: int) -> HostData:
    is_list = not isinstance(source.data, np.ndarray)
    wide = dtypes.int64 if is_list and source.dtype.kind == "i" else source.dtype
    array = host_array(source, "indices", wide)
    if array.size:
        check.kind(source.dtype, "iu", "of an integer dtype", "indices")
        for extreme in (int(array.min()), int(array.max())):
            if not -length <= extreme < length:
                raise _out_of_range(extreme, length, axis)
    dtype = dtypes.int32 if length <= 2**31 else dtypes.int64
    return HostData(array.astype(dtype._stored), dtype)
