"""Applying a matrix of weights, which may be stored in fewer bits than it is used in."""

import math
from typing import Any, NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import HALVES, DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Linear, StopGradient
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, cast, common_operands, convert_to_tensor, convert_together
from tensorweft.ops.creation import arange
from tensorweft.ops.elementwise import clip, rint, where
from tensorweft.ops.indexing.bounds import check_within, position_dtype
from tensorweft.ops.indexing.gathering import checked_take, integers, unchecked_take
from tensorweft.ops.manipulation.reshaping import reshaped

__all__ = ["QuantizedWeight", "dequantize", "embedding", "linear", "quantize"]

_REFITS = 4


class QuantizedWeight(NamedTuple):
    """A matrix whose rows are cut into blocks, each of which stands for ``values * scale + offset``.

    It is a pytree, so it can be saved, and passed to `jit`. `linear` and `embedding` use it as it is.
    """

    values: Tensor
    """(rows, blocks, bytes). An int8 is one value. A uint8 holds two from 0 to 15, the first in its low bits."""
    scales: Tensor
    """(rows, blocks)"""
    offsets: Tensor
    """(rows, blocks)"""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix that it stands for."""
        return len(self.values), self.values.shape[1] * block_size_of(self.values)


def block_size_of(values: Tensor) -> int:
    return values.shape[-1] * (2 if values.dtype is dtypes.uint8 else 1)


@op
def linear(x: TensorLike, weight: TensorLike | QuantizedWeight, bias: TensorLike | None = None) -> Tensor:
    """``x @ weight.T + bias``. A 16-bit or quantized `weight` is read as it is, with no wider copy on the GPU.

    >>> tw.nn.linear([1.0, 2.0], [[1.0, 10.0], [0.0, 1.0]], [0.5, 0.5]).tolist()
    [21.5, 2.5]
    """
    stored: tuple[Tensor, Tensor | None, Tensor | None] | None = None
    shape: tuple[int, ...]
    if isinstance(weight, QuantizedWeight):
        stored = matrix = checked(weight)
        x = convert_to_tensor(x, "x", backend=backend_of(weight))
        check.kind(x.dtype, "biuf", "real", "x")
        x, shape = cast(x, inexact(x.dtype)), matrix.shape
    elif isinstance(x, Tensor) and isinstance(weight, Tensor) and x.dtype is dtypes.float32 and weight.dtype in HALVES:
        stored, shape = (weight, None, None), weight.shape
    else:
        x, weight = common_operands({"x": x, "weight": weight}).values()
        shape = weight.shape
    if len(shape) != 2 or x.shape[-1:] != shape[1:]:
        message = f"weight (shape {shape}) must be (outputs, inputs), with the last axis of x (shape {x.shape})."
        raise invalid(ValueError, f"{message} Transpose weight if it is (inputs, outputs).")
    rows = reshaped(x, (math.prod(x.shape[:-1]), shape[1]))
    if stored:
        y = ENGINE.run_kernel(Linear, {"x": rows, "weight": stored[0], "scales": stored[1], "offsets": stored[2]}, {})
    else:
        y = rows @ weight.T  # type: ignore[union-attr]
    result: Tensor = reshaped(y, (*x.shape[:-1], shape[0]))
    if bias is None:
        return result
    result, bias = common_operands({"x": result, "bias": bias}).values()
    check.broadcasts_to(bias.shape, result.shape, "bias")
    return result + bias


@op
def embedding(indices: TensorLike, weight: TensorLike | QuantizedWeight, padding_idx: int | None = None) -> Tensor:
    """`tw.nn.embedding`, with a dense gradient."""
    if type(weight) is Tensor and len(weight._value.shape) == 2:
        table = weight
        rows, ids = _rows_of(table, indices)
    elif isinstance(weight, QuantizedWeight):
        table, *others = checked(weight)
        rows, ids = _rows_of(table, indices)
        rows = expanded(rows, *(unchecked_take(each, ids) for each in others), dtype=dtypes.float32)
    else:
        table = convert_to_tensor(weight, "weight", backend=backend_of([indices]))
        check.rank(weight=table, at_least=2, at_most=2)
        rows, ids = _rows_of(table, indices)
    if padding_idx is None:
        return rows
    count = len(table)
    if not -count <= check.whole_number(padding_idx, "padding_idx") < count:
        raise invalid(IndexError, f"padding_idx {padding_idx} is out of range for {count} rows. Name one of them.")
    return where(ids[..., None] == padding_idx % count, ENGINE.run_kernel(StopGradient, {"x": rows}, {}), rows)


def _rows_of(table: Tensor, indices: TensorLike) -> tuple[Tensor, Tensor]:
    """The rows, and the ids as a tensor. Unlike an index, an id does not count from the end."""
    count = table._value.shape[0]
    message = f"id {{value}} is out of range for a table of {count} rows. Count them from 0."
    is_plain = type(indices) is Tensor and indices._value.dtype.kind in "iu"
    ids: Any = indices if is_plain else integers(indices, "indices", table, bools=True)
    if isinstance(ids, Tensor):
        return checked_take(table, ids, 0, message), ids
    check_within(ids, 0, count - 1, message)
    ids = convert_to_tensor(ids.astype(position_dtype(count)._stored), "indices", backend=table._value.backend)
    return unchecked_take(table, ids), ids


@op
def quantize(weight: TensorLike, bits: int = 8, block_size: int = 32) -> QuantizedWeight:
    """A matrix in 8 or 4 bits for each element, and a scale and an offset of its own dtype for each block of a row.

    Those start from the block's range, and are then fitted by least squares.

    >>> small = tw.nn.quantize(tw.arange(16.0)[None], bits=4, block_size=16)
    >>> small.values.nbytes, tw.nn.linear(tw.ones(16), small).tolist()
    (8, [120.0])
    """
    weight = convert_to_tensor(weight, "weight")
    check.kind(weight.dtype, "f", "floating", "weight")
    check.rank(weight=weight, at_least=2, at_most=2)
    if check.whole_number(bits, "bits") not in (4, 8):
        raise invalid(ValueError, f"bits cannot be {bits}. Use 8 or 4.")
    size = check.whole_number(block_size, "block_size")
    if size < 4 or size & size - 1 or weight.shape[1] % size:
        message = (
            f"block_size ({size}) must be a power of two from 4 up, which divides the rows of shape {weight.shape}."
        )
        raise invalid(ValueError, f"{message} Choose another, or pad the rows.")
    blocks = cast(weight, working_dtype(weight.dtype)).reshape(len(weight), weight.shape[1] // size, size)
    least, most = (0, 15) if bits == 4 else (-128, 127)

    def levels(scale: Tensor, offset: Tensor) -> Tensor:
        scale, offset = (cast(cast(each, weight.dtype), blocks.dtype) for each in (scale, offset))
        return clip(rint((blocks - offset) / where(scale == 0, 1, scale)), least, most)

    def mean(x: Tensor) -> Tensor:
        return x.mean(-1, keepdims=True)

    low = blocks.min(-1, keepdims=True)
    scale = (blocks.max(-1, keepdims=True) - low) / (most - least)
    offset = low - least * scale
    for _ in range(_REFITS):
        deviations = (found := levels(scale, offset)) - mean(found)
        variance = mean(deviations * deviations)
        scale = mean(deviations * blocks) / where(variance == 0, 1, variance)
        offset = mean(blocks - found * scale)
    found = levels(scale, offset)
    values = cast(found, dtypes.int8) if bits == 8 else cast(found[..., ::2] + 16 * found[..., 1::2], dtypes.uint8)
    return QuantizedWeight(values, *(cast(reshaped(each, each.shape[:-1]), weight.dtype) for each in (scale, offset)))


@op
def dequantize(weight: QuantizedWeight, dtype: DTypeLike = dtypes.float32) -> Tensor:
    """The matrix that `weight` stands for.

    >>> tw.nn.dequantize(tw.nn.quantize([[0.0, 1.0, 2.0, 15.0]], 4, 4)).tolist()
    [[0.0, 1.0, 2.0, 15.0]]
    """
    if not isinstance(weight, QuantizedWeight):
        raise invalid(TypeError, f"weight must be a QuantizedWeight, but got {brief(weight)}. Use tw.nn.quantize.")
    check.kind(wanted := as_dtype(dtype), "f", "floating", "dtype")
    return expanded(*checked(weight), dtype=wanted)


def expanded(values: Tensor, scales: Tensor, offsets: Tensor, *, dtype: DType) -> Tensor:
    wide, rows, length = working_dtype(dtype), scales.shape[:-1], values.shape[-2] * block_size_of(values)
    if values.dtype is dtypes.uint8:
        shifts = cast(arange(0, 8, 4, device=values.device), dtypes.uint8)
        values, scales, offsets = values[..., None] >> shifts & 15, scales[..., None], offsets[..., None]
    blocks = cast(values, wide) * cast(scales, wide)[..., None] + cast(offsets, wide)[..., None]
    return cast(reshaped(blocks, (*rows, length)), dtype)


def checked(weight: Any) -> QuantizedWeight:
    values, scales, offsets = parts = convert_together(weight, "weight")
    size = block_size_of(values) if values.ndim == 3 else 0
    fits = values.shape[:2] == scales.shape == offsets.shape and size >= 4 and not size & size - 1
    if not (fits and values.dtype in (dtypes.int8, dtypes.uint8) and scales.dtype.kind == offsets.dtype.kind == "f"):
        got = ", ".join(f"{each.shape} of {each.dtype}" for each in parts)
        raise invalid(
            ValueError,
            "a QuantizedWeight has int8 or uint8 values (rows, blocks, bytes), a power of two from 4 up in a block, "
            f"and float scales and offsets (rows, blocks), but got {got}. Make it with tw.nn.quantize.",
        )
    return QuantizedWeight(values, scales, offsets)


def widened_matrix(weight: Tensor, scales: Tensor | None, offsets: Tensor | None, dtype: DType) -> Tensor:
    """The weight matrix in `dtype`, from the inputs of the Linear kernel."""
    return cast(weight, dtype) if scales is None or offsets is None else expanded(weight, scales, offsets, dtype=dtype)
