"""Views, and writes that keep a tensor and its views consistent.

A view holds its base tensor and its geometry: the strides and offset that NumPy would give it. A view of a view links
directly to the first base. A base and its views share a `ViewGroup`, which has their lock and lists the views that hold
the base's current Value. Before a write those views drop their Values, so that the write can run in place. Each is then
`Outdated`, and is recomputed from the base when it is next read.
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
from tensorweft.ops._shared.view_steps import Chain, ViewStep, backward, chain, forward

_KIND_ORDER = "buifc"
_creating_group = threading.RLock()


# Making views


def geometry_of(x: Tensor) -> Geometry:
    return x._geometry or dense(x._value.shape, x._value.dtype.itemsize)


def geometry_for_choice(x: Tensor) -> Geometry:
    """The geometry of `x`, for an op that chooses by it between a view and a copy.

    In a trace this creates the view group of `x`, because jit guards the geometry of each argument that has one.
    """
    if x._view_group is None and TRACE.get():
        view_group_of(x)
    return geometry_of(x)


def strides_of(x: Tensor, exact: bool) -> Hashable:
    """The part of the geometry of `x` that a trace depends on. It is None for a plain row-major tensor or a scalar."""
    geometry = x._geometry
    if geometry is None or (geometry.writeable and geometry.contiguous and geometry.shape):
        return None
    shape, strides, _, itemsize, writeable = geometry
    return strides if exact else stride_pattern(shape, strides, itemsize), writeable


def base_of(x: Tensor) -> Tensor:
    """The base of a view. Any other tensor is its own base."""
    base = x._base
    return x if base is None else base


def view_by(kernel: str, x: Tensor, attrs: Attrs, geometry: Geometry) -> Tensor:
    """Run `kernel` on `x`, and link the result to it as a view with this geometry."""
    group = x._view_group or view_group_of(x)
    with group.lock:
        view = ENGINE.run_kernel(kernel, {"x": x}, attrs)
        base = x if x._base is None else x._base
        if type(base) is not Tensor or 0 in geometry.shape or not x._value.shape or (base is not x and _is_lent(x)):
            return _linked(view, x, geometry, group)
        view._base, view._geometry, view._view_group = base, geometry, group  # the common case of _linked
        if len(group.views) >= group.room:
            group.sweep()
        group.views.append(weakref.ref(view))
        return view


def view_at(x: Tensor, geometry: Geometry, dtype: DType) -> Tensor:
    """The view of `x` that has this geometry. The geometry must not be empty."""
    group = view_group_of(x)
    with group.lock:
        _note_use(x)
        return _linked(_read(x if _is_lent(x) else base_of(x), geometry, dtype), x, geometry, group)


def whole_view(x: Tensor) -> Tensor:
    """``x[...]``."""
    group = view_group_of(x)
    with group.lock:
        return _linked(x._snapshot(), x, geometry_of(x), group)


def slice_view(x: Tensor, index: Index) -> Tensor:
    """The view ``x[index]``, for a basic index."""
    geometry = sliced(x._geometry or dense(x._value.shape, x._value.dtype.itemsize), index)
    if type(x._value) is Outdated and 0 not in geometry.shape:  # recomputing all of `x` may need a copy
        return view_at(x, geometry, x.dtype)
    return view_by(Slice, x, {"index": index}, geometry)


def element(x: Tensor, index: Index) -> Tensor:
    """``x[index]`` as a copy. It does not see later writes to `x`, and does not keep the memory of `x` alive."""
    if type(x._value) is Outdated:
        return own_copy(slice_view(x, index))
    return own_copy(ENGINE.run_kernel(Slice, {"x": x}, {"index": index}))


def read_only_view(x: Tensor) -> Tensor:
    """A read-only view of all of `x`."""
    view = whole_view(x)
    view._geometry = read_only(geometry_of(x))
    return view


def like_view(x: Tensor, geometry: Geometry | None) -> Tensor:
    """Give the new tensor `x` a view's geometry but no base. It then reshapes, and refuses writes, like that view."""
    x._geometry = geometry and without_base(geometry)
    return x


def _linked(view: Tensor, x: Tensor, geometry: Geometry, group: ViewGroup) -> Tensor:
    if 0 in geometry.shape:
        return view
    if x._base is not None and _is_lent(x):  # recomputed from the base, it would lose the lent Value
        return like_view(view, read_only(geometry))
    if x._geometry is None and not x._value.shape:  # a scalar has no views, and its `real` is a scalar too
        return like_view(view, geometry) if geometry.shape or not geometry.writeable else view
    view._base = base = x if x._base is None else x._base
    view._geometry, view._view_group = geometry, group
    if type(base) is Tensor:
        group.add(view)
    else:  # a subclass of Tensor computes its Value on each read, and does not notify its views
        view._value = Outdated(view._value)
    return view


def _is_lent(x: Tensor) -> bool:
    """Whether `x` is a parameter that is being differentiated, and so holds the derivative's Value for now."""
    return type(value := x._value) is Lent and value.loan(x) is not None


# Reading


def refresh(view: Tensor) -> Value:
    """Recompute an outdated view from its base, and keep the result where that is safe."""
    group = view_group_of(view)
    with group.lock:
        value = view._value
        if type(value) in (Outdated, Lent):  # else another thread has just done it
            value = recompute_view(view)
            # A lent tensor's Value depends on the thread that reads it, so it is not kept.
            if type(view._base) is Tensor and Lent not in (type(view._value), type(view._base._value)):
                view._value = value
                group.add(view)
        return value


def recompute_view(view: Tensor) -> Value:
    """The Value that the view's part of its base has now."""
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
    """Tell the running trace that it depends on the view `x`, even if only the base of `x` is read."""
    if x._base is not None and TRACE.get():
        x._current()


# Writing


def assign(x: Tensor, index: Index, update: Tensor) -> None:
    """``x[index] = update``. `update` has the dtype of `x`, and broadcasts to the indexed shape."""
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
        return _note_use(update)  # Python's write-back after `x[i] += v`, which changes nothing
    if x._base is None:
        overwrite(Assign, {"x": x, "update": _apart_from(x, update)}, {"index": index})
    else:
        _write(x, geometry, _apart_from(base_of(x), update)._snapshot())


def overwrite(name: str, inputs: dict[str, Tensor], attrs: Attrs) -> Tensor:
    """Run a kernel, and write its result to its first input.

    The kernel runs in place, unless something else holds that input's Value or the input is a view of part of its base.
    """
    target = next(iter(inputs.values()))
    if target._geometry is not None:
        _prepare_write(target)
    inputs = {key: x if x._base is None or x is target else x._snapshot() for key, x in inputs.items()}
    group = target._view_group or view_group_of(target)
    with group.lock:
        if target._base is None:
            group.release()
            target._put(ENGINE.run_kernel(name, inputs, attrs, donate=True)._value)
        elif _is_whole(target):
            _overwrite_whole(target, name, inputs, attrs)
        else:
            _write(target, geometry_of(target), ENGINE.run_kernel(name, inputs, attrs))
    return target


def _overwrite_whole(view: Tensor, name: str, inputs: dict[str, Tensor], attrs: Attrs) -> None:
    base, group, x = base_of(view), view_group_of(view), view._snapshot()
    inputs = {key: x if each is view else each._snapshot() if each is base else each for key, each in inputs.items()}
    group.release()
    storage = _common_storage(base._value, x._value)
    result = call_with_one_owner_less(
        [storage] if storage else (), lambda: ENGINE.run_kernel(name, inputs, attrs, donate=True)
    )
    if storage and _common_storage(base._value, result._value):  # it ran in place, so the base's layout still holds
        base._put(base._value.alias())
        view._value = result._value
        group.add(view)
    else:
        base._put(backward(_whole_steps(view), result)._value)


def deliver(result: Tensor, out: Tensor | None) -> Tensor:
    """Write `result` to `out` and return `out`, for ``out=`` and in-place operators. With no `out`, return `result`."""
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
    value, group = update._current().alias(), view_group_of(x)
    with group.lock:
        if (base := base_of(x)) is not x:
            value = backward(_whole_steps(x), Tensor(value))._value
        group.release()
        base._put(value)


def replace_all(xs: Sequence[Tensor], updates: Sequence[Tensor]) -> None:
    """`replace` each of `xs`, outside any trace. The caller holds their locks, and must not use `updates` again."""
    for x, update in zip(xs, updates, strict=True):
        if x._geometry is None and type(x._value) is type(update._value) is Concrete:
            if x._view_group and x._view_group.views:
                x._view_group.release()
            x._value = update._value
        else:
            replace(x, update)


def _write(view: Tensor, geometry: Geometry, update: Tensor) -> None:
    """Write to the part of a view's base that has this geometry. `update` must not be a view."""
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


def _rewrite(base: Tensor, steps: Sequence[ViewStep], write: Callable[[Tensor], None]) -> None:
    """Apply `steps` to the base, call `write` on the result, and undo the steps. The caller holds the lock."""
    view_group_of(base).release()
    if not steps:
        return write(base)
    x = forward(steps, base)
    storage = _common_storage(base._value, x._value)
    call_with_one_owner_less([storage] if storage else (), write, x)
    base._put(backward(steps, x)._value)


def _whole_steps(view: Tensor) -> list[ViewStep]:
    return _chain(base_of(view), geometry_of(view), view.dtype).whole()


def _drops_gradient(base: Tensor, steps: Sequence[ViewStep]) -> bool:
    """Whether `steps` bitcast a base under a transform. That would cut the gradient of its unwritten elements too."""
    if not steps or base.dtype.kind not in "fc":
        return False
    read_as = [step.attrs["dtype"] for step in steps if step.kernel == Bitcast]
    return any(each is not real_dtype(base.dtype) for each in read_as) and type(base._current()) is not Concrete


def _where_bits_differ(new: Tensor, old: Tensor) -> Tensor:
    rows = (ENGINE.run_kernel(Reshape, {"x": x}, {"shape": (*x.shape, 1)}) for x in (new, old))
    first, second = (ENGINE.run_kernel(Bitcast, {"x": x}, {"dtype": dtypes.uint8}) for x in rows)
    return ENGINE.run_kernel(Where, {"condition": (first != second).any(-1), "a": new, "b": old}, {})


def _apart_from(base: Tensor, update: Tensor) -> Tensor:
    """`update`, or a copy of it if it is a part of `base`, which could then not be written in place."""
    if (update._base is base or share_storage(base, update)) and update.size < base.size:
        return own_copy(update)  # cheaper than copying `base`
    return update


def _prepare_write(x: Tensor) -> None:
    check_writeable(x)
    if x._base is not None:
        if _is_lent(x):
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
    """If a view covers its whole base and nothing else refers to the base, make the view a base itself.

    ``arange(6).reshape(2, 3)`` is such a view. The change is invisible, and later writes take the fast path. To learn
    whether the base has other holders, the view drops it for a moment. So `_base is None` can be trusted only while the
    lock is held.
    """
    if type(view._base) is not Tensor or not (geometry_of(view).writeable and _is_whole(view)):
        return
    group = view_group_of(view)
    with group.lock:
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
            group.views.clear()
            view._geometry = without_base(geometry_of(view)) and view._geometry


def release_views(x: Tensor, value: Concrete) -> Storage | None:
    """Prepare for `replace` by making the views of `x` drop their Values. The caller holds the lock.

    It returns the storage of `value` if `x` covers its whole base. The base then need not count as another owner of
    that storage, so a kernel may overwrite it.
    """
    if x._base is None:
        if x._view_group and x._view_group.views:
            x._view_group.release()
        return value.storage
    if not _is_whole(x):
        return None
    view_group_of(x).release()
    return _common_storage(x._base._value, value)


def settle(x: Tensor, value: Value) -> None:
    """Give a real Value to a tensor that was made in a trace and has outlived it."""
    if x._base is not None and type(x._base._value) is Concrete:
        x._value = Outdated(value)
    else:
        if x._base is not None:
            x._base = x._view_group = None
            like_view(x, x._geometry)
        x._value = value


def holds_kind(out: Tensor, result: Tensor) -> bool:
    """Whether `out` can take `result` under NumPy's "same_kind" casting."""
    return _KIND_ORDER.index(result.dtype.kind) <= _KIND_ORDER.index(out.dtype.kind)


def locked(x: Tensor) -> AbstractContextManager[Any]:
    """The lock that `x` shares with its base and views. Hold it for a write that depends on what `x` holds."""
    return view_group_of(x).lock


def view_group_of(x: Tensor) -> ViewGroup:
    if x._view_group is None:
        with _creating_group:
            x._view_group = x._view_group or ViewGroup()
    return x._view_group


def _common_storage(a: Value, b: Value) -> Storage | None:
    return a.storage if isinstance(a, Concrete) and isinstance(b, Concrete) and a.storage is b.storage else None


def share_storage(a: Tensor, b: Tensor) -> bool:
    return _common_storage(a._current(), b._current()) is not None


def own_copy(x: Tensor) -> Tensor:
    return ENGINE.run_kernel(Fill, {"x": x}, {"shape": x.shape})
