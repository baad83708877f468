"""Arithmetic, comparisons, activations and casts."""

import functools
from collections.abc import Callable
from typing import Any

import tensorweft as tw
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import HALVES
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import TensorOrArray, Upcast, array_dtype, as_type, choose, on_device, operator
from tensorweft.onnx._types import SMALL_TYPES, converted, dtype_of
from tensorweft.ops._shared.convert import cast


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.dtype.kind == "f" else (a - tw.fmod(a, b)) // b


_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Reciprocal Sigmoid"
_UNARY = {name: getattr(tw, name.lower()) for name in f"{_SAME_NAME} Sign Sin Sinh Sqrt Tan Tanh".split()} | {
    "BitwiseNot": tw.invert,
    "Neg": tw.negative,
    "Not": tw.logical_not,
    "Relu": tw.nn.relu,
    "Round": tw.rint,
}
_BINARY: dict[str, Any] = {
    "Add": tw.add,
    "And": tw.logical_and,
    "BitwiseAnd": tw.bitwise_and,
    "BitwiseOr": tw.bitwise_or,
    "BitwiseXor": tw.bitwise_xor,
    "Div": _divide,
    "Equal": tw.equal,
    "Greater": tw.greater,
    "GreaterOrEqual": tw.greater_equal,
    "Less": tw.less,
    "LessOrEqual": tw.less_equal,
    "Mul": tw.multiply,
    "Or": tw.logical_or,
    "Sub": tw.subtract,
    "Xor": tw.logical_xor,
}
ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Celu": lambda x, *, alpha=1.0: tw.nn.celu(x, alpha),
    "Elu": lambda x, *, alpha=1.0: tw.nn.elu(x, alpha),
    "Gelu": lambda x, *, approximate="none": tw.nn.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: tw.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: tw.nn.hardswish(x),
    "LeakyRelu": lambda x, *, alpha=0.01: tw.nn.leaky_relu(x, alpha),
    "Mish": lambda x: tw.nn.mish(x),
    "Selu": lambda x, *, alpha=1.6732632423543772, gamma=1.0507009873554805: gamma * tw.nn.elu(x, alpha),
    "Softplus": lambda x: tw.nn.softplus(x),
    "Softsign": lambda x: tw.nn.softsign(x),
    "Swish": lambda x, *, alpha=1.0: x * tw.sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, *, alpha=1.0: tw.where(x > alpha, x, 0),
}


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda a, b, *, axis=None, broadcast=0: function(a, aligned(b, a.ndim, axis))


def aligned(b: Any, rank: int, axis: int | None) -> Any:
    """Reshape `b` for broadcasting before opset 7, where it could start at an `axis` of the first operand."""
    return b if axis is None else b.reshape(*b.shape, *[1] * (rank - axis % rank - b.ndim))


for _name, _function in _UNARY.items():
    operator(_name, upcast=_name != "Sign")(_unary(_function))
for _name, _function in _BINARY.items():
    operator(_name, upcast=True)(_binary(_function))
for _name, _function in ACTIVATIONS.items():
    operator(_name, upcast=True)(_function)

operator("Max", upcast=True)(lambda *xs: functools.reduce(tw.maximum, xs))
operator("Min", upcast=True)(lambda *xs: functools.reduce(tw.minimum, xs))
operator("Sum", upcast=True)(lambda *xs: functools.reduce(tw.add, xs))
operator("Mean", upcast=True)(lambda *xs: functools.reduce(tw.add, xs) / len(xs))
operator("Mod", upcast=True)(lambda a, b, *, fmod=0: tw.fmod(a, b) if fmod else a % b)
operator("BitShift")(lambda a, b, *, direction: a << b if direction == "LEFT" else a >> b)
operator("Where", selects=True)(lambda condition, a, b: tw.where(condition, a, b))
operator("GeGLU", upcast=True)(lambda a, b, *, approximate="none": tw.nn.gelu(a, approximate=approximate) * b)
operator("SwiGLU", upcast=True)(lambda a, b, *, alpha=1.0: a * tw.sigmoid(alpha * a) * b)
operator("ai.onnx.ml.Binarizer", upcast=True)(lambda x, *, threshold=0.0: cast(x > threshold, x.dtype))
operator("BitCast")(lambda x, *, to: tw.view(x, dtype_of(to)))


@operator("PRelu", upcast=True)
def prelu(x: Tensor, slope: Tensor, *, opset: int) -> Tensor:
    return tw.where(x < 0, x * aligned(slope, x.ndim, 1 if opset < 7 and slope.ndim < x.ndim else None), x)


@operator("Shrink", upcast=True)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return cast(tw.where(x < -lambd, x + bias, tw.where(x > lambd, x - bias, 0)), x.dtype)


@operator("Clip", upcast=True)
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return tw.clip(x, *(each.reshape(()) if isinstance(each, Tensor) else each for each in (min, max)))


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return tw.isposinf(x) & bool(detect_positive) | tw.isneginf(x) & bool(detect_negative)


@operator("Cast", selects=True, result_types="-")
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor | Upcast:
    if to not in SMALL_TYPES and dtype_of(to) in HALVES and x.dtype not in HALVES:
        return Upcast(cast(x, tw.float32), dtype_of(to))
    return converted(x, to, saturate, round_mode)


@operator("CastLike", raw="x like", selects=True, keep_dtype="like", result_types="like")
def cast_like(
    x: TensorOrArray,
    like: TensorOrArray,
    *,
    output_dtype: int = 0,
    saturate: int = 1,
    round_mode: str = "up",
    backend: Backend,
) -> TensorOrArray:
    if output_dtype:
        return converted(on_device(x, backend), output_dtype, saturate, round_mode)
    return as_type(x, array_dtype(like))


def activation(name: str, *parameters: float | None) -> Callable[[Tensor], Tensor]:
    """The activation function that an attribute of another operator names."""
    others = {
        **{name: _UNARY[name] for name in ("Relu", "Sigmoid", "Tanh")},
        "Affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
        "ScaledTanh": lambda x, alpha=1.0, beta=1.0: alpha * tw.tanh(beta * x),
        "Clip": lambda x, alpha, beta: tw.clip(x, alpha, beta),
    }
    function = choose({key.lower(): each for key, each in (ACTIVATIONS | others).items()}, name.lower(), "activation")
    given = zip(("alpha", "beta"), parameters, strict=False)
    return functools.partial(function, **{key: each for key, each in given if each is not None})
