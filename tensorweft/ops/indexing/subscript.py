"""``x[key]`` and ``x[key] = value``."""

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
from tensorweft.ops._shared.convert import HostTracer, classify, realize
from tensorweft.ops._shared.host_operands import on_host
from tensorweft.ops._shared.scalars import as_array
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing import dynamic_slice
from tensorweft.ops.indexing.parsing import Key, merged_positions, parse
from tensorweft.ops.manipulation.reshaping import broadcast_to, moveaxis, reshaped, sliced

_BEYOND_INT32 = {dtypes.int64, dtypes.uint64}


@dataclass(frozen=True)
class _Part:
    """Applies a basic index to a NumPy array. Equal indices give equal objects, so jit can tell a repeated call."""

    basic: Index
    is_element: bool

    def __call__(self, array: Any) -> Any:
        key = [slice(i.start, i.stop if i.stop >= 0 else None, i.step) if type(i) is range else i for i in self.basic]
        return array[(*key,) if self.is_element else (*key, ...)]


@view_op
def getitem(x: Tensor, key: Any) -> Tensor:
    """``x[key]``: a view for a basic index, but an independent tensor where NumPy gives a scalar or a copy."""
    parsed = parse(key, x, to_gather=True)
    if isinstance(x, HostTracer) and x.shape and not (parsed.advanced or parsed.dynamic):  # slice it on the host
        part: Tensor = on_host(_Part(parsed.basic, _is_element(parsed, key)), x)
        return part
    if parsed.advanced:
        x = _after_dynamic_parts(x, parsed)
        positions = merged_positions(parsed, x._value.backend)
        table, shape = reshaped(_gathered_axes(x, parsed), _merged(parsed)), check.shape(parsed.around(positions.shape))
        if parsed.bounds_message:
            return reshaped(
                assertions.take_within(table, _flat(positions), parsed.result_axis, True, parsed.bounds_message), shape
            )
        return reshaped(
            ENGINE.run_kernel(Take, {"x": table, "indices": _flat(positions)}, {"axis": parsed.result_axis}), shape
        )
    index, parts = parsed.basic, key if isinstance(key, tuple) else (key,)
    is_element = _is_element(parsed, key)
    if parsed.dynamic:
        view = dynamic_slice.DynamicSlice(x, _parts(parsed), _dynamic_geometry(x, parsed, parts))
        return view._snapshot() if is_element else view
    return views.element(x, index) if is_element else as_array(views.slice_view(x, index))


def _is_element(parsed: Key, key: Any) -> bool:
    """Whether NumPy would return a scalar for this key, which has no advanced indices."""
    parts = key if isinstance(key, tuple) else (key,)
    return all(type(part) is int for part in parsed.basic) and all(part is not Ellipsis for part in parts)


@op
def setitem(x: Tensor, key: Any, update: TensorLike) -> None:
    """``x[key] = update``. Where an index repeats, the last value stays."""
    parsed, value = parse(key, x), value_for(x, update)
    if parsed.advanced or parsed.dynamic:
        views.check_writeable(x)
    if not parsed.advanced:
        shape = indexed_shape(parsed.basic)
        if parsed.dynamic:
            if type(value) is dynamic_slice.DynamicSlice and value.is_slice_of(x, _parts(parsed)):
                return None  # Python's write-back after `x[i] += v`, which changes nothing
            return dynamic_slice.scatter(x, _parts(parsed), broadcast_to(fitted(value, shape), shape))
        return views.assign(x, parsed.basic, fitted(value, shape))
    x = _after_dynamic_parts(x, parsed)
    if _is_masked_fill(parsed, value):
        return _fill_masked(x, parsed, value)
    positions = merged_positions(parsed, x._value.backend)
    shape = parsed.around(positions.shape)
    updates = ENGINE.run_kernel(BroadcastTo, {"x": fitted(value, shape)}, {"shape": shape})
    if positions.ndim != 1:
        updates = reshaped(updates, parsed.around((positions.size,)))
    inputs = {"x": x, "updates": updates, "indices": _flat(positions)._snapshot()}
    attrs = {"shape": _merged(parsed), "axis": parsed.result_axis}
    if parsed.basic == tuple(map(range, x.shape)) and parsed.axes == _destinations(parsed):
        if x._base is not None and len(parsed.axes) == 1:
            inputs, attrs = _in_stored_order(inputs, attrs)
        views.overwrite(Scatter, inputs, attrs)
    else:
        with views.locked(x):
            written = ENGINE.run_kernel(Scatter, {**inputs, "x": _gathered_axes(x, parsed)}, attrs)
            views.assign(x, parsed.basic, moveaxis(written, _destinations(parsed), parsed.axes))


def _in_stored_order(inputs: dict[str, Tensor], attrs: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Rewrite a Scatter along one axis of a transposed view as one on the untransposed base, which can run in place."""
    strides = views.geometry_of(inputs["x"]).strides
    if (steps := [abs(stride) for stride in strides if stride]) == sorted(steps, reverse=True):
        return inputs, attrs
    order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    x, updates = (inputs[name].transpose(order) for name in ("x", "updates"))
    return {**inputs, "x": x, "updates": updates}, {**attrs, "shape": x.shape, "axis": order.index(attrs["axis"])}


def value_for(x: Tensor, update: TensorLike) -> Tensor:
    """`update` in the dtype and on the device of `x`, ready to be written to it."""
    source = classify(update, "the value", x.dtype)
    if x.dtype is dtypes.int32 and source.dtype in _BEYOND_INT32 and x.size:
        overflow.check_fits_int32(source, x._value.backend)
    return realize(source, "the value", x.dtype, x._value.backend, operand=True)


def fitted(value: Tensor, shape: Shape) -> Tensor:
    """`value` without its extra leading axes of length 1. It must then broadcast to `shape`."""
    extra = value.ndim - len(shape)
    if extra > 0 and all(length == 1 for length in value.shape[:extra]):
        value = reshaped(value, value.shape[extra:])
    check.broadcasts_to(value.shape, shape, "the value")
    return value


def _parts(key: Key) -> list[range | Tensor]:
    """The range or the dynamic positions that a key with no advanced indices takes from each axis."""
    spans = [range(part, part + 1) if isinstance(part, int) else part for part in key.basic if part is not None]
    return [key.dynamic.get(axis, span) for axis, span in enumerate(spans)]


def _after_dynamic_parts(x: Tensor, key: Key) -> Tensor:
    """Apply the key's traced or batched integers and slices, if it has any."""
    if not key.dynamic:
        return x
    parts = [key.dynamic.get(axis, range(length)) for axis, length in enumerate(x.shape)]
    return dynamic_slice.DynamicSlice(x, parts, dense(tuple(map(len, parts)), x.dtype.itemsize))


def _dynamic_geometry(x: Tensor, key: Key, parts: tuple[Any, ...]) -> Geometry:
    """The geometry of a dynamic slice, whose offset is unknown.

    Parsing has replaced each dynamic slice by a range from 0 with step 1, so the steps are taken from `parts` again.
    """
    dynamic = (part for part in parts if type(part) is slice and any(map(check.is_unknown, (part.start, part.stop))))
    axes, index = itertools.count(), list(key.basic)
    for i, span in enumerate(index):
        if span is not None and next(axes) in key.dynamic and isinstance(span, range):
            step = int(next(dynamic, slice(None)).step or 1)
            index[i] = range(0, step * len(span), step)
    return geometry.sliced(views.geometry_of(x), tuple(index))


def _flat(x: Tensor) -> Tensor:
    return reshaped(x, (x.size,))


def _destinations(key: Key) -> list[int]:
    return list(range(key.result_axis, key.result_axis + len(key.axes)))


def _gathered_axes(x: Tensor, key: Key) -> Tensor:
    """The result of the basic index, with the axes of the advanced indices moved together to `key.result_axis`."""
    x = x if key.basic == tuple(map(range, x.shape)) else sliced(x, key.basic)
    return x if key.axes == _destinations(key) else moveaxis(x, key.axes, _destinations(key))


def _merged(key: Key) -> Shape:
    shape = indexed_shape(key.basic)
    return key.around((math.prod(shape[axis] for axis in key.axes),))


def _is_masked_fill(key: Key, value: Tensor) -> bool:
    """Whether all elements under a mask get the same value.

    That is a `where`, and needs no count of them from the device.
    """
    indexer, *others = key.advanced
    after = len(key.around(())) - key.result_axis
    same_for_all = value.ndim <= after or value.shape[-after - 1] == 1
    return not others and indexer.is_mask and isinstance(indexer.array, Tensor) and same_for_all


def _fill_masked(x: Tensor, key: Key, value: Tensor) -> None:
    mask, one = key.advanced[0].array, key.around((1,))
    mask = mask.reshape((*mask.shape, *[1] * (len(one) - key.result_axis - 1)))
    value = reshaped(broadcast_to(fitted(value, one), one), key.around((1,) * len(key.axes)))
    with views.locked(x):
        views.assign(x, key.basic, where(mask, value, sliced(x, key.basic)))
