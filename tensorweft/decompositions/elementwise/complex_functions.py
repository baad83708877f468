"""Functions of complex numbers. They work on the parts, so that the sign of a zero chooses the side of a cut."""

import math
from collections.abc import Callable
from fractions import Fraction

from tensorweft import kernel_names as names
from tensorweft.decompositions._shared.floats import constant, each_part, larger_part, scaled
from tensorweft.decompositions.elementwise.pairs import Pair
from tensorweft.decompositions.elementwise.real_functions import HUGE, LN2, SATURATED, split_exp2
from tensorweft.engine.registry import Kernel
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.dtypes import finfo
from tensorweft.ops.elementwise import (
    arcsinh,
    arctan2,
    copysign,
    cos,
    cosh,
    exp,
    expm1,
    from_parts,
    hypot,
    imag,
    isfinite,
    isinf,
    log,
    log1p,
    real,
    sin,
    sinh,
    sqrt,
    where,
)


def _times_i(z: Tensor) -> Tensor:
    return from_parts(-imag(z), real(z))


def _rotated(function: Callable[[Tensor], Tensor]) -> Kernel:
    """``function(i * z) / i``, which turns a circular function into the hyperbolic one, and the reverse."""

    def twin(z: Tensor) -> Tensor:
        result = function(_times_i(z))
        return from_parts(imag(result), -real(result))

    return twin


def _tanh(z: Tensor) -> Tensor:
    x, y = real(z), imag(z)
    angle = where(isinf(x) & ~isfinite(y), copysign(0, y), y)  # at infinity the result does not depend on the angle
    sine, cosine, rise = sin(angle), cos(angle), sinh(x)
    divisor = rise * rise + cosine * cosine
    near = from_parts(where(x == 0, x, rise * cosh(x) / divisor), where(y == 0, y, sine * cosine / divisor))
    far = from_parts(copysign(1, x), 4 * sine * cosine * exp(-2 * abs(x)))
    return where((abs(x) > SATURATED) & isfinite(angle), far, near)


def _inverse_sine(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The real parts of asin and acos, and the imaginary part of asin, from the roots of 1 - z and 1 + z (Kahan)."""
    is_infinite, would_overflow = isinf(z), larger_part(z) > finfo(z.dtype).max / 4

    def drawn_in(values: Tensor) -> Tensor:
        """Scale a huge `z` down. The angles depend only on its direction."""
        direction = where(isinf(values), copysign(HUGE, values), values * 0)
        return where(is_infinite, direction, where(would_overflow, values * 0.25, values))

    x, y = drawn_in(real(z)), drawn_in(imag(z))
    below, above = sqrt(from_parts(1 - x, -y)), sqrt(from_parts(1 + x, y))
    a, b, c, d = real(below), imag(below), real(above), imag(above)
    height = abs(arcsinh(a * d - b * c)) + cast(would_overflow, x.dtype) * math.log(4)
    on_axis = real(z) == 0  # where the angles are known even if y is NaN
    return (
        where(on_axis, x, arctan2(x, a * c - b * d)),
        where(on_axis, math.pi / 2, 2 * arctan2(a, c)),
        copysign(where(is_infinite, math.inf, height), imag(z)),
    )


def _asin(z: Tensor) -> Tensor:
    angle, _, height = _inverse_sine(z)
    return from_parts(angle, height)


def _acos(z: Tensor) -> Tensor:
    _, angle, height = _inverse_sine(z)
    return from_parts(angle, -height)


def _acosh(z: Tensor) -> Tensor:
    _, angle, height = _inverse_sine(z)
    return from_parts(abs(height), copysign(angle, height))


def _atanh(z: Tensor) -> Tensor:
    x, y = abs(real(z)), imag(z)
    squared_distance = (1 - x) * (1 - x) + y * y
    beside_pole = (log(hypot(1 + x, y)) - log(hypot(1 - x, y))) * 0.5
    width = where(squared_distance < 1 / HUGE, beside_pole, log1p(4 * x / squared_distance) * 0.25)
    angle = arctan2(y + y, (1 - x) * (1 + x) - y * y) * 0.5
    # For a huge z, whose squares overflow, it is 1 / z and a quarter turn.
    size, is_infinite = larger_part(z), isinf(z)
    across, up = x / size, y / size
    squared_length = across * across + up * up
    width = where(size > HUGE, across / squared_length / size, width)
    angle = where(size > HUGE, copysign(math.pi / 2, y) - up / squared_length / size, angle)
    return from_parts(
        copysign(where(is_infinite | (x == 0), 0, width), real(z)),
        where(is_infinite & (y == y), copysign(math.pi / 2, y), angle),
    )


def _exp2(z: Tensor) -> Tensor:
    y = imag(z)
    head = float(y.dtype(float(LN2)))
    angle = Pair(constant(head, y), constant(float(LN2 - Fraction(head)), y)) * y
    turn = exp(from_parts(0, angle.head))
    # The rounding error of a large angle can be large too, so it is applied as a second rotation.
    turn = where(isfinite(angle.tail) & (angle.tail != 0), turn * exp(from_parts(0, angle.tail)), turn)
    near_one, exponent = split_exp2(real(z))
    return each_part(lambda values: scaled(values * near_one, exponent), turn)


def _expm1(z: Tensor) -> Tensor:
    x, y, grown = real(z), imag(z), exp(z)
    half_sine = sin(y * 0.5)
    near = expm1(x) * cos(y) - 2 * half_sine * half_sine + 0.0  # never -0.0
    return from_parts(where(abs(x) < 1, near, real(grown) - 1), imag(grown))


def _log1p(z: Tensor) -> Tensor:
    x, y = real(z), imag(z)
    far = log(from_parts(1 + x, y))
    return from_parts(where(larger_part(z) < 0.5, log1p(x * (2 + x) + y * y) * 0.5, real(far)), imag(far))


FORMULAS: dict[str, Kernel] = {
    names.Acos: _acos,
    names.Acosh: _acosh,
    names.Asin: _asin,
    names.Asinh: _rotated(_asin),
    names.Atan: _rotated(_atanh),
    names.Atanh: _atanh,
    names.Cosh: lambda z: cos(_times_i(z)),
    names.Exp2: _exp2,
    names.Expm1: _expm1,
    names.Log10: lambda z: each_part(lambda values: values * math.log10(math.e), log(z)),
    names.Log1p: _log1p,
    names.Log2: lambda z: each_part(lambda values: values * math.log2(math.e), log(z)),
    names.Sinh: _rotated(sin),
    names.Tan: _rotated(_tanh),
    names.Tanh: _tanh,
}
