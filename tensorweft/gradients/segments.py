from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Add, SegmentReduce, SparseMatMul
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.elementwise import isnan, where
from tensorweft.ops.segments.sorted_segments import reduce_segments, rows_at, unordered_product


@register_gradient(SegmentReduce)
def segment_reduce(dy: Tensor, y: Tensor, /, x: Tensor, segments: Tensor, size: int, combiner: str) -> Thunks:
    if combiner == Add:
        return {"x": lambda: rows_at(dy, segments)}

    def shared_among_ties() -> Tensor:
        chosen = (x == rows_at(y, segments)) | isnan(x)
        ties = reduce_segments(cast(chosen, x.dtype), segments, size)
        return where(chosen, rows_at(dy / where(ties == 0, 1, ties), segments), 0)

    return {"x": shared_among_ties}


@register_gradient(SparseMatMul)
def sparse_matmul(
    dy: Tensor, y: Tensor, /, values: Tensor, rows: Tensor, columns: Tensor, b: Tensor, size: int
) -> Thunks:
    depth = len(b)
    return {
        "values": lambda: (rows_at(dy, rows) * rows_at(b, columns)).sum(1),
        "b": lambda: unordered_product(values, columns, rows, dy, depth),
    }
