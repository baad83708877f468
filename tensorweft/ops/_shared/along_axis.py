"""What the ops that work along one axis share. Their arguments are checked already."""

import math

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.shapes import without_axes
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import ScatterAdd, StopGradient, Take, Transpose
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.manipulation.reshaping import ravel, reshaped


def detached(x: Tensor) -> Tensor:
    return ENGINE.run_kernel(StopGradient, {"x": x}, {})


def merged_last(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The other axes, then `axes` as one."""
    order = (*without_axes(tuple(range(x.ndim)), axes), *axes)
    shape = (*without_axes(x.shape, axes), math.prod(x.shape[axis] for axis in axes))
    return reshaped(ENGINE.run_kernel(Transpose, {"x": x}, {"axes": order}), shape)


def _flat_positions(positions: Tensor, length: int) -> Tensor:
    """Positions within rows of `length`, counted from the start of the first row."""
    if positions.ndim == 1:
        return positions
    rows = positions.shape[:-1]
    return ravel(positions + reshaped(arange(math.prod(rows), device=positions.device) * length, (*rows, 1)))


def picked(x: Tensor, positions: Tensor) -> Tensor:
    """From each row of `x`, the elements that the same row of `positions` names."""
    inputs = {"x": ravel(x), "indices": _flat_positions(positions, x.shape[-1])}
    return reshaped(ENGINE.run_kernel(Take, inputs, {"axis": 0}), positions.shape)


def unsorted(x: Tensor, order: Tensor) -> Tensor:
    """Undo `picked`, where each row of `order` is a permutation."""
    inputs = {"updates": ravel(x), "indices": _flat_positions(order, x.shape[-1])}
    return reshaped(ENGINE.run_kernel(ScatterAdd, inputs, {"axis": 0, "size": x.size}), x.shape)
