"""Indices that may be out of range: they raise an error, or are clipped, wrapped or dropped as `mode` says."""

import functools
import math
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops import assertions
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, classify, convert_to_tensor, realize
from tensorweft.ops.elementwise import maximum, minimum, where

Mode: TypeAlias = Literal["raise", "clip", "wrap", "fill", "drop"]
"""As in JAX, "fill" and "drop" mean the same: a read gives a fill value, and a write is dropped."""

Positions: TypeAlias = Tensor | NDArray[Any]


def as_mode(mode: Any) -> Mode:
    if mode is None or (type(mode) is str and mode == "raise"):
        return "raise"
    check.one_of(mode, ("raise", "clip", "wrap", "fill", "drop"), "mode")
    known: Mode = "fill" if mode == "drop" else mode
    return known


def position_dtype(length: int) -> dtypes.DType:
    return dtypes.int32 if length < 2**31 else dtypes.int64


@functools.lru_cache(maxsize=256)
def out_of_range(length: int, axis: int) -> str:
    remedy = f"Use an index from {-length} to {length - 1}." if length else "An empty axis has no elements to pick."
    return f"index {{value}} is out of range for axis {axis} of length {length}. {remedy}"


def checked_position(position: int, length: int, axis: int) -> int:
    """`position` as a non-negative index, or an IndexError."""
    if not -length <= position < length:
        raise invalid(IndexError, out_of_range(length, axis).replace("{value}", str(position)))
    return position % length


def check_within(numbers: Positions, low: int, high: int, message: str, kind: type[Exception] = IndexError) -> None:
    """`assertions.within`, for integers that may also be in a NumPy array."""
    if isinstance(numbers, Tensor):
        return assertions.within(numbers, low, high, kind, message)
    for extreme in (int(numbers.min()), int(numbers.max())) if numbers.size else ():
        if not low <= extreme <= high:
            raise invalid(kind, message.replace("{value}", str(extreme)))


def checked_positions(positions: Positions, length: int, axis: int) -> Positions:
    """Check that all `positions` lie on an axis of this length. Negative ones count from the end."""
    if isinstance(positions, Tensor) and not length and positions.size:
        checked_position(0, length, axis)
    check_within(positions, -length, length - 1, out_of_range(length, axis))
    return positions if isinstance(positions, Tensor) else positions.astype(position_dtype(length)._stored)


def in_mode(positions: Positions, length: int, axis: int, mode: Mode, backend: Backend, least: int) -> Positions:
    """Apply `mode` to `positions`, so that they can go to a gather or scatter kernel.

    "fill" leaves positions out of range, where the kernels read zero and write nothing; the result is then always a
    tensor. "clip" clips to the range from `least` to the last position.
    """
    if mode == "raise" or (not length and mode != "fill"):
        return checked_positions(positions, length, axis)
    if mode == "fill" and isinstance(positions, Tensor):
        return positions
    least, dtype = 0 if positions.dtype.kind == "u" else least, position_dtype(length)
    is_narrow = positions.dtype.itemsize < dtype.itemsize
    if isinstance(positions, Tensor):
        positions = cast(positions, dtype) if is_narrow else positions
        return positions % length if mode == "wrap" else minimum(maximum(positions, least), length - 1)
    wide = positions.astype(np.int64) if is_narrow or positions.dtype.kind != "u" else positions
    if mode != "fill":
        return np.asarray(wide % length if mode == "wrap" else wide.clip(least, length - 1)).astype(dtype._stored)
    marked = np.where((wide >= -length) & (wide < length), wide, length).astype(dtype._stored)
    return convert_to_tensor(marked, "indices", backend=backend) if (marked == length).any() else marked


def filled(picked: Tensor, is_inside: Tensor, fill_value: Any) -> Tensor:
    """`picked`, with `fill_value` where `is_inside` is false.

    The default is JAX's: NaN, the least signed integer, the greatest unsigned one, or True.
    """
    dtype = picked.dtype
    if fill_value is None:
        limits = assertions.RANGES.get(dtype)
        fill_value = limits[dtype.kind == "u"] if limits else True if dtype.kind == "b" else math.nan
    filler = realize(
        classify(fill_value, "fill_value", dtype), "fill_value", dtype, picked._value.backend, operand=True
    )
    if filler.ndim:
        raise invalid(ValueError, f"fill_value must be one number, but has shape {filler.shape}. Use tw.where.")
    return where(is_inside, picked, filler)


def check_no_filler(mode: Mode, fill_value: Any) -> None:
    if fill_value is not None and mode != "fill":
        raise invalid(ValueError, f'fill_value has no use with mode="{mode}". Pass mode="fill" too.')
