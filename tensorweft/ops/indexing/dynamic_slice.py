"""Dynamic slices: the views ``x[i]`` and ``x[i : i + n]`` where `i` is traced by jit or batched by vmap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft.engine.backends.value import Value
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.geometry import Geometry, dense, without_base
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Slice, Take
from tensorweft.ops._shared import check
from tensorweft.ops.indexing.parsing import unchecked
from tensorweft.ops.manipulation.reshaping import reshaped


def as_key(parts: Sequence[range | slice]) -> tuple[slice, ...]:
    """Ranges with positive steps, and slices with traced bounds, as a key for square brackets."""
    return tuple(slice(each.start, each.stop, each.step) for each in parts)


def span(start: Any, stop: Any, shape: Shape, axis: int) -> range | slice:
    """The range from `start` to `stop`, which must lie within the axis. A traced `start` gives an unchecked slice."""
    return slice(start, stop) if isinstance(start, Tensor) else check.within(start, stop, shape, axis)


def block(x: Tensor, parts: Sequence[range | slice]) -> Tensor:
    """The view that takes these parts of the first axes of `x`."""
    return x[(*as_key(parts), ...)]


class DynamicSlice(Tensor):
    """A view that takes a range, or a tensor of positions, from each axis of `source`.

    A read gathers again if `source` has changed, and a write scatters to `source`.
    """

    __slots__ = ("_parts", "_seen", "_source")

    def __init__(self, source: Tensor, parts: Sequence[range | Tensor], geometry: Geometry) -> None:
        self._source, self._parts, self._seen = source, parts, source._current()
        super().__init__(self._gather(geometry.shape))
        self._geometry = without_base(geometry) or dense(geometry.shape, geometry.itemsize)

    def _gather(self, shape: Shape) -> Value:
        x = self._source._snapshot()
        whole = tuple(map(range, x.shape))
        index = tuple(part if isinstance(part, range) else full for part, full in zip(self._parts, whole, strict=True))
        if index != whole:
            x = ENGINE.run_kernel(Slice, {"x": x}, {"index": index})
        for axis, part in enumerate(self._parts):
            if isinstance(part, Tensor):
                x = ENGINE.run_kernel(Take, {"x": x, "indices": part}, {"axis": axis})
        return reshaped(x, shape)._value

    def is_slice_of(self, x: Tensor, parts: Sequence[range | Tensor]) -> bool:
        """Whether this is known to be that same slice of `x`.

        Positions compare equal only if they are one traced variable.
        """
        mine, given = (
            [each if isinstance(each, range) else getattr(each._current(), "var", object()) for each in some]
            for some in (self._parts, parts)
        )
        return x is self._source and mine == given

    def _current(self) -> Value:
        if (now := self._source._current()) is not self._seen:
            self._value, self._seen = self._gather(self.shape), now
        return self._value

    def settle(self, value: Value) -> None:
        """Give a real Value to a slice that has outlived its trace. It is detached from its source."""
        self._source, self._parts = Tensor(value), tuple(map(range, self.shape))
        self._value = self._seen = value

    def _put(self, value: Value) -> None:
        scatter(self._source, self._parts, Tensor(value))


def scatter(x: Tensor, parts: Sequence[range | Tensor], values: Tensor) -> None:
    """Write `values` to these parts of `x`. They have as many elements as the slice."""
    lengths = tuple(map(len, parts))
    sliced_axes = [axis for axis, part in enumerate(parts) if isinstance(part, Tensor) or part != range(x.shape[axis])]
    first, last = min(sliced_axes, default=0), max(sliced_axes, default=-1)
    # With an array for each axis from the first sliced one to the last, one Scatter writes in place.
    mesh = [
        (part if isinstance(part, Tensor) else np.array(part, np.int64)).reshape(-1, *[1] * (last - axis))
        for axis, part in enumerate(parts[first : last + 1], first)
    ]
    x[unchecked((*[slice(None)] * first, *mesh), x)] = reshaped(values, lengths)
