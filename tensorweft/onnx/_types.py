"""ONNX's element types. Those of under 16 bits that tensors lack are held, with their exact values, in wider ones."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tensorweft as tw
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.convert import cast

STRING, E5M2, E8M0 = 8, 19, 24


class Narrow(NamedTuple):
    name: str
    holder: DType
    bits: int
    largest: float
    mantissa: int = 0
    bias: int = 0


NARROW = {
    17: Narrow("float8_e4m3fn", tw.float16, 8, 448, 3, 7),
    18: Narrow("float8_e4m3fnuz", tw.float16, 8, 240, 3, 8),
    E5M2: Narrow("float8_e5m2", tw.float16, 8, 57344, 2, 15),
    20: Narrow("float8_e5m2fnuz", tw.float16, 8, 57344, 2, 16),
    21: Narrow("uint4", tw.uint8, 4, 15),
    22: Narrow("int4", tw.int8, 4, 7),
    23: Narrow("float4_e2m1fn", tw.float16, 4, 6, 1, 1),
    E8M0: Narrow("float8_e8m0fnu", tw.float32, 8, 2.0**127),
    25: Narrow("uint2", tw.uint8, 2, 3),
    26: Narrow("int2", tw.int8, 2, 1),
    27: Narrow("float6_e2m3fn", tw.float16, 6, 7.5, 3, 1),
    28: Narrow("float6_e3m2fn", tw.float16, 6, 28, 2, 3),
}
_BEFORE_STRING = tw.float32, tw.uint8, tw.int8, tw.uint16, tw.int16, tw.int32, tw.int64
_AFTER_STRING = tw.bool, tw.float16, tw.float64, tw.uint32, tw.uint64, tw.complex64, tw.complex128, tw.bfloat16
DTYPES = dict([*enumerate(_BEFORE_STRING, 1), *enumerate(_AFTER_STRING, STRING + 1)])
DTYPES |= {code: narrow.holder for code, narrow in NARROW.items()}


def dtype_of(code: int) -> DType:
    """After `set_narrowing`, double means float32. Integers keep their bits, which shapes and slices need."""
    if code not in DTYPES:
        raise invalid(NotImplementedError, f"element type {code} is not supported. Use a numeric type.")
    return dtypes.imported(DTYPES[code]) if DTYPES[code].kind in "fc" else DTYPES[code]


def decoded(data: NDArray[np.uint8], code: int, count: int, stride: int) -> NDArray[Any]:
    """`count` elements of a narrow type, which start every `stride` bits."""
    narrow = NARROW[code]
    if 8 % stride:
        data = np.unpackbits(data, count=count * stride, bitorder="little").reshape(count, stride)
        data = np.packbits(data, 1, bitorder="little")
    else:
        data = data[:, None] >> np.arange(0, 8, stride, dtype=np.uint8)
    values: NDArray[Any] = _values(code).astype(narrow.holder._stored)[data.ravel()[:count] & 2**narrow.bits - 1]
    return values


def _values(code: int) -> NDArray[Any]:
    """Of each pattern of bits."""
    name, holder, bits, largest, mantissa, bias = NARROW[code]
    patterns = np.arange(2**bits)
    if holder.kind != "f":
        return np.where(patterns > largest, patterns - 2**bits, patterns)
    if code == E8M0:
        return np.append(2.0 ** (patterns[:-1] - 127), np.nan)
    exponents, fractions = divmod(patterns[: 2 ** (bits - 1)], 2**mantissa)
    sizes = (fractions / 2**mantissa + (exponents > 0)) * 2.0 ** (np.maximum(exponents, 1) - bias)
    sizes = np.where(sizes <= largest, sizes, np.where((code == E5M2) & (fractions == 0), np.inf, np.nan))
    return np.concatenate([sizes, [np.nan if name.endswith("uz") else -0.0], -sizes[1:]])


def converted(x: Tensor, code: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """As `Cast` does it."""
    if code not in NARROW:
        return cast(x, dtype_of(code))
    name, holder, bits, largest, mantissa, bias = NARROW[code]
    if holder.kind != "f":
        if x.dtype.kind == "f":  # out of range is undefined, and 0 in the reference
            x = tw.where((x < largest + 1) & (x > (-largest - 2 if holder.kind == "i" else -1)), x, 0)
        return cast(cast(x, tw.int32), holder) << 8 - bits >> 8 - bits
    x = cast(x, tw.float32)
    words = tw.view(x, tw.int32) & 0x7FFFFFFF
    if code == E8M0:
        exponents = words + {"up": 2**23 - 1, "nearest": 2**22, "down": 0}[round_mode] >> 23
        y = _power_of_two(tw.minimum(exponents, 254))
        least = tw.full((), 2**22, tw.int32, device=x.device).view(tw.float32)  # as bits, for it is subnormal
        y = tw.where((exponents == 0) | (words <= 2**22), least, y)
        return tw.where(tw.isnan(x) | (exponents > 254) & (not saturate), math.nan, y)
    step = tw.clip(words >> 23, 128 - bias, 160) - mantissa
    y = tw.rint(x * _power_of_two(254 - step)) * _power_of_two(step)
    if saturate or bits < 8:
        y = tw.clip(y, -largest, largest)
    else:
        y = tw.where(abs(y) > largest, y * math.inf if code == E5M2 else math.nan, y)
    if bits < 8:
        y = tw.where(tw.isnan(y), 0, y)
    return cast(tw.where(y == 0, 0, y) if name.endswith("uz") else y, holder)


def _power_of_two(biased: Tensor) -> Tensor:
    return tw.view(biased << 23, tw.float32)
