"""Normalization. Statistics are computed in float32 or wider, and variances from deviations, so nothing cancels."""

import math
from typing import Any

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import promote, working_dtype
from tensorweft.engine.shapes import Axes, Shape, ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import LONGEST_ROW, LayerNorm, StopGradient
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.composite import composite
from tensorweft.ops._shared.convert import backend_of, cast, common_operands
from tensorweft.ops.activation import floating
from tensorweft.ops.dtypes import finfo
from tensorweft.ops.elementwise import maximum, rsqrt
from tensorweft.ops.linalg.norms import vector_norm
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.ops.pooling import avg_pool


@op
def layer_norm(
    x: TensorLike,
    normalized_shape: ShapeLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, over the last axes, which have `normalized_shape`.

    >>> tw.nn.layer_norm([[1.0, 3.0]], 2, eps=0).tolist()
    [[-1.0, 1.0]]
    """
    return _over_last_axes(x, normalized_shape, weight, bias, eps, centered=True)


@op
def rms_norm(
    x: TensorLike, normalized_shape: ShapeLike, weight: TensorLike | None = None, eps: float | None = None
) -> Tensor:
    """``x / sqrt(mean(x**2) + eps) * weight``, over the last axes. `eps` defaults to that of float32, or of float64.

    >>> tw.nn.rms_norm([2.0, -2.0], 2, [1.0, 3.0], eps=0).tolist()
    [1.0, -3.0]
    """
    return _over_last_axes(x, normalized_shape, weight, None, eps, centered=False)


@op
def group_norm(
    x: TensorLike, num_groups: int, weight: TensorLike | None = None, bias: TensorLike | None = None, eps: float = 1e-5
) -> Tensor:
    """`layer_norm` of each group of channels of `x` (batch, channels, ...), with a weight and a bias for each channel.

    With a group for each channel this is instance norm.

    >>> tw.nn.group_norm([[1.0, 3.0, 8.0, 4.0]], 2, eps=0).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    x, weight, bias = _per_channel(x, weight=weight, bias=bias)
    groups = check.whole_number(num_groups, "num_groups")
    if groups < 1 or x.shape[1] % groups:
        message = f"num_groups ({groups}) must divide the channels of x (shape {x.shape})."
        raise invalid(ValueError, f"{message} Put the channels on the second axis.")
    return _in_groups(x, weight, bias, eps=eps, groups=groups)


@composite
def _in_groups(x: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float, groups: int) -> Tensor:
    rows = reshaped(cast(x, working_dtype(x.dtype)), (len(x), groups, math.prod(x.shape[1:]) // groups))
    return cast(affine(reshaped(_rows(rows, None, None, eps, True), x.shape), weight, bias), x.dtype)


@op
def batch_norm(
    x: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, for each channel of `x` (batch, channels, ...).

    In `training` the statistics are the batch's, and the running ones, unless None, move toward them by `momentum`.
    That is a write to those tensors, also under `jit` and `grad`. Otherwise the running ones are used.

    >>> mean, variance = tw.zeros(1), tw.ones(1)
    >>> tw.nn.batch_norm([[1.0], [3.0]], mean, variance, training=True, momentum=0.5, eps=0).tolist()
    [[-1.0], [1.0]]
    >>> mean.tolist(), variance.tolist()
    ([1.0], [1.5])
    """
    running = {"running_mean": running_mean, "running_var": running_var}
    x, weight, bias, mean, variance = _per_channel(x, weight=weight, bias=bias, **running)
    if training:
        if (count := len(x) * math.prod(x.shape[2:])) == 1:
            message = f"training needs more than one value in each channel, but x has shape {x.shape}."
            raise invalid(ValueError, f"{message} Use a larger batch, or training=False.")
        for name, buffer in running.items():
            if buffer is not None and not (type(buffer) is Tensor and buffer.dtype.kind == "f"):
                message = f"training writes to {name}, which must be a float tensor or None, but is {brief(buffer)}."
                raise invalid(TypeError, f"{message} Convert it with tw.array, and keep that.")
        y, mean, variance = _by_batch_statistics(x, weight, bias, eps)
        if count:
            _move_toward(running_mean, mean, 1, momentum)
            _move_toward(running_var, variance, count / (count - 1), momentum)
        return y
    if mean is None or variance is None:
        raise invalid(ValueError, "running_mean and running_var must not be None. Pass both, or training=True.")
    return _by_given_statistics(x, mean, variance, weight, bias, eps)


@composite
def _by_batch_statistics(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> tuple[Tensor, ...]:
    """The result, the mean and the variance."""
    deviations, mean, variance = moments(x, (0, *range(2, x.ndim)), True)
    return cast(_scaled(deviations, variance, weight, bias, eps), x.dtype), mean, variance


@composite
def _by_given_statistics(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    wide = working_dtype(x.dtype)
    variance = cast(variance, promote([wide, variance.dtype]))
    return cast(_scaled(cast(x, wide) - mean, variance, weight, bias, eps), x.dtype)


def _scaled(deviations: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return affine(deviations, affine(rsqrt(variance + eps), weight, None), bias)


def _move_toward(buffer: Any, statistic: Tensor, correction: float, momentum: float) -> None:
    if buffer is not None:
        old, new = (ENGINE.run_kernel(StopGradient, {"x": each}, {}) for each in (buffer, statistic))
        views.replace(buffer, _blended(new, correction * momentum, old, 1 - momentum))


@composite
def _blended(new: Tensor, new_share: float, old: Tensor, old_share: float) -> Tensor:
    return cast(cast(old, new.dtype) * old_share + reshaped(new, old.shape) * new_share, old.dtype)


@op
def local_response_norm(x: TensorLike, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """``x / (k + alpha * mean(x**2)) ** beta``, with the mean over `size` neighbouring channels.

    `x` is (batch, channels, ...). Zeros lie beyond the channels, and an even window reaches further back.

    >>> tw.nn.local_response_norm([[3.0, 4.0]], 3, alpha=3, beta=0.5, k=231).tolist()
    [[0.1875, 0.25]]
    """
    (x,) = _per_channel(x)
    if check.whole_number(size, "size") < 1:
        raise invalid(ValueError, f"size must be at least 1, but got {size}. Count the channels of a window.")
    if not x.size:
        return floating(x)._snapshot()
    return _by_neighbours(x, alpha, k, size=size, beta=beta)


@composite
def _by_neighbours(x: Tensor, alpha: float, k: float, *, size: int, beta: float) -> Tensor:
    wide = reshaped(cast(x, working_dtype(x.dtype)), (len(x), x.shape[1], math.prod(x.shape[2:])))
    means = avg_pool(2, wide * wide, (size, 1), 1, ((size // 2, (size - 1) // 2), 0), 1, False, True)
    return cast(reshaped(wide * (means * alpha + k) ** -beta, x.shape), x.dtype)


@op
def normalize(x: TensorLike, p: float = 2.0, axis: Axes = 1, eps: float = 1e-12) -> Tensor:
    """`x` over its `p`-norm along `axis`, or over `eps` if that is larger.

    >>> tw.nn.normalize([[1.0, -3.0]], p=1).tolist()
    [[0.25, -0.75]]
    """
    x = floating(x)
    return _by_norm(x, eps, p=p, axes=check.axes(axis, x.ndim))


@composite
def _by_norm(x: Tensor, eps: float, *, p: float, axes: tuple[int, ...]) -> Tensor:
    wide = cast(x, working_dtype(x.dtype))
    return cast(wide / maximum(vector_norm(wide, axis=axes, keepdims=True, ord=p), eps), x.dtype)


def _operands(x: Any, shape_for: Any, /, **parameters: Any) -> list[Any]:
    """Convert `x` to the result's dtype, and the parameters to tensors.

    A float tensor parameter keeps its own dtype.
    """
    x = floating(x, backend=backend_of(parameters.values()))
    shape, converted = shape_for(x), []
    for name, each in parameters.items():
        if each is not None:
            if not (type(each) is Tensor and each.dtype.kind == "f"):
                each = floating(common_operands({"x": x, name: each})[name], name)
            if each.shape != shape:
                message = f"{name} must have shape {shape}, for x of shape {x.shape}, but has {each.shape}."
                raise invalid(ValueError, f"{message} Reshape it.")
        converted.append(each)
    return [cast(x, promote(each.dtype for each in (x, *converted[:2]) if each is not None)), *converted]


def _per_channel(x: Any, /, **parameters: Any) -> list[Any]:
    def channels(x: Tensor) -> Shape:
        check.rank(x=x, at_least=2)
        return x.shape[1:2]

    x, *vectors = _operands(x, channels, **parameters)
    return [x, *(each if each is None else reshaped(each, (len(each), *[1] * (x.ndim - 2))) for each in vectors)]


def _over_last_axes(x: Any, normalized_shape: Any, weight: Any, bias: Any, eps: Any, *, centered: bool) -> Tensor:
    shape = check.shape(normalized_shape)

    def last_axes(x: Tensor) -> Shape:
        if not shape or x.shape[-len(shape) :] != shape:
            message = f"normalized_shape {shape} must be the last one or more axes of x (shape {x.shape})."
            raise invalid(ValueError, f"{message} Pass x.shape[-1] for the last alone.")
        return shape

    x, *vectors = _operands(x, last_axes, weight=weight, bias=bias)
    row = (math.prod(shape),)
    weight, bias = (each if each is None else reshaped(each, row) for each in vectors)
    eps = finfo(working_dtype(x.dtype)).eps if eps is None else eps
    return reshaped(_rows(reshaped(x, x.shape[: -len(shape)] + row), weight, bias, eps, centered), x.shape)


def _rows(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: Any, centered: bool) -> Tensor:
    if isinstance(eps, Tensor) or x.shape[-1] > LONGEST_ROW:
        return by_reductions(x, weight, bias, eps, centered)
    inputs = {"x": x, "weight": weight, "bias": bias}
    return ENGINE.run_kernel(LayerNorm, inputs, {"eps": check.real_number(eps, "eps"), "centered": centered})


def by_reductions(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, centered: bool) -> Tensor:
    return _by_row_statistics(x, weight, bias, eps, centered=centered)


@composite
def _by_row_statistics(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, *, centered: bool) -> Tensor:
    deviations, _, variance = moments(x, (-1,), centered)
    return cast(affine(deviations * rsqrt(variance + eps), weight, bias), x.dtype)


def moments(x: Tensor, axes: tuple[int, ...], centered: bool) -> tuple[Tensor, Any, Tensor]:
    """The deviations from the mean, the mean (None unless `centered`), and the variance."""
    x, count = cast(x, working_dtype(x.dtype)), max(math.prod(x.shape[axis] for axis in axes), 1)
    mean = x.sum(axes, keepdims=True) / count if centered else None
    deviations = x if mean is None else x - mean
    return deviations, mean, (deviations * deviations).sum(axes, keepdims=True) / count


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias
