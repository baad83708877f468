"""Understanding what stands between square brackets.

A key falls into a basic index, which is applied first, and *picks*: the integer arrays and masks, whose axes the basic
index leaves whole. The picks become one position for each element, into their axes merged into one.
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
from tensorweft.ops._shared.convert import HostData, Weak, cast, classify, convert_to_tensor, host_array
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing import dynamic_offsets
from tensorweft.ops.indexing.bounds import Mode, checked_position, in_mode, out_of_range, position_dtype
from tensorweft.ops.indexing.nonzero import flatnonzero

_NO_AXIS = (type(None), type(Ellipsis))
_BASIC = (int, slice, *_NO_AXIS)


class Pick(NamedTuple):
    array: Tensor | NDArray[Any]
    """Integers or a mask. Those in a NumPy array are in range."""
    axes: tuple[int, ...]
    """Of the basic index's result."""

    @property
    def is_mask(self) -> bool:
        return self.array.dtype.kind == "b"


class Key(NamedTuple):
    basic: Index
    picks: tuple[Pick, ...] = ()
    place: int = 0
    """Where the picks' shape goes among the other axes: where they stand if they stand together, else in front."""
    moving: Mapping[int, Tensor] = {}
    """By axis of the tensor, the positions of an integer or a slice that cannot be read. The rest indexes those."""
    stray: str | None = None
    """For a lone tensor of indices whose check is left to the gather: what to say of one that is out of range."""
    is_asserted_read: bool = False

    @property
    def axes(self) -> list[int]:
        return [axis for pick in self.picks for axis in pick.axes]

    def around(self, middle: Shape) -> Shape:
        """The shape of the result, with `middle` for the picks' axes."""
        others = list(indexed_shape(self.basic))
        for axis in reversed(self.axes):
            del others[axis]
        return (*others[: self.place], *middle, *others[self.place :])


def unchecked(key: Any, x: Tensor) -> Key:
    """A key for `x` whose indices are known to be in range, or else are to read zero and write nothing."""
    return parse(key, x, "fill")


def parse(key: Any, x: Tensor, mode: Mode = "raise", *, to_gather: bool = False) -> Key:
    """A key that has been parsed for x's shape can stand between the brackets too. `to_gather` is for a plain read."""
    if type(key) is Key:
        return key
    parts = key if isinstance(key, tuple) else (key,)
    picking, backend = False, x._value.backend
    if not all(type(part) in _BASIC for part in parts):
        parts = tuple(part if type(part) in _BASIC else _as_array(part, x) for part in parts)
        picking = any(type(part) not in _BASIC and _is_pick(part) for part in parts)
    stray, is_lone = None, to_gather and picking and sum(type(part) not in (slice, *_NO_AXIS) for part in parts) == 1
    if mode != "raise":
        picking = any(type(part) is int or type(part) not in _BASIC for part in parts)
    shape, ellipses = x.shape, sum(part is Ellipsis for part in parts)
    named = sum(map(_axes_taken, parts)) if picking else sum(part is not None for part in parts) - ellipses
    if ellipses > 1:
        raise invalid(IndexError, f"an index has at most one '...', but got {ellipses}. Use ':' for the others.")
    if named > len(shape):
        raise invalid(IndexError, f"{named} indices are too many for shape {shape}. Give at most {len(shape)}.")
    index: list[int | range | None] = []
    picks: dict[int, Pick] = {}
    moving: dict[int, Tensor] = {}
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
                moving[axis] = dynamic_offsets.positions_of(part, shape[axis], axis, mode, backend)
            index.append(range(moving[axis].size) if axis in moving else check.span(part, shape[axis]))
            axis += 1
        elif not picking and check.is_unknown(part):
            moving[axis] = dynamic_offsets.position_of(part, shape[axis], axis, backend)
            index.append(0)
            axis += 1
        elif not picking:
            index.append(checked_position(operator.index(part), shape[axis], axis))
            axis += 1
        else:
            lengths = shape[axis : axis + _axes_taken(part)]
            added: list[range | None] = (
                [*map(range, lengths)] if lengths else [None]
            )  # a 0-d mask picks from a new axis
            if is_lone and type(part) is Tensor and part.dtype.kind != "b" and lengths[0]:
                stray = out_of_range(lengths[0], axis)
            else:
                part = _checked(part, lengths, axis, mode, backend)
            picks[number] = Pick(part, tuple(range(len(index), len(index) + len(added))))
            index += added
            axis += len(lengths)
    if len(index) > check.MAX_RANK:
        check.shape(indexed_shape(tuple(index)))
    if not picks:
        return Key(tuple(index), moving=moving)
    together = max(picks) - min(picks) + 1 == len(picks)
    return Key(
        tuple(index), tuple(picks.values()), picks[min(picks)].axes[0] if together else 0, moving, stray, to_gather
    )


def _as_array(part: Any, x: Tensor) -> Any:
    """A Python int, a NumPy array or a tensor."""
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
    if isinstance(array, Weak):
        return convert_to_tensor(array, "an index", backend=x._value.backend) if _is_pick(array) else array
    if isinstance(array, Tensor) and _is_pick(array):
        common_backend([x._value, array._value])
    return array


def on_host_or_device(indices: Any, name: str) -> Tensor | NDArray[Any]:
    """Indices where they are. Python integers keep 64 bits, and an empty list counts as integers."""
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


def _is_pick(array: Any) -> bool:
    """A 0-d integer gives a view, as a NumPy integer does, unless it is on meta."""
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
    elif isinstance(part, Weak):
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
    """The picks as positions in their merged axes.

    One that is out of range on any axis is so in the merged one, unless it is only read and has been asserted.
    """
    if len(key.picks) == 1 and isinstance(only := key.picks[0].array, Tensor):
        return flatnonzero(only) if key.picks[0].is_mask else only
    shape = indexed_shape(key.basic)
    lengths = [math.prod(shape[axis] for axis in pick.axes) for pick in key.picks]
    arrays: list[Any] = [
        (flatnonzero if isinstance(pick.array, Tensor) else np.flatnonzero)(pick.array) if pick.is_mask else pick.array
        for pick in key.picks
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
    for pick, array, length in reversed(list(zip(key.picks, arrays, lengths, strict=True))):
        if not isinstance(array, Tensor):
            known = known + array.astype(np.int64) % max(length, 1) * stride
        else:
            if not (pick.is_mask or key.is_asserted_read):
                valid.append((array >= -length) & (array < length))
            unknown.append(cast(array, dtype) % max(length, 1) * stride)
        stride *= length
    positions = sum(unknown, convert_to_tensor(known, "the index", dtype=dtype, backend=backend))
    for each in valid:
        positions = where(each, positions, total)
    return positions
