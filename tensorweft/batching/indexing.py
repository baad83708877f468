"""With batched indices, the examples are concatenated along the indexed axis, and each one's indices are offset."""

from tensorweft.batching._shared import Names, all_batched, with_rank
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import Kernel, register_batching
from tensorweft.engine.shapes import Index, Shape, indexed_shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Assign, Scatter, ScatterAdd, ScatterMax, ScatterMin, Slice, Take
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.bounds import position_dtype
from tensorweft.ops.manipulation.reshaping import moveaxis, reshaped


def _joined(batch: Tensor, axis: int = 0) -> Tensor:
    """Concatenate the examples along their `axis`."""
    size, *shape = batch.shape
    shape[axis] *= size
    return reshaped(moveaxis(batch, 0, axis) if axis else batch, tuple(shape))


def _parted(x: Tensor, axis: int, size: int, length: int) -> Tensor:
    """Undo `_joined`, for `size` examples whose axis has that `length`."""
    parts = reshaped(x, (*x.shape[:axis], size, length, *x.shape[axis + 1 :]))
    return moveaxis(parts, axis, 0) if axis else parts


def _positions(indices: Tensor, length: int) -> Tensor:
    """Offset a batch of indices into axes of `length`, for use after `_joined`. One out of range stays out of range."""
    size, total = len(indices), len(indices) * length
    wide = cast(indices, position_dtype(total))
    starts = reshaped(arange(size, dtype=wide.dtype, device=wide.device) * length, (size, 1))
    valid = (indices >= -length) & (indices < length)
    return _joined(where(valid, where(wide < 0, wide + length, wide) + starts, total))


@register_batching(Slice)
def slice_(batched: Names, /, x: Tensor, index: Index) -> Tensor:
    return ENGINE.run_kernel(Slice, {"x": x}, {"index": (range(len(x)), *index)})


@register_batching(Assign)
def assign(batched: Names, /, x: Tensor, update: Tensor, index: Index) -> Tensor:
    x, update = all_batched(batched, x=x, update=update)
    inputs = {"x": x, "update": with_rank(update, len(indexed_shape(index)))}
    return ENGINE.run_kernel(Assign, inputs, {"index": (range(len(x)), *index)})


@register_batching(Take)
def take(batched: Names, /, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if "indices" not in batched:
        return ENGINE.run_kernel(Take, {"x": x, "indices": indices}, {"axis": axis + 1})
    if "x" in batched:
        inputs = {"x": _joined(x, axis), "indices": _positions(indices, x.shape[axis + 1])}
    else:
        inputs = {"x": x, "indices": _joined(indices)}
    return _parted(ENGINE.run_kernel(Take, inputs, {"axis": axis}), axis, *indices.shape)


@register_batching(ScatterAdd)
def scatter_add(batched: Names, /, updates: Tensor, indices: Tensor, axis: int, size: int) -> Tensor:
    if "indices" not in batched:
        return ENGINE.run_kernel(ScatterAdd, {"updates": updates, "indices": indices}, {"axis": axis + 1, "size": size})
    updates, indices = all_batched(batched, updates=updates, indices=indices)
    inputs = {"updates": _joined(updates, axis), "indices": _positions(indices, size)}
    totals = ENGINE.run_kernel(ScatterAdd, inputs, {"axis": axis, "size": len(indices) * size})
    return _parted(totals, axis, len(indices), size)


@register_batching(Scatter)
def scatter(batched: Names, /, x: Tensor, updates: Tensor, indices: Tensor, shape: Shape, axis: int) -> Tensor:
    if "indices" not in batched:
        x, updates = all_batched(batched, x=x, updates=updates)
        inputs = {"x": x, "updates": updates, "indices": indices}
        return ENGINE.run_kernel(Scatter, inputs, {"shape": (len(x), *shape), "axis": axis + 1})
    x, updates, indices = all_batched(batched, x=x, updates=updates, indices=indices)
    table = _joined(reshaped(x, (len(x), *shape)), axis)
    inputs = {"x": table, "updates": _joined(updates, axis), "indices": _positions(indices, shape[axis])}
    written = ENGINE.run_kernel(Scatter, inputs, {"shape": table.shape, "axis": axis})
    return reshaped(_parted(written, axis, len(x), shape[axis]), x.shape)


def _scatter_extreme(name: str) -> Kernel:
    def rule(batched: Names, /, x: Tensor, updates: Tensor, indices: Tensor) -> Tensor:
        x, updates, indices = all_batched(batched, x=x, updates=updates, indices=indices)
        inputs = {"x": _joined(x), "updates": _joined(updates), "indices": _positions(indices, x.shape[1])}
        return reshaped(ENGINE.run_kernel(name, inputs, {}), x.shape)

    return rule


for name in (ScatterMax, ScatterMin):
    register_batching(name)(_scatter_extreme(name))
