import functools
import math
import sys

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import Kernel, register_kernel
from tensorweft.kernels.cpu._shared import Array, accumulator

UFUNCS: dict[str, np.ufunc] = {
    names.Abs: np.absolute,
    names.Acos: np.arccos,
    names.Add: np.add,
    names.Asin: np.arcsin,
    names.Asinh: np.arcsinh,
    names.Atan: np.arctan,
    names.Atan2: np.arctan2,
    names.Atanh: np.arctanh,
    names.BitwiseAnd: np.bitwise_and,
    names.BitwiseInvert: np.invert,
    names.BitwiseOr: np.bitwise_or,
    names.BitwiseXor: np.bitwise_xor,
    names.Ceil: np.ceil,
    names.Conjugate: np.conjugate,
    names.CopySign: np.copysign,
    names.Cos: np.cos,
    names.Cosh: np.cosh,
    names.Equal: np.equal,
    names.Exp: np.exp,
    names.Floor: np.floor,
    names.FloorDivide: np.floor_divide,
    names.Fmod: np.fmod,
    names.Gcd: np.gcd,
    names.Greater: np.greater,
    names.GreaterEqual: np.greater_equal,
    names.Hypot: np.hypot,
    names.IsFinite: np.isfinite,
    names.IsInf: np.isinf,
    names.LeftShift: np.left_shift,
    names.Less: np.less,
    names.LessEqual: np.less_equal,
    names.Log: np.log,
    names.Log2: np.log2,
    names.Maximum: np.maximum,
    names.Minimum: np.minimum,
    names.Mod: np.remainder,
    names.Multiply: np.multiply,
    names.Negative: np.negative,
    names.NotEqual: np.not_equal,
    names.RightShift: np.right_shift,
    names.Rint: np.rint,
    names.SignBit: np.signbit,
    names.Sin: np.sin,
    names.Sinh: np.sinh,
    names.Sqrt: np.sqrt,
    names.Subtract: np.subtract,
    names.Tan: np.tan,
    names.Tanh: np.tanh,
    names.Trunc: np.trunc,
}
"""The kernels that are just one ufunc. Any other is a function below, with `register_kernel`."""


def _shift_count(count: Array) -> Array:
    """With 32-bit addresses NumPy looks at only the low half of a count to see whether it is too large."""
    return np.where((count < 0) | (count > 64), 64, count) if count.itemsize == 8 else count


def _kernel(ufunc: np.ufunc) -> Kernel:
    if ufunc.nin == 1:
        return lambda x: ufunc(x)
    if ufunc in (np.left_shift, np.right_shift) and np.dtype(np.intp).itemsize < 8:
        return lambda a, b, out=None: ufunc(a, _shift_count(b), out=out)
    return lambda a, b, out=None: ufunc(a, b) if out is None else ufunc(a, b, out=out)


for name, ufunc in UFUNCS.items():
    register_kernel(name, "cpu", in_place=ufunc.nin == 2 and name not in names.RETYPING)(_kernel(ufunc))


@register_kernel(names.Cast, "cpu")
def cast(x: Array, dtype: DType) -> Array:
    return host.cast(x, dtype)


register_kernel(names.Real, "cpu")(lambda x: x.real)
register_kernel(names.Imag, "cpu")(lambda x: x.imag)


@register_kernel(names.Complex, "cpu")
def complex_(a: Array, b: Array) -> Array:
    result = np.empty(np.broadcast_shapes(a.shape, b.shape), np.result_type(a, np.complex64))
    result.real, result.imag = a, b
    return result


@register_kernel(names.Where, "cpu")
def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


# In complex64 NumPy's formulas for these three overflow where their results do not.


@register_kernel(names.Divide, "cpu", in_place=True)
def divide(a: Array, b: Array, out: Array | None = None) -> Array:
    result: Array
    if a.dtype.char == "F":
        result = np.divide(a, b, out, dtype=np.complex128).astype(np.complex64, copy=False)
    else:
        result = np.divide(a, b, out)
    return result


@register_kernel(names.Sign, "cpu")
def sign(x: Array) -> Array:
    result: Array = np.sign(x, dtype=np.complex128).astype(x.dtype) if x.dtype.char == "F" else np.sign(x)
    return result


@register_kernel(names.Power, "cpu")
def power(a: Array, b: Array) -> Array:
    if a.dtype.char == "F":
        return power(a.astype(np.complex128), b.astype(np.complex128)).astype(np.complex64)
    if a.dtype.kind == "i" and (b < 0).any():
        # Truncated: only 1 and -1 have a negative power other than 0.
        return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))
    result: Array = np.power(a, b)
    return result


@register_kernel(names.Sigmoid, "cpu")
def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x), dtype=accumulator(x.dtype))
    result: Array = np.where(x < 0, small, 1) / (1 + small)
    return result.astype(x.dtype, copy=False)


def _in_float64(function: Kernel, operands: int = 1) -> Kernel:
    """Compute `function` in float64: for formulas that cancel, and where NumPy's float32 misses exact results."""

    def compute(*arrays: Array) -> Array:
        dtype = arrays[0].dtype
        result: Array = function(*(each.astype(np.promote_types(dtype, np.float64), copy=False) for each in arrays))
        return result.astype(dtype, copy=False)

    return (lambda x: compute(x)) if operands == 1 else lambda a, b: compute(a, b)


def _sinc(x: Array) -> Array:
    whole = np.rint(x)
    sine = np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2))
    return np.where(np.abs(x) < 1e-9, 1, sine / np.pi / x + 0.0)  # the addition turns -0.0 into 0.0


register_kernel(names.Cbrt, "cpu")(_in_float64(np.cbrt))
register_kernel(names.Exp2, "cpu")(_in_float64(np.exp2))
register_kernel(names.Log10, "cpu")(_in_float64(np.log10))
register_kernel(names.LogAddExp, "cpu")(_in_float64(np.logaddexp, operands=2))
register_kernel(names.LogAddExp2, "cpu")(_in_float64(np.logaddexp2, operands=2))
register_kernel(names.Sinc, "cpu")(_in_float64(_sinc))


@register_kernel(names.Acosh, "cpu")
def acosh(x: Array) -> Array:
    result: Array = np.arccosh(x)
    if sys.platform == "emscripten" and x.dtype.kind == "f":  # its C library gives numbers for some negative x
        return np.where(x < 1, np.nan, result)
    return result


@register_kernel(names.Expm1, "cpu")
def expm1(x: Array) -> Array:
    result: Array = np.expm1(x)
    if x.dtype.kind != "c":
        return result
    # Far from 0 NumPy's formula overflows early. It misses C99's special values too, and gives -0.0 for 0.
    return np.where(np.abs(x.real) < 1, complex_(result.real + 0, result.imag), np.exp(x) - 1)


@register_kernel(names.Log1p, "cpu")
def log1p(x: Array) -> Array:
    if x.dtype.kind != "c":
        result: Array = np.log1p(x)
        return result
    # NumPy rounds 1 + x first, which loses a small real part.
    a, b = x.real.astype(np.float64), x.imag.astype(np.float64)
    far = np.log(complex_(1 + a, b))
    return complex_(np.where(np.abs(x) < 0.5, np.log1p(a * (2 + a) + b * b) / 2, far.real), far.imag).astype(x.dtype)


_ERF_NODES_PER_UNIT = 64
_ERF_SATURATION = 6


@functools.cache
def _erf_series() -> Array:
    """Row k holds the k-th Taylor coefficient of erf around each node."""
    nodes = np.arange(_ERF_SATURATION * _ERF_NODES_PER_UNIT + 1) / _ERF_NODES_PER_UNIT
    rows = [np.array([math.erf(node) for node in nodes]), 2 / math.sqrt(math.pi) * np.exp(-nodes * nodes)]
    for k in range(7):  # from y'' = -2xy'
        rows.append(-2 * (nodes * (k + 1) * rows[k + 1] + k * rows[k]) / ((k + 1) * (k + 2)))
    return np.array(rows)


@register_kernel(names.Erf, "cpu")
def erf(x: Array) -> Array:
    size = np.minimum(np.abs(x), _ERF_SATURATION, dtype=np.float64)
    nearest = np.rint(size * _ERF_NODES_PER_UNIT)
    offset, nodes = size - nearest / _ERF_NODES_PER_UNIT, nearest.astype(np.intp)
    total = np.zeros_like(size)
    for row in _erf_series()[: 9 if x.dtype == np.float64 else 5][::-1]:
        total *= offset
        total += row.take(nodes, mode="clip")  # a NaN gives an index out of range
    result: Array = np.copysign(total.astype(x.dtype, copy=False), x)
    return result


@register_kernel(names.Clip, "cpu")
def clip(x: Array, low: Array, high: Array) -> Array:
    return x.clip(low, high)


@register_kernel(names.Ldexp, "cpu")
def ldexp(a: Array, b: Array) -> Array:
    result: Array = np.ldexp(a, b.clip(-4096, 4096).astype(np.intc))
    return result


@register_kernel(names.NextAfter, "cpu")
def nextafter(a: Array, b: Array, among: DType) -> Array:
    result: Array = np.where(a == b, b, np.nextafter(a, b))  # NumPy's float16 loop gives `a` for two zeros
    if among is dtypes.bfloat16:  # go on in the same direction, to a float32 whose low half is 0
        bits = result.view(np.uint32)
        bits[np.abs(result) > np.abs(a)] += 0xFFFF
        bits &= 0xFFFF0000
    return result
