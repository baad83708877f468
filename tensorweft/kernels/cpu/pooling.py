"""Pooling on the cpu makes one NumPy pass over the whole result for each position in the window."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Pairs, Shape, pool_shape
from tensorweft.kernel_names import AvgPool, MaxPool
from tensorweft.kernels.cpu._shared import Array, accumulator


def _taps(x: Array, fill: Any, window: Shape, stride: Shape, padding: Pairs, dilation: Shape) -> Iterator[Array]:
    counts = pool_shape(x.shape, window, stride, padding, dilation)[-len(window) :]
    padded: Any = _padded(x, padding, fill)
    for tap in np.ndindex(window):
        axes = zip(tap, dilation, counts, stride, strict=True)
        yield padded[..., *(slice(i * gap, i * gap + n * step, step) for i, gap, n, step in axes)]


def _padded(x: Array, padding: Pairs, fill: Any) -> Array:
    widths = ((0, 0),) * (x.ndim - len(padding)) + padding
    return np.pad(x, widths, constant_values=x.dtype.type(fill)) if any(map(any, padding)) else x


def _combined(combiner: np.ufunc, taps: Iterator[Array]) -> Array:
    total = next(taps).copy()
    for tap in taps:
        combiner(total, tap, out=total)
    return total


@register_kernel(MaxPool, "cpu")
def max_pool(x: Array, window: Shape, stride: Shape, padding: Pairs, dilation: Shape, positions: bool) -> Array:
    geometry = window, stride, padding, dilation
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    y = _combined(np.maximum, _taps(x, lowest, *geometry))
    if not positions:
        return y
    lengths = x.shape[-len(window) :]
    size = math.prod(lengths)
    numbers = _taps(np.arange(size, dtype=np.int32).reshape(lengths), size, *geometry)
    pairs = zip(_taps(x, lowest, *geometry), numbers, strict=True)
    return _combined(np.minimum, (np.where((tap == y) | (tap != tap), at, size) for tap, at in pairs))


@register_kernel(AvgPool, "cpu")
def avg_pool(x: Array, window: Shape, stride: Shape, padding: Pairs, dilation: Shape, counted: Pairs) -> Array:
    wide = x.astype(accumulator(x.dtype), copy=False)
    totals = _combined(np.add, _taps(wide, 0, window, stride, padding, dilation))
    ones = _padded(np.ones(x.shape[-len(window) :], wide.dtype), counted, 1)
    rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(padding, counted, strict=True))
    totals /= _combined(np.add, _taps(ones, 0, window, stride, rest, dilation))
    return totals.astype(x.dtype, copy=False)
