"""Writing to tensors, and keeping a tensor and the views cut from it in step.

A view remembers its base cell and one index into it; a view of a view is linked straight to the first base.
A base knows the views that hold its present Value. A write makes them let go, so that it can run in place.
"""

from typing import Any
from weakref import WeakValueDictionary

from tensorweft.engine.core import ENGINE, common_backend
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.shapes import Index, indexed_shape
from tensorweft.engine.tensor import Outdated, Tensor
from tensorweft.engine.value import Concrete
from tensorweft.kernel_names import Assign, Fill, Slice
from tensorweft.ops.convert import cast

_KIND_ORDER = "buifc"


def cut(x: Tensor, index: Index, *, linked: bool) -> Tensor:
    """``x[index]``. If not `linked` it is independent of `x`, like a NumPy scalar."""
    result = ENGINE.run_kernel(Slice, {"x": x}, {"index": index})
    if 0 not in result.shape:
        base, base_index = _locate(x, index)
        if linked:
            result._base = base, base_index
        _enrol(result, base)
    return result


def refresh(view: Tensor) -> None:
    assert view._base
    base, index = view._base
    view._value = ENGINE.run_kernel(Slice, {"x": base}, {"index": index})._value
    _enrol(view, base)


def assign(x: Tensor, index: Index, update: Tensor) -> None:
    """``x[index] = update``, for an update of x's dtype that broadcasts."""
    common_backend([x._value, update._value])
    if 0 in indexed_shape(index):
        return
    base, index = _locate(x, index)
    if update._base and update._base[0] is base and update._base[1] == index:
        return  # the second half of `x[i] += v`
    if _share_storage(base, update) and update.size < base.size:
        update = own_copy(update)  # cheaper than the copy of `base` that it would force
    overwrite(Assign, {"x": base, "update": update}, {"index": index})


def overwrite(name: str, inputs: dict[str, Tensor], attrs: dict[str, Any]) -> Tensor:
    """Replace the first input, which is no view, with a kernel's result: in place, unless somebody else holds it."""
    target = next(iter(inputs.values()))
    inputs = {key: tensor._snapshot() if tensor._base else tensor for key, tensor in inputs.items()}
    _release_views(target)
    target._value = ENGINE.run_kernel(name, inputs, attrs, donate=True)._value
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
    if _KIND_ORDER.index(result.dtype.kind) > _KIND_ORDER.index(out.dtype.kind):
        message = f"a result of dtype {result.dtype} cannot be written to a tensor of dtype {out.dtype}."
        raise invalid(TypeError, f"{message} Assign it to a new name, as in x = x + y, or use astype.")
    common_backend([out._value, result._value])
    result = cast(result, out.dtype)
    if out._base:
        assign(*out._base, result)
    else:
        value = result._current().alias()
        _release_views(out)
        out._value = value
    return out


def _enrol(view: Tensor, base: Tensor) -> None:
    if base._views is None:
        base._views = WeakValueDictionary()
    base._views[id(view)] = view


def _release_views(base: Tensor) -> None:
    if base._views:
        views, base._views = list(base._views.values()), None
        for view in views:
            if view._base:
                view._value = Outdated(view._value)
            elif _share_storage(base, view):
                view._value = own_copy(view)._value


def _share_storage(a: Tensor, b: Tensor) -> bool:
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
