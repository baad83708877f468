"""The scalar expression of each elementwise kernel, and of each conversion, by WGSL type.

Reductions, scans and matmul take their arithmetic from here too. The functions that they call are in `library/`.
"""

import re
from collections.abc import Mapping
from typing import TypeAlias, TypeVar

from tensorweft import kernel_names as names

T = TypeVar("T")

_Types: TypeAlias = str | tuple[str, ...]
"""One WGSL type, or several."""

_NARROW = ("i32", "u32")
_WIDE = ("int64", "uint64")
_ANY = ("bool", "f32", *_NARROW, *_WIDE, "complex64")


def by_type(table: Mapping[_Types, T]) -> dict[str, T]:
    """The same table with an entry for each type, where a key named several."""
    return {each: value for types, value in table.items() for each in ([types] if isinstance(types, str) else types)}


def _less(a: str, b: str, or_equal: bool = False) -> dict[_Types, str]:
    native = f"{a} {'<=' if or_equal else '<'} {b}"
    return {
        "bool": f"!{a} {'|' if or_equal else '&'} {b}",
        "f32": f"are_ordered(a, b) & ({native})",
        _NARROW: native,
        **{wide: f"!less_{wide}({b}, {a})" if or_equal else f"less_{wide}({a}, {b})" for wide in _WIDE},
        "complex64": f"complex_less({a}, {b})" + " | complex_equal(a, b)" * or_equal,
    }


_TABLES: dict[str, dict[_Types, str]] = {
    names.Abs: {
        ("bool", "u32", "uint64"): "x",
        "i32": "abs(x)",
        "int64": "abs_int64(x)",
        "f32": "magnitude(x)",
        "complex64": "hypotenuse(x.x, x.y)",
    },
    names.Add: {"bool": "a | b", ("f32", "complex64", *_NARROW): "a + b", _WIDE: "add64(a, b)"},
    names.BitwiseAnd: {("bool", *_NARROW, *_WIDE): "a & b"},
    names.BitwiseInvert: {"bool": "!x", (*_NARROW, *_WIDE): "~x"},
    names.BitwiseOr: {("bool", *_NARROW, *_WIDE): "a | b"},
    names.BitwiseXor: {"bool": "a != b", (*_NARROW, *_WIDE): "a ^ b"},
    names.Cast: {_ANY: "x"},
    names.Complex: {"f32": "complex64(a, b)"},
    names.Conjugate: {"complex64": "complex_conjugate(x)"},
    names.Imag: {"complex64": "x.y"},
    names.Real: {"complex64": "x.x"},
    names.Equal: {
        ("bool", *_NARROW): "a == b",
        "f32": "are_ordered(a, b) & (a == b)",
        _WIDE: "all(a == b)",
        "complex64": "complex_equal(a, b)",
    },
    names.FloorDivide: {
        "f32": "floor_divide_f32(a, b)",
        "i32": "divide_i32(a, b).x",
        "u32": "select(a / b, 0u, b == 0u)",
        "int64": "divide_int64(a, b).xy",
        "uint64": "divide_uint64(a, b).xy",
    },
    names.Fmod: {
        "f32": "truncated_remainder(a, b, 0)",
        "i32": "fmod_i32(a, b)",
        "u32": "select(a % b, 0u, b == 0u)",
        "int64": "fmod_int64(a, b)",
        "uint64": "divide_uint64(a, b).zw",
    },
    names.Gcd: {
        "i32": "i32(gcd_u32(u32(abs(a)), u32(abs(b))))",
        "u32": "gcd_u32(a, b)",
        "int64": "gcd_uint64(abs_int64(a), abs_int64(b))",
        "uint64": "gcd_uint64(a, b)",
    },
    names.Greater: _less("b", "a"),
    names.GreaterEqual: _less("b", "a", or_equal=True),
    names.LeftShift: {
        "i32": "select(0, a << u32(b), u32(b) < 32u)",
        "u32": "select(0u, a << b, b < 32u)",
        _WIDE: "shift_left64(a, shift_count(b))",
    },
    names.Less: _less("a", "b"),
    names.LessEqual: _less("a", "b", or_equal=True),
    names.Maximum: {
        "bool": "a | b",
        "f32": "select(b, a, is_nan(a) | (!is_nan(b) & (a > b)))",
        _NARROW: "max(a, b)",
        "complex64": "select(b, a, complex_is_nan(a) | (!complex_is_nan(b) & !complex_less(a, b)))",
        "int64": "select(a, b, less_int64(a, b))",
        "uint64": "select(a, b, less_uint64(a, b))",
    },
    names.Minimum: {
        "bool": "a & b",
        "f32": "select(b, a, is_nan(a) | (!is_nan(b) & (a < b)))",
        _NARROW: "min(a, b)",
        "complex64": "select(b, a, complex_is_nan(a) | (!complex_is_nan(b) & !complex_less(b, a)))",
        "int64": "select(b, a, less_int64(a, b))",
        "uint64": "select(b, a, less_uint64(a, b))",
    },
    names.Mod: {
        "f32": "mod_f32(a, b)",
        "i32": "divide_i32(a, b).y",
        "u32": "select(a % b, 0u, b == 0u)",
        "int64": "divide_int64(a, b).zw",
        "uint64": "divide_uint64(a, b).zw",
    },
    names.Multiply: {
        "bool": "a & b",
        ("f32", *_NARROW): "a * b",
        _WIDE: "multiply64(a, b)",
        "complex64": "complex_multiply(a, b)",
    },
    names.Negative: {
        "f32": "negate_if(x, true)",
        "i32": "-x",
        "u32": "0u - x",
        _WIDE: "negate64(x)",
        "complex64": "complex64(negate_if(x.x, true), negate_if(x.y, true))",
    },
    names.NotEqual: {
        ("bool", *_NARROW): "a != b",
        "f32": "!(are_ordered(a, b) & (a == b))",
        _WIDE: "any(a != b)",
        "complex64": "!complex_equal(a, b)",
    },
    names.Power: {
        "f32": "power_f32(a, b)",
        "complex64": "complex_power(a, b)",
        "i32": "power_i32(a, b)",
        "u32": "power_u32(a, b)",
        "int64": "power_int64(a, b)",
        "uint64": "power_uint64(a, b)",
    },
    names.Relu: {
        ("bool", "u32", "uint64"): "x",
        "f32": "select(0.0, x, is_nan(x) | (x > 0.0))",
        "i32": "max(x, 0)",
        "int64": "select(x, int64(), is_negative64(x))",
    },
    names.RightShift: {
        "i32": "a >> min(u32(b), 31u)",
        "u32": "select(0u, a >> b, b < 32u)",
        "int64": "shift_right_int64(a, shift_count(b))",
        "uint64": "shift_right64(a, shift_count(b))",
    },
    names.Sign: {
        "f32": "sign_f32(x)",
        "i32": "i32(x > 0) - i32(x < 0)",
        "u32": "min(x, 1u)",
        "int64": "select(int64(u32(any(x != int64())), 0u), ~int64(), is_negative64(x))",
        "uint64": "uint64(u32(any(x != uint64())), 0u)",
        "complex64": "complex_sign(x)",
    },
    names.Subtract: {("f32", "complex64", *_NARROW): "a - b", _WIDE: "add64(a, negate64(b))"},
    names.Where: {_ANY: "select(b, a, condition)"},
}

# Each row has the expression for f32, and then that for complex64, if there is one. Swapping the real and imaginary
# parts reflects a number in the diagonal, which turns an odd hyperbolic function into the matching circular one.
_INEXACT: dict[str, tuple[str, ...]] = {
    names.Acos: ("pair_angle(other_leg(x), x).x", "complex_acos(x)"),
    names.Acosh: ("inverse_cosh(x)", "complex_acosh(x)"),
    names.Asin: ("pair_angle(x, other_leg(x)).x", "complex_asin(x)"),
    names.Asinh: ("inverse_sinh(x)", "complex_asin(x.yx).yx"),
    names.Atan: ("pair_angle(x, 1.0).x", "complex_atanh(x.yx).yx"),
    names.Atan2: ("pair_angle(a, b).x",),
    names.Atanh: ("inverse_tanh(x)", "complex_atanh(x)"),
    names.Cbrt: ("cube_root(x)",),
    names.Ceil: ("rounded_to(ceil(x), x)",),
    names.CopySign: ("with_sign_of(a, b)",),
    names.Cos: ("sine_and_cosine(pair_of(x)).y", "complex_cosh(complex_conjugate(x).yx)"),
    names.Cosh: ("sinh_and_cosh(x).y", "complex_cosh(x)"),
    names.Divide: ("divide_f32(a, b)", "complex_divide(a, b)"),
    names.Erf: ("error_function(x)",),
    names.Exp: ("exponential(x)", "complex_exp_of(pair_of(x.x), pair_of(x.y))"),
    names.Exp2: ("exponential2(x)", "complex_exp_of(pair_multiple(x.x, pair_ln2()), pair_multiple(x.y, pair_ln2()))"),
    names.Expm1: ("exponential_minus_one(x)", "complex_exp_minus_one(x)"),
    names.Floor: ("rounded_to(floor(x), x)",),
    names.Hypot: ("hypotenuse(a, b)",),
    names.IsFinite: ("is_finite(x)", "complex_is_finite(x)"),
    names.IsInf: ("is_infinite(x)", "complex_is_infinite(x)"),
    names.Ldexp: ("load_exponent(a, i32(clamp(b, -1000.0, 1000.0)))",),
    names.Log: ("logarithm(x)", "complex_log(x)"),
    names.Log10: ("logarithm_to_base(x, pair_log10_e())", "complex_log_to_base(x, pair_log10_e())"),
    names.Log1p: ("log_one_plus(x)", "complex_log_one_plus(x)"),
    names.Log2: ("logarithm_to_base(x, pair_log2_e())", "complex_log_to_base(x, pair_log2_e())"),
    names.LogAddExp: ("log_add_exp(a, b, false)",),
    names.LogAddExp2: ("log_add_exp(a, b, true)",),
    names.Rint: ("rounded_to(round(x), x)", "complex64(rounded_to(round(x.x), x.x), rounded_to(round(x.y), x.y))"),
    names.Sigmoid: ("sigmoid(x)",),
    names.SignBit: ("has_sign(x)",),
    names.Sin: ("sine_and_cosine(pair_of(x)).x", "complex_sinh(x.yx).yx"),
    names.Sinc: ("cardinal_sine(x)",),
    names.Sinh: ("sinh_and_cosh(x).x", "complex_sinh(x)"),
    names.Sqrt: ("square_root(x)", "complex_root(x)"),
    names.Tan: ("tangent(x)", "complex_tanh(x.yx).yx"),
    names.Tanh: ("hyperbolic_tangent(x)", "complex_tanh(x)"),
    names.Trunc: ("rounded_to(trunc(x), x)",),
}

EXPRESSIONS = {name: by_type(table) for name, table in _TABLES.items()}
"""Kernel name -> type of the last input -> expression in the kernel's input names."""
EXPRESSIONS |= {name: dict(zip(("f32", "complex64"), row, strict=False)) for name, row in _INEXACT.items()}


def _applied(name: str, wgsl_type: str, **operands: str) -> str:
    return re.sub(r"\b[ab]\b", lambda operand: f"({operands[operand[0]]})", EXPRESSIONS[name][wgsl_type])


EXPRESSIONS[names.Clip] = {
    each: _applied(names.Minimum, each, a="high", b=_applied(names.Maximum, each, a="low", b="x")) for each in _ANY
}

NEXT_AFTER = {
    dtype: f"select(not_a_number(), {neighbour}, are_ordered(a, b))"
    for dtype, neighbour in {
        "float16": "from_float16(next_bits(to_float16(a), to_float16(b), 0x8000u))",
        "bfloat16": "bitcast<f32>(next_bits(to_bfloat16(a), to_bfloat16(b), 0x8000u) << 16u)",
        "float32": "bitcast<f32>(next_bits(bitcast<u32>(a), bitcast<u32>(b), 0x80000000u))",
    }.items()
}
"""By dtype, since all three are loaded as f32."""

MULTIPLY_ADD = by_type(
    {
        "bool": "({total} | ({a} & {b}))",
        ("f32", *_NARROW): "{total} + {a} * {b}",
        _WIDE: "add64({total}, multiply64({a}, {b}))",
        "complex64": "{total} + complex_multiply({a}, {b})",
    }
)
"""Format strings, not WGSL functions: a matmul tile holds a thousand of these, and as calls they would compile
slowly."""

_CONVERSIONS = {
    "bool": by_type({"f32": "f32(x)", "i32": "i32(x)", "u32": "u32(x)", _WIDE: "vec2u(u32(x), 0u)"}),
    "i32": by_type({"bool": "x != 0", "f32": "i32_to_f32(x)", "u32": "u32(x)", _WIDE: "vec2u(u32(x), u32(x >> 31u))"}),
    "u32": by_type({"bool": "x != 0u", "f32": "u32_to_f32(x)", "i32": "i32(x)", _WIDE: "vec2u(x, 0u)"}),
    "int64": {"bool": "(x.x | x.y) != 0u", "f32": "int64_to_f32(x)", "i32": "i32(x.x)", "u32": "x.x", "uint64": "x"},
    "uint64": {"bool": "(x.x | x.y) != 0u", "f32": "uint64_to_f32(x)", "i32": "i32(x.x)", "u32": "x.x", "int64": "x"},
    "f32": by_type(
        {
            "bool": "magnitude_bits(x) != 0u",
            "i32": "f32_to_i32(x)",
            "u32": "f32_to_64(x).x",
            _WIDE: "f32_to_64(x)",
        }
    ),
}


def conversion(source: str, target: str) -> str:
    """The expression that converts `x`."""
    if source == target:
        return "x"
    if target == "complex64":
        return f"complex64({conversion(source, 'f32')}, 0.0)"
    if source == "complex64":
        of_real_part = re.sub(r"\bx\b(?<!\.x)", "x.x", conversion("f32", target))
        return "!is_zero(x.x) | !is_zero(x.y)" if target == "bool" else of_real_part
    return _CONVERSIONS[source][target]
