"""Gradients of reshaping, transposing, joining and bitcasting."""

import functools
import itertools

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.promotion import real_dtype
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.shapes import Shape, along
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks, no_gradient
from tensorweft.kernel_names import Bitcast, BroadcastTo, Concatenate, Reshape, Slice, StopGradient, Transpose
from tensorweft.ops.dtypes import view

register_vjp(BroadcastTo)(lambda y, _, /, x, shape: {"x": lambda dy: dy})
register_vjp(StopGradient)(no_gradient)


@register_vjp(Reshape)
def reshape(y: Tensor, needed: Needed, /, x: Tensor, shape: Shape) -> Pullbacks:
    original = x.shape
    return {"x": lambda dy: dy.reshape(original)}


@register_vjp(Transpose)
def transpose(y: Tensor, needed: Needed, /, x: Tensor, axes: tuple[int, ...]) -> Pullbacks:
    return {"x": lambda dy: dy.transpose([axes.index(axis) for axis in range(len(axes))])}


@register_vjp(Concatenate)
def concatenate(y: Tensor, needed: Needed, /, xs: list[Tensor], axis: int) -> Pullbacks:
    def part(start: int, stop: int, dy: Tensor) -> Tensor:
        return ENGINE.run_kernel(Slice, {"x": dy}, {"index": along(dy.shape, axis, range(start, stop))})

    bounds = itertools.accumulate((x.shape[axis] for x in xs), initial=0)
    return {"xs": [functools.partial(part, *pair) for pair in itertools.pairwise(bounds)]}


@register_vjp(Bitcast)
def bitcast(y: Tensor, needed: Needed, /, x: Tensor, dtype: DType) -> Pullbacks:
    """A gradient flows only between a complex number and the pair of its parts. Other bitcasts change the values."""
    source = x.dtype
    if real_dtype(source) is not real_dtype(dtype):
        return {}
    return {"x": lambda dy: view(dy.conj(), source) if dtype.kind == "c" else view(dy, source).conj()}
