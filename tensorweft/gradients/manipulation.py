import functools
import itertools

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.promotion import real_dtype
from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.shapes import Shape, along
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Bitcast, BroadcastTo, Concatenate, Reshape, Slice, StopGradient, Transpose
from tensorweft.ops.dtypes import view

register_gradient(BroadcastTo)(lambda dy, y, /, x, shape: {"x": lambda: dy})
register_gradient(StopGradient)(lambda dy, y, /, x: {})


@register_gradient(Reshape)
def reshape(dy: Tensor, y: Tensor, /, x: Tensor, shape: Shape) -> Thunks:
    original = x.shape
    return {"x": lambda: dy.reshape(original)}


@register_gradient(Transpose)
def transpose(dy: Tensor, y: Tensor, /, x: Tensor, axes: tuple[int, ...]) -> Thunks:
    return {"x": lambda: dy.transpose([axes.index(axis) for axis in range(len(axes))])}


@register_gradient(Concatenate)
def concatenate(dy: Tensor, y: Tensor, /, xs: list[Tensor], axis: int) -> Thunks:
    def part(start: int, stop: int) -> Tensor:
        return ENGINE.run_kernel(Slice, {"x": dy}, {"index": along(dy.shape, axis, range(start, stop))})

    bounds = itertools.accumulate((x.shape[axis] for x in xs), initial=0)
    return {"xs": [functools.partial(part, *pair) for pair in itertools.pairwise(bounds)]}


@register_gradient(Bitcast)
def bitcast(dy: Tensor, y: Tensor, /, x: Tensor, dtype: DType) -> Thunks:
    """Only a complex number and the pair of its parts are the same numbers."""
    source = x.dtype
    if real_dtype(source) is not real_dtype(dtype):
        return {}
    return {"x": lambda: view(dy.conj(), source) if dtype.kind == "c" else view(dy, source).conj()}
