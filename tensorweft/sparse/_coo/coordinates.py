"""The coordinates of entries: a vector for each axis, in row-major order and with no repeats.

Padding comes last, and has the length of each axis as its coordinate.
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
from tensorweft.sparse._capacity import numbered, positions_of, room, sources

Coords: TypeAlias = Sequence[Tensor]


def padding_position(shape: Sequence[int]) -> int:
    return functools.reduce(lambda top, length: (top + 1) * length, shape, 0)


def flattened(coords: Coords, shape: Sequence[int]) -> Tensor:
    """Positions in row-major order. That of padding lies past the end."""
    dtype = position_dtype(max(padding_position(shape), *shape))
    flat = cast(coords[0], dtype)
    for each, length in zip(coords[1:], shape[1:], strict=True):
        flat = flat * length + cast(each, dtype)
    return flat


def unflattened(flat: Tensor, shape: Sequence[int]) -> list[Tensor]:
    coords = []
    for length in shape[:0:-1]:
        rest = flat // length
        coords.append(cast(flat - rest * length, position_dtype(length)))
        flat = rest
    return [cast(flat, position_dtype(shape[0])), *coords[::-1]]


def keys_of(shape: Sequence[int], *many: Coords) -> list[Tensor]:
    """Integers that order as the coordinates do. Where 64 bits cannot count the elements, they are made of ranks."""
    if padding_position(shape) < 2**63:
        return [flattened(coords, shape) for coords in many]
    halves = keys_of(shape[:-1], *(coords[:-1] for coords in many)), [coords[-1] for coords in many]
    tables = [sort(concatenate(half)) for half in halves]
    ranks = [[search(table, keys, "left") for keys in half] for table, half in zip(tables, halves, strict=True)]
    return [flattened(pair, [len(tables[0])] * 2) for pair in zip(*ranks, strict=True)]


def order_by(coords: Coords, shape: Sequence[int]) -> Tensor:
    """The stable order of entries by these coordinates."""
    return order_of(keys_of(shape, coords)[0], padding_position(shape))


def padded_unless(stored: Tensor | None, coords: Iterable[Tensor], shape: Sequence[int]) -> list[Tensor]:
    """The coordinates in their proper dtypes, and those of padding where `stored` is false."""
    fitted = [(cast(each, position_dtype(length)), length) for each, length in zip(coords, shape, strict=True)]
    return [each if stored is None else where(stored, each, length) for each, length in fitted]


def picked(coords: Coords, shape: Sequence[int], positions: Tensor, padded: bool = False) -> list[Tensor]:
    """If `padded`, a position past the end gives padding."""
    stored = positions < len(coords[0]) if padded else None
    return padded_unless(stored, (rows_at(each, positions) for each in coords), shape)


class Merger(NamedTuple):
    """The way from entries in any order, with repeats, to proper ones. Call it with their values."""

    coords: Coords
    padded: bool
    order: Tensor | None
    segments: Tensor | None

    def __call__(self, values: Tensor, combiner: str = Add) -> Tensor:
        values = values if self.order is None else rows_at(values, self.order)
        if self.segments is None:
            return values
        return cast(reduce_segments(values, self.segments, len(self.coords[0]), combiner), values.dtype)


def merger(coords: Coords, shape: Sequence[int], padded: bool, *, is_sorted: bool = False) -> Merger:
    count, order = len(coords[0]), None
    if not count:
        return Merger(coords, False, None, None)
    if not is_sorted:
        coords = picked(coords, shape, order := order_by(coords, shape))
    changes = (part(each, 0, slice(1, None)) != part(each, 0, slice(-1)) for each in coords)
    is_first = concatenate([ones(1, dtypes.bool_, device=coords[0].device), functools.reduce(operator.or_, changes)])
    stored = coords[0] < shape[0] if padded else None
    firsts, padded = positions_of(is_first if stored is None else is_first & stored)
    if len(firsts) == count and not padded:
        return Merger(coords, False, order, None)
    segments = is_first.cumsum() - 1
    segments = segments if stored is None else where(stored, segments, count)
    return Merger(picked(coords, shape, firsts, padded), padded, order, segments)


def _looked_up(table: Coords, wanted: Coords, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Where each wanted entry would go in the table, and whether it is there."""
    keys, sought = keys_of(shape, table, wanted)
    places = search(keys, sought, "left")
    return places, (places < len(keys)) & (rows_at(keys, places) == sought)


def find(table: Coords, wanted: Coords, shape: Sequence[int]) -> Tensor:
    """The position in the table of each wanted entry, or one past the end."""
    places, is_there = _looked_up(table, wanted, shape)
    return where(is_there, places, len(table[0]))


def union(a: Coords, b: Coords, shape: Shape) -> tuple[list[Tensor], Tensor, Tensor, bool]:
    """A merge with no sort: the coordinates, their positions in each or past its end, and whether it is padded."""
    places, is_there = _looked_up(a, b, shape)
    in_b = b[0] < shape[0]
    news = cast(in_b & ~is_there, dtypes.int32)
    count = (a[0] < shape[0]).sum() + news.sum(dtype=dtypes.int32)
    size, padded = room(count, len(a[0]) + len(b[0]))
    from_a = sources(numbered(a[0]) + added_at(news, places, len(a[0])).cumsum(dtype=dtypes.int32), size)
    from_b = sources(where(in_b, places + news.cumsum(dtype=dtypes.int32) - news, size), size)
    del places, news
    either = (maximum(rows_at(one, from_a), rows_at(other, from_b)) for one, other in zip(a, b, strict=True))
    stored = arange(size, device=count.device) < count if padded else None
    return padded_unless(stored, either, shape), from_a, from_b, padded
