"""Sums, products, quotients and signs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, numeric, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import assertions
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import HostData, cast, classify, common_operands, convert_to_tensor
from tensorweft.ops._shared.host_operands import is_conditional, is_placed, on_host
from tensorweft.ops.elementwise.operands import (
    binary,
    deliver,
    listed,
    real_float,
    real_number,
    signed_arithmetic,
    unary,
)
from tensorweft.ops.elementwise.selection import where


@op
def add(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a + b``.

    >>> tw.add([1, 2], 10).tolist()
    [11, 12]
    """
    return binary(names.Add, a, b, out)


@op
def add_n(inputs: Sequence[TensorLike], /, out: Tensor | None = None) -> Tensor:
    """The sum of several tensors.

    >>> tw.add_n([[1, 2], [10, 20], 100]).tolist()
    [111, 122]
    """
    terms = common_operands(listed(inputs, "inputs"))
    check.broadcastable(terms)
    first, *rest = terms.values()
    total = cast(first, _unrounded(first.dtype))
    for term in rest:
        total = add(total, term)
    return deliver(cast(total, first.dtype) if rest else first.copy(), out)


def _unrounded(dtype: DType) -> DType:
    return working_dtype(dtype) if dtype.kind == "f" else dtype


@op
def subtract(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a - b``.

    >>> tw.subtract([1, 2], 10).tolist()
    [-9, -8]
    """
    return binary(names.Subtract, a, b, out, signed_arithmetic)


@op
def multiply(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a * b``.

    >>> tw.multiply([1, 2], 1.5).tolist()
    [1.5, 3.0]
    """
    return binary(names.Multiply, a, b, out)


@op
def divide(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a / b``. Integers give floats.

    >>> tw.divide([1, 3], 2).tolist()
    [0.5, 1.5]
    """
    return binary(names.Divide, a, b, out, inexact)


@op
def divide_no_nan(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a / b``, but 0 where `b` is 0. So are its gradients.

    >>> tw.divide_no_nan([1, 3], [0, 2]).tolist()
    [0.0, 1.5]
    """
    a, b = common_operands({"a": a, "b": b}, inexact).values()
    undefined = b == 0
    return deliver(where(undefined, 0, divide(a, where(undefined, 1, b))), out)


@op
def reciprocal(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``1 / x``. Integers give floats.

    >>> tw.reciprocal([2, -4]).tolist()
    [0.5, -0.25]
    """
    return divide(1, convert_to_tensor(x, "x"), out)


@op
def floor_divide(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a // b``, rounded down. An integer divided by 0 is 0.

    >>> tw.floor_divide([7, -7], 2).tolist()
    [3, -4]
    """
    return binary(names.FloorDivide, a, b, out, real_number)


@op
def mod(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a % b``, with the sign of `b`. An integer modulo 0 is 0.

    >>> tw.mod([7, -7], 3).tolist()
    [1, 2]
    """
    return binary(names.Mod, a, b, out, real_number)


@op
def fmod(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The remainder with the sign of `a`, as in C. An integer modulo 0 is 0.

    >>> tw.fmod([7, -7], 3).tolist()
    [1, -1]
    """
    return binary(names.Fmod, a, b, out, real_number)


@op
def gcd(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The greatest common divisor of integers.

    >>> tw.gcd([12, -9, 0], 6).tolist()
    [6, 3, 6]
    """
    return binary(names.Gcd, a, b, out, _integer)


@op
def lcm(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The least common multiple of integers.

    >>> tw.lcm([4, -9, 0], 6).tolist()
    [12, 18, 0]
    """
    a, b = common_operands({"a": a, "b": b}, _integer).values()
    return multiply(abs(a // gcd(a, b)), abs(b), out)


def _integer(dtype: DType) -> DType:
    check.kind(dtype, "iu", "integers with a common integer dtype", "operands")
    return dtype


def _refuse_negative(b: Any) -> Any:
    if np.any(np.asarray(b) < 0):
        message = f"integers have no negative powers, but b is {brief(b)}. Make a or b a float."
        raise invalid(ValueError, message, "power")
    return b


@op
def power(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a ** b``.

    An integer to a negative integer power is a ValueError.

    >>> tw.power([2, 3], 3).tolist()
    [8, 27]
    """
    inputs = common_operands({"a": a, "b": b}, numeric)
    if inputs["b"].dtype.kind == "i":
        if not (is_placed(source := classify(b, "b")) or is_conditional(source)):
            on_host(_refuse_negative, source.data if isinstance(source, HostData) else source)
        elif source.dtype.kind == "i" and inputs["a"].size:
            message = "integers have no negative powers, but b holds {value}. Make a or b a float."
            assertions.within(inputs["b"], 0, 2**63, ValueError, message)
    if type(b) in (int, float) and b == 2:
        return binary(names.Multiply, inputs["a"], inputs["a"], out)
    return binary(names.Power, inputs["a"], inputs["b"], out)


@op
def square(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``x * x``.

    >>> tw.square([3, -4]).tolist()
    [9, 16]
    """
    x = convert_to_tensor(x, "x")
    return binary(names.Multiply, x, x, out, numeric)


@op
def squared_difference(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``(a - b) ** 2``.

    >>> tw.squared_difference([1, 7], 4).tolist()
    [9, 9]
    """
    a, b = common_operands({"a": a, "b": b}, signed_arithmetic).values()
    return deliver(cast(square(cast(a, _unrounded(a.dtype)) - b), a.dtype), out)


@op
def negative(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``-x``.

    >>> tw.negative([1, -2]).tolist()
    [-1, 2]
    """
    return unary(names.Negative, x, out, signed_arithmetic)


@op
def positive(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``+x``: a copy.

    >>> tw.positive([1, -2]).tolist()
    [1, -2]
    """
    x = convert_to_tensor(x, "x")
    signed_arithmetic(x.dtype)
    return deliver(x.copy(), out)


@op
def abs(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The absolute value. Its gradient at 0 is 0.

    >>> tw.abs([-1.5, 2.0]).tolist()
    [1.5, 2.0]
    """
    return unary(names.Abs, x, out)


@op
def sign(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """-1, 0 or 1, and NaN for NaN. For a complex number, ``x / abs(x)``.

    >>> tw.sign([-3, 0, 2]).tolist()
    [-1, 0, 1]
    """
    return unary(names.Sign, x, out, _signed)


def _signed(dtype: DType) -> DType:
    check.kind(dtype, "iufc", "a number", "x")
    return dtype


@op
def heaviside(x: TensorLike, at_zero: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The step function: 0 where `x` is negative, 1 where it is positive, and `at_zero` between.

    >>> tw.heaviside([-2, 0, 3], 0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    operands = common_operands({"x": x, "at_zero": at_zero}, real_float)
    check.broadcastable(operands)
    signs = sign(operands["x"])
    return deliver(where(signs == 0, operands["at_zero"], where(signs < 0, 0, signs)), out)


absolute = abs
pow = power
remainder = mod
true_divide = divide
