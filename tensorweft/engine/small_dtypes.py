"""Element types of 8 bits or fewer, which files have but tensors do not. They are read into wider dtypes, exactly."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType


class SmallDType(NamedTuple):
    name: str
    holder: DType
    """The dtype that it is read into."""
    bits: int
    largest: float
    mantissa: int = 0
    bias: int = 0

    def decode(self, data: NDArray[np.uint8], count: int, stride: int | None = None) -> NDArray[Any]:
        """`count` elements, which start every `stride` bits from the lowest. By default they are packed."""
        stride = stride or self.bits
        if 8 % stride:
            data = np.unpackbits(data, count=count * stride, bitorder="little").reshape(count, stride)
            data = np.packbits(data, 1, bitorder="little")
        elif stride < 8:
            data = data[:, None] >> np.arange(0, 8, stride, dtype=np.uint8)
        table = np.resize(self._values().astype(self.holder._stored), 256)  # repeated, so higher bits do not count
        values: NDArray[Any] = table[data.ravel()[:count]]
        return values

    def _values(self) -> NDArray[Any]:
        """The value of each bit pattern."""
        name, holder, bits, largest, mantissa, bias = self
        patterns = np.arange(2**bits)
        if holder.kind != "f":
            return np.where(patterns > largest, patterns - 2**bits, patterns)
        if self is E8M0:
            return np.append(2.0 ** (patterns[:-1] - 127), np.nan)
        exponents, fractions = divmod(patterns[: 2 ** (bits - 1)], 2**mantissa)
        sizes = (fractions / 2**mantissa + (exponents > 0)) * 2.0 ** (np.maximum(exponents, 1) - bias)
        sizes = np.where(sizes <= largest, sizes, np.where((self is E5M2) & (fractions == 0), np.inf, np.nan))
        return np.concatenate([sizes, [np.nan if name.endswith("uz") else -0.0], -sizes[1:]])


E4M3 = SmallDType("float8_e4m3fn", dtypes.float16, 8, 448, 3, 7)
E4M3_UZ = SmallDType("float8_e4m3fnuz", dtypes.float16, 8, 240, 3, 8)
E5M2 = SmallDType("float8_e5m2", dtypes.float16, 8, 57344, 2, 15)
E5M2_UZ = SmallDType("float8_e5m2fnuz", dtypes.float16, 8, 57344, 2, 16)
E8M0 = SmallDType("float8_e8m0fnu", dtypes.float32, 8, 2.0**127)
E2M3 = SmallDType("float6_e2m3fn", dtypes.float16, 6, 7.5, 3, 1)
E3M2 = SmallDType("float6_e3m2fn", dtypes.float16, 6, 28, 2, 3)
E2M1 = SmallDType("float4_e2m1fn", dtypes.float16, 4, 6, 1, 1)
UINT4 = SmallDType("uint4", dtypes.uint8, 4, 15)
INT4 = SmallDType("int4", dtypes.int8, 4, 7)
UINT2 = SmallDType("uint2", dtypes.uint8, 2, 3)
INT2 = SmallDType("int2", dtypes.int8, 2, 1)
