"""Keys: unsigned integers that sort as the elements do."""

from collections.abc import Hashable
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.codegen.storage import as_bits, wgsl_type

DIGITS = 256
"""The values of a digit, which has eight bits. Workgroups that count digits have an invocation for each."""

KEYS = {
    **dict.fromkeys((dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64), "x"),
    dtypes.bool_: "min(x, 1u)",
    dtypes.int8: "x ^ 0x80u",
    dtypes.int16: "x ^ 0x8000u",
    dtypes.int32: "x ^ 0x80000000u",
    dtypes.int64: "x ^ vec2u(0u, 0x80000000u)",
    dtypes.float16: "float_key(x, 0x8000u, 0x7c00u)",
    dtypes.bfloat16: "float_key(x, 0x8000u, 0x7f80u)",
    dtypes.float32: "float_key(x, 0x80000000u, 0x7f800000u)",
    dtypes.complex64: "complex_key(x)",
}
"""For each dtype, the WGSL that turns an element's bits `x` into an unsigned integer that sorts as the element does."""


class Order(NamedTuple):
    key: str
    """The WGSL for the key of a record `x`: the bits of an element, or its key and its position."""
    bits: int
    """How many of the key's bits count."""
    descending: bool

    @staticmethod
    def of(dtype: DType, descending: bool = False) -> "Order":
        return Order(KEYS[dtype], 1 if dtype.kind == "b" else 8 * dtype.itemsize, descending)

    @property
    def digits(self) -> int:
        return (self.bits + 7) // 8

    @property
    def flip(self) -> int:
        """The bits to invert in each word of a key, so that ascending keys give this order."""
        return (1 << min(self.bits, 32)) - 1 if self.descending else 0

    def parameters(self, record: DType) -> dict[str, Hashable]:
        """Those of keys.wgsl."""
        return {"type": wgsl_type(as_bits(record)), "key": self.key, "wide": self.bits > 32}
