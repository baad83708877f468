"""Writing to tensors, and keeping a tensor and the views cut from it in step.

A view remembers its base cell and one index into it; a view of a view is linked straight to the first base.
A base knows the views that hold its present Value. A write makes them let go, so that it can run in place.
"""

import threading
from contextlib import AbstractContextManager
from typing import Any

from tensorweft.engine.core import ENGINE, common_backend
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.shapes import Index, indexed_shape
from tensorweft.engine.tensor import Family, Outdated, Tensor
from tensorweft.engine.value import Concrete, Value
from tensorweft.kernel_names import Assign, Fill, Slice
from tensorweft.ops.convert import cast

_KIND_ORDER = "buifc"
_founding = threading.RLock()


def cut(x: Tensor, index: Index) -> Tensor:
    """The view ``x[index]``."""
    if 0 in indexed_shape(index):
        return ENGINE.run_kernel(Slice, {"x": x}, {"index": index})
    base, index = _locate(x, index)
    family = _family(base)
    with family.lock:
        view = ENGINE.run_kernel(Slice, {"x": base}, {"index": index})
        view._base = base, index
        family.views[id(view)] = view
    return view


def element(x: Tensor, index: Index) -> Tensor:
    """``x[index]`` as a copy, which neither sees writes to `x` nor keeps its memory alive."""
    return own_copy(ENGINE.run_kernel(Slice, {"x": x}, {"index": index}))


def refresh(view: Tensor) -> Value:
    """Cut an outdated view again."""
    assert view._base
    base, index = view._base
    family = _family(base)
    with family.lock:
        view._value = ENGINE.run_kernel(Slice, {"x": base}, {"index": index})._value
        family.views[id(view)] = view
        return view._value


def assign(x: Tensor, index: Index, update: Tensor) -> None:
    """``x[index] = update``, for an update of x's dtype that broadcasts."""
    common_backend([x._value, update._value])
    if 0 in indexed_shape(index):
        return
    base, index = _locate(x, index)
    if update._base and update._base[0] is base and update._base[1] == index:
        return  # the second half of `x[i] += v`
    if (share_storage(base, update) or (update._base and update._base[0] is base)) and update.size < base.size:
        update = own_copy(update)  # cheaper than the copy of `base` that it would force
    overwrite(Assign, {"x": base, "update": update}, {"index": index})


def overwrite(name: str, inputs: dict[str, Tensor], attrs: dict[str, Any]) -> Tensor:
    """Replace the first input, which is no view, with a kernel's result: in place, unless somebody else holds it."""
    target = next(iter(inputs.values()))
    inputs = {key: tensor._snapshot() if tensor._base else tensor for key, tensor in inputs.items()}
    family = _family(target)
    with family.lock:
        _release_views(family)
        target._put(ENGINE.run_kernel(name, inputs, attrs, donate=True)._value)
    return target


def deliver(result: Tensor, out: Tensor | None) -> Tensor:
    """Honour an ``out=`` argument, or an in-place operator."""
    if out is None:
        return result
    if not isinstance(out, Tensor):
        raise invalid(TypeError, f"out must be a Tensor, but got {brief(out)}. Leave it out, or convert it.")
    if result.shape != out.shape:
        message = f"the result (shape {result.shape}) must have the shape of the tensor it is written to ({out.shape})."
        raise invalid(ValueError, f"{message} Assign it to a new name, as in x = x + y.")
    if not holds_kind(out, result):
        message = f"a result of dtype {result.dtype} cannot be written to a tensor of dtype {out.dtype}."
        raise invalid(TypeError, f"{message} Assign it to a new name, as in x = x + y, or use astype.")
    common_backend([out._value, result._value])
    replace(out, cast(result, out.dtype))
    return out


def replace(x: Tensor, update: Tensor) -> None:
    """``x[...] = update``, for an update with the shape, dtype and device of `x`."""
    if x._base:
        return assign(*x._base, update)
    value, family = update._current().alias(), _family(x)
    with family.lock:
        _release_views(family)
        x._put(value)


def release(base: Tensor) -> None:
    """Make the views let go, ahead of a write. Hold the lock."""
    _release_views(_family(base))


def holds_kind(out: Tensor, result: Tensor) -> bool:
    return _KIND_ORDER.index(result.dtype.kind) <= _KIND_ORDER.index(out.dtype.kind)


def locked(x: Tensor) -> AbstractContextManager[Any]:
    """For a write that depends on what `x` holds: other threads write to its base before or after."""
    return _family(x._base[0] if x._base else x).lock


def _family(base: Tensor) -> Family:
    if base._family is None:
        with _founding:
            base._family = base._family or Family()
    return base._family


def _release_views(family: Family) -> None:
    if family.views:
        for view in list(family.views.values()):
            view._value = Outdated(view._value)
        family.views.clear()


def share_storage(a: Tensor, b: Tensor) -> bool:
    first, second = a._current(), b._current()
    return isinstance(first, Concrete) and isinstance(second, Concrete) and first.storage is second.storage


def own_copy(x: Tensor) -> Tensor:
    return ENGINE.run_kernel(Fill, {"x": x}, {"shape": x.shape})


def _locate(x: Tensor, index: Index) -> tuple[Tensor, Index]:
    """The cell that holds ``x[index]``, which is not empty, and the index into that cell."""
    if x._base is None:
        return x, index
    base, outer = x._base
    remaining = list(reversed(outer))
    composed: list[int | range | None] = []
    for part in index:
        if part is None:
            composed.append(None)
            continue
        while isinstance(span := remaining.pop(), int):
            composed.append(span)
        if isinstance(part, range):
            composed.append(None if span is None else _pick(span, part))
        elif span is not None:
            composed.append(span[part])
    return base, (*composed, *reversed(remaining))


def _pick(span: range, positions: range) -> range:
    step = span.step * positions.step
    return range(span[positions.start], span[positions.start] + step * len(positions), step)
