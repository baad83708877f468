"""Indexing ragged tensors, using them as indices, and concatenating them."""

import itertools
import math
from typing import Any

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import clip, maximum, where
from tensorweft.ops.indexing.bounds import checked_positions
from tensorweft.ops.indexing.gathering import gather, take
from tensorweft.ops.indexing.parsing import on_host_or_device
from tensorweft.ops.indexing.subscript import getitem
from tensorweft.ops.manipulation import joining
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.repetition import tile
from tensorweft.ops.manipulation.reshaping import part, ravel, reshaped
from tensorweft.ops.segments.sorted_segments import rows_at
from tensorweft.sparse._base import read_only
from tensorweft.sparse._capacity import Ranges, concat_ranges, lengths_to_splits
from tensorweft.sparse._checks import as_integers
from tensorweft.sparse._coo.indexing import expanded_key, mask_to_indices, normalized_indices
from tensorweft.sparse._dispatch import Op, is_composite, no_rule, rule
from tensorweft.sparse._ragged.elementwise import aligned_values
from tensorweft.sparse._ragged.tensor import RaggedTensor


def _rows_at(x: Any, positions: Tensor, are_distinct: bool = False) -> Any:
    """The rows of a dense or ragged `x` at `positions`. A position past the end gives zeros, or an empty row."""
    if isinstance(x, Tensor):
        return rows_at(x, positions)
    count = len(x.values)
    starts, lengths = rows_at(x._splits, positions), rows_at(x.row_lengths(), positions)
    found = concat_ranges(starts, lengths, count, count, total=count if are_distinct else None)
    return _from_ranges(x, found, are_distinct)


def _from_ranges(x: RaggedTensor, found: Ranges, are_distinct: bool) -> RaggedTensor:
    return RaggedTensor._from_parts(_rows_at(x.values, found.positions, are_distinct), found.splits, found.padded)


def _grouped(x: Any, shape: tuple[int, ...]) -> Any:
    """`x` with its first axis split into axes of these lengths."""
    for axis in range(len(shape) - 1, 0, -1):
        x = RaggedTensor._from_parts(x, arange(math.prod(shape[:axis]) + 1, device=x.device) * shape[axis], False)
    return x


def _only_row(x: RaggedTensor) -> Any:
    return x.trim().values


@rule(RaggedTensor, gather, take)
def _take(
    function: Op, x: Any, indices: Any, /, axis: int | None = None, mode: str = "raise", fill_value: Any = None
) -> Any:
    """With the mode "fill", a row that is out of range is empty."""
    options: dict[str, Any] = {"mode": mode, "fill_value": fill_value}
    axis = 0 if axis is None and function is gather else axis
    if is_composite(x) and axis is None:
        x = x.trim().flat_values
    if is_composite(indices):
        return _take_ragged(x, indices, axis, options)
    if not is_composite(x):
        return take(x, indices, **options)
    if (axis := check.axis(axis, x.ndim)) > x.ragged_rank:
        return x._with_elements(take(x.flat_values, indices, axis - x.ragged_rank, **options))
    if axis or fill_value is not None:
        raise no_rule("a ragged axis or a fill_value, only for whole rows")
    positions = normalized_indices(indices, x, 0, mode)
    rows = _rows_at(x, ravel(positions))
    return _grouped(rows, positions.shape) if positions.ndim else _only_row(rows)


def _take_ragged(x: Any, indices: RaggedTensor, axis: int | None, options: dict[str, Any]) -> Any:
    x = x if is_composite(x) else convert_to_tensor(x, "x", backend=indices.device)
    axis = None if axis is None else check.axis(axis, x.ndim)
    if is_composite(x):
        if axis or options["fill_value"] is not None:
            raise no_rule("ragged indices into a later axis of a RaggedTensor, or with a fill_value")
        rows = indices._with_elements(normalized_indices(indices._flat_indices(0), x, 0, options["mode"]))
        return indices._with_elements(take(x, rows._flat_indices(len(x)), 0, mode="fill"))  # padding picks nothing
    if not axis:
        return indices._with_elements(take(x, indices._flat_indices(0), axis, **options))
    outer, indices = x.shape[:axis], indices.trim()
    picked = take(x, indices.flat_values, axis, **options)
    copies = _repeated(indices, math.prod(outer))
    picked = reshaped(picked, (len(copies.flat_values), *picked.shape[axis + 1 :]))
    return _grouped(copies._with_elements(picked), (*outer, len(indices)))


def _repeated(x: Any, times: int) -> Any:
    if isinstance(x, Tensor):
        return tile(x, (times, *[1] * (x.ndim - 1)))
    return RaggedTensor._from_parts(_repeated(x.values, times), lengths_to_splits(tile(x.row_lengths(), times)), False)


def _within_rows(x: RaggedTensor, key: slice) -> RaggedTensor:
    """Apply the slice `key` to each row."""
    start, stop, step = (
        None if n is None else check.whole_number(n, "a bound") for n in (key.start, key.stop, key.step)
    )
    count = len(x.values)
    check.span(key, count)
    step = max(-count - 1, min(step or 1, count + 1))
    lengths, low = x.row_lengths(), -int(step < 0)

    def bound(given: int | None, default: Tensor) -> Tensor:
        if given is None:
            return default
        given = max(-count - 1, min(given, count))
        return clip(lengths * (given < 0) + given, low, lengths + low)

    ends = lengths * 0 + low, lengths + low
    first, last = bound(start, ends[step < 0]), bound(stop, ends[step > 0])
    kept = maximum(-((first - last) // step), 0)
    found = concat_ranges(first * 0, kept, 0, count, total=count)
    positions = rows_at(part(x._splits, 0, slice(-1)) + first, found.range_ids) + found.positions * step
    return _from_ranges(x, found._replace(positions=where(found.range_ids < len(x), positions, count)), True)


@rule(RaggedTensor, getitem)
def _getitem(function: Op, x: Any, key: Any, /) -> Any:
    if not is_composite(x) and is_composite(key) and key.dtype.kind != "b":
        return take(x, key, 0)
    if not is_composite(x) or any(map(is_composite, key if isinstance(key, tuple) else [key])):
        raise no_rule("a ragged key in this place")
    first, *rest = expanded_key(key, x.shape)
    if first is None or any(each is None for each in rest[: x.ragged_rank]):
        raise no_rule("a new axis before a ragged one")
    if isinstance(first, slice):
        if (span := check.span(first, len(x))) != range(len(x)):
            x = _rows_at(x, arange(span.start, span.stop, span.step, device=x.device), True)
    elif not check.holds_several(first):
        row = _row(x, normalized_indices(first, x, 0))
        if type(rest[0]) is int:
            checked_positions(as_integers(rest[0], "an index"), len(row), 1)
        return row[tuple(rest)]
    elif (given := on_host_or_device(first, "the key")).ndim == 1:
        x = take(x, mask_to_indices(first, x, 0), 0)
    else:
        raise no_rule(f"a key of shape {given.shape}; take has one")
    if not isinstance(rest[0], slice):
        message = f"the rows differ in length, so a ragged axis takes only slices, but got {brief(rest[0])}."
        raise invalid(IndexError, f"{message} Pick a row first, or convert with .to_dense().")
    x = x if rest[0] == slice(None) else _within_rows(x, rest[0])
    picked = x._with_values(x.values[(slice(None), *rest[1:])])
    return read_only(picked) if isinstance(first, slice) else picked


def _row(x: RaggedTensor, position: Tensor) -> Any:
    """One row, read-only. Where possible it is a view of the values, and so sees writes to those."""
    if not (isinstance(x.values, Tensor) and position._readable() and x._splits._readable()):
        return read_only(_only_row(_rows_at(x, ravel(position), True)))
    start, stop = rows_at(x._splits, concatenate([ravel(position), ravel(position) + 1])).tolist()
    return views.read_only_view(x.values[start:stop])


def _concatenated(xs: list[Any], axis: int) -> Any:
    if not is_composite(xs[0]):
        return concatenate(xs, axis)
    if axis > 1:
        return xs[0]._with_values(_concatenated([aligned_values(xs[0], x) for x in xs], axis - 1))
    values, padded = _concatenated([x.values for x in xs], 0), any(x._padded for x in xs)
    lengths = [x.row_lengths() for x in xs]
    if axis == 0 and not padded:
        return RaggedTensor._from_parts(values, lengths_to_splits(concatenate(lengths)), False)
    offsets = itertools.accumulate((len(x.values) for x in xs), initial=0)
    starts = [part(x._splits, 0, slice(-1)) + offset for x, offset in zip(xs, offsets, strict=False)]
    firsts, pieces = (ravel(joining.stack(each, 1)) if axis else concatenate(each) for each in (starts, lengths))
    found = concat_ranges(firsts, pieces, len(values), len(values), total=len(values))
    splits = part(found.splits, 0, slice(None, None, len(xs))) if axis else found.splits
    return RaggedTensor._from_parts(_rows_at(values, found.positions, True), splits, found.padded)


@rule(RaggedTensor, joining.concat, joining.concatenate)
def _concatenate(function: Op, arrays: Any, /, axis: int = 0) -> Any:
    device = next(filter(is_composite, arrays)).device
    xs: list[Any] = [x if is_composite(x) else convert_to_tensor(x, "arrays", backend=device) for x in arrays]
    deepest = max(filter(is_composite, xs), key=lambda x: x.ragged_rank)
    axis = check.axis(axis, deepest.ndim)
    for i, x in enumerate(xs):
        known = [(a, b) for at, (a, b) in enumerate(zip(x.shape, deepest.shape, strict=False)) if at != axis]
        if x.ndim != deepest.ndim or any(a != b for a, b in known if None not in (a, b)):
            message = (
                f"shapes must match except on axis {axis}, but one is {deepest.shape} and arrays[{i}] has {x.shape}."
            )
            raise invalid(ValueError, f"{message} Choose another axis.")
    return _concatenated([_with_ragged_rank(x, deepest.ragged_rank) for x in xs], axis)


def _with_ragged_rank(x: Any, rank: int) -> Any:
    if not rank:
        return x
    x = x if is_composite(x) else RaggedTensor.from_dense(x)
    return x._with_values(_with_ragged_rank(x.values, rank - 1))
