"""ONNX's element types. Those of under 16 bits that tensors lack are held in wider dtypes, with their exact values."""

import math

import tensorweft as tw
from tensorweft.engine import dtypes, small_dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast

STRING, E5M2, E8M0 = 8, 19, 24

SMALL_TYPES = {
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
DTYPES |= {elem_type: each.holder for elem_type, each in SMALL_TYPES.items()}


def dtype_of(elem_type: int) -> DType:
    """The dtype for an element type. `set_narrowing` narrows doubles, but not integers: shapes need their bits."""
    if elem_type not in DTYPES:
        raise invalid(NotImplementedError, f"element type {elem_type} is not supported. Use a numeric type.")
    return dtypes.imported(DTYPES[elem_type]) if DTYPES[elem_type].kind in "fc" else DTYPES[elem_type]


def converted(x: Tensor, elem_type: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Convert `x` to an element type as `Cast` does."""
    if elem_type not in SMALL_TYPES:
        return cast(x, dtype_of(elem_type))
    name, holder, bits, largest, mantissa, bias = SMALL_TYPES[elem_type]
    if holder.kind != "f":
        if x.dtype.kind == "f":  # out of range is undefined, and 0 in the reference
            x = tw.where((x < largest + 1) & (x > (-largest - 2 if holder.kind == "i" else -1)), x, 0)
        return cast(cast(x, tw.int32), holder) << 8 - bits >> 8 - bits
    x = cast(x, tw.float32)
    words = tw.view(x, tw.int32) & 0x7FFFFFFF
    if elem_type == E8M0:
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
        y = tw.where(abs(y) > largest, y * math.inf if elem_type == E5M2 else math.nan, y)
    if bits < 8:
        y = tw.where(tw.isnan(y), 0, y)
    return cast(tw.where(y == 0, 0, y) if name.endswith("uz") else y, holder)


def _power_of_two(biased: Tensor) -> Tensor:
    return tw.view(biased << 23, tw.float32)
