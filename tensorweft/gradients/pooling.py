"""Gradients of pooling."""

import math
from typing import Any

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.shapes import Pairs, Shape, dilated
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import AvgPool, MaxPool, ScatterAdd
from tensorweft.ops._shared.convert import cast
from tensorweft.ops._shared.window_gather import counted_bounds, indices, sliding_taps, summed, window_sizes
from tensorweft.ops.elementwise import maximum, where
from tensorweft.ops.manipulation.reshaping import broadcast_to, reshaped


@register_vjp(MaxPool)
def max_pool(y: Tensor, needed: Needed, /, x: Tensor, positions: bool, **geometry: Any) -> Pullbacks:
    rank = len(geometry["window"])
    outer, size = x.shape[:-rank], math.prod(x.shape[-rank:])

    def of_x(dy: Tensor) -> Tensor:
        found = ENGINE.run_kernel(MaxPool, {"x": x}, {**geometry, "positions": True})
        planes = reshaped(indices(math.prod(outer), x), (*outer, *[1] * rank))
        inputs = {"updates": dy.ravel(), "indices": where(found < size, planes * size + found, x.size).ravel()}
        return reshaped(ENGINE.run_kernel(ScatterAdd, inputs, {"axis": 0, "size": x.size}), x.shape)

    return {} if positions else {"x": of_x}


@register_vjp(AvgPool)
def avg_pool(
    y: Tensor,
    needed: Needed,
    /,
    x: Tensor,
    window: Shape,
    stride: Shape,
    padding: Pairs,
    dilation: Shape,
    counted: Pairs,
) -> Pullbacks:
    """Each element sums the cotangents of the few windows that it lies in, so nothing is scattered."""
    shape = x.shape

    def of_x(dy: Tensor) -> Tensor:
        like_x = broadcast_to(indices(1, dy), shape)
        sizes = window_sizes(sliding_taps(like_x, window, stride, padding, dilation), counted_bounds(shape, counted))
        covering = []
        axes = zip(shape[-len(window) :], dilated(window, dilation), stride, padding, dilation, strict=True)
        for length, span, step, (before, _), gap in axes:
            at = indices(length, dy)[:, None] + before
            windows = at // step - indices(-(-span // step), dy)
            within = at - windows * step
            covering.append(where((within < span) & (within % gap == 0), windows, -1))
        return summed(cast(dy, working_dtype(dy.dtype)) / maximum(sizes, 1), covering)

    return {"x": of_x}
