"""Stable sorts, made from NumPy's unstable one, which is several times faster."""

from typing import Literal

import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import ArgPartition, ArgSort, Partition, SearchSorted, Sort, TopK
from tensorweft.kernels.cpu._shared import Array

_LONG_ROW = 512  # from here on, packing keys with their positions pays


def _ascending(x: Array) -> Array:
    if x.dtype.kind in "bc":
        return np.sort(x, kind="stable")
    ordered = np.sort(x)
    if x.dtype.kind == "f" and x.size:
        # Only zeros and NaNs can compare equal but differ in their bits. Restoring their order makes it stable.
        if (zeros := x == 0).any():
            ordered[ordered == 0] = x[zeros]
        if np.isnan(ordered[..., -1]).any():
            ordered[np.isnan(ordered)] = x[np.isnan(x)]
    return ordered


@register_kernel(Sort, "cpu")
def sort(x: Array, descending: bool) -> Array:
    return _ascending(x[..., ::-1])[..., ::-1] if descending else _ascending(x)


register_kernel(Partition, "cpu")(lambda x, places: np.partition(x, places))
register_kernel(ArgPartition, "cpu")(lambda x, places: np.argpartition(x, places).astype(np.int32))


def _keys(x: Array) -> Array:
    """int32 keys that sort as the 32-bit elements of `x` do."""
    bits = x.view(np.int32)
    if x.dtype.kind != "f":
        return bits if x.dtype.kind == "i" else bits ^ np.int32(-(2**31))
    magnitudes, signs = bits & np.int32(2**31 - 1), bits >> 31
    magnitudes ^= signs
    magnitudes -= signs
    magnitudes[np.isnan(x)] = 2**31 - 1
    return magnitudes


def _order(x: Array, first: int = 0) -> Array:
    """The positions of the sorted elements, from the place `first` on."""
    if x.itemsize != 4 or x.shape[-1] < _LONG_ROW:
        return np.argsort(x, kind="stable")[..., first:].astype(np.int32)
    packed = _keys(x).astype(np.int64)
    packed <<= 32
    packed |= np.arange(x.shape[-1], dtype=np.int32)
    if 0 < first < x.shape[-1]:
        packed.partition(first)
    packed = packed[..., first:]
    packed.sort()
    return packed.astype(np.int32)


def _descending_order(x: Array, count: int) -> Array:
    from_end = _order(x[..., ::-1], x.shape[-1] - count)[..., ::-1]
    return np.asarray(x.shape[-1] - 1 - from_end)


@register_kernel(TopK, "cpu")
def top_k(x: Array, k: int) -> tuple[Array, Array]:
    positions = _descending_order(x, k)
    return np.take_along_axis(x, positions, -1), positions


@register_kernel(ArgSort, "cpu")
def argsort(x: Array, descending: bool) -> Array:
    return _descending_order(x, x.shape[-1]) if descending else _order(x)


@register_kernel(SearchSorted, "cpu")
def searchsorted(table: Array, values: Array, side: Literal["left", "right"]) -> Array:
    return np.asarray(np.searchsorted(table, values, side), np.int32)
