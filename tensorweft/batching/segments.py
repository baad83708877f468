"""With shared segment ids the examples become more columns. With batched ids they are concatenated."""

from tensorweft.batching._shared import Names, all_batched
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import SegmentReduce, SparseMatMul
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import minimum, where
from tensorweft.ops.manipulation.reshaping import part, ravel, reshaped, swapaxes
from tensorweft.ops.segments.sorted_segments import reduce_segments, sparse_product


def _joined(segments: Tensor, size: int) -> Tensor:
    """Offset each example's ids. Each gets one extra segment, which collects the rows that it skips."""
    return ravel(minimum(segments, size) + arange(len(segments), device=segments.device)[:, None] * (size + 1))


def _parted(totals: Tensor, count: int, size: int) -> Tensor:
    return part(reshaped(totals, (count, size + 1, totals.shape[1])), 1, slice(size))


@register_batching(SegmentReduce)
def segment_reduce(batched: Names, /, x: Tensor, segments: Tensor, size: int, combiner: str) -> Tensor:
    if "segments" not in batched:
        return swapaxes(reduce_segments(swapaxes(x, 0, 1), segments, size, combiner), 0, 1)
    x, segments = all_batched(batched, x=x, segments=segments)
    rows = reshaped(x, (segments.size, x.shape[2]))
    return _parted(reduce_segments(rows, _joined(segments, size), len(x) * (size + 1), combiner), len(x), size)


@register_batching(SparseMatMul)
def sparse_matmul(batched: Names, /, values: Tensor, rows: Tensor, columns: Tensor, b: Tensor, size: int) -> Tensor:
    depth, width = b.shape[-2:]
    if batched == {"b"}:
        product = sparse_product(values, rows, columns, reshaped(swapaxes(b, 0, 1), (depth, len(b) * width)), size)
        return swapaxes(reshaped(product, (size, len(b), width)), 0, 1)
    values, rows, columns, each_b = all_batched(batched, values=values, rows=rows, columns=columns, b=b)
    count = len(values)
    if "b" in batched:
        b, columns = reshaped(each_b, (count * depth, width)), columns + arange(count, device=b.device)[:, None] * depth
    columns = ravel(where(rows < size, columns, len(b)))
    return _parted(sparse_product(ravel(values), _joined(rows, size), columns, b, count * (size + 1)), count, size)
