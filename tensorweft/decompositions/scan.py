"""Hillis and Steele's scan: each round doubles the number of elements that a partial result covers."""

import functools

from tensorweft.decompositions._shared.floats import joined, rounded_once
from tensorweft.decompositions._shared.products import Combine, multiplied, rounds_for
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import CumProd, CumSum
from tensorweft.ops.elementwise import add
from tensorweft.ops.manipulation.reshaping import part


def _double(x: Tensor, combine: Combine, number: int, axis: int) -> Tensor:
    covered = 2**number
    longer = combine(part(x, axis, slice(-covered)), part(x, axis, slice(covered, None)))
    return joined([part(x, axis, slice(covered)), longer], axis)


@register_decomposition(CumSum)
@rounded_once
def cumsum(x: Tensor, axis: int) -> Tensor:
    for number in rounds_for(x.shape[axis]):
        x = _double(x, add, number, axis)
    return x


@register_decomposition(CumProd)
@rounded_once
def cumprod(x: Tensor, axis: int) -> Tensor:
    return multiplied(x, functools.partial(_double, axis=axis), x.shape[axis])
