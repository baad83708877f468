"""Picking elements with functions. An index out of range is an IndexError, unless `mode` says otherwise."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.shapes import ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Take
from tensorweft.ops import assertions
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import HostTracer, backend_of, cast, common_operands, convert_to_tensor
from tensorweft.ops.creation.basic import arange, copy, zeros_like
from tensorweft.ops.indexing import dynamic_slice
from tensorweft.ops.indexing.bounds import (
    as_mode,
    check_no_filler,
    check_within,
    checked_position,
    filled,
    in_mode,
    out_of_range,
)
from tensorweft.ops.indexing.parsing import on_host_or_device, unchecked
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.reshaping import broadcast_arrays, reshaped

__all__ = ["gather", "invert_permutation", "slice", "strided_slice", "take", "take_along_axis"]


def integers(
    indices: Any, name: str, beside: Tensor | None, kind: type[Exception] = TypeError, *, bools: bool = False
) -> Any:
    """Integer indices as a NumPy array or a tensor. A `HostTracer` becomes a tensor on the device of `beside`."""
    array = on_host_or_device(indices, name)
    if isinstance(array, HostTracer):
        array = convert_to_tensor(array, name, backend=backend_of([beside]))
    if bools and array.dtype.kind == "b":
        return array.astype(np.int32)
    if array.dtype.kind not in "iu" and (array.size or isinstance(array, Tensor)):
        raise invalid(
            kind, f"{name} must be of an integer dtype, but got {array.dtype}. Convert with astype or dtype=."
        )
    return array


@op
def take(
    x: TensorLike,
    /,
    indices: TensorLike,
    axis: int | None = None,
    out: Tensor | None = None,
    mode: str = "raise",
    *,
    fill_value: TensorLike | None = None,
) -> Tensor:
    """Pick positions along an axis, or from the flattened tensor. Negative ones count from the end.

    One that is out of range is an IndexError. The modes "wrap" and "clip" bring it into range instead, as in NumPy.
    With "fill" it gives `fill_value`, by default NaN, the least signed or the greatest unsigned integer, or True.

    >>> tw.take([[1, 2], [3, 4], [5, 6]], [2, 0], axis=0).tolist()
    [[5, 6], [1, 2]]
    >>> tw.take([1, 2], [1, 5], mode="fill", fill_value=0).tolist()
    [2, 0]
    """
    x = x if type(x) is Tensor else convert_to_tensor(x, "x", backend=backend_of([indices]))
    if axis is None or not x._value.shape:
        x, axis = reshaped(x, (x.size,)), axis or 0
    if type(axis) is not int or not 0 <= axis < len(x._value.shape):
        axis = check.axis(axis, x.ndim)
    if type(indices) is Tensor and indices._value.dtype.kind in "iu" and mode == "raise" and fill_value is None:
        picked = checked_take(x, indices, axis)
        return picked if out is None else views.deliver(picked, out)
    mode = as_mode(mode)
    check_no_filler(mode, fill_value)
    positions = in_range(indices, x, axis, mode)
    picked = unchecked_take(x, positions, axis)
    if mode == "fill":
        is_inside = (positions >= -x.shape[axis]) & (positions < x.shape[axis])
        picked = filled(picked, reshaped(is_inside, positions.shape + (1,) * (x.ndim - 1 - axis)), fill_value)
    return views.deliver(picked, out)


def unchecked_take(x: Tensor, positions: Tensor, axis: int = 0) -> Tensor:
    """`take` with no bounds check. A position that is out of range reads zero."""
    return _picked(x, positions, axis % x.ndim, None)


def checked_take(x: Tensor, positions: Tensor, axis: int, message: str | None = None) -> Tensor:
    """`take` for a tensor of integers. If the caller gives its own error `message`, negative ones are errors too."""
    if not (length := x._value.shape[axis]) and positions.size:
        checked_position(0, length, axis)
    return _picked(x, positions, axis, (message is None, message or out_of_range(length, axis)))


def _picked(x: Tensor, positions: Tensor, axis: int, rule: tuple[bool, str] | None) -> Tensor:
    is_flat = len(positions._value.shape) == 1
    indices = positions if is_flat else reshaped(positions, (positions.size,))
    if rule:
        picked = assertions.take_within(x, indices, axis, *rule)
    else:
        picked = ENGINE.run_kernel(Take, {"x": x, "indices": indices}, {"axis": axis})
    return picked if is_flat else reshaped(picked, (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]))


def in_range(indices: TensorLike, x: Tensor, axis: int, mode: str) -> Tensor:
    """`indices` as positions on an axis of `x`, after applying the `mode` of `take`."""
    backend = x._value.backend
    positions = in_mode(integers(indices, "indices", x, bools=True), x.shape[axis], axis, as_mode(mode), backend, 0)
    return positions if type(positions) is Tensor else convert_to_tensor(positions, "indices", backend=backend)


@op
def gather(
    x: TensorLike, /, indices: TensorLike, axis: int = 0, *, mode: str = "raise", fill_value: TensorLike | None = None
) -> Tensor:
    """`take`, by default along the first axis.

    >>> tw.gather([[1, 2], [3, 4]], [1, 1]).tolist()
    [[3, 4], [3, 4]]
    """
    return take(x, indices, check.whole_number(axis, "axis"), mode=mode, fill_value=fill_value)


@op
def take_along_axis(
    x: TensorLike,
    /,
    indices: TensorLike,
    axis: int | None = -1,
    *,
    mode: str = "raise",
    fill_value: TensorLike | None = None,
) -> Tensor:
    """Pick other positions along `axis` for each line of `x`, such as those that `argsort` gives.

    `mode` and `fill_value` are those of ``x.at[...].get``.

    >>> tw.take_along_axis([[1, 2, 3], [4, 5, 6]], [[2], [0]], axis=1).tolist()
    [[3], [4]]
    """
    x = convert_to_tensor(x, "x", backend=backend_of([indices]))
    if axis is None:
        x, axis = reshaped(x, (x.size,)), 0
    axis, positions = check.axis(axis, x.ndim), integers(indices, "indices", x, IndexError)
    if positions.ndim != x.ndim:
        message = f"indices (shape {positions.shape}) must have as many axes as x (shape {x.shape})."
        raise invalid(ValueError, f"{message} Add axes with expand_dims, or use take.")
    lines = [np.arange(length).reshape(-1, *[1] * (x.ndim - 1 - i)) for i, length in enumerate(x.shape) if i != axis]
    key = (*lines[:axis], positions, *lines[axis:])
    return (
        x[key] if as_mode(mode) == "raise" and fill_value is None else x.at[key].get(mode=mode, fill_value=fill_value)
    )


@op
def compress(x: Tensor, condition: TensorLike, axis: int | None, out: Tensor | None) -> Tensor:
    mask = on_host_or_device(condition, "condition")
    if mask.ndim != 1:
        raise invalid(ValueError, f"condition must be a vector, but has shape {mask.shape}. Index with x[mask].")
    return take(x, mask.nonzero()[0], axis, out)


@op
def choose(x: Tensor, choices: Sequence[TensorLike], out: Tensor | None, mode: str) -> Tensor:
    operands = {f"choices[{i}]": each for i, each in enumerate(check.sequence(choices, "choices"))}
    x, *options = broadcast_arrays(x, *common_operands(operands, backend=x._value.backend).values())
    stacked = stack(options)
    check.one_of(mode, ("raise", "wrap", "clip"), "mode")
    if mode == "raise":
        message = f"x holds {{value}}, but there are {len(options)} choices. Count them from 0, or pass mode=."
        check_within(integers(x, "x", None, bools=True), 0, len(options) - 1, message, ValueError)
    positions = in_range(x, stacked, 0, "clip" if mode == "raise" else mode)
    return views.deliver(take_along_axis(stacked, positions[None], 0).squeeze(0), out)


@op
def invert_permutation(x: TensorLike, /) -> Tensor:
    """The `y` with ``y[x[i]] == i``. `x` must hold each of 0 to n - 1 once.

    >>> tw.invert_permutation([2, 0, 1]).tolist()
    [1, 2, 0]
    """
    given = integers(x, "x", None)
    order = convert_to_tensor(x if given.size else given, "x")
    check.rank(x=order, at_least=1, at_most=1)
    if isinstance(given, np.ndarray) and not np.array_equal(np.sort(given), np.arange(given.size)):
        raise invalid(ValueError, f"x must hold each of 0 to {given.size - 1} once, but is {brief(x)}. Use argsort.")
    numbers, inverse = arange(order.size, device=order.device), zeros_like(order)
    inverse[unchecked(order, inverse)] = cast(numbers, order.dtype)
    if isinstance(given, np.ndarray):
        return inverse
    message = f"x must hold each of 0 to {order.size - 1} once, but lacks {{value}}. Use argsort."
    assertions.forbid(unchecked_take(order, inverse) != numbers, ValueError, message, numbers)
    return copy(inverse)  # queued after the assertion, so reading it reports a failure


@op
def slice(x: TensorLike, /, start: ShapeLike, size: ShapeLike) -> Tensor:
    """The block of this size from this corner. A size of -1 reaches to the end.

    >>> tw.slice([[1, 2, 3], [4, 5, 6]], [0, 1], [1, -1]).tolist()
    [[2, 3]]
    """
    x = convert_to_tensor(x, "x")
    starts, sizes = check.offsets(start, "start"), check.whole_numbers(size, "size")
    if not len(starts) == len(sizes) == x.ndim:
        message = f"start {starts} and size {sizes} must have an entry for each axis of x (shape {x.shape})."
        raise invalid(ValueError, f"{message} Use start 0 and size -1 for a whole axis.")
    stops = [
        length if count == -1 else first + count for first, count, length in zip(starts, sizes, x.shape, strict=True)
    ]
    return dynamic_slice.block(
        x, [dynamic_slice.span(starts[axis], stops[axis], x.shape, axis) for axis in range(x.ndim)]
    )


@op
def strided_slice(
    x: TensorLike,
    /,
    begin: ShapeLike,
    end: ShapeLike,
    strides: ShapeLike | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """``x[begin[0]:end[0]:strides[0], ...]``, as an independent tensor.

    Bit i of a mask drops the begin or the end of entry i, or makes it ``...``, None or the integer ``begin[i]``.

    >>> tw.strided_slice(tw.arange(10), [8], [2], [-3]).tolist()
    [8, 5]
    """
    x = convert_to_tensor(x, "x")
    starts, stops = check.offsets(begin, "begin"), check.offsets(end, "end")
    steps = (1,) * len(starts) if strides is None else check.whole_numbers(strides, "strides")
    if not len(starts) == len(stops) == len(steps):
        raise invalid(
            ValueError, f"begin {starts}, end {stops} and strides {steps} must be equally long. Complete them."
        )
    masks = check.whole_numbers((begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask), "the masks")
    key: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        no_begin, no_end, ellipsis, new_axis, shrink = (mask >> i & 1 for mask in masks)
        if ellipsis or new_axis:
            key.append(... if ellipsis else None)
        else:
            key.append(start if shrink else builtins.slice(None if no_begin else start, None if no_end else stop, step))
    return x[tuple(key)]._snapshot()
