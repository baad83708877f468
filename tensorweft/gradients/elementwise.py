"""Gradients of the elementwise kernels. For complex numbers they follow JAX, and take no conjugate."""

import math
from collections.abc import Callable

from tensorweft import kernel_names as names
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import Kernel, register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks, no_gradient
from tensorweft.ops._shared.composite import composite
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
    """One operand's cotangent of a maximum or minimum: half in a tie, and all of it beside a NaN, as in PyTorch."""
    return where(loses, 0, where(ties, dy * 0.5, dy))


def _wide(x: Tensor) -> Tensor:
    """`x` in at least 32 bits, for a derivative whose steps would overflow or cancel in 16."""
    return cast(x, working_dtype(x.dtype))


def _abs(dy: Tensor, x: Tensor) -> Tensor:
    return dy * conj(sign(x)) if x.dtype.kind == "c" else where(x > 0, dy, where(x < 0, -dy, 0))


def _sign(y: Tensor, needed: Needed, /, x: Tensor) -> Pullbacks:
    """The sign of a real number has no gradient. That of a complex number rotates with its angle."""
    if x.dtype.kind != "c":
        return {}
    return {"x": lambda dy: 1j * imag(dy * y) / where(x == 0, 1, x)}


def _plus_one(x: Tensor) -> Tensor:
    """``x + 1``, which written plainly would turn an imaginary part of -0.0 into 0.0."""
    return -(-x - 1)


def _sqrt_one_minus_square(x: Tensor) -> Tensor:
    """``sqrt(1 - x * x)``, without cancellation. On a complex branch cut, the sign of the zero chooses the side."""
    if x.dtype.kind != "c":
        return sqrt((1 - x) * (1 + x))
    return sqrt(-(x - 1)) * sqrt(_plus_one(x))


def _asinh_divisor(x: Tensor) -> Tensor:
    return _sqrt_one_minus_square(from_parts(-imag(x), real(x))) if x.dtype.kind == "c" else hypot(x, 1)


def _over_squared_length(x: Tensor, other: Tensor) -> Tensor:
    """``x / (x**2 + other**2)``, and 0 at the origin."""
    at_origin = (x == 0) & (other == 0)
    length = hypot(where(at_origin, 1, _wide(x)), other)
    return where(at_origin, 0, x) / length / length


def _weight(x: Tensor, other: Tensor, unit: float) -> Tensor:
    """The share of `x` in a sum of exponentials. Two equal infinities have half each."""
    return sigmoid(where(isinf(x) & (x == other), 0, _wide(x) - other) * unit)


def _log_sum(unit: float) -> Kernel:
    return lambda y, _, /, a, b: {"a": lambda dy: dy * _weight(a, b, unit), "b": lambda dy: dy * _weight(b, a, unit)}


def _sinc_derivative(x: Tensor) -> Tensor:
    """The derivative of sinc. Near 0 the closed form cancels, so the Taylor series is used there."""
    is_near = abs(x) < 0.25
    near, far = math.pi * where(is_near, x, 0), where(is_near, 1, x)
    squared, series = near * near, ones_like(near)
    for k in range(8 if x.dtype.itemsize == 8 else 4, 0, -1):
        series = 1 - series * squared / (2 * k * (2 * k + 3))
    return where(is_near, near * series * (-math.pi / 3), (cos(math.pi * fmod(far, 2)) - sinc(far)) / far)


def _truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    """The quotient that goes with fmod. ``trunc(a / b)`` may round up to the next whole number."""
    size = abs(_wide(a)) // abs(b)
    return where(signbit(a) == signbit(b), size, -size)


OF_INPUT: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    names.Abs: _abs,
    names.Acos: lambda dy, x: -dy / _sqrt_one_minus_square(x),
    names.Acosh: lambda dy, x: dy / sqrt(x - 1) / sqrt(_plus_one(x)),
    names.Asin: lambda dy, x: dy / _sqrt_one_minus_square(x),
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
    names.Sinc: lambda dy, x: dy * _sinc_derivative(_wide(x)),
    names.Sinh: lambda dy, x: dy * cosh(x),
}
"""Unary kernels whose derivative needs only the input, so that the tape does not keep the result."""

OF_RESULT: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    names.Cbrt: lambda dy, y: dy / (3 * y * y),
    names.Exp: lambda dy, y: dy * y,
    names.Exp2: lambda dy, y: dy * y * _LN2,
    names.Sigmoid: composite(lambda dy, y: dy * y * (1 - y)),
    names.Sqrt: lambda dy, y: dy / (y + y),
    names.Tan: lambda dy, y: dy * (1 + square(_wide(y))),
    names.Tanh: composite(lambda dy, y: dy * (1 - y * y)),
}
"""Those whose derivative needs only the result."""

RULES: dict[str, Kernel] = {
    **dict.fromkeys([names.Ceil, names.Floor, names.FloorDivide, names.Rint, names.Trunc], no_gradient),
    names.Add: lambda y, _, /, a, b: {"a": lambda dy: dy, "b": lambda dy: dy},
    names.Atan2: lambda y, _, /, a, b: {
        "a": lambda dy: dy * _over_squared_length(b, a),
        "b": lambda dy: -dy * _over_squared_length(a, b),
    },
    names.Cast: lambda y, _, /, x, dtype: {"x": lambda dy: dy},
    names.Clip: lambda y, _, /, x, low, high: {
        "x": lambda dy: where((low <= x) & (x <= high), dy, 0),
        "low": lambda dy: where((x < low) & (low < high), dy, 0),
        "high": lambda dy: where((high < x) | (high < low), dy, 0),
    },
    names.Complex: lambda y, _, /, a, b: {"a": lambda dy: real(dy), "b": lambda dy: -imag(dy)},
    names.Conjugate: lambda y, _, /, x: {"x": lambda dy: conj(dy)},
    names.CopySign: lambda y, _, /, a, b: {"a": lambda dy: _abs(where(signbit(b), -dy, dy), a)},
    names.Divide: lambda y, _, /, a, b: {"a": lambda dy: dy / b, "b": lambda dy: -dy * y / b},
    names.Fmod: lambda y, _, /, a, b: {"a": lambda dy: dy, "b": lambda dy: -dy * _truncated_quotient(a, b)},
    names.Hypot: lambda y, _, /, a, b: {"a": lambda dy: dy * (a / y), "b": lambda dy: dy * (b / y)},
    names.Imag: lambda y, _, /, x: {"x": lambda dy: from_parts(0, -dy)},
    names.Ldexp: lambda y, _, /, a, b: {"a": lambda dy: binary(names.Ldexp, dy, b, None)},
    names.LogAddExp: _log_sum(1),
    names.LogAddExp2: _log_sum(_LN2),
    names.Maximum: lambda y, _, /, a, b: {
        "a": lambda dy: _share(dy, a < b, a == b),
        "b": lambda dy: _share(dy, b < a, a == b),
    },
    names.Minimum: lambda y, _, /, a, b: {
        "a": lambda dy: _share(dy, a > b, a == b),
        "b": lambda dy: _share(dy, b > a, a == b),
    },
    names.Mod: lambda y, _, /, a, b: {"a": lambda dy: dy, "b": lambda dy: -dy * (_wide(a) // b)},
    names.Multiply: lambda y, _, /, a, b: {"a": lambda dy: dy * b, "b": lambda dy: dy * a},
    names.Negative: lambda y, _, /, x: {"x": lambda dy: -dy},
    names.NextAfter: lambda y, _, /, a, b, among: {"a": lambda dy: dy},
    # A base of 0 is replaced by 1 where the formula would give 0 * inf for a derivative of 0.
    names.Power: lambda y, _, /, a, b: {
        "a": lambda dy: dy * (b * where((a == 0) & (b == 0), 1, a) ** (_wide(b) - 1)),
        "b": lambda dy: dy * y * log(where((a == 0) & (real(b) >= 0), 1, a)),
    },
    names.Real: lambda y, _, /, x: {"x": lambda dy: dy},
    names.Sign: _sign,
    names.Subtract: lambda y, _, /, a, b: {"a": lambda dy: dy, "b": lambda dy: -dy},
    names.Where: lambda y, _, /, condition, a, b: {
        "a": lambda dy: where(condition, dy, 0),
        "b": lambda dy: where(condition, 0, dy),
    },
}


def _of_input(rule: Callable[[Tensor, Tensor], Tensor]) -> Kernel:
    return lambda y, _, /, x: {"x": lambda dy: rule(dy, x)}


def _of_result(rule: Callable[[Tensor, Tensor], Tensor]) -> Kernel:
    return lambda y, _, /, x: {"x": lambda dy: rule(dy, y)}


RULES |= {name: _of_input(rule) for name, rule in OF_INPUT.items()}
RULES |= {name: _of_result(rule) for name, rule in OF_RESULT.items()}
RULES |= dict.fromkeys((*names.PREDICATES, names.BitwiseInvert, names.BitwiseOr, names.Gcd), no_gradient)
for name, rule in RULES.items():
    register_vjp(name)(rule)
