"""Parsing the key of ``x[key]``.

A key is split into a basic index, which is applied first, and advanced indices: integer arrays and masks, whose axes
the basic index leaves whole. Those axes are then merged into one, and the advanced indices become one position in it
for each element, so that a read is one Take and a write one Scatter.
"""

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dispatch.run_kernel import common_backend
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.shapes import Index, Shape, broadcast_shapes, indexed_shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import HostData, HostTracer, cast, classify, convert_to_tensor, host_array
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing import dynamic_offsets
from tensorweft.ops.indexing.bounds import Mode, checked_position, in_mode, out_of_range, position_dtype
from tensorweft.ops.indexing.nonzero import flatnonzero

_NO_AXIS = (type(None), type(Ellipsis))
_BASIC = (int, slice, *_NO_AXIS)


class AdvancedIndex(NamedTuple):
    array: Tensor | NDArray[Any]
    """Integers or a mask. Integers in a NumPy array have been checked to be in range."""
    axes: tuple[int, ...]
    """The axes that it indexes, in the result of the basic index."""

    @property
    def is_mask(self) -> bool:
        return self.array.dtype.kind == "b"


class Key(NamedTuple):
    basic: Index
    advanced: tuple[AdvancedIndex, ...] = ()
    result_axis: int = 0
    """The axis of the result where the advanced indices' shape goes: their own place if they are adjacent, else 0."""
    dynamic: Mapping[int, Tensor] = {}
    """For each axis of the tensor whose integer or slice is traced or batched, the positions that it picks.

    These are gathered first, and the rest of the key applies to the result.
    """
    bounds_message: str | None = None
    """Set if the only index is a tensor that is not yet checked: the gather checks it, and fails with this message."""
    is_asserted_read: bool = False
    """Whether the key is only read and its indices are asserted, so that those out of range need no masking."""

    @property
    def axes(self) -> list[int]:
        return [axis for indexer in self.advanced for axis in indexer.axes]

    def around(self, middle: Shape) -> Shape:
        """The shape of the result, with `middle` in place of the axes of the advanced indices."""
        others = list(indexed_shape(self.basic))
        for axis in reversed(self.axes):
            del others[axis]
        return (*others[: self.result_axis], *middle, *others[self.result_axis :])


def unchecked(key: Any, x: Tensor) -> Key:
    """Parse a key with no bounds checks. An index that is out of range reads zero and writes nothing."""
    return parse(key, x, "fill")


def parse(key: Any, x: Tensor, mode: Mode = "raise", *, to_gather: bool = False) -> Key:
    """Parse `key` for the shape of `x`. The result can itself be used as a key. Pass `to_gather` if it is only read."""
    if type(key) is Key:
        return key
    parts = key if isinstance(key, tuple) else (key,)
    has_advanced, backend = False, x._value.backend
    if not all(type(part) in _BASIC for part in parts):
        parts = tuple(part if type(part) in _BASIC else _as_array(part, x) for part in parts)
        has_advanced = any(type(part) not in _BASIC and _is_advanced(part) for part in parts)
    bounds_message, is_lone = (
        None,
        to_gather and has_advanced and sum(type(part) not in (slice, *_NO_AXIS) for part in parts) == 1,
    )
    if mode != "raise":
        has_advanced = any(type(part) is int or type(part) not in _BASIC for part in parts)
    shape, ellipses = x.shape, sum(part is Ellipsis for part in parts)
    named = sum(map(_axes_taken, parts)) if has_advanced else sum(part is not None for part in parts) - ellipses
    if ellipses > 1:
        raise invalid(IndexError, f"an index has at most one '...', but got {ellipses}. Use ':' for the others.")
    if named > len(shape):
        raise invalid(IndexError, f"{named} indices are too many for shape {shape}. Give at most {len(shape)}.")
    index: list[int | range | None] = []
    advanced: dict[int, AdvancedIndex] = {}
    dynamic: dict[int, Tensor] = {}
    axis = 0
    for number, part in enumerate(parts if ellipses else (*parts, Ellipsis)):
        if part is None:
            index.append(None)
        elif part is Ellipsis:
            skipped = shape[axis : axis + len(shape) - named]
            index.extend(map(range, skipped))
            axis += len(skipped)
        elif type(part) is slice:
            if check.is_unknown(part.start) or check.is_unknown(part.stop):
                dynamic[axis] = dynamic_offsets.positions_of(part, shape[axis], axis, mode, backend)
            index.append(range(dynamic[axis].size) if axis in dynamic else check.span(part, shape[axis]))
            axis += 1
        elif not has_advanced and check.is_unknown(part):
            dynamic[axis] = dynamic_offsets.position_of(part, shape[axis], axis, backend)
            index.append(0)
            axis += 1
        elif not has_advanced:
            index.append(checked_position(operator.index(part), shape[axis], axis))
            axis += 1
        else:
            lengths = shape[axis : axis + _axes_taken(part)]
            added: list[range | None] = (
                [*map(range, lengths)] if lengths else [None]
            )  # a 0-d mask picks from a new axis
            if is_lone and type(part) is Tensor and part.dtype.kind != "b" and lengths[0]:
                bounds_message = out_of_range(lengths[0], axis)
            else:
                part = _checked(part, lengths, axis, mode, backend)
            advanced[number] = AdvancedIndex(part, tuple(range(len(index), len(index) + len(added))))
            index += added
            axis += len(lengths)
    if len(index) > check.MAX_RANK:
        check.shape(indexed_shape(tuple(index)))
    if not advanced:
        return Key(tuple(index), dynamic=dynamic)
    together = max(advanced) - min(advanced) + 1 == len(advanced)
    return Key(
        tuple(index),
        tuple(advanced.values()),
        advanced[min(advanced)].axes[0] if together else 0,
        dynamic,
        bounds_message,
        to_gather,
    )


def _as_array(part: Any, x: Tensor) -> Any:
    """One part of a key, as a Python int, a NumPy array or a tensor."""
    if not isinstance(part, bool | np.bool_ | np.ndarray | Tensor) and hasattr(type(part), "__index__"):
        return operator.index(part)
    try:
        array = on_host_or_device(part, "an index")
    except TypeError:
        array = None
    if array is None or array.dtype.kind not in "biu":
        message = (
            f"an index is made of integers, slices, '...', None, and integer or bool arrays, but got {brief(part)}."
        )
        raise invalid(IndexError, f"{message} Convert it with int() or astype.")
    if isinstance(array, HostTracer):
        return convert_to_tensor(array, "an index", backend=x._value.backend) if _is_advanced(array) else array
    if isinstance(array, Tensor) and _is_advanced(array):
        common_backend([x._value, array._value])
    return array


def on_host_or_device(indices: Any, name: str) -> Tensor | NDArray[Any]:
    """Indices as a tensor if they are one, else as a NumPy array. Python ints keep 64 bits, and ``[]`` is integer."""
    source = classify(indices, name)
    if not isinstance(source, HostData):
        return source
    if isinstance(source.data, np.ndarray):
        return source.data
    try:
        array = host_array(source, name, dtypes.int64 if source.dtype.kind == "i" else source.dtype)
    except OverflowError:
        raise invalid(IndexError, f"{name} ({brief(indices)}) is out of range for any axis. Correct it.") from None
    return array if array.size else array.astype(np.int64)


def _is_advanced(array: Any) -> bool:
    """Whether `array` is an advanced index. A 0-d integer is a basic one, as in NumPy, unless it is a meta tensor."""
    return bool(array.ndim or array.dtype.kind == "b" or (isinstance(array, Tensor) and array.device == "meta"))


def _axes_taken(part: Any) -> int:
    if type(part) in _BASIC:
        return int(part is not None and part is not Ellipsis)
    return int(part.ndim) if part.dtype.kind == "b" else 1


def _checked(part: Any, lengths: Shape, axis: int, mode: Mode, backend: Backend) -> Tensor | NDArray[Any]:
    if type(part) is int:
        if mode == "raise":
            return np.array(checked_position(part, lengths[0], axis))
        part = on_host_or_device(part, "an index")
    elif isinstance(part, HostTracer):
        if mode == "raise":
            return dynamic_offsets.position_of(part, lengths[0], axis, backend).reshape(())
        part = convert_to_tensor(part, "an index", backend=backend)
    if part.dtype.kind != "b":
        return in_mode(part, lengths[0], axis, mode, backend, -lengths[0])
    if part.shape != lengths:
        message = f"a mask (shape {part.shape}) must have the lengths of the axes it picks from ({lengths})."
        raise invalid(IndexError, f"{message} Reshape or broadcast it.")
    mask: Tensor | NDArray[Any] = part
    return mask


def merged_positions(key: Key, backend: Backend) -> Tensor:
    """The advanced indices as positions in their merged axes.

    An index that is out of range on any axis stays out of range in the merged one, unless `key.is_asserted_read`.
    """
    if len(key.advanced) == 1 and isinstance(only := key.advanced[0].array, Tensor):
        return flatnonzero(only) if key.advanced[0].is_mask else only
    shape = indexed_shape(key.basic)
    lengths = [math.prod(shape[axis] for axis in indexer.axes) for indexer in key.advanced]
    arrays: list[Any] = [
        (flatnonzero if isinstance(indexer.array, Tensor) else np.flatnonzero)(indexer.array)
        if indexer.is_mask
        else indexer.array
        for indexer in key.advanced
    ]
    try:
        broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in arrays)
        message = f"index arrays of shapes {shapes} cannot be broadcast together."
        raise invalid(IndexError, f"{message} For every combination add axes, as in x[i[:, None], j].") from None
    total = math.prod(lengths)
    dtype = position_dtype(total)
    known, unknown, valid, stride = np.zeros((), np.int64), [], [], 1
    for indexer, array, length in reversed(list(zip(key.advanced, arrays, lengths, strict=True))):
        if not isinstance(array, Tensor):
            known = known + array.astype(np.int64) % max(length, 1) * stride
        else:
            if not (indexer.is_mask or key.is_asserted_read):
                valid.append((array >= -length) & (array < length))
            unknown.append(cast(array, dtype) % max(length, 1) * stride)
        stride *= length
    positions = sum(unknown, convert_to_tensor(known, "the index", dtype=dtype, backend=backend))
    for each in valid:
        positions = where(each, positions, total)
    return positions
