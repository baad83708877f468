"""Convolutions as layers."""

import math
from typing import ClassVar

from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DTypeLike
from tensorweft.engine.shapes import dilated
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.nn._module import Module
from tensorweft.nn._parameters import ParameterFactory, checked_divisor, initializing
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast_host_floats, convert_to_tensor
from tensorweft.ops._shared.window_geometry import Padding, PerAxis, paddings, per_axis
from tensorweft.ops.convolution import conv
from tensorweft.ops.manipulation.padding import pad

_PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _ConvNd(Module):
    in_channels: int
    out_channels: int
    groups: int
    kernel_size: tuple[int, ...]
    weight: Tensor
    bias: Tensor | None

    _rank: ClassVar[int]

    def _init_weights(
        self, make: ParameterFactory, inputs: int, outputs: int, size: PerAxis, groups: int, bias: bool
    ) -> None:
        self.in_channels = check.length(inputs, "in_channels")
        self.out_channels = check.length(outputs, "out_channels")
        self.kernel_size = per_axis(size, self._rank, "kernel_size")
        self.groups = checked_divisor(groups, "groups", in_channels=inputs, out_channels=outputs)
        first, second = (outputs, inputs) if isinstance(self, _Conv) else (inputs, outputs)
        shape = first, second // groups, *self.kernel_size
        self.weight = make.uniform(shape, math.prod(shape[1:]))
        self.bias = make.uniform((outputs,), math.prod(shape[1:])) if bias else None


class _Conv(_ConvNd):
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Padding
    padding_mode: str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            check.one_of(padding_mode, _PADDING_MODES, "padding_mode")
            self._init_weights(make, in_channels, out_channels, kernel_size, groups, bias)
            self.stride = per_axis(stride, self._rank, "stride")
            self.dilation = per_axis(dilation, self._rank, "dilation")
            self.padding, self.padding_mode = padding, padding_mode

    def forward(self, x: TensorLike) -> Tensor:
        x, rank, padding = cast_host_floats(x, "x", self.weight), self._rank, self.padding
        if self.padding_mode != "zeros":
            x = convert_to_tensor(x, "x", backend=self.weight.device)
            if x.ndim > rank:
                sides = paddings(padding, x.shape[-rank:], dilated(self.kernel_size, self.dilation), self.stride)
                x, padding = pad(x, [*[(0, 0)] * (x.ndim - rank), *sides], _PADDING_MODES[self.padding_mode]), 0
        function = (conv.conv1d, conv.conv2d, conv.conv3d)[rank - 1]
        return function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_ConvNd):
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Padding
    output_padding: PerAxis

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        *,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            self._init_weights(make, in_channels, out_channels, kernel_size, groups, bias)
            self.stride = per_axis(stride, self._rank, "stride")
            self.dilation = per_axis(dilation, self._rank, "dilation")
            self.padding, self.output_padding = padding, output_padding

    def forward(self, x: TensorLike) -> Tensor:
        functions = conv.conv_transpose1d, conv.conv_transpose2d, conv.conv_transpose3d
        options = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return functions[self._rank - 1](cast_host_floats(x, "x", self.weight), self.weight, self.bias, *options)


class Conv1d(_Conv):
    """`Conv2d` for (batch, channels, length)."""

    _rank = 1


class Conv2d(_Conv):
    """`conv2d` with learned filters. `padding_mode` is "zeros", "reflect", "replicate" or "circular".

    >>> tw.nn.Conv2d(3, 8, 3, stride=2, padding=1)(tw.ones((1, 3, 6, 6))).shape
    (1, 8, 3, 3)
    """

    _rank = 2


class Conv3d(_Conv):
    """`Conv2d` for (batch, channels, depth, height, width)."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """`ConvTranspose2d` for (batch, channels, length)."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d` with learned filters.

    >>> tw.nn.ConvTranspose2d(8, 3, 2, stride=2)(tw.ones((1, 8, 3, 3))).shape
    (1, 3, 6, 6)
    """

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`ConvTranspose2d` for (batch, channels, depth, height, width)."""

    _rank = 3
