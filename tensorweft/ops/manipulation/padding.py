"""Padding. As in NumPy the axes are padded in turn, so the corners come from the last."""

from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.shapes import with_length
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, classify, convert_to_tensor
from tensorweft.ops.creation.basic import full
from tensorweft.ops.creation.ranges import linspace
from tensorweft.ops.indexing.gathering import take
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import broadcast_to, flip, moveaxis, part
from tensorweft.ops.sorting.basic import sort
from tensorweft.ops.statistics.quantiles import median

__all__ = ["pad"]

_STATISTICS: dict[str, Any] = {"maximum": Tensor.max, "minimum": Tensor.min, "mean": Tensor.mean, "median": median}
_OPTION_OF_MODE = {
    "constant": "constant_values",
    **dict.fromkeys(("edge", "empty", "wrap")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


@op
def pad(
    x: TensorLike,
    /,
    pad_width: Any,
    mode: str = "constant",
    constant_values: TensorLike | None = None,
    *,
    end_values: TensorLike | None = None,
    stat_length: Any = None,
    reflect_type: str | None = None,
) -> Tensor:
    """Add elements at both ends of each axis. A width or an option is one number, a pair, or a pair for each axis.

    The modes are NumPy's: constant, edge, wrap, reflect, symmetric, linear_ramp, maximum, minimum, mean, median and
    empty. `pad_width` may also be a dict from axes to widths.

    >>> tw.pad([1, 2, 3], (1, 2), "reflect").tolist()
    [2, 1, 2, 3, 2, 1]
    """
    x = convert_to_tensor(x, "x")._snapshot()
    mode = mode.lower() if isinstance(mode, str) else mode
    check.one_of(mode, _OPTION_OF_MODE, "mode")
    options = {
        "constant_values": constant_values,
        "end_values": end_values,
        "stat_length": stat_length,
        "reflect_type": reflect_type,
    }
    for name, value in options.items():
        if value is not None and name != _OPTION_OF_MODE[mode]:
            raise invalid(ValueError, f"mode {mode!r} takes no {name}, but got {brief(value)}. Leave it out.")
    if reflect_type is not None:
        check.one_of(reflect_type, ("even", "odd"), "reflect_type")
    if isinstance(pad_width, dict):
        by_axis = {check.axis(axis, x.ndim): _pairs(width, 1, "pad_width")[0] for axis, width in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    widths = [[check.length(each, "each width") for each in pair] for pair in _pairs(pad_width, x.ndim, "pad_width")]
    check.shape([length + sum(pair) for length, pair in zip(x.shape, widths, strict=True)])
    option = _OPTION_OF_MODE[mode] or "option"
    for axis, (pair, values) in enumerate(zip(widths, _pairs(options.get(option), x.ndim, option), strict=True)):
        if not any(pair):
            continue
        if x.shape[axis] == 0 and mode not in ("constant", "empty"):
            message = f"mode {mode!r} needs elements to go by, but axis {axis} of x (shape {x.shape}) is empty."
            raise invalid(ValueError, f"{message} Use mode 'constant'.")
        if reflect_type == "odd":
            x = _reflect_oddly(x, axis, pair[0], pair[1], skip=int(mode == "reflect"))
        else:
            before = flip(_border(flip(x, axis), axis, pair[0], mode, values[0]), axis)
            x = concatenate([before, x, _border(x, axis, pair[1], mode, values[1])], axis)
    return x


def _pairs(given: Any, rank: int, name: str) -> list[Any]:
    try:
        if given is not None and name.endswith("values") and isinstance(source := classify(given, name), Tensor):
            return list(broadcast_to(source, (rank, 2)))
        pairs: list[Any] = np.broadcast_to(np.array(given, object), (rank, 2)).tolist()
    except ValueError:
        message = f"{name} must be one value, a pair, or a pair for each of {rank} axes, but got {brief(given)}."
        raise invalid(ValueError, f"{message} Write it as ((before, after), ...).") from None
    return pairs


def _border(x: Tensor, axis: int, width: int, mode: str, value: Any) -> Tensor:
    """The `width` elements of padding that follow the end of an axis."""
    length, shape = x.shape[axis], with_length(x.shape, axis, width)
    if mode in ("constant", "empty") or width == 0:
        return full(shape, 0 if value is None or width == 0 else value, x.dtype, device=x.device)
    if mode in _STATISTICS:
        count = length if value is None else check.length(value, "stat_length")
        statistic = _statistic(part(x, axis, slice(max(length - count, 0), None)), axis, mode)
        return broadcast_to(cast(statistic, x.dtype), shape)
    if mode == "linear_ramp":
        edge = cast(moveaxis(x, axis, 0)[-1], working_dtype(x.dtype))
        return flip(linspace(0 if value is None else value, edge, width, False, dtype=x.dtype, axis=axis), axis)
    if mode == "edge" or length == 1:
        return broadcast_to(part(x, axis, slice(-1, None)), shape)
    period = {"wrap": length, "reflect": 2 * length - 2, "symmetric": 2 * length}[mode]
    phases = np.arange(length, length + width) % period
    return take(x, np.where(phases < length, phases, period - phases - (mode == "symmetric")), axis)


def _statistic(x: Tensor, axis: int, mode: str) -> Tensor:
    """The statistic that `mode` names.

    Integer means are rounded to even in integer arithmetic, which keeps all digits.
    """
    if x.dtype.kind not in "iu" or mode not in ("mean", "median") or x.shape[axis] == 0:
        result: Tensor = _STATISTICS[mode](x, axis, keepdims=True)
        return result
    if mode == "median":
        x = part(sort(x, axis), axis, slice((x.shape[axis] - 1) // 2, x.shape[axis] // 2 + 1))
    count = x.shape[axis]
    shares, rests = divmod(cast(x, dtypes.int64 if x.dtype.kind == "i" else dtypes.uint64), count)
    carried, rest = divmod(rests.sum(axis, keepdims=True), count)
    floor = shares.sum(axis, keepdims=True) + carried
    return floor + (2 * rest + floor % 2 > count)


def _reflect_oddly(x: Tensor, axis: int, before: int, after: int, skip: int) -> Tensor:
    """Pad by point reflection through each end, repeatedly if need be. With `skip` the end points are not repeated."""
    if x.shape[axis] == 1:
        return broadcast_to(x, with_length(x.shape, axis, before + 1 + after))
    period = x.shape[axis] - skip

    def image(y: Tensor, width: int) -> Tensor:
        whole_periods = (y.shape[axis] - skip) // period * period
        source = part(flip(y, axis), axis, slice(skip, skip + min(width, whole_periods)))
        return cast(2 * part(y, axis, slice(-1, None)) - source, y.dtype)

    while before or after:
        head, tail = flip(image(flip(x, axis), before), axis), image(x, after)
        before, after = before - head.shape[axis], after - tail.shape[axis]
        x = concatenate([head, x, tail], axis)
    return x
