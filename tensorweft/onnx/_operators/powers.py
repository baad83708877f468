"""Pow. An integer's power is exact, or with a fractional exponent about as precise as float64, which a GPU lacks."""

import decimal
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorweft as tw
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Power
from tensorweft.onnx._operators.elementwise import aligned
from tensorweft.onnx._registry import TensorOrArray, on_device, operator, widened
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.elementwise.operands import binary
from tensorweft.ops.indexing.gathering import unchecked_take

_EXACT = 2**24  # float32 holds the integers up to it, and only even ones beyond


@operator("Pow", raw="b", upcast=True)
def power(a: Tensor, b: TensorOrArray, *, axis: int | None = None, broadcast: int = 0) -> Tensor:
    known = b if isinstance(b, np.ndarray) and b.dtype.kind in "iuf" else None
    if known is not None and known.size == 1 and known.ndim <= a.ndim and known.item() == 2:
        return a * a
    exponent = widened(aligned(on_device(b, a._value.backend), a.ndim, axis))
    if a.dtype.kind == "f":
        y = cast(a**exponent, a.dtype)
        if exponent.dtype.kind == "f" or (known is not None and (abs(known) <= _EXACT).all()):
            return y
        return tw.where((exponent & 1 == 1) & (a < 0) & (y > 0), -y, y)
    if exponent.dtype.kind != "f":
        return _whole_power(a, exponent)
    is_whole = (tw.trunc(exponent) == exponent).all() if known is None else bool((np.trunc(known) == known).all())
    whole = cast(tw.clip(exponent, -_EXACT, _EXACT), tw.int32)
    result: Tensor = tw.cond(
        is_whole,
        lambda: _whole_power(a, whole),
        lambda: tw.where(tw.trunc(exponent) == exponent, _whole_power(a, whole), truncated_power(a, exponent)),
    )
    return result


def _whole_power(a: Tensor, exponent: Tensor) -> Tensor:
    """An integer to an integer power. A negative exponent, which `tw.power` refuses, gives the truncated result."""
    exponent = cast(exponent, tw.int64) if exponent.dtype.kind == "u" else exponent
    return cast(binary(Power, a, exponent, None), a.dtype)


def truncated_power(a: Tensor, b: Tensor) -> Tensor:
    """An integer to the power of a float, truncated to an integer."""
    if a.device == "cpu" or b.dtype is tw.float64:
        return cast(cast(a, tw.float64) ** cast(b, tw.float64), a.dtype)
    estimate = cast(a, tw.float32) ** b
    is_unsure = (a > 1) & (b > 0) & (estimate < 2.0**63)
    precise = _in_fixed_point(cast(tw.where(is_unsure, a, 1), tw.int64), tw.where(is_unsure, b, 0))
    return tw.where(is_unsure, cast(precise, a.dtype), cast(estimate, a.dtype))


def _in_fixed_point(a: Tensor, b: Tensor) -> Tensor:
    """``2 ** (b * log2(a))`` in fixed point. Logarithms have 56 fractional bits, and numbers near 1 have 62."""
    rough = cast(tw.log2(cast(a, tw.float32)) * 2.0**16, tw.int64)
    inverse, shift = _exp2(-rough << 40)
    excess = _times(_shifted(a, shift + 62), inverse) - 2**62  # of a over 2**rough, which is under 2**-15
    u = cast(excess, tw.float32) * 2.0**-62
    rest = excess - (_times(excess, excess) >> 1) + cast(u * u * u * (2.0**62 / 3), tw.int64)  # log(1 + excess)
    factor = cast(b * 2.0**40, tw.int64)
    y, shift = _exp2(factor * rough + _times(_times(rest, round(2**62 / math.log(2))), factor << 16))
    return _shifted((y >> 1) + (y >> 54), shift - 61)  # a little more, so that a whole result is not just missed


def _times(a: Tensor, b: Any) -> Tensor:
    """``a * b >> 62``, without the overflow."""
    low = 2**31 - 1
    product: Tensor = (a >> 31) * (b >> 31) + ((a >> 31) * (b & low) >> 31) + ((a & low) * (b >> 31) >> 31)
    return product


def _shifted(x: Tensor, count: Tensor) -> Tensor:
    return x << tw.maximum(count, 0) >> tw.maximum(-count, 0)


def _exp2(x: Tensor) -> tuple[Tensor, Tensor]:
    """``2 ** x`` in fixed point, as a mantissa from 1 to 2 and an exponent."""
    table = tw.asarray(_powers_of_two(), tw.int64, device=x.device)
    factors = (unchecked_take(table, cast(x >> 48 - 8 * i & 255, tw.int32) + 256 * i) for i in range(7))
    return functools.reduce(_times, factors), x >> 56


@functools.cache
def _powers_of_two() -> NDArray[np.int64]:
    """A table of ``2 ** x``, for each value of each fractional byte of x."""
    with decimal.localcontext(decimal.Context(30)):
        powers = [2 ** (62 + decimal.Decimal(byte) / 256**i) for i in range(1, 8) for byte in range(256)]
    return np.array([round(each) for each in powers], np.int64)
