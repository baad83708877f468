"""Writing to tensors, and keeping a tensor and the views cut from it in step.

A view remembers its base cell and its geometry there; a view of a view is linked straight to the first base.
A base knows the views that hold its present Value. A write makes them let go, so that it can run in place.
"""

import math
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.backends.memory import Storage, call_with_one_owner_less
from tensorweft.engine.backends.value import Concrete, Value
from tensorweft.engine.dispatch.run_kernel import ENGINE, common_backend
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.geometry import Geometry, dense, read_only, sliced, stride_pattern, without_base
from tensorweft.engine.promotion import real_dtype
from tensorweft.engine.shapes import Index, indexed_shape
from tensorweft.engine.tensor import Outdated, Tensor, ViewGroup
from tensorweft.engine.tracing.interpreter import TRACE, Attrs
from tensorweft.engine.tracing.loans import Lent
from tensorweft.kernel_names import Assign, Bitcast, BroadcastTo, Fill, Reshape, Slice, Where
from tensorweft.ops._shared.convert import cast
from tensorweft.ops._shared.view_steps import Chain, Step, backward, chain, forward

_KIND_ORDER = "buifc"
_founding = threading.RLock()


# Making views


def geometry_of(x: Tensor) -> Geometry:
    return x._geometry or dense(x._value.shape, x._value.dtype.itemsize)


def geometry_for_choice(x: Tensor) -> Geometry:
    """For choosing between a view and a copy. jit minds the geometry of each argument that has a family."""
    if x._view_group is None and TRACE.get():
        view_group_of(x)
    return geometry_of(x)


def strides_of(x: Tensor, exact: bool) -> Hashable:
    """What a trace can learn of an input's geometry. None for that of a new tensor, and for a scalar."""
    geometry = x._geometry
    if geometry is None or (geometry.writeable and geometry.contiguous and geometry.shape):
        return None
    shape, strides, _, itemsize, writeable = geometry
    return strides if exact else stride_pattern(shape, strides, itemsize), writeable


def base_of(x: Tensor) -> Tensor:
    """`x` itself, if it is no view."""
    base = x._base
    return x if base is None else base


def view_by(kernel: str, x: Tensor, attrs: Attrs, geometry: Geometry) -> Tensor:
    """The view of `x` that has this geometry, and whose elements the kernel gives."""
    family = x._view_group or view_group_of(x)
    with family.lock:
        view = ENGINE.run_kernel(kernel, {"x": x}, attrs)
        base = x if x._base is None else x._base
        if (
            type(base) is not Tensor
            or 0 in geometry.shape
            or not x._value.shape
            or (base is not x and _has_stand_in(x))
        ):
            return _linked(view, x, geometry, family)
        view._base, view._geometry, view._view_group = base, geometry, family  # the same, cut short
        if len(family.views) >= family.room:
            family.sweep()
        family.views.append(weakref.ref(view))
        return view


def view_at(x: Tensor, geometry: Geometry, dtype: DType) -> Tensor:
    """The view of `x` that has this geometry, which is not empty."""
    family = view_group_of(x)
    with family.lock:
        _note_use(x)
        return _linked(_read(x if _has_stand_in(x) else base_of(x), geometry, dtype), x, geometry, family)


def whole_view(x: Tensor) -> Tensor:
    """``x[...]``."""
    family = view_group_of(x)
    with family.lock:
        return _linked(x._snapshot(), x, geometry_of(x), family)


def cut(x: Tensor, index: Index) -> Tensor:
    """The view ``x[index]``."""
    geometry = sliced(x._geometry or dense(x._value.shape, x._value.dtype.itemsize), index)
    if type(x._value) is Outdated and 0 not in geometry.shape:  # to cut all of `x` again may take a copy
        return view_at(x, geometry, x.dtype)
    return view_by(Slice, x, {"index": index}, geometry)


def element(x: Tensor, index: Index) -> Tensor:
    """``x[index]`` as a copy, which neither sees writes to `x` nor keeps its memory alive."""
    if type(x._value) is Outdated:
        return own_copy(cut(x, index))
    return own_copy(ENGINE.run_kernel(Slice, {"x": x}, {"index": index}))


def sealed(x: Tensor) -> Tensor:
    """A read-only view of all of `x`."""
    view = whole_view(x)
    view._geometry = read_only(geometry_of(x))
    return view


def like_view(x: Tensor, geometry: Geometry | None) -> Tensor:
    """Have the new cell `x` reshape, and refuse writes, as a view with this geometry does."""
    x._geometry = geometry and without_base(geometry)
    return x


def _linked(view: Tensor, x: Tensor, geometry: Geometry, family: ViewGroup) -> Tensor:
    if 0 in geometry.shape:
        return view
    if x._base is not None and _has_stand_in(x):  # cut again from the base, it would miss that
        return like_view(view, read_only(geometry))
    if x._geometry is None and not x._value.shape:  # a scalar has no views, and its `real` is a scalar too
        return like_view(view, geometry) if geometry.shape or not geometry.writeable else view
    view._base = base = x if x._base is None else x._base
    view._geometry, view._view_group = geometry, family
    if type(base) is Tensor:
        family.add(view)
    else:  # such a base is worked out when it is read, and tells nobody that it has changed
        view._value = Outdated(view._value)
    return view


def _has_stand_in(x: Tensor) -> bool:
    return type(value := x._value) is Lent and value.loan(x) is not None


# Reading


def refresh(view: Tensor) -> Value:
    """Cut an outdated view again."""
    family = view_group_of(view)
    with family.lock:
        value = view._value
        if type(value) in (Outdated, Lent):  # else another thread has just done it
            value = cut_again(view)
            # What a lent cell holds depends on who asks.
            if type(view._base) is Tensor and Lent not in (type(view._value), type(view._base._value)):
                view._value = value
                family.add(view)
        return value


def cut_again(view: Tensor) -> Value:
    """What the view's part of its base holds now."""
    return _read(base_of(view), geometry_of(view), view.dtype)._value


def _read(base: Tensor, geometry: Geometry, dtype: DType) -> Tensor:
    steps = _chain(base, geometry, dtype)
    x = forward(steps.before, base)
    if isinstance(steps.selection, Geometry):
        return forward(steps.after, x[steps.positions()]._snapshot())
    if steps.after and steps.selection == tuple(map(range, x._value.shape)):
        return forward(steps.after, x)
    return forward(steps.after, ENGINE.run_kernel(Slice, {"x": x}, {"index": steps.selection}))


def _chain(base: Tensor, geometry: Geometry, dtype: DType) -> Chain:
    return chain(geometry_of(base), base._value.dtype, geometry, dtype)


def _note_use(x: Tensor) -> None:
    """A trace must know each view from outside that it depends on, also where only the base is read."""
    if x._base is not None and TRACE.get():
        x._current()


# Writing


def assign(x: Tensor, index: Index, update: Tensor) -> None:
    """``x[index] = update``, for an update of x's dtype that broadcasts."""
    common_backend([x._value, update._value])
    if x._geometry is not None:
        _prepare_write(x)
    if 0 in indexed_shape(index):
        return
    if x._base is None and update._base is None:
        overwrite(Assign, {"x": x, "update": _apart_from(x, update)}, {"index": index})
        return
    geometry = sliced(geometry_of(x), index)
    if update._base is base_of(x) and update._geometry == geometry:
        return _note_use(update)  # the second half of `x[i] += v`
    if x._base is None:
        overwrite(Assign, {"x": x, "update": _apart_from(x, update)}, {"index": index})
    else:
        _write(x, geometry, _apart_from(base_of(x), update)._snapshot())


def overwrite(name: str, inputs: dict[str, Tensor], attrs: Attrs) -> Tensor:
    """Replace the first input with a kernel's result: in place, unless somebody else holds it or it is only a part."""
    target = next(iter(inputs.values()))
    if target._geometry is not None:
        _prepare_write(target)
    inputs = {key: x if x._base is None or x is target else x._snapshot() for key, x in inputs.items()}
    family = target._view_group or view_group_of(target)
    with family.lock:
        if target._base is None:
            family.release()
            target._put(ENGINE.run_kernel(name, inputs, attrs, donate=True)._value)
        elif _is_whole(target):
            _overwrite_whole(target, name, inputs, attrs)
        else:
            _write(target, geometry_of(target), ENGINE.run_kernel(name, inputs, attrs))
    return target


def _overwrite_whole(view: Tensor, name: str, inputs: dict[str, Tensor], attrs: Attrs) -> None:
    base, family, x = base_of(view), view_group_of(view), view._snapshot()
    inputs = {key: x if each is view else each._snapshot() if each is base else each for key, each in inputs.items()}
    family.release()
    storage = _common_storage(base._value, x._value)
    result = call_with_one_owner_less(
        [storage] if storage else (), lambda: ENGINE.run_kernel(name, inputs, attrs, donate=True)
    )
    if storage and _common_storage(base._value, result._value):  # it ran in place, so the base lies where it lay
        base._put(base._value.alias())
        view._value = result._value
        family.add(view)
    else:
        base._put(backward(_whole_steps(view), result)._value)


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
    if x._geometry is not None:
        _prepare_write(x)
    if x._base is not None and not _is_whole(x):
        return _write(x, geometry_of(x), _apart_from(base_of(x), update)._snapshot())
    value, family = update._current().alias(), view_group_of(x)
    with family.lock:
        if (base := base_of(x)) is not x:
            value = backward(_whole_steps(x), Tensor(value))._value
        family.release()
        base._put(value)


def replace_all(xs: Sequence[Tensor], updates: Sequence[Tensor]) -> None:
    """`replace` for each, outside any trace. Hold their locks, and use the updates no more."""
    for x, update in zip(xs, updates, strict=True):
        if x._geometry is None and type(x._value) is type(update._value) is Concrete:
            if x._view_group and x._view_group.views:
                x._view_group.release()
            x._value = update._value
        else:
            replace(x, update)


def _write(view: Tensor, geometry: Geometry, update: Tensor) -> None:
    """Write to the part of a view's base that has this geometry. `update` is no view."""
    with locked(view):
        base = base_of(view)
        steps = _chain(base, geometry, view.dtype)
        if steps.after and (update.shape or view.dtype is not base.dtype):
            if update.shape != geometry.shape:
                update = ENGINE.run_kernel(BroadcastTo, {"x": update}, {"shape": geometry.shape})
            update = backward(steps.after, update)

        def write(x: Tensor) -> None:
            if isinstance(steps.selection, Geometry):
                x[steps.positions()] = update
            else:
                inputs = {"x": x, "update": update}
                x._put(ENGINE.run_kernel(Assign, inputs, {"index": steps.selection}, donate=True)._value)

        old = base._snapshot() if _drops_gradient(base, steps.before) else None
        _rewrite(base, steps.before, write)
        if old is not None:
            base._put(_where_bits_differ(base, old)._value)


def _rewrite(base: Tensor, steps: Sequence[Step], write: Callable[[Tensor], None]) -> None:
    """Call `write` on what the steps make of the base, and give the base the outcome. Hold the lock."""
    view_group_of(base).release()
    if not steps:
        return write(base)
    x = forward(steps, base)
    storage = _common_storage(base._value, x._value)
    call_with_one_owner_less([storage] if storage else (), write, x)
    base._put(backward(steps, x)._value)


def _whole_steps(view: Tensor) -> list[Step]:
    return _chain(base_of(view), geometry_of(view), view.dtype).whole()


def _drops_gradient(base: Tensor, steps: Sequence[Step]) -> bool:
    """Whether the steps read as other numbers what a transform may be following, the untouched elements too."""
    if not steps or base.dtype.kind not in "fc":
        return False
    read_as = [step.attrs["dtype"] for step in steps if step.kernel == Bitcast]
    return any(each is not real_dtype(base.dtype) for each in read_as) and type(base._current()) is not Concrete


def _where_bits_differ(new: Tensor, old: Tensor) -> Tensor:
    rows = (ENGINE.run_kernel(Reshape, {"x": x}, {"shape": (*x.shape, 1)}) for x in (new, old))
    first, second = (ENGINE.run_kernel(Bitcast, {"x": x}, {"dtype": dtypes.uint8}) for x in rows)
    return ENGINE.run_kernel(Where, {"condition": (first != second).any(-1), "a": new, "b": old}, {})


def _apart_from(base: Tensor, update: Tensor) -> Tensor:
    if (update._base is base or share_storage(base, update)) and update.size < base.size:
        return own_copy(update)  # cheaper than the copy of `base` that it would force
    return update


def _prepare_write(x: Tensor) -> None:
    check_writeable(x)
    if x._base is not None:
        if _has_stand_in(x):
            message = f"a parameter (shape {x.shape}) that is a view cannot be written to while it is differentiated."
            raise invalid(ValueError, f"{message} Write to it outside, or make the parameter a .copy().")
        unlink_if_alone(x)
        _note_use(x)


def is_read_only(x: Tensor) -> bool:
    return x._geometry is not None and not x._geometry.writeable


def check_writeable(x: Tensor) -> None:
    if is_read_only(x):
        message = f"the tensor (shape {x.shape}) is read-only, like a broadcast, a diagonal or a sparse row."
        raise invalid(ValueError, f"{message} Write to the tensor that it comes from, or to its .copy().")


def _is_whole(view: Tensor) -> bool:
    """Whether a writeable view has all the elements of its base."""
    part, whole = view._value, base_of(view)._value
    return part.dtype is whole.dtype and math.prod(part.shape) == math.prod(whole.shape)


def unlink_if_alone(view: Tensor) -> None:
    """Make a base of a view that has all of its base and is its last holder, as ``arange(6).reshape(2, 3)`` is.

    Nobody can tell, and writes to it take the short way from then on. To find out, it lets go of the base for a moment,
    so only who holds the lock can trust that `_base` is None.
    """
    if type(view._base) is not Tensor or not (geometry_of(view).writeable and _is_whole(view)):
        return
    family = view_group_of(view)
    with family.lock:
        if view._base is None or (type(view._value) is Outdated and TRACE.get()):
            return
        if type(view._value) is Outdated:
            refresh(view)
        base = weakref.ref(view._base)
        try:
            view._base = None
        finally:
            view._base = base()
        if view._base is None:
            family.views.clear()
            view._geometry = without_base(geometry_of(view)) and view._geometry


def give_up(x: Tensor, value: Concrete) -> Storage | None:
    """Ahead of `replace`, make the views let go. It gives the storage of `value` if the base's hold on it may be
    discounted, since that holds nothing but `x`. Hold the lock."""
    if x._base is None:
        if x._view_group and x._view_group.views:
            x._view_group.release()
        return value.storage
    if not _is_whole(x):
        return None
    view_group_of(x).release()
    return _common_storage(x._base._value, value)


def settle(cell: Tensor, value: Value) -> None:
    """Give its elements to a cell that a trace made and left behind."""
    if cell._base is not None and type(cell._base._value) is Concrete:
        cell._value = Outdated(value)
    else:
        if cell._base is not None:
            cell._base = cell._view_group = None
            like_view(cell, cell._geometry)
        cell._value = value


def holds_kind(out: Tensor, result: Tensor) -> bool:
    return _KIND_ORDER.index(result.dtype.kind) <= _KIND_ORDER.index(out.dtype.kind)


def locked(x: Tensor) -> AbstractContextManager[Any]:
    """For a write that depends on what `x` holds: other threads write to its base before or after."""
    return view_group_of(x).lock


def view_group_of(x: Tensor) -> ViewGroup:
    if x._view_group is None:
        with _founding:
            x._view_group = x._view_group or ViewGroup()
    return x._view_group


def _common_storage(a: Value, b: Value) -> Storage | None:
    return a.storage if isinstance(a, Concrete) and isinstance(b, Concrete) and a.storage is b.storage else None


def share_storage(a: Tensor, b: Tensor) -> bool:
    return _common_storage(a._current(), b._current()) is not None


def own_copy(x: Tensor) -> Tensor:
    return ENGINE.run_kernel(Fill, {"x": x}, {"shape": x.shape})
