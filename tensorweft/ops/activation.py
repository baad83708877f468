"""Activation functions, public as `tw.nn`."""

import math
from collections.abc import Callable
from typing import Any

from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.shapes import Axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import LogSoftmax, Relu, Softmax
from tensorweft.ops._shared import check
from tensorweft.ops._shared.composite import composite
from tensorweft.ops._shared.convert import cast, common_operands, convert_to_tensor
from tensorweft.ops.elementwise import abs, clip, erf, exp, expm1, log1p, logaddexp, sigmoid, tanh, where
from tensorweft.ops.manipulation.reshaping import part, reshaped

_GELU_SLOPE = math.sqrt(8 / math.pi)
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "silu",
    "softmax",
    "softplus",
    "softsign",
]


@op
def relu(x: TensorLike, /) -> Tensor:
    """``maximum(x, 0)``, with gradient 0 at 0.

    >>> tw.nn.relu([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """
    x = convert_to_tensor(x, "x")
    check.kind(x.dtype, "biuf", "real", "x")
    return ENGINE.run_kernel(Relu, {"x": x}, {})


@op
def softmax(x: TensorLike, /, axis: Axes | None = -1) -> Tensor:
    """``exp(x)``, scaled to sum to 1 along `axis`. Large inputs do not overflow.

    >>> tw.nn.softmax([1000.0, 1000.0]).tolist()
    [0.5, 0.5]
    """
    return _normalize(Softmax, x, axis)


@op
def log_softmax(x: TensorLike, /, axis: Axes | None = -1) -> Tensor:
    """``log(softmax(x))``, which stays finite where the softmax underflows.

    >>> tw.nn.log_softmax([0.0, -200.0]).tolist()
    [0.0, -200.0]
    """
    return _normalize(LogSoftmax, x, axis)


@op
def relu6(x: TensorLike, /) -> Tensor:
    """`x` kept between 0 and 6, with gradient 0 at both.

    >>> tw.nn.relu6([-1, 2, 9]).tolist()
    [0, 2, 6]
    """
    return hardtanh(x, 0, 6)


@op
def hardtanh(x: TensorLike, /, min_val: float = -1, max_val: float = 1) -> Tensor:
    """`x` kept between the bounds, with gradient 0 at both.

    >>> tw.nn.hardtanh([-3.0, 0.5]).tolist()
    [-1.0, 0.5]
    """
    x = convert_to_tensor(x, "x")
    check.kind(x.dtype, "biuf", "real", "x")
    return _between(*common_operands({"x": x, "min_val": min_val, "max_val": max_val}).values())


@op
def leaky_relu(x: TensorLike, /, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and ``negative_slope * x`` elsewhere.

    >>> tw.nn.leaky_relu([-2.0, 3.0], 0.25).tolist()
    [-0.5, 3.0]
    """
    return _widely(x, _leaky, negative_slope)


@op
def prelu(x: TensorLike, /, weight: TensorLike) -> Tensor:
    """`leaky_relu` with a slope for each channel of `x` (batch, channels, ...), or one for all.

    >>> tw.nn.prelu([[-2.0, -2.0]], [0.5, 2.0]).tolist()
    [[-1.0, -4.0]]
    """
    x, weight = (floating(each) for each in common_operands({"x": x, "weight": weight}).values())
    if weight.ndim > 1 or weight.size not in (1, *x.shape[1:2]):
        message = f"weight (shape {weight.shape}) must have one slope, or one for each channel of x (shape {x.shape})."
        raise invalid(ValueError, f"{message} Put the channels on the second axis.")
    return _widely(x, _leaky, reshaped(weight, () if weight.size == 1 else (weight.size, *[1] * (x.ndim - 2))))


@op
def elu(x: TensorLike, /, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere.

    >>> tw.nn.elu([-100.0, 2.0]).tolist()
    [-1.0, 2.0]
    """
    return _widely(x, lambda x, alpha: where(x > 0, x, expm1(_negative_part(x)) * alpha), alpha)


@op
def celu(x: TensorLike, /, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and ``alpha * (exp(x / alpha) - 1)`` elsewhere.

    >>> tw.nn.celu([-100.0, 1.0], 2.0).tolist()
    [-2.0, 1.0]
    """
    return _widely(x, lambda x, alpha: where(x > 0, x, expm1(_negative_part(x) / alpha) * alpha), alpha)


@op
def selu(x: TensorLike, /) -> Tensor:
    """`elu` with the alpha and the scale that keep a mean of 0 and a variance of 1.

    >>> tw.nn.selu([0.0]).tolist()
    [0.0]
    """
    return _widely(x, lambda x: elu(x, _SELU_ALPHA) * _SELU_SCALE)


@op
def gelu(x: TensorLike, /, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution's CDF at `x`. With ``approximate="tanh"`` it is GPT-2's formula.

    >>> tw.nn.gelu([0.0, 10.0]).tolist()
    [0.0, 10.0]
    """
    check.one_of(approximate, ("none", "tanh"), "approximate")
    if approximate == "none":
        return _widely(x, lambda x: x * (erf(x * math.sqrt(0.5)) * 0.5 + 0.5))

    def formula(x: Tensor) -> Tensor:
        near = clip(x, -20, 20)  # beyond, the sigmoid is 0 or 1, and the cube may overflow
        return x * sigmoid(near * (near * near * (0.044715 * _GELU_SLOPE) + _GELU_SLOPE))

    return _widely(x, formula)


@op
def silu(x: TensorLike, /) -> Tensor:
    """``x * sigmoid(x)``, also called swish.

    >>> tw.nn.silu([0.0, 100.0]).tolist()
    [0.0, 100.0]
    """
    return _widely(x, lambda x: x * sigmoid(x))


@op
def mish(x: TensorLike, /) -> Tensor:
    """``x * tanh(softplus(x))``.

    >>> tw.nn.mish([0.0, 100.0]).tolist()
    [0.0, 100.0]
    """
    return _widely(x, lambda x: x * tanh(_softplus(x)))


@op
def softplus(x: TensorLike, /, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """``log(1 + exp(beta * x)) / beta``, and `x` itself where ``beta * x`` is above `threshold`.

    >>> tw.nn.softplus([-1000.0, 1000.0]).tolist()
    [0.0, 1000.0]
    """

    def formula(x: Tensor, beta: float, threshold: float) -> Tensor:
        return where(x * beta > threshold, x, _softplus(x * beta) / beta)

    return _widely(x, formula, beta, threshold)


@op
def logsigmoid(x: TensorLike, /) -> Tensor:
    """``log(sigmoid(x))``, which stays finite where the sigmoid underflows.

    >>> tw.nn.logsigmoid([-1000.0]).tolist()
    [-1000.0]
    """
    return _widely(x, lambda x: -_softplus(-x))


@op
def softsign(x: TensorLike, /) -> Tensor:
    """``x / (1 + abs(x))``.

    >>> tw.nn.softsign([-1.0, 3.0]).tolist()
    [-0.5, 0.75]
    """
    return _widely(x, lambda x: x / (abs(x) + 1))


@op
def hardsigmoid(x: TensorLike, /) -> Tensor:
    """``relu6(x + 3) / 6``.

    >>> tw.nn.hardsigmoid([-4.0, 0.0, 4.0]).tolist()
    [0.0, 0.5, 1.0]
    """
    return _widely(x, lambda x: relu6(x + 3) / 6)


@op
def hardswish(x: TensorLike, /) -> Tensor:
    """``x * hardsigmoid(x)``.

    >>> tw.nn.hardswish([0.0, 4.0]).tolist()
    [0.0, 4.0]
    """
    return _widely(x, lambda x: x * hardsigmoid(x))


@op
def glu(x: TensorLike, /, axis: int = -1) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second.

    >>> tw.nn.glu([4.0, 0.0]).tolist()
    [2.0]
    """
    x = floating(x)
    axis = check.axis(axis, x.ndim)
    if x.shape[axis] % 2:
        raise invalid(ValueError, f"axis {axis} of x (shape {x.shape}) must have an even length. Choose another.")
    return _gated(x, axis=axis)


def floating(x: Any, name: str = "x", backend: Backend | None = None) -> Tensor:
    """Real numbers, as floats."""
    tensor = convert_to_tensor(x, name, backend=backend)
    check.kind(tensor.dtype, "biuf", "real", name)
    return cast(tensor, inexact(tensor.dtype))


def _widely(x: TensorLike, formula: Callable[..., Tensor], *others: Tensor | float) -> Tensor:
    """Apply `formula` in float32 or wider, so that a 16-bit result is rounded only once.

    It gets `x` and the `others`. To be compiled as a composite, it must close over nothing.
    """
    return _rounded_once(floating(x), *others, formula=formula)


@composite
def _rounded_once(x: Tensor, *others: Tensor | float, formula: Callable[..., Tensor]) -> Tensor:
    return cast(formula(cast(x, working_dtype(x.dtype)), *others), x.dtype)


@composite
def _between(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return where(x >= high, high, where(x <= low, low, x))


def _leaky(x: Tensor, slope: Tensor | float) -> Tensor:
    return where(x > 0, x, x * slope)


@composite
def _gated(x: Tensor, *, axis: int) -> Tensor:
    wide, half = cast(x, working_dtype(x.dtype)), x.shape[axis] // 2
    return cast(part(wide, axis, slice(half)) * sigmoid(part(wide, axis, slice(half, None))), x.dtype)


def _softplus(x: Tensor) -> Tensor:
    """``logaddexp(x, 0)``. That is one call of NumPy's, but elsewhere it is long, to cover cases that 0 rules out."""
    if x._value.backend._is_cpu:
        return logaddexp(x, 0)
    is_positive = x > 0
    return where(is_positive, x, 0) + log1p(exp(where(is_positive, -x, x)))


def _negative_part(x: Tensor) -> Tensor:
    """``min(x, 0)``, for the side of a `where` that positive `x` does not take.

    An overflow there would still give a NaN gradient.
    """
    return where(x > 0, 0, x)


def _normalize(name: str, x: TensorLike, axis: Axes | None) -> Tensor:
    x = floating(x)
    return ENGINE.run_kernel(name, {"x": x}, {"axes": check.axes(axis, x.ndim)})
