"""Arithmetic, comparison and logic, element by element.

Operands broadcast and are promoted to one dtype. ``out`` is a tensor to write the result to, as ``+=`` does.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.core import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, numeric, promote, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import check, views
from tensorweft.ops.convert import absorbs, backend_of, cast, common_operands, convert_to_tensor, scalar_beside
from tensorweft.ops.creation import zeros_like

__all__ = [
    "abs",
    "add",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_or",
    "bitwise_xor",
    "conj",
    "divide",
    "equal",
    "exp",
    "floor_divide",
    "greater",
    "greater_equal",
    "imag",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "positive",
    "power",
    "real",
    "right_shift",
    "sigmoid",
    "sqrt",
    "subtract",
    "tanh",
    "where",
]

DTypeRule = Callable[[DType], DType]


def unary(name: str, x: TensorLike, out: Tensor | None, rule: DTypeRule | None = None) -> Tensor:
    x = convert_to_tensor(x, "x")
    return views.deliver(ENGINE.run_kernel(name, {"x": cast(x, rule(x.dtype)) if rule else x}, {}), out)


def _binary(name: str, a: Any, b: Any, out: Tensor | None, rule: DTypeRule | None = None) -> Tensor:
    if not (type(a) is type(b) is Tensor and a._value.dtype is b._value.dtype and (not rule or _keeps(rule, a))):
        a, b = _promoted(a, b, out, rule)
    inputs = {"a": a, "b": b}
    shape = a._value.shape
    if shape != b._value.shape and b._value.shape:
        shape = check.broadcastable(inputs)
    if out is None:
        return ENGINE.run_kernel(name, inputs, {})
    if out is a and a._base is None and a.shape == shape and name not in names.PREDICATES:
        return views.overwrite(name, inputs, {})
    return views.deliver(ENGINE.run_kernel(name, inputs, {}), out)


def _keeps(rule: DTypeRule | None, x: Tensor) -> bool:
    return rule is None or rule(x._value.dtype) is x._value.dtype


def _promoted(a: Any, b: Any, out: Tensor | None, rule: DTypeRule | None) -> Iterable[Tensor]:
    if absorbs(a, b) and _keeps(rule, a):
        return a, scalar_beside(a, b, "b")
    if absorbs(b, a) and _keeps(rule, b):
        return scalar_beside(b, a, "a"), b
    if out is not a or type(a) is not Tensor:
        return common_operands({"a": a, "b": b}, rule).values()
    while True:  # a cast that falls back reads `a`, and in a browser another task may update it during that read
        before = a._current()
        first, second = common_operands({"a": a, "b": b}, rule).values()
        if first is a or a._current() is before:
            return first, second


def _signed_arithmetic(dtype: DType) -> DType:
    if dtype.kind == "b":
        raise invalid(TypeError, "operands must be numbers, but got bool. Use ^ or ~, or convert with astype.")
    return dtype


def _real(dtype: DType) -> DType:
    check.kind(dtype, "biuf", "real", "operands")
    return numeric(dtype)


def _bits(dtype: DType) -> DType:
    check.kind(dtype, "biu", "integers or bools with a common integer dtype", "operands")
    return dtype


def _shiftable(dtype: DType) -> DType:
    return numeric(_bits(dtype))


def _truth(dtype: DType) -> DType:
    return dtypes.bool_


def _compare(name: str, a: Any, b: Any, out: Tensor | None) -> Tensor:
    """Compare exactly, even integers that have no common dtype."""
    types = [getattr(each, "dtype", None) for each in (a, b)]
    if {getattr(dtype, "kind", None) for dtype in types} == {"i", "u"} and dtypes.uint64 in types:
        backend = backend_of([a, b])
        a, b = (convert_to_tensor(each, key, backend=backend) for key, each in (("a", a), ("b", b)))
        if promote([a.dtype, b.dtype]).kind == "f":
            # Where the signed operand is negative the unsigned one may as well be 0.
            by_sign = _binary(name, a, 0, None) if a.dtype.kind == "i" else _binary(name, 0, b, None)
            by_bits = _binary(name, a, b, None, lambda _: dtypes.uint64)
            return views.deliver(where((a if a.dtype.kind == "i" else b) < 0, by_sign, by_bits), out)
    try:
        return _binary(name, a, b, out)
    except OverflowError:
        if (type(a) is int) == (type(b) is int):
            raise
        # A Python integer beyond the other operand's range compares with every element as it does with 0.
        other, number = (b, a) if type(a) is int else (a, b)
        other = convert_to_tensor(other, "a")
        zeros, sign = _binary(names.Less, other, other, None), 1 if number > 0 else -1
        return _binary(name, sign, zeros, out) if type(a) is int else _binary(name, zeros, sign, out)


# Arithmetic


@op
def add(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a + b``.

    >>> tw.add([1, 2], 10).tolist()
    [11, 12]
    """
    return _binary(names.Add, a, b, out)


@op
def subtract(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a - b``.

    >>> tw.subtract([1, 2], 10).tolist()
    [-9, -8]
    """
    return _binary(names.Subtract, a, b, out, _signed_arithmetic)


@op
def multiply(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a * b``.

    >>> tw.multiply([1, 2], 1.5).tolist()
    [1.5, 3.0]
    """
    return _binary(names.Multiply, a, b, out)


@op
def divide(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a / b``. Integers give floats.

    >>> tw.divide([1, 3], 2).tolist()
    [0.5, 1.5]
    """
    return _binary(names.Divide, a, b, out, inexact)


@op
def floor_divide(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a // b``, rounded down. An integer divided by 0 is 0.

    >>> tw.floor_divide([7, -7], 2).tolist()
    [3, -4]
    """
    return _binary(names.FloorDivide, a, b, out, _real)


@op
def mod(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a % b``, with the sign of `b`. An integer modulo 0 is 0.

    >>> tw.mod([7, -7], 3).tolist()
    [1, 2]
    """
    return _binary(names.Mod, a, b, out, _real)


@op
def power(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a ** b``.

    An integer to a negative integer power is an error, unless the exponent is in a tensor: then it is truncated.

    >>> tw.power([2, 3], 3).tolist()
    [8, 27]
    """
    inputs = common_operands({"a": a, "b": b}, numeric)
    if inputs["b"].dtype.kind == "i" and not isinstance(b, Tensor) and np.any(np.asarray(b) < 0):
        raise invalid(ValueError, f"integers have no negative powers, but b is {brief(b)}. Make a or b a float.")
    if type(b) in (int, float) and b == 2:
        return _binary(names.Multiply, inputs["a"], inputs["a"], out)
    return _binary(names.Power, inputs["a"], inputs["b"], out)


@op
def maximum(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The larger of each pair, or NaN if either is NaN.

    >>> tw.maximum([1, 5], 3).tolist()
    [3, 5]
    """
    return _binary(names.Maximum, a, b, out)


@op
def minimum(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The smaller of each pair, or NaN if either is NaN.

    >>> tw.minimum([1, 5], 3).tolist()
    [1, 3]
    """
    return _binary(names.Minimum, a, b, out)


@op
def negative(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``-x``.

    >>> tw.negative([1, -2]).tolist()
    [-1, 2]
    """
    return unary(names.Negative, x, out, _signed_arithmetic)


@op
def positive(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``+x``: a copy.

    >>> tw.positive([1, -2]).tolist()
    [1, -2]
    """
    x = convert_to_tensor(x, "x")
    _signed_arithmetic(x.dtype)
    return views.deliver(x.copy(), out)


@op
def abs(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The absolute value. Its gradient at 0 is 0.

    >>> tw.abs([-1.5, 2.0]).tolist()
    [1.5, 2.0]
    """
    return unary(names.Abs, x, out)


@op
def exp(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """e to the power of `x`.

    >>> tw.exp([0.0, float("-inf")]).tolist()
    [1.0, 0.0]
    """
    return unary(names.Exp, x, out, inexact)


@op
def log(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The natural logarithm.

    >>> tw.log([1, 0]).tolist()
    [0.0, -inf]
    """
    return unary(names.Log, x, out, inexact)


@op
def sqrt(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The square root.

    >>> tw.sqrt([4, 9, -1]).tolist()
    [2.0, 3.0, nan]
    """
    return unary(names.Sqrt, x, out, inexact)


@op
def tanh(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent.

    >>> tw.tanh([-100, 0, 100]).tolist()
    [-1.0, 0.0, 1.0]
    """
    return unary(names.Tanh, x, out, inexact)


@op
def sigmoid(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``1 / (1 + exp(-x))``, without overflow.

    >>> tw.sigmoid([-200, 0, 200]).tolist()
    [0.0, 0.5, 1.0]
    """
    return unary(names.Sigmoid, x, out, lambda dtype: inexact(_real(dtype)))


# Comparison


@op
def equal(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a == b``.

    >>> tw.equal([1, 2, 3], 2).tolist()
    [False, True, False]
    """
    return _compare(names.Equal, a, b, out)


@op
def not_equal(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a != b``.

    >>> tw.not_equal([1, 2, 3], 2).tolist()
    [True, False, True]
    """
    return _compare(names.NotEqual, a, b, out)


@op
def less(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a < b``.

    >>> tw.less([1, 2, 3], 2).tolist()
    [True, False, False]
    """
    return _compare(names.Less, a, b, out)


@op
def less_equal(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a <= b``.

    >>> tw.less_equal([1, 2, 3], 2).tolist()
    [True, True, False]
    """
    return _compare(names.LessEqual, a, b, out)


@op
def greater(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a > b``.

    >>> tw.greater([1, 2, 3], 2).tolist()
    [False, False, True]
    """
    return _compare(names.Greater, a, b, out)


@op
def greater_equal(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a >= b``.

    >>> tw.greater_equal([1, 2, 3], 2).tolist()
    [False, True, True]
    """
    return _compare(names.GreaterEqual, a, b, out)


@op
def isnan(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Where `x` is NaN.

    >>> tw.isnan([1.0, float("nan")]).tolist()
    [False, True]
    """
    x = convert_to_tensor(x, "x")
    return _binary(names.NotEqual, x, x, out)


@op
def where(condition: TensorLike, a: TensorLike, b: TensorLike, /) -> Tensor:
    """`a` where `condition` is true, and `b` elsewhere.

    >>> tw.where([True, False], [1, 2], 0).tolist()
    [1, 0]
    """
    backend = backend_of([condition, a, b])
    mask = convert_to_tensor(condition, "condition", dtype=dtypes.bool_, backend=backend)
    inputs = {"condition": mask, **common_operands({"a": a, "b": b}, backend=backend)}
    check.broadcastable(inputs)
    return ENGINE.run_kernel(names.Where, inputs, {})


# Logic


@op
def logical_and(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Whether both are nonzero.

    >>> tw.logical_and([0, 2, 2], [1, 0, 3]).tolist()
    [False, False, True]
    """
    return _binary(names.BitwiseAnd, a, b, out, _truth)


@op
def logical_or(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Whether either is nonzero.

    >>> tw.logical_or([0, 2, 0], [0, 0, 3]).tolist()
    [False, True, True]
    """
    return _binary(names.BitwiseOr, a, b, out, _truth)


@op
def logical_xor(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Whether exactly one is nonzero.

    >>> tw.logical_xor([0, 2, 2], [0, 0, 3]).tolist()
    [False, True, False]
    """
    return _binary(names.BitwiseXor, a, b, out, _truth)


@op
def logical_not(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Whether `x` is zero.

    >>> tw.logical_not([0, 2]).tolist()
    [True, False]
    """
    return unary(names.BitwiseInvert, x, out, _truth)


@op
def bitwise_and(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a & b``.

    >>> tw.bitwise_and([12, 10], 6).tolist()
    [4, 2]
    """
    return _binary(names.BitwiseAnd, a, b, out, _bits)


@op
def bitwise_or(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a | b``.

    >>> tw.bitwise_or([12, 1], 6).tolist()
    [14, 7]
    """
    return _binary(names.BitwiseOr, a, b, out, _bits)


@op
def bitwise_xor(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a ^ b``.

    >>> tw.bitwise_xor([12, 10], 6).tolist()
    [10, 12]
    """
    return _binary(names.BitwiseXor, a, b, out, _bits)


@op
def bitwise_invert(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``~x``.

    >>> tw.bitwise_invert([0, 5]).tolist()
    [-1, -6]
    """
    return unary(names.BitwiseInvert, x, out, _bits)


@op
def left_shift(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a << b``. Shifting by the dtype's width or more gives 0.

    >>> tw.left_shift(1, [3, 32]).tolist()
    [8, 0]
    """
    return _binary(names.LeftShift, a, b, out, _shiftable)


@op
def right_shift(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a >> b``, keeping the sign.

    >>> tw.right_shift([16, -16], [2, 40]).tolist()
    [4, -1]
    """
    return _binary(names.RightShift, a, b, out, _shiftable)


# Complex numbers


def from_parts(real: TensorLike, imag: TensorLike) -> Tensor:
    """``real + 1j * imag``, with infinities and signed zeros intact."""
    return _binary(names.Complex, real, imag, None, working_dtype)


@op
def real(x: TensorLike, /) -> Tensor:
    """The real part.

    >>> tw.real([1 + 2j]).tolist()
    [1.0]
    """
    x = convert_to_tensor(x, "x")
    return ENGINE.run_kernel(names.Real, {"x": x}, {}) if x.dtype.kind == "c" else x.copy()


@op
def imag(x: TensorLike, /) -> Tensor:
    """The imaginary part.

    >>> tw.imag([1 + 2j]).tolist()
    [2.0]
    """
    x = convert_to_tensor(x, "x")
    return ENGINE.run_kernel(names.Imag, {"x": x}, {}) if x.dtype.kind == "c" else zeros_like(x)


@op
def conj(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The complex conjugate.

    >>> tw.conj([1 + 2j]).tolist()
    [(1-2j)]
    """
    x = convert_to_tensor(x, "x")
    return unary(names.Conjugate, x, out) if x.dtype.kind == "c" else views.deliver(x.copy(), out)
