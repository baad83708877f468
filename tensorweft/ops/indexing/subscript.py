"""Reading and assigning with square brackets."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from tensorweft.engine import dtypes, geometry
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.geometry import Geometry, dense
from tensorweft.engine.op import op, view_op
from tensorweft.engine.shapes import Index, Shape, indexed_shape
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import BroadcastTo, Scatter, Take
from tensorweft.ops import assertions
from tensorweft.ops._shared import check, overflow, views
from tensorweft.ops._shared.convert import Weak, classify, realize
from tensorweft.ops._shared.host_operands import on_host
from tensorweft.ops._shared.scalars import as_array
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing import dynamic_slice
from tensorweft.ops.indexing.parsing import Key, merged_positions, parse
from tensorweft.ops.manipulation.reshaping import broadcast_to, moveaxis, reshaped, sliced

_BEYOND_INT32 = {dtypes.int64, dtypes.uint64}


@dataclass(frozen=True)
class _Part:
    """A function that equals any other for the same index."""

    basic: Index
    is_element: bool

    def __call__(self, array: Any) -> Any:
        key = [slice(i.start, i.stop if i.stop >= 0 else None, i.step) if type(i) is range else i for i in self.basic]
        return array[(*key,) if self.is_element else (*key, ...)]


@view_op
def getitem(x: Tensor, key: Any) -> Tensor:
    """``x[key]``: a view for a basic index, but an independent tensor where NumPy gives a scalar or a copy."""
    parsed = parse(key, x, to_gather=True)
    if isinstance(x, Weak) and x.shape and not (parsed.picks or parsed.moving):  # a part of a NumPy array is one too
        part: Tensor = on_host(_Part(parsed.basic, _is_element(parsed, key)), x)
        return part
    if parsed.picks:
        x = _window_for_picks(x, parsed)
        positions = merged_positions(parsed, x._value.backend)
        table, shape = reshaped(_gathered_axes(x, parsed), _merged(parsed)), check.shape(parsed.around(positions.shape))
        if parsed.stray:
            return reshaped(assertions.take_within(table, _flat(positions), parsed.place, True, parsed.stray), shape)
        return reshaped(
            ENGINE.run_kernel(Take, {"x": table, "indices": _flat(positions)}, {"axis": parsed.place}), shape
        )
    index, parts = parsed.basic, key if isinstance(key, tuple) else (key,)
    is_element = _is_element(parsed, key)
    if parsed.moving:
        window = dynamic_slice.Window(x, _parts(parsed), _window_geometry(x, parsed, parts))
        return window._snapshot() if is_element else window
    return views.element(x, index) if is_element else as_array(views.cut(x, index))


def _is_element(parsed: Key, key: Any) -> bool:
    """For a key without picks: whether NumPy gives a scalar."""
    parts = key if isinstance(key, tuple) else (key,)
    return all(type(part) is int for part in parsed.basic) and all(part is not Ellipsis for part in parts)


@op
def setitem(x: Tensor, key: Any, update: TensorLike) -> None:
    """``x[key] = update``. Where an index repeats, the last value stays."""
    parsed, value = parse(key, x), value_for(x, update)
    if parsed.picks or parsed.moving:
        views.check_writeable(x)
    if not parsed.picks:
        shape = indexed_shape(parsed.basic)
        if parsed.moving:
            if type(value) is dynamic_slice.Window and value.is_cut_from(x, _parts(parsed)):
                return None  # the second half of `x[i] += v`
            return dynamic_slice.scatter(x, _parts(parsed), broadcast_to(fitted(value, shape), shape))
        return views.assign(x, parsed.basic, fitted(value, shape))
    x = _window_for_picks(x, parsed)
    if _is_masked_fill(parsed, value):
        return _fill_masked(x, parsed, value)
    positions = merged_positions(parsed, x._value.backend)
    shape = parsed.around(positions.shape)
    updates = ENGINE.run_kernel(BroadcastTo, {"x": fitted(value, shape)}, {"shape": shape})
    if positions.ndim != 1:
        updates = reshaped(updates, parsed.around((positions.size,)))
    inputs = {"x": x, "updates": updates, "indices": _flat(positions)._snapshot()}
    attrs = {"shape": _merged(parsed), "axis": parsed.place}
    if parsed.basic == tuple(map(range, x.shape)) and parsed.axes == _destinations(parsed):
        if x._base is not None and len(parsed.axes) == 1:
            inputs, attrs = _in_stored_order(inputs, attrs)
        views.overwrite(Scatter, inputs, attrs)
    else:
        with views.locked(x):
            written = ENGINE.run_kernel(Scatter, {**inputs, "x": _gathered_axes(x, parsed)}, attrs)
            views.assign(x, parsed.basic, moveaxis(written, _destinations(parsed), parsed.axes))


def _in_stored_order(inputs: dict[str, Tensor], attrs: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A Scatter along one axis of a transposed view, with that transposition undone, so that it can run in place."""
    strides = views.geometry_of(inputs["x"]).strides
    if (moving := [abs(stride) for stride in strides if stride]) == sorted(moving, reverse=True):
        return inputs, attrs
    order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    x, updates = (inputs[name].transpose(order) for name in ("x", "updates"))
    return {**inputs, "x": x, "updates": updates}, {**attrs, "shape": x.shape, "axis": order.index(attrs["axis"])}


def value_for(x: Tensor, update: TensorLike) -> Tensor:
    """What is to be written to `x`, in its dtype."""
    source = classify(update, "the value", x.dtype)
    if x.dtype is dtypes.int32 and source.dtype in _BEYOND_INT32 and x.size:
        overflow.check_fits_int32(source, x._value.backend)
    return realize(source, "the value", x.dtype, x._value.backend, operand=True)


def fitted(value: Tensor, shape: Shape) -> Tensor:
    """`value`, which must broadcast to `shape` once it has lost its extra leading axes of length 1."""
    extra = value.ndim - len(shape)
    if extra > 0 and all(length == 1 for length in value.shape[:extra]):
        value = reshaped(value, value.shape[extra:])
    check.broadcasts_to(value.shape, shape, "the value")
    return value


def _parts(key: Key) -> list[range | Tensor]:
    """What a key without picks takes of each axis."""
    spans = [range(part, part + 1) if isinstance(part, int) else part for part in key.basic if part is not None]
    return [key.moving.get(axis, span) for axis, span in enumerate(spans)]


def _window_for_picks(x: Tensor, key: Key) -> Tensor:
    if not key.moving:
        return x
    parts = [key.moving.get(axis, range(length)) for axis, length in enumerate(x.shape)]
    return dynamic_slice.Window(x, parts, dense(tuple(map(len, parts)), x.dtype.itemsize))


def _window_geometry(x: Tensor, key: Key, parts: tuple[Any, ...]) -> Geometry:
    """But for its offset. The key has a slice with an unknown bound as one from 0, in steps of 1."""
    moving = (part for part in parts if type(part) is slice and any(map(check.is_unknown, (part.start, part.stop))))
    axes, index = itertools.count(), list(key.basic)
    for i, span in enumerate(index):
        if span is not None and next(axes) in key.moving and isinstance(span, range):
            step = int(next(moving, slice(None)).step or 1)
            index[i] = range(0, step * len(span), step)
    return geometry.sliced(views.geometry_of(x), tuple(index))


def _flat(x: Tensor) -> Tensor:
    return reshaped(x, (x.size,))


def _destinations(key: Key) -> list[int]:
    return list(range(key.place, key.place + len(key.axes)))


def _gathered_axes(x: Tensor, key: Key) -> Tensor:
    """The basic index's result, with the picks' axes side by side in their place."""
    x = x if key.basic == tuple(map(range, x.shape)) else sliced(x, key.basic)
    return x if key.axes == _destinations(key) else moveaxis(x, key.axes, _destinations(key))


def _merged(key: Key) -> Shape:
    shape = indexed_shape(key.basic)
    return key.around((math.prod(shape[axis] for axis in key.axes),))


def _is_masked_fill(key: Key, value: Tensor) -> bool:
    """Whether every element that a mask picks gets the same value. Then nobody needs to know how many there are."""
    pick, *others = key.picks
    after = len(key.around(())) - key.place
    same_for_all = value.ndim <= after or value.shape[-after - 1] == 1
    return not others and pick.is_mask and isinstance(pick.array, Tensor) and same_for_all


def _fill_masked(x: Tensor, key: Key, value: Tensor) -> None:
    mask, one = key.picks[0].array, key.around((1,))
    mask = mask.reshape((*mask.shape, *[1] * (len(one) - key.place - 1)))
    value = reshaped(broadcast_to(fitted(value, one), one), key.around((1,) * len(key.axes)))
    with views.locked(x):
        views.assign(x, key.basic, where(mask, value, sliced(x, key.basic)))
