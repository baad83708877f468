"""The public functions that make sparse and ragged tensors."""

from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import numeric, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, common_operands, convert_to_tensor
from tensorweft.ops.creation.basic import full, zeros_like
from tensorweft.ops.elementwise import ceil, isfinite, where
from tensorweft.ops.manipulation.reshaping import broadcast_arrays, ravel
from tensorweft.ops.segments.sorted_segments import added_at, rows_at
from tensorweft.sparse._capacity import concat_ranges, true_positions
from tensorweft.sparse._checks import raise_where
from tensorweft.sparse._coo.coordinates import mark_padding
from tensorweft.sparse._coo.tensor import SparseTensor
from tensorweft.sparse._ragged.tensor import RaggedTensor

_LONGEST = 2**31 - 1


@op
def fill_empty_rows(x: SparseTensor, default_value: TensorLike = 0) -> tuple[SparseTensor, Tensor]:
    """The matrix with `default_value` stored at the start of each row that has no entry, and which rows those are.

    >>> filled, was_empty = tw.sparse.fill_empty_rows(tw.sparse.SparseTensor([[1, 1]], [5], (2, 2)), -1)
    >>> filled.tolist(), was_empty.tolist()
    ([[-1, 0], [0, 5]], [True, False])
    """
    if not isinstance(x, SparseTensor):
        raise invalid(TypeError, f"x must be a SparseTensor, but got {brief(x)}. Use SparseTensor.from_dense.")
    if x.ndim != 2 or x.shape[0] > 0 == x.shape[1]:
        raise invalid(ValueError, f"x must be a matrix with a column, but has shape {x.shape}. Reshape it.")
    fill = convert_to_tensor(default_value, "default_value", dtype=x.dtype, backend=x.device)
    check.rank(default_value=fill, at_most=0)
    is_empty = added_at(cast(x._valid_mask(), dtypes.int32), x._coords[0], len(x)) == 0
    rows, padded = true_positions(is_empty)
    coords = mark_padding(rows < len(x) if padded else None, [rows, zeros_like(rows)], x.shape)
    filled: Any = x + SparseTensor._from_parts(coords, full(len(rows), fill), x.shape, padded)  # type: ignore[operator]
    return filled, is_empty


@op
def ragged_range(starts: TensorLike, limits: TensorLike | None = None, deltas: TensorLike = 1) -> RaggedTensor:
    """A row ``arange(starts[i], limits[i], deltas[i])`` for each i. Without `limits` the rows go from 0 to `starts`.

    >>> tw.sparse.ragged_range([2, 0, 3]).tolist()
    [[0, 1], [], [0, 1, 2]]
    """
    starts, limits = (0, starts) if limits is None else (starts, limits)
    operands = common_operands({"starts": starts, "limits": limits, "deltas": deltas}, numeric)
    check.rank(at_least=0, at_most=1, **operands)
    check.broadcastable(operands)
    first, last, step = map(ravel, broadcast_arrays(*operands.values()))
    check.kind(first.dtype, "iuf", "real", "operands")
    if first.dtype.kind == "f":
        lengths = ceil((cast(last, wide := working_dtype(last.dtype)) - cast(first, wide)) / step)
    else:
        lengths = -((cast(first, dtypes.int64) - cast(last, dtypes.int64)) // cast(step, dtypes.int64))

    def describe(at: int, *bounds: float) -> str:
        return f"each range must end within 2**31 steps, but position {at} is {bounds}. Choose another delta."

    raise_where("ragged_range", (step == 0) | ~isfinite(lengths) | (lengths >= _LONGEST), describe, first, last, step)
    lengths = cast(where(lengths > 0, lengths, 0), dtypes.int32)
    splits, row_ids, steps, padded = concat_ranges(zeros_like(lengths), lengths, 0, _LONGEST)
    values = rows_at(first, row_ids) + steps * rows_at(cast(step, wide) if first.dtype.kind == "f" else step, row_ids)
    return RaggedTensor._from_parts(cast(values, first.dtype), splits, padded)
