"""A complex rule is the plain derivative, with no conjugate: JAX's convention."""

import math
from collections.abc import Callable

from tensorweft import kernel_names as names
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import Kernel, Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import no_gradient
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import ones_like
from tensorweft.ops.elementwise import (
    abs,
    conj,
    cos,
    cosh,
    exp,
    fmod,
    from_parts,
    hypot,
    imag,
    isinf,
    log,
    real,
    sigmoid,
    sign,
    signbit,
    sin,
    sinc,
    sinh,
    sqrt,
    square,
    where,
)
from tensorweft.ops.elementwise.operands import binary

_LN2 = math.log(2)


def _share(dy: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    """Beside a NaN neither operand loses, as in PyTorch."""
    return where(loses, 0, where(ties, dy * 0.5, dy))


def _wide(x: Tensor) -> Tensor:
    """For a slope whose steps would overflow or cancel in 16 bits."""
    return cast(x, working_dtype(x.dtype))


def _abs(dy: Tensor, x: Tensor) -> Tensor:
    return dy * conj(sign(x)) if x.dtype.kind == "c" else where(x > 0, dy, where(x < 0, -dy, 0))


def _sign(dy: Tensor, y: Tensor, /, x: Tensor) -> Thunks:
    """A complex sign turns with the angle of `x`."""
    if x.dtype.kind != "c":
        return {}
    return {"x": lambda: 1j * imag(dy * y) / where(x == 0, 1, x)}


def _plus_one(x: Tensor) -> Tensor:
    """``x + 1`` would turn an imaginary part of -0.0 into 0.0."""
    return -(-x - 1)


def _other_leg(x: Tensor) -> Tensor:
    """``sqrt(1 - x * x)``, without its cancellation, and on the side of a complex cut that the sign of 0 chooses."""
    if x.dtype.kind != "c":
        return sqrt((1 - x) * (1 + x))
    return sqrt(-(x - 1)) * sqrt(_plus_one(x))


def _asinh_divisor(x: Tensor) -> Tensor:
    return _other_leg(from_parts(-imag(x), real(x))) if x.dtype.kind == "c" else hypot(x, 1)


def _over_squared_length(x: Tensor, other: Tensor) -> Tensor:
    """``x / (x**2 + other**2)``, and 0 at the origin."""
    at_origin = (x == 0) & (other == 0)
    length = hypot(where(at_origin, 1, _wide(x)), other)
    return where(at_origin, 0, x) / length / length


def _weight(x: Tensor, other: Tensor, unit: float) -> Tensor:
    """The share of `x` in a sum of exponentials. Two equal infinities have half each."""
    return sigmoid(where(isinf(x) & (x == other), 0, _wide(x) - other) * unit)


def _log_sum(unit: float) -> Kernel:
    return lambda dy, y, /, a, b: {"a": lambda: dy * _weight(a, b, unit), "b": lambda: dy * _weight(b, a, unit)}


def _sinc_slope(x: Tensor) -> Tensor:
    """Near 0 the closed form cancels, so there it is Taylor's series."""
    is_near = abs(x) < 0.25
    near, far = math.pi * where(is_near, x, 0), where(is_near, 1, x)
    squared, series = near * near, ones_like(near)
    for k in range(8 if x.dtype.itemsize == 8 else 4, 0, -1):
        series = 1 - series * squared / (2 * k * (2 * k + 3))
    return where(is_near, near * series * (-math.pi / 3), (cos(math.pi * fmod(far, 2)) - sinc(far)) / far)


def _truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    """Consistent with fmod, where ``trunc(a / b)`` may round up to the next whole number."""
    size = abs(_wide(a)) // abs(b)
    return where(signbit(a) == signbit(b), size, -size)


OF_INPUT: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    names.Abs: _abs,
    names.Acos: lambda dy, x: -dy / _other_leg(x),
    names.Acosh: lambda dy, x: dy / sqrt(x - 1) / sqrt(_plus_one(x)),
    names.Asin: lambda dy, x: dy / _other_leg(x),
    names.Asinh: lambda dy, x: dy / _asinh_divisor(x),
    names.Atan: lambda dy, x: dy / (1 + square(_wide(x))),
    names.Atanh: lambda dy, x: dy / ((1 - x) * (1 + x)),
    names.Cos: lambda dy, x: -dy * sin(x),
    names.Cosh: lambda dy, x: dy * sinh(x),
    names.Erf: lambda dy, x: dy * exp(-square(_wide(x))) * (2 / math.sqrt(math.pi)),
    names.Expm1: lambda dy, x: dy * exp(x),
    names.Log: lambda dy, x: dy / x,
    names.Log10: lambda dy, x: dy * math.log10(math.e) / x,
    names.Log1p: lambda dy, x: dy / (1 + x),
    names.Log2: lambda dy, x: dy / (x * _LN2),
    names.Sin: lambda dy, x: dy * cos(x),
    names.Sinc: lambda dy, x: dy * _sinc_slope(_wide(x)),
    names.Sinh: lambda dy, x: dy * cosh(x),
}
"""The rules of one operand that need only the input. The tape then lets go of the result."""

OF_RESULT: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    names.Cbrt: lambda dy, y: dy / (3 * y * y),
    names.Exp: lambda dy, y: dy * y,
    names.Exp2: lambda dy, y: dy * y * _LN2,
    names.Sigmoid: lambda dy, y: dy * y * (1 - y),
    names.Sqrt: lambda dy, y: dy / (y + y),
    names.Tan: lambda dy, y: dy * (1 + square(_wide(y))),
    names.Tanh: lambda dy, y: dy * (1 - y * y),
}

RULES: dict[str, Kernel] = {
    **dict.fromkeys([names.Ceil, names.Floor, names.FloorDivide, names.Rint, names.Trunc], lambda dy, y, /, **_: {}),
    names.Add: lambda dy, y, /, a, b: {"a": lambda: dy, "b": lambda: dy},
    names.Atan2: lambda dy, y, /, a, b: {
        "a": lambda: dy * _over_squared_length(b, a),
        "b": lambda: -dy * _over_squared_length(a, b),
    },
    names.Cast: lambda dy, y, /, x, dtype: {"x": lambda: dy},
    names.Clip: lambda dy, y, /, x, low, high: {
        "x": lambda: where((low <= x) & (x <= high), dy, 0),
        "low": lambda: where((x < low) & (low < high), dy, 0),
        "high": lambda: where((high < x) | (high < low), dy, 0),
    },
    names.Complex: lambda dy, y, /, a, b: {"a": lambda: real(dy), "b": lambda: -imag(dy)},
    names.Conjugate: lambda dy, y, /, x: {"x": lambda: conj(dy)},
    names.CopySign: lambda dy, y, /, a, b: {"a": lambda: _abs(where(signbit(b), -dy, dy), a)},
    names.Divide: lambda dy, y, /, a, b: {"a": lambda: dy / b, "b": lambda: -dy * y / b},
    names.Fmod: lambda dy, y, /, a, b: {"a": lambda: dy, "b": lambda: -dy * _truncated_quotient(a, b)},
    names.Hypot: lambda dy, y, /, a, b: {"a": lambda: dy * (a / y), "b": lambda: dy * (b / y)},
    names.Imag: lambda dy, y, /, x: {"x": lambda: from_parts(0, -dy)},
    names.Ldexp: lambda dy, y, /, a, b: {"a": lambda: binary(names.Ldexp, dy, b, None)},
    names.LogAddExp: _log_sum(1),
    names.LogAddExp2: _log_sum(_LN2),
    names.Maximum: lambda dy, y, /, a, b: {
        "a": lambda: _share(dy, a < b, a == b),
        "b": lambda: _share(dy, b < a, a == b),
    },
    names.Minimum: lambda dy, y, /, a, b: {
        "a": lambda: _share(dy, a > b, a == b),
        "b": lambda: _share(dy, b > a, a == b),
    },
    names.Mod: lambda dy, y, /, a, b: {"a": lambda: dy, "b": lambda: -dy * (_wide(a) // b)},
    names.Multiply: lambda dy, y, /, a, b: {"a": lambda: dy * b, "b": lambda: dy * a},
    names.Negative: lambda dy, y, /, x: {"x": lambda: -dy},
    names.NextAfter: lambda dy, y, /, a, b, among: {"a": lambda: dy},
    # A base of 0 is replaced by 1 where the formula would give 0 * inf for a slope of 0.
    names.Power: lambda dy, y, /, a, b: {
        "a": lambda: dy * (b * where((a == 0) & (b == 0), 1, a) ** (_wide(b) - 1)),
        "b": lambda: dy * y * log(where((a == 0) & (real(b) >= 0), 1, a)),
    },
    names.Real: lambda dy, y, /, x: {"x": lambda: dy},
    names.Sign: _sign,
    names.Subtract: lambda dy, y, /, a, b: {"a": lambda: dy, "b": lambda: -dy},
    names.Where: lambda dy, y, /, condition, a, b: {
        "a": lambda: where(condition, dy, 0),
        "b": lambda: where(condition, 0, dy),
    },
}


def _of_input(rule: Callable[[Tensor, Tensor], Tensor]) -> Kernel:
    return lambda dy, y, /, x: {"x": lambda: rule(dy, x)}


def _of_result(rule: Callable[[Tensor, Tensor], Tensor]) -> Kernel:
    return lambda dy, y, /, x: {"x": lambda: rule(dy, y)}


RULES |= {name: _of_input(rule) for name, rule in OF_INPUT.items()}
RULES |= {name: _of_result(rule) for name, rule in OF_RESULT.items()}
RULES |= dict.fromkeys((*names.PREDICATES, names.BitwiseInvert, names.BitwiseOr, names.Gcd), no_gradient)
for name, rule in RULES.items():
    register_gradient(name)(rule)
