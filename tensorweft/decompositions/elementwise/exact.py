"""Comparison, logic, signs, parts, rounding and remainders."""

import math
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.decompositions._shared.floats import (
    bitcast,
    bounded,
    constant,
    each_part,
    from_words,
    has_complex,
    joined,
    larger_part,
    largest_exponent,
    power_of_two,
    rounded_once,
    to_words,
    with_last_axis,
)
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.promotion import complex_dtype, real_dtype
from tensorweft.engine.registry import Kernel
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.dtypes import finfo, iinfo
from tensorweft.ops.elementwise import (
    ceil,
    copysign,
    floor,
    fmod,
    hypot,
    imag,
    isfinite,
    isinf,
    isnan,
    maximum,
    minimum,
    real,
    where,
)
from tensorweft.ops.manipulation.reshaping import broadcast_arrays, part, reshaped, sliced


def _invert(x: Tensor) -> Tensor:
    return x ^ (True if x.dtype.kind == "b" else -1 if x.dtype.kind == "i" else iinfo(x.dtype).max)


def _first_if(wins: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`a` where it `wins` the comparison, else `b`. A NaN always wins: one in `b` has already made `wins` false."""
    return where(wins ^ isnan(a) if a.dtype.kind in "fc" else wins, a, b)


def _flipped(x: Tensor, zero: complex) -> Tensor:
    """Flip the sign bits of `x` that are set in `zero`, a signed zero.

    Arithmetic would not define the sign of a NaN.
    """
    return from_words(to_words(x) ^ to_words(constant(zero, x)), x.dtype)


def _negative(x: Tensor) -> Tensor:
    if x.dtype.kind in "iu":
        return 0 - x
    return _flipped(x, -0.0 if x.dtype.kind == "f" else complex(-0.0, -0.0))


def _copy_sign(a: Tensor, b: Tensor) -> Tensor:
    words = to_words(a)
    return from_words(words ^ ((words ^ to_words(b)) & to_words(constant(-0.0, a))), a.dtype)


def _abs(x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return hypot(real(x), imag(x))
    if x.dtype.kind == "f":
        return copysign(x, 0)
    return where(x < 0, -x, x) if x.dtype.kind == "i" else x


def _sign(x: Tensor) -> Tensor:
    if x.dtype.kind != "c":
        signs = cast(x > 0, x.dtype) - cast(x < 0, x.dtype)
        return where(isnan(x), x, signs) if x.dtype.kind == "f" else signs
    size, one_is_infinite = larger_part(x), isinf(real(x)) ^ isinf(imag(x))
    near_one = each_part(lambda values: values / size, x)
    length = abs(near_one)
    on_axis = each_part(lambda values: where(isinf(values), _sign(values), 0), x)
    return where(x == 0, 0, where(one_is_infinite, on_axis, each_part(lambda values: values / length, near_one)))


def _complex(a: Tensor, b: Tensor) -> Any:
    if not has_complex(a):
        return NotImplemented
    pairs = joined([with_last_axis(each) for each in broadcast_arrays(a, b)], -1)
    return reshaped(bitcast(pairs, complex_dtype(a.dtype)), pairs.shape[:-1])


def _projection(x: Tensor, position: int) -> Tensor:
    return sliced(bitcast(with_last_axis(x), real_dtype(x.dtype)), (*map(range, x.shape), position))


def _rint(x: Tensor) -> Tensor:
    size = abs(x)
    below = floor(size)
    rest = size - below
    goes_up = where(rest == 0.5, fmod(below, 2) == 1, rest > 0.5)
    return copysign(where(goes_up, below + 1, below), x)


def _mod(a: Tensor, b: Tensor) -> Tensor:
    rest = fmod(a, b)
    if a.dtype.kind == "u":
        return rest
    moved = where((rest < 0) ^ (b < 0), rest + b, rest)
    return where(rest == 0, copysign(0, b) if a.dtype.kind == "f" else 0, moved)


def _gcd(a: Tensor, b: Tensor) -> Tensor:
    """Euclid's algorithm, for as many steps as its worst case takes: neighbouring Fibonacci numbers."""
    golden_ratio = (1 + math.sqrt(5)) / 2
    for _ in range(int(math.log(iinfo(a.dtype).max, golden_ratio)) + 3):
        a, b = where(b == 0, a, b), fmod(a, b)
    return abs(a)


def _ldexp(a: Tensor, b: Tensor) -> Tensor:
    """Multiply by three powers of two.

    When scaling down, the first two keep the value normal, so it is rounded only once.
    """
    highest = largest_exponent(a.dtype)
    lowest = 1 - highest
    left = cast(bounded(b, -4 * highest, 4 * highest), dtypes.int32)
    for _ in range(2):
        step = where(left > highest, highest, cast(left < lowest, dtypes.int32) * (lowest + finfo(a.dtype).nmant + 1))
        a, left = a * power_of_two(step, a.dtype), left - step
    return a * power_of_two(bounded(left, lowest, highest), a.dtype)


def _next_after(a: Tensor, b: Tensor, among: DType) -> Tensor:
    """Add or subtract 1 in the bits, since floats of one sign are ordered as their bits are."""
    words, step = to_words(a), cast((a < b) ^ (a < 0), dtypes.int32) * 2 - 1
    if among.itemsize != 4:
        step = with_last_axis(step)
    if among.itemsize == 8:
        carries = part(words, a.ndim, slice(1)) == where(step < 0, 0, constant(-1, step))
        step = joined([step, where(carries, step, 0)], -1)
    smallest = copysign(finfo(among).smallest_subnormal, b)
    moved = where(a == 0, smallest, from_words(words + step, among))
    return where(a == b, b, where(isnan(a) | isnan(b), math.nan, moved))


FORMULAS: dict[str, Kernel] = {
    names.Abs: _abs,
    names.BitwiseInvert: _invert,
    names.BitwiseOr: lambda a, b: a ^ b ^ (a & b),
    names.Ceil: lambda x: -floor(-x),
    names.Clip: lambda x, low, high: minimum(high, maximum(low, x)),
    names.Complex: _complex,
    names.Conjugate: lambda x: _flipped(x, complex(0.0, -0.0)) if x.dtype.kind == "c" else x,
    names.CopySign: _copy_sign,
    names.Gcd: _gcd,
    names.Greater: lambda a, b: b < a,
    names.GreaterEqual: lambda a, b: b <= a,
    names.Imag: lambda x: _projection(x, 1),
    names.IsFinite: lambda x: isfinite(real(x)) & isfinite(imag(x)) if x.dtype.kind == "c" else abs(x) < math.inf,
    names.IsInf: lambda x: isinf(real(x)) | isinf(imag(x)) if x.dtype.kind == "c" else abs(x) == math.inf,
    names.Ldexp: rounded_once(_ldexp),
    names.LessEqual: lambda a, b: (a < b) ^ (a == b),
    names.Maximum: lambda a, b: _first_if(b < a, a, b),
    names.Minimum: lambda a, b: _first_if(a < b, a, b),
    names.Mod: rounded_once(_mod),
    names.Negative: _negative,
    names.NextAfter: _next_after,
    names.NotEqual: lambda a, b: (a == b) ^ True,
    names.Real: lambda x: _projection(x, 0),
    names.Rint: lambda x: each_part(_rint, x),
    names.Sign: _sign,
    names.SignBit: lambda x: copysign(1, x) < 0,
    names.Trunc: lambda x: where(x < 0, ceil(x), floor(x)),
}
