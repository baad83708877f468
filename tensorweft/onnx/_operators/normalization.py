"""Normalization."""

from typing import Any

import tensorweft as tw
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import operator
from tensorweft.ops._shared.convert import cast


@operator("LayerNormalization", upcast=True, result_types="x - -")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, outputs: int = 1
) -> tuple[Tensor, ...]:
    shape = x.shape[axis:]
    if all(each is None or each.shape == shape for each in (scale, bias)):
        y = tw.nn.layer_norm(x, shape, scale, bias, epsilon)
    else:
        y = tw.nn.layer_norm(x, shape, eps=epsilon) * scale + (0 if bias is None else bias)
    if outputs < 2:
        return (y,)
    axes = tuple(range(-len(shape), 0))
    statistics = x.mean(axes, keepdims=True), tw.rsqrt(x.var(axes, keepdims=True) + epsilon)
    return y, *(cast(each, tw.float32) for each in statistics)


@operator("RMSNormalization SimplifiedLayerNormalization", upcast=True, result_types="scale", missing_outputs=(1,))
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    if scale.shape == x.shape[axis:]:
        return cast(tw.nn.rms_norm(x, scale.shape, scale, epsilon), scale.dtype)
    return cast(tw.nn.rms_norm(x, x.shape[axis:], eps=epsilon) * scale, scale.dtype)


@operator(
    "BatchNormalization", frozen="mean variance", upcast=True, result_types="x mean variance", missing_outputs=(3, 4)
)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    opset: int,
    declared_outputs: int,
) -> tuple[Tensor, ...]:
    training = bool(training_mode or (opset < 14 and declared_outputs > 1))
    channels = x.reshape(-1, scale.size) if x.ndim < 2 or scale.ndim > 1 else x
    center, spread = (None, None) if training else (mean.ravel(), variance.ravel())
    y = cast(tw.nn.batch_norm(channels, center, spread, scale.ravel(), bias.ravel(), training, eps=epsilon), x.dtype)
    if not training:
        return (y.reshape(x.shape),)
    axes = (0, *range(2, channels.ndim))
    changes = (mean, channels.mean(axes)), (variance, channels.var(axes))
    return y.reshape(x.shape), *(cast(old * momentum + new * (1 - momentum), old.dtype) for old, new in changes)


@operator("GroupNormalization InstanceNormalization", upcast=True)
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int = 0, epsilon: float = 1e-5) -> Tensor:
    # Opset 18 has a scale and a bias for each group, and not for each channel.
    scale, bias = (tw.repeat(each, x.shape[1] // len(each)) for each in (scale, bias))
    return tw.nn.group_norm(x, num_groups or x.shape[1], scale, bias, epsilon)


@operator("LRN", upcast=True)
def response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """The channels are flipped, because ONNX extends an even window forwards and PyTorch backwards."""
    return tw.nn.local_response_norm(x[:, ::-1], size, alpha, beta, bias)[:, ::-1]


@operator("LpNormalization", upcast=True)
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norms = tw.linalg.vector_norm(x, axis=axis, keepdims=True, ord=p)
    return x / tw.where(norms == 0, 1, norms)


@operator("MeanVarianceNormalization", upcast=True)
def standardized(x: Tensor, *, axes: Any = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    return (x - x.mean(axes or None, keepdims=True)) / (x.std(axes or None, keepdims=True) + epsilon)
