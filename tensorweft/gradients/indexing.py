"""Gradients of slicing, gathering and scattering."""

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.shapes import Index, Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._parts import RowsPart, SlicePart
from tensorweft.gradients._shared import Backward, Needed, Pullbacks
from tensorweft.kernel_names import Assign, Fill, Scatter, ScatterAdd, ScatterMax, ScatterMin, Slice, Take
from tensorweft.ops.creation.basic import arange, zeros
from tensorweft.ops.elementwise import isnan, where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.indexing.parsing import unchecked
from tensorweft.ops.manipulation.reshaping import broadcast_to


@register_vjp(Slice)
def slice_(y: Tensor, needed: Needed, /, x: Tensor, index: Index) -> Pullbacks:
    shape = x.shape
    return {"x": lambda dy: SlicePart(shape, index, dy)}


@register_vjp(Assign)
def assign(y: Tensor, needed: Needed, /, x: Tensor, update: Tensor, index: Index) -> Backward:
    """The update's part of `dy` is copied out, and then erased in place."""

    def backward(dy: Tensor) -> dict[str, Tensor]:
        found = {}
        if "update" in needed:
            part = ENGINE.run_kernel(Slice, {"x": dy}, {"index": index})
            found["update"] = ENGINE.run_kernel(Fill, {"x": part}, {"shape": part.shape}) if "x" in needed else part
            del part
        if "x" in needed:
            inputs = {"x": dy, "update": zeros((), dy.dtype, device=dy.device)}
            found["x"] = ENGINE.run_kernel(Assign, inputs, {"index": index}, donate=True)
        return found

    return backward


@register_vjp(Take)
def take(y: Tensor, needed: Needed, /, x: Tensor, indices: Tensor, axis: int) -> Pullbacks:
    length = x.shape[axis]
    return {"x": lambda dy: RowsPart(length, axis, indices, dy)}


@register_vjp(ScatterAdd)
def scatter_add(y: Tensor, needed: Needed, /, updates: Tensor, indices: Tensor, axis: int, size: int) -> Pullbacks:
    return {"updates": lambda dy: ENGINE.run_kernel(Take, {"x": dy, "indices": indices}, {"axis": axis})}


@register_vjp(Scatter)
def scatter(
    y: Tensor, needed: Needed, /, x: Tensor, updates: Tensor, indices: Tensor, shape: Shape, axis: int
) -> Backward:
    written, is_empty = updates.shape, not (indices.size and x.size)

    def erase(dy: Tensor) -> Tensor:
        nothing = broadcast_to(zeros((), dy.dtype, device=dy.device), written)
        inputs = {"x": dy, "updates": nothing, "indices": indices}
        return ENGINE.run_kernel(Scatter, inputs, {"shape": shape, "axis": axis}, donate=True)

    def collect(dy: Tensor) -> Tensor:
        """Of the updates to one position, only the last gets a cotangent."""
        if indices.size == 1:
            return unchecked_take(dy.reshape(shape), indices, axis)
        numbers, last = arange(indices.size, device=dy.device), zeros(shape[axis], "int32", device=dy.device)
        last[unchecked(indices, last)] = numbers
        survives = (unchecked_take(last, indices) == numbers).reshape(-1, *[1] * (len(shape) - axis - 1))
        return where(survives, unchecked_take(dy.reshape(shape), indices, axis), 0)

    def backward(dy: Tensor) -> dict[str, Tensor]:
        """Erasing overwrites `dy`, so it comes last."""
        found = (
            {"updates": zeros(written, device=dy.device) if is_empty else collect(dy)} if "updates" in needed else {}
        )
        return found | ({"x": erase(dy)} if "x" in needed else {})

    return backward


@register_vjp(ScatterMax)
@register_vjp(ScatterMin)
def scatter_extreme(y: Tensor, needed: Needed, /, x: Tensor, updates: Tensor, indices: Tensor) -> Backward:
    """The elements that tie for a result share its cotangent equally."""

    def backward(dy: Tensor) -> dict[str, Tensor]:
        kept, chosen = (x == y) | isnan(x), (updates == unchecked_take(y, indices)) | isnan(updates)
        share = dy / kept.astype("int32").at[indices].add(chosen, mode="drop")
        return {"x": where(kept, share, 0), "updates": where(chosen, unchecked_take(share, indices), 0)}

    return backward
