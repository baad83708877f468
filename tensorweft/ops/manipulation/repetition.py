"""Repeating, tiling and rolling."""

from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.shapes import Axes, ShapeLike, with_length
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import ScatterAdd, Take
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import HostData, backend_of, classify, convert_to_tensor, host_array
from tensorweft.ops.creation.basic import arange, asarray, ones
from tensorweft.ops.manipulation.joining import concatenate, stack
from tensorweft.ops.manipulation.reshaping import broadcast_to, expand_dims, part, ravel, reshape, reshaped, with_rank

__all__ = ["repeat", "roll", "tile"]


def _stretch(x: Tensor, axis: int, times: int, *, each: bool) -> Tensor:
    """Repeat each element along an axis, or else the axis as a whole."""
    if times == 1:
        return x._snapshot()
    spread = expand_dims(x, axis + each)
    spread = broadcast_to(spread, with_length(spread.shape, axis + each, times))
    return reshape(spread, with_length(x.shape, axis, x.shape[axis] * times))


@op
def tile(x: TensorLike, /, reps: ShapeLike) -> Tensor:
    """Lay copies of `x` side by side, `reps` along each axis, counted from the last.

    >>> tw.tile([1, 2], (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    counts = [check.length(each, "each of reps") for each in check.whole_numbers(reps, "reps")]
    x = with_rank(convert_to_tensor(x, "x"), len(counts))
    for axis, times in zip(reversed(range(x.ndim)), reversed(counts), strict=False):
        x = _stretch(x, axis, times, each=False)
    return x


@op
def repeat(x: TensorLike, /, repeats: TensorLike, axis: int | None = None) -> Tensor:
    """Repeat each element along an axis, or of the flattened tensor: all equally often, or each by its own count.

    >>> tw.repeat([1, 2, 3], [2, 0, 1]).tolist()
    [1, 1, 3]
    """
    x = convert_to_tensor(x, "x", backend=backend_of([repeats]))
    if axis is None or x.ndim == 0:
        x, axis = ravel(x), axis or 0
    axis = check.axis(axis, x.ndim)
    source = classify(repeats, "repeats")
    counts: Any = host_array(source, "repeats", dtypes.int64) if isinstance(source, HostData) else source
    if counts.size:
        check.kind(source.dtype, "biu", "of an integer dtype", "repeats")
    if counts.ndim > 1 or counts.size not in (1, x.shape[axis]):
        message = f"repeats (shape {counts.shape}) must be one count, or one for each of {x.shape[axis]} elements."
        raise invalid(ValueError, f"{message} Correct it, or choose another axis.")
    if counts.size <= 1:
        return _stretch(x, axis, check.length(int(counts.item()), "repeats") if counts.size else 0, each=True)
    totals = [counts.min().astype(np.int64), counts.sum(dtype=np.int64)]
    least, total = map(int, stack(totals).tolist() if isinstance(counts, Tensor) else totals)
    check.length(least, "each of repeats")
    check.shape(total)
    # Put a mark where each element's copies end. The number of marks so far tells which element is being repeated.
    ends = convert_to_tensor(counts, "repeats", backend=x._value.backend).cumsum(dtype=dtypes.int64)
    marks = {"updates": broadcast_to(ones((), dtypes.int32, device=x.device), ends.shape), "indices": ends}
    sources = ENGINE.run_kernel(ScatterAdd, marks, {"axis": 0, "size": total}).cumsum(dtype=dtypes.int32)
    return ENGINE.run_kernel(Take, {"x": x, "indices": sources}, {"axis": axis})


@op
def roll(x: TensorLike, /, shift: ShapeLike, axis: Axes | None = None) -> Tensor:
    """Shift the elements along axes, or along the flattened tensor. Those that pass the end come in at the start.

    >>> tw.roll([1, 2, 3, 4], 1).tolist()
    [4, 1, 2, 3]
    """
    x = convert_to_tensor(x, "x")
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    shifts = check.offsets(shift, "shift")
    axes = [check.axis(each, x.ndim) for each in check.whole_numbers(axis, "axis")]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise invalid(ValueError, f"shift {shifts} and axis {tuple(axes)} must be equally long. Give a shift for each.")
    x = x._snapshot()
    for i in range(len(axes) if len(shifts) == 1 else len(shifts)):
        along = axes[i % len(axes)]
        by, length = shifts[i % len(shifts)], max(x.shape[along], 1)
        if isinstance(by, Tensor):  # a position below 0 counts from the end
            steps = convert_to_tensor(by, "shift", backend=x._value.backend)
            wide = dtypes.int32 if steps.dtype.itemsize < 4 or steps.dtype is dtypes.int32 else dtypes.int64
            first = -(reshaped(asarray(steps, wide, device=x.device), (1,)) % length)
            sources = first + arange(x.shape[along], device=x.device)
            x = ENGINE.run_kernel(Take, {"x": x, "indices": sources}, {"axis": along})
        elif cut := -by % length:
            x = concatenate([part(x, along, slice(cut, None)), part(x, along, slice(cut))], along)
    return x
