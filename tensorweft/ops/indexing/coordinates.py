"""Gathering and scattering by coordinates. Indices are checked as for `take`."""

import math
from typing import Any

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.shapes import Shape, ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import ScatterAdd
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, cast, convert_to_tensor
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.bounds import Mode, as_mode, check_no_filler, filled, in_mode, position_dtype
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.indexing.parsing import on_host_or_device
from tensorweft.ops.manipulation.reshaping import broadcast_to, reshaped

__all__ = ["gather_nd", "scatter_nd"]


@op
def gather_nd(
    x: TensorLike, /, indices: TensorLike, batch_dims: int = 0, *, mode: str = "raise", fill_value: Any = None
) -> Tensor:
    """The elements or blocks of `x` at the coordinates that lie along the last axis of `indices`.

    The first `batch_dims` axes of both go together, and the coordinates are for the axes after them. `mode` and
    `fill_value` are as for `take`.

    >>> tw.gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]]).tolist()
    [3, 2]
    """
    x = convert_to_tensor(x, "x", backend=backend_of([indices]))
    check_no_filler(known := as_mode(mode), fill_value)
    positions, depth = _flattened(indices, x.shape, check.length(batch_dims, "batch_dims"), x, known)
    rows = reshaped(x, (math.prod(x.shape[:depth]), *x.shape[depth:]))
    picked = unchecked_take(rows, positions, 0)
    if known != "fill":
        return picked
    return filled(picked, reshaped(positions < len(rows), positions.shape + (1,) * (rows.ndim - 1)), fill_value)


@op
def scatter_nd(indices: TensorLike, updates: TensorLike, shape: ShapeLike, *, mode: str = "raise") -> Tensor:
    """Zeros of this shape, with `updates` added at the coordinates along the last axis of `indices`.

    It is the gradient of `gather_nd`. To replace elements instead, write ``x.at[tw.unstack(indices, axis=-1)].set``.
    Coordinates out of range are an IndexError, unless `mode` is "drop", "clip" or "wrap".

    >>> tw.scatter_nd([[2], [0], [2]], [1, 10, 100], 4).tolist()
    [10, 0, 101, 0]
    """
    updates, shape = convert_to_tensor(updates, "updates", backend=backend_of([indices])), check.shape(shape)
    positions, depth = _flattened(indices, shape, 0, updates, as_mode(mode))
    check.broadcasts_to(updates.shape, wanted := positions.shape + shape[depth:], "updates")
    return reshaped(scatter_add_rows(broadcast_to(updates, wanted), positions, math.prod(shape[:depth])), shape)


def scatter_add_rows(updates: Tensor, positions: Tensor, size: int) -> Tensor:
    """`size` rows of zeros, with each row of `updates` added at its position."""
    rows = reshaped(updates, (positions.size, *updates.shape[positions.ndim :]))
    inputs = {"updates": rows, "indices": reshaped(positions, (positions.size,))}
    return ENGINE.run_kernel(ScatterAdd, inputs, {"axis": 0, "size": size})


def integer_indices(indices: Any, name: str) -> Any:
    given: Any = on_host_or_device(indices, name)
    if given.size:
        check.kind(given.dtype, "iu", "of an integer dtype", name)
    return given if given.dtype.kind in "iu" else given.astype("int32")


def _flattened(indices: Any, shape: Shape, batch: int, beside: Tensor, mode: Mode) -> tuple[Tensor, int]:
    """Turn coordinates into positions in the merged leading axes, and count those axes.

    With the mode "fill", coordinates that are out of range give a position past the end.
    """
    given = integer_indices(indices, "indices")
    if given.ndim <= batch or batch + given.shape[-1] > len(shape) or given.shape[:batch] != shape[:batch]:
        message = f"indices (shape {given.shape}) must share {batch} batch axes with shape {shape}, and end in"
        raise invalid(ValueError, f"{message} coordinates for the axes after those. Put them on the last axis.")
    depth, outer = batch + given.shape[-1], given.shape[:-1]
    size = math.prod(shape[:depth])
    dtype = position_dtype(size)
    inside: Tensor | bool = True
    examples = arange(math.prod(outer[:batch]), dtype=dtype, device=beside.device)
    flat = broadcast_to(reshaped(examples, outer[:batch] + (1,) * (len(outer) - batch)), outer)
    for axis, length in enumerate(shape[batch:depth], batch):
        checked = in_mode(given[..., axis - batch], length, axis, mode, beside._value.backend, 0)
        at = convert_to_tensor(checked, "indices", backend=beside.device)
        if mode == "fill":
            inside = (at >= -length) & (at < length) & inside
        flat = flat * length + where(at < 0, length, 0) + cast(at, dtype)
    return flat if inside is True else where(inside, flat, size), depth
