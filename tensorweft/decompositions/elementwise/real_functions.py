"""Functions of float32 and float64.

Where a result is small they use series, since Exp and Log would cancel there, and many GPUs bound only the absolute
error of Log near 1.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from tensorweft import kernel_names as names
from tensorweft.decompositions._shared.floats import (
    bounded,
    constant,
    largest_exponent,
    nearest_exponent,
    polynomial,
    power_of_two,
    scaled,
    split_exponent,
)
from tensorweft.decompositions.elementwise.pairs import Pair
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import Kernel
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.dtypes import finfo
from tensorweft.ops.elementwise import (
    arctan2,
    copysign,
    cos,
    cosh,
    exp,
    exp2,
    expm1,
    floor,
    fmod,
    isfinite,
    isinf,
    log,
    log1p,
    rint,
    sin,
    sqrt,
    where,
)
from tensorweft.ops.indexing.gathering import unchecked_take

LN2 = Fraction("0.693147180559945309417232121458176568")
_LOG10_OF_2 = Fraction("0.301029995663981195213738894724493027")
SATURATED = 20
"""From this x on, exp(-x) is negligible beside exp(x), even in float64."""
HUGE = 2.0**30
"""From this x on, 1 is negligible beside x * x."""
_LIFT = 2.0**40  # keeps the tail of a tiny number from underflowing
_ERF_PIECES_PER_UNIT = 16
_ERF_REACHES_ONE = 6


def _head_and_tail(number: Fraction, dtype: DType) -> tuple[float, float]:
    """Split a number below 1 into two floats.

    The head has half the significand's bits, so products of heads are exact.
    """
    unit = 2 ** ((finfo(dtype).nmant + 1) // 2)
    head = Fraction(round(number * unit), unit)
    return float(head), float(number - head)


def _odd(of_size: Callable[[Tensor], Tensor]) -> Kernel:
    return lambda x: copysign(of_size(abs(x)), x)


def _small_expm1(x: Tensor) -> Tensor:
    """The Taylor series of expm1, for ``abs(x) <= log(2) / 2``."""
    last = 8 if x.dtype is dtypes.float32 else 14
    return x + x * x * polynomial(x, [1 / math.factorial(k) for k in range(2, last + 1)])


def _split_exp(x: Tensor) -> tuple[Tensor, Tensor]:
    """`rest` and `exponent`, where ``exp(x) = (1 + rest) * 2**exponent``. Below -50 it gives exp(-50)."""
    x = bounded(x, -50, largest_exponent(x.dtype))
    whole = floor(x * float(1 / LN2) + 0.5)
    head, tail = _head_and_tail(LN2, x.dtype)
    return _small_expm1(x - whole * head - whole * tail), cast(whole, dtypes.int32)


def split_exp2(x: Tensor) -> tuple[Tensor, Tensor]:
    """A number near 1 and an exponent, which `scaled` turns into ``2**x``."""
    limit = 2 * largest_exponent(x.dtype) - 4
    x = bounded(x, -limit, limit)
    whole = floor(x + 0.5)
    return 1 + _small_expm1((x - whole) * float(LN2)), cast(whole, dtypes.int32)


def _expm1(x: Tensor) -> Tensor:
    rest, exponent = _split_exp(x)
    scaled_one = power_of_two(bounded(-exponent, -100, 100), x.dtype)
    return where(x == 0, x, scaled(rest + (1 - scaled_one), exponent))


def _cosh(x: Tensor) -> Tensor:
    rest, exponent = _split_exp(abs(x))
    half = scaled(1 + rest, exponent - 1)
    return half + 0.25 / half


def _sinh(size: Tensor) -> Tensor:
    grown = expm1(size)
    return where(size < SATURATED, (grown + grown / (grown + 1)) * 0.5, cosh(size))


def _tanh(size: Tensor) -> Tensor:
    grown = expm1(size + size)
    return where(size > SATURATED, 1, grown / (grown + 2))


def _sigmoid(x: Tensor) -> Tensor:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


def _small_log1p(x: Tensor) -> Tensor:
    """For `x` from -1/2 to 1: the series of ``2 * atanh(ratio)``, arranged so that its leading term is exact."""
    ratio = x / (2 + x)
    square, last = ratio * ratio, 7 if x.dtype is dtypes.float32 else 16
    return x - ratio * (x - square * polynomial(square, [2 / (2 * k + 1) for k in range(1, last + 1)]))


def _log1p(x: Tensor) -> Tensor:
    total = 1 + x
    rounded_off = (x - (total - 1)) / total
    far = log(total) + where(isfinite(rounded_off), rounded_off, 0)
    return where(x == 0, x, where(abs(x - 0.25) < 0.75, _small_log1p(x), far))


def _logarithm(x: Tensor, log_of_two: Fraction) -> Tensor:
    """The logarithm in the base where 2 has the logarithm `log_of_two`. Whole powers of the base come out exact."""
    near_one, exponent = split_exponent(x)
    whole, (head, tail) = cast(exponent, x.dtype), _head_and_tail(log_of_two, x.dtype)
    result = whole * head + (whole * tail + _small_log1p(near_one - 1) * float(log_of_two / LN2))
    return where((x > 0) & (x < math.inf), result, log(x))


def _precise_power(x: Tensor, log_of_base: float, less: int = 0) -> Pair:
    """``(base**x - less) * _LIFT`` to some 46 bits, for float32 up to 2: from a table, and a series for the rest."""
    lowest, per_unit = -152, 16
    x = bounded(x, lowest, 2)
    node = floor(x * per_unit + 0.5)
    rest, places = x - node / per_unit, cast(node - lowest * per_unit, dtypes.int32)

    def entry(table: NDArray[np.float64]) -> Pair:
        both = Pair.of(table, x)
        return Pair(unchecked_take(both.head, places), unchecked_take(both.tail, places))

    terms = [_LIFT * log_of_base**k / math.factorial(k) for k in range(1, 8)]
    series = Pair(rest * polynomial(rest, terms[4:]), constant(0, x))
    for term in terms[3::-1]:
        series = (series + Pair.of(term, x)) * rest
    powers = np.exp(np.arange(lowest * per_unit, 2 * per_unit + 1) / per_unit * log_of_base)
    return entry((powers - less) * _LIFT) + entry(powers) * series


def _log_add(a: Tensor, b: Tensor, power: Callable[[Tensor], Tensor], log_of_base: float) -> Tensor:
    in_order = a < b
    low, high = where(in_order, a, b), where(in_order, b, a)
    plain = high + log1p(power(where(a == b, 0, low - high))) / log_of_base  # equal infinities have no difference
    if a.dtype is dtypes.float64:
        return plain
    # That cancels where the powers add up to nearly 1. In float64 the cpu's does too.
    excess = _precise_power(high, log_of_base, less=1) + _precise_power(low, log_of_base)
    return where(abs(high) < 2, log1p((excess.head + excess.tail) / _LIFT) / log_of_base, plain)


def _asinh(size: Tensor) -> Tensor:
    square = size * size
    return where(size < HUGE, log1p(size + square / (1 + sqrt(1 + square))), log(size) + float(LN2))


def _acosh(x: Tensor) -> Tensor:
    excess = where(x < 1, math.nan, x - 1)
    return where(x < HUGE, log1p(excess + sqrt(excess * (x + 1))), log(x) + float(LN2))


def _other_leg(x: Tensor) -> Tensor:
    return sqrt(where(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x)))


def _sinc(x: Tensor) -> Tensor:
    whole = rint(x)
    sine = sin(math.pi * (x - whole))
    return where(abs(x) < 1e-9, 1, where(fmod(whole, 2) == 0, sine, -sine) / (math.pi * x) + 0.0)  # never -0.0


def _cbrt(size: Tensor) -> Tensor:
    exponent = nearest_exponent(size, base=8)
    near_one = scaled(size, exponent * -3)
    root = exp(log(near_one) / 3)
    root = root - (root - near_one / (root * root)) / 3  # a step of Newton's method
    return where((size > 0) & (size < math.inf), root * power_of_two(exponent, size.dtype), size)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    limit, size = 2.0 ** (3 * largest_exponent(a.dtype) // 8), abs(a) + abs(b)
    factor = where(size > limit, limit**-2, where(size < 1 / limit, limit**2, constant(1, a)))
    across, up = a * factor, b * factor
    return where(isinf(a) | isinf(b), math.inf, sqrt(across * across + up * up) / factor)


@functools.cache
def _erf_table(terms: int) -> NDArray[np.float64]:
    """Row k has Taylor's coefficient k at the start of each piece. The derivatives are Hermite functions."""
    starts = np.arange(_ERF_REACHES_ONE * _ERF_PIECES_PER_UNIT + 1) / _ERF_PIECES_PER_UNIT
    derivatives = [np.array([math.erf(start) for start in starts]), np.exp(-(starts**2)) * 2 / math.sqrt(math.pi)]
    for order in range(terms - 2):
        derivatives.append(-2 * (starts * derivatives[-1] + order * derivatives[-2]))
    return np.array([row / math.factorial(order) for order, row in enumerate(derivatives)])


def _erf(size: Tensor) -> Tensor:
    size = bounded(size, 0, _ERF_REACHES_ONE)
    piece = floor(size * _ERF_PIECES_PER_UNIT)
    offset, pieces = size - piece / _ERF_PIECES_PER_UNIT, cast(piece, dtypes.int32)
    *rows, last = _erf_table(7 if size.dtype is dtypes.float32 else 12)
    total = unchecked_take(constant(last, size), pieces)
    for row in reversed(rows):  # not `polynomial`, which would hold every coefficient at once
        total = total * offset + unchecked_take(constant(row, size), pieces)
    return total


FORMULAS: dict[str, Kernel] = {
    names.Acos: lambda x: arctan2(_other_leg(x), x),
    names.Acosh: _acosh,
    names.Asin: lambda x: arctan2(x, _other_leg(x)),
    names.Asinh: _odd(_asinh),
    names.Atan: lambda x: arctan2(x, 1),
    names.Atanh: _odd(lambda size: log1p((size + size) / (1 - size)) * 0.5),
    names.Cbrt: _odd(_cbrt),
    names.Cosh: _cosh,
    names.Erf: _odd(_erf),
    names.Exp2: lambda x: scaled(*split_exp2(x)),
    names.Expm1: _expm1,
    names.Hypot: _hypot,
    names.Log10: lambda x: _logarithm(x, _LOG10_OF_2),
    names.Log1p: _log1p,
    names.Log2: lambda x: _logarithm(x, Fraction(1)),
    names.LogAddExp: lambda a, b: _log_add(a, b, exp, 1),
    names.LogAddExp2: lambda a, b: _log_add(a, b, exp2, float(LN2)),
    names.Sigmoid: _sigmoid,
    names.Sinc: _sinc,
    names.Sinh: _odd(_sinh),
    names.Tan: lambda x: sin(x) / cos(x),
    names.Tanh: _odd(_tanh),
}
