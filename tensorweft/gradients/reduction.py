"""Gradients of the reductions."""

import math

from tensorweft.engine.dtypes import DType
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.shapes import with_unit_axes, without_axes
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks, no_gradient
from tensorweft.kernel_names import ArgMax, ArgMin, Max, Min, Prod, Sum
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import ones_like
from tensorweft.ops.elementwise import isnan, where
from tensorweft.ops.manipulation.joining import concatenate, stack
from tensorweft.ops.manipulation.reshaping import broadcast_to, reshaped

register_vjp(ArgMax)(no_gradient)
register_vjp(ArgMin)(no_gradient)


@register_vjp(Sum)
def sum_(y: Tensor, needed: Needed, /, x: Tensor, axes: tuple[int, ...], dtype: DType) -> Pullbacks:
    shape = x.shape
    return {"x": lambda dy: broadcast_to(reshaped(dy, with_unit_axes(shape, axes)) if dy.shape else dy, shape)}


@register_vjp(Max)
@register_vjp(Min)
def extreme(y: Tensor, needed: Needed, /, x: Tensor, axes: tuple[int, ...]) -> Pullbacks:
    """The elements that tie for a result share its cotangent equally."""

    def share(dy: Tensor) -> Tensor:
        kept = with_unit_axes(x.shape, axes)
        chosen = (x == reshaped(y, kept)) | isnan(x)
        each = cast(reshaped(dy, kept), working_dtype(dy.dtype)) / chosen.sum(axes, keepdims=True)
        return where(chosen, cast(each, dy.dtype), 0)

    return {"x": share}


@register_vjp(Prod)
def prod(y: Tensor, needed: Needed, /, x: Tensor, axes: tuple[int, ...], dtype: DType) -> Pullbacks:
    def others(dy: Tensor) -> Tensor:
        order = (*axes, *without_axes(tuple(range(x.ndim)), axes))
        moved = cast(x, working_dtype(x.dtype)).transpose(order)
        factors = moved.reshape(math.prod(moved.shape[: len(axes)]), *dy.shape)
        slopes = (_product_of_others(factors) * dy).reshape(moved.shape)
        return slopes.transpose([order.index(axis) for axis in range(x.ndim)])

    return {"x": others}


def _product_of_others(x: Tensor) -> Tensor:
    """For each element, the product of the others along axis 0. It never divides, so it is right at zeros."""
    count = len(x)
    if count <= 1:
        return ones_like(x)
    if count % 2:
        x = concatenate([x, ones_like(x[:1])])
    even, odd = x[0::2], x[1::2]
    outside = _product_of_others(even * odd)
    return stack([outside * odd, outside * even], axis=1).reshape(x.shape)[:count]
