"""What the ops that work along one axis share. Axes are checked already, and a result may be the argument itself."""

import math

from tensorweft.engine.core import ENGINE
from tensorweft.engine.shapes import along, without_axes
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import ScatterAdd, Slice, StopGradient, Take, Transpose
from tensorweft.ops.creation import arange
from tensorweft.ops.manipulation import reshaped


def detached(x: Tensor) -> Tensor:
    return ENGINE.run_kernel(StopGradient, {"x": x}, {})


def flat(x: Tensor) -> Tensor:
    return reshaped(x, (x.size,))


def part(x: Tensor, axis: int, start: int | None, stop: int | None = None, step: int = 1) -> Tensor:
    """A slice of one axis. Unlike ``x[...]`` it is no view, so it may be handed to the user."""
    positions = range(x.shape[axis])[start:stop:step] or range(0)
    return ENGINE.run_kernel(Slice, {"x": x}, {"index": along(x.shape, axis % x.ndim, positions)})


def backwards(x: Tensor, axis: int) -> Tensor:
    return part(x, axis, None, None, -1)


def moved(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return x if order == sorted(order) else ENGINE.run_kernel(Transpose, {"x": x}, {"axes": tuple(order)})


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
    return flat(positions + reshaped(arange(math.prod(rows), device=positions.device) * length, (*rows, 1)))


def picked(x: Tensor, positions: Tensor) -> Tensor:
    """From each row of `x`, the elements that the same row of `positions` names."""
    inputs = {"x": flat(x), "indices": _flat_positions(positions, x.shape[-1])}
    return reshaped(ENGINE.run_kernel(Take, inputs, {"axis": 0}), positions.shape)


def unsorted(x: Tensor, order: Tensor) -> Tensor:
    """Undo `picked`, where each row of `order` is a permutation."""
    inputs = {"updates": flat(x), "indices": _flat_positions(order, x.shape[-1])}
    return reshaped(ENGINE.run_kernel(ScatterAdd, inputs, {"axis": 0, "size": x.size}), x.shape)
