"""Gradients of segment reductions and the sparse matrix product."""

from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import Add, SegmentReduce, SparseMatMul
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.elementwise import isnan, where
from tensorweft.ops.segments.sorted_segments import reduce_segments, rows_at, unordered_product


@register_vjp(SegmentReduce)
def segment_reduce(y: Tensor, needed: Needed, /, x: Tensor, segments: Tensor, size: int, combiner: str) -> Pullbacks:
    if combiner == Add:
        return {"x": lambda dy: rows_at(dy, segments)}

    def shared_among_ties(dy: Tensor) -> Tensor:
        chosen = (x == rows_at(y, segments)) | isnan(x)
        ties = reduce_segments(cast(chosen, x.dtype), segments, size)
        return where(chosen, rows_at(dy / where(ties == 0, 1, ties), segments), 0)

    return {"x": shared_among_ties}


@register_vjp(SparseMatMul)
def sparse_matmul(
    y: Tensor, needed: Needed, /, values: Tensor, rows: Tensor, columns: Tensor, b: Tensor, size: int
) -> Pullbacks:
    row_count = len(b)
    return {
        "values": lambda dy: (rows_at(dy, rows) * rows_at(b, columns)).sum(1),
        "b": lambda dy: unordered_product(values, columns, rows, dy, row_count),
    }
