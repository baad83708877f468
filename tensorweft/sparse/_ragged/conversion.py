"""Converting ragged tensors from and to nested lists, dense tensors, row lengths, row ids and COO coordinates."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.errors import UnknownValueError, brief, invalid
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, cast, convert_to_tensor
from tensorweft.ops.assertions import forbid
from tensorweft.ops.creation.basic import arange, array, full
from tensorweft.ops.elementwise import isnan, where
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.ops.segments.sorted_segments import by_row, rows_at
from tensorweft.ops.sorting.searching import search
from tensorweft.sparse._capacity import concat_ranges, lengths_to_splits
from tensorweft.sparse._checks import (
    as_integers,
    check_at_most,
    check_is_deferred,
    check_same_length,
    check_sorted,
    compute_then_move,
    raise_where,
)
from tensorweft.sparse._coo.coordinates import unravel_coords


def flatten_rows(rows: Any, depth: int | None, dtype: Any, device: Any) -> tuple[Any, list[list[int]]]:
    """The flat values of nested lists, and for each ragged level the lengths of its rows."""
    items = check.sequence(rows, "rows")
    levels: list[list[int]] = []
    while not levels or (any(map(check.holds_several, items)) if depth is None else len(levels) < depth):
        if depth == 0 or len(levels) == check.MAX_RANK:
            raise invalid(ValueError, f"there are 1 to {check.MAX_RANK} ragged axes, but got {len(levels)}. Use array.")
        for at, item in enumerate(items):
            if not check.holds_several(item):
                message = f"the lists must be nested equally deep, but position {at} of level {len(levels)} has"
                raise invalid(ValueError, f"{message} {brief(item)}. Put it in a list.")
        levels.append(list(map(len, items)))
        are_arrays = items and all(hasattr(item, "ndim") or not len(item) for item in items)
        if are_arrays and depth in (None, len(levels)) and (arrays := [x for x in items if hasattr(x, "ndim")]):
            join: Any = concatenate if backend_of(arrays) else np.concatenate
            return array(join(arrays), dtype, device=device), levels
        items = list(itertools.chain.from_iterable(items))
    return array(items, dtype, device=device), levels


def checked_splits_from_lengths(lengths: Tensor, count: int) -> Tensor:
    check_at_most("row_lengths", lengths, count)
    total = lengths.sum(dtype=dtypes.int64, keepdims=True)
    message = f"row_lengths must add up to the number of values ({count}), but make {{value}}. Correct the lengths."
    if check_is_deferred(total):
        forbid(total != count, ValueError, f"RaggedTensor: {message}", total)
    else:
        raise_where("RaggedTensor", total != count, lambda _, total: message.format(value=total), total)
    return lengths_to_splits(lengths)


def row_ids_to_splits(ids: Tensor, rows: int) -> Tensor:
    return search(ids, arange(rows + 1, dtype=ids.dtype, device=ids.device), "left")


def checked_splits_from_ids(ids: Tensor, rows: int | None) -> Tensor:
    check_sorted("row_ids", ids)
    rows = max(int(ids[-1]) + 1 if ids.size else 0, 0) if rows is None else check.length(rows, "rows")
    check_at_most("row_ids", ids, rows - 1)
    return row_ids_to_splits(cast(ids, dtypes.int32), rows)


def from_dense(dense: Any, lengths: Any, padding: Any) -> tuple[Tensor, Tensor, bool]:
    """The values, the row splits and the `padded` flag for `RaggedTensor.from_dense`."""
    x = convert_to_tensor(dense, "x", backend=backend_of([lengths]))
    check.rank(x=x, at_least=2)
    rows, width = x.shape[:2]
    flat, starts = reshaped(x, (rows * width, *x.shape[2:])), arange(rows + 1, device=x.device) * width
    if lengths is None and padding is None:
        return flat, starts, False
    if padding is None:
        given = as_integers(lengths, "lengths", 1)
        check_same_length(x=rows, lengths=len(given))
        kept = compute_then_move(lambda at: cast(check_at_most("lengths", at, width), dtypes.int32), given, x.device)
    elif lengths is None:
        fill = convert_to_tensor(padding, "padding", backend=x.device, dtype=x.dtype if x.dtype.kind in "fc" else None)
        check.broadcasts_to(fill.shape, x.shape[2:], "padding")
        is_value = ((x != fill) & ~(isnan(x) & isnan(fill))).any(tuple(range(2, x.ndim)))
        kept = (is_value * arange(1, width + 1, device=x.device)).max(1, initial=0)
    else:
        raise invalid(ValueError, "the rows end at lengths or before padding, but both are given. Leave one out.")
    splits, _, positions, padded = concat_ranges(starts[:-1], kept, len(flat), width, total=len(flat))
    return rows_at(flat, positions), splits, padded


def _levels(x: Any) -> list[Any]:
    return [] if isinstance(x, Tensor) else [x, *_levels(x.values)]


def target_shape(x: Any, shape: Any) -> Shape:
    given = [None] * x.ndim if shape is None else check.sequence(shape, "shape")
    if len(given) != x.ndim:
        raise invalid(ValueError, f"shape {brief(shape)} must have {x.ndim} lengths, as {x.shape} has. Fill in None.")

    def length(axis: int) -> int:
        if given[axis] is not None:
            return check.length(given[axis], "each of shape")
        if x.shape[axis] is not None:
            return int(x.shape[axis])
        if not (longest := _levels(x)[axis - 1].row_lengths().max(initial=0))._readable():
            message = f"the longest row on axis {axis} depends on the data, which jit and vmap cannot read."
            raise invalid(UnknownValueError, f"{message} Pass a shape with its length.")
        return int(longest)

    return check.shape([length(axis) for axis in range(x.ndim)])


def densify(x: Any, fill: Tensor, shape: Shape) -> Tensor:
    """The dense tensor of `shape`. Each of its elements gathers its value, so the cost follows the result's size."""
    positions = arange(shape[0], device=x.device)
    for level, width in zip(_levels(x), shape[1:], strict=False):
        steps = arange(width, device=x.device)
        inside = steps < rows_at(level.row_lengths(), positions)[:, None]
        positions = where(inside, rows_at(level._splits, positions)[:, None] + steps, len(level.values)).reshape(-1)
    values, inner = x.flat_values, shape[x.ragged_rank + 1 :]
    check.broadcasts_to(fill.shape, inner, "default_value")
    if inner != values.shape[1:]:
        common = (slice(None), *(slice(min(pair)) for pair in zip(inner, values.shape[1:], strict=True)))
        values = full((len(values), *inner), fill).at[common].set(values[common])
    found = rows_at(values, positions)
    return reshaped(where(by_row(positions < len(values), found), found, fill), shape)


def coordinates(x: Any, shape: Shape) -> tuple[Sequence[Tensor], Shape, Tensor | None]:
    """The COO coordinates of each element, the shape, and a mask of the real elements if there is padding."""
    levels, flat = _levels(x), x.flat_values
    inner = flat.shape[1:]
    if shape[0] < len(x) or any(limit < length for limit, length in zip(shape[len(levels) + 1 :], inner, strict=True)):
        raise invalid(ValueError, f"shape {shape} must hold all of shape {x.shape}. Enlarge it, or slice x.")
    rows, *coords = unravel_coords(arange(flat.size, device=x.device), [len(flat), *inner])
    valid = rows_at(levels[-1]._valid_mask(), rows) if levels[-1]._padded else None
    for level, width in zip(levels[::-1], shape[len(levels) : 0 : -1], strict=True):
        check_at_most("the lengths of the rows", level.row_lengths(), width)
        ids = level.row_ids()
        rows, coords = rows_at(ids, rows), [rows_at(level._offsets(ids), rows), *coords]
    return [rows, *coords], shape, valid
