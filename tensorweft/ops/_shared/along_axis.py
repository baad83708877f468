"""Helpers for the ops that work along the last axis, such as sorts and quantiles. They check no arguments."""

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
    """`x` with `axes` moved to the end, and merged into one axis."""
    order = (*without_axes(tuple(range(x.ndim)), axes), *axes)
    shape = (*without_axes(x.shape, axes), math.prod(x.shape[axis] for axis in axes))
    return reshaped(ENGINE.run_kernel(Transpose, {"x": x}, {"axes": order}), shape)


def _flat_positions(positions: Tensor, length: int) -> Tensor:
    """Turn positions within rows of `length` into positions in the flattened tensor."""
    if positions.ndim == 1:
        return positions
    rows = positions.shape[:-1]
    return ravel(positions + reshaped(arange(math.prod(rows), device=positions.device) * length, (*rows, 1)))


def picked(x: Tensor, positions: Tensor) -> Tensor:
    """``take_along_axis(x, positions, -1)``, with no check of the positions."""
    inputs = {"x": ravel(x), "indices": _flat_positions(positions, x.shape[-1])}
    return reshaped(ENGINE.run_kernel(Take, inputs, {"axis": 0}), positions.shape)


def unpicked(x: Tensor, positions: Tensor, length: int) -> Tensor:
    """Undo `picked`: rows of `length` that have `x` at `positions`, and zeros elsewhere."""
    inputs, shape = {"updates": ravel(x), "indices": _flat_positions(positions, length)}, (*x.shape[:-1], length)
    return reshaped(ENGINE.run_kernel(ScatterAdd, inputs, {"axis": 0, "size": math.prod(shape)}), shape)


def unsorted(x: Tensor, order: Tensor) -> Tensor:
    """Undo `picked`, where each row of `order` is a permutation."""
    return unpicked(x, order, x.shape[-1])
