"""The kernel calls that compute a view from its base, and their inverses, which write it back.

They are derived from the two geometries, not from the calls that made the view, so a view of a view of a view needs no
more steps than any other. A `Chain` has three parts: steps that relabel the whole base, one basic index, and steps that
relabel what the index picked.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.geometry import Geometry, dense, merged
from tensorweft.engine.shapes import Index, Shape, bitcast_shape, indexed_shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Bitcast, BroadcastTo, Reshape, Slice, Transpose

Loops = list[tuple[int, int]]
"""Nested loops over memory, from the outermost to the innermost: each has a length and a stride."""


class ViewStep(NamedTuple):
    """A kernel call that only relabels its input. The same kernel with the attrs `inverse` undoes it."""

    kernel: str
    attrs: dict[str, Any]
    inverse: dict[str, Any]


class Chain(NamedTuple):
    before: Sequence[ViewStep]
    selection: Index | Geometry
    """A basic index. If none can pick the elements, their geometry in the flat vector that `before` produces."""
    after: Sequence[ViewStep]

    def positions(self) -> NDArray[Any]:
        """The flat position of each element, where `selection` is a geometry."""
        assert isinstance(self.selection, Geometry)
        shape, strides, offset, itemsize, _ = self.selection
        axes = (np.arange(n, dtype=np.int64) * (stride // itemsize) for n, stride in zip(shape, strides, strict=True))
        positions: NDArray[Any] = functools.reduce(np.add.outer, axes) + offset // itemsize
        return positions

    def whole(self) -> list[ViewStep]:
        """The chain as invertible steps, for a view that has each element of the base once.

        Its index can only flip axes.
        """
        assert not isinstance(self.selection, Geometry)
        flips = tuple(range(1) if isinstance(part, int) else part for part in self.selection if part is not None)
        steps = _Steps(indexed_shape(flips))
        steps.flip(flips)
        steps.reshape(indexed_shape(self.selection))
        return [*self.before, *steps.made, *self.after]


def forward(steps: Sequence[ViewStep], x: Tensor) -> Tensor:
    for kernel, attrs, _ in steps:
        x = ENGINE.run_kernel(kernel, {"x": x}, attrs)
    return x


def backward(steps: Sequence[ViewStep], x: Tensor) -> Tensor:
    for kernel, _, inverse in reversed(steps):
        x = ENGINE.run_kernel(kernel, {"x": x}, inverse)
    return x


class _Steps:
    """Collects steps, leaving out those that change nothing."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.made: list[ViewStep] = []

    def reshape(self, shape: Shape) -> None:
        if self.made and self.made[-1].kernel == Reshape:
            self.shape = self.made.pop().inverse["shape"]
        if shape != self.shape:
            self.made.append(ViewStep(Reshape, {"shape": shape}, {"shape": self.shape}))
            self.shape = shape

    def transpose(self, axes: Sequence[int]) -> None:
        if list(axes) != sorted(axes):
            self.made.append(ViewStep(Transpose, {"axes": tuple(axes)}, {"axes": _ranks(axes, sorted(axes))}))
            self.shape = tuple(self.shape[axis] for axis in axes)

    def flip(self, index: Index) -> None:
        if index != tuple(map(range, self.shape)):
            self.made.append(ViewStep(Slice, {"index": index}, {"index": index}))
            self.shape = indexed_shape(index)

    def bitcast(self, source: DType, target: DType) -> None:
        if source is not target:
            self.made.append(ViewStep(Bitcast, {"dtype": target}, {"dtype": source}))
            self.shape = bitcast_shape(self.shape, source.itemsize, target.itemsize)

    def broadcast(self, shape: Shape) -> None:
        """A broadcast has no inverse. It needs none, since such a view is read-only."""
        if shape != self.shape:
            self.made.append(ViewStep(BroadcastTo, {"shape": shape}, {}))
            self.shape = shape


def _ranks(items: Sequence[int], wanted: Sequence[int]) -> tuple[int, ...]:
    """The transposition that brings `items` into the order of `wanted`."""
    return tuple(map(items.index, wanted))


@functools.lru_cache(maxsize=4096)
def chain(base: Geometry, base_dtype: DType, view: Geometry, dtype: DType) -> Chain:
    """The steps from a base to a view of it, which must not be empty."""
    if dtype is base_dtype and (plain := _plain_index(base, view)) is not None:
        return Chain((), plain, ())
    before, unit, shape = _Steps(base.shape), base_dtype, view.shape
    if not _is_aligned(view, base.offset, base.itemsize):
        base, view = _flattened(before, base, view)
        unit = dtype if _is_aligned(view, 0, view.itemsize) and base.nbytes % view.itemsize == 0 else dtypes.uint8
        before.bitcast(base_dtype, unit)
        base = dense(before.shape, unit.itemsize)
    lengths = tuple(n if stride else 1 for n, stride in zip(shape, view.strides, strict=True))
    if parts := (view.itemsize // unit.itemsize,) * (view.itemsize > unit.itemsize):
        view = view._replace(itemsize=unit.itemsize).with_axes(shape + parts, (*view.strides, unit.itemsize))
    axes = view.moving_axes()

    found = _index(base, _loops(view, axes), view.offset)
    if found is None:
        base, view = _flattened(before, base, view)
        rows = _rows(base, _loops(view, axes))
        if found := _index(rows, _loops(view, axes), view.offset):
            before.reshape(rows.shape)
    sorted_shape = tuple(view.shape[axis] for axis in axes)
    index: Index | Geometry
    if found:
        index, used = found
        after = _Steps(indexed_shape(index))
        after.transpose(_ranks(sorted(used), used))
    else:
        index, after = view.with_axes(sorted_shape, [view.strides[axis] for axis in axes]), _Steps(sorted_shape)
    after.reshape(sorted_shape)
    after.transpose(_ranks(axes, sorted(axes)))
    after.reshape(lengths + parts)
    after.bitcast(unit, dtype)
    after.reshape(lengths)
    after.broadcast(shape)
    return Chain(before.made, index, after.made)


def _plain_index(base: Geometry, view: Geometry) -> Index | None:
    """The basic index that gives `view` from a row-major base, if there is one.

    This is the fast path for loops over rows, whose offsets are always new and so miss the cache of `chain`.
    """
    if base.offset or not base.contiguous:
        return None
    index: list[int | range | None] = []
    shape, strides, rest, axis = view.shape, view.strides, view.offset, 0
    for length, stride in zip(base.shape, base.strides, strict=True):
        start, rest = divmod(rest, stride) if stride else (0, rest)
        while axis < len(shape) and shape[axis] == 1:
            index.append(None)
            axis += 1
        if stride and axis < len(shape) and abs(strides[axis]) >= stride:
            step, left = divmod(strides[axis], stride)
            if left or not 0 <= start + step * (shape[axis] - 1) < length:
                return None
            index.append(range(start, start + step * shape[axis], step))
            axis += 1
        else:
            index.append(start)
    return None if rest or math.prod(shape[axis:]) > 1 else (*index, *[None] * (len(shape) - axis))


def _is_aligned(view: Geometry, start: int, itemsize: int) -> bool:
    return all(each % itemsize == 0 for each in (view.offset - start, view.itemsize, *view.strides))


def _loops(view: Geometry, axes: list[int]) -> Loops:
    return merged((view.shape[axis], view.strides[axis]) for axis in axes)


def _counted(base: Geometry, address: int) -> tuple[dict[int, int], int]:
    """Split an address into a count of strides along each moving axis, from the base's lowest address, and leftover
    bytes.
    """
    counts, rest = {}, address - base.lowest()
    for axis in base.moving_axes():
        counts[axis], rest = divmod(rest, abs(base.strides[axis]))
    return counts, rest


def _index(base: Geometry, loops: Loops, offset: int) -> tuple[Index, list[int]] | None:
    """The basic index that visits the same elements as `loops`, and the axes that it slices, outermost first.

    One loop may span several axes, but no axis may serve two loops. It returns None if there is no such index.
    """
    counts, _ = _counted(base, offset)
    starts = {axis: i if base.strides[axis] > 0 else base.shape[axis] - 1 - i for axis, i in counts.items()}
    spans: dict[int, range] = {}
    for length, stride in reversed(loops):
        while length > 1:
            axis = next((each for each in starts if abs(base.strides[each]) <= abs(stride)), None)
            if axis is None or axis in spans or stride % base.strides[axis]:
                return None
            step = stride // base.strides[axis]
            count = min(len(range(starts[axis], base.shape[axis] if step > 0 else -1, step)), length)
            if count == 1 or length % count:
                return None
            spans[axis] = range(starts[axis], starts[axis] + step * count, step)
            length, stride = length // count, stride * count
    return tuple(spans.get(axis, starts.get(axis, 0)) for axis in range(len(base.shape))), list(spans)[::-1]


def _flattened(steps: _Steps, base: Geometry, view: Geometry) -> tuple[Geometry, Geometry]:
    """Add steps that flatten the base in the order of its addresses, and return both geometries in that vector."""
    axes = base.moving_axes()
    spans = (range(n if stride else 1) for n, stride in zip(base.shape, base.strides, strict=True))
    steps.flip(tuple(span[::-1] if stride < 0 else span for span, stride in zip(spans, base.strides, strict=True)))
    if axes != sorted(axes):
        steps.transpose([*axes, *(axis for axis in range(len(base.shape)) if axis not in axes)])
    steps.reshape((math.prod(steps.shape),))
    packed = dense(tuple(base.shape[axis] for axis in axes), base.itemsize)

    def without_gaps(address: int) -> int:
        counts, rest = _counted(base, address)
        return rest + sum(count * stride for count, stride in zip(counts.values(), packed.strides, strict=True))

    offset = without_gaps(view.offset)
    strides = tuple(without_gaps(view.offset + stride) - offset for stride in view.strides)
    return dense(steps.shape, base.itemsize), view._replace(strides=strides, offset=offset)


def _rows(vector: Geometry, loops: Loops) -> Geometry:
    """Reshape the flat `vector` so that it has an axis for each of the loops, as far as their strides allow."""
    sizes = [*itertools.accumulate((stride for _, stride in loops[:-1]), math.gcd, initial=vector.nbytes)]
    lengths = (outer // inner for outer, inner in itertools.pairwise([*sizes, vector.itemsize]))
    return dense(tuple(lengths), vector.itemsize)
