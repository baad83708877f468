"""ONNX's element types. Those of under 16 bits that tensors lack are held, with their exact values, in wider ones."""

import math

import tensorweft as tw
from tensorweft.engine import dtypes, small_dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast

STRING, E5M2, E8M0 = 8, 19, 24

NARROW = {
    17: small_dtypes.E4M3,
    18: small_dtypes.E4M3_UZ,
    E5M2: small_dtypes.E5M2,
    20: small_dtypes.E5M2_UZ,
    21: small_dtypes.UINT4,
    22: small_dtypes.INT4,
    23: small_dtypes.E2M1,
    E8M0: small_dtypes.E8M0,
    25: small_dtypes.UINT2,
    26: small_dtypes.INT2,
    27: small_dtypes.E2M3,
    28: small_dtypes.E3M2,
}
_BEFORE_STRING = tw.float32, tw.uint8, tw.int8, tw.uint16, tw.int16, tw.int32, tw.int64
_AFTER_STRING = tw.bool, tw.float16, tw.float64, tw.uint32, tw.uint64, tw.complex64, tw.complex128, tw.bfloat16
DTYPES = dict([*enumerate(_BEFORE_STRING, 1), *enumerate(_AFTER_STRING, STRING + 1)])
DTYPES |= {code: each.holder for code, each in NARROW.items()}


def dtype_of(code: int) -> DType:
    """After `set_narrowing`, double means float32. Integers keep their bits, which shapes and slices need."""
    if code not in DTYPES:
        raise invalid(NotImplementedError, f"element type {code} is not supported. Use a numeric type.")
    return dtypes.imported(DTYPES[code]) if DTYPES[code].kind in "fc" else DTYPES[code]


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
