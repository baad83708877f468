"""Where the elements of an array lie. Views are new layouts; they copy nothing."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from tensorweft.engine.dtypes import DType
from tensorweft.engine.shapes import Index, Shape, indexed_shape

Strides: TypeAlias = tuple[int, ...]

Backing: TypeAlias = Literal["buffer", "constant", "iota"]
"""Where elements come from: a buffer, one value that is passed as a uniform, or their own addresses (an iota)."""

_cached = functools.lru_cache(maxsize=4096)


class Layout:
    """A strided view. The strides and the offset count elements, and an axis of length 1 has stride 0.

    Layouts hash by identity, which is quick. The functions that make them are cached, so that a loop meets the same
    objects again and finds its launches planned.
    """

    __slots__ = ("dtype", "offset", "shape", "size", "source", "strides", "whole")

    def __init__(
        self, dtype: DType, shape: Shape, strides: Sequence[int], offset: int, source: Backing, whole: bool
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.strides = tuple(stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True))
        self.offset = offset
        self.source = source
        self.whole = whole
        """Whether the elements are all that the buffer holds, so that a kernel may write past the last one."""
        self.size = math.prod(shape)

    def _derive(self, shape: Shape, strides: Sequence[int], offset: int, whole: bool) -> Layout:
        return Layout(self.dtype, shape, strides, offset, self.source, whole)

    @property
    def contiguous(self) -> bool:
        return self.strides == dense(self.shape, self.dtype).strides

    @property
    def packed(self) -> bool:
        """Whether the elements lie at the start of a buffer, in row-major order."""
        return self.source == "buffer" and not self.offset and self.contiguous

    def address_range(self) -> tuple[int, int]:
        """The lowest address of an element, and one past the highest."""
        extents = [stride * (length - 1) for length, stride in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(e for e in extents if e < 0), self.offset + sum(e for e in extents if e > 0) + 1

    def strides_in(self, shape: Shape) -> Strides:
        """The strides when broadcast to `shape`."""
        return (0,) * (len(shape) - len(self.shape)) + self.strides


@_cached
def dense(shape: Shape, dtype: DType, source: Backing = "buffer") -> Layout:
    return Layout(dtype, shape, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))], 0, source, True)


@_cached
def transposed(layout: Layout, axes: tuple[int, ...]) -> Layout:
    shape, strides = tuple(layout.shape[axis] for axis in axes), [layout.strides[axis] for axis in axes]
    return layout._derive(shape, strides, layout.offset, layout.whole)


@_cached
def broadcast(layout: Layout, shape: Shape) -> Layout:
    return layout._derive(shape, layout.strides_in(shape), layout.offset, layout.whole and shape == layout.shape)


@_cached
def sliced(layout: Layout, index: Index) -> Layout:
    remaining, strides, offset = iter(layout.strides), [], layout.offset
    for part in index:
        stride = 0 if part is None else next(remaining)
        if isinstance(part, int):
            offset += part * stride
        elif part is None:
            strides.append(0)
        else:
            offset += part.start * stride
            strides.append(part.step * stride)
    shape = indexed_shape(index)
    return layout._derive(shape, strides, offset, layout.whole and math.prod(shape) == layout.size)


@_cached
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """A view with another shape, or None if no strides give that shape."""
    if layout.size == 0:
        return dense(shape, layout.dtype, "constant")
    lengths, (steps,) = merge_axes(layout.shape, [layout.strides])
    strides, left, stride = [], 1, 0
    for length in reversed(shape):  # cut the new axes from the merged ones, innermost first
        if left == 1 and length > 1:
            left, stride = lengths.pop(), steps.pop()
        if left % length:
            return None
        strides.append(stride)
        left, stride = left // length, stride * length
    return layout._derive(shape, strides[::-1], layout.offset, layout.whole)


@_cached
def for_reduction(layout: Layout, axes: tuple[int, ...]) -> Layout:
    """A view with `axes` at the end, merged into as few as possible (but one at least), the smallest stride last."""
    kept = [axis for axis in range(len(layout.shape)) if axis not in axes]
    order = sorted(axes, key=lambda axis: -abs(layout.strides[axis]))
    lengths, (steps,) = merge_axes([layout.shape[a] for a in order], [[layout.strides[a] for a in order]])
    shape = (*(layout.shape[axis] for axis in kept), *lengths)
    return layout._derive(shape, [*(layout.strides[axis] for axis in kept), *steps], layout.offset, layout.whole)


@_cached
def is_aligned(x: Layout, elements: int) -> bool:
    """Whether each row of `x` is contiguous, and starts at a multiple of so many elements."""
    starts = x.offset, *x.strides[:-1]
    return x.source == "buffer" and x.strides[-1] == 1 and all(each % elements == 0 for each in starts)


def axis_last(layout: Layout, axis: int) -> Layout:
    return transposed(layout, (*range(axis), *range(axis + 1, len(layout.shape)), axis))


def merge_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """Drop axes of length 1, and join neighbours that all the operands step through as one. One axis always stays."""
    lengths: list[int] = []
    steps: list[list[int]] = [[] for _ in strides]
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        if lengths and all(merged[-1] == each[axis] * length for merged, each in zip(steps, strides, strict=True)):
            length *= lengths.pop()
            for merged in steps:
                merged.pop()
        lengths.append(length)
        for merged, each in zip(steps, strides, strict=True):
            merged.append(each[axis])
    return (lengths, steps) if lengths else ([1], [[0] for _ in strides])
