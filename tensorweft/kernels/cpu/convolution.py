import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Pairs, Shape, conv_shape, dilated
from tensorweft.kernel_names import Conv
from tensorweft.kernels._shared.convolution import Axis, axes_of, placement
from tensorweft.kernels.cpu._shared import Array, accumulator

_COPIED_AT_ONCE = 2**20


@register_kernel(Conv, "cpu")
def conv(x: Array, weight: Array, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int) -> Array:
    out = np.zeros(conv_shape(x.shape, weight.shape, stride, padding, dilation, spread), x.dtype)
    if out.size and weight.size:
        axes = axes_of(x.shape, weight.shape, stride, padding, dilation, spread)
        for phase in itertools.product(*(axis.each_phase() for axis in axes)):
            results, taps, plain = zip(*phase, strict=True)
            _convolve(out[:, :, *results], x, weight[:, :, *taps], plain, groups)
    return out


def _convolve(out: Array, x: Array, weight: Array, axes: Sequence[Axis], groups: int) -> None:
    """The windows are copied into matrices, a few images or rows at a time."""
    if len(axes) > 1 and axes[0].results == 1:  # the rows are then those of the next axis
        out, x, weight = (np.swapaxes(each, 2, 3) for each in (out, x, weight))
        axes = axes[1], axes[0], *axes[2:]
    shape, wide, window, spatial = out.shape, accumulator(x.dtype), weight.shape[2:], tuple(range(2, x.ndim))
    stride, dilation = tuple(axis.stride for axis in axes), tuple(axis.dilation for axis in axes)
    covered, sources, targets = placement(axes)
    padded: Any = np.zeros((*x.shape[:2], *covered), wide)
    padded[..., *targets] = x[:, :, *sources]
    steps: list[Any] = [slice(None, None, step) for step in (*stride, *dilation)]
    windows: Any = sliding_window_view(padded, dilated(window, dilation), spatial)[..., *steps]
    windows = np.moveaxis(windows, range(x.ndim, windows.ndim), spatial)
    filters = weight.astype(wide, copy=False).reshape(groups, len(weight) // groups, -1)
    rows = max(_COPIED_AT_ONCE // (x.shape[1] * math.prod(window + shape[3:])), 1)
    images = max(rows // shape[2], 1)
    for i in range(0, len(x), images):
        for row in range(0, shape[2], rows):
            block = windows[i : i + images, *[slice(None)] * (x.ndim - 1), row : row + rows]
            target = out[i : i + images, :, row : row + rows]
            target[...] = (filters @ block.reshape(len(block), groups, filters.shape[2], -1)).reshape(target.shape)
