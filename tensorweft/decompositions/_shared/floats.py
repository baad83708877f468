"""What the decompositions share: the bits, parts and exponents of floats."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.promotion import complex_dtype, working_dtype
from tensorweft.engine.registry import Kernel
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Bitcast, Concatenate
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops.dtypes import finfo
from tensorweft.ops.elementwise import floor, from_parts, imag, isfinite, log, maximum, real, where
from tensorweft.ops.manipulation.reshaping import part, reshaped


def constant(table: Any, beside: Tensor, dtype: DType | None = None) -> Tensor:
    """Host data as a tensor on the device of `beside`, by default in its dtype too."""
    return convert_to_tensor(table, "table", dtype=dtype or beside.dtype, backend=beside._value.backend)


def has_complex(x: Tensor) -> bool:
    """Whether the device can hold complex numbers made from `x`. If not, one fallback is better than many steps."""
    return complex_dtype(x.dtype) in x._value.backend.dtypes


def widened(x: Tensor) -> Tensor:
    return cast(x, working_dtype(x.dtype)) if x.dtype.kind == "f" else x


def rounded_once(formula: Kernel) -> Kernel:
    """Compute 16-bit floats in float32. The result has the dtype of the operands."""

    @functools.wraps(formula)
    def decomposition(**arguments: Any) -> Tensor:
        operands = {name: each for name, each in arguments.items() if isinstance(each, Tensor)}
        result = formula(**arguments | {name: widened(each) for name, each in operands.items()})
        return cast(result, next(iter(operands.values())).dtype)

    return decomposition


def each_part(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a real function to `x`, or to both its parts. Complex arithmetic would mix infinities and signs of zero."""
    return from_parts(function(real(x)), function(imag(x))) if x.dtype.kind == "c" else function(x)


def larger_part(x: Tensor) -> Tensor:
    """The larger of the magnitudes of the real and imaginary parts. Unlike `abs`, it cannot overflow."""
    return maximum(abs(real(x)), abs(imag(x))) if x.dtype.kind == "c" else abs(x)


def bounded(x: Tensor, low: float, high: float) -> Tensor:
    """`clip` with fewer kernels, for bounds that are not NaN."""
    return where(x < low, low, where(high < x, high, x))


def polynomial(x: Tensor, coefficients: Sequence[Any]) -> Tensor:
    """Evaluate a polynomial of degree 1 or more by Horner's rule. The constant coefficient comes first."""
    total: Tensor = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x * total + coefficient
    return total


def joined(xs: list[Tensor], axis: int) -> Tensor:
    return ENGINE.run_kernel(Concatenate, {"xs": xs}, {"axis": axis % xs[0].ndim})


def with_last_axis(x: Tensor) -> Tensor:
    return reshaped(x, (*x.shape, 1))


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    return ENGINE.run_kernel(Bitcast, {"x": x}, {"dtype": dtype})


def to_words(x: Tensor) -> Tensor:
    """The bits as int32. Wider elements get a last axis, low word first; 16 bits fill both halves of a word."""
    if x.dtype.itemsize != 4:
        x = with_last_axis(x)
    return bitcast(joined([x, x], -1) if x.dtype.itemsize == 2 else x, dtypes.int32)


def from_words(words: Tensor, dtype: DType) -> Tensor:
    """Undo `to_words`. A 16-bit float is taken from the low half of its word."""
    x = bitcast(words, dtype)
    if dtype.itemsize == 2:
        x = part(x, x.ndim - 1, slice(1))
    return x if dtype.itemsize == 4 else reshaped(x, x.shape[:-1])


def largest_exponent(dtype: DType) -> int:
    return math.frexp(finfo(dtype).max)[1] - 1


def power_of_two(exponent: Tensor, dtype: DType) -> Tensor:
    """``2**exponent``, exactly. The int32 `exponent` must be that of a normal float32 or float64."""
    high = (exponent + largest_exponent(dtype)) << finfo(dtype).nmant % 32
    return from_words(high if dtype.itemsize == 4 else with_last_axis(high) * constant([0, 1], high), dtype)


def scaled(x: Tensor, exponent: Tensor) -> Tensor:
    """``x * 2**exponent``, for up to twice the normal exponents. It rounds once if `x` or the result is near 1."""
    half = exponent >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)


def nearest_exponent(size: Tensor, base: int = 2) -> Tensor:
    """The logarithm of `size`, rounded to a nearby int32. It is 0 where the logarithm is not finite."""
    estimate = floor(log(size) * (1 / math.log(base)) + 0.5)
    return cast(where(isfinite(estimate), estimate, 0), dtypes.int32)


def split_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    """Split `x` into a number near 1 and an exponent, so that ``x == number * 2**exponent``."""
    exponent = nearest_exponent(larger_part(x))
    return each_part(lambda values: scaled(values, -exponent), x), exponent
