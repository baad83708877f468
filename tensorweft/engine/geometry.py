"""The shape, strides and offset that NumPy would give a tensor: its *geometry*.

It says nothing about a backend's real memory. It decides, in the same way on every backend and under every transform,
which elements of its base a view holds, and whether a reshape is a view or a copy.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorweft.engine.shapes import Index, Shape, bitcast_shape

_cached = functools.lru_cache(maxsize=4096)


class Geometry(NamedTuple):
    """Strides and offset count bytes, and an axis of length 1 has stride 0."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int
    itemsize: int
    writeable: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def contiguous(self) -> bool:
        return self.strides == dense(self.shape, self.itemsize).strides

    def with_axes(self, shape: Shape, strides: Iterable[int]) -> "Geometry":
        steps = tuple([stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True)])
        return Geometry(shape, steps, self.offset, self.itemsize, self.writeable)

    def moving_axes(self) -> list[int]:
        """The axes whose stride is not 0, from the largest stride to the smallest."""
        strides = self.strides
        return sorted([axis for axis, stride in enumerate(strides) if stride], key=lambda axis: -abs(strides[axis]))

    def lowest(self) -> int:
        """The lowest address of an element."""
        return self.offset + sum([(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True) if step < 0])

    def end(self) -> int:
        """The address past the highest element."""
        extent = sum([(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True) if step > 0])
        return self.offset + extent + self.itemsize


@_cached
def dense(shape: Shape, itemsize: int) -> Geometry:
    """The row-major geometry of a new tensor."""
    strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return Geometry((), (), 0, itemsize, True).with_axes(shape, strides)


@_cached
def ordered(shape: Shape, itemsize: int, order: tuple[int, ...]) -> Geometry:
    """A geometry without gaps, whose axes lie in memory in this order, from the slowest to the fastest."""
    stored = dense(tuple(shape[axis] for axis in order), itemsize)
    return transposed(stored, tuple(map(order.index, range(len(order)))))


@_cached
def transposed(geometry: Geometry, axes: tuple[int, ...]) -> Geometry:
    return geometry.with_axes(tuple(geometry.shape[axis] for axis in axes), [geometry.strides[axis] for axis in axes])


def sliced(geometry: Geometry, index: Index) -> Geometry:
    _, outer, offset, itemsize, writeable = geometry
    shape, strides, axis = [], [], 0
    for part in index:
        if part is None:
            shape.append(1)
            strides.append(0)
            continue
        if isinstance(part, int):
            offset += part * outer[axis]
        else:
            offset += part.start * outer[axis]
            shape.append(length := len(part))
            strides.append(part.step * outer[axis] if length > 1 else 0)
        axis += 1
    return tuple.__new__(Geometry, (tuple(shape), tuple(strides), offset, itemsize, writeable))  # in half the time


@_cached
def reshaped(geometry: Geometry, shape: Shape) -> Geometry | None:
    """The geometry of a view with that shape, or None if the reshape needs a copy."""
    if 0 in shape:
        return geometry.with_axes(shape, [0] * len(shape))
    groups, strides, left, stride = merged(zip(geometry.shape, geometry.strides, strict=True)), [], 1, 0
    for length in reversed(shape):  # cut the new axes from the merged ones, innermost first
        if left == 1 and length > 1:
            left, stride = groups.pop()
        if left % length:
            return None
        strides.append(stride)
        left, stride = left // length, stride * length
    return geometry.with_axes(shape, reversed(strides))


def merged(axes: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Simplify pairs of a length and a stride: drop the axes of length 1, and join those that are contiguous."""
    groups: list[tuple[int, int]] = []
    for length, stride in axes:
        if length > 1:
            outer = groups.pop()[0] if groups and groups[-1][1] == length * stride else 1
            groups.append((outer * length, stride))
    return groups


@_cached
def broadcast(geometry: Geometry, shape: Shape) -> Geometry:
    strides = (0,) * (len(shape) - len(geometry.shape)) + geometry.strides
    return read_only(geometry.with_axes(shape, strides))


def moved(geometry: Geometry, distance: int) -> Geometry:
    """The same geometry, `distance` bytes further on."""
    shape, strides, offset, itemsize, writeable = geometry
    return tuple.__new__(Geometry, (shape, strides, offset + distance, itemsize, writeable))


@_cached
def read_only(geometry: Geometry) -> Geometry:
    return geometry._replace(writeable=False)


@_cached
def diagonal(geometry: Geometry, first: int, second: int, offset: int = 0) -> Geometry:
    """The diagonal of two axes, which becomes the last axis."""
    shape, strides = geometry.shape, geometry.strides
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(shape[first] - row, shape[second] - column), 0)
    others = [axis for axis in range(len(shape)) if axis not in (first, second)]
    corner = moved(geometry, row * strides[first] + column * strides[second])
    steps = [*(strides[axis] for axis in others), strides[first] + strides[second]]
    return corner.with_axes((*(shape[axis] for axis in others), length), steps)


@_cached
def retyped(geometry: Geometry, itemsize: int) -> Geometry | None:
    """The same bytes as elements of another size. None if the last axis is not contiguous."""
    if geometry.shape[-1] > 1 and geometry.strides[-1] != geometry.itemsize:
        return None
    shape = bitcast_shape(geometry.shape, geometry.itemsize, itemsize)
    return geometry._replace(itemsize=itemsize).with_axes(shape, [*geometry.strides[:-1], itemsize])


@_cached
def complex_part(geometry: Geometry, which: int) -> Geometry:
    """The real (0) or the imaginary (1) part of each element."""
    itemsize = geometry.itemsize // 2
    return geometry._replace(offset=geometry.offset + which * itemsize, itemsize=itemsize)


def rescaled(geometry: Geometry, itemsize: int) -> Geometry:
    """The same view of a base that has been cast to elements of `itemsize` bytes. The view has its base's dtype."""
    shape, strides, offset, before, writeable = geometry
    steps = tuple(stride * itemsize // before for stride in strides)
    return Geometry(shape, steps, offset * itemsize // before, itemsize, writeable)


def interleaves(geometry: Geometry) -> bool:
    """Whether an axis steps inside the range that the faster ones span, as in sliding windows. No base does."""
    inner = geometry.itemsize
    for axis in reversed(geometry.moving_axes()):
        if abs(geometry.strides[axis]) < inner:
            return True
        inner += (geometry.shape[axis] - 1) * abs(geometry.strides[axis])
    return False


@_cached
def without_base(geometry: Geometry) -> Geometry | None:
    """The geometry for a tensor of its own that must reshape, and refuse writes, as this view does.

    None stands for row-major and writeable. A 0-d array always keeps a geometry, which tells it from a scalar.
    """
    if not geometry.shape and geometry.writeable:
        return dense((), geometry.itemsize)
    if interleaves(geometry):
        geometry = dense(geometry.shape, geometry.itemsize)._replace(writeable=geometry.writeable)
    return None if geometry.writeable and geometry.contiguous else geometry._replace(offset=0)


@_cached
def stride_pattern(shape: Shape, strides: tuple[int, ...], itemsize: int) -> tuple[tuple[int, bool, bool], ...]:
    """A summary of the strides that does not depend on the lengths, so it is equal for crops of different images.

    For each axis whose stride is not 0, from the fastest: its number, whether it runs backwards, and whether it follows
    the previous one without a gap.
    """
    found, span = [], itemsize
    for axis in reversed(Geometry(shape, strides, 0, itemsize, True).moving_axes()):
        found.append((axis, strides[axis] < 0, abs(strides[axis]) == span))
        span = abs(strides[axis]) * shape[axis]
    return tuple(found)


def overlap(geometries: Sequence[Geometry]) -> bool:
    """Whether any two views of one base have a byte in common."""
    return _overlap(tuple(geometries))


@functools.lru_cache(maxsize=256)
def _overlap(geometries: tuple[Geometry, ...]) -> bool:
    open_ranges: list[tuple[int, Geometry]] = []
    for start, geometry in sorted([(each.lowest(), each) for each in geometries]):
        open_ranges = [(end, other) for end, other in open_ranges if end > start]
        for _, other in open_ranges:
            first, second = (np.asarray(_Addresses(each, other.lowest())) for each in (geometry, other))
            if np.shares_memory(first, second):
                return True
        open_ranges.append((geometry.end(), geometry))
    return False


class _Addresses:
    """Looks like an array to NumPy, so that it can compare addresses. Its elements must never be read."""

    def __init__(self, geometry: Geometry, start: int) -> None:
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "shape": geometry.shape,
            "strides": geometry.strides,
            "typestr": f"|V{geometry.itemsize}",
            "data": (geometry.offset - start + 16, True),  # never the null pointer
        }
