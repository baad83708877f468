"""The scalar expression of each elementwise kernel, and of each conversion, by WGSL type.

Reductions, scans and matmul take their arithmetic from here too. The functions called are in `wgsl/`.
"""

import re
from collections.abc import Mapping

from tensorweft import kernel_names as names

_NARROW = "i32 u32"
_WIDE = "int64 uint64"
_ANY = f"bool f32 {_NARROW} {_WIDE} complex64"


def by_type(table: Mapping[str, str]) -> dict[str, str]:
    """Spread out a table whose keys each name several types."""
    return {each: expression for types, expression in table.items() for each in types.split()}


def _less(a: str, b: str, or_equal: bool = False) -> dict[str, str]:
    native = f"{a} {'<=' if or_equal else '<'} {b}"
    wide = f"!less_%s({b}, {a})" if or_equal else f"less_%s({a}, {b})"
    return {
        "bool": f"!{a} {'|' if or_equal else '&'} {b}",
        "f32": f"are_ordered(a, b) & ({native})",
        _NARROW: native,
        "int64": wide % "int64",
        "uint64": wide % "uint64",
        "complex64": f"complex_less({a}, {b})" + " | complex_equal(a, b)" * or_equal,
    }


_TABLES: dict[str, dict[str, str]] = {
    names.Abs: {"bool u32 uint64": "x", "i32": "abs(x)", "int64": "abs_int64(x)", "f32": "magnitude(x)"},
    names.Add: {"bool": "a | b", f"f32 complex64 {_NARROW}": "a + b", _WIDE: "add64(a, b)"},
    names.BitwiseAnd: {f"bool {_NARROW} {_WIDE}": "a & b"},
    names.BitwiseInvert: {"bool": "!x", f"{_NARROW} {_WIDE}": "~x"},
    names.BitwiseOr: {f"bool {_NARROW} {_WIDE}": "a | b"},
    names.BitwiseXor: {"bool": "a != b", f"{_NARROW} {_WIDE}": "a ^ b"},
    names.Cast: {_ANY: "x"},
    names.Complex: {"f32": "complex64(a, b)"},
    names.Conjugate: {"complex64": "complex_conjugate(x)"},
    names.Imag: {"complex64": "x.y"},
    names.Real: {"complex64": "x.x"},
    names.Divide: {"f32": "a / b"},
    names.Equal: {
        f"bool {_NARROW}": "a == b",
        "f32": "are_ordered(a, b) & (a == b)",
        _WIDE: "all(a == b)",
        "complex64": "complex_equal(a, b)",
    },
    names.Exp: {"f32": "exponential(x)"},
    names.FloorDivide: {
        "f32": "floor_divide_f32(a, b)",
        "i32": "divide_i32(a, b).x",
        "u32": "select(a / b, 0u, b == 0u)",
        "int64": "divide_int64(a, b).xy",
        "uint64": "divide_uint64(a, b).xy",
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
    names.Log: {"f32": "logarithm(x)"},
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
        f"f32 {_NARROW}": "a * b",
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
        f"bool {_NARROW}": "a != b",
        "f32": "!(are_ordered(a, b) & (a == b))",
        _WIDE: "any(a != b)",
        "complex64": "!complex_equal(a, b)",
    },
    names.Power: {
        "f32": "power_f32(a, b)",
        "i32": "power_i32(a, b)",
        "u32": "power_u32(a, b)",
        "int64": "power_int64(a, b)",
        "uint64": "power_uint64(a, b)",
    },
    names.Relu: {
        "bool u32 uint64": "x",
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
    names.Sigmoid: {"f32": "sigmoid(x)"},
    names.Sqrt: {"f32": "square_root(x)"},
    names.Subtract: {f"f32 complex64 {_NARROW}": "a - b", _WIDE: "add64(a, negate64(b))"},
    names.Tanh: {"f32": "hyperbolic_tangent(x)"},
    names.Where: {_ANY: "select(b, a, condition)"},
}

EXPRESSIONS = {name: by_type(table) for name, table in _TABLES.items()}
"""Kernel name -> type of the last input -> expression in the kernel's input names."""

MULTIPLY_ADD = by_type(
    {
        "bool": "({total} | ({a} & {b}))",
        f"f32 {_NARROW}": "{total} + {a} * {b}",
        _WIDE: "add64({total}, multiply64({a}, {b}))",
        "complex64": "{total} + complex_multiply({a}, {b})",
    }
)
"""Format strings: a matmul tile holds a thousand of these, and as calls they would compile slowly."""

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
