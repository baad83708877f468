"""onnxruntime's QLinear operators, each of which dequantizes, applies a float operator, and quantizes again."""

from collections.abc import Callable
from typing import Any

import tensorweft as tw
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._operators.convolution import averaged
from tensorweft.onnx._operators.manipulation import concatenated
from tensorweft.onnx._operators.quantization import ELEM_TYPES, dequantize, quantize, quantize_dynamically
from tensorweft.onnx._operators.recurrent import lstm_cell, lstm_with
from tensorweft.onnx._operators.reduction import along_axis
from tensorweft.onnx._registry import F, operator, takes_attributes_of


def _quantized(name: str) -> Callable[[F], F]:
    return operator(f"com.microsoft.QLinear{name}", frozen="x_scale a_scale b_scale scale triples")


def _requantized(x: Tensor, y: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """Quantize `y` to the type of `x`."""
    return quantize(y, scale, zero, output_dtype=ELEM_TYPES[x.dtype])


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(
        a: Tensor, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any = None
    ) -> Any:
        return _requantized(a, function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), scale, zero)

    return apply


_quantized("Add")(_binary(tw.add))
_quantized("Mul")(_binary(tw.multiply))


@_quantized("Sigmoid")
def sigmoid(x: Tensor, x_scale: Any, x_zero: Any, scale: Any, zero: Any = None) -> Tensor:
    return _requantized(x, tw.sigmoid(dequantize(x, x_scale, x_zero)), scale, zero)


@_quantized("LeakyRelu")
def leaky_relu(x: Tensor, x_scale: Any, x_zero: Any, scale: Any, zero: Any = None, *, alpha: float = 0.01) -> Tensor:
    return _requantized(x, tw.nn.leaky_relu(dequantize(x, x_scale, x_zero), alpha), scale, zero)


@_quantized("Softmax")
def softmax(x: Tensor, x_scale: Any, x_zero: Any, scale: Any, zero: Any, *, axis: int = -1, opset: int) -> Tensor:
    y = along_axis(tw.nn.softmax)(dequantize(x, x_scale, x_zero), axis=axis, opset=opset)
    return _requantized(x, y, scale, zero)


@_quantized("Concat")
def concatenate(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = [dequantize(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return quantize(concatenated(*parts, axis=axis), scale, zero)


@_quantized("Where")
def where(
    condition: Tensor, a: Tensor, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any
) -> Tensor:
    y = tw.where(condition, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _requantized(a, y, scale, zero)


@takes_attributes_of("AveragePool")
@_quantized("AveragePool")
def average(
    x: Tensor, x_scale: Any, x_zero: Any, scale: Any, zero: Any = None, *, channels_last: int = 0, **window: Any
) -> Tensor:
    axis = -1 if channels_last else 1
    y = averaged(tw.moveaxis(dequantize(x, x_scale, x_zero), axis, 1), **window)
    return _requantized(x, tw.moveaxis(y, 1, axis), scale, zero)


@_quantized("GlobalAveragePool")
def mean(x: Tensor, x_scale: Any, x_zero: Any, scale: Any, zero: Any, *, channels_last: int = 0) -> Tensor:
    axes = tuple(range(2 - channels_last, x.ndim - channels_last))
    return _requantized(x, dequantize(x, x_scale, x_zero).mean(axes, keepdims=True), scale, zero)


def _rounded(x: Tensor) -> Tensor:
    return dequantize(*quantize_dynamically(x))


def _rounding_cell(x: Tensor, state: list[Tensor], *rest: Any) -> list[Tensor]:
    return lstm_cell(x, [_rounded(state[0]), state[1]], *rest)


@takes_attributes_of("LSTM")
@operator("com.microsoft.DynamicQuantizeLSTM", frozen="w_scale r_scale")
def dynamic_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Any,
    lengths: Any,
    h: Any,
    c: Any,
    peepholes: Any,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def real(q: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        return tw.stack([dequantize(*direction) for direction in zip(q, scale, zero, strict=True)]).mT

    weights = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    return lstm_with(_rounding_cell)(_rounded(x), *weights, bias, lengths, h, c, peepholes, **attributes)
