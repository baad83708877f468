"""`take` and subscripts on sparse tensors."""

import math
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
from tensorweft.sparse._capacity import concat_ranges, true_positions
from tensorweft.sparse._checks import as_integers
from tensorweft.sparse._coo.coordinates import find, mark_padding, take_coords
from tensorweft.sparse._coo.manipulation import sorted_entries, with_shape
from tensorweft.sparse._coo.tensor import SparseTensor
from tensorweft.sparse._dispatch import Op, is_composite, no_rule, rule


def normalized_indices(indices: Any, x: Any, axis: int, mode: str = "raise") -> Tensor:
    """Non-negative positions on an axis, after `take`'s `mode`. One still out of range becomes the axis's length."""
    length, dtype = x.shape[axis], position_dtype(x.shape[axis])
    given = in_mode(as_integers(indices, "indices"), length, axis, as_mode(mode), find_backend(x.device), 0)
    at = convert_to_tensor(given, "indices", dtype=given.dtype, backend=x.device)
    return where((at >= -length) & (at < length), cast(at, dtype) + cast(at < 0, dtype) * length, length)


def _taken(x: Any, positions: Tensor, axis: int) -> Any:
    x, wanted = moveaxis(x, axis, 0), ravel(positions)
    starts = search(x._coords[0], wanted, "left")
    lengths = where(wanted < x.shape[0], search(x._coords[0], wanted, "right") - starts, 0)
    longest = min(len(x.values), math.prod(x.shape[1:]))
    _, row_ids, sources, padded = concat_ranges(starts, lengths, len(x.values), longest)
    coords = [row_ids, *take_coords(x._coords, x.shape, sources, padded)[1:]]
    rows: Any = SparseTensor._from_parts(coords, rows_at(x.values, sources), (len(wanted), *x.shape[1:]), padded)
    rows = moveaxis(rows, 0, axis)
    return with_shape(rows, (*x.shape[1 : axis + 1], *positions.shape, *x.shape[axis + 1 :]))


@rule(SparseTensor, gather, take)
def _take(
    function: Op, x: Any, indices: Any, /, axis: int | None = None, mode: str = "raise", fill_value: Any = None
) -> Any:
    if not is_composite(x):  # the result has an element for each zero too
        axis = 0 if axis is None and function is gather else axis
        return take(x, indices.to_dense(), axis, mode=mode, fill_value=fill_value)
    check_no_filler(as_mode(mode), fill_value)
    fills_zero = type(fill_value) in (int, float) and fill_value == 0
    if is_composite(indices) or (as_mode(mode) == "fill" and not fills_zero):
        raise no_rule("sparse indices, or a fill_value other than 0, with a SparseTensor")
    if axis is None and function is take:
        x = with_shape(x, (x.size,))
    axis = check.axis(axis or 0, x.ndim)
    return _taken(x, normalized_indices(indices, x, axis, mode), axis)


@rule(SparseTensor, embedding)
def _embedding(function: Op, indices: Any, weight: Any, /, padding_idx: int | None = None) -> Any:
    if is_composite(weight):
        raise no_rule("a sparse weight; take has one")
    return function(indices.to_dense(), weight, padding_idx)


def _sliced(x: SparseTensor, ranges: list[range]) -> SparseTensor:
    inside, coords = x._valid_mask(), []
    shape = tuple(span.index(span[-1]) + 1 if span else 0 for span in ranges)  # Pyodide's len() stops at 2**31
    for each, span, length, count in zip(x._coords, ranges, x.shape, shape, strict=True):
        if span != range(length):
            steps = (each - span.start) // span.step
            inside &= (steps >= 0) & (steps < count) & (steps * span.step + span.start == each)
        coords.append(each if span == range(length) else steps)
    kept, padded = true_positions(inside)
    depth = max((axis + 1 for axis, span in enumerate(ranges) if span.step < 0), default=0)
    return sorted_entries(take_coords(coords, shape, kept, padded), rows_at(x.values, kept), shape, padded, depth)


def _elements(x: SparseTensor, key: list[Any]) -> Tensor:
    positions = broadcast_arrays(*(normalized_indices(part, x, axis) for axis, part in enumerate(key)))
    wanted = list(map(ravel, positions))
    inside = sum(each < length for each, length in zip(wanted, x.shape, strict=True)) == x.ndim
    found = find(x._coords, mark_padding(inside, wanted, x.shape), x.shape)  # type: ignore[arg-type]
    return reshaped(rows_at(x.values, found), positions[0].shape)


def expanded_key(key: Any, shape: tuple[Any, ...]) -> list[Any]:
    """The parts of a key, with the ellipsis and the missing axes written out as full slices."""
    parts = list(key) if isinstance(key, tuple) else [key]
    dots = [i for i, part in enumerate(parts) if part is Ellipsis]
    missing = len(shape) - sum(part is not None for part in parts) + len(dots)
    if missing < 0 or len(dots) > 1:
        message = f"the key {brief(key)} does not suit shape {shape}. Give at most one index for each axis."
        raise invalid(IndexError, message)
    at = dots[0] if dots else len(parts)
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


def mask_to_indices(part: Any, x: Any, axis: int) -> Any:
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
    """The range that a slice or a Python integer keeps of an axis. Any other index keeps all, and is applied later."""
    if type(part) is not int:
        return check.span(part if isinstance(part, slice) else slice(None), length)
    checked_positions(as_integers(part, "an index"), length, axis)
    return range(part % length, part % length + 1)


@rule(SparseTensor, getitem)
def _getitem(function: Op, x: Any, key: Any, /) -> Any:
    if not is_composite(x) or any(map(is_composite, key if isinstance(key, tuple) else [key])):
        raise no_rule("a sparse key")
    parts = expanded_key(key, x.shape)
    named = [part for part in parts if part is not None]
    named = [mask_to_indices(part, x, axis) for axis, part in enumerate(named)]
    picks = [axis for axis, part in enumerate(named) if not isinstance(part, slice)]
    if len(picks) == len(parts):
        return _elements(x, named)
    arrays = [axis for axis in picks if check.holds_several(named[axis])]
    if arrays and len(picks) > 1:
        raise no_rule("this key, only for integers and slices, one array among slices, or an array for every axis")
    x = _sliced(x, [_range(part, length, axis) for axis, (part, length) in enumerate(zip(named, x.shape, strict=True))])
    lengths: list[Shape] = [() if axis in picks else (length,) for axis, length in enumerate(x.shape)]
    for axis in (axis for axis in picks if type(named[axis]) is not int):
        positions = normalized_indices(named[axis], x, axis)
        x, lengths[axis] = _taken(x, ravel(positions), axis), positions.shape
    remaining = iter(lengths)
    picked = with_shape(x, tuple(n for part in parts for n in ((1,) if part is None else next(remaining))))
    return picked if arrays else read_only(picked)
