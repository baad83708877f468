from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.shapes import Index, Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Assign, Scatter, ScatterAdd, ScatterMax, ScatterMin, Slice, Take
from tensorweft.ops.creation.basic import arange, zeros
from tensorweft.ops.elementwise import isnan, where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.indexing.parsing import unchecked
from tensorweft.ops.manipulation.reshaping import broadcast_to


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


@register_gradient(Scatter)
def scatter(dy: Tensor, y: Tensor, /, x: Tensor, updates: Tensor, indices: Tensor, shape: Shape, axis: int) -> Thunks:
    written = updates.shape

    def erase() -> Tensor:
        nothing = broadcast_to(zeros((), dy.dtype, device=dy.device), written)
        inputs = {"x": dy, "updates": nothing, "indices": indices}
        return ENGINE.run_kernel(Scatter, inputs, {"shape": shape, "axis": axis})

    def collect() -> Tensor:
        numbers, last = arange(indices.size, device=dy.device), zeros(shape[axis], "int32", device=dy.device)
        last[unchecked(indices, last)] = numbers
        survives = (unchecked_take(last, indices) == numbers).reshape(-1, *[1] * (len(shape) - axis - 1))
        return where(survives, unchecked_take(dy.reshape(shape), indices, axis), 0)

    return {"x": erase, "updates": collect if indices.size and x.size else lambda: zeros(written, device=dy.device)}


@register_gradient(ScatterMax)
@register_gradient(ScatterMin)
def scatter_extreme(dy: Tensor, y: Tensor, /, x: Tensor, updates: Tensor, indices: Tensor) -> Thunks:
    def shares() -> tuple[Tensor, Tensor]:
        kept, chosen = (x == y) | isnan(x), (updates == unchecked_take(y, indices)) | isnan(updates)
        share = dy / kept.astype("int32").at[indices].add(chosen, mode="drop")
        return where(kept, share, 0), where(chosen, unchecked_take(share, indices), 0)

    return {"x": lambda: shares()[0], "updates": lambda: shares()[1]}
