"""Sliding windows computed with gathers, for what the pooling kernels do not cover.

As in a filter, the *taps* of a window are the positions that it reads. The taps of an axis form a matrix with a row for
each window, and a list of such matrices describes the last axes of a tensor. Taps outside an axis are ignored.
"""

import math
from collections.abc import Sequence

from tensorweft.engine import dtypes
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.shapes import Pairs, Shape, pool_shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.dtypes import iinfo
from tensorweft.ops.elementwise import isnan, where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.reshaping import reshaped


def indices(count: int, beside: Tensor) -> Tensor:
    return arange(count, dtype=dtypes.int32, device=beside.device)


def sliding_taps(x: Tensor, window: Shape, stride: Shape, padding: Pairs, dilation: Shape) -> list[Tensor]:
    counts = pool_shape(x.shape, window, stride, padding, dilation)[-len(window) :]
    axes = zip(counts, window, stride, padding, dilation, strict=True)
    return [indices(n, x)[:, None] * step + (indices(size, x) * gap - sides[0]) for n, size, step, sides, gap in axes]


def summed(x: Tensor, taps: Sequence[Tensor]) -> Tensor:
    """The sum of each window, in float32 or wider."""
    x = cast(x, working_dtype(x.dtype))
    for axis, at in enumerate(taps, x.ndim - len(taps)):
        x = unchecked_take(x, where(at < 0, x.shape[axis], at), axis).sum(axis + 1)
    return x


def window_sizes(taps: Sequence[Tensor], bounds: Sequence[tuple[int, int]]) -> Tensor:
    """How many taps of each window lie within the bounds of every axis."""
    first, *others = (((at >= low) & (at < high)).sum(1) for at, (low, high) in zip(taps, bounds, strict=True))
    for counts in others:
        first = first[..., None] * counts
    return first


def counted_bounds(shape: Shape, counted: Pairs) -> list[tuple[int, int]]:
    return [(-before, n + after) for n, (before, after) in zip(shape[-len(counted) :], counted, strict=True)]


def window_means(x: Tensor, window: Shape, stride: Shape, padding: Pairs, dilation: Shape, counted: Pairs) -> Tensor:
    taps = sliding_taps(x, window, stride, padding, dilation)
    return cast(summed(x, taps) / window_sizes(taps, counted_bounds(x.shape, counted)), x.dtype)


def flat_taps(lengths: Shape, taps: Sequence[Tensor]) -> Tensor:
    """The taps of all axes as one table of shape (*windows, taps), with positions in the flattened axes.

    A tap that is outside gets the position one past the last.
    """
    rank, size = len(taps), math.prod(lengths)
    flat: Tensor | int = 0
    inside: Tensor | bool = True
    for axis, (length, at) in enumerate(zip(lengths, taps, strict=True)):
        at = reshaped(at, tuple(n if i == axis else 1 for n in at.shape for i in range(rank)))
        flat, inside = at + flat * length, (at >= 0) & (at < length) & inside
    table = where(inside, flat, size)
    return reshaped(table, (*table.shape[:rank], math.prod(table.shape[rank:])))


def greatest(x: Tensor, taps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and the position of its first occurrence in the flattened axes."""
    outer, lengths = x.shape[: -len(taps)], x.shape[-len(taps) :]
    table, size = flat_taps(lengths, taps), math.prod(lengths)
    values = unchecked_take(reshaped(x, (*outer, size)), table, -1)
    lowest = -math.inf if values.dtype.kind == "f" else iinfo(values.dtype).min
    values = where(table < size, values, lowest)
    wins = (values == values.max(-1, keepdims=True)) | isnan(values)
    positions = where(wins, table, size).min(-1, keepdims=True)
    return where(table == positions, values, lowest).max(-1), reshaped(positions, positions.shape[:-1])
