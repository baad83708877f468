from typing import Any

import numpy as np

from tensorweft.engine.registry import Kernel, register_kernel
from tensorweft.engine.shapes import Index, Shape, with_length
from tensorweft.kernel_names import Assign, NonZero, Scatter, ScatterAdd, ScatterMax, ScatterMin, Slice, Take
from tensorweft.kernels.cpu._shared import Array

_POINTER = np.dtype(np.intp).itemsize


def _key(index: Index) -> Any:
    # A slice would count a negative stop from the end. The ellipsis makes a 0-d result an array.
    parts = (slice(p.start, p.stop if p.stop >= 0 else None, p.step) if isinstance(p, range) else p for p in index)
    return (*parts, ...)


@register_kernel(Slice, "cpu")
def slice_(x: Array, index: Index) -> Array:
    view: Array = x[_key(index)]
    return view


@register_kernel(Assign, "cpu", in_place=True)
def assign(x: Array, update: Array, index: Index, out: Array | None = None) -> Array:
    if out is None:
        out = x.copy()
    out[_key(index)] = update
    return out


def _on_axis(axis: int, picks: Array) -> Any:
    return (*[slice(None)] * axis, picks)


def _in_range(indices: Array, length: int) -> Array:
    return (indices >= -length) & (indices < length)


def _is_intp(indices: Array) -> bool:
    """Whether NumPy uses these indices without converting them, and so checks their bounds itself."""
    return indices.dtype.kind == "i" and indices.itemsize <= _POINTER


def _without_strays(updates: Array, indices: Array, axis: int, length: int) -> tuple[Array, Array]:
    valid = _in_range(indices, length)
    if not valid.all():
        updates, indices = np.compress(valid, updates, axis), indices[valid]
    return updates, indices.astype(np.intp, copy=False)


@register_kernel(Take, "cpu")
def take(x: Array, indices: Array, axis: int) -> Array:
    if _is_intp(indices):
        try:
            return x.take(indices, axis)
        except IndexError:
            pass
    valid = _in_range(indices, x.shape[axis])
    if valid.all():
        return np.take(x, indices.astype(np.intp), axis)
    result = np.zeros(with_length(x.shape, axis, len(indices)), x.dtype)
    result[_on_axis(axis, valid)] = np.take(x, indices[valid].astype(np.intp), axis)
    return result


@register_kernel(ScatterAdd, "cpu")
def scatter_add(updates: Array, indices: Array, axis: int, size: int) -> Array:
    updates, indices = _without_strays(updates, indices, axis, size)
    # Updates are added one after another, and float32 would drift when many meet in one place.
    wide = np.promote_types(updates.dtype, np.float64) if updates.dtype.kind in "fc" else updates.dtype
    totals = np.zeros(with_length(updates.shape, axis, size), wide)
    np.add.at(totals, _on_axis(axis, indices), updates.astype(wide, copy=False))
    return totals.astype(updates.dtype, copy=False)


@register_kernel(Scatter, "cpu", in_place=True)
def scatter(x: Array, updates: Array, indices: Array, shape: Shape, axis: int, out: Array | None = None) -> Array:
    table = (x.copy() if out is None else out).reshape(shape)
    try:
        if _is_intp(indices):
            table[_on_axis(axis, indices)] = updates
            return table.reshape(x.shape)
    except IndexError:  # before anything is written
        pass
    updates, indices = _without_strays(updates, indices, axis, shape[axis])
    table[_on_axis(axis, indices)] = updates
    return table.reshape(x.shape)


def _scatter_with(ufunc: np.ufunc) -> Kernel:
    def kernel(x: Array, updates: Array, indices: Array) -> Array:
        updates, indices = _without_strays(updates, indices, 0, len(x))
        result = x.copy()
        ufunc.at(result, indices, updates)
        return result

    return kernel


register_kernel(ScatterMax, "cpu")(_scatter_with(np.maximum))
register_kernel(ScatterMin, "cpu")(_scatter_with(np.minimum))
register_kernel(NonZero, "cpu")(lambda x, size: np.flatnonzero(x).astype(np.int32))
