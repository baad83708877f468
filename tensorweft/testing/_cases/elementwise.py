import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.testing._case import ANY, EITHER_ZERO, EXACT, Case, Row, Tolerance, of_kinds
from tensorweft.testing._data import Array, Data, widened

ROUNDED = Tolerance(1)
FEW_ULPS = Tolerance(8)


def _larger_operand(result: Array, /, a: Array, b: Array) -> Any:
    """The scale for LogAddExp, where the logarithm may cancel the larger operand."""
    return np.maximum(np.abs(result), np.abs(np.maximum(a, b)))


def _with_exponent(result: Array, /, a: Array, b: Array) -> Any:
    """The scale for a complex Power, where rounding the exponent rotates the result."""
    return np.abs(result) * (1 + np.nan_to_num(np.abs(b * np.log(a)), posinf=0))


# The kernels, the dtypes that they get, and their tolerance for real floats.
_TABLE: list[tuple[str, tuple[DType, ...], Tolerance]] = [
    ("Abs Equal Greater GreaterEqual Less LessEqual NotEqual Where", ANY, EXACT),
    ("Clip Maximum Minimum", ANY, EITHER_ZERO),
    ("Add Multiply", ANY, ROUNDED),
    ("Negative", of_kinds("iufc"), EXACT),
    ("Sign", of_kinds("iufc"), EITHER_ZERO),
    ("Subtract", of_kinds("iufc"), ROUNDED),
    ("Power", of_kinds("iufc"), FEW_ULPS),
    ("Fmod", of_kinds("iuf"), EXACT),
    ("Mod", of_kinds("iuf"), ROUNDED),
    ("FloorDivide", of_kinds("iuf"), Tolerance(4)),
    ("BitwiseAnd BitwiseInvert BitwiseOr BitwiseXor", of_kinds("biu"), EXACT),
    ("Gcd LeftShift RightShift", of_kinds("iu"), EXACT),
    ("IsFinite IsInf Rint", of_kinds("fc"), EXACT),
    ("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh", of_kinds("fc"), FEW_ULPS),
    ("Divide Exp Exp2 Expm1 Log Log10 Log1p Log2 Sqrt", of_kinds("fc"), FEW_ULPS),
    ("Ceil CopySign Floor NextAfter SignBit Trunc", of_kinds("f"), EXACT),
    ("Atan2 Cbrt Erf Hypot Sigmoid", of_kinds("f"), FEW_ULPS),
    ("Sinc", of_kinds("f"), Tolerance(8, signed_zeros=False)),
    ("LogAddExp LogAddExp2", of_kinds("f"), Tolerance(8, _larger_operand, signed_zeros=False)),
    ("Complex Ldexp", of_kinds("f", halves=False), EXACT),
    ("Conjugate Imag Real", of_kinds("c"), EXACT),
]
_COMPLEX_TOLERANCES = {
    **dict.fromkeys((names.Abs, names.Multiply, names.Sign), FEW_ULPS),
    names.Power: Tolerance(8, _with_exponent),
}
_TAKE_ANY_COMPLEX = {"Conjugate", "Equal", "Imag", "IsFinite", "IsInf", "Negative", "NotEqual", "Real", "Where"}


def _case(label: str, name: str, data: Data, tolerance: Tolerance, *operands: Any) -> Case:
    """The kernel gets as many of the three operands as it takes."""
    inputs = dict(zip(names.SIGNATURES[name][0], operands, strict=False))
    attrs: dict[str, Any] = {}
    if name == names.Where:
        inputs["condition"] = widened(np.asarray(operands[0])).real > 0
    elif name == names.Ldexp:
        inputs["b"] = np.rint(np.nan_to_num(inputs["b"]))
    elif name == names.NextAfter:
        attrs["among"] = data.dtype
    elif name == names.Cast:
        return Case(label, inputs, {"dtype": dtypes.int32 if data.kind == "b" else dtypes.bool_})
    return Case(label, inputs, attrs, _COMPLEX_TOLERANCES.get(name, tolerance) if data.kind == "c" else tolerance)


def _values(tolerance: Tolerance, name: str, data: Data) -> Iterator[Case]:
    count = len(names.SIGNATURES[name][0])
    edges = data.edges(finite=data.kind == "c" and name not in _TAKE_ANY_COMPLEX)
    if count == 3 and len(edges) > 16:
        edges = np.concatenate([edges[:8], edges[-8:]])
    yield _case(
        "edge values", name, data, tolerance, *(each.ravel() for each in np.meshgrid(*[edges] * count, indexing="ij"))
    )
    yield _case("random values", name, data, tolerance, *(data.spread(1031) for _ in range(count)))


def _shapes(tolerance: Tolerance, name: str, data: Data) -> Iterator[Case]:
    def case(label: str, *shapes: tuple[int, ...]) -> Case:
        return _case(label, name, data, tolerance, *(data.random(*shape) for shape in shapes))

    cube = case("3 axes", *[(3, 5, 7)] * 3)
    yield from cube.as_views()
    yield case("0-d", (), (), ())
    yield case("empty", (0, 3), (3,), (0, 1))
    yield case("long", *[(70_001,)] * 3)
    stretched = np.broadcast_to(data.random(3, 1, 7), (3, 5, 7))
    yield _case("a broadcast view", name, data, tolerance, stretched, data.random(3, 5, 7), stretched)
    if len(cube.inputs) > 1:
        x, two, three = data.random(37), data.of(2)[()], data.of(3)[()]
        yield case("broadcasting", (3, 1, 7), (5, 1), (7,))
        yield _case("a Python number last", name, data, tolerance, x, two, three)
        yield _case("a Python number first", name, data, tolerance, three, x, x)
    if len(cube.inputs) == 2 and name in names.ELEMENTWISE - names.RETYPING:
        yield cube.in_place()


def _casts(name: str, data: Data) -> Iterator[Case]:
    for target in ANY:
        if target is data.dtype:
            continue
        x = np.concatenate([data.edges(), data.spread(200)])
        if data.kind in "fc" and target.kind in "iu":  # out of range, the result is undefined
            info, real = np.iinfo(target._stored), widened(x).real
            x = x[(np.trunc(real) >= float(info.min)) & (real < math.ldexp(1, info.max.bit_length()))]
        # An integer may be rounded in two steps, and so may a float64 on its way to 16 bits.
        twice = target.kind in "fc" and data.dtype.itemsize > 2 and (data.kind in "iu" or target.itemsize == 2)
        twice = twice and data.dtype not in (dtypes.float32, dtypes.complex64)
        yield Case(f"to {target}", {"x": x}, {"dtype": target}, ROUNDED if twice else EXACT)


def elementwise_row(types: tuple[DType, ...], tolerance: Tolerance, reference: Callable[..., Any] | None = None) -> Row:
    return Row(types, partial(_values, tolerance), partial(_shapes, tolerance), reference)


ROWS = {name: elementwise_row(types, tolerance) for kernels, types, tolerance in _TABLE for name in kernels.split()}
ROWS[names.Cast] = Row(ANY, _casts, partial(_shapes, EXACT))
