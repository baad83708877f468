import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import host
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import Kernel, register_kernel
from tensorweft.kernels.cpu.arrays import Array, accumulator

UFUNCS: dict[str, np.ufunc] = {
    names.Abs: np.absolute,
    names.Add: np.add,
    names.BitwiseAnd: np.bitwise_and,
    names.BitwiseInvert: np.invert,
    names.BitwiseOr: np.bitwise_or,
    names.BitwiseXor: np.bitwise_xor,
    names.Conjugate: np.conjugate,
    names.Divide: np.divide,
    names.Equal: np.equal,
    names.Exp: np.exp,
    names.FloorDivide: np.floor_divide,
    names.Greater: np.greater,
    names.GreaterEqual: np.greater_equal,
    names.LeftShift: np.left_shift,
    names.Less: np.less,
    names.LessEqual: np.less_equal,
    names.Log: np.log,
    names.Maximum: np.maximum,
    names.Minimum: np.minimum,
    names.Mod: np.remainder,
    names.Multiply: np.multiply,
    names.Negative: np.negative,
    names.NotEqual: np.not_equal,
    names.RightShift: np.right_shift,
    names.Sqrt: np.sqrt,
    names.Subtract: np.subtract,
    names.Tanh: np.tanh,
}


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


@register_kernel(names.Power, "cpu")
def power(a: Array, b: Array) -> Array:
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
