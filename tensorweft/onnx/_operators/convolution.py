"""Convolution and pooling."""

import math
from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.errors import invalid
from tensorweft.engine.shapes import dilated
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._operators.manipulation import pad_pairs
from tensorweft.onnx._registry import Ints, along, operator, positions, takes_attributes_of, widened
from tensorweft.ops._shared.convert import cast
from tensorweft.ops._shared.window_geometry import paddings, per_axis
from tensorweft.ops.convolution.conv import convolution, convolved_transpose
from tensorweft.ops.linalg.norms import vector_norm
from tensorweft.ops.pooling import avg_pool, max_pool


def _window(
    lengths: Any, size: Any, strides: Any = None, dilations: Any = None, pads: Any = None, auto_pad: str = ""
) -> tuple[Any, Any, Any]:
    """The stride, the padding and the dilation for each axis, from the attributes."""
    strides, dilations = per_axis(strides or 1, len(size), "strides"), per_axis(dilations or 1, len(size), "dilations")
    if not auto_pad.startswith("SAME"):
        return strides, pad_pairs(pads) if pads and auto_pad != "VALID" else [(0, 0)] * len(size), dilations
    sides = paddings("same", lengths, dilated(size, dilations), strides)
    return strides, [pair[::-1] if auto_pad == "SAME_LOWER" else pair for pair in sides], dilations


@operator("Conv", upcast=True)
def convolve(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "",
) -> Tensor:
    return convolution(
        w.ndim - 2, x, w, bias, *_window(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad), group
    )


@takes_attributes_of("Conv")
@operator("ConvTranspose", upcast=True)
def convolve_transposed(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    auto_pad: str = "",
    output_padding: Any = None,
    output_shape: Any = None,
    **geometry: Any,
) -> Tensor:
    rank = w.ndim - 2
    if x.ndim != w.ndim or x.shape[1] != len(w) or len(w) % group:
        raise invalid(ValueError, f"the channels of x must be the first axis of the weights, in {group} groups.")
    strides, sides, dilations = _window(x.shape[2:], w.shape[2:], **geometry)
    whole = np.add(dilated(x.shape[2:], strides), dilated(w.shape[2:], dilations)) - 1 + (output_padding or 0)
    if output_shape or auto_pad.startswith("SAME"):
        excess = whole - (output_shape[-rank:] if output_shape else np.multiply(x.shape[2:], strides))
        before = np.maximum((excess + (auto_pad != "SAME_UPPER")) // 2, 0)
        sides = np.stack([before, excess - before], 1).tolist()
    lengths = tuple((whole - np.sum(sides, 1)).tolist())
    y = convolved_transpose(x, w, lengths, strides, tuple(map(tuple, sides)), dilations, (1,) * rank, group)
    return y if bias is None else y + along(bias, 1, y.ndim)


@operator("CausalConvWithState")
def causal_conv(
    x: Tensor, w: Tensor, bias: Any = None, past: Tensor | None = None, *, activation: str = "none", dilation: int = 1
) -> tuple[Tensor, Tensor]:
    whole = tw.pad(x, {2: ((w.shape[2] - 1) * dilation, 0)}) if past is None else tw.concatenate([past, x], 2)
    y = tw.nn.conv1d(widened(whole), w, bias, dilation=dilation, groups=len(w)) if x.size else x
    return cast(y if activation == "none" else tw.nn.silu(y), x.dtype), whole[..., x.shape[2] :]


@takes_attributes_of("Conv")
@operator("MaxPool", selects=True)
def max_pooled(
    x: Tensor, *, kernel_shape: Ints, ceil_mode: int = 0, storage_order: int = 0, outputs: int, **geometry: Any
) -> Any:
    window = _window(x.shape[2:], kernel_shape, **geometry)
    result = max_pool(x.ndim - 2, x, kernel_shape, *window, bool(ceil_mode), outputs > 1)
    if outputs < 2:
        return result
    (y, at), area = result, math.prod(x.shape[2:])
    if storage_order:
        at = positions(area, x).reshape(x.shape[:1:-1]).T.ravel()[at]
    return y, cast(at, tw.int64) + positions(len(x) * x.shape[1], x).reshape(*x.shape[:2], *[1] * (x.ndim - 2)) * area


@takes_attributes_of("Conv")
@operator("AveragePool", upcast=True)
def averaged(
    x: Tensor, *, kernel_shape: Ints, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any
) -> Tensor:
    window = _window(x.shape[2:], kernel_shape, **geometry)
    return avg_pool(x.ndim - 2, x, kernel_shape, *window, bool(ceil_mode), bool(count_include_pad))


@takes_attributes_of("Conv")
@operator("LpPool", upcast=True)
def lp_pooled(x: Tensor, *, kernel_shape: Ints, ceil_mode: int = 0, p: float = 2, **geometry: Any) -> Tensor:
    window = _window(x.shape[2:], kernel_shape, **geometry)
    return avg_pool(x.ndim - 2, abs(x) ** p, kernel_shape, *window, bool(ceil_mode), True, 1) ** (1 / p)


operator("GlobalAveragePool", upcast=True)(lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True))
operator("GlobalMaxPool", selects=True)(lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True))
operator("GlobalLpPool", upcast=True)(
    lambda x, *, p=2: vector_norm(x, axis=tuple(range(2, x.ndim)), keepdims=True, ord=p)
)


@operator("MaxUnpool", static="shape", selects=True)
def unpooled(
    x: Tensor, at: Tensor, shape: Any = None, *, kernel_shape: Ints, strides: Any = None, pads: Any = None
) -> Tensor:
    strides, sides, _ = _window(x.shape[2:], kernel_shape, strides, None, pads)
    lengths = np.add(dilated(x.shape[2:], strides), kernel_shape) - 1 - np.sum(sides, 1)
    shape = shape or (*x.shape[:2], *lengths.tolist())
    return tw.zeros_like(x, shape=math.prod(shape)).at[at].set(x).reshape(shape)


@operator("Col2Im", static="lengths block", upcast=True)
def columns_to_image(
    x: Tensor, lengths: Ints, block: Ints, *, strides: Any = None, dilations: Any = None, pads: Any = None
) -> Tensor:
    strides, sides, dilations = _window(lengths, block, strides, dilations, pads)
    padded, rank = np.add(lengths, np.sum(sides, 1)), len(lengths)
    taps = np.indices(block).reshape(rank, -1).T * dilations
    starts = np.indices((padded - dilated(tuple(block), dilations)) // strides + 1).reshape(rank, -1).T * strides
    at = np.ravel_multi_index(tuple((starts[:, None] + taps).T), padded)
    x = x.reshape(len(x), x.shape[1] // len(taps), *at.shape)
    y = tw.zeros_like(x, shape=(*x.shape[:2], padded.prod())).at[..., at].add(x).reshape(*x.shape[:2], *padded)
    return y[(..., *(slice(before, before + length) for (before, _), length in zip(sides, lengths, strict=True)))]
