"""COO coordinates: a vector for each axis, with an element for each stored entry.

They are always *coalesced*: sorted in row-major order, with no duplicates. Padding entries come last, and their
coordinate on each axis is that axis's length.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tensorweft.engine import dtypes
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Add
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange, ones
from tensorweft.ops.elementwise import maximum, where
from tensorweft.ops.indexing.bounds import position_dtype
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import part
from tensorweft.ops.segments.sorted_segments import added_at, order_of, reduce_segments, rows_at
from tensorweft.ops.sorting.basic import sort
from tensorweft.ops.sorting.searching import search
from tensorweft.sparse._capacity import inverse_map, iota, result_size, true_positions

Coords: TypeAlias = Sequence[Tensor]


def padding_position(shape: Sequence[int]) -> int:
    """What `ravel_coords` gives for a padding entry, which is more than for any real entry."""
    return functools.reduce(lambda top, length: (top + 1) * length, shape, 0)


def ravel_coords(coords: Coords, shape: Sequence[int]) -> Tensor:
    """Each entry's position in the flattened tensor, as from ``np.ravel_multi_index``."""
    dtype = position_dtype(max(padding_position(shape), *shape))
    flat = cast(coords[0], dtype)
    for each, length in zip(coords[1:], shape[1:], strict=True):
        flat = flat * length + cast(each, dtype)
    return flat


def unravel_coords(flat: Tensor, shape: Sequence[int]) -> list[Tensor]:
    coords = []
    for length in shape[:0:-1]:
        rest = flat // length
        coords.append(cast(flat - rest * length, position_dtype(length)))
        flat = rest
    return [cast(flat, position_dtype(shape[0])), *coords[::-1]]


def sort_keys(shape: Sequence[int], *many: Coords) -> list[Tensor]:
    """For each set of coordinates, an integer per entry that sorts as the entry does.

    If 64 bits cannot count the elements of `shape`, the keys are built from ranks, and are comparable only within one
    call.
    """
    if padding_position(shape) < 2**63:
        return [ravel_coords(coords, shape) for coords in many]
    halves = sort_keys(shape[:-1], *(coords[:-1] for coords in many)), [coords[-1] for coords in many]
    tables = [sort(concatenate(half)) for half in halves]
    ranks = [[search(table, keys, "left") for keys in half] for table, half in zip(tables, halves, strict=True)]
    return [ravel_coords(pair, [len(tables[0])] * 2) for pair in zip(*ranks, strict=True)]


def argsort_coords(coords: Coords, shape: Sequence[int]) -> Tensor:
    """The permutation that sorts the entries by these coordinates. It is stable."""
    return order_of(sort_keys(shape, coords)[0], padding_position(shape))


def mark_padding(valid: Tensor | None, coords: Iterable[Tensor], shape: Sequence[int]) -> list[Tensor]:
    """The coordinates in their proper dtypes, with the entries where `valid` is false turned into padding."""
    fitted = [(cast(each, position_dtype(length)), length) for each, length in zip(coords, shape, strict=True)]
    return [each if valid is None else where(valid, each, length) for each, length in fitted]


def take_coords(coords: Coords, shape: Sequence[int], positions: Tensor, padded: bool = False) -> list[Tensor]:
    """The coordinates of the entries at `positions`. If `padded`, a position past the end gives padding."""
    valid = positions < len(coords[0]) if padded else None
    return mark_padding(valid, (rows_at(each, positions) for each in coords), shape)


class Coalescer(NamedTuple):
    """Coalesced coordinates, and how to get there. Call it on the original values to sort and combine them alike."""

    coords: Coords
    padded: bool
    order: Tensor | None
    """The sorting permutation, or None if the entries were in order."""
    segments: Tensor | None
    """For each sorted entry, the coalesced one that it goes into. None if there are no duplicates."""

    def __call__(self, values: Tensor, combiner: str = Add) -> Tensor:
        values = values if self.order is None else rows_at(values, self.order)
        if self.segments is None:
            return values
        return cast(reduce_segments(values, self.segments, len(self.coords[0]), combiner), values.dtype)


def coalesce(coords: Coords, shape: Sequence[int], padded: bool, *, is_sorted: bool = False) -> Coalescer:
    count, order = len(coords[0]), None
    if not count:
        return Coalescer(coords, False, None, None)
    if not is_sorted:
        coords = take_coords(coords, shape, order := argsort_coords(coords, shape))
    changes = (part(each, 0, slice(1, None)) != part(each, 0, slice(-1)) for each in coords)
    is_first = concatenate([ones(1, dtypes.bool_, device=coords[0].device), functools.reduce(operator.or_, changes)])
    valid = coords[0] < shape[0] if padded else None
    firsts, padded = true_positions(is_first if valid is None else is_first & valid)
    if len(firsts) == count and not padded:
        return Coalescer(coords, False, order, None)
    segments = is_first.cumsum() - 1
    segments = segments if valid is None else where(valid, segments, count)
    return Coalescer(take_coords(coords, shape, firsts, padded), padded, order, segments)


def _search(table: Coords, wanted: Coords, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Where each wanted entry would be inserted in `table`, and whether it is there already."""
    keys, sought = sort_keys(shape, table, wanted)
    positions = search(keys, sought, "left")
    return positions, (positions < len(keys)) & (rows_at(keys, positions) == sought)


def find(table: Coords, wanted: Coords, shape: Sequence[int]) -> Tensor:
    """The position in the table of each wanted entry, or one past the end."""
    positions, is_there = _search(table, wanted, shape)
    return where(is_there, positions, len(table[0]))


def union(a: Coords, b: Coords, shape: Shape) -> tuple[list[Tensor], Tensor, Tensor, bool]:
    """Merge two sets of coordinates without sorting.

    Returns the merged coordinates, each merged entry's position in `a` and in `b` (past the end if it is absent there),
    and whether the result is padded.
    """
    positions, is_there = _search(a, b, shape)
    in_b = b[0] < shape[0]
    is_new = cast(in_b & ~is_there, dtypes.int32)
    count = (a[0] < shape[0]).sum() + is_new.sum(dtype=dtypes.int32)
    size, padded = result_size(count, len(a[0]) + len(b[0]))
    from_a = inverse_map(iota(a[0]) + added_at(is_new, positions, len(a[0])).cumsum(dtype=dtypes.int32), size)
    from_b = inverse_map(where(in_b, positions + is_new.cumsum(dtype=dtypes.int32) - is_new, size), size)
    del positions, is_new
    either = (maximum(rows_at(one, from_a), rows_at(other, from_b)) for one, other in zip(a, b, strict=True))
    valid = arange(size, device=count.device) < count if padded else None
    return mark_padding(valid, either, shape), from_a, from_b, padded
