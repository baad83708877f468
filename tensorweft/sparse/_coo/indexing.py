"""Picking from sparse tensors."""

import math
from collections.abc import Callable
from typing import Any

from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.bounds import as_mode, check_no_filler, checked_positions, in_mode, position_dtype
from tensorweft.ops.indexing.gathering import gather, take
from tensorweft.ops.indexing.parsing import on_host_or_device
from tensorweft.ops.indexing.subscript import getitem
from tensorweft.ops.manipulation.reshaping import broadcast_arrays, moveaxis, ravel, reshaped
from tensorweft.ops.segments.sorted_segments import rows_at
from tensorweft.ops.sorting.searching import search
from tensorweft.ops.weights import embedding
from tensorweft.sparse._base import read_only
from tensorweft.sparse._capacity import positions_of, spans
from tensorweft.sparse._checks import integers
from tensorweft.sparse._coo.coordinates import find, padded_unless, picked
from tensorweft.sparse._coo.manipulation import sorted_entries, with_shape
from tensorweft.sparse._coo.tensor import SparseTensor
from tensorweft.sparse._dispatch import is_compact, no_rule, rule

Function = Callable[..., Any]


def counted_from_zero(indices: Any, x: Any, axis: int, mode: str = "raise") -> Tensor:
    """Positions on an axis, after `take`'s mode. One that is still out of range becomes the axis's length."""
    length, dtype = x.shape[axis], position_dtype(x.shape[axis])
    given = in_mode(integers(indices, "indices"), length, axis, as_mode(mode), find_backend(x.device), 0)
    at = convert_to_tensor(given, "indices", dtype=given.dtype, backend=x.device)
    return where((at >= -length) & (at < length), cast(at, dtype) + cast(at < 0, dtype) * length, length)


def _taken(x: Any, positions: Tensor, axis: int) -> Any:
    x, wanted = moveaxis(x, axis, 0), ravel(positions)
    starts = search(x._coords[0], wanted, "left")
    lengths = where(wanted < x.shape[0], search(x._coords[0], wanted, "right") - starts, 0)
    _, owners, sources, padded = spans(starts, lengths, len(x.values), min(len(x.values), math.prod(x.shape[1:])))
    coords = [owners, *picked(x._coords, x.shape, sources, padded)[1:]]
    rows: Any = SparseTensor._of(coords, rows_at(x.values, sources), (len(wanted), *x.shape[1:]), padded)
    rows = moveaxis(rows, 0, axis)
    return with_shape(rows, (*x.shape[1 : axis + 1], *positions.shape, *x.shape[axis + 1 :]))


@rule(SparseTensor, gather, take)
def _take(
    function: Function, x: Any, indices: Any, /, axis: int | None = None, mode: str = "raise", fill_value: Any = None
) -> Any:
    if not is_compact(x):  # the result has an element for each zero too
        axis = 0 if axis is None and function is gather else axis
        return take(x, indices.to_dense(), axis, mode=mode, fill_value=fill_value)
    check_no_filler(as_mode(mode), fill_value)
    if is_compact(indices) or (as_mode(mode) == "fill" and not (type(fill_value) in (int, float) and fill_value == 0)):
        raise no_rule("sparse indices, or a fill_value other than 0, with a SparseTensor")
    if axis is None and function is take:
        x = with_shape(x, (x.size,))
    axis = check.axis(axis or 0, x.ndim)
    return _taken(x, counted_from_zero(indices, x, axis, mode), axis)


@rule(SparseTensor, embedding)
def _embedding(function: Function, indices: Any, weight: Any, /, padding_idx: int | None = None) -> Any:
    if is_compact(weight):
        raise no_rule("a sparse weight; take has one")
    return function(indices.to_dense(), weight, padding_idx)


def _sliced(x: SparseTensor, ranges: list[range]) -> SparseTensor:
    inside, coords = x._stored(), []
    shape = tuple(span.index(span[-1]) + 1 if span else 0 for span in ranges)  # in a page, len() stops at 2**31
    for each, span, length, count in zip(x._coords, ranges, x.shape, shape, strict=True):
        if span != range(length):
            steps = (each - span.start) // span.step
            inside &= (steps >= 0) & (steps < count) & (steps * span.step + span.start == each)
        coords.append(each if span == range(length) else steps)
    kept, padded = positions_of(inside)
    depth = max((axis + 1 for axis, span in enumerate(ranges) if span.step < 0), default=0)
    return sorted_entries(picked(coords, shape, kept, padded), rows_at(x.values, kept), shape, padded, depth)


def _elements(x: SparseTensor, key: list[Any]) -> Tensor:
    positions = broadcast_arrays(*(counted_from_zero(part, x, axis) for axis, part in enumerate(key)))
    wanted = list(map(ravel, positions))
    inside = sum(each < length for each, length in zip(wanted, x.shape, strict=True)) == x.ndim
    found = find(x._coords, padded_unless(inside, wanted, x.shape), x.shape)  # type: ignore[arg-type]
    return reshaped(rows_at(x.values, found), positions[0].shape)


def spelled_out(key: Any, shape: tuple[Any, ...]) -> list[Any]:
    """A key with a part for each axis, besides any None."""
    parts = list(key) if isinstance(key, tuple) else [key]
    dots = [i for i, part in enumerate(parts) if part is Ellipsis]
    missing = len(shape) - sum(part is not None for part in parts) + len(dots)
    if missing < 0 or len(dots) > 1:
        message = f"the key {brief(key)} does not suit shape {shape}. Give at most one index for each axis."
        raise invalid(IndexError, message)
    at = dots[0] if dots else len(parts)
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


def unmasked(part: Any, x: Any, axis: int) -> Any:
    """The positions that a boolean vector picks on an axis. Any other part of a key stays as it is."""
    if isinstance(part, slice) or not check.holds_several(part):
        return part
    if (given := on_host_or_device(part, "the key")).dtype.kind != "b":
        return part
    if given.shape != x.shape[axis : axis + 1]:
        message = f"a mask for axis {axis} must have shape {x.shape[axis : axis + 1]}, but has {given.shape}."
        raise invalid(IndexError, f"{message} Give a flag for each position.")
    return given.nonzero()[0]


def _range(part: Any, length: int, axis: int) -> range:
    """What a slice or a Python integer keeps of an axis. Anything else is taken afterwards."""
    if type(part) is not int:
        return check.span(part if isinstance(part, slice) else slice(None), length)
    checked_positions(integers(part, "an index"), length, axis)
    return range(part % length, part % length + 1)


@rule(SparseTensor, getitem)
def _getitem(function: Function, x: Any, key: Any, /) -> Any:
    if not is_compact(x) or any(map(is_compact, key if isinstance(key, tuple) else [key])):
        raise no_rule("a sparse key")
    parts = spelled_out(key, x.shape)
    named = [part for part in parts if part is not None]
    named = [unmasked(part, x, axis) for axis, part in enumerate(named)]
    picks = [axis for axis, part in enumerate(named) if not isinstance(part, slice)]
    if len(picks) == len(parts):
        return _elements(x, named)
    arrays = [axis for axis in picks if check.holds_several(named[axis])]
    if arrays and len(picks) > 1:
        raise no_rule("this key, only for integers and slices, one array among slices, or an array for every axis")
    x = _sliced(x, [_range(part, length, axis) for axis, (part, length) in enumerate(zip(named, x.shape, strict=True))])
    lengths: list[Shape] = [() if axis in picks else (length,) for axis, length in enumerate(x.shape)]
    for axis in (axis for axis in picks if type(named[axis]) is not int):
        positions = counted_from_zero(named[axis], x, axis)
        x, lengths[axis] = _taken(x, ravel(positions), axis), positions.shape
    remaining = iter(lengths)
    picked = with_shape(x, tuple(n for part in parts for n in ((1,) if part is None else next(remaining))))
    return picked if arrays else read_only(picked)
