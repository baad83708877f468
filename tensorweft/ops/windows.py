"""Indices that cannot be read, because jit traces them or vmap batches them: ``x[i]`` and ``x[i : i + n]``.

As with any tensor of indices, a position that is out of range reads zero and writes nothing, unless the host knows it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backend import Backend
from tensorweft.engine.core import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.interpreter import TRACE
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.value import Value
from tensorweft.kernel_names import Slice, Take
from tensorweft.ops import check
from tensorweft.ops.convert import Weak, convert_to_tensor
from tensorweft.ops.creation import asarray, progression
from tensorweft.ops.elementwise import where
from tensorweft.ops.host_operands import on_host
from tensorweft.ops.manipulation import reshaped


def counted_from(start: Any, count: int, step: int, backend: Backend) -> Tensor:
    """A vector of `count` positions."""
    first = convert_to_tensor(start, "an index", backend=backend)
    dtype = dtypes.int32 if first.dtype.itemsize < 4 or first.dtype is dtypes.int32 else dtypes.int64
    first = reshaped(asarray(first, dtype, device=backend.device), (1,))
    return first if count == 1 else first + progression(0, step, count, dtype, backend.device)


def positions_of(part: slice, length: int, backend: Backend) -> Tensor:
    """Of a slice with an unknown bound."""
    step = 1 if part.step is None else check.whole_number(part.step, "a step")
    check.span(slice(None, None, step), 0)
    count = len(range(0, check.distance(part.start, part.stop), step))
    positions = counted_from(checked(part.start, length, part.stop, step, count), count, step, backend)
    if count < 2:
        return positions
    highest = positions[-1:] if step > 0 else positions[:1]  # only a window that is all negative counts from the end
    return where((positions < 0) & (highest >= 0), length, positions)


def checked(start: Any, length: int, *window: Any) -> Any:
    """A Python int is known on the host at each call, so there it is an error for a window to leave the axis."""
    trace = TRACE.get()
    always_runs = trace is not None and trace.parent is None  # and is in no branch or loop
    if always_runs and isinstance(start, Weak) and not any(type(each) is Tensor for each in window):
        on_host(_check_inside, start, length, *window)
    return start


def _check_inside(start: int, length: int, stop: int | None = None, step: int = 1, count: int = 1) -> bool:
    if not (-length <= start < length if stop is None else len(range(length)[start:stop:step]) == count):
        key, rule = (start, "is out of range for") if stop is None else (f"{start}:{stop}", "must lie within")
        remedy = "Pad the tensor, or name the argument in static_argnums, to trace for each value."
        raise invalid(IndexError, f"index {key} {rule} an axis of length {length}. {remedy}")
    return True


def as_key(parts: Sequence[range | slice]) -> tuple[slice, ...]:
    """For ranges that go forwards, and slices with unknown bounds."""
    return tuple(slice(each.start, each.stop, each.step) for each in parts)


def span(start: Any, stop: Any, shape: Shape, axis: int) -> range | slice:
    """A range that must lie within the axis, as far as that is known."""
    return slice(start, stop) if isinstance(start, Tensor) else check.within(start, stop, shape, axis)


def block(x: Tensor, parts: Sequence[range | slice]) -> Tensor:
    """Those parts of the first axes, as an independent tensor."""
    return x[as_key(parts)]._snapshot()


class Window(Tensor):
    """A view with a range or a vector of positions for each axis of `source`. It sees writes, and passes them on."""

    __slots__ = ("_parts", "_seen", "_source")

    def __init__(self, source: Tensor, parts: Sequence[range | Tensor], shape: Shape) -> None:
        self._source, self._parts, self._seen = source, parts, source._current()
        super().__init__(self._gather(shape))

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

    def is_cut_from(self, x: Tensor, parts: Sequence[range | Tensor]) -> bool:
        """As far as a trace can tell."""
        mine, given = (
            [each if isinstance(each, range) else getattr(each._current(), "var", object()) for each in some]
            for some in (self._parts, parts)
        )
        return x is self._source and mine == given

    def _current(self) -> Value:
        if (now := self._source._current()) is not self._seen:
            self._value, self._seen = self._gather(self.shape), now
        return self._value

    def _put(self, value: Value) -> None:
        scatter(self._source, self._parts, Tensor(value))


def scatter(x: Tensor, parts: Sequence[range | Tensor], values: Tensor) -> None:
    """Write `values`, which are as many, to the window."""
    lengths = tuple(map(len, parts))
    cut = [axis for axis, part in enumerate(parts) if isinstance(part, Tensor) or part != range(x.shape[axis])]
    first, last = min(cut, default=0), max(cut, default=-1)
    # With an array for each axis from the first that is cut to the last, one Scatter writes in place.
    mesh = [
        (part if isinstance(part, Tensor) else np.array(part, np.int64)).reshape(-1, *[1] * (last - axis))
        for axis, part in enumerate(parts[first : last + 1], first)
    ]
    x[(*[slice(None)] * first, *mesh)] = reshaped(values, lengths)
