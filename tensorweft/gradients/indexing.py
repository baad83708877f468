from tensorweft.engine.core import ENGINE
from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.shapes import Index
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Assign, ScatterAdd, Slice, Take
from tensorweft.ops.creation import zeros


@register_gradient(Slice)
def slice_(dy: Tensor, y: Tensor, /, x: Tensor, index: Index) -> Thunks:
    shape = x.shape

    def embed() -> Tensor:
        background = zeros(shape, dy.dtype, device=dy.device)
        return ENGINE.run_kernel(Assign, {"x": background, "update": dy}, {"index": index}, donate=True)

    return {"x": embed}


@register_gradient(Assign)
def assign(dy: Tensor, y: Tensor, /, x: Tensor, update: Tensor, index: Index) -> Thunks:
    def erase() -> Tensor:
        return ENGINE.run_kernel(Assign, {"x": dy, "update": zeros((), dy.dtype, device=dy.device)}, {"index": index})

    return {"x": erase, "update": lambda: ENGINE.run_kernel(Slice, {"x": dy}, {"index": index})}


@register_gradient(Take)
def take(dy: Tensor, y: Tensor, /, x: Tensor, indices: Tensor, axis: int) -> Thunks:
    attrs = {"axis": axis, "size": x.shape[axis]}
    return {"x": lambda: ENGINE.run_kernel(ScatterAdd, {"updates": dy, "indices": indices}, attrs)}


@register_gradient(ScatterAdd)
def scatter_add(dy: Tensor, y: Tensor, /, updates: Tensor, indices: Tensor, axis: int, size: int) -> Thunks:
    return {"updates": lambda: ENGINE.run_kernel(Take, {"x": dy, "indices": indices}, {"axis": axis})}
