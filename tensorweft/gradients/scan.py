"""Gradients of cumulative sums and products."""

from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import CumProd, CumSum
from tensorweft.ops import scan
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import zeros_like
from tensorweft.ops.manipulation.joining import concatenate, stack
from tensorweft.ops.manipulation.reshaping import moveaxis


@register_vjp(CumSum)
def cumsum(y: Tensor, needed: Needed, /, x: Tensor, axis: int) -> Pullbacks:
    return {"x": lambda dy: scan.cumsum(dy, axis, reverse=True)}


@register_vjp(CumProd)
def cumprod(y: Tensor, needed: Needed, /, x: Tensor, axis: int) -> Pullbacks:
    def slopes(dy: Tensor) -> Tensor:
        factors, terms = (moveaxis(cast(each, working_dtype(x.dtype)), axis, 0) for each in (x, dy))
        later = _horner(terms, _with_zero_after(factors[1:], factors))
        return moveaxis(scan.cumprod(factors, 0, exclusive=True) * later, 0, axis)

    return {"x": slopes}


def _with_zero_after(x: Tensor, like: Tensor) -> Tensor:
    return concatenate([x, zeros_like(like[:1])])


def _horner(terms: Tensor, factors: Tensor) -> Tensor:
    """``s[i] = terms[i] + factors[i] * s[i + 1]`` along axis 0, in log n steps. It never divides, so zeros are safe."""
    count = len(terms)
    if count <= 1:
        return terms
    if count % 2:
        terms, factors = _with_zero_after(terms, terms), _with_zero_after(factors, factors)
    even = _horner(terms[0::2] + factors[0::2] * terms[1::2], factors[0::2] * factors[1::2])
    odd = terms[1::2] + factors[1::2] * _with_zero_after(even[1:], even)
    return stack([even, odd], axis=1).reshape(terms.shape)[:count]
