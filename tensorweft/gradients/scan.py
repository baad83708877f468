from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import CumSum


@register_gradient(CumSum)
def cumsum(dy: Tensor, y: Tensor, /, x: Tensor, axis: int) -> Thunks:
    backwards = (*[slice(None)] * axis, slice(None, None, -1))
    return {"x": lambda: dy[backwards].cumsum(axis)[backwards]}
