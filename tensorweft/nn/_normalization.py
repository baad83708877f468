"""Normalizations as layers."""

from typing import Any, ClassVar

from tensorweft.engine import dtypes
from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DTypeLike
from tensorweft.engine.errors import invalid
from tensorweft.engine.promotion import inexact
from tensorweft.engine.shapes import ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.nn._module import Module
from tensorweft.nn._parameters import checked_divisor, initializing
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast_host_floats, shape_of
from tensorweft.ops.creation.basic import ones, zeros
from tensorweft.ops.normalization import batch_norm, group_norm, layer_norm, rms_norm


class LayerNorm(Module):
    """`layer_norm`, with a learned weight and bias if `elementwise_affine`.

    >>> tw.nn.LayerNorm(2, eps=0)([1.0, 3.0]).tolist()
    [-1.0, 1.0]
    """

    normalized_shape: tuple[int, ...]
    eps: float
    weight: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            self.normalized_shape, self.eps = check.shape(normalized_shape), eps
            self.weight = make.full(self.normalized_shape, 1) if elementwise_affine else None
            self.bias = make.full(self.normalized_shape, 0) if elementwise_affine and bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return layer_norm(
            cast_host_floats(x, "x", self.weight), self.normalized_shape, self.weight, self.bias, self.eps
        )


class RMSNorm(Module):
    """`rms_norm`, with a learned weight if `elementwise_affine`.

    >>> tw.nn.RMSNorm(2, eps=0)([2.0, -2.0]).tolist()
    [1.0, -1.0]
    """

    normalized_shape: tuple[int, ...]
    eps: float | None
    weight: Tensor | None

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            self.normalized_shape, self.eps = check.shape(normalized_shape), eps
            self.weight = make.full(self.normalized_shape, 1) if elementwise_affine else None

    def forward(self, x: TensorLike) -> Tensor:
        return rms_norm(cast_host_floats(x, "x", self.weight), self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """`group_norm`, with a learned weight and bias if `affine`.

    >>> tw.nn.GroupNorm(2, 4, eps=0)([[1.0, 3.0, 8.0, 4.0]]).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    num_groups: int
    num_channels: int
    eps: float
    weight: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            self.num_channels, self.eps = check.length(num_channels, "num_channels"), eps
            self.num_groups = checked_divisor(num_groups, "num_groups", num_channels=num_channels)
            self.weight, self.bias = (make.full((num_channels,), start) if affine else None for start in (1, 0))

    def forward(self, x: TensorLike) -> Tensor:
        return group_norm(cast_host_floats(x, "x", self.weight), self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(Module):
    num_features: int
    eps: float
    momentum: float | None
    weight: Tensor | None
    bias: Tensor | None

    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    num_batches_tracked: Tensor | None = None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            self.num_features, self.eps, self.momentum = check.length(num_features, "num_features"), eps, momentum
            self.weight, self.bias = (make.full((num_features,), start) if affine else None for start in (1, 0))
            if track_running_stats:
                self.register_buffer("running_mean", zeros(num_features, dtype, device=device))
                self.register_buffer("running_var", ones(num_features, dtype, device=device))
                self.register_buffer("num_batches_tracked", zeros((), dtypes.int64, device=device))

    def forward(self, x: TensorLike) -> Tensor:
        if len(shape := shape_of(x)) not in self._ranks or shape[1] != self.num_features:
            message = f"x must have {' or '.join(map(str, self._ranks))} axes and {self.num_features} channels"
            remedy = "Put the batch first, and the channels second."
            raise invalid(ValueError, f"{message}, but has shape {shape}. {remedy}", type(self).__name__)
        count, training = self.num_batches_tracked, self.training or self.running_mean is None
        momentum: Any = self.momentum
        if training and count is not None and momentum is None:
            momentum = 1 / (count + 1).astype(inexact(count.dtype))
        x = cast_host_floats(x, "x", self.running_mean if self.weight is None else self.weight)
        y = batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, training, momentum, self.eps)
        if training and count is not None:
            count += 1
        return y


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of (batch, channels, height, width). In training each call updates the running statistics.

    With ``momentum=None`` they are cumulative averages over the batches.

    >>> norm = tw.nn.BatchNorm2d(1, momentum=0.5)
    >>> _ = norm([[[[1.0, 3.0]]]])
    >>> norm.running_mean.tolist()
    [1.0]
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d` for (batch, channels, depth, height, width)."""

    _ranks = (5,)
