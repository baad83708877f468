"""Layers with no parameters. A function that has no layer here can go into a `Sequential` as it is."""

from collections.abc import Callable
from typing import Any, ClassVar

from tensorweft.engine.errors import prefixing_errors
from tensorweft.engine.shapes import Axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.nn._module import Module
from tensorweft.nn._parameters import checked_probability
from tensorweft.ops import activation, elementwise, pooling
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops._shared.window_geometry import Padding, PerAxis
from tensorweft.ops.encodings import dropout


class Dropout(Module):
    """`dropout` in training mode, and the identity otherwise.

    >>> tw.nn.Dropout(0.5).eval()([1.0, 2.0]).tolist()
    [1.0, 2.0]
    """

    p: float

    def __init__(self, p: float = 0.5) -> None:
        with prefixing_errors(type(self).__name__):
            self.p = checked_probability(p, "p")

    def forward(self, x: TensorLike) -> Tensor:
        return dropout(x, self.p, self.training)


class Identity(Module):
    """Returns its input. It takes the place of a layer that is left out."""

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, by default all but the batch.

    >>> tw.nn.Flatten()(tw.ones((2, 3, 4))).shape
    (2, 12)
    """

    start_dim: int
    end_dim: int

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: TensorLike) -> Tensor:
        return convert_to_tensor(x, "x", "Flatten").flatten(self.start_dim, self.end_dim)


class _Function(Module):
    """Calls its function with the attributes that `_options` names."""

    _function: ClassVar[Callable[..., Any]]
    _options: tuple[str, ...] = ()

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        if function:
            cls._function = function

    def _set_options(self, **options: Any) -> None:
        vars(self).update(options, _options=tuple(options))

    def forward(self, x: TensorLike) -> Any:
        return type(self)._function(x, **{name: getattr(self, name) for name in self._options})


class ReLU(_Function, function=activation.relu):
    """`relu` as a layer."""


class ReLU6(_Function, function=activation.relu6):
    """`relu6` as a layer."""


class SiLU(_Function, function=activation.silu):
    """`silu` as a layer."""


class Sigmoid(_Function, function=elementwise.sigmoid):
    """`sigmoid` as a layer."""


class Tanh(_Function, function=elementwise.tanh):
    """`tanh` as a layer."""


class LeakyReLU(_Function, function=activation.leaky_relu):
    """`leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self._set_options(negative_slope=negative_slope)


class ELU(_Function, function=activation.elu):
    """`elu` as a layer."""

    def __init__(self, alpha: float = 1.0) -> None:
        self._set_options(alpha=alpha)


class GELU(_Function, function=activation.gelu):
    """`gelu` as a layer."""

    def __init__(self, approximate: str = "none") -> None:
        self._set_options(approximate=approximate)


class Softmax(_Function, function=activation.softmax):
    """`softmax` as a layer."""

    def __init__(self, axis: Axes = -1) -> None:
        self._set_options(axis=axis)


class LogSoftmax(_Function, function=activation.log_softmax):
    """`log_softmax` as a layer."""

    def __init__(self, axis: Axes = -1) -> None:
        self._set_options(axis=axis)


class _MaxPool(_Function):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self._set_options(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            return_indices=return_indices,
            ceil_mode=ceil_mode,
        )


class _AvgPool(_Function):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._set_options(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            divisor_override=divisor_override,
        )


class _AdaptivePool(_Function):
    def __init__(self, output_size: pooling.Lengths) -> None:
        self._set_options(output_size=output_size)


class MaxPool1d(_MaxPool, function=pooling.max_pool1d):
    """`max_pool1d` as a layer."""


class MaxPool2d(_MaxPool, function=pooling.max_pool2d):
    """`max_pool2d` as a layer."""


class MaxPool3d(_MaxPool, function=pooling.max_pool3d):
    """`max_pool3d` as a layer."""


class AvgPool1d(_AvgPool, function=pooling.avg_pool1d):
    """`avg_pool1d` as a layer."""


class AvgPool2d(_AvgPool, function=pooling.avg_pool2d):
    """`avg_pool2d` as a layer."""


class AvgPool3d(_AvgPool, function=pooling.avg_pool3d):
    """`avg_pool3d` as a layer."""


class AdaptiveAvgPool1d(_AdaptivePool, function=pooling.adaptive_avg_pool1d):
    """`adaptive_avg_pool1d` as a layer."""


class AdaptiveAvgPool2d(_AdaptivePool, function=pooling.adaptive_avg_pool2d):
    """`adaptive_avg_pool2d` as a layer."""


class AdaptiveAvgPool3d(_AdaptivePool, function=pooling.adaptive_avg_pool3d):
    """`adaptive_avg_pool3d` as a layer."""
