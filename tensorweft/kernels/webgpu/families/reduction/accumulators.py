"""The arithmetic of reductions and scans: how partial results are kept, and the parameters of `accumulator.wgsl`."""

from collections.abc import Hashable
from typing import NamedTuple

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS, by_type, conversion
from tensorweft.kernels.webgpu.codegen.storage import wgsl_type

_IDENTITIES = {
    names.Add: by_type(
        {"bool": "false", ("f32", "i32", "u32"): "0", ("int64", "uint64"): "vec2u()", "complex64": "vec2f()"}
    ),
    names.Multiply: by_type(
        {
            "bool": "true",
            ("f32", "i32", "u32"): "1",
            ("int64", "uint64"): "vec2u(1u, 0u)",
            "complex64": "vec2f(1.0, 0.0)",
        }
    ),
    names.Maximum: {
        "bool": "false",
        "f32": "-infinity()",
        "complex64": "vec2f(-infinity())",
        "i32": "lowest_i32()",
        "u32": "0",
        "int64": "vec2u(0u, 0x80000000u)",
        "uint64": "vec2u()",
    },
    names.Minimum: {
        "bool": "true",
        "f32": "infinity()",
        "complex64": "vec2f(infinity())",
        "i32": "2147483647",
        "u32": "0xffffffff",
        "int64": "vec2u(0xffffffffu, 0x7fffffffu)",
        "uint64": "vec2u(0xffffffffu)",
    },
}


class Accumulator(NamedTuple):
    """What a reduction keeps as it goes."""

    combiner: str
    """The elementwise kernel that combines two values: Add, Multiply, Maximum or Minimum."""
    dtype: DType
    """The dtype of the final result."""

    @property
    def scaled(self) -> bool:
        """Whether partial results are the scaled floats of `library/scaled.wgsl`."""
        return self.combiner == names.Multiply and self.dtype.kind == "f"

    @property
    def partial(self) -> DType:
        """The dtype that holds partial results. Integers may as well wrap around early."""
        if self.scaled:
            return dtypes.complex64  # as a pair of floats
        return dtypes.float32 if self.combiner == names.Add and self.dtype.kind == "f" else self.dtype

    def parameters(self, x: DType, *, with_position: bool = False, compensates: bool = False) -> dict[str, Hashable]:
        """The parameters of accumulator.wgsl for elements of dtype `x`, which may be partial results.

        `with_position` also tracks where the extreme is. `compensates` asks for compensated summation, if this is a sum
        of floats.
        """
        value_type, x_type = wgsl_type(self.partial), wgsl_type(x)
        compensated = compensates and self.combiner == names.Add and self.dtype.kind in "fc"
        parameters: dict[str, Hashable] = {
            "type": value_type,
            "x_type": x_type,
            "conversion": conversion(x_type, value_type),
            "identity": _IDENTITIES[self.combiner][value_type],
            "combination": EXPRESSIONS[self.combiner][value_type],
            "with_position": with_position,
            "compensated": compensated,
            "plain": not with_position and not compensated,
            "components": (".x", ".y") if value_type == "complex64" else ("",),
            "beats": EXPRESSIONS[names.Greater if self.combiner == names.Maximum else names.Less][value_type],
            "nan_test": {"f32": "is_nan", "complex64": "complex_is_nan"}.get(value_type),
        }
        if self.scaled:
            parameters["combination"] = "scaled_multiply(a, b)"
            parameters["conversion"] = "x" if x is self.partial else f"to_scaled({conversion(x_type, 'f32')})"
        return parameters
