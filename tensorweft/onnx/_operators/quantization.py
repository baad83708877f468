"""Quantized tensors. Integer products are exact, and sum in 32 bits."""

from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._operators.convolution import convolve
from tensorweft.onnx._registry import along, operator, scalar, takes_attributes_of, widened
from tensorweft.onnx._types import DTYPES, SMALL_TYPES, converted, dtype_of
from tensorweft.ops._shared.convert import cast

ELEM_TYPES = {dtype: elem_type for elem_type, dtype in DTYPES.items() if elem_type not in SMALL_TYPES}


def _per_element(x: Tensor, like: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point, shaped to broadcast against `like`."""
    if x.size == 1:
        return x.reshape(())
    if not block_size:
        return along(x, axis, like.ndim)
    return tw.repeat(x, block_size, axis)[(slice(None),) * (axis % like.ndim) + (slice(like.shape[axis]),)]


def _centered(x: Tensor, zero: Tensor | None) -> Tensor:
    wide = tw.float32 if x.dtype.kind == "f" else tw.int32
    return cast(x, wide) if zero is None else cast(x, wide) - cast(zero, wide)


def _saturated(x: Tensor, zero: Tensor | None, elem_type: int = 0, saturate: int = 1) -> Tensor:
    elem_type = elem_type or ELEM_TYPES[tw.uint8 if zero is None else zero.dtype]
    dtype, x, offset = DTYPES[elem_type], widened(x), 0 if zero is None else cast(zero, tw.float32)
    if dtype.kind == "f":
        return converted(x + offset, elem_type, saturate)
    most = SMALL_TYPES[elem_type].largest if elem_type in SMALL_TYPES else tw.iinfo(dtype).max
    return cast(tw.clip(tw.rint(x) + offset, -most - 1 if dtype.kind == "i" else 0, most), dtype)


@operator("QuantizeLinear com.microsoft.QuantizeLinear", frozen="scale zero")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(precision) if precision else scale.dtype if scale.dtype.kind == "f" else tw.float32
    ratios = cast(x, dtype) / _per_element(cast(scale, dtype), x, axis, block_size)
    return _saturated(ratios, zero if zero is None else _per_element(zero, x, axis, block_size), output_dtype, saturate)


@operator("DequantizeLinear com.microsoft.DequantizeLinear", frozen="scale zero")
def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    steps = _centered(x, zero if zero is None else _per_element(zero, x, axis, block_size))
    y = cast(steps, tw.float32) * _per_element(scale, x, axis, block_size)
    return cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = tw.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, None)
    return _saturated(x / scale, zero), scale, zero


def _per_row(x: Tensor) -> Tensor:
    return x[:, None] if x.ndim == 1 and x.size > 1 else x


def _signed(x: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Bytes as int8, with the int32 zero point that keeps their meaning."""
    zero = zero if zero is None else cast(zero, tw.int32)
    if x.dtype is tw.int8:
        return x, zero
    return tw.view(x ^ 128, tw.int8), tw.full_like(x, -128, tw.int32, shape=()) if zero is None else zero - 128


def _byte_product(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """``(a - a_zero) @ (b - b_zero)``, multiplied out so that the matmul's operands stay int8."""
    y = a @ b
    if a_zero is not None:
        y = y - a_zero * b.sum(-2, tw.int32, keepdims=True)
    if b_zero is not None:
        y = y - b_zero * _centered(a, a_zero).sum(-1, tw.int32, keepdims=True)
    return y


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    a_zero = a_zero if a_zero is None else _per_row(a_zero)
    if a.device != "cpu" and all(x.ndim > 1 and x.dtype in (tw.int8, tw.uint8) for x in (a, b)):
        return _byte_product(*_signed(a, a_zero), *_signed(b, b_zero))
    a, b = _centered(a, a_zero), _centered(b, b_zero)
    if a.device == "cpu":  # BLAS multiplies only floats, and float64 is exact here
        return cast(cast(a, tw.float64) @ cast(b, tw.float64), a.dtype)
    return a @ b


@operator("QLinearMatMul", frozen="a_scale b_scale scale")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    *,
    output_dtype: int = 0,
) -> Tensor:
    factor = _per_row(widened(a_scale)) * b_scale / scale
    return _saturated(matmul_integer(a, b, a_zero, b_zero) * factor, zero, output_dtype)


@takes_attributes_of("Conv")
@operator("ConvInteger")
def conv_integer(x: Tensor, w: Tensor, x_zero: Any = None, w_zero: Tensor | None = None, **attributes: Any) -> Tensor:
    w = _centered(w, w_zero if w_zero is None else along(w_zero, 0, w.ndim))
    if x.device == "cpu":
        return cast(convolve(cast(_centered(x, x_zero), tw.float64), cast(w, tw.float64), **attributes), tw.int32)
    return convolve(_centered(x, x_zero), w, **attributes)


@takes_attributes_of("Conv")
@operator("QLinearConv", frozen="x_scale w_scale scale")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    sums = conv_integer(x, w, x_zero, w_zero, **attributes)
    sums = sums if bias is None else sums + along(bias, 1, x.ndim)
    return _saturated(sums * along(x_scale * w_scale / scale, 1, x.ndim), zero)


def _unpacked(x: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` numbers of each row of bytes, low bits first."""
    parts = x[..., None] >> tw.arange(0, 8, bits, dtype=tw.uint8, device=x.device) & 2**bits - 1
    return tw.reshape(parts, (*x.shape[:-1], x.shape[-1] * 8 // bits))[..., :count]


@operator("com.microsoft.MatMulNBits", frozen="scales zeros", upcast=True, keep_dtype="scales zeros")
def matmul_n_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> Tensor:
    """With 4 or 8 bits the product reads the weights as they are packed."""
    if bits not in (2, 4, 8):
        raise invalid(NotImplementedError, f"weights of {bits} bits are not supported. Quantize to 2, 4 or 8.")
    blocks = -(-K // block_size)
    packed, scales = packed.reshape(N, blocks, block_size * bits // 8), scales.reshape(N, blocks)
    zero: Any = 2 ** (bits - 1) if zeros is None else zeros.reshape(N, -1)
    zero = _unpacked(zero, bits, blocks) if zeros is not None and zeros.dtype.kind == "u" else zero
    offsets = widened(scales) * (128.0 * (bits == 8) - zero)
    if bits == 8:
        packed = tw.view(packed ^ 128, tw.int8)
    elif bits == 2 or groups is not None:
        packed = tw.view(_unpacked(packed, bits, block_size), tw.int8)
    if groups is not None:
        scales, offsets = (tw.take(widened(each), groups[:K], 1) for each in (scales, offsets))
        return tw.nn.linear(x, cast(packed.reshape(N, -1)[:, :K] * scales + offsets, x.dtype), bias)
    return tw.nn.linear(tw.pad(x, {-1: (0, -K % block_size)}), tw.nn.QuantizedWeight(packed, scales, offsets), bias)


@operator("com.microsoft.GatherBlockQuantized", frozen="scales")
def gather_blocks(
    x: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    narrow: bool = False,
) -> Tensor:
    axis, gather_axis = quantize_axis % x.ndim, gather_axis % x.ndim
    if axis == gather_axis:
        return tw.take(dequantize(x, scales, zeros, axis=axis, block_size=block_size), indices, axis)
    axis += (indices.ndim - 1) * (axis > gather_axis)
    x, scales = tw.take(x, indices, gather_axis), tw.take(scales, indices, gather_axis)
    zeros = zeros if zeros is None else tw.take(zeros, indices, gather_axis)
    if not narrow:  # bytes, which hold several elements
        x = _unpacked(x, bits, x.shape[-1] * 8 // bits)
        zeros = (
            tw.full_like(x, 2 ** (bits - 1), shape=()) if zeros is None else _unpacked(zeros, bits, scales.shape[-1])
        )
    return dequantize(x, scales, zeros, axis=axis, block_size=block_size)


@operator("com.microsoft.MatMulIntegerToFloat", frozen="a_scale b_scale")
def matmul_to_float(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, a_zero: Any = None, b_zero: Any = None, bias: Any = None
) -> Tensor:
    y = matmul_integer(a, b, a_zero, b_zero) * (widened(a_scale) * b_scale)
    return cast(y if bias is None else y + bias, a_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul", frozen="b_scale")
def dynamic_matmul(x: Tensor, b: Tensor, b_scale: Tensor, b_zero: Any = None, bias: Any = None) -> Tensor:
    a, a_scale, a_zero = quantize_dynamically(x)
    return matmul_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator("com.microsoft.QGemm", frozen="a_scale b_scale scale")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    y = (sums if bias is None else sums + bias) * (alpha * a_scale * b_scale)
    return y if scale is None else quantize(y, scale, zero)


def _regrouped(x: Tensor, axis: int, given: tuple[int, int], wanted: tuple[int, int], count: int) -> Tensor:
    """Repack groups of digits from the (radix, group size) `given` to `wanted`, with the same bits. Keep `count`."""
    (radix, size), (new_radix, new_size) = given, wanted
    width, new_width = (radix**size - 1).bit_length(), (new_radix**new_size - 1).bit_length()

    def powers(base: int, length: int) -> Tensor:
        return tw.asarray(base ** np.arange(length, dtype=np.int64), tw.int64, device=x.device)

    def numbers(digits: Tensor, base: int, length: int) -> Tensor:
        digits = tw.pad(digits, {-1: (0, -digits.shape[-1] % length)})
        return (digits.reshape(*digits.shape[:-1], digits.shape[-1] // length, length) * powers(base, length)).sum(-1)

    def digits(numbers: Tensor, base: int, length: int) -> Tensor:
        return (numbers[..., None] // powers(base, length) % base).reshape(
            *numbers.shape[:-1], numbers.shape[-1] * length
        )

    bits = digits(numbers(cast(tw.moveaxis(x, axis, -1), tw.int64), radix, size), 2, width)
    return tw.moveaxis(digits(numbers(bits, 2, new_width), new_radix, new_size)[..., :count], -1, axis)


@operator("Pack")
def pack(
    x: Tensor, *, bits: int = 0, radix: int = 0, group_size: int = 1, axis: int = -1, output_type: int = 2
) -> Tensor:
    dtype = dtype_of(output_type)
    return cast(_regrouped(x, axis, (radix or 2**bits, group_size), (256**dtype.itemsize, 1), 2**31 - 1), dtype)


@operator("Unpack", static="count")
def unpack(x: Tensor, count: Any, *, bits: int = 0, radix: int = 0, group_size: int = 1, axis: int = -1) -> Tensor:
    return cast(_regrouped(x, axis, (256**x.itemsize, 1), (radix or 2**bits, group_size), scalar(count)), tw.uint8)
