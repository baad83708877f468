"""The positions that ``x[i]`` and ``x[i : i + n]`` pick, where jit traces `i` or vmap batches it.

As with any tensor of indices, a position that is out of range reads zero and writes nothing, unless the host knows it.
"""

from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.backend import Backend
from tensorweft.engine.errors import invalid
from tensorweft.engine.interpreter import TRACE
from tensorweft.engine.tensor import Tensor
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
