from typing import Any

import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Index, with_length
from tensorweft.kernel_names import Assign, ScatterAdd, Slice, Take
from tensorweft.kernels.cpu.arrays import Array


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


@register_kernel(Take, "cpu")
def take(x: Array, indices: Array, axis: int) -> Array:
    valid = _in_range(indices, x.shape[axis])
    if valid.all():
        return np.take(x, indices.astype(np.intp, copy=False), axis)
    result = np.zeros(with_length(x.shape, axis, len(indices)), x.dtype)
    result[_on_axis(axis, valid)] = np.take(x, indices[valid].astype(np.intp), axis)
    return result


@register_kernel(ScatterAdd, "cpu")
def scatter_add(updates: Array, indices: Array, axis: int, size: int) -> Array:
    valid = _in_range(indices, size)
    if not valid.all():
        updates, indices = np.compress(valid, updates, axis), indices[valid]
    # Updates are added one after another, and float32 would drift when many meet in one place.
    wide = np.promote_types(updates.dtype, np.float64) if updates.dtype.kind in "fc" else updates.dtype
    totals = np.zeros(with_length(updates.shape, axis, size), wide)
    np.add.at(totals, _on_axis(axis, indices.astype(np.intp)), updates.astype(wide, copy=False))
    return totals.astype(updates.dtype, copy=False)
