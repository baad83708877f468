"""The positions that ``x[i]`` and ``x[i : i + n]`` pick, where jit traces `i` or vmap batches it.

Such a slice has a fixed length, so it is an error wherever NumPy's would be shorter.
"""

from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops import assertions
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import HostTracer, convert_to_tensor
from tensorweft.ops._shared.host_operands import is_conditional, on_host
from tensorweft.ops.creation.basic import asarray, progression
from tensorweft.ops.elementwise import minimum, where
from tensorweft.ops.indexing.bounds import Mode, checked_position, checked_positions, in_mode
from tensorweft.ops.manipulation.reshaping import reshaped

_REMEDY = "Pad the tensor, or name the argument in static_argnums, to trace for each value."


def _first(start: Any, backend: Backend) -> Tensor:
    """`start` as a vector of one signed integer."""
    first = convert_to_tensor(start, "an index", backend=backend)
    if first.dtype is dtypes.uint64:  # or one that has wrapped below 0 would count from the end
        first = minimum(first, 2**62)
    dtype = dtypes.int32 if first.dtype.itemsize < 4 or first.dtype is dtypes.int32 else dtypes.int64
    return reshaped(asarray(first, dtype, device=backend.device), (1,))


def _is_on_host(start: Any, *others: Any) -> bool:
    """Whether the host can check these bounds at each call: they are Python numbers, outside any branch or loop."""
    return (
        isinstance(start, HostTracer) and not is_conditional(start) and not any(type(each) is Tensor for each in others)
    )


def position_of(index: Any, length: int, axis: int, backend: Backend) -> Tensor:
    """The checked position of a traced or batched integer index, as a vector of one element."""
    if length and _is_on_host(index):
        on_host(checked_position, index, length, axis)
    else:
        checked_positions(convert_to_tensor(index, "an index", backend=backend), length, axis)
    return _first(index, backend)


def positions_of(part: slice, length: int, axis: int, mode: Mode, backend: Backend) -> Tensor:
    """The checked positions of a slice that has a traced or batched bound."""
    step = 1 if part.step is None else check.whole_number(part.step, "a step")
    check.span(slice(None, None, step), 0)
    distance = check.distance(part.start, part.stop)
    count, first = len(range(0, distance, step)), _first(part.start, backend)
    positions = first if count == 1 else first + progression(0, step, count, first.dtype, backend.device)
    if not count:
        return positions
    last_offset = (count - 1) * step
    if mode != "raise":
        if mode != "wrap":  # only a slice that is all negative counts from the end
            positions = where(
                (positions < 0) & (first >= -max(last_offset, 0)), length if mode == "fill" else 0, positions
            )
        return convert_to_tensor(in_mode(positions, length, axis, mode, backend, -length), "an index")
    if _is_on_host(part.start, part.stop):
        on_host(_check_inside, part.start, part.stop, step, count, length)
        return positions
    # Both bounds count from the start, or both from the end.
    from_start = (first >= max(-distance, 0)) & (first < length - max(last_offset, 0))
    from_end = (first >= -length - min(last_offset, 0)) & (first < -max(distance, 0))
    is_outside = ~(from_start | from_end)
    message = f"a slice of {count} from index {{value}} must lie within axis {axis} of length {length}."
    assertions.forbid(is_outside, IndexError, f'{message} Pad the tensor, or use x.at[...] with mode="fill".', first)
    return where(is_outside, length, positions)  # so that a write changes nothing


def _check_inside(start: int, stop: int, step: int, count: int, length: int) -> bool:
    picked = range(length)[start:stop:step]
    if len(picked) != count or picked[0] not in (start, start + length):
        raise invalid(IndexError, f"index {start}:{stop} must lie within an axis of length {length}. {_REMEDY}")
    return True
