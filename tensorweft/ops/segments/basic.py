"""Summing rows by their segment ids, which come in any order."""

from tensorweft.engine import dtypes
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import accumulated
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, cast, convert_to_tensor
from tensorweft.ops._shared.overflow import checked_sum
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.bounds import check_within
from tensorweft.ops.indexing.coordinates import integer_indices, scatter_add_rows

__all__ = ["segment_sum"]


@op
def segment_sum(
    x: TensorLike, /, segment_ids: TensorLike, num_segments: int | None = None, *, mode: str = "raise"
) -> Tensor:
    """The sum of the rows of `x` that have each id. Ids come in any order.

    One that is negative or too large is an IndexError, or with ``mode="drop"`` leaves its row out.
    `segment_ids` has the shape of the first axes of `x`. Without `num_segments` the largest is read back to find it.

    >>> tw.segment_sum([1, 2, 4, 8], [1, 0, 1, -1], 3, mode="drop").tolist()
    [2, 5, 0]
    """
    check.one_of(mode, ("raise", "drop"), "mode")
    x = convert_to_tensor(x, "x", backend=backend_of([segment_ids]))
    ids = convert_to_tensor(given := integer_indices(segment_ids, "segment_ids"), "segment_ids", backend=x.device)
    if ids.shape != x.shape[: ids.ndim]:
        message = f"segment_ids (shape {ids.shape}) must have the shape of the first axes of x (shape {x.shape})."
        raise invalid(ValueError, f"{message} Give an id for each row.")
    if num_segments is None:
        num_segments = max(int(ids.max()) + 1, 0) if ids.size else 0
    count = check.length(num_segments, "num_segments")
    if mode == "raise":
        remedy = "Raise num_segments, or pass mode='drop' to leave such rows out."
        check_within(
            ids if isinstance(given, Tensor) else given,
            0,
            count - 1,
            f"id {{value}} is out of range for {count} segments. {remedy}",
        )
    positions = where((ids >= 0) & (ids < count), cast(ids, dtypes.int32), count)
    remedy = 'Convert x with astype("int64").'
    return checked_sum(
        lambda dtype: scatter_add_rows(cast(x, dtype), positions, count), x, ids.size, accumulated(x.dtype), remedy
    )
