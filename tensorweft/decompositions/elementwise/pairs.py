"""Twice the precision of a float, as the unevaluated sum of two (Dekker, 1971)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorweft.decompositions._shared.floats import constant
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.dtypes import finfo


@dataclass
class Pair:
    head: Tensor
    tail: Tensor

    @staticmethod
    def of(numbers: Any, beside: Tensor) -> Pair:
        """Host numbers in float64, as a pair of float32."""
        head = np.asarray(numbers, np.float32)
        return Pair(constant(head, beside), constant(numbers - head.astype(np.float64), beside))

    def __add__(self, other: Pair) -> Pair:
        head = self.head + other.head
        share = head - self.head
        rounded_off = (self.head - (head - share)) + (other.head - share)
        return Pair(head, rounded_off + self.tail + other.tail)

    def __mul__(self, other: Pair | Tensor) -> Pair:
        factor = other.head if isinstance(other, Pair) else other
        product = _exact_product(self.head, factor)
        tail = product.tail + self.tail * factor
        return Pair(product.head, tail + self.head * other.tail if isinstance(other, Pair) else tail)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Split `x` into two floats with at most half the significand's bits each, so that their products are exact."""
    spread = x * (2.0 ** (finfo(x.dtype).nmant // 2 + 1) + 1)
    leading = spread - (spread - x)
    return leading, x - leading


def _exact_product(a: Tensor, b: Tensor) -> Pair:
    head, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    return Pair(head, (a_high * b_high - head) + a_high * b_low + a_low * b_high + a_low * b_low)
